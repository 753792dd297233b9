"""What the pods from outside our queue take of one cluster's nodes."""

import asyncio
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from hearth.inventory.requests import pod_requests
from hearth.kube.client import Client
from hearth.kube.errors import Refused
from hearth.kube.informer import BulkInformer
from hearth.kube.resources import PODS
from hearth.objects import Json

Requests = tuple[tuple[str, float], ...]

# Small pages keep each turn of the event loop short.
PODS_PER_PAGE = 100
BOUND_AND_UNFINISHED = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


class PodUse(NamedTuple):
    """All that is kept of somebody else's pod."""

    node: str
    requests: Requests


class OutsidePods:
    def __init__(self, client: Client, labels: str, on_use_change: Callable[[], None]) -> None:
        self.informer = BulkInformer(
            client, PODS, self._read, labels=labels, fields=BOUND_AND_UNFINISHED, page_size=PODS_PER_PAGE, max_pause=30
        )
        self._on_use_change = on_use_change
        self._held_once: Callable[[Requests], Requests] = lru_cache(4096)(lambda requests: requests)
        # A sum is made afresh from its node's pods, because adding and subtracting fractions would drift.
        self._on_node: dict[str, list[Requests]] = defaultdict(list)
        self._outdated: set[str] = set()
        self._use: dict[str, dict[str, float]] = {}
        self._has_news = False
        self.informer.on_change(self._pod_changed)
        self.informer.on_state(self._state_changed)

    @property
    def use(self) -> Mapping[str, Mapping[str, float]] | None:
        """By node. None until the first list has ended, since a node that seems free may be full."""
        if isinstance(self.informer.error, Refused):
            return {}  # The right is optional. A list that no watch keeps current would do more harm than none.
        return self._use if self.informer.synced.is_set() or self.informer.error else None

    def _state_changed(self) -> None:
        self._has_news = True
        self._add_up()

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
        if self._has_news and not self.informer.is_listing:
            self._has_news = False
            self._on_use_change()


def _total(pods: list[Requests]) -> dict[str, float]:
    total: dict[str, float] = {}
    for requests, alike in Counter(pods).items():
        for resource, amount in requests:
            total[resource] = total.get(resource, 0) + amount * alike
    # The scheduler counts in thousandths.
    return {resource: round(amount, 3) for resource, amount in total.items()}
