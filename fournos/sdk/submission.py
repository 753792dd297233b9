"""Creating jobs from a document that someone wrote."""

import re
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

from fournos import convert
from fournos.api import JOBS, RECORD_ANNOTATION, Job
from fournos.convert.sweeps import Sweep
from fournos.core.accounting.ledger import MAX_OWNER
from fournos.core.failover import fence
from fournos.core.queueing import permissions, validation
from fournos.sdk import replacement, sweeps, uploader
from fournos.sdk.connection import Hub, parse_or_fail
from fournos.sdk.failure import CommandError
from fournos.sdk.review import review
from fournos.sdk.upload import Upload
from hearth.kube.errors import AlreadyExists, Conflict, NotFound, Refused, ServerError
from hearth.kube.resources import SELF_REVIEWS
from hearth.objects import Json, dig

# What the API server says around the cause.
_NOISE = re.compile(r'^.*strict decoding error: |, <nil>: Invalid value: "?null"?: some validation rules[^,\]]*')


@dataclass(frozen=True)
class Submitted:
    """The jobs as they are stored."""

    sweep: str | None
    created: list[Json]
    # Of a sweep, those that an earlier submission has made.
    existing: list[Json]

    @property
    def jobs(self) -> list[Json]:
        return [*self.existing, *self.created]


async def submit(
    hub: Hub,
    document: Json,
    *,
    gpu_type: str | None = None,
    sweep: Sweep | None = None,
    uploads: Sequence[Upload] = (),
    replacing: bool = False,
    dry_run: bool = False,
    check: bool = True,
    on_created: Callable[[Json], None] = lambda stored: None,
    on_progress: Callable[[str], None] = lambda news: None,
) -> Submitted:
    """Takes a FournosJob, PyTorchJob, MPIJob or batch Job.

    A document that is wrong raises Failure, and with `check` so does a job that would not run;
    the hub's refusals keep their type.
    `hub.warn` hears of each field that is not carried over. A sweep stops at the first job that cannot be created,
    and a second call goes on from there. The uploads are sent after the checks, once for all of the jobs.
    With `replacing`, jobs that have the same names are then stopped, and run again with the new spec.
    """
    conversion = _convert(await _in_known_namespace(hub, document), gpu_type, sweep)
    for warning in conversion.warnings:
        hub.warn(warning)
    jobs = conversion.jobs
    for upload in uploads:
        jobs = list(map(upload.attach, jobs))

    submitter = await _submitter(hub)
    jobs = [with_namespace(job, hub.namespaces.jobs, insist=bool(hub.options.namespace)) for job in jobs]
    hub = hub.in_namespace(jobs[0]["metadata"]["namespace"])

    @asynccontextmanager
    async def prepared(wanted: Sequence[Json], namesakes: Mapping[str, Job]) -> AsyncIterator[None]:
        """No job is stopped before its replacement has passed the checks, and has its uploads on the hub."""
        # The jobs of a sweep differ only in their values, so the first stands for all.
        first, name = wanted[0], _given_name(wanted[0])
        for job in (each for each in wanted if _given_name(each) in namesakes):
            replacement.refuse_unless_replaceable(namesakes[_given_name(job)], job)
        trial = replacement.stand_in(first) if namesakes else first
        if check:
            subject = "every job of the sweep" if conversion.sweep else f"job {name}" if namesakes else ""
            with suppress(AlreadyExists) if conversion.sweep else nullcontext():
                await _check(hub, trial, subject, dry_run)
        elif namesakes:
            await _create(hub, trial, dry_run=True)
        uploaded = partial(uploader.holding, hub, first, uploads, dry_run=dry_run, on_progress=on_progress)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(uploaded())
            if namesakes and not dry_run:
                await replacement.stop(hub, list(namesakes.values()), on_progress)
                await stack.enter_async_context(uploaded())  # A grace period may have outlasted the first hold.
            yield

    if conversion.sweep:
        return await _submit_sweep(hub, conversion.sweep, jobs, submitter, prepared, replacing, dry_run, on_created)
    job, name = _owned(jobs[0], submitter), jobs[0]["metadata"].get("name")
    found = await hub.find(JOBS, name) if replacing and name and isinstance(name, str) else None
    namesakes = _by_name([found] if found else [])
    async with prepared([job], namesakes):
        stored = await _store(hub, job, namesakes, dry_run)
    on_created(stored)
    return Submitted(None, [stored], [])


