"""`fournos submit` and `launch`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fournos.api import JOBS, Job
from fournos.cli.flags import Format
from fournos.cli.jobs.wait import wait_for
from fournos.cli.listing import print_object
from fournos.cli.terminal import complain, say, warn
from fournos.convert.sweeps import Sweep
from fournos.sdk import submission
from fournos.sdk.connection import Hub, parse_or_fail
from fournos.sdk.failure import CommandError, Exit
from fournos.sdk.upload import Upload
from fournos.views.cells import counted
from hearth.kube.errors import Conflict, Refused, ServerError, Unreachable
from hearth.objects import Json


@dataclass(frozen=True)
class Options:
    gpu_type: str | None
    sweep: Sweep
    dry_run: bool
    check: bool
    wait: bool
    timeout: str | None
    output: Format | None
    uploads: Sequence[Upload] = ()
    replace: bool = False


async def submit(hub: Hub, documents: Sequence[tuple[str, Json]], options: Options, *, all_read: bool = True) -> None:
    batch = Batch(hub, options)
    for title, document in documents:
        await batch.add(title, document)
    for namespace in sorted({job.meta.namespace for job in batch.jobs}):
        if warning := await hub.queue_warning(namespace):
            warn(f"{warning}; see -n and FOURNOS_WORKLOAD_NAMESPACE")
    succeeded = await wait_for(hub, batch.jobs, options.timeout) if options.wait and batch.jobs else True
    if batch.refused or not all_read:
        raise CommandError
    if not succeeded:
        raise CommandError(code=Exit.JOB_FAILED)


class Batch:
    """One bad document does not stop the others."""

    def __init__(self, hub: Hub, options: Options) -> None:
        self.jobs: list[Job] = []
        self.refused = False
        self._hub, self._options = hub, options
        self._is_for_people = options.output in (None, Format.WIDE)

    async def add(self, title: str, document: Json) -> None:
        try:
            await self._submit(replace(self._hub, warn=lambda warning: warn(f"{title}: {warning}")), document)
        except (CommandError, Refused, Conflict, ServerError) as error:
            self._refuse(f"{title}: {error}")
        except Unreachable as error:
            raise CommandError(f"{title}: {error}; see `fournos jobs` before you submit it again") from None

    async def _submit(self, hub: Hub, document: Json) -> None:
        options = self._options
        submitted = await submission.submit(
            hub,
            document,
            gpu_type=options.gpu_type,
            sweep=options.sweep,
            dry_run=options.dry_run,
            check=options.check,
            uploads=options.uploads,
            replacing=options.replace,
            on_created=self._announce,
            on_progress=lambda news: say(news, stderr=True),
        )
        self.jobs += map(_parse, submitted.existing)
        if submitted.sweep:
            made = f"{counted(len(submitted.created), 'job')} {'to submit' if options.dry_run else 'submitted'}"
            there = f", {len(submitted.existing)} already there" if submitted.existing else ""
            say(f"sweep {submitted.sweep}: {made}{there}", stderr=not self._is_for_people)

    def _announce(self, stored: Json) -> None:
        self.jobs.append(job := _parse(stored))
        if self._is_for_people:
            done = "replaced" if job.awaits_retry else "submitted"
            say(f"job {job.meta.name} {'is valid (dry run)' if self._options.dry_run else done}")
        elif self._options.output:
            print_object(stored, self._options.output)

    def _refuse(self, problem: str) -> None:
        self.refused = True
        complain(problem)


def _parse(stored: Json) -> Job:
    return parse_or_fail(JOBS, stored, Job.of)
