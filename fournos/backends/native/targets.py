"""Each team's Target on every cluster that is connected."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fournos.backends.base import Listener
from fournos.backends.native.target import Scope, Target
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import KubeconfigError, Refused
from hearth.kube.tasks import Tasks
from hearth.objects import Key
from hearth.targets.node_cache import NodeCache
from hearth.targets.registry import Connection, Pool, TargetRegistry


@dataclass
class _Watched:
    # By the team's namespace on the hub.
    targets: dict[str, Target]
    tasks: list[asyncio.Future[None]]
    # Of the connection, when they last began to list.
    generation: int


class Targets:
    def __init__(
        self,
        registry: TargetRegistry,
        connect: Callable[[Credentials], Client],
        scopes: Sequence[Scope],
        node_cache: NodeCache,
        listener: Listener,
    ) -> None:
        self.node_cache = node_cache
        self._registry = registry
        self._jobs_pool, self._leases_pool = Pool(connect), Pool(connect)
        self._scopes = scopes
        self._listener = listener
        self._watched: dict[str, _Watched] = {}
        self._tasks = Tasks()

    async def run(self) -> None:
        self.node_cache.on_change(self._node_changed)
        await self._tasks.run(lambda: self._registry.on_change(self._connection_changed))

    def on(self, cluster: str) -> list[Target]:
        """Every team's, or none while the cluster is not connected."""
        return list(self._watched[cluster].targets.values()) if cluster in self._watched else []

    def of(self, job: Key) -> Iterator[Target]:
        """Its team's, on every cluster that is connected."""
        return self.of_team(job.namespace)

    def of_team(self, namespace: str) -> Iterator[Target]:
        return (watched.targets[namespace] for watched in self._watched.values())

    def get(self, cluster: str, job: Key) -> Target:
        try:
            connection = self._registry.connect(cluster)
        except KubeconfigError as error:
            # With a FournosCluster, this leads to a quarantine and the job moves on. Without one, nothing will happen.
            raise error if self._registry.is_enrolled(cluster) else Refused(str(error)) from None
        if cluster not in self._watched:
            self._open(cluster, connection)
        return self._watched[cluster].targets[job.namespace]

    def _connection_changed(self, name: str, connection: Connection | None) -> None:
        watched = self._watched.get(name)
        if connection is None:
            self._close(name)
        elif watched is None and connection.cluster:
            self._open(name, connection)
        elif watched and watched.generation != connection.generation:
            watched.generation = connection.generation
            for target in watched.targets.values():
                target.pods.restart()
                target.config_maps.restart()
        else:
            return
        self._listener.cluster_changed(name)

    def _node_changed(self, cluster: str, node: str | None) -> None:
        if node is None:
            self._listener.cluster_changed(cluster)
            return
        for target in self.on(cluster):
            for job in target.jobs_on_node(node):
                self._listener.job_changed(job)

    def _open(self, name: str, connection: Connection) -> None:
        client, lease_client = connection.client(self._jobs_pool), connection.client(self._leases_pool)
        targets = {
            scope.workload_namespace: Target(name, client, lease_client, scope, self.node_cache, self._listener)
            for scope in self._scopes
        }
        tasks = [self._tasks.start(each.run) for one in targets.values() for each in (one.pods, one.config_maps)]
        self._watched[name] = _Watched(targets, tasks, connection.generation)

    def _close(self, name: str) -> None:
        if watched := self._watched.pop(name, None):
            for task in watched.tasks:
                task.cancel()
            for job in (job for target in watched.targets.values() for job in target.jobs):
                self._listener.job_changed(job)
