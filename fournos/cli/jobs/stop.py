"""`fournos stop`, `suspend` and `resume`."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from fournos.api import JOBS, Job, Shutdown
from fournos.cli.jobs.wait import wait_for
from fournos.cli.terminal import complain, say
from fournos.hub import changes
from fournos.hub.connection import Hub
from fournos.hub.failure import Failure
from hearth.kube.errors import Refused, ServerError


async def stop(hub: Hub, names: Sequence[str], *, now: bool, wait: bool, timeout: str | None) -> None:
    stopped = await _for_each(hub, names, partial(_stop, hub, now))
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
            changed.append(await change(await hub.load(JOBS, name, Job.of)))
        except Failure as error:
            complain(error)
        except (Refused, ServerError) as error:
            complain(f"job {name}: {error}")
    return changed


async def _stop(hub: Hub, now: bool, job: Job) -> Job:
    job = await changes.stop(hub, job, now)
    if job.status.ended:
        say(f"job {job.meta.name} has already ended: {job.status.phase}")
    else:
        say(f"job {job.meta.name} is {'terminating' if job.spec.shutdown is Shutdown.TERMINATE else 'stopping'}")
    return job


async def _suspend(hub: Hub, suspended: bool, job: Job) -> Job:
    changed = await changes.suspend(hub, job, suspended)
    if job.spec.suspend == suspended:
        say(f"job {job.meta.name} is {'already' if suspended else 'not'} suspended")
    else:
        say(f"job {job.meta.name} {'suspended' if suspended else 'resumed'}")
    return changed
