"""The connections to the target clusters. Only this follows a cluster's Secret and its health, on every replica."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from hearth.api import Cluster, Health
from hearth.caches import FleetCaches
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import KubeconfigError, Unreachable
from hearth.targets.credential_store import CredentialStore


@dataclass(frozen=True, eq=False)
class Pool:
    """One kind of work, which has a client of its own on each cluster so that it never waits behind another."""

    connect: Callable[[Credentials], Client]
    # Whether its streams go on through a failed probe that leads to no quarantine.
    outlasts_suspicion: bool = False


@dataclass(eq=False)
class Connection:
    """One cluster's clients. They last until it is quarantined or removed, or its Secret cannot be used."""

    credentials: Credentials
    # None for a flavor without a FournosCluster, which is reached through its Secret all the same.
    cluster: Cluster | None
    # Rises with new credentials. They may lead to another cluster, so what was watched must be listed again.
    generation: int = 0
    clients: dict[Pool, Client] = field(default_factory=dict)

    def client(self, pool: Pool) -> Client:
        if pool not in self.clients:
            self.clients[pool] = pool.connect(self.credentials)
        return self.clients[pool]

    def update(self, credentials: Credentials, cluster: Cluster | None) -> bool:
        """Returns whether anything has changed."""
        old, is_rotated = self.cluster, credentials is not self.credentials
        self.credentials, self.cluster = credentials, cluster
        self.generation += is_rotated
        # After a failed probe, a connection may be dead without saying so. Watches resume where they were.
        is_back = _is_suspect(old) and not _is_suspect(cluster)
        for pool, client in self.clients.items():
            client.credentials = credentials
            if is_rotated or (is_back and not pool.outlasts_suspicion):
                client.reconnect()
        return is_rotated or old is not cluster


class TargetRegistry:
    def __init__(self, caches: FleetCaches, credential_store: CredentialStore) -> None:
        self._clusters = caches.clusters
        self._credential_store = credential_store
        self._connections: dict[str, Connection] = {}
        self._handlers: list[Callable[[str, Connection | None], None]] = []
        self._closing: set[asyncio.Task[None]] = set()
        caches.secrets.on_change(self._secret_changed)
        caches.clusters.on_change(self._cluster_changed, replay=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._handlers.clear()
        for name in list(self._connections):
            self._close(name)
        await asyncio.gather(*self._closing)

    def credentials(self, name: str) -> Credentials:
        """For probes and checks, which make a fresh connection each time, also to a quarantined cluster."""
        return self._credential_store.credentials(name)

    def is_enrolled(self, name: str) -> bool:
        return name in self._clusters

    def connect(self, name: str) -> Connection:
        """Raises Unreachable for a quarantined cluster, and KubeconfigError if its Secret cannot be used."""
        cluster = self._clusters.get(name)
        if cluster and cluster.status.liveness is Health.QUARANTINED:
            raise Unreachable(f"cluster {name} is quarantined")
        credentials, connection = self.credentials(name), self._connections.get(name)
        if connection is None:
            connection = self._connections[name] = Connection(credentials, cluster)
            self._notify(name, connection)
        elif connection.update(credentials, cluster):
            self._notify(name, connection)
        return connection

    def on_change(self, handler: Callable[[str, Connection | None], None]) -> None:
        """The handler gets a cluster and its connection, or None once that is closed. It first hears of all."""
        self._handlers.append(handler)
        for name, connection in list(self._connections.items()):
            handler(name, connection)

    def _cluster_changed(self, name: str, _: Cluster | None, new: Cluster | None) -> None:
        if new:
            self._sync(name)
        else:
            self._close(name)

    def _secret_changed(self, secret: str, *_: object) -> None:
        for name in sorted({*self._connections, *self._clusters}):
            if self._credential_store.secret_name(name) == secret:
                self._sync(name)

    def _sync(self, name: str) -> None:
        with suppress(KubeconfigError, Unreachable):
            self.connect(name)
            return
        self._close(name)

    def _close(self, name: str) -> None:
        """This also ends the streams from a silent cluster, which would otherwise never end."""
        if connection := self._connections.pop(name, None):
            self._notify(name, None)
            for client in connection.clients.values():
                task = asyncio.create_task(client.close())
                self._closing.add(task)
                task.add_done_callback(self._closing.discard)

    def _notify(self, name: str, connection: Connection | None) -> None:
        for handler in self._handlers:
            handler(name, connection)


def _is_suspect(cluster: Cluster | None) -> bool:
    return cluster is not None and cluster.status.liveness is Health.SUSPECT
