"""Hearth's side of node failures: the watch, the quota, and avoided nodes."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from hearth.kube.kubeconfig import from_secret
from hearth.objects import dig, timestamp
from hearth.targets.node_cache import NodeInformer
from tests import kinds as r
from tests.builders import H100, gpus, run, template
from tests.integration.hub import CLUSTERS_NS, WORKLOAD
from tests.integration.world import condition, eventually
from tests.release.restore import released_token


async def has_gpus(world, count):
    await eventually(lambda: world.quota("east"), lambda quota: quota[H100] == str(count))


async def has_events(world, *reasons):
    cluster = await world.hub.get(r.CLUSTERS, "east", CLUSTERS_NS)
    return await eventually(lambda: world.events(cluster), lambda events: events.keys() >= set(reasons))


@pytest.mark.parametrize("released", [False, True], ids=["watched", "listed under the released role"])
async def test_a_dead_node_leaves_the_quota_and_comes_back(world, released):
    await world.set_nodes("east", 2)
    token = await released_token(world.server("east")) if released else None
    await world.put_secret("east", await world.kubeconfig("east", token))
    await world.cluster("east", gpuSummary="16x H100")

    await world.node("east", "east-1", "kill")
    await has_gpus(world, 8)
    status = await world.cluster("east", health="Healthy", lostNodeCount=1)
    assert [node["name"] for node in status["lostNodes"]] == ["east-1"]
    assert ('cannot watch resource "nodes"' in condition(status, "NodesWatched").get("message", "")) is released
    assert await world.daemon.metric("hearth_nodes_lost", cluster="east") == 1
    assert "east-1" in (await has_events(world, "NodesLost"))["NodesLost"]

    await world.put_secret("east")
    await world.node("east", "east-1", "heal")
    await has_gpus(world, 16)
    await world.cluster("east", lostNodes=[], conditions=lambda all: "WatchRefused" not in str(all))


async def test_a_live_read_needs_only_the_right_to_list(world):
    east = world.server("east")
    config = await world.kubeconfig("east", await released_token(east))
    await world.set_nodes("east", 2)
    changed = []
    nodes = NodeInformer(from_secret(yaml.safe_dump(config).encode()), 300, changed.append)
    task = asyncio.create_task(nodes.run())
    try:
        await eventually(lambda: nodes.watch_refusal)
        await world.node("east", "east-0", "kill")
        await east.client.delete(r.NODES, "east-1")
        for name in ("east-0", "east-1"):
            await nodes.refresh(name)
        assert ({name: node.ready for name, node in nodes.items()}, changed[-2:]) == (
            {"east-0": False},
            ["east-0", "east-1"],
        )
    finally:
        task.cancel()


async def test_a_faulty_node_is_avoided_until_it_is_forgiven_or_its_time_is_up(world, cli):
    async def struck(job, node, cause):
        """The status of a job that has ended, as if that node had ended an earlier attempt."""
        await world.submit(job, hardware=gpus(1), run=run(template(0)))
        await world.job(job, "Succeeded")
        attempt = {"uid": job, "cluster": "east", "node": node, "cause": cause, "nodeAtFault": True}
        past = [attempt | {"endingAt": timestamp(datetime.now(UTC))}]
        await world.hub.patch(r.JOBS, job, WORKLOAD, {"status": {"pastAttempts": past}}, subresource="status")

    def avoids(*names):
        return world.cluster("east", avoidedNodes=lambda nodes: tuple(node["name"] for node in nodes or ()) == names)

    await world.set_nodes("east", 3)
    await world.add_clusters("east")
    await struck("first", "east-1", "NodeLost")
    await struck("rejected", "east-0", "NodeRejected")
    await avoids("east-0")
    await world.delete_job("first")
    await world.daemon.restart()
    await struck("second", "east-1", "NodeShutdown")
    rejected, lost = (await avoids("east-0", "east-1"))["avoidedNodes"]
    assert (rejected["reason"], lost["reason"]) == ("NodeRejected", "NodeShutdown")
    await has_gpus(world, 8)
    assert await world.daemon.metric("hearth_nodes_avoided", cluster="east") == 2

    assert "east-0, east-1" in (await cli("cluster", "forgive", "east", "east-2", code=1)).stderr
    await cli("cluster", "forgive", "east", "east-0")
    await has_gpus(world, 16)
    await eventually(
        lambda: world.hub.get(r.CLUSTERS, "east", CLUSTERS_NS), lambda seen: not dig(seen, "metadata", "annotations")
    )
    soon = {"avoidedNodes": [lost | {"until": timestamp(datetime.now(UTC) + timedelta(seconds=2))}]}
    await world.hub.patch(r.CLUSTERS, "east", CLUSTERS_NS, {"status": soon}, subresource="status")
    await has_gpus(world, 24)
    await has_events(world, "NodeAvoided", "NodeAvoidanceEnded")

    await world.daemon.restart()
    await world.probes("east", 3)
    await avoids()
