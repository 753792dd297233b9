"""`fournos submit`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fournos.api import JOBS, Job
from fournos.cli.failure import Exit, Failure
from fournos.cli.flags import Format
from fournos.cli.hub import Hub, cannot_read, parse_or_explain
from fournos.cli.jobs import manifests
from fournos.cli.jobs.wait import wait_for
from fournos.cli.listing import print_object
from fournos.cli.terminal import complain, say, warn
from fournos.core import validation
from fournos.core.fleet import Fleet
from fournos.core.waiting import large_enough
from fournos.core.workload import demand_of
from fournos.daemon import preflight
from hearth.kube.client import Client
from hearth.kube.errors import Conflict, Forbidden, NotFound, Refused, ServerError, Unreachable
from hearth.objects import Json, Unreadable

_NOISE = re.compile(r'^.*strict decoding error: |, <nil>: Invalid value: "?null"?: some validation rules[^,\]]*')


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
    # One try only: a create that is repeated under a generateName makes a second job.
    async with Client(hub.client.credentials, attempts=1) as client:
        batch = Batch(hub, client, dry_run, output)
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

    def __init__(self, hub: Hub, client: Client, dry_run: bool, output: Format | None) -> None:
        self.created: list[Job] = []
        self.refused = False
        self._hub, self._client, self._dry_run, self._output = hub, client, dry_run, output
        self._fleets: dict[str, Fleet | None] = {}

    async def add(self, title: str, document: Json) -> None:
        try:
            await self._create(document)
        except (Failure, Refused, Conflict, ServerError) as error:
            self._refuse(f"{title}: {_cause(error)}")
        except NotFound as error:
            if "namespaces" not in str(error):
                raise
            self._refuse(f"{title}: {error}; see -n and FOURNOS_WORKLOAD_NAMESPACE")
        except Unreachable as error:
            raise Failure(f"{title}: {error}; see `fournos jobs` before you submit it again") from None

    async def _create(self, document: Json) -> None:
        body = manifests.as_job(document, self._hub.namespaces.jobs, insist=bool(self._hub.flags.namespace))
        stored = await self._client.create(JOBS, body, dry_run=self._dry_run, strict=True)
        # A dry run stores nothing, and so gets no version.
        stored["metadata"].setdefault("resourceVersion", "")
        if isinstance(job := parse_or_explain(stored, Job.of), Unreadable):
            raise Failure(cannot_read(JOBS, job))
        if self._dry_run and (problem := await self._problem(job)):
            raise Failure(f"job {job.meta.name} would fail: {problem}")
        self.created.append(job)
        if self._output in (None, Format.WIDE):
            say(f"job {job.meta.name} {'is valid (dry run)' if self._dry_run else 'submitted'}")
        else:
            print_object(stored, self._output)
        if mistakes := validation.check(job, None):
            warn(f"job {job.meta.name} will fail: {mistakes.message}")

    async def _problem(self, job: Job) -> str | None:
        fleet = await self._fleet(job.meta.namespace)
        if problem := validation.check(job, fleet):
            return problem.message
        if job.kind.resolves and (absence := await preflight.tekton_problem(self._client)):
            return absence
        if fleet and job.kind.gpus and not large_enough(fleet, demand_of(job, fleet.queue, job.meta.created)):
            warn(f"job {job.meta.name} would wait until quota grows: none holds {job.kind.gpus}")
        return None

    async def _fleet(self, namespace: str) -> Fleet | None:
        if namespace not in self._fleets:
            try:
                hub = replace(self._hub, namespaces=replace(self._hub.namespaces, jobs=namespace))
                self._fleets[namespace] = await hub.fleet()
            except Forbidden as error:
                self._fleets[namespace] = None
                warn(f"clusters, GPU types and priorities are not checked: {error}")
        return self._fleets[namespace]

    def _refuse(self, problem: str) -> None:
        self.refused = True
        complain(problem)


def _cause(error: Exception) -> str:
    """Without what the API server says around it."""
    return _NOISE.sub("", str(error))
