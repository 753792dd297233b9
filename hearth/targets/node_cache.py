"""The nodes of every cluster that answers its probes, and what others use of them. Both loops read them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial

from hearth.api import BrokenCondition, Health, duration
from hearth.inventory.nodes import Node, NodeParser
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import Unreachable
from hearth.kube.informer import NameInformer
from hearth.kube.resources import NODES
from hearth.kube.tasks import Tasks
from hearth.targets.outside_pods import OutsidePods
from hearth.targets.registry import Connection, Pool, TargetRegistry

# Real nodes are large. Small pages keep each turn of the event loop short.
NODES_PER_PAGE = 100
MAX_TERMINATED_NODES = 1000


class Watches:
    """One cluster's nodes and outside pods, for as long as its connection stays as it is."""

    def __init__(
        self,
        client: Client,
        outside_labels: str,
        broken_conditions: Sequence[BrokenCondition],
        on_use_change: Callable[[], None],
    ) -> None:
        parse = NodeParser(broken_conditions, lambda name: self.nodes.get(name))
        self.nodes: NameInformer[Node] = NameInformer(client, NODES, parse, page_size=NODES_PER_PAGE, max_pause=10)
        self.pods = OutsidePods(client, outside_labels, on_use_change)

    @property
    def knows_nodes(self) -> bool:
        return self.nodes.synced.is_set() and not self.nodes.error

    async def relist(self) -> None:
        if self.knows_nodes:
            await self.nodes.relist(join=True)

    async def run(self, resync_seconds: float) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.nodes.run())
            group.create_task(self.pods.informer.run())
            await self.nodes.synced.wait()
            while True:
                await asyncio.sleep(resync_seconds)
                await self.relist()


class NodeCache:
    def __init__(
        self,
        targets: TargetRegistry,
        connect: Callable[[Credentials], Client],
        outside_labels: str,
        broken_conditions: Sequence[BrokenCondition] = (),
    ) -> None:
        """`outside_labels` selects the pods that are not this hub's."""
        self._targets = targets
        self._pool = Pool(connect)
        self._outside_labels = outside_labels
        self._broken_conditions = broken_conditions
        self._watches: dict[str, Watches] = {}
        # By cluster: the connection's generation and the seconds between lists that its watches were started with.
        self._started_with: dict[str, tuple[int, float]] = {}
        # The clusters whose last probe failed. Their watches go on, so that they need not be listed again.
        self._suspect: set[str] = set()
        self._running: dict[str, asyncio.Future[None]] = {}
        # By cluster, the oldest first.
        self._terminated: dict[str, dict[str, None]] = defaultdict(dict)
        self._use_handlers: list[Callable[[str], None]] = []
        self._handlers: list[Callable[[str, str | None], None]] = []
        self._tasks = Tasks()

    def nodes(self, cluster: str) -> Mapping[str, Node] | None:
        """None while they are unknown or the cluster is unreachable, which is not the same as having none."""
        watches = self.watches(cluster)
        return watches.nodes if watches and watches.knows_nodes else None

    def terminated(self, cluster: str) -> Container[str]:
        """The Nodes that this process saw deleted because their machines were gone."""
        return self._terminated.get(cluster, ())

    async def refresh(self, cluster: str, node: str) -> Node | None:
        """Ask the cluster itself. None means that the node has been deleted; no answer raises a KubeError."""
        if self.nodes(cluster) is None:
            raise Unreachable(f"the nodes of cluster {cluster} are not known")
        informer = self._watches[cluster].nodes
        # A target's role has no `get` for nodes.
        await informer.refresh_matching("", [node], fields=f"metadata.name={node}")
        if unreadable := informer.unreadable.get(node):
            raise Unreachable(f"node {node} cannot be read: {unreadable.reason}")
        return informer.get(node)

    def on_change(self, handler: Callable[[str, str | None], None]) -> None:
        """The handler gets a cluster and a node, or None for all of its nodes. It must not block."""
        self._handlers.append(handler)

    async def relist(self, cluster: str) -> None:
        """Return once its nodes have been listed afresh, or at once while they are unknown."""
        if watches := self.watches(cluster):
            await watches.relist()

    def outside_use(self, cluster: str) -> Mapping[str, Mapping[str, float]] | None:
        """By node, the requests of the unfinished pods that are not this hub's.

        Empty where we may not see them, and None while they are first being listed.
        """
        return self._watches[cluster].pods.use if cluster in self._watches else None

    def on_use_change(self, handler: Callable[[str], None]) -> None:
        """The handler gets a cluster whose `outside_use` has changed. It must not block."""
        self._use_handlers.append(handler)

    def watches(self, cluster: str) -> Watches | None:
        """None while it does not answer its probes."""
        return None if cluster in self._suspect else self._watches.get(cluster)

    async def run(self) -> None:
        await self._tasks.run(lambda: self._targets.on_change(self._sync))

    def _sync(self, name: str, connection: Connection | None) -> None:
        cluster, wanted = connection.cluster if connection else None, None
        is_suspect = cluster is not None and cluster.status.liveness is Health.SUSPECT
        if connection and cluster and cluster.status.liveness in (Health.HEALTHY, Health.RECOVERING, Health.SUSPECT):
            wanted = connection.generation, max(1, duration(cluster.spec.gpu_discovery_interval).total_seconds())
        if name in self._watches and wanted != self._started_with[name]:
            self._close(name)
        if is_suspect != (name in self._suspect):
            self._suspect ^= {name}
            if name in self._watches and not is_suspect:
                # The fence takes a Ready node for proof, so it must not get one from before the outage.
                self._watches[name].nodes.catch_up()
            self._notify(name, None)
        if connection and wanted and name not in self._watches and not is_suspect:
            self._started_with[name] = wanted
            self._open(name, connection.client(self._pool), resync_seconds=wanted[1])

    def _open(self, name: str, client: Client, resync_seconds: float) -> None:
        watches = Watches(client, self._outside_labels, self._broken_conditions, partial(self._notify_use, name))
        self._watches[name] = watches
        knew_nodes = False

        def state_changed() -> None:
            nonlocal knew_nodes
            if knew_nodes != watches.knows_nodes or watches.nodes.error:
                knew_nodes = watches.knows_nodes
                self._notify(name, None)

        watches.nodes.on_state(state_changed)
        watches.nodes.on_change(partial(self._note_termination, name))
        watches.nodes.on_change(lambda node, *_: self._notify(name, node) if knew_nodes else None)
        watches.pods.informer.on_state(partial(self._notify, name, None))
        self._running[name] = self._tasks.start(partial(watches.run, resync_seconds))

    def _note_termination(self, cluster: str, name: str, old: Node | None, new: Node | None) -> None:
        """A cloud deletes the Node of a machine that no longer exists. Anybody may delete that of one that runs."""
        terminated = self._terminated[cluster]
        terminated.pop(name, None)
        if old and not new and (old.is_off or (old.has_provider_id and not old.ready)):
            terminated[name] = None
        if len(terminated) > MAX_TERMINATED_NODES:
            del terminated[next(iter(terminated))]

    def _close(self, name: str) -> None:
        del self._started_with[name]
        self._running.pop(name).cancel()
        watches = self._watches.pop(name)
        self._notify(name, None)
        if watches.pods.use:
            self._notify_use(name)

    def _notify(self, cluster: str, node: str | None) -> None:
        for handler in self._handlers:
            handler(cluster, node)

    def _notify_use(self, cluster: str) -> None:
        for handler in self._use_handlers:
            handler(cluster)
