"""`fournos stop`, `suspend`, `resume` and `delete`."""

from functools import partial

from fournos.api import Job, Shutdown
from fournos.cli.jobs.selection import Selection
from fournos.cli.jobs.wait import wait_for
from fournos.cli.terminal import say
from fournos.sdk import changes, waiting
from fournos.sdk.connection import Hub


async def stop(chosen: Selection, *, now: bool, wait: bool, timeout: str | None) -> None:
    stopped = await chosen.change(partial(_stop, chosen.hub, now))
    if wait and stopped:
        await wait_for(chosen.hub, stopped, timeout)
    chosen.raise_if_any_failed()


async def suspend(chosen: Selection, *, suspended: bool) -> None:
    await chosen.change(partial(_suspend, chosen.hub, suspended, bool(chosen.sweep)))
    chosen.raise_if_any_failed()


async def delete(chosen: Selection, *, wait: bool, timeout: str | None) -> None:
    deleted = await chosen.change(partial(_delete, chosen.hub))
    if wait and deleted:
        await waiting.wait_until_gone(chosen.hub, deleted, timeout)
    chosen.raise_if_any_failed()


async def _delete(hub: Hub, job: Job) -> Job:
    await changes.delete(hub, job)
    outcome = "is being deleted, once its pods have stopped" if job.status.open_attempt else "deleted"
    say(f"job {job.meta.name} {outcome}")
    return job


async def _stop(hub: Hub, now: bool, job: Job) -> Job:
    job = await changes.stop(hub, job, now)
    if job.has_ended:
        say(f"job {job.meta.name} has already ended: {job.status.phase}")
    else:
        say(f"job {job.meta.name} is {'terminating' if job.spec.shutdown is Shutdown.TERMINATE else 'stopping'}")
    return job


async def _suspend(hub: Hub, suspended: bool, in_sweep: bool, job: Job) -> Job:
    if in_sweep and job.has_ended:
        return job
    changed = await changes.suspend(hub, job, suspended)
    if job.spec.suspend == suspended:
        say(f"job {job.meta.name} is {'already' if suspended else 'not'} suspended")
    else:
        say(f"job {job.meta.name} {'suspended' if suspended else 'resumed'}")
    return changed
