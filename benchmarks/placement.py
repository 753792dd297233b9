"""What placement costs on a large cluster. BENCH_NODES sets the number of nodes; each has ten pods from outside."""

import asyncio

from benchmarks.nodes import LABELS, NODES
from benchmarks.queueing import counted_requests, latencies
from benchmarks.rig import in_parallel, report
from fournos.sandbox.nodes import add_nodes
from tests import kinds as r
from tests.builders import gpus, template

QUIET_SECONDS = 15
ONE_GPU = {"cluster": "west", "exclusive": False, "hardware": gpus(1)}


async def placement(rig):
    west = rig.server("west").client
    await rig.set_nodes("west", gpus=32)
    await rig.cluster("west", gpuSummary="32x H100")
    few, _ = await latencies(rig, "few", ONE_GPU)

    await rig.set_nodes("west")
    await in_parallel(lambda index: add_nodes(west, f"big-{index}", labels=LABELS), range(NODES))

    async def outside_pod(index):
        """One on each node holds a GPU, so that no pod of eight fits."""
        limits = {"cpu": "1", "memory": "1Gi"} | ({"nvidia.com/gpu": 1} if index < NODES else {})
        container = {"name": "main", "image": "busybox", "resources": {"limits": limits}}
        pod = template(manual=True, containers=[container], nodeName=f"big-{index % NODES}-0")
        await west.create(
            r.PODS, pod | {"metadata": pod["metadata"] | {"name": f"pod-{index}", "namespace": "default"}}
        )

    await in_parallel(outside_pod, range(10 * NODES))
    await rig.cluster("west", room=lambda room: room and room[0]["free"] == 7 * NODES + 8)
    await rig.settle()
    many, floor = await latencies(rig, "many", ONE_GPU)
    measured = f"{many:.0f} ms ({many / few:.2f}x the {few:.0f} ms with one node)"
    report(f"submit to Admitted with {NODES:,} nodes", measured, "1.25x", many <= 1.25 * few, f"{floor:.0f} ms")

    await rig.submit("hog", clusters=["west"])
    await rig.job("hog", "Running")
    names = [f"job-{index:04}" for index in range(1000)]
    await in_parallel(lambda name: rig.submit(name, clusters=["west"]), names)
    await rig.reached(r.JOBS, "Pending", *names)
    await rig.settle()
    what = f"memory with 1,000 jobs, {NODES:,} nodes and {10 * NODES:,} outside pods"
    report(what, f"{rig.mebibytes:.0f} MiB", "300 MiB", rig.mebibytes <= 300)

    async def end_a_pod(_):
        await rig.finish("west", "hog")
        await rig.job("hog", "Succeeded")
        await asyncio.sleep(QUIET_SECONDS)

    for what, during, most in (
        ("nothing changes", lambda _: asyncio.sleep(QUIET_SECONDS), 0),
        ("one pod ends", end_a_pod, 20),
    ):
        _, sent, _ = await counted_requests(rig, during, settle=30)
        writes = len([method for method in sent if method != "GET"])
        report(f"1,000 jobs do not fit, and {what}", f"{writes} writes to the hub", most or "none", writes <= most)
    assert len(rig.seen[r.JOBS, "Running"].keys() & set(names)) == 1, "one of them took its place"
