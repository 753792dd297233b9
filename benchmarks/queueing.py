"""Admission latency, a storm of redirects, idleness, memory and a restart, with many jobs waiting."""

import asyncio
import signal
import statistics
import time
from collections import namedtuple

import psutil

from benchmarks.rig import DEFAULTS, in_parallel, report
from fournos.core.workload import Demand, Priority, queueing_spec
from tests import kinds as r
from tests.builders import H100, SLOT, gpus
from tests.integration.hub import QUEUE, UNFORKED, WORKLOAD, Daemon
from tests.integration.proxy import meddling_proxy
from tests.integration.world import eventually

SAMPLES = 24
IDLE_SECONDS = 30
# These take one of west's slots and no GPU, so they are admitted whatever else waits.
SMALL = {"cluster": "west", "exclusive": False, "hardware": None}
Storm = namedtuple("Storm", "took floor order queued admitted bare_admitted")


async def submit_to_admitted(rig, name, spec=SMALL):
    began = time.monotonic()
    await rig.submit(name, **spec)
    return await rig.reached(r.JOBS, "Admitted", name) - began


async def bare_to_admitted(rig, name):
    spec = queueing_spec(Demand({SLOT: 1}, pin="west"), Priority()) | {"queueName": QUEUE}
    began = time.monotonic()
    await rig.hub.create(r.WORKLOADS, {"metadata": {"name": name, "namespace": WORKLOAD}, "spec": spec})
    return await rig.reached(r.WORKLOADS, "admitted", name) - began


async def latencies(rig, prefix, spec=SMALL):
    """The medians of jobs and of bare Workloads, taken in turns."""
    jobs, bare = [], []
    for index in range(SAMPLES):
        bare.append(await bare_to_admitted(rig, f"{prefix}-bare-{index}"))
        await asyncio.sleep(0.3)
        jobs.append(await submit_to_admitted(rig, f"{prefix}-{index}", spec))
        await rig.reached(r.JOBS, "Running", f"{prefix}-{index}")
        await asyncio.sleep(0.3)
    for index in range(SAMPLES):
        await rig.hub.delete(r.WORKLOADS, f"{prefix}-bare-{index}", WORKLOAD)
        await rig.hub.delete(r.JOBS, f"{prefix}-{index}", WORKLOAD)
    await rig.settle()
    return statistics.median(jobs) * 1000, statistics.median(bare) * 1000


async def after_an_end(rig):
    """Freed quota makes Kueue look at every waiting Workload again, and a new one has to wait its turn."""
    times = {submit_to_admitted: [], bare_to_admitted: []}
    for index, (submit, taken) in enumerate([*times.items()] * 3):
        await submit_to_admitted(rig, f"ends-{index}")
        await rig.finish("west", f"ends-{index}")
        await rig.job(f"ends-{index}", "Succeeded")
        await asyncio.sleep(2)
        taken.append(await submit(rig, f"after-{index}"))
        await rig.settle()
    return map(statistics.median, times.values())


async def fill(rig, names):
    await in_parallel(lambda name: rig.submit(name, cluster="east", exclusive=False), names)
    await rig.reached(r.JOBS, "Pending", *names)
    await rig.settle()


async def block(rig):
    """East is locked and west's GPUs are taken, so that every job for GPUs waits."""
    await rig.lock("east")
    await rig.submit("hog", cluster="west", exclusive=False, hardware=gpus(8))
    await rig.job("hog", "Running")


async def counted_requests(rig, during, settle=5):
    """What a fresh daemon sends to the hub while `during` runs, apart from watches and the lease."""
    sent = []

    def note(request):
        if "watch" not in request.query and "leases" not in request.path:
            sent.append(request.method)

    env = rig.daemon.env
    await rig.daemon.stop()
    async with meddling_proxy(rig.sandbox.hub, note) as port:
        daemon = await Daemon.create(rig.sandbox, "counted", f"http://127.0.0.1:{port}", UNFORKED)
        await daemon.start(env)
        await eventually(lambda: daemon.metric("fournos_leader"))
        await eventually(lambda: daemon.metric("fournos_workqueue_depth"), lambda depth: depth == 0, timeout=300)
        await asyncio.sleep(settle)
        at_start = len(sent)
        result = await during(daemon)
        await daemon.stop()
    await rig.daemon.start(env)
    return sent[:at_start], sent[at_start:], result


async def idle_cpu(daemon):
    process = psutil.Process(daemon.process.pid)
    process.cpu_percent()
    await asyncio.sleep(IDLE_SECONDS)
    return process.cpu_percent()


async def thousand(rig):
    await block(rig)
    alone, floor = await latencies(rig, "alone")
    report(
        "submit to Admitted, median",
        f"{alone:.0f} ms ({alone / floor:.1f}x)",
        "2.5x",
        alone <= 2.5 * floor,
        f"{floor:.0f} ms",
    )
    names = [f"job-{index:04}" for index in range(1000)]
    await fill(rig, names)
    report("memory, 1,000 jobs", f"{rig.mebibytes:.0f} MiB", "150 MiB", rig.mebibytes <= 150)
    crowded, floor = await latencies(rig, "crowded")
    met = crowded <= 1.5 * alone
    report(
        "the same, 1,000 waiting",
        f"{crowded:.0f} ms ({crowded / alone:.1f}x the above)",
        "1.5x",
        met,
        f"{floor:.0f} ms",
    )
    after, floor = await after_an_end(rig)
    report(
        "the same, two seconds after a job has ended", f"{after:.2f} s", "1.5x", after <= 1.5 * floor, f"{floor:.2f} s"
    )
    _, sent, cpu = await counted_requests(rig, idle_cpu)
    report("1,000 waiting, idle", f"{len(sent)} requests, {cpu:.1f}% of a core", "none, 2%", not sent and cpu < 2)
    await storms(rig, names)


