"""The Tekton backend's actions on the hub. The PipelineRun is the attempt's launcher, and its only member."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping

from fournos.api import Job, Role, is_labelled_ours
from fournos.backends.base import Backend, Request
from fournos.backends.tekton import manifests
from fournos.backends.tekton.manifests import PIPELINE_RUNS, PIPELINES
from fournos.backends.tekton.resolver import Resolver
from fournos.backends.tekton.runs import PipelineRun, Runs
from fournos.backends.tekton.secrets import SecretCopies
from fournos.config.tekton import TektonSettings
from fournos.core.effects import StopMode
from fournos.core.observation import Observation, Resolution, RunLink
from hearth.kube.errors import Refused, TransientError
from hearth.objects import Key, Meta, Resource

CANCEL_GRACEFULLY, CANCEL_NOW = "CancelledRunFinally", "Cancelled"


class TektonBackend(Backend):
    def __init__(
        self,
        runs: Mapping[str, Runs],
        copies: SecretCopies,
        resolver: Resolver,
        reach: Callable[[str], Awaitable[None]],
        settings: TektonSettings,
    ) -> None:
        """`runs` are by namespace. `reach` raises unless the cluster answers."""
        self._runs = runs
        self._copies = copies
        self._resolver = resolver
        self._reach = reach
        self._settings = settings

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for runs in self._runs.values():
                group.create_task(runs.run())

    def observe(self, request: Request) -> Observation:
        runs = self._runs[request.job.namespace]
        informer = runs.pipeline_runs
        runs.needed.set()
        key = _key(request)
        run, unreadable = informer.get(key), informer.unreadable.get(key)
        own = [run] if run and run.attempt_uid == request.attempt_uid else []
        return Observation(
            request.attempt_uid,
            request.cluster,
            reachable=informer.synced.is_set() and not unreadable,
            members=tuple(run.member for run in own),
            error=f"The PipelineRun cannot be read: {unreadable.reason}" if unreadable else runs.absence,
            condition="PipelineRunReady",
            link=self._link(key) if own else None,
        )

    def list_attempts(self, job: Key) -> list[Observation]:
        """A finished run is a record, not a leftover: it stays until its job goes."""
        runs = [run for run in self._runs[job.namespace].of_job(job) if run.member.live and run.attempt_uid]
        return [Observation(run.attempt_uid, run.cluster, members=(run.member,)) for run in runs]

    def hub_objects(self) -> Iterable[tuple[Resource, Meta, Key]]:
        found = (run for runs in self._runs.values() for run in runs.pipeline_runs.values())
        return [(PIPELINE_RUNS, run.meta, run.job) for run in found]

    async def resolve(self, job: Job) -> Resolution:
        return await self._resolver.resolve(
            self._runs[job.meta.namespace], job.meta, job.spec.pipeline, job.spec.secret_refs, job.spec.retry
        )

    async def inspect(self, request: Request) -> None:
        await self._runs[request.job.namespace].pipeline_runs.refresh(_key(request))

    async def prepare(self, request: Request) -> None:
        if absence := await self._runs[request.job.namespace].look():
            raise Refused(absence)
        await self._reach(request.cluster)

    async def launch(self, request: Request, roles: tuple[Role, ...]) -> None:
        runs, existing = self._runs[request.job.namespace], await self._find(request)
        if existing and existing.attempt_uid == request.attempt_uid:
            await runs.pipeline_runs.refresh(existing.meta.key)
            return
        if existing and not (is_labelled_ours(existing.meta) and existing.job == request.job):
            raise Refused(f"The PipelineRun {existing.meta.name} belongs to something else")
        if existing:
            await self._delete(existing)
            raise TransientError(f"the PipelineRun {existing.meta.name} of an earlier job is being removed")
        keys = await self._copies.make(request)
        run = manifests.pipeline_run(request, request.job.namespace, keys, self._settings)
        pipeline = await runs.hub.find(PIPELINES, request.pipeline, request.job.namespace)
        await runs.pipeline_runs.create(manifests.with_task_timeouts(run, pipeline))

    async def stop(self, request: Request, mode: StopMode) -> bool:
        run = await self._find(request)
        if not (run and run.attempt_uid == request.attempt_uid and run.member.live):
            await self._copies.remove(request)
            return True
        if mode is StopMode.FOR_DELETION:
            await self._delete(run)
        elif run.cancellation not in (
            CANCEL_NOW,
            wanted := CANCEL_NOW if mode is StopMode.AT_ONCE else CANCEL_GRACEFULLY,
        ):
            patch = {"metadata": {"uid": run.meta.uid}, "spec": {"status": wanted}}
            await self._runs[request.job.namespace].pipeline_runs.patch(run.meta.key, patch)
        return False

    async def discard(self, job: Key, leftover: Observation) -> None:
        for run in self._runs[job.namespace].of_job(job):
            if run.attempt_uid == leftover.attempt_uid:
                await self._delete(run)

    async def _find(self, request: Request) -> PipelineRun | None:
        runs = self._runs[request.job.namespace]
        found = await runs.hub.find(PIPELINE_RUNS, manifests.run_name(request), request.job.namespace)
        return PipelineRun.of(found) if found else None

    async def _delete(self, run: PipelineRun) -> None:
        """In the foreground, so that the run is seen gone only when its pods are."""
        if not run.meta.deleting:
            propagation = "Foreground" if run.member.live else "Background"
            await self._runs[run.meta.namespace].hub.delete(
                PIPELINE_RUNS, run.meta.name, run.meta.namespace, uid=run.meta.uid, propagation=propagation
            )

    def _link(self, run: Key) -> RunLink:
        dashboard = self._settings.tekton_dashboard_url.rstrip("/")
        return RunLink(
            run.name, f"{dashboard}/#/namespaces/{run.namespace}/pipelineruns/{run.name}" if dashboard else None
        )


def _key(request: Request) -> Key:
    return Key(request.job.namespace, manifests.run_name(request))
