"""A local copy of one kind of object, kept current by a list and a watch."""

import asyncio
import json
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing, suppress
from typing import Generic, TypeVar

import structlog

from hearth.kube.client import Client
from hearth.kube.errors import Expired, KubeError, Unreachable, error_for
from hearth.objects import Json, Resource

log = structlog.get_logger()
T = TypeVar("T")


class Informer(Mapping[str, T], Generic[T]):
    """Maps names to whatever `parse` keeps of each object. Across namespaces, a key is `namespace/name`.

    Handlers get the key, the old value and the new one; None stands for absent. They run only when the parsed
    value has changed, and must not block.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        parse: Callable[[Json], T],
        namespace: str | None = None,
        *,
        labels: str = "",
        watch_seconds: float = 60,
        max_pause: float = 5,
    ) -> None:
        self.client = client
        self.resource = resource
        self.namespace = namespace
        self.synced = asyncio.Event()
        self.error: KubeError | None = None
        self._parse = parse
        self._labels = labels
        self._watch_seconds = watch_seconds
        self._max_pause = max_pause
        self._items: dict[str, tuple[int, T]] = {}
        self._position = 0
        self._failures = 0
        self._handlers: list[Callable[[str, T | None, T | None], None]] = []
        self._state_handlers: list[Callable[[], None]] = []
        self._session: asyncio.Timeout | None = None

    def __getitem__(self, key: str) -> T:
        return self._items[key][1]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def on_change(self, handler: Callable[[str, T | None, T | None], None], *, replay: bool = False) -> None:
        """With `replay`, the handler first hears of every object that is already here."""
        self._handlers.append(handler)
        for key in list(self._items) if replay else ():
            handler(key, None, self[key])

    def grouped(self, by: Callable[[T], str], on_change: Callable[[str], None]) -> Mapping[str, Mapping[str, T]]:
        """The objects in groups that stay current. `on_change` is told which group has changed."""
        groups: dict[str, dict[str, T]] = {}

        def regroup(key: str, old: T | None, new: T | None) -> None:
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

    def on_state(self, handler: Callable[[], None]) -> None:
        """Call `handler` when `synced` or `error` changes."""
        self._state_handlers.append(handler)

    def remember(self, obj: Json) -> None:
        """Take in the answer to our own write, so that the next decision does not rest on what came before it."""
        if _version(obj) > self._position:
            self._store(obj)

    async def patch(self, name: str, patch: Json, *, version: str = "", subresource: str | None = None) -> None:
        """Patch one of these objects, if it is still at `version`, and remember the result."""
        if version:
            patch = patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": version}}
        self.remember(await self.client.patch(self.resource, name, self.namespace, patch, subresource=subresource))

    async def create(self, body: Json) -> None:
        self.remember(await self.client.create(self.resource, body))

    async def refresh(self, name: str) -> None:
        """Read one object afresh, when a conflict has shown that the copy is behind."""
        known = self._items.get(name)
        if obj := await self.client.find(self.resource, name, self.namespace):
            self.remember(obj)
        elif known and self._items.get(name) is known:
            self._drop(name)

    def restart(self) -> None:
        """Distrust the copy: give up the watch and list again at once."""
        self.synced.clear()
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
        listed = False
        while True:
            try:
                if not listed:
                    await self._list()
                    listed = True
                await self._watch()
                self._failures = 0
            except Expired:
                listed = False
            except Exception as error:  # Whatever one server sends must not stop the others' informers.
                self._failures += 1
                # A watch that breaks once is resumed. After anything worse, only a list can be trusted.
                listed = listed and isinstance(error, Unreachable) and self._failures == 1
                if not listed:
                    self._report(error)
            await asyncio.sleep(min(0.1 * 2 ** min(self._failures, 10), self._max_pause) * random.uniform(0.5, 1))

    def _report(self, error: Exception) -> None:
        known = error if isinstance(error, KubeError) else KubeError(f"unexpected answer ({type(error).__name__})")
        if str(known) != str(self.error):
            log.warning("watch failed", kind=self.resource.kind, error=str(known), exc_info=known is not error)
        self._set_state(known)

    async def _list(self) -> None:
        items: dict[str, tuple[int, T]] = {}
        async for page in self.client.pages(self.resource, self.namespace, labels=self._labels):
            position = _version(page)
            for obj in page["items"]:
                if entry := self._entry(obj):
                    items[self._key(obj)] = entry
        # What we wrote while the list was under way is newer than the list.
        items |= {key: entry for key, entry in self._items.items() if entry[0] > position >= self._position}
        before, self._items, self._position = self._items, items, position
        self.synced.set()
        for key in before | items:
            self._notify(key, before.get(key), items.get(key))
        self._set_state(None, always=True)

    async def _watch(self) -> None:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "labelSelector": self._labels,
            "resourceVersion": self._position,
            "timeoutSeconds": max(1, round(self._watch_seconds)),
        }
        path = self.resource.path(self.namespace)
        async with aclosing(self.client.lines(path, query, idle=1.25 * self._watch_seconds)) as lines:
            async for line in lines:
                if not line.endswith(b"\n"):
                    raise Unreachable("the watch broke off in the middle of an event")
                event = json.loads(line)
                self._take(event["type"], event["object"])
                self._failures = 0
                await asyncio.sleep(0)  # A burst of events must not starve the probes.

    def _take(self, change: str, obj: Json) -> None:
        if change == "ERROR":
            raise error_for(obj.get("code", 500), obj.get("reason", ""), obj.get("message", ""))
        self._position = _version(obj)
        if change == "DELETED":
            key = self._key(obj)
            if key in self._items and self._items[key][0] <= self._position:
                self._drop(key)
        elif change != "BOOKMARK":
            self._store(obj)

    def _store(self, obj: Json) -> None:
        key = self._key(obj)
        old = self._items.get(key)
        if (old is None or old[0] < _version(obj)) and (entry := self._entry(obj)):
            self._items[key] = entry
            self._notify(key, old, entry)

    def _drop(self, key: str) -> None:
        self._notify(key, self._items.pop(key), None)

    def _entry(self, obj: Json) -> tuple[int, T] | None:
        obj["metadata"].pop("managedFields", None)
        try:
            return _version(obj), self._parse(obj)
        except (ValueError, KeyError, TypeError, ArithmeticError) as error:
            log.error("unreadable object", kind=self.resource.kind, name=self._key(obj), error=type(error).__name__)
            return None

    def _key(self, obj: Json) -> str:
        meta = obj["metadata"]
        return f"{meta['namespace']}/{meta['name']}" if not self.namespace and "namespace" in meta else meta["name"]

    def _notify(self, key: str, before: tuple[int, T] | None, after: tuple[int, T] | None) -> None:
        old, new = before[1] if before else None, after[1] if after else None
        if old != new:
            for handler in self._handlers:
                handler(key, old, new)

    def _set_state(self, error: KubeError | None, *, always: bool = False) -> None:
        changed = str(error) != str(self.error)
        self.error = error
        if changed or always:
            for handler in self._state_handlers:
                handler()


def _version(obj: Json) -> int:
    # Within one resource, resourceVersions are increasing integers.
    return int(obj["metadata"]["resourceVersion"])
