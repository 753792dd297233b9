"""The nodes of every cluster that answers its probes, and what others use of them. Both loops read them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial

from hearth.api import BrokenCondition, Health, duration
from hearth.caches import FleetCaches
from hearth.inventory.nodes import Node, NodeParser
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import Expired, KubeconfigError, KubeError, NotFound, Refused, Unreachable
from hearth.kube.informer import NameInformer
from hearth.kube.resources import NODES
from hearth.kube.tasks import Tasks
from hearth.objects import Json
from hearth.targets.credential_store import CredentialStore
from hearth.targets.outside_pods import OutsidePods

# Real nodes are large. Small pages keep each turn of the event loop short.
NODES_PER_PAGE = 100
POLL_SECONDS = 10
POLLED_NODES_PER_SECOND = 50
MAX_TERMINATED_NODES = 1000


class NodeInformer(NameInformer[Node]):
    """One cluster's nodes. Where the watch is refused, it lists them again and again instead."""

    def __init__(
        self,
        credentials: Credentials,
        resync_seconds: float,
        on_change: Callable[[str | None], None],
        broken_conditions: Sequence[BrokenCondition] = (),
    ) -> None:
        """`on_change` gets a node's name, or None when the news concerns all of them."""
        parse = NodeParser(broken_conditions, self.get)
        super().__init__(Client(credentials, attempts=2), NODES, parse, page_size=NODES_PER_PAGE, max_pause=10)
        self.resync_seconds = resync_seconds
        self.known = False
        # Both are unset until the first watch has been answered.
        self.watched = False
        self.watch_refusal: KubeError | None = None
        self._on_change = on_change
        self.on_state(self._state_changed)
        self.on_change(lambda name, *_: on_change(name) if self.known else None)

    async def run(self) -> None:
        async with self.client, asyncio.TaskGroup() as group:
            group.create_task(super().run())
            await self.synced.wait()
            while True:
                await asyncio.sleep(self.resync_seconds)
                await self.relist()

    async def relist(self) -> None:
        """A list that is under way is not begun again, or a stream of callers would keep it from ever ending."""
        if self._listed.is_set():
            self._interrupt()
        await self._listed.wait()

    async def refresh(self, key: str) -> None:
        """By a list, because we may not have the right to `get`."""
        known = self._versions.get(key)
        page = await self.client.request("GET", NODES.path(), query={"fieldSelector": f"metadata.name={key}"})
        if page["items"]:
            self.remember(page["items"][0])
        elif self._versions.get(key) == known:
            self._set(key, None)

    async def _watch(self) -> None:
        try:
            await super()._watch()
        except (Refused, NotFound) as error:
            self._set_refusal(error)
            self._failures = 0
            await asyncio.sleep(max(POLL_SECONDS, len(self) / POLLED_NODES_PER_SECOND))
            raise Expired("the next list is due") from None
        self._set_refusal(None)

    def _take(self, change: str, obj: Json) -> None:
        super()._take(change, obj)
        self._set_refusal(None)

    def _set_refusal(self, refusal: KubeError | None) -> None:
        before = self.watched, str(self.watch_refusal)
        self.watched, self.watch_refusal = refusal is None, refusal
        if before != (self.watched, str(refusal)):
            self._on_change(None)

    def _state_changed(self) -> None:
        before, self.known = self.known, self.error is None
        if before != self.known:
            self._on_change(None)


