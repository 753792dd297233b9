"""Waiting for jobs to end."""

from collections.abc import Sequence

from fournos.api import JOBS, Job, Phase
from fournos.cli.terminal import complain, say
from fournos.hub.connection import Hub, cannot_read
from fournos.hub.failure import Failure
from fournos.views.jobs import phase_cell
from hearth.kube.informer import Informer
from hearth.objects import Key


async def wait_for(hub: Hub, jobs: Sequence[Job], timeout: str | None) -> bool:
    """Tells each change on stderr. True when every job succeeded or, being a lock, holds its cluster."""
    latest = {job.meta.uid: job for job in jobs}
    deleted, unreadable = set[str](), set[str]()

    def changed(key: Key, old: Job | None, new: Job | None) -> None:
        if new and new.meta.uid in latest:
            before, latest[new.meta.uid] = latest[new.meta.uid].status, new
            if (before.phase, before.message) != (new.status.phase, new.status.message):
                say(f"{key.name}: ", phase_cell(new.status.phase), ". ", new.status.message, stderr=True)

    informers = {job.meta.namespace: Informer(hub.client, JOBS, Job.of, job.meta.namespace) for job in jobs}
    for informer in informers.values():
        informer.on_change(changed)

    def is_settled(job: Job) -> bool:
        informer, key, uid = informers[job.meta.namespace], job.meta.key, job.meta.uid
        if job.status.ended or (job.summary.holds_lock and not job.spec.shutdown) or uid in deleted | unreadable:
            return True
        # The daemon leaves an unreadable job alone, so it would never end.
        if key in informer.unreadable:
            unreadable.add(uid)
            complain(cannot_read(JOBS, informer.unreadable[key]))
        elif key not in informer or informer[key].meta.uid != uid:
            deleted.add(uid)
            say(f"{key.name}: deleted before it ended", stderr=True)
        return uid in deleted | unreadable

    async with hub.watch(*informers.values()) as watch:
        otherwise = "not every job has ended, and they carry on"
        await watch.until(lambda: sum(map(is_settled, latest.values())) == len(latest), timeout, otherwise)
    if unreadable:
        raise Failure
    return all(job.status.phase is Phase.SUCCEEDED or job.summary.holds_lock for job in latest.values())
