"""Waiting for jobs to end."""

from collections import Counter
from collections.abc import Sequence

from fournos.api import Job, Phase
from fournos.cli.jobs.selection import Selection
from fournos.cli.terminal import complain, say
from fournos.sdk import waiting
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError, Exit
from fournos.views.jobs import phase_cell


async def wait(chosen: Selection, timeout: str | None) -> None:
    jobs = await chosen.jobs()
    for job in jobs:
        if job.status.phase and (job.has_ended or not chosen.sweep):
            _tell(job)
    succeeded = await wait_for(chosen.hub, jobs, timeout)
    chosen.raise_if_any_failed()
    if chosen.missing:
        raise CommandError(chosen.missing, Exit.JOB_FAILED)
    if not succeeded:
        raise CommandError(code=Exit.JOB_FAILED)


async def wait_for(hub: Hub, jobs: Sequence[Job], timeout: str | None) -> bool:
    """Tells each change on stderr. True when every job succeeded or, being a lock or a schedule, is in force."""
    unreadable = []

    def tell_lost(lost: waiting.Lost) -> None:
        if lost.unreadable:
            unreadable.append(lost)
            complain(lost.unreadable)
        else:
            say(f"{lost.job.meta.name}: deleted before it ended", stderr=True)

    latest = await waiting.wait_for(hub, jobs, timeout, on_change=_tell, on_lost=tell_lost)
    if unreadable:
        raise CommandError
    if len(latest) > 1:
        ends = Counter(job.status.phase if job.has_ended else "did not end" for job in latest)
        say(f"{len(latest)} jobs: {', '.join(f'{count} {end}' for end, count in ends.most_common())}", stderr=True)
    return all(job.shown_status.phase is Phase.SUCCEEDED or job.is_in_force for job in latest)


def _tell(job: Job) -> None:
    status = job.shown_status
    say(f"{job.meta.name}: ", phase_cell(status.phase), ". ", status.message, stderr=True)
