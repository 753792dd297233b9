"""Kubernetes Events, sent in the background so that they never hold up a decision."""

import asyncio
from datetime import UTC, datetime

import structlog

from hearth.kube.client import Client
from hearth.kube.errors import KubeError
from hearth.kube.resources import EVENTS
from hearth.objects import Event, Json, Meta, Resource, timestamp
from hearth.redaction import redact_text

log = structlog.get_logger()


class Recorder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._backlog: asyncio.Queue[Json] = asyncio.Queue(maxsize=10_000)

    def emit(self, resource: Resource, meta: Meta, event: Event) -> None:
        body = manifest(resource, meta, event)
        log.info(event.reason, kind=resource.kind, name=meta.name, message=body["message"])
        if not self._backlog.full():
            self._backlog.put_nowait(body)

    async def run(self) -> None:
        while True:
            event = await self._backlog.get()
            try:
                await self._client.create(EVENTS, event)
            except KubeError as error:
                log.warning("could not record an Event", reason=event["reason"], error=str(error))


def manifest(resource: Resource, meta: Meta, event: Event, suffix: str = "") -> Json:
    """Of Events with the same `suffix`, an object gets only the first."""
    now, prefix = timestamp(datetime.now(UTC)), f"{meta.name[:200]}-"
    return {
        "metadata": {"namespace": meta.namespace} | ({"name": prefix + suffix} if suffix else {"generateName": prefix}),
        "involvedObject": {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "name": meta.name,
            "namespace": meta.namespace,
            "uid": meta.uid,
        },
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": redact_text(event.message)[:1024],
        "source": {"component": "fournos"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
