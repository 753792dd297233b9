"""PipelineRuns and resolve Jobs on the hub. Tekton is optional, so they are watched only once it is there."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from fournos.api import ATTEMPT_LABEL, JOB_NAME_ANNOTATION, JOB_NAME_LABEL, Role
from fournos.backends.base import Listener
from fournos.backends.tekton.manifests import PIPELINE_RUNS
from fournos.core.adoption import takeover
from fournos.core.observation import Member, State
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, KubeError, NotFound
from hearth.kube.informer import Informer
from hearth.kube.resources import BATCH_JOBS
from hearth.kueue import CLUSTER_LABEL, MANAGED_BY_LABEL, MANAGER
from hearth.objects import Json, Key, Meta, dig, true_condition
from hearth.redaction import redact_text

RETRY_SECONDS = 5


@dataclass(frozen=True, slots=True)
class PipelineRun:
    meta: Meta
    job: Key
    attempt_uid: str
    cluster: str
    member: Member
    cancellation: str

    @classmethod
    def of(cls, obj: Json) -> Self:
        meta, annotations = Meta.of(obj), obj["metadata"].get("annotations") or {}
        condition: Json = next((c for c in dig(obj, "status", "conditions") or () if c["type"] == "Succeeded"), {})
        said = redact_text(condition.get("message") or "")[:1000]
        # A run that has failed may still be running its finally tasks.
        if condition.get("status") == "False" and dig(obj, "status", "completionTime"):
            state, detail = State.FAILED, said or "The pipeline failed"
        elif condition.get("status") == "True":
            state, detail = State.SUCCEEDED, "Pipeline completed successfully" + (f": {said}" if said else "")
        else:
            state, detail = State.RUNNING, said
        live, completed = state is State.RUNNING, dig(obj, "status", "completionTime")
        finished_at = datetime.fromisoformat(completed) if completed else None
        return cls(
            meta=meta,
            job=Key(meta.namespace, annotations.get(JOB_NAME_ANNOTATION) or meta.labels.get(JOB_NAME_LABEL, meta.name)),
            attempt_uid=meta.labels.get(ATTEMPT_LABEL) or takeover.attempt_uid_of_run(meta),
            cluster=annotations.get(CLUSTER_LABEL, ""),
            member=Member(
                meta.name, Role.LAUNCHER, state, live, meta.deleting, live, detail, began=True, finished_at=finished_at
            ),
            cancellation=dig(obj, "spec", "status") or "",
        )


@dataclass(frozen=True, slots=True)
class ResolveJob:
    meta: Meta
    job: Key
    complete: bool
    failure: str

    @classmethod
    def of(cls, obj: Json) -> Self:
        meta, failed = Meta.of(obj), true_condition(obj, "Failed")
        owners = (ref["name"] for ref in obj["metadata"].get("ownerReferences") or () if ref["kind"] == "FournosJob")
        failure = redact_text(failed.get("message") or failed.get("reason") or "no reason given") if failed else ""
        return cls(
            meta,
            Key(meta.namespace, next(owners, meta.name.removesuffix("-resolve"))),
            bool(true_condition(obj, "Complete")),
            failure,
        )


class Runs:
    def __init__(self, hub: Client, namespace: str, listener: Listener, *, expected: bool = True) -> None:
        """Where pipelines are not `expected`, nothing is asked until a job turns out to have one."""
        self.hub = hub
        self.namespace = namespace
        self.pipeline_runs = Informer(
            hub, PIPELINE_RUNS, PipelineRun.of, namespace, labels=f"{MANAGED_BY_LABEL}={MANAGER}", max_pause=30
        )
        self.resolve_jobs = Informer(hub, BATCH_JOBS, ResolveJob.of, namespace, max_pause=30)
        # Why pipelines cannot run, as of the last look.
        self.absence: str | None = None
        # Set on behalf of a job that has a run. Without one, a hub that lacks Tekton is not asked again.
        self.needed = asyncio.Event()
        if expected:
            self.needed.set()
        self._listener = listener
        self._found = asyncio.Event()
        self._by_job = self.pipeline_runs.grouped(lambda run: run.job, listener.job_changed)
        self.pipeline_runs.on_state(listener.all_changed)
        self.resolve_jobs.grouped(lambda job: job.job, listener.job_changed)

    def of_job(self, job: Key) -> list[PipelineRun]:
        return list(self._by_job.get(job, {}).values())

    async def run(self) -> None:
        while not self._found.is_set():
            await self.needed.wait()
            self.needed.clear()
            with suppress(KubeError):
                await self.look()
            if not self._found.is_set():
                # Jobs that still need it will say so again.
                self._listener.all_changed()
                with suppress(TimeoutError):
                    async with asyncio.timeout(RETRY_SECONDS):
                        await self._found.wait()
        async with asyncio.TaskGroup() as group:
            group.create_task(self.pipeline_runs.run())
            group.create_task(self.resolve_jobs.run())

    async def look(self, *, afresh: bool = False) -> str | None:
        """Ask the hub whether pipelines can run. Returns why not."""
        if self._found.is_set() and not self.pipeline_runs.error and not afresh and not self.absence:
            return None
        before = self.absence
        try:
            for resource in (PIPELINE_RUNS, BATCH_JOBS):
                await self.hub.request("GET", resource.path(self.namespace), query={"limit": 1})
        except NotFound:
            self.absence = "Tekton is not installed on the hub: the tekton.dev/v1 CRDs were not found"
        except Forbidden:
            self.absence = "Fournos may not use Tekton on the hub; install the chart with tekton.enabled=true"
        else:
            self.absence = None
            self._found.set()
            self.needed.set()
            if self.pipeline_runs.error:
                self.pipeline_runs.restart()
        if self.absence != before:
            self._listener.all_changed()
        return self.absence
