"""The simulated kubelets' endpoints for sessions. Every port names its pod and then echoes, and no command runs."""

from contextlib import suppress

from aiohttp import web

from fournos.apiserver.api import CHANNELS


def routes() -> list[web.RouteDef]:
    return [web.get("/portForward/{namespace}/{pod}", _port_forward), web.route("*", "/exec/{rest:.*}", _exec)]


async def _port_forward(request: web.Request) -> web.WebSocketResponse:
    port, socket = int(request.query["port"]), web.WebSocketResponse(protocols=[CHANNELS])
    with suppress(ConnectionError):
        await socket.prepare(request)
        for channel in (b"\0", b"\1"):
            await socket.send_bytes(channel + port.to_bytes(2, "little"))
        await socket.send_bytes(f"\0simulated: port {port} of {request.match_info['pod']}\n".encode())
        async for message in socket:
            await socket.send_bytes(message.data)
    return socket


async def _exec(_: web.Request) -> web.Response:
    return web.json_response({"kind": "Status", "message": "a simulated pod runs no command"}, status=400)
