"""What the fence costs, at the default settings. The guards are simulated. FENCED_PODS sets the size of `renewals`."""

import asyncio
import os
import time

from benchmarks.queueing import counted_requests, fill
from benchmarks.rig import in_parallel, report
from fournos.core.pods.guard import lease_of
from fournos.sandbox.nodes import add_nodes
from hearth.kube.informer import NameInformer
from hearth.objects import dig
from tests import kinds as r
from tests.builders import gpus
from tests.integration.hub import TARGET_NS, WORKLOAD
from tests.integration.world import eventually

DEFAULT_LEASE, LATE_AFTER = 300, 5
WATCHED_SECONDS = 15


def _running_on(job):
    return dig(job, "status", "phase") == "Running" and f"runs on {job['status']['cluster']}"


async def fence(rig):
    rig.watches.append(rig.watch(rig.hub, r.JOBS, WORKLOAD, _running_on))
    await _cut(rig)
    await _unfenced(rig)


async def _cut(rig):
    """A link that goes silent just after a good probe is the slowest to be noticed."""
    await rig.submit("fenced", cluster="east", failover={"policy": "Always"})
    await rig.reached(r.JOBS, "runs on east", "fenced")
    await rig.probes("east", 1)
    began = time.monotonic()
    rig.links["east"].silence()
    took = await rig.reached(r.JOBS, "runs on west", "fenced") - began
    report("a running job's cluster goes silent, to running elsewhere", f"{took:.1f} s", "355 s", took <= 355)
    await rig.delete_job("fenced")


async def _unfenced(rig):
    """With the fence, this lostAfterSeconds would bring a renewal every 10 s."""
    await rig.submit("plain", cluster="west", failover={"lostAfterSeconds": 30})
    await rig.job("plain", "Running", attempt=lambda attempt: attempt and "startedAt" in attempt)
    before = await rig.pods("west", "plain", 1)
    _, sent, _ = await counted_requests(rig, lambda _: asyncio.sleep(WATCHED_SECONDS))
    is_untouched = before == await rig.pods("west", "plain", 1)
    measured = f"{len(sent)} requests to the hub; its pod is {'not ' * is_untouched}written"
    report(f"an unfenced job runs for {WATCHED_SECONDS} s", measured, "no write", is_untouched and not sent)


async def renewals(rig):
    """Each fenced job is one pod, which takes the most requests. As many others are redirected, back and forth."""
    count, west = int(os.environ.get("FENCED_PODS", "1000")), rig.server("west").client
    await rig.set_nodes("west", 0)
    await add_nodes(west, "west", count=-(-count // 8))
    await rig.lock("east")
    delays = {}

    def note(name, old, new):
        if old and new:
            delays.setdefault(name, []).append(time.time() - (old.timestamp() - DEFAULT_LEASE * 2 / 3))

    leases = NameInformer(west, r.PODS, lease_of, TARGET_NS)
    leases.on_change(note)
    rig.watches.append(asyncio.create_task(leases.run()))
    fenced, waiting = ([f"{kind}-{index:04}" for index in range(count)] for kind in ("fenced", "waiting"))
    spec = {"cluster": "west", "exclusive": False, "hardware": gpus(1), "failover": {"fence": True}}

    async def start(name):
        await rig.submit(name, **spec)
        await rig.reached(r.JOBS, "Running", name)

    await in_parallel(start, fenced)
    await fill(rig, waiting)

    delays.clear()
    storms, deadline = 0, time.monotonic() + DEFAULT_LEASE
    while len(delays) < count and time.monotonic() < deadline:
        for cordoned, state in ((True, "unpinned"), (False, "pinned")):
            reached = rig.seen[r.WORKLOADS, state]
            reached.clear()
            await rig.edit_cluster("east", cordoned=cordoned)
            await eventually(lambda reached=reached: len(reached.keys() & waiting) == count, timeout=600)
        storms += 1
    worst = max((delay for each in delays.values() for delay in each), default=DEFAULT_LEASE)
    measured = f"{len(delays)} renewed in {storms} storms; the latest {worst:.1f} s after it was due"
    met = len(delays) == count and worst <= LATE_AFTER
    report(
        f"{count:,} fenced pods while {count:,} jobs are redirected", measured, f"none later than {LATE_AFTER} s", met
    )
