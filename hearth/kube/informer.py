"""A local copy of one kind of object, kept current by a list and a watch."""

import asyncio
import random
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing, suppress
from typing import TypeVar

import structlog

from hearth.kube.client import PAGE_SIZE, Client
from hearth.kube.decoding import decode
from hearth.kube.errors import Expired, KubeError, Refused, TransientError, Unreachable, error_for
from hearth.objects import Json, Key, Resource, Unreadable

log = structlog.get_logger()
K = TypeVar("K")
T = TypeVar("T")
G = TypeVar("G")

# The server ends each watch after this long. One that is silent for longer is on a connection that has died.
WATCH_SECONDS = 10
# A watch that fails for less time is resumed, because a list would add to the load of a server that is struggling.
# One that was away for longer may have been restored from a backup, which only a list would show.
RESUME_SECONDS = 20


class BaseInformer(Mapping[K, T]):
    """Maps keys to whatever `parse` keeps of each object. One that `parse` refuses is in `unreadable` instead.

    Handlers get the key, the old value and the new one; None stands for absent or unreadable. They run only when
    something that we keep has changed, and must not block.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        parse: Callable[[Json], T],
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
        watch_seconds: float = WATCH_SECONDS,
        max_pause: float = 5,
        page_size: int = PAGE_SIZE,
    ) -> None:
        self.client = client
        self.resource = resource
        self.namespace = namespace
        self.synced = asyncio.Event()
        self.error: KubeError | None = None
        self.unreadable: dict[K, Unreadable] = {}
        self._parse = parse
        self._listed = asyncio.Event()
        self._labels = labels
        self._fields = fields
        self._watch_seconds = watch_seconds
        self._max_pause = max_pause
        self._page_size = page_size
        self._items: dict[K, T] = {}
        self._versions: dict[K, int] = {}
        self._position = 0
        self._failures = 0
        self._handlers: list[Callable[[K, T | None, T | None], None]] = []
        self._state_handlers: list[Callable[[], None]] = []
        self._session: asyncio.Timeout | None = None

    def __getitem__(self, key: K) -> T:
        return self._items[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    @property
    def resource_version(self) -> str:
        """A watch from here on shows all that the copy has not seen yet."""
        return str(self._position)

    def exists(self, key: K) -> bool:
        """Whether the object is there, readable or not."""
        return key in self._versions

    def on_change(self, handler: Callable[[K, T | None, T | None], None], *, replay: bool = False) -> None:
        """With `replay`, the handler first hears of every object that is already here."""
        self._handlers.append(handler)
        for key in list(self._versions) if replay else ():
            handler(key, None, self.get(key))

    def grouped(self, by: Callable[[T], G], on_change: Callable[[G], None]) -> Mapping[G, Mapping[K, T]]:
        """The objects in groups that stay current. `on_change` is told which group has changed."""
        groups: dict[G, dict[K, T]] = {}

        def regroup(key: K, old: T | None, new: T | None) -> None:
            if old is not None:
                del groups[by(old)][key]
                if not groups[by(old)]:
                    del groups[by(old)]
            if new is not None:
                groups.setdefault(by(new), {})[key] = new
            for group in {by(each) for each in (old, new) if each is not None}:
                on_change(group)

        self.on_change(regroup, replay=True)
        return groups

    async def settled(self) -> None:
        """Return once it has listed, or has failed to."""
        if not (self.synced.is_set() or self.error):
            changed = asyncio.Event()
            self._state_handlers.append(changed.set)
            await changed.wait()

    def on_state(self, handler: Callable[[], None]) -> None:
        """Call `handler` when `synced` or `error` changes."""
        self._state_handlers.append(handler)

    def remember(self, obj: Json) -> None:
        """Take in the answer to our own write, so that the next decision does not rest on what came before it."""
        if _version(obj) > self._position:
            self._store(obj)

    async def patch(self, key: K, patch: Json, *, version: str = "", subresource: str | None = None) -> None:
        """Patch one of these objects, if it is still at `version`, and remember the result."""
        if version:
            patch = patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": version}}
        namespace, name = self._locate(key)
        self.remember(await self.client.patch(self.resource, name, namespace, patch, subresource=subresource))

    async def create(self, body: Json) -> None:
        self.remember(await self.client.create(self.resource, body))

    async def refresh(self, key: K) -> None:
        """Read one object from the server, when the copy is behind or its word is not enough."""
        (namespace, name), known = self._locate(key), self._versions.get(key)
        if obj := await self.client.find(self.resource, name, namespace):
            self.remember(obj)
        elif self._versions.get(key) == known:
            self._set(key, None)

    async def refresh_matching(self, labels: str, expected: Iterable[K], *, fields: str = "") -> None:
        """The same for the objects with these labels and fields. `expected` are those that the copy has."""
        known = {key: self._versions.get(key) for key in expected}
        for obj in await self.client.list(self.resource, self.namespace, labels=labels, fields=fields):
            known.pop(self._key(obj), None)
            self.remember(obj)
        for key, version in known.items():
            if self._versions.get(key) == version:
                self._set(key, None)

    async def relist(self, *, join: bool = False) -> None:
        """Return once everything has been listed again. The copy stays in use meanwhile.

        With `join`, a list that is under way will do, so that a stream of callers cannot keep it from ending.
        """
        if self._listed.is_set() or not join:
            self._interrupt()
        await self._listed.wait()

    def restart(self) -> None:
        """Distrust the copy: give up the watch and list again at once."""
        self.synced.clear()
        self._interrupt()

    def catch_up(self) -> None:
        """Distrust the copy until a new watch has brought what it may have missed. Nothing is listed for that."""
        self.synced.clear()
        self._set_state(self.error, always=True)

    def _interrupt(self) -> None:
        self._listed.clear()
        if self._session and not self._session.expired():
            self._session.reschedule(0)

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._session:
                    try:
                        await self._follow()
                    finally:
                        self._session = None

    async def _follow(self) -> None:
        listed = may_only_list = False
        failing_since = time.monotonic()
        while True:
            try:
                if may_only_list:
                    # Before a list, which would make the copy seem sound until its watch is refused again.
                    await self._watch(seconds=1)
                    may_only_list = False
                if not listed:
                    await self._list()
                    listed = True
                elif self.error or not self.synced.is_set():
                    await self._watch(seconds=1)  # The copy is sound again once it has caught up.
                    self.synced.set()
                    self._set_state(None, always=True)
                began = time.monotonic()
                await self._watch(self._watch_seconds)
                self._failures = 0
                if time.monotonic() - began > self._watch_seconds / 2:
                    continue
            except Expired:
                listed = may_only_list = False
            except Exception as error:  # Whatever one server sends must not stop the others' informers.
                failing_since = failing_since if self._failures else time.monotonic()
                self._failures += 1
                may_only_list = isinstance(error, Refused) and (listed or may_only_list)
                listed &= isinstance(error, TransientError) and time.monotonic() - failing_since < RESUME_SECONDS
                if not listed or self._failures > 1:
                    self._report(error)
            await asyncio.sleep(min(0.1 * 2 ** min(self._failures, 10), self._max_pause) * random.uniform(0.5, 1))

    def _report(self, error: Exception) -> None:
        known = error if isinstance(error, KubeError) else KubeError(f"unexpected answer ({type(error).__name__})")
        if str(known) != str(self.error):
            log.warning("watch failed", kind=self.resource.kind, error=str(known), exc_info=known is not error)
        self._set_state(known)

    def _pages(self) -> AsyncIterator[Json]:
        return self.client.pages(
            self.resource, self.namespace, labels=self._labels, fields=self._fields, size=self._page_size
        )

    async def _list(self) -> None:
        listed: dict[K, tuple[int, T | Unreadable]] = {}
        async for page in self._pages():
            position = _version(page)
            listed |= {self._key(obj): self._entry(obj) for obj in page["items"]}
        # What we wrote while the list was under way is newer than the list.
        newer = {key for key, version in self._versions.items() if version > position >= self._position}
        self._position = position
        # All of it is stored before any handler runs, so that none sees half a list.
        changes = [(key, self._put(key, listed.get(key))) for key in self._versions | listed if key not in newer]
        self.synced.set()
        self._listed.set()
        for key, old in changes:
            self._notify(key, old)
        self._set_state(None, always=True)

    async def _watch(self, seconds: float) -> None:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "labelSelector": self._labels,
            "fieldSelector": self._fields,
            "resourceVersion": self._position,
            "timeoutSeconds": max(1, round(seconds)),
        }
        lines, patience = self.client.lines(self.resource.path(self.namespace), query), seconds + 3
        try:
            async with asyncio.timeout(patience) as silence, aclosing(lines):
                async for line in lines:
                    if not line.endswith(b"\n"):
                        raise Unreachable("the watch broke off in the middle of an event")
                    event = decode(line)
                    self._take(event["type"], event["object"])
                    self._failures = 0
                    if not silence.expired():
                        silence.reschedule(asyncio.get_running_loop().time() + patience)
                    await asyncio.sleep(0)  # A burst of events must not starve the probes.
        except TimeoutError:
            self.client.reconnect()  # The other connections have most likely died with this one.
            raise Unreachable(f"the watch of {self.resource.plural} has gone silent") from None

    def _take(self, change: str, obj: Json) -> None:
        if change == "ERROR":
            raise error_for(obj.get("code", 500), obj.get("reason", ""), obj.get("message", ""))
        self._position = _version(obj)
        if change == "DELETED":
            key = self._key(obj)
            if self._versions.get(key, 0) <= self._position:
                self._set(key, None)
        elif change != "BOOKMARK":
            self._store(obj)

    def _store(self, obj: Json) -> None:
        key = self._key(obj)
        if self._versions.get(key, 0) < _version(obj):
            self._set(key, self._entry(obj))

    def _entry(self, obj: Json) -> tuple[int, T | Unreadable]:
        obj["metadata"].pop("managedFields", None)
        try:
            return _version(obj), self._parse(obj)
        except Exception as error:  # One bad object never stops the others.
            return _version(obj), Unreadable.of(obj, error)

    def _set(self, key: K, entry: tuple[int, T | Unreadable] | None) -> None:
        self._notify(key, self._put(key, entry))

    def _put(self, key: K, entry: tuple[int, T | Unreadable] | None) -> T | Unreadable | None:
        """Returns what was there."""
        old = self._items.get(key, self.unreadable.pop(key, None))
        if entry is None or isinstance(entry[1], Unreadable):
            self._items.pop(key, None)
        if entry is None:
            self._versions.pop(key, None)
        else:
            self._versions[key], value = entry
            if isinstance(value, Unreadable):
                self.unreadable[key] = value
            else:
                self._items[key] = value
        return old

    def _notify(self, key: K, old: T | Unreadable | None) -> None:
        new = self._items.get(key, self.unreadable.get(key))
        if old == new:
            return
        if isinstance(new, Unreadable):
            log.error("unreadable object", kind=self.resource.kind, name=str(key), error=new.reason)
        for handler in self._handlers:
            handler(key, None if isinstance(old, Unreadable) else old, self._items.get(key))

    @abstractmethod
    def _key(self, obj: Json) -> K: ...

    @abstractmethod
    def _locate(self, key: K) -> Key: ...

    def _set_state(self, error: KubeError | None, *, always: bool = False) -> None:
        changed = str(error) != str(self.error)
        self.error = error
        if changed or always:
            for handler in self._state_handlers:
                handler()


class Informer(BaseInformer[Key, T]):
    """Keyed by namespace and name."""

    def _key(self, obj: Json) -> Key:
        return Key(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])

    def _locate(self, key: Key) -> Key:
        return key


class NameInformer(BaseInformer[str, T]):
    """For what has one name in the whole fleet: objects without a namespace, clusters and their Secrets."""

    def _key(self, obj: Json) -> str:
        return str(obj["metadata"]["name"])

    def _locate(self, key: str) -> Key:
        return Key(self.namespace or "", key)


class BulkInformer(NameInformer[T]):
    """For tens of thousands of objects that are only counted. It is keyed by UID.

    Handlers see a list page by page, because to swap it in at once would hold up the event loop.
    """

    is_listing = False

    async def _list(self) -> None:
        gone, self.is_listing = set(self._versions), True
        try:
            async for page in self._pages():
                self._position = _version(page)
                for obj in page["items"]:
                    gone.discard(self._key(obj))
                    self._store(obj)
            for key in gone:
                self._set(key, None)
        finally:
            self.is_listing = False
        self.synced.set()
        self._listed.set()
        self._set_state(None, always=True)

    def _key(self, obj: Json) -> str:
        return str(obj["metadata"]["uid"])


def _version(obj: Json) -> int:
    # Within one resource, resourceVersions are increasing integers.
    return int(obj["metadata"]["resourceVersion"])
