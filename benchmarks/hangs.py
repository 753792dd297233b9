"""How soon a hung job is stopped, and what it costs to watch jobs that are well, at the default settings."""

import asyncio
import time
from datetime import datetime

import psutil

from benchmarks.rig import in_parallel, report
from fournos.logs.timestamps import split_stamp
from fournos.sandbox.nodes import add_nodes
from hearth.objects import dig
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import TARGET_NS, WORKLOAD
from tests.integration.world import eventually

# More than the minute between two samples, as a real timeout is.
TIMEOUT = 90
JOBS, SECONDS = 1000, 120


async def hang(rig, timeout=TIMEOUT):
    """The stop is the moment at which the API server shows that a pod is being deleted."""
    east, pod = rig.server("east").client, template("forever")
    await add_nodes(east, "gang", count=3)
    await rig.cluster("east", gpuSummary="32x H100")
    gang = run(pod, 3, pod, framework="Torch", hangTimeoutSeconds=timeout)
    await rig.submit("hung", cluster="east", hardware=gpus(32), run=gang)
    await rig.job("hung", "Running", attempt=lambda attempt: attempt and "startedAt" in attempt)
    rig.watches.append(rig.watch(east, r.PODS, TARGET_NS, lambda pod: "deletionTimestamp" in pod["metadata"]))
    await asyncio.sleep(timeout / 2)
    await rig.node("east", "east-0", "hang")
    await asyncio.sleep(timeout / 2)
    last = max([await _last_line(east, pod) for pod in await rig.pods("east", "hung", 4)])
    stopped = min((await eventually(lambda: rig.seen[r.PODS, True], timeout=2 * timeout)).values())
    took = time.time() - (time.monotonic() - stopped) - last.timestamp()
    cause = (await rig.job("hung", "Failed"))["attempt"]["cause"]
    what = f"a gang of four hangs: its last progress to its stop, with a timeout of {timeout} s"
    report(what, f"{took:.1f} s", f"{timeout + 15} s", cause == "Hung" and timeout <= took <= timeout + 15)


async def _last_line(client, pod) -> datetime:
    path = r.PODS.path(TARGET_NS, pod["metadata"]["name"], "log")
    return max([split_stamp(line)[0] async for line in client.lines(path, {"tailLines": 1, "timestamps": "true"})])


async def watching(rig, jobs=JOBS, seconds=SECONDS):
    """First with all that the daemon does for running jobs, then without the samples that it keeps of their logs."""
    await add_nodes(rig.server("east").client, "many", count=jobs // 8 + 1)
    await add_nodes(rig.server("west").client, "many", count=jobs // 8 + 1)
    await rig.settle()
    idle = await _percent_of_a_core(rig, seconds / 4)
    spec, names = run(template("forever"), hangTimeoutSeconds=1200), [f"well-{index}" for index in range(jobs)]
    await in_parallel(lambda name: rig.submit(name, hardware=gpus(1), run=spec), names)
    await rig.reached(r.JOBS, "Running", *names)
    await _report_cost(rig, f"watching {jobs:,} running jobs, and keeping their logs' ends", idle, seconds)
    await rig.daemon.restart(rig.daemon.env | {"FOURNOS_LOGS_KEPT_KIB": "0"})
    await _report_cost(rig, f"watching {jobs:,} running jobs alone", idle, seconds)


async def _report_cost(rig, what, idle, seconds):
    await rig.settle()
    await asyncio.sleep(seconds / 2)  # Each job's first look lists its launcher too.
    before = await _versions(rig)
    added = await _percent_of_a_core(rig, seconds) - idle
    written = len(await _versions(rig) - before)
    measured = f"{added:.1f}% of a core more; {written} jobs written"
    report(what, measured, "10%", added < 10 and not written, f"{idle:.1f}%")


async def _percent_of_a_core(rig, seconds):
    daemon = psutil.Process(rig.daemon.process.pid)
    daemon.cpu_percent()
    await asyncio.sleep(seconds)
    return daemon.cpu_percent()


async def _versions(rig):
    return {dig(job, "metadata", "resourceVersion") for job in await rig.hub.list(r.JOBS, WORKLOAD)}
