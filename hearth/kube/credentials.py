"""How to reach one API server and prove who we are, with tokens that follow their source."""

import asyncio
import json
import os
import ssl
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from hearth.kube.errors import KubeconfigError
from hearth.objects import Json


class Token:
    """A bearer token that never changes."""

    # A plugin may supply a client certificate beside its token, or instead of one.
    certificate_and_key = b""

    def __init__(self, value: str = "") -> None:
        self._value = value

    async def get(self) -> str:
        return self._value

    async def log_in(self) -> None:
        """Wait for a person who may have to answer a prompt. No request's deadline applies to that."""

    def forget(self) -> bool:
        """Drop a token that the server refused. True when asking again may give another."""
        return False


class RenewedToken(Token):
    def __init__(self) -> None:
        super().__init__()
        self._good_until = 0.0
        self._renewal: asyncio.Task[None] | None = None

    async def get(self) -> str:
        if time.time() >= self._good_until:
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
            # A plugin that is slower than one probe's deadline still finishes, in time for the next.
            await asyncio.shield(self._renewal)
        return self._value

    def forget(self) -> bool:
        self._good_until = 0
        return True

    async def _renew(self) -> None:
        raise NotImplementedError


class FileToken(RenewedToken):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    async def _renew(self) -> None:
        try:
            self._value = self._path.read_text().strip()
        except OSError as error:
            raise KubeconfigError(f"cannot read the token file {self._path}: {error.strerror}") from None
        self._good_until = time.time() + 10


@dataclass(frozen=True)
class Plugin:
    """The `exec` section of a kubeconfig."""

    api_version: str
    argv: list[str]
    env: dict[str, str]
    may_prompt: bool = True
    # What `provideClusterInfo` passes on.
    cluster: Json | None = None


class PluginToken(RenewedToken):
    """What an `exec` plugin returns. The library's runner has no deadline and puts the plugin's output in errors.

    With `attended`, a person is there: the plugin gets their terminal, and as long as they need.
    """

    def __init__(self, plugin: Plugin, *, attended: bool) -> None:
        super().__init__()
        self._plugin = plugin
        self._attended = attended
        self._name = f"the exec plugin {plugin.argv[0]}"

    async def log_in(self) -> None:
        if self._attended:
            await self.get()

    async def _renew(self) -> None:
        try:
            status: Json = json.loads(await self._run())["status"]
            has_pair = "clientCertificateData" in status
            pair = status["clientCertificateData"] + "\n" + status["clientKeyData"] if has_pair else ""
            self._value = status.get("token", "") if has_pair else status["token"]
            self.certificate_and_key = pair.encode()
            expiry = status.get("expirationTimestamp")
            self._good_until = datetime.fromisoformat(expiry).timestamp() - 30 if expiry else float("inf")
        except (ValueError, KeyError, TypeError):
            raise KubeconfigError(f"{self._name} printed no ExecCredential with a token or a certificate") from None

    async def _run(self) -> bytes:
        plugin, null = self._plugin, asyncio.subprocess.DEVNULL
        interactive = self._attended and plugin.may_prompt and sys.stdin.isatty()
        spec = {"interactive": interactive} | ({"cluster": plugin.cluster} if plugin.cluster else {})
        request = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}, default=str)
        try:
            process = await asyncio.create_subprocess_exec(
                *plugin.argv,
                env=os.environ | plugin.env | {"KUBERNETES_EXEC_INFO": request},
                stdin=None if interactive else null,
                stdout=asyncio.subprocess.PIPE,
                stderr=None if self._attended else null,
            )
        except OSError as error:
            raise KubeconfigError(f"cannot run {self._name}: {error.strerror}") from None
        try:
            async with asyncio.timeout(None if self._attended else 30):
                output, _ = await process.communicate()
        except TimeoutError:
            raise KubeconfigError(f"{self._name} did not finish in 30 s") from None
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        if process.returncode:
            raise KubeconfigError(f"{self._name} exited with code {process.returncode}")
        return output


@dataclass(frozen=True)
class Credentials:
    server: str
    token: Token = field(default_factory=Token, repr=False)
    ca: bytes = field(default=b"", repr=False)
    certificate_and_key: bytes = field(default=b"", repr=False)
    insecure: bool = False
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    namespace: str | None = None
    _contexts: dict[bytes, ssl.SSLContext] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def client_pem(self) -> bytes:
        """The client certificate and its key. A plugin's is known once `headers` has been called."""
        return self.certificate_and_key or self.token.certificate_and_key

    async def headers(self) -> dict[str, str]:
        token = await self.token.get()
        return {"Authorization": f"Bearer {token}"} if token else {}

    @property
    def ssl_context(self) -> ssl.SSLContext:
        """The probes', which make a new connection each time."""
        if self.client_pem not in self._contexts:
            self._contexts.clear()
            self._contexts[self.client_pem] = context = self.new_ssl_context()
            if self.server_name:
                _insist_on_name(context, self.server_name)
        return self._contexts[self.client_pem]

    def new_ssl_context(self) -> ssl.SSLContext:
        # OpenSSL reads only paths.
        with tempfile.NamedTemporaryFile(buffering=0) as ca, tempfile.NamedTemporaryFile(buffering=0) as client:
            ca.write(self.ca)
            client.write(self.client_pem)
            try:
                context = ssl.create_default_context(cafile=ca.name if self.ca else None)
            except ssl.SSLError:
                raise KubeconfigError("certificate-authority-data is not a PEM certificate") from None
            try:
                if self.client_pem:
                    context.load_cert_chain(client.name, password="")
            except ssl.SSLError:
                self.token.forget()
                inline, supplied = "client-certificate-data and client-key-data", "the plugin's certificate and key"
                pair = inline if self.certificate_and_key else supplied
                raise KubeconfigError(f"{pair} are not a matching, unencrypted PEM pair") from None
        # Many clusters' own CAs lack the extensions that Python 3.13 began to insist on.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


def _insist_on_name(context: ssl.SSLContext, name: str) -> None:
    """httpx has an option for this, but ignores it behind a proxy."""
    wrap = context.wrap_bio

    def wrap_bio(incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *_: object, **__: object) -> ssl.SSLObject:
        return wrap(incoming, outgoing, server_hostname=name)

    context.wrap_bio = wrap_bio  # type: ignore[method-assign]
