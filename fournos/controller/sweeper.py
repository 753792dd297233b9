"""Tells Hearth when a returning cluster is free of abandoned attempts. The jobs' own passes remove them."""

from collections.abc import Callable
from datetime import UTC, datetime

from fournos.backends.native.targets import Targets
from hearth.api import SWEPT, Cluster, Health
from hearth.kube.errors import Forbidden
from hearth.kube.informer import NameInformer
from hearth.objects import with_condition


class Sweeper:
    def __init__(
        self, clusters: NameInformer[Cluster], targets: Targets, is_current: Callable[[str, str], bool]
    ) -> None:
        self._clusters = clusters
        self._targets = targets
        self._is_current = is_current

    def is_due(self, name: str) -> bool:
        status = self._clusters[name].status if name in self._clusters else None
        return bool(status and status.liveness is Health.RECOVERING and status.condition(SWEPT).status != "True")

    async def reconcile(self, name: str) -> None:
        target = self._targets.find(name)
        if not self.is_due(name) or target is None:
            return
        if isinstance(target.pods.error, Forbidden):
            message = "The kubeconfig may not list pods, so there is nothing that we could remove"
        elif target.reachable and all(
            self._is_current(job, attempt) for job in target.job_names for attempt in target.attempts_of(job)
        ):
            message = "No abandoned attempt is left on the cluster"
        else:
            return
        cluster = self._clusters[name]
        conditions = with_condition(cluster.status.conditions, SWEPT, True, "Swept", message, datetime.now(UTC))
        patch = {"status": {"conditions": [condition.to_json() for condition in conditions]}}
        await self._clusters.patch(name, patch, version=cluster.meta.version, subresource="status")
