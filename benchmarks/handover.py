"""From the end of one job to the start of the next, in a long queue."""

import asyncio
import statistics
import time

from benchmarks.rig import in_parallel, report
from fournos.api import JOB_NAME_LABEL
from fournos.core.workload import Demand, Priority, queueing_spec
from hearth.kube.informer import NameInformer
from tests import kinds as r
from tests.builders import H100, SLOT
from tests.integration.hub import QUEUE, TARGET_NS, WORKLOAD
from tests.integration.world import eventually

ROUNDS = 5
# All that take turns have it, so each goes before the thousand and preempts no other.
FIRST = Priority(100, "first")


async def handover(rig):
    pods = NameInformer(
        rig.server("west").client,
        r.PODS,
        lambda pod: (pod["metadata"]["labels"][JOB_NAME_LABEL], pod["status"]["phase"]),
        TARGET_NS,
    )
    moments = {}
    pods.on_change(lambda _, __, new: moments.setdefault(new, time.monotonic()))
    rig.watches.append(asyncio.create_task(pods.run()))
    await rig.priority_class(FIRST.class_name, FIRST.value)
    await rig.lock("east")

    async def job(index):
        await rig.submit(f"turn-{index}", clusters=["west"], priority=FIRST.class_name)

    async def bare(index):
        spec = queueing_spec(Demand({SLOT: 1, H100: 8}, only=("west",)), FIRST) | {"queueName": QUEUE}
        await rig.hub.create(r.WORKLOADS, {"metadata": {"name": f"bare-{index}", "namespace": WORKLOAD}, "spec": spec})

    await job(0)
    await rig.job("turn-0", "Running")
    names = [f"job-{index:04}" for index in range(1000)]
    await in_parallel(lambda name: rig.submit(name, clusters=["west"]), names)
    await rig.reached(r.JOBS, "Pending", *names)

    ours, kueues = [], []
    for index in range(ROUNDS):
        await job(index + 1)
        await rig.settle()
        await rig.finish("west", f"turn-{index}")
        created = await eventually(lambda index=index: moments.get((f"turn-{index + 1}", "Pending")))
        ours.append(created - moments[f"turn-{index}", "Succeeded"])
    await bare(0)
    await rig.finish("west", f"turn-{ROUNDS}")
    await rig.reached(r.WORKLOADS, "admitted", "bare-0")
    for index in range(ROUNDS):
        await bare(index + 1)
        await rig.settle()
        began = time.monotonic()
        await rig.hub.delete(r.WORKLOADS, f"bare-{index}", WORKLOAD)
        kueues.append(await rig.reached(r.WORKLOADS, "admitted", f"bare-{index + 1}") - began)

    took, floor = statistics.median(ours), statistics.median(kueues)
    what = f"a pod ends, to the next job's pod created, 1,000 waiting, median of {ROUNDS}"
    report(what, f"{took:.2f} s ({took / floor:.2f}x)", "1.15x", took <= 1.15 * floor, f"{floor:.2f} s")
