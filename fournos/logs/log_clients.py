"""The daemon's ways to jobs' pods. They are connections of their own, so that no reader holds up a controller."""

from functools import partial
from typing import Self

from fournos.api import Attempt, Job
from fournos.logs.pacing import Pacer
from fournos.logs.pod_log_source import PodLogSource, is_on_hub
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import NotFound
from hearth.settings import SharedSettings
from hearth.targets.registry import Pool, TargetRegistry

TIMEOUT_SECONDS = 5
MOST_STREAMS = 200
_BUFFER_BYTES = 64 * 2**10


class LogClients:
    def __init__(
        self, hub: Credentials, targets: TargetRegistry, settings: SharedSettings, streams: int = MOST_STREAMS
    ) -> None:
        connect = partial(Client, timeout=TIMEOUT_SECONDS, attempts=1, watches=streams, buffer=_BUFFER_BYTES)
        self.hub = connect(hub)
        self._targets, self._settings = targets, settings
        self._pool = Pool(connect, outlasts_suspicion=True)
        self.pace = Pacer().pace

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

    def target(self, name: str) -> Client:
        return self._targets.connect(name).client(self._pool)
