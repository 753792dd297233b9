"""Tells Hearth when a returning cluster runs no abandoned attempt any more. The jobs' own passes remove them."""

from collections.abc import Collection
from datetime import UTC, datetime

from fournos.api import Job
from fournos.backends.base import Backend
from fournos.core.decide import is_current
from hearth.api import SWEPT, Cluster, Health
from hearth.kube.informer import NameInformer
from hearth.kube.informer_group import InformerGroup
from hearth.objects import Key, with_condition

RECHECK_SECONDS = 5


class RecoveryGate:
    def __init__(
        self, clusters: NameInformer[Cluster], jobs: InformerGroup[Job], backends: Collection[Backend]
    ) -> None:
        self._clusters = clusters
        self._jobs = jobs
        self._backends = backends

    def due(self) -> list[str]:
        return [
            name
            for name, cluster in self._clusters.items()
            if cluster.status.liveness is Health.RECOVERING and cluster.status.condition(SWEPT).status != "True"
        ]

    async def reconcile(self, _: str) -> float | None:
        for name in self.due():
            if (cluster := self._clusters.get(name)) and all(self._is_clean(each, name) for each in self._backends):
                message = "No abandoned attempt runs on the cluster"
                conditions = with_condition(cluster.status.conditions, SWEPT, True, "Swept", message, datetime.now(UTC))
                patch = {"status": {"conditions": [condition.to_json() for condition in conditions]}}
                await self._clusters.patch(name, patch, version=cluster.meta.version, subresource="status")
        # No event tells when a pod on a dead node has been written off.
        return RECHECK_SECONDS if self.due() else None

    def _is_clean(self, backend: Backend, cluster: str) -> bool:
        jobs = backend.jobs_on(cluster)
        return jobs is not None and not any(self._has_leftovers(backend, job, cluster) for job in jobs)

    def _has_leftovers(self, backend: Backend, job: Key, cluster: str) -> bool:
        """What has stopped takes no room, so the quota does not wait for its removal."""
        attempts = (each for each in backend.list_attempts(job) if each.cluster == cluster and each.live)
        is_readable = self._jobs.is_listed(job.namespace) and job not in self._jobs.unreadable
        return is_readable and not all(is_current(self._jobs.get(job), each.attempt_uid) for each in attempts)
