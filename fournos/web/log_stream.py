"""A job's log as a stream of JSON lines."""

import json
from contextlib import aclosing, suppress
from dataclasses import replace

from aiohttp import web

from fournos.sdk import logs
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError
from fournos.web.errors import in_words
from hearth.kube.client import Client
from hearth.kube.errors import KubeError
from hearth.objects import Json

TAIL = 1000
LONGEST_LINE = 4000


async def stream_log(request: web.Request, hub: Hub, name: str, choice: logs.Choice) -> web.StreamResponse:
    """Until the job has ended, or the reader has gone. What went wrong is the last line."""
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(request)

    async def send(message: Json) -> None:
        await response.write(f"{json.dumps(message)}\n".encode())

    # Connections of its own, so that no other request waits behind a gang's streams.
    async with Client(hub.client.credentials, attempts=2, watches=logs.MOST_FOLLOWED_PODS) as client:
        lines = logs.read(replace(hub, client=client), name, replace(choice, tail=TAIL, follow=True, with_last=True))
        with suppress(ConnectionError):
            try:
                async with aclosing(lines):
                    async for line in lines:
                        # A pipeline's sources are its steps. One pod of a gang needs no label.
                        source = line.source if choice.all_pods or "/" in line.source else ""
                        await send({"text": _as_shown(line.text), "source": source, "notice": line.notice})
            except (CommandError, KubeError) as error:
                await send({"error": in_words(error)})
    return response


def _as_shown(text: str) -> str:
    """A progress bar redraws its line after a carriage return, and only the last state counts."""
    last = text.rstrip("\r").rpartition("\r")[2]
    return last if len(last) <= LONGEST_LINE else f"{last[:LONGEST_LINE]}..."
