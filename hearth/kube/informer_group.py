"""One kind of object in several namespaces, for a reader that has rights in those namespaces only."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TypeVar

from hearth.kube.client import Client
from hearth.kube.informer import Informer
from hearth.objects import Json, Key, Resource, Unreadable

T = TypeVar("T")


class InformerGroup(Mapping[Key, T]):
    """Reads like one informer. Each namespace has its own, so one that cannot be listed holds up no other."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        parse: Callable[[Json], T],
        namespaces: Sequence[str],
        *,
        labels: str = "",
    ) -> None:
        self.client = client
        self.resource = resource
        self.main_namespace = namespaces[0]
        self.by_namespace = {each: Informer(client, resource, parse, each, labels=labels) for each in namespaces}

    def __getitem__(self, key: Key) -> T:
        return self.by_namespace[key.namespace][key]

    def __iter__(self) -> Iterator[Key]:
        return chain.from_iterable(self.by_namespace.values())

    def __len__(self) -> int:
        return sum(map(len, self.by_namespace.values()))

    @property
    def unreadable(self) -> Mapping[Key, Unreadable]:
        return ChainMap(*(each.unreadable for each in self.by_namespace.values() if each.unreadable))

    def is_listed(self, namespace: str) -> bool:
        """Until it is, an object's absence from here says nothing."""
        return namespace in self.by_namespace and self.by_namespace[namespace].synced.is_set()

    def exists(self, key: Key) -> bool:
        return self.by_namespace[key.namespace].exists(key)

    def on_change(self, handler: Callable[[Key, T | None, T | None], None], *, replay: bool = False) -> None:
        for informer in self.by_namespace.values():
            informer.on_change(handler, replay=replay)

    async def patch(self, key: Key, patch: Json, *, version: str = "", subresource: str | None = None) -> None:
        await self.by_namespace[key.namespace].patch(key, patch, version=version, subresource=subresource)

    async def create(self, body: Json) -> None:
        await self.by_namespace[body["metadata"]["namespace"]].create(body)

    async def refresh(self, key: Key) -> None:
        await self.by_namespace[key.namespace].refresh(key)
