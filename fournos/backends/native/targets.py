"""The connections to the target clusters. They follow each cluster's Secret and its probes."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress

from fournos.backends.base import Listener
from fournos.backends.native.target import Scope, Target
from hearth.api import Cluster, Health
from hearth.controller.caches import FleetCaches
from hearth.controller.credential_store import CredentialStore
from hearth.controller.node_cache import NodeCache
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import KubeconfigError, Refused, Unreachable
from hearth.kube.tasks import Tasks


class Targets:
    def __init__(
        self,
        caches: FleetCaches,
        credential_store: CredentialStore,
        connect: Callable[[Credentials], Client],
        scope: Scope,
        node_cache: NodeCache,
        listener: Listener,
    ) -> None:
        self.scope = scope
        self.node_cache = node_cache
        self._caches = caches
        self._credential_store = credential_store
        self._connect = connect
        self._listener = listener
        self._open: dict[str, tuple[Target, asyncio.Future[None]]] = {}
        self._tasks = Tasks()

    def __iter__(self) -> Iterator[Target]:
        return (target for target, _ in self._open.values())

    async def run(self) -> None:
        self._caches.secrets.on_change(self._secret_changed)
        self.node_cache.on_change(self._node_changed)
        await self._tasks.run(lambda: self._caches.clusters.on_change(self._cluster_changed, replay=True))

    def find(self, name: str) -> Target | None:
        return self._open[name][0] if name in self._open else None

    def get(self, name: str) -> Target:
        """Connect if need be. A flavor without a FournosCluster is reached through its Secret all the same."""
        cluster = self._caches.clusters.get(name)
        if cluster and cluster.status.liveness is Health.QUARANTINED:
            raise Unreachable(f"cluster {name} is quarantined")
        try:
            credentials = self._credential_store.credentials(name)
        except KubeconfigError as error:
            # With a FournosCluster, this leads to a quarantine and the job moves on. Without one, nothing will happen.
            raise error if cluster else Refused(str(error)) from None
        if name not in self._open:
            client, lease_client = self._connect(credentials), self._connect(credentials)
            target = Target(name, client, lease_client, self.scope, self.node_cache, self._listener)
            self._open[name] = target, self._tasks.start(target.watch)
        target = self._open[name][0]
        if target.client.credentials is not credentials:
            target.client.credentials = target.lease_client.credentials = credentials
            target.distrust()
        return target

    def _cluster_changed(self, name: str, old: Cluster | None, new: Cluster | None) -> None:
        if new is None:
            self._close(name)
            return
        changed = old is not None and old.status.liveness not in (
            new.status.liveness,
            Health.UNKNOWN,
            Health.RECOVERING,
        )
        if changed and (target := self.find(name)):
            target.distrust()
        self._sync(name)

    def _secret_changed(self, secret: str, *_: object) -> None:
        for name in {*self._open, *self._caches.clusters}:
            if self._credential_store.secret_name(name) == secret:
                self._sync(name)
                self._listener.cluster_changed(name)

    def _node_changed(self, cluster: str, node: str | None) -> None:
        if node is None:
            self._listener.cluster_changed(cluster)
        elif target := self.find(cluster):
            for job in target.jobs_on_node(node):
                self._listener.job_changed(job)

    def _sync(self, name: str) -> None:
        with suppress(KubeconfigError, Refused, Unreachable):
            self.get(name)
            return
        self._close(name)

    def _close(self, name: str) -> None:
        if name in self._open:
            target, task = self._open.pop(name)
            task.cancel()
            for job in target.jobs:
                self._listener.job_changed(job)
