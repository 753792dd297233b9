"""One pass over one job: read a snapshot, decide, commit the status, apply the effects."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import assert_never

import structlog

from fournos.api import JOBS, Attempt, AvoidedCluster, BackendName, Job
from fournos.backends.base import Backend, Request
from fournos.controller.caches import READ_TIMEOUT_SECONDS, JobCaches
from fournos.controller.jobs.dispatcher import Dispatcher
from fournos.controller.jobs.writer import Writer
from fournos.controller.metrics import FournosMetrics
from fournos.controller.scheduling.scheduler_cache import SchedulerCache
from fournos.core import effects
from fournos.core.adoption import takeover
from fournos.core.attempts import failure_policy, own_fault
from fournos.core.decide import decide, decide_after_error, decide_orphan, is_current
from fournos.core.failover import fence
from fournos.core.observation import Observation, Resolution
from fournos.core.snapshot import Decision, Snapshot, Timeouts
from fournos.core.timing import recurring
from hearth.kube.errors import Conflict, KubeError, NotFound, Unreachable
from hearth.kube.events import Recorder
from hearth.objects import Key

log = structlog.get_logger()

PAUSE_AFTER_ERROR = timedelta(seconds=30)


@dataclass(slots=True)
class Memory:
    """What one pass leaves for the next. Losing it only costs a pass."""

    write_error: str | None = None
    # The answer of the resolve step, with the job's UID and generation that it is for.
    resolution: tuple[tuple[str, int], Resolution] | None = None
    missing: dict[AvoidedCluster, str | None] = field(default_factory=dict)
    missing_claims: dict[str, str | None] = field(default_factory=dict)
    # The Workload that the job was last counted as waiting for.
    awaited_workload: str | None = None
    # When the policies, which have raised, are asked again.
    retry_at: datetime | None = None


@dataclass(frozen=True)
class JobReconciler:
    caches: JobCaches
    backends: Mapping[BackendName, Backend]
    dispatcher: Dispatcher
    scheduler_cache: SchedulerCache
    writer: Writer
    recorder: Recorder
    metrics: FournosMetrics
    timeouts: Timeouts
    clock: Callable[[], datetime]
    awaits_booking: Callable[[Job], bool]
    is_next_in_sweep: Callable[[Job], bool]
    sweep_ended_at: Callable[[Job], datetime | None]
    daemon_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    _memories: dict[Key, Memory] = field(default_factory=dict)

    async def reconcile(self, key: Key) -> float | None:
        if self.caches.jobs.is_listed(key.namespace) and self._may_remove_something_live(key):
            await self.caches.jobs.refresh(key)  # Nothing that runs is removed on a cache's word alone.
        if not self.caches.knows(key):
            self.scheduler_cache.note(key, None)
            return None
        job, leftovers = self.caches.jobs.get(key), self._leftovers(key)
        self._drop_old_operations(key, job, leftovers)
        memory = self._memories.pop(key, Memory())
        if job is None:
            self.scheduler_cache.note(key, None)
            fenced_until = await self._clean_up(key, leftovers)
            return self._seconds_until(fenced_until)

        snapshot, resolution = self._snapshot(job, tuple(leftovers), memory), memory.resolution
        decision = self._decide(snapshot, memory)
        try:
            if decision.status != job.status:
                await self._commit(snapshot, decision)
            for effect in decision.effects:
                await self._apply(snapshot.with_status(decision.status), effect, leftovers, memory)
            memory.write_error = None
        except NotFound as error:
            await self.caches.jobs.refresh(key)
            raise Conflict(str(error)) from None
        except KubeError as error:
            memory.write_error = memory.write_error if isinstance(error, Conflict | Unreachable) else str(error)
            raise
        finally:
            if memory != Memory() and not decision.status.ended:
                self._memories[key] = memory
        if memory.resolution != resolution:
            return 0
        return self._seconds_until(decision.requeue_at)

    async def protect_inherited(self) -> None:
        """Before any waiting job gets its priority, every running one must have its own. Later passes retry."""
        for key, job in list(self.caches.jobs.items()):
            workload = self.caches.workloads.get(key)
            priority = takeover.inherited_priority(job, workload, self.caches.fleet().queue)
            if workload and priority is not None:
                with suppress(KubeError):
                    await self.writer.change_workload(workload, effects.SetPriority(priority))

    def _decide(self, s: Snapshot, memory: Memory) -> Decision:
        key = s.job.meta.key
        # A waiting job is not tried again at once, or it might be admitted and handed back without a pause.
        if s.status.open_attempt or not memory.retry_at or s.now >= memory.retry_at:
            try:
                decision, memory.retry_at = decide(s), None
                is_joining = any(isinstance(each, effects.CreateWorkload) for each in decision.effects)
                self.scheduler_cache.note(key, s.with_status(decision.status), is_joining=is_joining)
                return decision
            except Exception:  # Whatever one policy raises, quota must come back.
                log.exception("policy failed", job=str(key))
                memory.retry_at = s.now + PAUSE_AFTER_ERROR
        self.scheduler_cache.note(key, None)
        decision = decide_after_error(s)
        return replace(decision, requeue_at=min(filter(None, (decision.requeue_at, memory.retry_at))))

    def _leftovers(self, key: Key) -> dict[Observation, Backend]:
        job = self.caches.jobs.get(key)
        found = {attempt: backend for backend in self.backends.values() for attempt in backend.list_attempts(key)}
        return {attempt: backend for attempt, backend in found.items() if not is_current(job, attempt.attempt_uid)}

    def _may_remove_something_live(self, key: Key) -> bool:
        return any(each.live and not self.dispatcher.is_discarding(key, each) for each in self._leftovers(key))

    def _drop_old_operations(self, key: Key, job: Job | None, leftovers: Mapping[Observation, Backend]) -> None:
        attempt = job.status.attempt if job else None
        in_use = (
            job and attempt and is_current(job, attempt.uid) and (not attempt.finished_at or self._remains(job).live)
        ) or (job and job.status.awaits_proof)
        self.dispatcher.retain(key, attempt.uid if attempt and in_use else None, leftovers)
        for backend in () if in_use else self.backends.values():
            backend.forget(key)

    def _remains(self, job: Job) -> Observation:
        """What there still is of an attempt that has been closed."""
        found = self.backends[job.traits.backend].list_attempts(job.meta.key) if job.traits.backend else []
        own = (each for each in found if job.status.attempt and each.attempt_uid == job.status.attempt.uid)
        return next(own, Observation("", reachable=False))

    def _snapshot(self, job: Job, leftovers: tuple[Observation, ...], memory: Memory) -> Snapshot:
        resolved_for, resolution = memory.resolution or (None, None)
        run, workload = job.status.starting_run, self.caches.workloads.get(job.meta.key)
        # Every pod's start and end changes the capacity, so it is worked out only for the jobs that read it.
        queues = job.traits.pods and job.traits.gpus and not (job.status.open_attempt or job.status.ended)
        is_observed = job.status.open_attempt or (job.status.awaits_proof and job.traits.pods)
        jobs = self.caches.jobs.values()
        snapshot = Snapshot(
            job=job,
            now=self.clock(),
            fresh_uid=str(uuid.uuid4()),
            fleet=self.caches.fleet(job.meta.namespace),
            workload=workload,
            holders=self.caches.usage.holders,
            observation=self._remains(job)
            if job.status.attempt and not is_observed
            else Observation("", reachable=False),
            leftovers=leftovers,
            resolution=resolution if resolved_for == (job.meta.uid, job.meta.generation) else None,
            missing=memory.missing,
            missing_claims=memory.missing_claims,
            write_error=memory.write_error,
            fleet_read_at=self.caches.fleet_read_at,
            timeouts=self.timeouts,
            daemon_id=self.daemon_id,
            nodes=self.scheduler_cache.nodes(),
            capacities=self.scheduler_cache.capacities() if queues else {},
            free_quota=self.caches.free_quota if queues else {},
            shares=self.caches.shares(),
            nomination=self.scheduler_cache.nominations.get(job.meta.key),
            pending_jobs=self.scheduler_cache.pending_jobs.all() if queues and workload and workload.flavor else (),
            other_jobs=[each for each in jobs if each is not job] if own_fault.is_at_stake(job.status) else (),
            is_next_in_sweep=self.is_next_in_sweep(job),
            sweep_ended_at=self.sweep_ended_at(job),
            awaits_booking=self.awaits_booking(job),
            run_exists=bool(run and self.caches.jobs.exists(Key(job.meta.namespace, run))),
            open_runs=recurring.open_runs(job, jobs) if job.spec.schedule else 0,
            awaits_schedule=job.meta.key in self.caches.starting_runs,
        )
        if is_observed:
            return replace(snapshot, observation=self.dispatcher.observe(self._backend(job), self._request(snapshot)))
        return snapshot

    async def _commit(self, s: Snapshot, decision: Decision) -> None:
        meta, patch = s.job.meta, {"status": decision.status.to_patch()}
        try:
            await self.caches.jobs.patch(meta.key, patch, version=meta.version, subresource="status")
        except Conflict:
            await self.caches.jobs.refresh(meta.key)
            raise
        self.metrics.committed(s.job, decision.status, s.now)
        for event in decision.events:
            self.recorder.emit(JOBS, meta, event)

    async def _apply(
        self, s: Snapshot, effect: effects.Effect, leftovers: Mapping[Observation, Backend], memory: Memory
    ) -> None:
        job = s.job
        match effect:
            case _ if isinstance(effect, effects.AttemptEffect):
                self.dispatcher.start(self._backend(job), self._request(s), effect)
            case _ if isinstance(effect, effects.WorkloadEffect):
                assert s.workload
                await self.writer.change_workload(s.workload, effect)
            case effects.CreateWorkload():
                await self.writer.create_workload(job, effect)
                memory.missing_claims = {}
            case effects.MarkJob():
                await self.writer.mark(job, effect)
            case effects.DeleteJob():
                await self.writer.delete_job(job)
            case effects.CreateRun(name):
                await self.writer.create_run(job, name)
            case effects.ResetTrigger():
                await self.writer.reset_trigger(job)
            case effects.Discard(leftover):
                self._discard(job.meta.key, job, leftover, leftovers[leftover])
            case effects.Resolve():
                memory.resolution = (job.meta.uid, job.meta.generation), await self._backend(job).resolve(job)
            case effects.FindMissing(avoided):
                known = {each: found for each, found in memory.missing.items() if each.name != avoided.name}
                memory.missing = known | {avoided: await self._ask(s, avoided.name, self._backend(job).find_missing)}
            case effects.FindMissingClaims(clusters):
                asked = (self._ask(s, each, self._backend(job).find_missing_claims) for each in clusters)
                answers = zip(clusters, await asyncio.gather(*asked), strict=True)
                memory.missing_claims = memory.missing_claims | dict(answers)
            case effects.ReadFleet():
                await self.caches.read_fleet()
            case effects.CountConflict():
                if s.workload and memory.awaited_workload != s.workload.meta.uid:
                    memory.awaited_workload = s.workload.meta.uid
                    self.metrics.conflicts.inc()
            case _:
                assert_never(effect)

    async def _ask(self, s: Snapshot, cluster: str, find: Callable[[Request], Awaitable[str | None]]) -> str | None:
        request = Request.of(s.job, Attempt(uid=s.fresh_uid, cluster=cluster), s.fleet.cluster(cluster))
        if s.fleet.cluster(cluster).takes_work:
            with suppress(KubeError, TimeoutError):
                return await asyncio.wait_for(find(request), READ_TIMEOUT_SECONDS)
        return None

    async def _clean_up(self, key: Key, leftovers: Mapping[Observation, Backend]) -> datetime | None:
        """The job is gone. Returns until when its fence holds its Workload."""
        workload = self.caches.workloads.get(key)
        steps = decide_orphan(workload, tuple(leftovers)) if workload else ()
        for leftover, backend in leftovers.items():
            self._discard(key, None, leftover, backend)
        if not workload or not (steps or workload.fence_seconds):
            return None
        await self.caches.jobs.refresh(key)
        if self.caches.jobs.exists(key):
            return None
        steps, until = fence.hold_orphan(workload, self.clock(), self.timeouts.clock_skew) or (steps, None)
        for step in steps:
            await self.writer.change_workload(workload, step)
        return until

    def _discard(self, key: Key, job: Job | None, leftover: Observation, backend: Backend) -> None:
        if not self.dispatcher.is_discarding(key, leftover) and _was_given_up(job, leftover):
            self.metrics.stale_observations.inc()
        self.dispatcher.discard(backend, key, leftover)

    def _request(self, s: Snapshot) -> Request:
        request = Request.of(
            s.job, s.attempt, s.fleet.cluster(s.attempt.cluster), self.scheduler_cache.avoided_nodes(s.job.meta.key)
        )
        return replace(
            request,
            holds_drain=not failure_policy.survives_disruption(s),
            wants_guard=not s.attempt.launched_at and fence.wants_guard(s),
            is_inherited=bool(s.attempt.fence and s.attempt.fence.requested_by not in (None, self.daemon_id)),
        )

    def _seconds_until(self, due: datetime | None) -> float | None:
        return (due - self.clock()).total_seconds() if due else None

    def _backend(self, job: Job) -> Backend:
        assert job.traits.backend, "only a job with a backend gets an attempt"
        return self.backends[job.traits.backend]


def _was_given_up(job: Job | None, leftover: Observation) -> bool:
    """False for the remains of an attempt whose end we saw."""
    if job is None:
        return leftover.live
    seen_to_end = any(each.uid == leftover.attempt_uid and not each.abandoned for each in job.status.attempts)
    return bool(leftover.members) and not seen_to_end
