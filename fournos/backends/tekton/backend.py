"""The Tekton backend's actions on the hub. The PipelineRun is the attempt's launcher, and its only member."""

from collections.abc import Awaitable, Callable

from fournos.api import Role, is_labelled_ours
from fournos.backends.base import Request
from fournos.backends.tekton import manifests
from fournos.backends.tekton.manifests import PIPELINE_RUNS, PIPELINES
from fournos.backends.tekton.runs import PipelineRun, Runs
from fournos.backends.tekton.secrets import SecretCopies
from fournos.backends.tekton.settings import TektonSettings
from fournos.core.effects import StopMode
from fournos.core.observation import Observation
from hearth.kube.errors import Refused, TransientError

CANCEL_GRACEFULLY, CANCEL_NOW = "CancelledRunFinally", "Cancelled"


class TektonBackend:
    def __init__(
        self, runs: Runs, copies: SecretCopies, reach: Callable[[str], Awaitable[None]], settings: TektonSettings
    ) -> None:
        """`reach` raises unless the cluster answers."""
        self._runs = runs
        self._copies = copies
        self._reach = reach
        self._settings = settings

    async def run(self) -> None:
        await self._runs.run()

    def observe(self, request: Request) -> Observation:
        informer = self._runs.pipeline_runs
        self._runs.needed.set()
        run = informer.get(manifests.run_name(request))
        runs = [run] if run and run.attempt_uid == request.attempt_uid else []
        return Observation(
            request.attempt_uid,
            request.cluster,
            reachable=informer.synced.is_set(),
            members=tuple(run.member for run in runs),
            trouble="" if informer.synced.is_set() else self._runs.absence,
            condition="PipelineRunReady",
            links=self._links(runs[0].meta.name) if runs else {},
        )

    def traces(self, job_name: str) -> list[Observation]:
        """A finished run is a record, not a leftover: it stays until its job goes."""
        runs = [run for run in self._runs.of_job(job_name) if run.member.live and run.attempt_uid]
        return [Observation(run.attempt_uid, run.cluster, members=(run.member,)) for run in runs]

    async def prepare(self, request: Request) -> None:
        if absence := await self._runs.look():
            raise Refused(absence)
        await self._reach(request.cluster)

    async def launch(self, request: Request, roles: tuple[Role, ...]) -> None:
        existing = await self._find(request)
        if existing and existing.attempt_uid == request.attempt_uid:
            await self._runs.pipeline_runs.refresh(existing.meta.name)
            return
        if existing and not (is_labelled_ours(existing.meta) and existing.job_name == request.job_name):
            raise Refused(f"The PipelineRun {existing.meta.name} belongs to something else")
        if existing:
            await self._delete(existing)
            raise TransientError(f"the PipelineRun {existing.meta.name} of an earlier job is being removed")
        keys = await self._copies.make(request)
        run = manifests.pipeline_run(request, self._runs.namespace, keys, self._settings)
        pipeline = await self._runs.hub.find(PIPELINES, request.pipeline, self._runs.namespace)
        try:
            await self._runs.pipeline_runs.create(manifests.with_task_timeouts(run, pipeline))
        except Refused as error:
            if 'unknown field "timeout"' not in str(error):
                raise
            await self._runs.pipeline_runs.create(run)  # Tekton before v1.4 has no such field.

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
            await self._runs.pipeline_runs.patch(run.meta.name, patch)
        return False

    async def discard(self, trace: Observation) -> None:
        for member in trace.members:
            if (run := self._runs.pipeline_runs.get(member.name)) and run.attempt_uid == trace.attempt_uid:
                await self._delete(run)

    async def _find(self, request: Request) -> PipelineRun | None:
        found = await self._runs.hub.find(PIPELINE_RUNS, manifests.run_name(request), self._runs.namespace)
        return PipelineRun.of(found) if found else None

    async def _delete(self, run: PipelineRun) -> None:
        """In the foreground, so that the run is seen gone only when its pods are."""
        if not run.meta.deleting:
            propagation = "Foreground" if run.member.live else "Background"
            await self._runs.hub.delete(
                PIPELINE_RUNS, run.meta.name, run.meta.namespace, uid=run.meta.uid, propagation=propagation
            )

    def _links(self, run: str) -> dict[str, str | None]:
        dashboard = self._settings.tekton_dashboard_url.rstrip("/")
        url = f"{dashboard}/#/namespaces/{self._runs.namespace}/pipelineruns/{run}" if dashboard else None
        return {"pipeline_run": run, "dashboard_url": url}