async def storm(rig, names):
    """Redirects them all, and brings them back. Returns how long the first took, beside the same writes made bare."""
    await eventually(lambda: rig.daemon.metric("fournos_leader"))
    await rig.settle()
    for state in ((r.FLAVORS, "false"), (r.WORKLOADS, "unpinned")):
        rig.seen[state].clear()
    await rig.edit_cluster("east", cordoned=True)
    began = await rig.reached(r.FLAVORS, "false", "east")
    await rig.reached(r.WORKLOADS, "unpinned", names[200])
    submitted, new = time.monotonic(), f"new-{began:.0f}"
    admitted, bare_admitted = await asyncio.gather(submit_to_admitted(rig, new), bare_to_admitted(rig, f"bare-{new}"))
    queued = await rig.reached(r.WORKLOADS, "pinned", new) - submitted
    took = await rig.reached(r.WORKLOADS, "unpinned", *names) - began
    order = statistics.correlation(range(len(names)), [rig.seen[r.WORKLOADS, "unpinned"][name] for name in names])
    await rig.settle()
    await pinned_again(rig, names, lambda: rig.edit_cluster("east", cordoned=False))

    await rig.daemon.stop()
    unpinned = {"spec": queueing_spec(Demand({SLOT: 1, H100: 8}, avoid=("east",)), Priority())}

    async def bare(name):
        await rig.hub.patch(r.JOBS, name, WORKLOAD, {"status": {"redirectedFrom": "east"}}, subresource="status")
        await rig.hub.patch(r.WORKLOADS, name, WORKLOAD, unpinned)

    began = time.monotonic()
    await in_parallel(bare, names)
    floor = time.monotonic() - began
    await rig.settle()
    await pinned_again(rig, names, lambda: rig.daemon.start(rig.daemon.env))
    return Storm(took, floor, order, queued, admitted, bare_admitted)


async def pinned_again(rig, names, cause):
    rig.seen[r.WORKLOADS, "pinned"].clear()
    await cause()
    await rig.reached(r.WORKLOADS, "pinned", *names)
    await rig.settle()


async def storms(rig, names):
    runs = sorted([await storm(rig, names) for _ in range(3)], key=lambda run: run.took / run.floor)
    middle, ratios = runs[1], ", ".join(f"{run.took / run.floor:.2f}x" for run in runs)
    measured, met = f"{middle.took:.1f} s ({ratios})", middle.took <= 1.2 * middle.floor
    report("1,000 pinned jobs redirected, median of three", measured, "1.2x", met, f"{middle.floor:.1f} s")
    order, queued = min(run.order for run in runs), max(run.queued for run in runs)
    suspects = len(rig.seen[r.CLUSTERS, "Suspect"])
    report("in those storms: correlation of age and order, the least", f"{order:.2f}", "oldest first", order > 0.9)
    report("in those storms: clusters suspected", suspects, "none", not suspects)
    report("in those storms: a new job reaches Kueue, the latest", f"{queued:.1f} s", "on time", queued < 2)
    met = middle.admitted <= 1.5 * middle.bare_admitted
    report(
        "in the median one: Kueue admits it", f"{middle.admitted:.1f} s", "1.5x", met, f"{middle.bare_admitted:.1f} s"
    )


async def ten_thousand(rig):
    await block(rig)
    await fill(rig, [f"job-{index:05}" for index in range(10_000)])
    sizes = [rig.mebibytes]
    for round_ in range(3):
        names = [f"churn-{round_}-{index}" for index in range(500)]
        await fill(rig, names)
        await in_parallel(lambda name: rig.hub.delete(r.JOBS, name, WORKLOAD), names)
        await rig.reached(r.WORKLOADS, None, *names)
        sizes.append(rig.mebibytes)
    measured = f"{sizes[0]:.0f} MiB; {', '.join(f'{size:.0f}' for size in sizes[1:])} after each 500 come and go"
    report("memory, 10,000 jobs", measured, "400 MiB, flat", max(sizes) <= 400 and sizes[-1] < 1.02 * sizes[1])

    await rig.settle()
    await rig.daemon.stop(signal.SIGTERM)
    began = time.monotonic()
    for resource in (r.JOBS, r.WORKLOADS):
        async for _ in rig.hub.pages(resource, WORKLOAD):
            pass
    floor, began = time.monotonic() - began, time.monotonic()
    await rig.daemon.start(DEFAULTS)
    took = time.monotonic() - began
    at_start, _, _ = await counted_requests(rig, lambda _: asyncio.sleep(0))
    writes = len([method for method in at_start if method != "GET"])
    measured = f"{took:.1f} s ({took / floor:.1f}x), {writes} writes"
    report("restart with 10,000 jobs", measured, "3x, no write", took <= 3 * floor and not writes, f"{floor:.1f} s")
