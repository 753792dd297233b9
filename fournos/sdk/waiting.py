"""Waiting for jobs to end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fournos.api import JOBS, Job
from fournos.sdk.connection import Hub, cannot_read
from hearth.kube.informer import Informer
from hearth.objects import Key, Meta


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
    until: Callable[[Job], bool] = lambda job: job.has_ended or job.is_in_force,
    on_change: Callable[[Job], None] = lambda job: None,
    on_lost: Callable[[Lost], None] = lambda lost: None,
) -> list[Job]:
    """Each job as it was last seen: ended, in force, or lost. `on_change` hears of a new phase or message."""
    latest = {job.meta.uid: job for job in jobs}
    uids = {job.meta.key: job.meta.uid for job in jobs}
    # Only a job that has changed is looked at again: a sweep has a thousand.
    unsettled, unchecked = set(latest), set(latest)

    def changed(key: Key, old: Job | None, new: Job | None) -> None:
        if key in uids:
            unchecked.add(uids[key])
        if new and new.meta.uid in latest:
            before, latest[new.meta.uid] = latest[new.meta.uid].shown_status, new
            if (before.phase, before.message) != (new.shown_status.phase, new.shown_status.message):
                on_change(new)

    informers = {job.meta.namespace: Informer(hub.client, JOBS, Job.of, job.meta.namespace) for job in jobs}
    for informer in informers.values():
        informer.on_change(changed)

    def is_settled(job: Job) -> bool:
        informer, key, uid = informers[job.meta.namespace], job.meta.key, job.meta.uid
        if until(job):
            return True
        # The daemon leaves an unreadable job alone, so it would never end.
        if key in informer.unreadable:
            on_lost(Lost(job, cannot_read(JOBS, informer.unreadable[key])))
            return True
        if is_gone := key not in informer or informer[key].meta.uid != uid:
            on_lost(Lost(job))
        return is_gone

    def have_all_settled() -> bool:
        unsettled.difference_update([uid for uid in unchecked & unsettled if is_settled(latest[uid])])
        unchecked.clear()
        return not unsettled

    if jobs:
        async with hub.watch(*informers.values()) as watch:
            otherwise = "not every job has ended, and they carry on"
            await watch.until(have_all_settled, timeout, otherwise)
    return list(latest.values())


async def wait_until_gone(hub: Hub, jobs: Sequence[Job], timeout: str | None = None) -> None:
    informers = {job.meta.namespace: Informer(hub.client, JOBS, Meta.of, job.meta.namespace) for job in jobs}

    def is_there(meta: Meta) -> bool:
        found = informers[meta.namespace].get(meta.key)
        return found is not None and found.uid == meta.uid

    if jobs:
        async with hub.watch(*informers.values()) as watch:
            otherwise = "not every job is gone yet; `fournos jobs` says what holds them"
            await watch.until(lambda: not any(is_there(job.meta) for job in jobs), timeout, otherwise)
