"""What Hearth knows beyond the nodes that it has seen: pools, new nodes, and pods from outside the queue."""

import asyncio

import pytest

from fournos.sandbox.nodes import add_nodes
from hearth.kube.errors import Refused
from hearth.targets.outside_pods import OutsidePods
from tests import kinds as r
from tests.builders import H100, gpus, template
from tests.integration.hub import CLUSTERS_NS, TARGET_NS
from tests.integration.world import eventually


async def test_an_autoscaled_pool_counts_once_and_the_room_is_carried_along(world):
    await world.add_clusters("east")
    room = [{"gpuType": "h100", "free": 1, "largestPod": 1}]
    pool = {"gpuType": "l4", "gpusPerNode": 4, "maxNodes": 3, "nodeSelector": {"pool": "l4"}}
    with pytest.raises(Refused, match="nodeSelector"):
        await world.edit_cluster("east", autoscaled=[pool | {"nodeSelector": {}}])
    await world.daemon.stop()
    await world.hub.patch(r.CLUSTERS, "east", CLUSTERS_NS, {"status": {"room": room}}, subresource="status")
    await world.edit_cluster("east", autoscaled=[pool])
    await world.daemon.start()
    await eventually(lambda: world.quota("east"), lambda quota: quota.get("fournos/gpu-l4") == "12")

    await add_nodes(world.server("east").client, "scaled", "NVIDIA-L4", 4, labels={"pool": "l4"})
    status = await world.cluster("east", hardware=lambda seen: seen["gpus"][1]["nodeCount"] == 1)
    assert (status["gpuSummary"], status["hardware"]["gpus"][1]["selectors"]) == ("8x H100, 12x L4", [{"pool": "l4"}])
    assert status["room"]


async def test_a_job_for_gpus_that_were_just_added_runs(world):
    east = world.server("east")
    await world.put_secret("east")
    await eventually(lambda: world.quota("east"), lambda quota: quota.get(H100) == "8")
    await add_nodes(east.client, "new", "NVIDIA-H200")
    await world.submit("early", hardware=gpus(8, "h200"))
    assert (await world.job("early", lambda phase: phase in ("Running", "Failed")))["phase"] == "Running"


async def test_outside_pods_are_added_up_by_node_until_they_end(world):
    client = world.server("east").client

    async def start(name, node="east-0", labels=None):
        resources = {"limits": {"nvidia.com/gpu": 2}, "requests": {"cpu": "100m"}}
        containers = [{"name": "main", "image": "busybox", "resources": resources}]
        pod = template(manual=True, containers=containers, nodeName=node, schedulerName="nobody")
        pod["metadata"] |= {"name": name, "namespace": TARGET_NS, "labels": labels}
        return await client.create(r.PODS, pod)

    await start("ours", labels={"fournos.dev/hub": "this"})
    await start("unbound", node=None)
    first = await start("first")
    changes = []
    pods = OutsidePods(client, "fournos.dev/hub!=this", lambda: changes.append(dict(pods.use)))
    task = asyncio.create_task(pods.informer.run())
    try:
        await eventually(lambda: changes)
        await world.patch_pod("east", first, {"metadata": {"labels": {"changes": "no-sum"}}})
        await start("another-hubs", labels={"fournos.dev/hub": "other"})
        await eventually(lambda: len(changes) == 2)
        await world.patch_pod("east", first, {"status": {"phase": "Succeeded"}}, "status")
        await eventually(lambda: len(changes) == 3)
        await client.delete(r.PODS, "another-hubs", TARGET_NS, grace_seconds=0)
        await eventually(lambda: not pods.use)
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    one, two = ({"east-0": {"cpu": n / 10, "nvidia.com/gpu": 2 * n, "pods": n}} for n in (1, 2))
    assert changes == [one, two, one, {}]
