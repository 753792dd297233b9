"""A user's way to an attempt's pods: through the hub, or else straight there with the cluster's own kubeconfig."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from fournos.api import Attempt, Job, Role
from fournos.apiserver.api import Subresource, served_jobs
from fournos.logs.pod_log_source import PodLogSource, is_on_hub
from fournos.logs.sources import ArchivedLog
from fournos.logs.tails import Tail
from fournos.sdk.connection import Hub, target_client
from fournos.sdk.failure import CommandError
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, KubeError, NotFound, ServerError, TransientError
from hearth.objects import Json


@dataclass(frozen=True)
class ServedLogSource:
    """Reads like a PodLogSource, through the aggregated API."""

    client: Client
    job_path: str
    attempt_uid: str | None

    async def pods(self, role: Role | None = None, name: str | None = None) -> list[Json]:
        return await self._items(Subresource.PODS, {"role": role, "pod": name})

    def lines(self, pod: str, options: Json, idle: float | None = None) -> AsyncGenerator[bytes]:
        query = options | {"attempt": self.attempt_uid, "pod": pod}
        return self.client.lines(f"{self.job_path}/{Subresource.LOG}", query, idle=idle)

    async def tails(self) -> list[Tail]:
        return [Tail.parse(each) for each in await self._items(Subresource.TAIL, {})]

    async def archived(self) -> list[ArchivedLog]:
        """Empty if the hub has no archive."""
        listed = await self._items(Subresource.PODS, {"archived": "true"}, "containers")
        return [ArchivedLog.parse(each) for each in listed]

    async def _items(self, subresource: Subresource, query: Json, field: str = "items") -> list[Json]:
        path, query = f"{self.job_path}/{subresource}", query | {"attempt": self.attempt_uid}
        return list((await self.client.request("GET", path, query=query, retry=False)).get(field, ()))


@asynccontextmanager
async def log_source_of(hub: Hub, job: Job, attempt: Attempt | None) -> AsyncIterator[PodLogSource | ServedLogSource]:
    hub = hub.in_namespace(job.meta.namespace)
    default_team, *_ = await hub.teams()
    path = served_jobs(default_team.namespace).path(job.meta.namespace, job.meta.name)
    served = ServedLogSource(hub.client, path, attempt.uid if attempt else None)
    try:
        await replace(served, attempt_uid=None).tails()  # The cheapest thing to ask.
    except (Forbidden, NotFound, TransientError) as error:
        problem: KubeError = error
    else:
        yield served
        return
    if attempt is None or is_on_hub(job):
        yield PodLogSource.of(hub.client, job.meta.namespace, job, attempt)
        return
    try:
        credentials = await hub.credentials(attempt.cluster)
    except CommandError as second:
        if isinstance(problem, TransientError):
            raise ServerError(f"{_explained(problem)}; {second}") from None
        raise CommandError(f"{_explained(problem)}; {second}") from None
    namespace = hub.settings.target_namespace_of(await hub.team())
    async with target_client(credentials) as client:
        yield PodLogSource.of(client, namespace, job, attempt)


def whereabouts(job: Job, attempt: Attempt | None) -> str:
    return (
        f"cluster {attempt.cluster}" if attempt and not is_on_hub(job) else f"namespace {job.meta.namespace} of the hub"
    )


def _explained(error: KubeError) -> str:
    if isinstance(error, Forbidden):
        return "your role on the hub does not allow reading logs"
    if isinstance(error, NotFound):
        return "the hub serves no logs (the chart's logs.enabled)"
    return f"the hub cannot serve logs now, perhaps because the daemon is down ({error})"
