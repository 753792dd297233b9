"""Which pods `exec` and `port-forward` may reach. The hub enforces it, and a client asks it first."""

from fournos.api import Attempt, Job
from fournos.core.pods import guard
from fournos.logs import sources
from fournos.logs.pod_log_source import is_on_hub, why_it_has_no_pods
from hearth.kube.errors import Conflict, Refused
from hearth.objects import Json, dig, listing


class NotRunning(Conflict):
    """The job may yet get a pod that can be reached."""


def current_attempt(job: Job) -> Attempt:
    name, attempt = job.meta.name, job.status.open_attempt
    if is_on_hub(job):
        raise Refused(f"job {name} is a pipeline, whose pods hold a cluster's kubeconfig and take no session")
    if why := why_it_has_no_pods(job):
        raise Refused(why)
    if not (attempt and attempt.launched_at):
        raise NotRunning(f"job {name} {'has ended' if job.status.ended else 'is not running'}. {job.status.message}")
    if attempt.fence and attempt.fence.revoked:
        raise NotRunning(f"the lease of job {name} is revoked, so its pods on {attempt.cluster} take no session")
    return attempt


def is_open(job: Job | None, attempt_uid: str) -> bool:
    """A session lasts as long. One failed probe revokes a lease for a moment, which should cost nobody a shell."""
    return bool(job and job.status.open_attempt and job.status.open_attempt.uid == attempt_uid)


def check_running(pod: Json) -> None:
    if (phase := dig(pod, "status", "phase")) != "Running":
        raise NotRunning(f"pod {pod['metadata']['name']} is {phase}, and not Running")


def container_of(pod: Json, wanted: str | None) -> str:
    """By default the one whose log is shown. An init container can be entered while the pod is still Pending."""
    name, started = pod["metadata"]["name"], sources.of_gang([pod], wanted)
    container = started[0].container if started else wanted
    if container in guard.NAMES:
        raise Refused(f"container {container} belongs to the guard, which takes no session")
    names = [each for each in sources.container_names(pod) if each not in guard.NAMES]
    if wanted and wanted not in names:
        raise Refused(f"pod {name} has no container {wanted[:63]}; it has: {listing(names)}")
    if not container or "running" not in sources.states(pod).get(container, ()):
        raise NotRunning(f"{f'container {wanted}' if wanted else 'the main container'} of pod {name} is not running")
    return container
