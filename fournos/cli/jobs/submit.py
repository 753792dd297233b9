"""`fournos submit`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fournos.api import JOBS, Job
from fournos.cli.flags import Format
from fournos.cli.jobs.dry_run import DryRun
from fournos.cli.jobs.wait import wait_for
from fournos.cli.listing import print_object
from fournos.cli.terminal import complain, say, warn
from fournos.core import permissions, validation
from fournos.hub import submission
from fournos.hub.connection import Hub, cannot_read, parse_or_explain
from fournos.hub.failure import Exit, Failure
from hearth.kube.errors import Conflict, KubeError, Refused, ServerError, Unreachable
from hearth.objects import Json, Unreadable
from hearth.teams import Team


async def submit(
    hub: Hub,
    documents: Sequence[tuple[str, Json]],
    *,
    all_read: bool,
    dry_run: bool,
    wait: bool,
    timeout: str | None,
    output: Format | None,
) -> None:
    batch = Batch(hub, dry_run, output)
    for title, document in documents:
        await batch.add(title, document)
    for namespace in sorted({job.meta.namespace for job in batch.created}):
        if warning := await hub.queue_warning(namespace):
            warn(f"{warning}; see -n and FOURNOS_WORKLOAD_NAMESPACE")
    succeeded = await wait_for(hub, batch.created, timeout) if wait and batch.created else True
    if batch.refused or not all_read:
        raise Failure
    if not succeeded:
        raise Failure(code=Exit.JOB_FAILED)


class Batch:
    """One bad document does not stop the others."""

    def __init__(self, hub: Hub, dry_run: bool, output: Format | None) -> None:
        self.created: list[Job] = []
        self.refused = False
        self._hub, self._dry_run, self._output = hub, dry_run, output
        self._checks = DryRun(hub)
        self._teams: dict[str, Team | None] = {}

    async def add(self, title: str, document: Json) -> None:
        try:
            await self._create(document)
        except (Failure, Refused, Conflict, ServerError) as error:
            self._refuse(f"{title}: {error}")
        except Unreachable as error:
            raise Failure(f"{title}: {error}; see `fournos jobs` before you submit it again") from None

    async def _create(self, document: Json) -> None:
        stored = await submission.create(self._hub, document, dry_run=self._dry_run)
        if isinstance(job := parse_or_explain(stored, Job.of), Unreadable):
            raise Failure(cannot_read(JOBS, job))
        if self._dry_run:
            await self._checks.check(job)
        self.created.append(job)
        if self._output in (None, Format.WIDE):
            say(f"job {job.meta.name} {'is valid (dry run)' if self._dry_run else 'submitted'}")
        else:
            print_object(stored, self._output)
        team = await self._team_of(job.meta.namespace)
        job = replace(job, status=permissions.with_sharing(job, team))
        if mistakes := validation.check(job, None, team):
            warn(f"job {job.meta.name} will fail: {mistakes.message}")
        elif job.kind.takes_cluster and job.spec.exclusive is None and not job.kind.locks:
            warn(
                f"job {job.meta.name} takes all of cluster {job.spec.cluster}, being pinned; exclusive: false shares it"
            )

    async def _team_of(self, namespace: str) -> Team | None:
        if namespace not in self._teams:
            hub = self._hub.in_namespace(namespace)
            self._teams[namespace] = None
            with suppress(KubeError):  # It is only for a warning, and the job has been created.
                self._teams[namespace] = await hub.team()
        return self._teams[namespace]

    def _refuse(self, problem: str) -> None:
        self.refused = True
        complain(problem)
