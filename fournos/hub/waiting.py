"""Waiting for jobs to end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fournos.api import JOBS, Job
from fournos.hub.connection import Hub, cannot_read
from hearth.kube.informer import Informer
from hearth.objects import Key


@dataclass(frozen=True)
class Lost:
    """A job whose end nobody will see."""

    job: Job  # As it was last seen.
    unreadable: str | None = None  # Why, unless it was deleted.


async def wait_for(
    hub: Hub,
    jobs: Sequence[Job],
    timeout: str | None = None,
    *,
    on_change: Callable[[Job], None] = lambda job: None,
    on_lost: Callable[[Lost], None] = lambda lost: None,
) -> list[Job]:
    """Each job as it was last seen: ended, in force, or lost. `on_change` hears of a new phase or message."""
    latest = {job.meta.uid: job for job in jobs}
    lost = set[str]()

    def changed(key: Key, old: Job | None, new: Job | None) -> None:
        if new and new.meta.uid in latest:
            before, latest[new.meta.uid] = latest[new.meta.uid].status, new
            if (before.phase, before.message) != (new.status.phase, new.status.message):
                on_change(new)

    informers = {job.meta.namespace: Informer(hub.client, JOBS, Job.of, job.meta.namespace) for job in jobs}
    for informer in informers.values():
        informer.on_change(changed)

    def is_settled(job: Job) -> bool:
        informer, key, uid = informers[job.meta.namespace], job.meta.key, job.meta.uid
        if job.status.ended or job.is_in_force or uid in lost:
            return True
        # The daemon leaves an unreadable job alone, so it would never end.
        if key in informer.unreadable:
            lost.add(uid)
            on_lost(Lost(job, cannot_read(JOBS, informer.unreadable[key])))
        elif key not in informer or informer[key].meta.uid != uid:
            lost.add(uid)
            on_lost(Lost(job))
        return uid in lost

    if jobs:
        async with hub.watch(*informers.values()) as watch:
            otherwise = "not every job has ended, and they carry on"
            await watch.until(lambda: sum(map(is_settled, latest.values())) == len(latest), timeout, otherwise)
    return list(latest.values())
