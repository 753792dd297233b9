"""What the pods from outside our queue take of one cluster's nodes."""

import asyncio
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from hearth.inventory.requests import pod_requests
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import Expired, KubeError, Refused
from hearth.kube.informer import NameInformer
from hearth.kube.resources import PODS
from hearth.objects import Json

Requests = tuple[tuple[str, float], ...]

# Small pages keep each turn of the event loop short.
PODS_PER_PAGE = 100
BOUND_AND_UNFINISHED = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
# A refused list costs nothing. Before a refused watch comes a list of every pod.
SECONDS_AFTER_REFUSED_LIST = 30
SECONDS_AFTER_REFUSED_WATCH = 600


class PodUse(NamedTuple):
    """All that is kept of somebody else's pod."""

    node: str
    requests: Requests


class OutsidePods(NameInformer[PodUse]):
    def __init__(
        self,
        credentials: Credentials,
        labels: str,
        on_use_change: Callable[[], None],
        on_refusal_change: Callable[[], None],
    ) -> None:
        super().__init__(
            Client(credentials, attempts=2),
            PODS,
            self._read,
            labels=labels,
            fields=BOUND_AND_UNFINISHED,
            page_size=PODS_PER_PAGE,
            max_pause=30,
        )
        # Both are unset until the cluster has answered a watch, or refused.
        self.watched = False
        self.refusal: KubeError | None = None
        self._on_use_change = on_use_change
        self._on_refusal_change = on_refusal_change
        self._held_once: Callable[[Requests], Requests] = lru_cache(4096)(lambda requests: requests)
        # A sum is made afresh from its node's pods, because adding and subtracting fractions would drift.
        self._on_node: dict[str, list[Requests]] = defaultdict(list)
        self._outdated: set[str] = set()
        self._use: dict[str, dict[str, float]] = {}
        self._is_listing = False
        self._has_news = False
        # Until the first list has ended, in whatever way, a node that seems free may be full.
        self.is_settled = False
        self.on_change(self._pod_changed)

    @property
    def use(self) -> Mapping[str, Mapping[str, float]]:
        """By node. A list that no watch keeps current would do more harm than none."""
        return {} if self.refusal else self._use

    async def run(self) -> None:
        async with self.client:
            await super().run()

    async def _list(self) -> None:
        try:
            await self._list_page_by_page()
        except Refused as error:
            await self._try_later(error, SECONDS_AFTER_REFUSED_LIST)

    async def _list_page_by_page(self) -> None:
        """To swap in 50,000 pods at once, as other informers do, would hold up the probes."""
        gone, self._is_listing = set(self._versions), True
        try:
            async for page in self._pages():
                self._position = int(page["metadata"]["resourceVersion"])
                for pod in page["items"]:
                    gone.discard(self._key(pod))
                    self._store(pod)
            for key in gone:
                self._set(key, None)
        finally:
            self._has_news |= not self.is_settled
            self._is_listing, self.is_settled = False, True
            self._add_up()
        self._set_state(None)

    async def _watch(self) -> None:
        try:
            await super()._watch()
        except Refused as error:
            await self._try_later(error, SECONDS_AFTER_REFUSED_WATCH)
        self._set_refusal(None)

    def _take(self, change: str, obj: Json) -> None:
        super()._take(change, obj)
        self._set_refusal(None)

    async def _try_later(self, refusal: KubeError, seconds: float) -> None:
        self._set_refusal(refusal)
        await asyncio.sleep(seconds)
        raise Expired("the next list is due")

    def _set_refusal(self, refusal: KubeError | None) -> None:
        was_watched, before = self.watched, self.refusal
        self.watched, self.refusal = refusal is None, refusal
        if (was_watched, str(before)) != (self.watched, str(refusal)):
            self._on_refusal_change()
        if (before is None) != (refusal is None):
            self._has_news = bool(self._use)
            self._tell()

    def _key(self, obj: Json) -> str:
        return str(obj["metadata"]["uid"])

    def _read(self, pod: Json) -> PodUse:
        requests = tuple(sorted(pod_requests(pod["spec"]).items()))
        return PodUse(sys.intern(pod["spec"]["nodeName"]), self._held_once(requests))

    def _pod_changed(self, _: str, old: PodUse | None, new: PodUse | None) -> None:
        if not self._outdated:
            asyncio.get_running_loop().call_soon(self._add_up)
        if old:
            self._on_node[old.node].remove(old.requests)
            self._outdated.add(old.node)
        if new:
            self._on_node[new.node].append(new.requests)
            self._outdated.add(new.node)

    def _add_up(self) -> None:
        while self._outdated:
            node = self._outdated.pop()
            before, total = self._use.pop(node, {}), _total(self._on_node[node])
            if total:
                self._use[node] = total
            else:
                del self._on_node[node]
            self._has_news |= total != before
        if not self._is_listing and not self.refusal:
            self._tell()

    def _tell(self) -> None:
        if self._has_news:
            self._has_news = False
            self._on_use_change()


def _total(pods: list[Requests]) -> dict[str, float]:
    total: dict[str, float] = {}
    for requests, alike in Counter(pods).items():
        for resource, amount in requests:
            total[resource] = total.get(resource, 0) + amount * alike
    # The scheduler counts in thousandths.
    return {resource: round(amount, 3) for resource, amount in total.items()}
