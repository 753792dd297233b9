"""Whether load feeds itself: fenced jobs run, and others are redirected, while busy processes fight for every core."""

import asyncio
import os
import sys
import time

from benchmarks.queueing import fill
from benchmarks.rig import in_parallel, report
from fournos.core.failover.fence import SHORTEST_LEASE_SECONDS
from fournos.core.pods.guard import lease_of
from hearth.kube.informer import NameInformer
from hearth.objects import dig
from tests import kinds as r
from tests.builders import gpus
from tests.integration.hub import CLUSTERS_NS, TARGET_NS, WORKLOAD

FENCED, REDIRECTED, SECONDS = 96, 200, 120
BUSY_PROCESSES = 4 * os.cpu_count()


async def saturation(rig):
    await rig.set_nodes("west", FENCED // 8)
    await rig.lock("east")
    fenced, waiting = [f"fenced-{n}" for n in range(FENCED)], [f"waiting-{n}" for n in range(REDIRECTED)]
    failover = {"policy": "Always", "lostAfterSeconds": SHORTEST_LEASE_SECONDS}
    spec = {"cluster": "west", "exclusive": False, "hardware": gpus(1), "failover": failover}
    await in_parallel(lambda name: rig.submit(name, **spec), fenced)
    await rig.reached(r.JOBS, "Running", *fenced)
    await fill(rig, waiting)

    margins, leases = [], NameInformer(rig.server("west").client, r.PODS, lease_of, TARGET_NS)
    leases.on_change(lambda _, old, new: margins.append(old.timestamp() - time.time()) if old and new else None)
    rig.watches.append(asyncio.create_task(leases.run()))
    rig.watches.append(rig.watch(rig.hub, r.CLUSTERS, CLUSTERS_NS, lambda c: f"is {dig(c, 'status', 'liveness')}"))
    spin = [sys.executable, "-c", "while True: pass"]
    busy = [rig.sandbox.spawn(f"busy-{index}", spin) for index in range(BUSY_PROCESSES)]
    began = time.monotonic()
    while time.monotonic() < began + SECONDS:
        for cordoned, state in ((True, "unpinned"), (False, "pinned")):
            rig.seen[r.WORKLOADS, state].clear()
            await rig.edit_cluster("east", cordoned=cordoned)
            await rig.reached(r.WORKLOADS, state, *waiting)
    load = f"{BUSY_PROCESSES} busy processes and redirects for {time.monotonic() - began:.0f} s"
    for process in busy:
        process.kill()

    suspected, quarantined = (len(rig.seen[r.CLUSTERS, f"is {state}"]) for state in ("Suspect", "Quarantined"))
    report(f"{load}: clusters quarantined", f"{quarantined}; {suspected} missed a probe", "none", not quarantined)
    restarted = sum(bool(dig(job, "status", "pastAttempts")) for job in await rig.hub.list(r.JOBS, WORKLOAD))
    measured = f"{restarted} restarted; the latest of {len(margins)} renewals had {min(margins):.0f} s left"
    is_met = not restarted and min(margins) > 0 and rig.daemon.running
    report(f"meanwhile, {FENCED} jobs with a lease of {SHORTEST_LEASE_SECONDS} s", measured, "none expires", is_met)
