"""Where a job's pods are: on its target, or for a pipeline on the hub."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from fournos.api import ATTEMPT_LABEL, JOB_NAME_LABEL, Attempt, Job
from fournos.hub.connection import Hub, target_client
from fournos.hub.failure import Failure
from hearth.kube.client import Client
from hearth.kube.errors import KubeError
from hearth.kube.resources import PODS
from hearth.objects import Json, shorten


@dataclass(frozen=True)
class Place:
    client: Client
    namespace: str
    labels: str
    name: str
    # There they are the steps of a pipeline, and not a gang.
    on_hub: bool = False

    async def pods(self) -> list[Json]:
        return await self.client.list(PODS, self.namespace, labels=self.labels)


@asynccontextmanager
async def place_of(hub: Hub, job: Job, attempt: Attempt | None) -> AsyncIterator[Place]:
    """Without an attempt, it is the place of the pod that resolves a pipeline job."""
    labels = f"{ATTEMPT_LABEL}={attempt.uid}" if attempt else f"{JOB_NAME_LABEL}={shorten(job.meta.name)}"
    if attempt is None or job.kind.resolves:
        yield Place(hub.client, job.meta.namespace, labels, f"namespace {job.meta.namespace} of the hub", on_hub=True)
        return
    team = await hub.team()
    namespace = hub.settings.target_namespace_of(team) if team else hub.settings.target_namespace
    async with target_client(await hub.credentials(attempt.cluster)) as client:
        try:
            yield Place(client, namespace, labels, f"namespace {namespace} of cluster {attempt.cluster}")
        except KubeError as error:
            raise Failure(f"cluster {attempt.cluster}: {error}") from None
