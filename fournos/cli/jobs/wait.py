"""Waiting for jobs to end."""

from collections.abc import Sequence

from fournos.api import Job, Phase
from fournos.cli.terminal import complain, say
from fournos.hub import waiting
from fournos.hub.connection import Hub
from fournos.hub.failure import Failure
from fournos.views.jobs import phase_cell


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
        raise Failure
    return all(job.status.phase is Phase.SUCCEEDED or job.is_in_force for job in latest)


def _tell(job: Job) -> None:
    say(f"{job.meta.name}: ", phase_cell(job.status.phase), ". ", job.status.message, stderr=True)
