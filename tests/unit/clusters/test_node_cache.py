"""The copy of a cluster's nodes around a missed probe. The API server is a stand-in."""

import asyncio
import json
from types import SimpleNamespace

from hearth.api import Health
from hearth.kube.errors import Unreachable
from hearth.kube.resources import NODES
from hearth.targets.node_cache import NodeCache


def node(version, ready):
    metadata = {"name": "gpu-1", "uid": "1", "resourceVersion": version, "creationTimestamp": "2026-01-01T00:00:00Z"}
    status = {"conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": "2026-01-01T00:00:00Z"}]}
    return {"metadata": metadata, "spec": {}, "status": status}


class Server:
    """Its first watch of the nodes hears nothing. A later one learns that the node is not Ready."""

    def __init__(self):
        self.lists, self.watching, self.reconnected = 0, asyncio.Event(), asyncio.Event()

    async def pages(self, resource, *_, **__):
        self.lists += resource is NODES
        yield {"metadata": {"resourceVersion": "1"}, "items": [node("1", "True")] * (resource is NODES)}

    async def lines(self, path, _):
        if path != NODES.path():
            await asyncio.Future()
        if not self.reconnected.is_set():
            self.watching.set()
            await self.reconnected.wait()
            raise Unreachable("the connection was lost")
        yield json.dumps({"type": "MODIFIED", "object": node("2", "Unknown")}).encode() + b"\n"


async def test_after_a_missed_probe_the_nodes_are_unknown_until_their_watch_has_caught_up():
    """The fence takes a node that has stayed Ready for proof that its pods have stopped."""

    def connection(liveness):
        spec, status = SimpleNamespace(gpu_discovery_interval="5m"), SimpleNamespace(liveness=liveness)
        return SimpleNamespace(cluster=SimpleNamespace(spec=spec, status=status), generation=0, client=lambda _: server)

    server, changed = Server(), asyncio.Event()
    cache = NodeCache(SimpleNamespace(on_change=lambda sync: sync("west", connection(Health.HEALTHY))), None, "")
    running = asyncio.create_task(cache.run())
    await asyncio.wait_for(server.watching.wait(), 10)
    assert cache.nodes("west")["gpu-1"].ready
    cache._sync("west", connection(Health.SUSPECT))
    server.reconnected.set()
    cache._sync("west", connection(Health.HEALTHY))
    cache.on_change(lambda *_: changed.set())
    while cache.nodes("west") is None:
        await asyncio.wait_for(changed.wait(), 10)
        changed.clear()
    assert (cache.nodes("west")["gpu-1"].ready, server.lists) == (False, 1)
    running.cancel()
