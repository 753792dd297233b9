"""The connections to the target clusters. They follow each cluster's Secret and its probes."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from fournos.backends.base import Listener
from fournos.backends.native.target import Scope, Target
from hearth.api import Cluster, Health
from hearth.caches import FleetCaches
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import KubeconfigError, Refused, Unreachable
from hearth.kube.tasks import Tasks
from hearth.objects import Key
from hearth.targets.credential_store import CredentialStore
from hearth.targets.node_cache import NodeCache


class Connection:
    """One cluster's clients, which all teams' targets there share."""

    def __init__(self, client: Client, lease_client: Client, targets: Sequence[Target]) -> None:
        self.clients = client, lease_client
        # By the team's namespace on the hub.
        self.targets = {target.scope.workload_namespace: target for target in targets}
        self._informers = [informer for each in targets for informer in (each.pods, each.config_maps)]

    def use(self, credentials: Credentials) -> None:
        if self.clients[0].credentials is not credentials:
            for client in self.clients:
                client.credentials = credentials
            self.distrust()

    def distrust(self) -> None:
        """Drop the connections, which may be dead without saying so, and look at everything afresh."""
        for client in self.clients:
            client.reconnect()
        for informer in self._informers:
            informer.restart()

    async def watch(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for informer in self._informers:
                    group.create_task(informer.run())
        finally:
            await asyncio.gather(*(client.close() for client in self.clients))


class Targets:
    def __init__(
        self,
        caches: FleetCaches,
        credential_store: CredentialStore,
        connect: Callable[[Credentials], Client],
        scopes: Sequence[Scope],
        node_cache: NodeCache,
        listener: Listener,
    ) -> None:
        self._scopes = scopes
        self.node_cache = node_cache
        self._caches = caches
        self._credential_store = credential_store
        self._connect = connect
        self._listener = listener
        self._open: dict[str, tuple[Connection, asyncio.Future[None]]] = {}
        self._tasks = Tasks()

    async def run(self) -> None:
        self._caches.secrets.on_change(self._secret_changed)
        self.node_cache.on_change(self._node_changed)
        await self._tasks.run(lambda: self._caches.clusters.on_change(self._cluster_changed, replay=True))

    def on(self, cluster: str) -> list[Target]:
        """Every team's, or none while the cluster is not connected."""
        return list(self._open[cluster][0].targets.values()) if cluster in self._open else []

    def of(self, job: Key) -> Iterator[Target]:
        """Its team's, on every cluster that is connected."""
        return (connection.targets[job.namespace] for connection, _ in self._open.values())

    def get(self, cluster: str, job: Key) -> Target:
        return self._connection(cluster).targets[job.namespace]

    def _connection(self, name: str) -> Connection:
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
            targets = [
                Target(name, client, lease_client, each, self.node_cache, self._listener) for each in self._scopes
            ]
            connection = Connection(client, lease_client, targets)
            self._open[name] = connection, self._tasks.start(connection.watch)
        self._open[name][0].use(credentials)
        return self._open[name][0]

    def _cluster_changed(self, name: str, old: Cluster | None, new: Cluster | None) -> None:
        if new is None:
            self._close(name)
            return
        changed = old is not None and old.status.liveness not in (
            new.status.liveness,
            Health.UNKNOWN,
            Health.RECOVERING,
        )
        if changed and name in self._open:
            self._open[name][0].distrust()
        self._sync(name)

    def _secret_changed(self, secret: str, *_: object) -> None:
        for name in {*self._open, *self._caches.clusters}:
            if self._credential_store.secret_name(name) == secret:
                self._sync(name)
                self._listener.cluster_changed(name)

    def _node_changed(self, cluster: str, node: str | None) -> None:
        if node is None:
            self._listener.cluster_changed(cluster)
            return
        for target in self.on(cluster):
            for job in target.jobs_on_node(node):
                self._listener.job_changed(job)

    def _sync(self, name: str) -> None:
        with suppress(KubeconfigError, Refused, Unreachable):
            self._connection(name)
            return
        self._close(name)

    def _close(self, name: str) -> None:
        if name in self._open:
            connection, task = self._open.pop(name)
            task.cancel()
            for job in (job for target in connection.targets.values() for job in target.jobs):
                self._listener.job_changed(job)
