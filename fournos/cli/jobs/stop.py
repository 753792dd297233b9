"""`fournos stop`."""

from collections.abc import Sequence

from fournos.api import JOBS, Job, Shutdown
from fournos.cli.failure import Failure
from fournos.cli.hub import Hub
from fournos.cli.jobs.wait import wait_for
from fournos.cli.terminal import complain, say
from hearth.api import LOCK_LABEL
from hearth.kube.errors import Refused, ServerError


async def stop(hub: Hub, names: Sequence[str], *, now: bool, wait: bool, timeout: str | None) -> None:
    stopped = []
    for name in names:
        try:
            stopped.append(await _stop(hub, name, Shutdown.TERMINATE if now else Shutdown.STOP))
        except Failure as error:
            complain(error)
        except (Refused, ServerError) as error:
            complain(f"job {name}: {error}")
    if wait and stopped:
        await wait_for(hub, stopped, timeout)
    if len(stopped) < len(names):
        raise Failure


async def _stop(hub: Hub, name: str, mode: Shutdown) -> Job:
    job = await hub.load(JOBS, name, Job.of)
    if cluster := job.meta.labels.get(LOCK_LABEL):
        raise Failure(f"job {name} is a cluster's lock, and would come back; run: fournos cluster unlock {cluster}")
    if job.status.ended:
        say(f"job {name} has already ended: {job.status.phase}")
        return job
    if job.spec.shutdown is not Shutdown.TERMINATE:
        job = Job.of(await hub.client.patch(JOBS, name, job.meta.namespace, {"spec": {"shutdown": mode}}))
    say(f"job {name} is {'terminating' if job.spec.shutdown is Shutdown.TERMINATE else 'stopping'}")
    return job