def _by_name(stored: Iterable[Json]) -> dict[str, Job]:
    return {obj["metadata"]["name"]: parse_or_fail(JOBS, obj, Job.of) for obj in stored}


async def _store(hub: Hub, job: Json, namesakes: Collection[str], dry_run: bool) -> Json:
    if (name := _given_name(job)) not in namesakes:
        return await _create(hub, job, dry_run=dry_run)
    if not dry_run:
        try:
            return await replacement.replace(hub, job)
        except NotFound:  # A short TTL deletes a job as soon as it has been stopped.
            return await _create(hub, job)
    stored = await _create(hub, replacement.stand_in(job), dry_run=True)
    del stored["metadata"]["generateName"]
    stored["metadata"]["name"] = name
    return stored


async def _create(hub: Hub, document: Json, *, dry_run: bool = False) -> Json:
    """Returns the stored job."""
    body = with_namespace(document, hub.namespaces.jobs, insist=bool(hub.options.namespace))
    try:
        # One try only: a create that is repeated under a generateName makes a second job.
        stored = await hub.client.create(JOBS, body, dry_run=dry_run, strict=True, retry=False)
    except AlreadyExists:
        way = "--replace (replace=True in Python) stops it and runs this one, and keeps its history and logs"
        raise AlreadyExists(f"job {_given_name(body)} already exists; {way}") from None
    except (Refused, Conflict, ServerError) as error:
        raise type(error)(_NOISE.sub("", str(error))) from None
    except NotFound as error:
        if "namespaces" not in str(error):
            raise
        raise CommandError(f"{error}; see -n and FOURNOS_WORKLOAD_NAMESPACE") from None
    # A dry run stores nothing, and so gets no version.
    stored["metadata"].setdefault("resourceVersion", "")
    return stored


def with_namespace(document: Json, namespace: str, *, insist: bool) -> Json:
    """A converted document, ready to be created. With `insist`, it may not name another namespace."""
    own = document["metadata"].get("namespace") or namespace
    if not isinstance(own, str):
        raise CommandError("metadata.namespace must be a string; put it in quotes")
    if insist and own != namespace:
        raise CommandError(f"metadata.namespace is {own}, but -n says {namespace}; drop one")
    # An exported job can be submitted again, and then runs again.
    metadata = {key: value for key, value in document["metadata"].items() if key != "resourceVersion"}
    if isinstance(annotations := metadata.get("annotations"), dict):
        metadata["annotations"] = {key: value for key, value in annotations.items() if key != RECORD_ANNOTATION}
    return document | {"metadata": metadata | {"namespace": own}}


def _convert(document: Json, gpu_type: str | None, sweep: Sweep | None) -> convert.Conversion:
    try:
        conversion = convert.to_jobs(document, gpu_type, sweep)
        if conversion.sweep and not document["metadata"].get("name"):
            # As the API server does for a single job's generateName.
            name = f"{str(document['metadata']['generateName'])[:57]}{secrets.token_hex(3)}"
            return convert.to_jobs(document | {"metadata": document["metadata"] | {"name": name}}, gpu_type, sweep)
    except convert.ConversionError as error:
        raise CommandError(str(error)) from None
    return conversion


