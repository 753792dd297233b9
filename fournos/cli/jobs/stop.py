"""`fournos stop`, `suspend` and `resume`."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from fournos.api import JOBS, Job, Shutdown
from fournos.cli.jobs.wait import wait_for
from fournos.cli.terminal import complain, say
from fournos.hub.connection import Hub
from fournos.hub.failure import Failure
from hearth.api import LOCK_LABEL
from hearth.kube.errors import Refused, ServerError


async def stop(hub: Hub, names: Sequence[str], *, now: bool, wait: bool, timeout: str | None) -> None:
    stopped = await _for_each(hub, names, partial(_stop, hub, Shutdown.TERMINATE if now else Shutdown.STOP))
    if wait and stopped:
        await wait_for(hub, stopped, timeout)
    if len(stopped) < len(names):
        raise Failure


async def suspend(hub: Hub, names: Sequence[str], *, suspended: bool) -> None:
    if len(await _for_each(hub, names, partial(_suspend, hub, suspended))) < len(names):
        raise Failure


async def _for_each(hub: Hub, names: Sequence[str], change: Callable[[Job], Awaitable[Job]]) -> list[Job]:
    """One job that cannot be changed does not stop the others."""
    changed = []
    for name in names:
        try:
            job = await hub.load(JOBS, name, Job.of)
            if cluster := job.meta.labels.get(LOCK_LABEL):
                raise Failure(
                    f"job {name} is a cluster's lock, and would come back; run: fournos cluster unlock {cluster}"
                )
            changed.append(await change(job))
        except Failure as error:
            complain(error)
        except (Refused, ServerError) as error:
            complain(f"job {name}: {error}")
    return changed


async def _stop(hub: Hub, mode: Shutdown, job: Job) -> Job:
    name = job.meta.name
    if job.status.ended:
        say(f"job {name} has already ended: {job.status.phase}")
        return job
    if job.spec.shutdown is not Shutdown.TERMINATE:
        job = Job.of(await hub.client.patch(JOBS, name, job.meta.namespace, {"spec": {"shutdown": mode}}))
    say(f"job {name} is {'terminating' if job.spec.shutdown is Shutdown.TERMINATE else 'stopping'}")
    return job


async def _suspend(hub: Hub, suspended: bool, job: Job) -> Job:
    name = job.meta.name
    if job.status.ended:
        raise Failure(f"job {name} has already ended: {job.status.phase}")
    if job.spec.suspend == suspended:
        say(f"job {name} is {'already' if suspended else 'not'} suspended")
        return job
    await hub.client.patch(JOBS, name, job.meta.namespace, {"spec": {"suspend": suspended}})
    say(f"job {name} {'suspended' if suspended else 'resumed'}")
    return job
