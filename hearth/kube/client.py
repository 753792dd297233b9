"""A Kubernetes client over plain dicts: every request has a deadline, typed errors and bounded retries."""

import asyncio
import json
import os
import random
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from io import BytesIO
from typing import Self, TypeVar
from urllib.parse import urlencode

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt, stop_before_delay

from hearth.kube.credentials import Credentials
from hearth.kube.decoding import decode
from hearth.kube.errors import KubeError, NotFound, Throttled, TransientError, Unauthorized, Unreachable, error_for
from hearth.objects import Json, Resource, dig

T = TypeVar("T")

PAGE_SIZE = 500
CONNECTIONS = 100
# Far above any object: etcd stores 1.5 MiB, and escaping can make that six times as long.
MAX_LINE_BYTES = 64 * 2**20
FIELD_MANAGER = "fournos"
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class Client:
    def __init__(
        self,
        credentials: Credentials,
        *,
        timeout: float = 10,
        attempts: int = 4,
        watches: int = 0,
        buffer: int = 2 * 2**20,
        on_error: Callable[[KubeError], None] = lambda error: None,
    ) -> None:
        """Each watch keeps a connection. `watches` adds that many, so that none is taken from the requests.

        `buffer` bounds what a stream that is not being read may pile up here.
        """
        self._buffer = buffer
        self.credentials = credentials
        self._watches = watches
        self._timeout = timeout
        self._attempts = attempts
        self._on_error = on_error
        self._session: aiohttp.ClientSession | None = None
        self._certificate = b""
        self._closed = False
        self._streams: set[aiohttp.StreamReader] = set()
        self._closing: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._closed = True
        self.reconnect()
        await asyncio.gather(*self._closing)

    def reconnect(self) -> None:
        """Drop every connection. Requests and watches in flight fail, and are tried again on new ones."""
        if session := self._session:
            self._session = None
            # Closing a connection does not wake its reader, which would take the silence for another dead link.
            for stream in self._streams:
                stream.set_exception(aiohttp.ServerDisconnectedError())
            task = asyncio.create_task(session.close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def get(self, resource: Resource, name: str, namespace: str | None = None) -> Json:
        return await self.request("GET", resource.path(namespace, name))

    async def find(self, resource: Resource, name: str, namespace: str | None = None) -> Json | None:
        with suppress(NotFound):
            return await self.get(resource, name, namespace)
        return None

    async def served(self, api_version: str) -> set[str]:
        """The names of a group's resources and subresources."""
        with suppress(NotFound):
            return {each["name"] for each in (await self.request("GET", f"/apis/{api_version}"))["resources"]}
        return set()

    async def pages(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
        size: int = PAGE_SIZE,
        cached: bool = False,
    ) -> AsyncIterator[Json]:
        """`cached` takes the server's cache, which may lag. A live list can cost a scan of the namespace in etcd."""
        query = {"limit": size, "labelSelector": labels, "fieldSelector": fields, "resourceVersion": "0" * cached}
        while True:
            page = await self.request("GET", resource.path(namespace), query=query)
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def list(
        self, resource: Resource, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> list[Json]:
        pages = self.pages(resource, namespace, labels=labels, fields=fields)
        return [item async for page in pages for item in page["items"]]

    async def list_metadata(self, resource: Resource, namespace: str, *, labels: str) -> Sequence[Json]:
        """Only each object's `metadata`, for objects that are large."""
        page = await self.request("GET", resource.path(namespace), query={"labelSelector": labels}, accept=_METADATA)
        return [item["metadata"] for item in page["items"] or ()]

    async def create(
        self, resource: Resource, body: Json, *, dry_run: bool = False, strict: bool = False, retry: bool = True
    ) -> Json:
        """`strict` refuses a misspelt field, which the server would otherwise drop."""
        query = {"dryRun": "All" if dry_run else "", "fieldValidation": "Strict" if strict else ""}
        path = resource.path(body.get("metadata", {}).get("namespace"))
        return await self.request("POST", path, _typed(resource, body), query=query, retry=retry)

    async def patch(
        self, resource: Resource, name: str, namespace: str | None, patch: Json, *, subresource: str | None = None
    ) -> Json:
        """A merge patch. A `metadata.resourceVersion` in it makes the write conditional."""
        path = resource.path(namespace, name, subresource)
        return await self.request("PATCH", path, patch, content_type="application/merge-patch+json")

    async def overwrite(self, resource: Resource, name: str, namespace: str | None, values: Json) -> Json:
        """Sets these JSON pointers to whole values, nulls included, with only the right to patch. One try only."""
        steps = [{"op": "add", "path": pointer, "value": value} for pointer, value in values.items()]
        path = resource.path(namespace, name)
        return await self.request("PATCH", path, steps, content_type="application/json-patch+json", retry=False)

    async def apply(self, resource: Resource, body: Json) -> Json:
        """Create or update by server-side apply."""
        path = resource.path(body["metadata"].get("namespace"), body["metadata"]["name"])
        return await self.request(
            "PATCH", path, _typed(resource, body), query={"force": "true"}, content_type="application/apply-patch+yaml"
        )

    async def delete(
        self,
        resource: Resource,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
        version: str | None = None,
        grace_seconds: int | None = None,
        propagation: str = "Background",
    ) -> None:
        """Delete the object if it exists. Raises Conflict if it does not have this `uid` or `version`."""
        options = {
            "propagationPolicy": propagation,
            "preconditions": {"uid": uid, "resourceVersion": version},
            "gracePeriodSeconds": grace_seconds,
        }
        with suppress(NotFound):
            await self.request("DELETE", resource.path(namespace, name), options)

    async def delete_all(self, resource: Resource, namespace: str, *, labels: str = "") -> None:
        await self.request("DELETE", resource.path(namespace), query={"labelSelector": labels})

    async def request(
        self,
        method: str,
        path: str,
        body: Json | Sequence[Json] | None = None,
        *,
        query: Json | None = None,
        content_type: str = "application/json",
        accept: str = "*/*",
        retry: bool = True,
    ) -> Json:
        async def once() -> Json:
            await self.credentials.token.log_in()
            with self._translating(self._timeout):
                async with asyncio.timeout(self._timeout):
                    async with await self._open(method, path, query, body, content_type, accept) as response:
                        result: Json = decode(await response.read())
                        return result

        return await AsyncRetrying(
            retry=retry_if_exception_type(TransientError),
            stop=stop_after_attempt(self._attempts if retry else 1) | stop_before_delay(2 * self._timeout),
            wait=_pause,
            reraise=True,
        )(once)

    async def lines(self, path: str, query: Json, *, idle: float | None = None) -> AsyncGenerator[bytes]:
        """A streamed response, line by line. `idle` bounds each silence. An endless line comes in pieces."""
        pending = bytearray()
        async with self.stream(path, query, idle=idle) as chunks:
            async for chunk in chunks:
                for piece in BytesIO(chunk):
                    pending += piece
                    if piece.endswith(b"\n") or len(pending) >= MAX_LINE_BYTES:
                        yield bytes(pending)
                        pending.clear()
        if pending:
            yield bytes(pending)

    @asynccontextmanager
    async def stream(self, path: str, query: Json, *, idle: float | None = None) -> AsyncIterator[AsyncIterator[bytes]]:
        """Is entered once the server has answered, and gives the body as it comes."""
        await self.credentials.token.log_in()
        with self._translating(self._timeout):
            async with asyncio.timeout(self._timeout):
                response = await self._open("GET", path, query)
        self._streams.add(response.content)
        try:
            async with response, aclosing(self._chunks(response.content, idle)) as chunks:
                yield chunks
        finally:
            self._streams.discard(response.content)

    @asynccontextmanager
    async def websocket(self, path: str, query: Json, protocol: str) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """Is entered once the server has upgraded. A list in `query` repeats its key. The reader answers pings."""
        url = self._url(path, query)

        async def send() -> aiohttp.ClientWebSocketResponse:
            headers = await self.credentials.headers() | {"User-Agent": FIELD_MANAGER}
            # A session for this handshake alone, as only its hook gets to read the body of a refusal.
            async with aiohttp.ClientSession(
                connector=self._connected().connector,
                connector_owner=False,
                raise_for_status=_raise_unless_upgraded,
            ) as session:
                return await session.ws_connect(
                    url,
                    protocols=[protocol],
                    autoping=False,
                    headers=headers,
                    proxy=self.credentials.proxy,
                    server_hostname=self.credentials.server_name or None,
                )

        await self.credentials.token.log_in()
        with self._translating(self._timeout):
            async with asyncio.timeout(self._timeout):
                socket = await self._with_valid_token(send)
        try:
            yield socket
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(socket.close(), self._timeout)

    async def _chunks(self, content: aiohttp.StreamReader, idle: float | None) -> AsyncGenerator[bytes]:
        while True:
            with self._translating(idle):
                async with asyncio.timeout(idle):
                    chunk = await content.readany()
            if not chunk:
                return
            yield chunk

    async def _open(
        self,
        method: str,
        path: str,
        query: Json | None,
        body: Json | Sequence[Json] | None = None,
        content_type: str = "application/json",
        accept: str = "*/*",
    ) -> aiohttp.ClientResponse:
        url = self._url(path, (query or {}) | {"fieldManager": FIELD_MANAGER if method == "PATCH" else ""})

        async def send() -> aiohttp.ClientResponse:
            own = {"Content-Type": content_type, "Accept": accept, "User-Agent": FIELD_MANAGER}
            headers = await self.credentials.headers() | own
            response = await self._connected().request(
                method,
                url,
                headers=headers,
                json=body,
                proxy=self.credentials.proxy,
                server_hostname=self.credentials.server_name or None,
            )
            if response.status < 300:
                return response
            async with response:
                raise _error(response, await response.read())

        return await self._with_valid_token(send)

    def _url(self, path: str, query: Json) -> str:
        stated = urlencode({key: value for key, value in query.items() if value}, doseq=True)
        return self.credentials.server + path + (stated and f"?{stated}")

    async def _with_valid_token(self, send: Callable[[], Awaitable[T]]) -> T:
        try:
            return await send()
        except Unauthorized:
            if not self.credentials.token.forget():
                raise
            return await send()

    def _connected(self) -> aiohttp.ClientSession:
        if self._closed:
            raise Unreachable(f"the connection to {self.credentials.server} was closed")
        if self._certificate != self.credentials.client_pem:
            self._certificate = self.credentials.client_pem
            self.reconnect()
        if self._session is None:
            connector = aiohttp.TCPConnector(limit=CONNECTIONS + self._watches, ssl=self.credentials.new_ssl_context())
            # The deadlines are our own.
            self._session = aiohttp.ClientSession(
                connector=connector, read_bufsize=self._buffer, timeout=aiohttp.ClientTimeout()
            )
        return self._session

    @contextmanager
    def _translating(self, deadline: float | None) -> Iterator[None]:
        try:
            try:
                yield
            except TimeoutError:
                raise Unreachable(f"no answer from {self.credentials.server} in {deadline} s") from None
            # aiohttp raises RuntimeError at a reader whose connection we have closed.
            except (aiohttp.ClientPayloadError, aiohttp.ServerDisconnectedError, RuntimeError):
                raise Unreachable(f"the connection to {self.credentials.server} was lost") from None
            except (json.JSONDecodeError, UnicodeDecodeError, aiohttp.WSServerHandshakeError):
                raise Unreachable(f"{self.credentials.server} does not answer as a Kubernetes API server") from None
            except aiohttp.ClientHttpProxyError as error:  # Its text holds the proxy's password.
                raise Unreachable(f"the proxy answered HTTP {error.status} for {self.credentials.server}") from None
            except (aiohttp.ClientError, OSError) as error:
                raise Unreachable(f"cannot reach {self.credentials.server}: {_cause(error)}") from None
        except KubeError as error:
            self._on_error(error)
            raise


def _cause(error: Exception) -> str:
    """`connection refused`, and not `[Errno 111] Connect call failed ('10.0.0.1', 6443)`."""
    cause = getattr(error, "os_error", None) or error
    if not isinstance(cause, OSError) or isinstance(cause, ssl.SSLError) or not cause.errno:
        return str(cause)
    return (os.strerror(cause.errno) if cause.errno > 0 else str(cause.strerror)).lower()


async def _raise_unless_upgraded(response: aiohttp.ClientResponse) -> None:
    if response.status != 101:
        async with response:
            raise _error(response, await response.read())


def _typed(resource: Resource, body: Json) -> Json:
    return {"apiVersion": resource.api_version, "kind": resource.kind} | body


def _error(response: aiohttp.ClientResponse, content: bytes) -> KubeError:
    # Only a Status is quoted: a proxy's error page may echo the request's headers.
    status = decode(content) if response.content_type == "application/json" else {}
    message = dig(status, "message") or f"HTTP {response.status} {response.reason}"
    return error_for(response.status, dig(status, "reason"), message, response.headers.get("Retry-After", ""))


def _pause(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    backoff: float = random.uniform(0.05, 0.1) * 2**state.attempt_number
    return max(backoff, error.retry_after if isinstance(error, Throttled) else 0)
