"""What a large cluster's nodes cost the daemon. BENCH_NODES sets their number."""

import asyncio
import itertools
import os
import time
from datetime import UTC, datetime

import psutil

from benchmarks.reaction import INTERVAL, TimedLink, lateness
from benchmarks.rig import in_parallel, report
from fournos.sandbox.nodes import add_nodes
from hearth.objects import timestamp
from tests import kinds as r

NODES = int(os.environ.get("BENCH_NODES", "5000"))
SECONDS = 10 * INTERVAL
# As Node Feature Discovery leaves on a real node.
LABELS = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{index}": "true" for index in range(100)}


async def heartbeats(rig):
    """Each node's status is sent every 10 s, if the API server keeps up. A kubelet's default is every 5 minutes."""
    others = [f"c{index}" for index in range(8)]
    for name in others:
        rig.links[name] = TimedLink(rig.server(name).port)
    await rig.add_clusters(*others)
    west, before = rig.server("west").client, rig.mebibytes
    await in_parallel(lambda index: add_nodes(west, f"big-{index}", labels=LABELS), range(NODES))
    await rig.cluster("west", gpuSummary=f"{8 * (NODES + 1)}x H100")
    await rig.settle()

    daemon, began, sent = psutil.Process(rig.daemon.process.pid), time.monotonic(), 0

    async def beat(count):
        nonlocal sent
        await asyncio.sleep(began + count * 10 / NODES - time.monotonic())
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp(datetime.now(UTC))}
        await west.patch(
            r.NODES, f"big-{count % NODES}-0", None, {"status": {"conditions": [ready]}}, subresource="status"
        )
        sent += 1

    daemon.cpu_percent()
    await in_parallel(beat, itertools.takewhile(lambda _: time.monotonic() < began + SECONDS, itertools.count()))
    load = f"{NODES:,} simulated nodes, {sent / (time.monotonic() - began):.0f} heartbeats a second"
    cost = f"{daemon.cpu_percent():.0f}% of a core, {rig.mebibytes - before:.0f} MiB more"

    killed = time.monotonic()
    await rig.node("west", "west-0", "kill")
    await rig.cluster("west", lostNodeCount=1)
    took = time.monotonic() - killed
    await asyncio.sleep(INTERVAL)
    late = lateness([rig.links[name] for name in others], began)
    report(f"{load}: the others' latest probe", f"{late:.0f} ms late ({cost})", "100 ms", late <= 100)
    report("one of them dies, to its GPUs leaving the inventory", f"{took:.1f} s", "5 s", took <= 5)
    for name in others:
        await rig.links[name].close()
