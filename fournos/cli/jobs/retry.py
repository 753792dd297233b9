"""`fournos retry`."""

from fournos.api import Job, Phase
from fournos.cli.jobs.selection import Selection
from fournos.cli.jobs.wait import wait_for
from fournos.cli.terminal import say, warn
from fournos.sdk import changes
from fournos.sdk.failure import CommandError, Exit
from fournos.views.cells import counted


async def retry(chosen: Selection, *, only_failed: bool, wait: bool, timeout: str | None) -> None:
    async def run_again(job: Job) -> Job:
        job = await changes.retry(chosen.hub, job)
        say(f"job {job.meta.name} runs again")
        return job

    def is_wanted(job: Job) -> bool:
        return job.shown_status.phase is Phase.FAILED if only_failed else job.has_ended or not chosen.sweep

    retried = await chosen.change(run_again, is_wanted)
    if chosen.sweep or only_failed:
        say(f"{counted(len(retried), 'job')} retried", stderr=True)
    if chosen.missing:
        warn(chosen.missing)
    succeeded = await wait_for(chosen.hub, retried, timeout) if wait else True
    chosen.raise_if_any_failed()
    if not succeeded:
        raise CommandError(code=Exit.JOB_FAILED)
