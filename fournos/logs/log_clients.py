"""The daemon's ways to jobs' pods. They are connections of their own, so that no reader holds up a controller."""

import asyncio
from typing import Self

from fournos.api import Attempt, Job
from fournos.logs.pod_log_source import PodLogSource, is_on_hub
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import NotFound
from hearth.settings import SharedSettings
from hearth.targets.registry import Pool, TargetRegistry

TIMEOUT_SECONDS = 5
MOST_STREAMS = 200
_BYTES_PER_SECOND = 8 * 2**20
_LEAST_PAUSE_SECONDS = 0.05
_BUFFER_BYTES = 64 * 2**10


class LogClients:
    def __init__(self, hub: Credentials, targets: TargetRegistry, settings: SharedSettings) -> None:
        self.hub = _connect(hub)
        self._targets, self._settings = targets, settings
        self._pool = Pool(_connect, outlasts_suspicion=True)
        self._busy_until = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.hub.close()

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
        return self._targets.connect(name).client(self._pool)


def _connect(credentials: Credentials) -> Client:
    return Client(credentials, timeout=TIMEOUT_SECONDS, attempts=1, watches=MOST_STREAMS, buffer=_BUFFER_BYTES)
