"""A very long queue of twenty teams, whose jobs keep ending. BENCH_JOBS sets its length."""

import asyncio
import math
import os
import sys
import time

from benchmarks.queueing import bare_to_admitted, submit_to_admitted
from benchmarks.rig import in_parallel, report
from benchmarks.teams import shared_by
from hearth.kube.informer import NameInformer
from hearth.objects import dig
from tests import kinds as r
from tests.builders import run, template
from tests.integration.hub import WORKLOAD
from tests.integration.world import eventually

JOBS, TEAMS, SAMPLES = int(os.environ.get("BENCH_JOBS", "50000")), 20, 100
MEMORY_LIMIT_MIB, USABLE_SECONDS = 768, 10
MOST_SAMPLING_SECONDS = 240


async def backlog(rig):
    async with shared_by(rig, {f"team-{index}": 1 for index in range(TEAMS)}) as teams:
        members, began = list(teams.values()), time.monotonic()
        await rig.lock("east")
        await members[0].submit("hog")
        await members[0].job("hog", "Running")

        async def submit(index):
            await members[index % TEAMS].submit(f"job-{index}", run=run(template(2)))
            if index % 1000 == 0:
                print(f"{index} jobs, {time.monotonic() - began:.0f} s, {rig.mebibytes:.0f} MiB", file=sys.stderr)

        await in_parallel(submit, range(JOBS))
        while await rig.daemon.metric("fournos_workqueue_depth"):  # noqa: ASYNC110 - Asking often would slow it down.
            await asyncio.sleep(5)
        await rig.settle()
        print(f"all are queued after {time.monotonic() - began:.0f} s", file=sys.stderr)
        await _admissions(rig, members[0])
        size = rig.mebibytes
        report(f"memory with {JOBS:,} jobs", f"{size:.0f} MiB", f"{MEMORY_LIMIT_MIB} MiB", size <= MEMORY_LIMIT_MIB)
        await _views(rig, members[0])


async def _admissions(rig, member):
    ended = set()
    pods = NameInformer(rig.server("west").client, r.PODS, lambda pod: dig(pod, "status", "phase"))
    pods.on_change(lambda name, _, phase: ended.add(name) if phase == "Succeeded" else None)
    rig.watches.append(asyncio.create_task(pods.run()))
    await member.client.delete(r.JOBS, "hog", member.namespace)
    await eventually(lambda: ended, timeout=600)

    ours, bare, began = [], [], time.monotonic()
    while len(ours) < SAMPLES and time.monotonic() < began + MOST_SAMPLING_SECONDS:
        name = f"new-{len(ours)}"
        bare.append(await bare_to_admitted(rig, f"bare-{name}"))
        await rig.hub.delete(r.WORKLOADS, f"bare-{name}", WORKLOAD)
        await asyncio.sleep(0.3)
        ours.append(await submit_to_admitted(rig, name))
        await rig.hub.delete(r.JOBS, name, WORKLOAD)
        await asyncio.sleep(0.3)
    took, floor = ([sorted(each)[math.ceil(part * len(each)) - 1] for part in (0.5, 0.99)] for each in (ours, bare))
    what = f"{JOBS:,} wait and {len(ended)} end: submit to Admitted, median and 99th percentile of {len(ours)}"
    measured = f"{took[0]:.2f} s, {took[1]:.2f} s ({took[1] / floor[1]:.1f}x)"
    report(what, measured, "2x", took[1] <= 2 * floor[1], f"{floor[0]:.2f} s, {floor[1]:.2f} s")


async def _views(rig, member):
    env = {"KUBECONFIG": str(member.kubeconfig)}
    for command, last_words in ((["jobs"], "job-0"), (["ui", "--no-browser"], "http://")):
        began = time.monotonic()
        process = rig.sandbox.spawn(command[0], [sys.executable, "-m", "fournos", *command], env)
        await eventually(lambda log=process.log, words=last_words: words in log.read_text(), timeout=300)
        took, what = time.monotonic() - began, f"`fournos {command[0]}` for a team with {JOBS // TEAMS:,} of them"
        report(what, f"{took:.1f} s", f"{USABLE_SECONDS} s", took <= USABLE_SECONDS)
