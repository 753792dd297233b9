"""The simulated kubelets' log endpoint, which the real API server calls. Each program counts its steps."""

import asyncio
import math
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from aiohttp import web

from fournos.sandbox.kubelet import pod_streams
from fournos.sandbox.kubelet.pod_worker import PodWorker
from fournos.sandbox.pod_script import lines_per_second, output
from fournos.sandbox.ports import LOOPBACK
from hearth.objects import Key

# Older ones have been rotated away.
_MOST_STEPS = 10_000
_POLL_SECONDS = 0.1


async def serve(
    port: int, context: ssl.SSLContext, worker_of: Callable[[Key], PodWorker | None], is_dead: Callable[[str], bool]
) -> None:
    async def container_logs(request: web.Request) -> web.StreamResponse:
        path, query = request.match_info, request.query
        key, container = Key(path["namespace"], path["pod"]), path["container"]
        if not (worker := worker_of(key)) or container not in worker.started_at:
            raise web.HTTPBadRequest(text=f'container "{container}" in pod "{key.name}" is waiting to start')
        since = datetime.fromisoformat(query["sinceTime"]).timestamp() if "sinceTime" in query else 0
        since = time.time() - int(query["sinceSeconds"]) if "sinceSeconds" in query else since
        room = int(query.get("limitBytes", 2**63))
        response, most, sent = web.StreamResponse(), int(query.get("tailLines", 2**31)), 0.0
        with suppress(ConnectionError):
            while True:
                while is_dead(worker.pod["spec"]["nodeName"]):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
                if not response.prepared:
                    await response.prepare(request)
                is_over = container in worker.ended_at or worker_of(key) is not worker
                lines = [(at, text) for at, text in written(worker, container, sent, time.time()) if at >= since]
                printed = _printed(lines[max(len(lines) - most, 0) :], "timestamps" in query)[:room]
                await response.write(printed)
                room -= len(printed)
                sent, most = lines[-1][0] if lines else sent, 2**31
                if is_over or not room or query.get("follow") != "true":
                    break
                await asyncio.sleep(_POLL_SECONDS)
        return response

    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", container_logs)
    app.router.add_routes(pod_streams.routes())
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1, max_line_size=2**20)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=context).start()
        await asyncio.Future()
    finally:
        await runner.cleanup()


def written(worker: PodWorker, container: str, after: float, now: float) -> list[tuple[float, str]]:
    """The lines of a container that are later than `after`, each with its time."""
    pod, start, end = worker.pod, worker.started_at[container], worker.ended_at.get(container)
    greeting = f"simulated: {container} of {pod['metadata']['name']} has started on {pod['spec']['nodeName']}"
    lines = [(start, text) for text in (greeting, *output(pod, container))]
    rate = lines_per_second(pod, container)
    last = math.floor(((now if end is None else end) - start) * rate)
    first = max(1, last - _MOST_STEPS, math.floor((after - start) * rate))
    lines += [(start + step / rate, f"simulated: step {step}") for step in range(first, last + 1)]
    for since, until in worker.hangs_of(container):
        lines = [(at, text) for at, text in lines if not since < at < until]
    if end is not None:
        code = worker.states[container]["terminated"]["exitCode"]
        # A follower may have been sent a step just before the end was noticed.
        if crash := worker.crash_of(container):
            lines.append((max(end, after) + 1e-6, crash.line))
        lines.append((max(end, after) + 2e-6, f"simulated: exit code {code}"))
    return [(at, text) for at, text in lines if at > after]


def _printed(lines: list[tuple[float, str]], with_times: bool) -> bytes:
    if with_times:
        lines = [(at, f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%S.%f}000Z {text}") for at, text in lines]
    return "".join(f"{text}\n" for _, text in lines).encode()
