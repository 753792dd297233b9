"""The names of the aggregated API, which its server and its clients share."""

from enum import StrEnum

from fournos.api import JOBS
from hearth.objects import Resource


class Subresource(StrEnum):
    """Each takes the UID of an attempt as `attempt`."""

    # Takes `role` or `pod`, to narrow the list.
    PODS = "pods"
    # Takes `pod`, and LOG_OPTIONS. The API server lets only a subresource of this name stream without a deadline.
    LOG = "log"
    TAIL = "tail"


# Kubernetes's protocols. The second can close stdin, but an API server translates it, and then reports success
# if its connection to the node breaks.
CHANNELS, CLOSABLE_CHANNELS = "v4.channel.k8s.io", "v5.channel.k8s.io"


class SessionKind(StrEnum):
    """Subresources that upgrade to a WebSocket. Each takes `attempt` and `pod`, and `dryRun` to make only the checks.

    They are named as a pod's are, which is what exempts them from the API server's deadline.
    """

    # Takes `command` for each word, `container`, `stdin` and `tty`.
    EXEC = "exec"
    # Takes `port`, and carries one connection.
    PORT_FORWARD = "portforward"

    @property
    def protocols(self) -> tuple[str, ...]:
        return (CHANNELS, CLOSABLE_CHANNELS) if self is SessionKind.EXEC else (CHANNELS,)

    @property
    def command(self) -> str:
        return "exec" if self is SessionKind.EXEC else "port-forward"


# A command travels in the URL, where escaping can make it three times as long.
MOST_COMMAND_BYTES = 16 * 2**10
LOG_OPTIONS = ("container", "follow", "sinceTime", "tailLines", "timestamps")


def served_jobs(workload_namespace: str) -> Resource:
    """A group has one server, so each installation on a hub has a group of its own."""
    return Resource(f"{workload_namespace}.logs.fournos.dev/v1", JOBS.kind, JOBS.plural)


def job_reviews(workload_namespace: str) -> Resource:
    """Like an access review, it is not stored: `spec.job` is a FournosJob, and `status` says if it would run."""
    return Resource(served_jobs(workload_namespace).api_version, "JobReview", "jobreviews")


def served_uploads(workload_namespace: str) -> Resource:
    """`spec` is an UploadRequest. It is carried out, and not stored."""
    return Resource(served_jobs(workload_namespace).api_version, "Upload", "uploads")


def served_claims(workload_namespace: str) -> Resource:
    """A list of it has a team's PersistentVolumeClaims on all clusters."""
    return Resource(served_jobs(workload_namespace).api_version, "VolumeClaim", "volumeclaims")


def api_service(workload_namespace: str) -> str:
    return f"v1.{served_jobs(workload_namespace).group}"
