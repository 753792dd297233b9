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
