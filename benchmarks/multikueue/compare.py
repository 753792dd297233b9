"""The same jobs through MultiKueue and through Fournos. BACKLOG sets the length of the queue."""

import asyncio
import os
import time
from collections import Counter
from functools import partial
from statistics import median

import psutil

from benchmarks.multikueue import build
from benchmarks.multikueue.systems import GPUS, JOB_LABEL, Fournos, MultiKueue
from benchmarks.rig import in_parallel, report
from fournos.sandbox.pod_script import RUN_SECONDS
from hearth.objects import dig
from tests import kinds as r
from tests.integration.hub import TARGET_NS
from tests.integration.world import eventually

SAMPLES = 15
OUTAGES = {"refuse": "refuses connections", "silence": "goes silent"}
# This is also how often MultiKueue looks at each running job, and its source takes 0 to mean never.
SHORTEST_TIMEOUT = "--worker-lost-timeout=1s"
FAILOVERS = {
    "unfenced": {"failover": {"policy": "Always", "fence": False, "lostAfterSeconds": 0}},
    "fenced": {"failover": {"policy": "Always", "lostAfterSeconds": 30}},
}


async def multikueue(rig):
    await rig.daemon.stop()
    ours, peer = Fournos(rig), MultiKueue(rig, build.kueue())
    for cluster, gpus in GPUS.items():
        await rig.set_nodes(cluster, gpus=gpus)
        rig.watches.append(rig.watch(rig.server(cluster).client, r.PODS, TARGET_NS, partial(_place, cluster)))

    await peer.install()
    await _compare_outages(rig, ours, peer)
    await _compare_speed(rig, ours, peer, int(os.environ.get("BACKLOG", "1000")))


def _report(what, ours, theirs, is_ahead):
    report(what, ours, "ahead", is_ahead, f"MultiKueue: {theirs}")


async def _compare_outages(rig, ours, peer):
    await peer.restart(SHORTEST_TIMEOUT)
    their_moves = {how: await _outage(rig, peer, how, {"running": {}}) for how in OUTAGES}
    await peer.restart()
    await ours.start()
    for how, words in OUTAGES.items():
        for job, (took, note) in (await _outage(rig, ours, how, FAILOVERS)).items():
            theirs, their_note = their_moves[how]["running" if job in FAILOVERS else job]
            what = f"a cluster {words}, to a pod elsewhere: the {job} job"
            _report(what, f"{took:.1f} s{note}", f"{theirs:.1f} s{their_note}", took < theirs)
    await rig.daemon.stop()


async def _compare_speed(rig, ours, peer, count):
    """MultiKueue goes first, so that the finished jobs of the other system are no burden to it."""
    await peer.restart()
    their_starts, (their_rate, their_cpu) = await _starts(rig, peer), await _backlog(rig, peer, count)
    await ours.start()
    starts, (rate, cpu) = await _starts(rig, ours), await _backlog(rig, ours, count)

    shown = [f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})" for times in (starts, their_starts)]
    _report(f"submission to a pod on a target, median of {SAMPLES}", *shown, median(starts) < median(their_starts))
    what = f"jobs a second through a backlog of {count:,} (CPU for each job)"
    _report(what, f"{rate:.1f} ({cpu})", f"{their_rate:.1f} ({their_cpu})", rate > their_rate)


def _place(cluster, pod):
    return cluster, dig(pod, "metadata", "labels", JOB_LABEL)


async def _created(rig, job, clusters=GPUS):
    """When the job's first pod on one of the clusters was created."""
    seen = [rig.seen[r.PODS, (cluster, job)] for cluster in clusters]
    return min(await eventually(lambda: [moment for pods in seen for moment in pods.values()], timeout=200))


async def _pods(rig, cluster, job=None):
    return await rig.server(cluster).client.list(r.PODS, TARGET_NS, labels=f"{JOB_LABEL}={job}" if job else JOB_LABEL)


async def _clear(rig, system):
    """Remove the system's jobs, and wait until their pods are gone."""
    for job in await rig.hub.list(system.kind, system.namespace):
        await rig.hub.delete(system.kind, job["metadata"]["name"], system.namespace)
    for cluster in GPUS:
        await eventually(partial(_pods, rig, cluster), lambda pods: not pods, timeout=120)
    await eventually(lambda: rig.hub.list(r.WORKLOADS, system.namespace), lambda left: not left, timeout=120)
    for (resource, _), times in rig.seen.items():
        if resource is r.PODS:
            times.clear()


async def _starts(rig, system):
    await rig.settle()
    times = []
    for index in range(SAMPLES):
        began = time.monotonic()
        await system.submit(f"sample-{index}", 1, "forever")
        times.append(await _created(rig, f"sample-{index}") - began)
        await asyncio.sleep(0.5)
    await _clear(rig, system)
    return times


async def _outage(rig, system, how, running):
    """At one moment east is cut off, west's only job ends, and a new job arrives. One job was waiting for GPUs."""
    await rig.settle()
    await system.submit("hog", GPUS["west"], "forever")
    await _created(rig, "hog", ["west"])
    for job, spec in running.items():
        await system.submit(job, 1, "forever", **spec)
        await _created(rig, job, ["east"])
    await system.submit("waiting", GPUS["east"], "forever")
    await asyncio.sleep(4)  # Longer than either system takes to learn that the pods run.
    [hog] = await _pods(rig, "west", "hog")

    began = time.monotonic()
    getattr(rig.links["east"], how)()
    await system.submit("new", 1, "forever")
    await rig.patch_pod("west", hog, {"metadata": {"annotations": {RUN_SECONDS: "0"}}})

    async def move(job):
        took = await _created(rig, job, ["west"]) - began
        still_runs = any(pod["status"]["phase"] == "Running" for pod in await _pods(rig, "east", job))
        return job, (took, ", and the old pod still runs" * still_runs)

    moves = dict(await asyncio.gather(*map(move, ["waiting", "new", *running])))
    rig.links["east"].refuse()  # Ends the connections that were silenced.
    rig.links["east"].heal()
    await system.connected()
    await _clear(rig, system)
    return moves


async def _backlog(rig, system, count):
    """From the first submission until every job has succeeded on the hub. Each takes a GPU and exits at once."""
    await rig.settle()
    names = [f"job-{index:04}" for index in range(count)]
    before, began = _cpu_seconds(rig), time.monotonic()
    await in_parallel(lambda name: system.submit(name, 1, 0), names)
    took = await rig.reached(system.kind, "Succeeded", *names) - began
    spent = (_cpu_seconds(rig) - before).most_common()
    return count / took, ", ".join(f"{program} {1000 * seconds / count:.0f} ms" for program, seconds in spent)


def _cpu_seconds(rig):
    """By program. The simulated kubelets and the links run in this process."""
    seconds = Counter(benchmark=time.process_time())
    for name, process in rig.sandbox.processes.items():
        if process.returncode is None:
            seconds[name.partition("-")[0]] += sum(psutil.Process(process.pid).cpu_times()[:2])
    return seconds
