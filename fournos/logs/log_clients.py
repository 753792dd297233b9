"""The daemon's ways to jobs' pods. They are connections of their own, so that no reader holds up a controller."""

import asyncio
from typing import Self

from fournos.api import Attempt, Job
from fournos.logs.pod_log_source import PodLogSource, is_on_hub
from hearth.api import Cluster, Health
from hearth.caches import FleetCaches
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import NotFound, Unreachable
from hearth.settings import SharedSettings
from hearth.targets.credential_store import CredentialStore

TIMEOUT_SECONDS = 5
MOST_STREAMS = 200
_BYTES_PER_SECOND = 8 * 2**20
_LEAST_PAUSE_SECONDS = 0.05
_BUFFER_BYTES = 64 * 2**10


class LogClients:
    def __init__(self, fleet: FleetCaches, credential_store: CredentialStore, settings: SharedSettings) -> None:
        self._clusters, self._credential_store, self._settings = fleet.clusters, credential_store, settings
        self.hub = _connect(fleet.clusters.client.credentials)
        self._targets: dict[str, Client] = {}
        self._busy_until = 0.0
        fleet.clusters.on_change(self._cluster_changed)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(client.close() for client in (self.hub, *self._targets.values())))

    def of(self, job: Job, attempt: Attempt | None) -> PodLogSource:
        team = self._settings.team_of(job.meta.namespace)
        if team and is_on_hub(job):
            return PodLogSource.of(self.hub, job.meta.namespace, job, attempt)
        if not (team and attempt):
            raise NotFound(f"job {job.meta.name} has launched nothing")
        return PodLogSource.of(self.target(attempt.cluster), self._settings.target_namespace_of(team), job, attempt)

    async def pace(self, size: int) -> None:
        """After each piece of a log. All readers together get only a bounded share of the event loop."""
        now = asyncio.get_running_loop().time()
        self._busy_until = max(self._busy_until, now) + size / _BYTES_PER_SECOND
        await asyncio.sleep(max(self._busy_until - now, _LEAST_PAUSE_SECONDS))

    def target(self, name: str) -> Client:
        if name in self._clusters and _is_gone(self._clusters[name]):
            raise Unreachable("it is quarantined")
        credentials = self._credential_store.credentials(name)
        client = self._targets.setdefault(name, _connect(credentials))
        if client.credentials is not credentials:
            client.credentials = credentials
            client.reconnect()
        return client

    def _cluster_changed(self, name: str, _: Cluster | None, new: Cluster | None) -> None:
        # A stream from a silent cluster would otherwise never end.
        if name in self._targets and _is_gone(new):
            self._targets[name].reconnect()


def _is_gone(cluster: Cluster | None) -> bool:
    return cluster is None or cluster.status.liveness is Health.QUARANTINED


def _connect(credentials: Credentials) -> Client:
    return Client(credentials, timeout=TIMEOUT_SECONDS, attempts=1, watches=MOST_STREAMS, buffer=_BUFFER_BYTES)
