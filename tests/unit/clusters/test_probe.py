import asyncio
import time

import httpx
import pytest

from hearth.health.liveness import QuarantineReason
from hearth.health.probe import probe
from hearth.kube.credentials import Credentials, Token

SERVER = "https://127.0.0.1:6443/prefix"


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        (httpx.Response(200), None),
        (httpx.Response(429), "no verdict"),
        (httpx.Response(401), QuarantineReason.UNAUTHORIZED),
        (httpx.Response(500, text="Bearer s3cr3t-t0k3n"), QuarantineReason.NOT_READY),
        (httpx.Response(302, headers={"Location": "/login"}), QuarantineReason.NOT_READY),
        (httpx.ConnectError("refused"), QuarantineReason.UNREACHABLE),
    ],
    ids=["ready", "throttled", "token refused", "server error", "redirect", "connection refused"],
)
async def test_verdicts(respx_mock, answer, verdict):
    route = respx_mock.get(f"{SERVER}/readyz").mock(side_effect=[answer])
    result = await probe(Credentials(SERVER, Token("s3cr3t-t0k3n")), timeout=30)
    assert (result.cause if result else "no verdict") == verdict
    assert route.calls.last.request.headers["Authorization"] == "Bearer s3cr3t-t0k3n"
    assert "s3cr3t" not in str(result)


async def test_a_busy_daemon_does_not_blame_the_cluster():
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    def hold_up_every_turn():
        time.sleep(0.02)
        if not probing.done():
            asyncio.get_running_loop().call_soon(hold_up_every_turn)

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        probing = asyncio.create_task(probe(Credentials(url, Token("t")), timeout=0.03))
        hold_up_every_turn()
        assert (await probing).cause is None
