"""How soon a cluster that returns has its quota back, with a full load of abandoned pods that stop at once."""

import time

from benchmarks.rig import in_parallel, report
from fournos.sandbox.nodes import add_nodes
from hearth.objects import Json, dig
from tests import kinds as r
from tests.builders import H100
from tests.integration.hub import WORKLOAD
from tests.integration.world import eventually

JOBS, TARGET_SECONDS = 200, 25


def flavors_with_quota(queue: Json) -> frozenset[str]:
    """Of a ClusterQueue or a Cohort."""
    flavors = (flavor for group in dig(queue, "spec", "resourceGroups") or () for flavor in group["flavors"])
    return frozenset(
        flavor["name"]
        for flavor in flavors
        if any(each["name"] == H100 and str(each["nominalQuota"]) != "0" for each in flavor["resources"])
    )


def _running_on(job):
    return dig(job, "status", "phase") == "Running" and f"runs on {job['status']['cluster']}"


async def returning(rig):
    """The jobs have no fence and move at once, so their old pods still run when the cluster returns."""
    rig.watches.append(rig.watch(rig.hub, r.JOBS, WORKLOAD, _running_on))
    rig.watches.append(rig.watch(rig.hub, r.CLUSTER_QUEUES, None, lambda queue: "east" in flavors_with_quota(queue)))
    for name in ("east", "west"):
        await add_nodes(rig.server(name).client, "many", count=JOBS - 1)
        await rig.cluster(name, gpuSummary=f"{8 * JOBS}x H100")
    names, failover = [f"moves-{n}" for n in range(JOBS)], {"policy": "Always", "fence": False, "lostAfterSeconds": 0}
    await in_parallel(lambda name: rig.submit(name, cluster="east", exclusive=False, failover=failover), names)
    await rig.reached(r.JOBS, "runs on east", *names)
    await rig.cut("east")
    await rig.reached(r.JOBS, "runs on west", *names)

    back = rig.seen[r.CLUSTER_QUEUES, True]
    back.clear()
    healed = time.monotonic()
    rig.links["east"].heal()
    took = min((await eventually(lambda: back, timeout=300)).values()) - healed
    what = f"a cluster returns with {JOBS} abandoned pods, to its quota"
    report(what, f"{took:.1f} s", f"{TARGET_SECONDS} s", took <= TARGET_SECONDS, "12 to 15 s for five probes")
