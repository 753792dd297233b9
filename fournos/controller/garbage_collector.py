"""Removes labelled Workloads and PipelineRuns whose job is gone and that no owner reference would take along."""

from fournos.api import JOBS, is_labelled_ours
from fournos.backends.tekton.manifests import PIPELINE_RUNS
from fournos.backends.tekton.runs import Runs
from fournos.controller.caches import JobCaches
from hearth.kueue import WORKLOADS


class Collector:
    def __init__(self, caches: JobCaches, runs: Runs, interval: float) -> None:
        self._caches = caches
        self._runs = runs
        self._interval = interval

    async def reconcile(self, _: str) -> float:
        jobs, hub = self._caches.jobs, self._caches.jobs.client
        candidates = [
            *((WORKLOADS, workload.meta, name) for name, workload in self._caches.workloads.items()),
            *((PIPELINE_RUNS, run.meta, run.job_name) for run in self._runs.pipeline_runs.values()),
        ]
        for resource, meta, job_name in candidates:
            is_orphan = is_labelled_ours(meta) and not meta.deleting and job_name not in jobs
            if is_orphan and await hub.find(JOBS, job_name, meta.namespace) is None:
                await hub.delete(resource, meta.name, meta.namespace, uid=meta.uid)
        return self._interval