class NodeCache:
    def __init__(
        self,
        caches: FleetCaches,
        credential_store: CredentialStore,
        outside_labels: str,
        broken_conditions: Sequence[BrokenCondition] = (),
    ) -> None:
        """`outside_labels` selects the pods that are not this hub's."""
        self._caches = caches
        self._credential_store = credential_store
        self._informers: dict[str, NodeInformer] = {}
        # By cluster, the oldest first.
        self._terminated: dict[str, dict[str, None]] = defaultdict(dict)
        self._outside_labels = outside_labels
        self._broken_conditions = broken_conditions
        self._outside: dict[str, OutsidePods] = {}
        self._running: dict[str, list[asyncio.Future[None]]] = {}
        self._use_handlers: list[Callable[[str], None]] = []
        self._handlers: list[Callable[[str, str | None], None]] = []
        self._tasks = Tasks()

    def nodes(self, cluster: str) -> Mapping[str, Node] | None:
        """None while they are unknown or the cluster is unreachable, which is not the same as having none."""
        informer = self._informers.get(cluster)
        return informer if informer is not None and informer.known else None

    def terminated(self, cluster: str) -> Container[str]:
        """The Nodes that this process saw deleted because their machines were gone."""
        return self._terminated.get(cluster, ())

    async def refresh(self, cluster: str, node: str) -> Node | None:
        """Ask the cluster itself. None means that the node has been deleted; no answer raises a KubeError."""
        informer = self._informers.get(cluster)
        if informer is None or not informer.known:
            raise Unreachable(f"the nodes of cluster {cluster} are not known")
        await informer.refresh(node)
        if unreadable := informer.unreadable.get(node):
            raise Unreachable(f"node {node} cannot be read: {unreadable.reason}")
        return informer.get(node)

    def on_change(self, handler: Callable[[str, str | None], None]) -> None:
        """The handler gets a cluster and a node, or None for all of its nodes. It must not block."""
        self._handlers.append(handler)

    async def relist(self, cluster: str) -> None:
        """Return once its nodes have been listed afresh, or at once while they are unknown."""
        if self.nodes(cluster) is not None:
            await self._informers[cluster].relist()

    def outside_use(self, cluster: str) -> Mapping[str, Mapping[str, float]] | None:
        """By node, the requests of the unfinished pods that are not this hub's.

        Empty where we may not see them, and None while they are first being listed.
        """
        pods = self._outside.get(cluster)
        return pods.use if pods is not None and pods.is_settled else None

    def on_use_change(self, handler: Callable[[str], None]) -> None:
        """The handler gets a cluster whose `outside_use` has changed. It must not block."""
        self._use_handlers.append(handler)

    def are_pods_watched(self, cluster: str) -> bool:
        return cluster in self._outside and self._outside[cluster].watched

    def pods_refusal(self, cluster: str) -> KubeError | None:
        return self._outside[cluster].refusal if cluster in self._outside else None

    def list_error(self, cluster: str) -> KubeError | None:
        return self._informers[cluster].error if cluster in self._informers else None

    def is_watched(self, cluster: str) -> bool:
        return cluster in self._informers and self._informers[cluster].watched

    def watch_refusal(self, cluster: str) -> KubeError | None:
        return self._informers[cluster].watch_refusal if cluster in self._informers else None

    async def run(self) -> None:
        await self._tasks.run(self._start)

    def _start(self) -> None:
        self._caches.secrets.on_change(self._secret_changed)
        self._caches.clusters.on_change(lambda name, *_: self._sync(name), replay=True)

    def _secret_changed(self, secret: str, *_: object) -> None:
        for name in self._caches.clusters:
            if self._credential_store.secret_name(name) == secret:
                self._sync(name)

    def _sync(self, name: str) -> None:
        wanted, informer = self._wanted(name), self._informers.get(name)
        if informer is not None and wanted != (informer.client.credentials, informer.resync_seconds):
            self._close(name)
        if wanted and name not in self._informers:
            self._open(name, *wanted)

    def _open(self, name: str, credentials: Credentials, resync_seconds: float) -> None:
        nodes = NodeInformer(
            credentials, resync_seconds, lambda node: self._notify(name, node), self._broken_conditions
        )
        nodes.on_change(partial(self._note_termination, name))
        pods = OutsidePods(
            credentials, self._outside_labels, lambda: self._notify_use(name), lambda: self._notify(name, None)
        )
        self._informers[name], self._outside[name] = nodes, pods
        self._running[name] = [self._tasks.start(nodes.run), self._tasks.start(pods.run)]

    def _note_termination(self, cluster: str, name: str, old: Node | None, new: Node | None) -> None:
        """A cloud deletes the Node of a machine that no longer exists. Anybody may delete that of one that runs."""
        terminated = self._terminated[cluster]
        terminated.pop(name, None)
        if old and not new and (old.is_off or (old.has_provider_id and not old.ready)):
            terminated[name] = None
        if len(terminated) > MAX_TERMINATED_NODES:
            del terminated[next(iter(terminated))]

    def _close(self, name: str) -> None:
        del self._informers[name]
        pods = self._outside.pop(name)
        for task in self._running.pop(name):
            task.cancel()
        self._notify(name, None)
        if pods.use:
            self._notify_use(name)

    def _wanted(self, name: str) -> tuple[Credentials, float] | None:
        """After a failed probe the watch may be dead without saying so, and is begun anew."""
        cluster = self._caches.clusters.get(name)
        if cluster is None or cluster.status.liveness not in (Health.HEALTHY, Health.RECOVERING):
            return None
        resync_seconds = max(1, duration(cluster.spec.gpu_discovery_interval).total_seconds())
        try:
            return self._credential_store.credentials(name), resync_seconds
        except KubeconfigError:
            return None

    def _notify(self, cluster: str, node: str | None) -> None:
        for handler in self._handlers:
            handler(cluster, node)

    def _notify_use(self, cluster: str) -> None:
        for handler in self._use_handlers:
            handler(cluster)