async def _in_known_namespace(hub: Hub, document: Json) -> Json:
    """Another kind's namespace is one of the cluster that it was written for, and may mean nothing on the hub."""
    own = dig(document, "metadata", "namespace")
    if document.get("kind") == JOBS.kind or not isinstance(own, str) or own in ("", hub.namespaces.jobs):
        return document
    if own in (team.namespace for team in await hub.teams()):
        return document
    hub.warn(f"metadata.namespace is left out: no team has {own[:63]}, so the job goes to {hub.namespaces.jobs}")
    return document | {"metadata": document["metadata"] | {"namespace": hub.namespaces.jobs}}


async def _submit_sweep(
    hub: Hub,
    name: str,
    jobs: list[Json],
    submitter: str | None,
    prepared: Callable[[Sequence[Json], Mapping[str, Job]], AbstractAsyncContextManager[None]],
    replacing: bool,
    dry_run: bool,
    on_created: Callable[[Json], None],
) -> Submitted:
    stored = await sweeps.stored_jobs(hub, name)
    missing, existing = sweeps.compare(name, jobs, stored, replacing=replacing)
    wanted = {job["metadata"]["name"]: _owned(job, submitter) for job in missing}
    namesakes = _by_name(obj for obj in stored if obj["metadata"]["name"] in wanted)
    submitted = Submitted(name, [], existing)
    async with prepared(list(wanted.values()), namesakes) if missing else nullcontext():
        if not dry_run:
            await sweeps.update(hub, jobs, stored)
        for job in missing:
            try:
                submitted.created.append(await _store(hub, wanted[job["metadata"]["name"]], namesakes, dry_run))
            except AlreadyExists:  # Someone else may be submitting the same sweep.
                namesake = await hub.get(JOBS, job["metadata"]["name"])
                submitted.existing.extend(sweeps.compare(name, [job], [namesake])[1])
            else:
                on_created(submitted.created[-1])
    return submitted


async def _check(hub: Hub, document: Json, subject: str, dry_run: bool) -> None:
    """Raises Failure for a job that would not run. What cannot be checked just now is only a warning."""
    manifest = with_namespace(document, hub.namespaces.jobs, insist=bool(hub.options.namespace))
    job = parse_or_fail(JOBS, await _create(hub, manifest, dry_run=True), Job.of)
    hub = hub.in_namespace(job.meta.namespace)
    subject, team = subject or f"job {job.meta.name if dry_run else _given_name(manifest)}", await hub.team()
    job = replace(job, status=permissions.with_sharing(job, team))
    if mistake := validation.for_team(job, team):
        raise CommandError(f"{subject} would fail: {mistake.message}")
    if job.traits.takes_cluster and job.spec.exclusive is None and not job.traits.locks:
        hub.warn(f"{subject} takes all of cluster {job.spec.cluster}, being pinned; exclusive: false shares it")
    if warning := fence.warning(job):
        hub.warn(warning)
    found = await review(hub, manifest, job, dry_run=dry_run)
    # What such a job lacks today may exist by the time that it starts.
    starts_later = job.spec.suspend or job.spec.schedule or job.due > job.meta.created
    if found.problem and (dry_run or not starts_later):
        hint = "" if dry_run else " (no job is made; --no-check, or check=False in Python, skips this)"
        raise CommandError(f"{subject} {found.problem}{hint}")
    for warning in filter(None, (found.problem, *found.warnings)):
        hub.warn(f"{subject} {warning}")


def _given_name(manifest: Json) -> str:
    return str(manifest["metadata"].get("name") or f"{manifest['metadata'].get('generateName')}*")


async def _submitter(hub: Hub) -> str | None:
    """The user's name as the hub knows it. A hub before Kubernetes 1.28 does not tell."""
    with suppress(Refused, NotFound):
        return str(dig(await hub.client.create(SELF_REVIEWS, {}), "status", "userInfo", "username") or "")[:MAX_OWNER]
    return None


def _owned(document: Json, submitter: str | None) -> Json:
    spec = document.get("spec")
    if submitter and isinstance(spec, dict) and spec.get("owner") in (None, ""):
        return document | {"spec": spec | {"owner": submitter}}
    return document
