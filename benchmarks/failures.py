"""How quickly jobs get past a bad node or cluster whose API server lives, at the default settings."""

import time

from benchmarks.rig import report
from fournos.sandbox.nodes import add_nodes
from hearth.objects import dig
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import TARGET_NS, WORKLOAD
from tests.integration.world import condition, eventually

QUEUED = 8


def _started_attempt(job):
    attempt = dig(job, "status", "attempt") or {}
    return attempt.get("startedAt") and f"attempt {attempt['number']} runs on {attempt['cluster']}"


def _scheduling(pod):
    return condition(pod["status"], "PodScheduled").get("reason")


async def _when(rig, resource, state):
    """When the first object reached the state. A miss is still measured, within reason."""
    return min((await eventually(lambda: rig.seen[resource, state], timeout=400)).values())


async def failures(rig):
    rig.watches.append(rig.watch(rig.hub, r.JOBS, WORKLOAD, _started_attempt))
    rig.watches.append(rig.watch(rig.server("east").client, r.PODS, TARGET_NS, _scheduling))
    await _unschedulable(rig)
    await _rejecting_node(rig)
    await _dead_node(rig)


async def _unschedulable(rig):
    """The job must run beside a pod that only west has, which only east's scheduler can find out."""
    cache = {"name": "cache", "namespace": TARGET_NS, "labels": {"app": "cache"}}
    await rig.server("west").client.create(r.PODS, {"metadata": cache, "spec": template()["spec"]})
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": cache["labels"]}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    await rig.submit("picky", cluster="east", run=run(template("forever", affinity=affinity)))
    refused = await _when(rig, r.PODS, "Unschedulable")
    took = await _when(rig, r.JOBS, "attempt 2 runs on west") - refused
    report("pods unschedulable, to running on another cluster", f"{took:.1f} s", "45 s", took <= 45)
    await rig.delete_job("picky")


async def _rejecting_node(rig):
    """West can run one job at a time, so the others are offered to east's only node."""
    await rig.node("east", "east-0", "reject")
    names, began = [f"queued-{index}" for index in range(QUEUED)], time.monotonic()
    for name in names:
        await rig.submit(name, run=run(template(2)))
    succeeded, failed = rig.seen[r.JOBS, "Succeeded"], rig.seen[r.JOBS, "Failed"]
    await eventually(lambda: all(name in succeeded or name in failed for name in names), timeout=400)
    took, statuses = time.monotonic() - began, [await rig.job(name) for name in names]
    rejected = sum(each["cause"] == "NodeRejected" for status in statuses for each in status.get("pastAttempts", ()))
    measured = f"{len(failed)} failed; {rejected} rejected; all ended in {took:.0f} s"
    report(f"a node rejects every pod, and {QUEUED} jobs queue", measured, "none fails", rejected and not failed)


async def _dead_node(rig):
    """The jobs have the default grace period, and the surviving pod exits promptly."""
    east = rig.server("east").client
    await add_nodes(east, "gang", count=6)

    async def lose_a_node(name, **failover):
        pod = template("forever")
        gang = run(pod, 1, pod, framework="Torch", disruptionLimit=10)
        await rig.submit(name, hardware=gpus(16), run=gang, failover={"policy": "Always"} | failover)
        await rig.job(name, "Running", attempt=lambda attempt: attempt and "startedAt" in attempt)
        [worker] = await rig.pods("east", name, 1, "worker")
        rig.seen[r.JOBS, "attempt 2 runs on east"].clear()
        killed = time.monotonic()
        return await rig.node("east", worker["spec"]["nodeName"], "kill"), killed

    async def until_it_runs_again(name, since):
        took = await rig.reached(r.JOBS, "attempt 2 runs on east", name) - since
        await rig.delete_job(name)
        return took

    node, _ = await lose_a_node("proven")
    taints = [*node["spec"]["taints"], {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]
    tainted = time.monotonic()
    await east.patch(r.NODES, node["metadata"]["name"], None, {"spec": {"taints": taints}})
    took = await until_it_runs_again("proven", tainted)
    report("a node is proven off, to its gang running again", f"{took:.1f} s", "10 s", took <= 10)

    took = await until_it_runs_again("unfenced", (await lose_a_node("unfenced", fence=False))[1])
    report("a node turns not Ready, to its gang running again, with fence: false", f"{took:.1f} s", "40 s", took <= 40)

    took = await until_it_runs_again("silent", (await lose_a_node("silent"))[1])
    report("a node turns not Ready and stays silent, to its gang running again", f"{took:.1f} s", "380 s", took <= 380)
