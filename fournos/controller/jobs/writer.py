"""Turns effects into writes on the hub."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from typing import assert_never

from fournos.api import EXCLUSIVE_LABEL, FINALIZER, JOBS, RECORD_ANNOTATION, TRIGGER_ANNOTATION, Job
from fournos.controller.caches import JobCaches
from fournos.core import effects, workload
from fournos.core.adoption import takeover
from fournos.core.timing import recurring
from fournos.core.workload import Workload
from hearth.kube.errors import AlreadyExists, Conflict, Forbidden, NotFound, Refused
from hearth.kueue import WORKLOADS
from hearth.objects import Json, Key, dig, timestamp, true_condition

# A slow hub must not make a burst of new jobs tie up every worker.
ORDERING_PATIENCE_SECONDS = 0.25


class Writer:
    def __init__(self, caches: JobCaches, queue_name: str) -> None:
        self._jobs = caches.jobs
        self._workloads = caches.workloads
        self._hub = caches.jobs.client
        self._queue_name = queue_name
        self._creation = asyncio.Event()
        self._creation.set()

    async def mark(self, job: Job, mark: effects.MarkJob) -> None:
        current = self._jobs.get(job.meta.key)
        if current and current.meta.uid == job.meta.uid:
            meta = current.meta
            finalizers = [each for each in takeover.kept_finalizers(meta) if each != FINALIZER]
            # Nothing can be added to an object that is being deleted.
            finalizers += [FINALIZER] * (mark.finalizer and (FINALIZER in meta.finalizers or not meta.deleting))
            marks = {"finalizers": finalizers, "labels": {EXCLUSIVE_LABEL: mark.holds}}
            try:
                patch = {"metadata": marks | {"annotations": {RECORD_ANNOTATION: mark.record}}}
                await self._jobs.patch(meta.key, patch, version=meta.version)
            except Refused:
                # The job's own annotations may leave no room for its record. Its quota must come back all the same.
                await self._jobs.patch(meta.key, {"metadata": marks}, version=meta.version)

    async def delete_job(self, job: Job) -> None:
        """Only as we saw it: it may have been retried since."""
        meta = job.meta
        await self._hub.delete(JOBS, meta.name, meta.namespace, uid=meta.uid, version=meta.version)

    async def reset_trigger(self, job: Job) -> None:
        metadata = {"uid": job.meta.uid, "annotations": {TRIGGER_ANNOTATION: "false"}}
        await self._jobs.patch(job.meta.key, {"metadata": metadata})

    async def create_run(self, job: Job, name: str) -> None:
        """From the stored spec, which lacks the defaults that our model fills in."""
        stored = await self._hub.get(JOBS, job.meta.name, job.meta.namespace)
        live = Job.of(stored)
        if (live.meta.uid, live.spec, live.status.starting_run) != (job.meta.uid, job.spec, name):
            await self._jobs.refresh(job.meta.key)
            raise Conflict("the job has changed")
        try:
            await self._jobs.create(recurring.run_manifest(job, stored["spec"], name))
        except AlreadyExists:
            await self._jobs.refresh(Key(job.meta.namespace, name))

    async def create_workload(self, job: Job, create: effects.CreateWorkload) -> None:
        """In the order in which the jobs were decided, since Kueue admits the first that it sees."""
        previous, self._creation = self._creation, (done := asyncio.Event())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(previous.wait(), ORDERING_PATIENCE_SECONDS)
            await self._workloads.create(workload.manifest(job, self._queue_name, create.demand, create.priority))
        except AlreadyExists:
            # Not a success: look at what is there, and decide again.
            await self._workloads.refresh(job.meta.key)
            raise
        finally:
            done.set()

    async def change_workload(self, seen: Workload, effect: effects.WorkloadEffect) -> None:
        try:
            await self._change(seen, effect)
        except (Conflict, Forbidden, NotFound) as error:
            await self._workloads.refresh(seen.meta.key)
            # Kueue's webhook answers 403 when it has reserved quota since we looked.
            if isinstance(error, Forbidden) and self._workloads.get(seen.meta.key) == seen:
                raise
            raise Conflict(str(error)) from None

    async def _change(self, seen: Workload, effect: effects.WorkloadEffect) -> None:
        meta = seen.meta
        # By UID and not by version: Kueue rewrites a waiting Workload's status too often for that.
        same: Json = {"metadata": {"uid": meta.uid}}
        match effect:
            case effects.ReshapeWorkload(demand, priority):
                patch = same | {"spec": workload.queueing_spec(demand, priority)}
                await self._workloads.patch(meta.key, _pausing(patch, False) if seen.paused else patch)
            case effects.PauseWorkload():
                await self._workloads.patch(meta.key, _pausing(same | {"spec": {}}, True))
            case effects.SetPriority(value):
                await self._workloads.patch(meta.key, same | {"spec": {"priority": value}})
            case effects.SetFinalizer(guarded):
                finalizers = [each for each in meta.finalizers if each != FINALIZER] + [FINALIZER] * guarded
                await self._workloads.patch(meta.key, {"metadata": {"finalizers": finalizers}}, version=meta.version)
            case effects.MarkFenced(seconds, until):
                marks = {
                    workload.FENCE_SECONDS_ANNOTATION: str(seconds) if seconds else None,
                    workload.FENCED_UNTIL_ANNOTATION: timestamp(until) if until else None,
                }
                await self._workloads.patch(meta.key, {"metadata": {"annotations": marks}}, version=meta.version)
            case effects.DeleteWorkload():
                await self._hub.delete(WORKLOADS, meta.name, meta.namespace, uid=meta.uid)
            case effects.SetPodsReady():
                started = _condition("PodsReady", True, "Started", "All of the job's pods have started")
                await self._set_status(seen, await self._read(seen), [started], {})
            case effects.ReleaseReservation(message):
                await self._release(seen, message)
            case _:
                assert_never(effect)

    async def _release(self, seen: Workload, message: str) -> None:
        """As Kueue's own job reconciler does it."""
        live = await self._read(seen)
        conditions = [
            _condition("QuotaReserved", False, "Pending", message),
            _condition("Admitted", False, "NoReservation", "The workload has no reservation"),
        ]
        if seen.pods_ready:
            conditions.append(_condition("PodsReady", False, "WaitForStart", message))
        if evicted := true_condition(live, "Evicted"):
            # After any other eviction, Kueue itself says when the Workload may queue again.
            at_once = evicted["reason"] in ("Preempted", "NodeFailures")
            conditions.append(_condition("Requeued", at_once, evicted["reason"], evicted.get("message", "")))
        await self._set_status(seen, live, conditions, {"admission": None})

    async def _read(self, seen: Workload) -> Json:
        live = await self._hub.get(WORKLOADS, seen.meta.name, seen.meta.namespace)
        now = Workload.of(live)
        if (now.meta.uid, now.flavor, now.reserved_at) != (seen.meta.uid, seen.flavor, seen.reserved_at):
            raise Conflict("the Workload's reservation has changed")
        return live

    async def _set_status(self, seen: Workload, live: Json, conditions: list[Json], more: Json) -> None:
        merged = {
            condition["type"]: condition for condition in (*(dig(live, "status", "conditions") or ()), *conditions)
        }
        patch = {"status": more | {"conditions": list(merged.values())}}
        await self._workloads.patch(
            seen.meta.key, patch, version=live["metadata"]["resourceVersion"], subresource="status"
        )


def _pausing(patch: Json, paused: bool) -> Json:
    annotations = {workload.PAUSED_ANNOTATION: "true" if paused else None}
    return {
        "metadata": patch["metadata"] | {"annotations": annotations},
        "spec": patch["spec"] | {"active": not paused},
    }


def _condition(kind: str, holds: bool, reason: str, message: str) -> Json:
    now = timestamp(datetime.now(UTC))
    return {"type": kind, "status": str(holds), "reason": reason, "message": message, "lastTransitionTime": now}
