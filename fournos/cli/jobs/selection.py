"""The jobs that a command is about: some by name, or all of a sweep."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from fournos.api import JOBS, Job
from fournos.cli.terminal import complain
from fournos.sdk import sweeps
from fournos.sdk.connection import Hub, cannot_read
from fournos.sdk.failure import CommandError, Exit
from hearth.kube.errors import Conflict, NotFound, Refused, ServerError
from hearth.objects import Unreadable


@dataclass
class Selection:
    """One job that cannot be found or changed is reported, and does not stop the others."""

    hub: Hub
    names: Sequence[str] | None
    sweep: str | None
    # What `jobs` found to be missing from the sweep.
    missing: str | None = None
    _has_failed: bool = False

    async def jobs(self) -> list[Job]:
        if bool(self.names) == (self.sweep is not None):
            raise CommandError("name either some jobs or a --sweep", Exit.USAGE)
        if self.sweep is not None:
            members = await sweeps.members(self.hub, self.sweep)
            self.missing = members.missing
            for each in members.jobs:
                if isinstance(each, Unreadable):
                    self._report(cannot_read(JOBS, each))
            return [each for each in members.jobs if isinstance(each, Job)]
        jobs = []
        for name in dict.fromkeys(self.names or ()):
            try:
                jobs.append(await self.hub.load(JOBS, name, Job.of))
            except CommandError as error:
                self._report(error)
            except (Refused, ServerError) as error:
                self._report(f"job {name}: {error}")
        return jobs

    async def change(
        self, how: Callable[[Job], Awaitable[Job]], only: Callable[[Job], bool] | None = None
    ) -> list[Job]:
        changed = []
        for job in filter(only, await self.jobs()):
            try:
                changed.append(await how(job))
            except CommandError as error:
                self._report(error)
            except (Conflict, NotFound, Refused, ServerError) as error:
                self._report(f"job {job.meta.name}: {error}")
        return changed

    def raise_if_any_failed(self) -> None:
        if self._has_failed:
            raise CommandError

    def _report(self, problem: object) -> None:
        self._has_failed = True
        complain(problem)
