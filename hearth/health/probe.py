"""One probe of one API server."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from email.utils import parsedate_to_datetime

import httpx

from hearth.health.liveness import ClockReading, Probe, QuarantineReason
from hearth.kube.credentials import Credentials
from hearth.kube.errors import KubeconfigError
from hearth.redaction import redact_text

# More than the turns of the event loop that a probe takes, its TLS handshake included.
TIMEOUT_STEPS = 60


async def probe(credentials: Credentials, timeout: float) -> Probe | None:
    """Ask for /readyz on a fresh connection, so that a stale one cannot vouch for a dead cluster.

    None is no verdict: a server that throttles us is neither dead nor proven ready.
    """
    try:
        await credentials.token.log_in()
        async with _timeout_while_awake(timeout):
            code, clock = await _readyz(credentials)
    except TimeoutError:
        return Probe(QuarantineReason.TIMEOUT, f"The API server did not answer in {timeout:g} s")
    except KubeconfigError as error:
        return Probe(QuarantineReason.KUBECONFIG_INVALID, str(error))
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
        return _connection_failure(error)
    except Exception as error:  # One odd kubeconfig must not stop the probes of the others.
        return Probe(
            QuarantineReason.KUBECONFIG_INVALID, f"No request can be made with this kubeconfig ({type(error).__name__})"
        )
    if code == 200:
        return Probe(clock=clock)
    if code == 429:
        return None
    if code in (401, 403):
        credentials.token.forget()
        return Probe(
            QuarantineReason.UNAUTHORIZED, f"The API server refused the credentials (HTTP {code}); renew the kubeconfig"
        )
    return Probe(QuarantineReason.NOT_READY, f"The API server is not ready: /readyz answered HTTP {code}")


@asynccontextmanager
async def _timeout_while_awake(seconds: float) -> AsyncIterator[None]:
    """Counts in short sleeps. While this process is too busy to read an answer, the server's time stands still."""

    async def count_down() -> None:
        for _ in range(TIMEOUT_STEPS):
            await asyncio.sleep(seconds / TIMEOUT_STEPS)
        timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        counter = asyncio.create_task(count_down())
        try:
            yield
        finally:
            counter.cancel()


async def _readyz(credentials: Credentials) -> tuple[int, ClockReading | None]:
    headers, asked = await credentials.headers(), time.time()
    async with (
        httpx.AsyncClient(
            verify=credentials.ssl_context, proxy=credentials.proxy, timeout=None, trust_env=False
        ) as http,
        http.stream("GET", f"{credentials.server}/readyz", headers=headers) as response,
    ):
        async for _ in response.aiter_raw():  # The answer must also end; its content is not kept.
            pass
        return response.status_code, _clock_reading(response.headers.get("Date", ""), asked, time.time())


def _clock_reading(header: str, asked: float, answered: float) -> ClockReading | None:
    """The server read its clock at some time between the two, and cut it to whole seconds."""
    try:
        theirs = parsedate_to_datetime(header).timestamp()
    except (ValueError, OverflowError):
        return None
    return ClockReading(theirs - answered, theirs + 1 - asked)


def _connection_failure(error: BaseException) -> Probe:
    while (deeper := error.__cause__ or error.__context__) and not isinstance(error, ssl.SSLCertVerificationError):
        error = deeper
    if isinstance(error, ssl.SSLCertVerificationError):
        return Probe(
            QuarantineReason.KUBECONFIG_INVALID,
            f"The API server's certificate is not trusted ({error.verify_message}); "
            "check certificate-authority-data and tls-server-name",
        )
    detail = "connection refused" if isinstance(error, ConnectionRefusedError) else str(error) or "connection closed"
    return Probe(QuarantineReason.UNREACHABLE, f"The API server cannot be reached: {redact_text(detail)[:200]}")
