"""Waiting for jobs to end."""

from collections.abc import Sequence

from rich.text import Text

from fournos.api import JOBS, Job, Phase
from fournos.cli.hub import Hub
from fournos.cli.rows import phase_text
from fournos.cli.terminal import plain, say
from fournos.cli.watch import Watch
from hearth.kube.informer import NameInformer


async def wait_for(hub: Hub, jobs: Sequence[Job], timeout: str | None) -> bool:
    """Tells each change on stderr. True when every job succeeded or, being a lock, holds its cluster."""
    latest = {job.meta.uid: job for job in jobs}
    gone: set[str] = set()

    def changed(name: str, old: Job | None, new: Job | None) -> None:
        if new and new.meta.uid in latest:
            before, latest[new.meta.uid] = latest[new.meta.uid].status, new
            if (before.phase, before.message) != (new.status.phase, new.status.message):
                say(
                    Text.assemble(f"{name}: ", phase_text(new.status.phase), ". ", plain(new.status.message)),
                    stderr=True,
                )

    informers = {job.meta.namespace: NameInformer(hub.client, JOBS, Job.of, job.meta.namespace) for job in jobs}
    for informer in informers.values():
        informer.on_change(changed)

    def all_done() -> bool:
        for uid, job in latest.items():
            present = informers[job.meta.namespace].get(job.meta.name)
            if not _is_done(job) and uid not in gone and (present is None or present.meta.uid != uid):
                gone.add(uid)
                say(f"{job.meta.name}: deleted before it ended", stderr=True)
        return all(uid in gone or _is_done(job) for uid, job in latest.items())

    async with Watch(*informers.values()) as watch:
        await watch.until(all_done, timeout, "not every job has ended, and they carry on")
    return all(job.status.phase is Phase.SUCCEEDED or job.summary.holds_lock for job in latest.values())


def _is_done(job: Job) -> bool:
    return job.status.ended or (job.summary.holds_lock and not job.spec.shutdown)
