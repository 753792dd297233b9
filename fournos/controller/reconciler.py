"""One job: snapshot, decide, commit, apply."""

import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from fournos.api import JOBS, Job, is_labelled_ours
from fournos.backends.base import Backend, Request
from fournos.backends.tekton.resolver import Resolver
from fournos.controller.caches import JobCaches
from fournos.controller.dispatcher import Dispatcher
from fournos.controller.metrics import FournosMetrics
from fournos.controller.writer import Writer
from fournos.core import effects, ending, takeover
from fournos.core.decide import decide, is_current, needs_resolution
from fournos.core.observation import Observation
from fournos.core.snapshot import Decision, Snapshot
from hearth.kube.errors import Conflict, KubeError, NotFound, Unreachable
from hearth.kube.events import Recorder


@dataclass(frozen=True)
class Backends:
    pods: Backend
    pipelines: Backend
    resolver: Resolver

    def of(self, job: Job) -> Backend:
        return self.pipelines if job.kind.resolves else self.pods

    def traces(self, name: str) -> list[tuple[Backend, Observation]]:
        return [(backend, trace) for backend in (self.pods, self.pipelines) for trace in backend.traces(name)]


class JobReconciler:
    def __init__(
        self,
        caches: JobCaches,
        backends: Backends,
        dispatcher: Dispatcher,
        writer: Writer,
        recorder: Recorder,
        metrics: FournosMetrics,
    ) -> None:
        self._caches = caches
        self._backends = backends
        self._dispatcher = dispatcher
        self._writer = writer
        self._recorder = recorder
        self._metrics = metrics
        self._write_errors: dict[str, str] = {}
        # For each job, the Workload that it was last counted as waiting for.
        self._conflicts: dict[str, str] = {}

    async def reconcile(self, name: str) -> float | None:
        leftovers = await self._fence(name)
        job = self._caches.jobs.get(name)
        if job is None:
            await self._forget(name, leftovers)
            return None
        snapshot = self._snapshot(job, leftovers)
        if needs_resolution(snapshot):
            resolution = await self._backends.resolver.resolve(job.meta, job.spec.pipeline, job.spec.secret_refs)
            snapshot = replace(snapshot, resolution=resolution)
        decision = decide(snapshot)
        if decision.status != job.status:
            await self._commit(snapshot, decision)
        await self._apply(snapshot, decision)
        return (decision.requeue_at - datetime.now(UTC)).total_seconds() if decision.requeue_at else None

    async def protect_inherited(self) -> None:
        """Before any waiting job gets its priority, every running one must have its own. Later passes retry."""
        for job in list(self._caches.jobs.values()):
            workload = self._caches.workloads.get(job.meta.name)
            priority = takeover.inherited_priority(job, workload, self._caches.fleet().queue)
            if workload and priority is not None:
                with suppress(KubeError):
                    await self._writer.change_workload(workload, effects.SetPriority(priority))

    def _stale_traces(self, name: str) -> list[tuple[Backend, Observation]]:
        job = self._caches.jobs.get(name)
        return [pair for pair in self._backends.traces(name) if not is_current(job, pair[1].attempt_uid)]

    async def _fence(self, name: str) -> bool:
        """Keep other attempts out of the decision, and have them removed. True while one of them still runs."""
        dispatcher = self._dispatcher
        if any(trace.live and not dispatcher.is_discarding(name, trace) for _, trace in self._stale_traces(name)):
            await self._caches.jobs.refresh(name)  # Nothing that runs is removed on a cache's word alone.
        job, stale = self._caches.jobs.get(name), self._stale_traces(name)
        dispatcher.retain(name, self._attempt_in_use(job) if job else None, [trace for _, trace in stale])
        for backend, trace in stale:
            if not dispatcher.is_discarding(name, trace) and _comes_late(job, trace):
                self._metrics.stale_observations.inc()
            dispatcher.discard(backend, name, trace)
        return any(trace.live for _, trace in stale)

    def _attempt_in_use(self, job: Job) -> str | None:
        attempt = job.status.attempt
        if attempt is None or not is_current(job, attempt.uid):
            return None
        is_over = attempt.finished_at and not any(trace.live for trace in self._backends.of(job).traces(job.meta.name))
        return None if is_over else attempt.uid

    def _snapshot(self, job: Job, leftovers: bool) -> Snapshot:
        name = job.meta.name
        snapshot = Snapshot(
            job=job,
            now=datetime.now(UTC),
            fresh_uid=str(uuid.uuid4()),
            fleet=self._caches.fleet(),
            workload=self._caches.workloads.get(name),
            holders=self._caches.holders,
            leftovers=leftovers,
            write_error=self._write_errors.get(name, ""),
        )
        request, backend = _request(snapshot), self._backends.of(job)
        if request is None:
            return snapshot
        if job.status.open_attempt:
            return replace(snapshot, observation=self._dispatcher.observe(backend, request))
        remains = (trace for trace in backend.traces(name) if trace.attempt_uid == request.attempt_uid)
        return replace(snapshot, observation=next(remains, snapshot.observation))

    async def _commit(self, s: Snapshot, decision: Decision) -> None:
        meta, patch = s.job.meta, {"status": decision.status.to_patch()}
        try:
            await self._caches.jobs.patch(meta.name, patch, version=meta.version, subresource="status")
        except (Conflict, NotFound) as error:
            await self._caches.jobs.refresh(meta.name)
            raise Conflict(str(error)) from None
        self._metrics.committed(s.job, decision.status, s.now)
        for event in decision.events:
            self._recorder.emit(JOBS, meta, event)

    async def _apply(self, s: Snapshot, decision: Decision) -> None:
        name = s.job.meta.name
        try:
            for effect in decision.effects:
                await self._perform(s, effect)
        except NotFound as error:
            await self._caches.jobs.refresh(name)
            raise Conflict(str(error)) from None
        except KubeError as error:
            if not isinstance(error, Conflict | Unreachable):
                self._write_errors[name] = str(error)
            raise
        self._write_errors.pop(name, None)

    async def _perform(self, s: Snapshot, effect: effects.Effect) -> None:
        job, workload = s.job, s.workload
        match effect:
            case effects.Prepare() | effects.Launch() | effects.Stop() if request := _request(s):
                self._dispatcher.pursue(self._backends.of(job), request, effect)
            case effects.MarkJob():
                await self._writer.mark(job, effect)
            case effects.DeleteJob():
                await self._writer.delete_job(job)
            case effects.CreateWorkload():
                await self._writer.create_workload(job, effect)
            case effects.CountConflict() if workload:
                if self._conflicts.get(job.meta.name) != workload.meta.uid:
                    self._conflicts[job.meta.name] = workload.meta.uid
                    self._metrics.conflicts.inc()
            case _ if workload:
                await self._writer.change_workload(workload, effect)

    async def _forget(self, name: str, leftovers: bool) -> None:
        """The job is gone. Its Workload follows once nothing of it runs; one without an owner is the collector's."""
        self._write_errors.pop(name, None)
        self._conflicts.pop(name, None)
        workload = self._caches.workloads.get(name)
        if not workload or not is_labelled_ours(workload.meta) or leftovers or not (steps := ending.drop(workload)):
            return
        if workload.meta.owners or workload.meta.deleting:
            await self._caches.jobs.refresh(name)
            for effect in steps if name not in self._caches.jobs else ():
                await self._writer.change_workload(workload, effect)


def _request(s: Snapshot) -> Request | None:
    job, attempt = s.job, s.status.attempt
    if attempt is None:
        return None
    inventory, hardware = s.fleet.cluster(attempt.cluster).inventory, job.spec.hardware
    return Request(
        job_name=job.meta.name,
        job_uid=job.meta.uid,
        attempt_uid=attempt.uid,
        number=attempt.number,
        cluster=attempt.cluster,
        env=job.spec.env or {},
        hardware=hardware,
        gpus=inventory.of_type(hardware.gpu_type) if inventory and hardware else None,
        run=job.spec.run,
        pipeline=job.spec.pipeline,
        secret_refs=job.spec.secret_refs,
    )


def _comes_late(job: Job | None, trace: Observation) -> bool:
    """False for the remains of an attempt whose end we saw."""
    if job is None:
        return trace.live
    attempts = filter(None, (job.status.attempt, *(job.status.past_attempts or ())))
    return bool(trace.members) and not any(each.uid == trace.attempt_uid and not each.abandoned for each in attempts)
