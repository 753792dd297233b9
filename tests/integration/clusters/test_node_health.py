"""Hearth's side of node failures: the watch, the quota, and avoided nodes."""

from datetime import UTC, datetime, timedelta

from hearth.objects import dig, timestamp
from tests import kinds as r
from tests.builders import H100, gpus, run, template
from tests.integration.hub import CLUSTERS_NS, WORKLOAD
from tests.integration.world import condition, eventually
from tests.release.restore import released_token


async def has_gpus(world, count):
    await eventually(lambda: world.quota("east"), lambda quota: quota.get(H100) == str(count))


async def has_events(world, *reasons):
    cluster = await world.hub.get(r.CLUSTERS, "east", CLUSTERS_NS)
    return await eventually(lambda: world.events(cluster), lambda events: events.keys() >= set(reasons))


async def test_a_dead_node_leaves_the_quota_and_comes_back(world):
    await world.set_nodes("east", 2)
    await world.put_secret("east")
    await world.cluster("east", gpuSummary="16x H100")

    await world.node("east", "east-1", "kill")
    await has_gpus(world, 8)
    status = await world.cluster("east", health="Healthy", lostNodeCount=1)
    assert [node["name"] for node in status["lostNodes"]] == ["east-1"]
    await world.metric("hearth_nodes_lost", 1, cluster="east")
    assert "east-1" in (await has_events(world, "NodesLost"))["NodesLost"]

    await world.node("east", "east-1", "heal")
    await has_gpus(world, 16)
    await world.cluster("east", lostNodes=[])


async def test_a_role_that_may_not_watch_nodes_takes_no_new_work_and_says_so(world):
    await world.add_clusters("east")
    await world.submit("running")
    await world.job("running", "Running")

    await world.put_secret("east", await world.kubeconfig("east", await released_token(world.server("east"))))
    status = await world.cluster("east", health="Quarantined", liveness="Healthy")
    assert "its role may not watch nodes;" in condition(status, "Healthy")["message"]
    await world.cluster_condition("east", "NodesWatched", status="False")
    refusal = await world.cluster_condition("east", "PodsWatched", status="False")
    assert 'cannot list resource "pods"' in refusal["message"]
    await has_gpus(world, 0)
    await world.finish("east", "running")
    await world.job("running", "Succeeded")

    await world.put_secret("east")
    await has_gpus(world, 8)
    await world.cluster("east", conditions=lambda all: "WatchRefused" not in str(all))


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
    await world.metric("hearth_nodes_avoided", 2, cluster="east")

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
