"""What archiving the logs of a large, talkative gang costs, and whether a line is lost."""

import asyncio
import time

import psutil
import yaml

from benchmarks.reaction import TimedLink, lateness
from benchmarks.rig import report
from fournos.sandbox import s3
from fournos.sandbox.control_plane import logs_api
from fournos.sandbox.nodes import add_nodes
from fournos.sandbox.pod_script import LINES_PER_SECOND
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import ROOT, WORKLOAD
from tests.integration.world import eventually

PODS, RATE, SECONDS = 200, 100, 150
_TICK = 0.05


async def archive(rig):
    """It lasts longer than a simulated kubelet keeps a line, and the pods are gone when their logs are checked."""
    server, others = await s3.start(rig.sandbox), [f"c{index}" for index in range(8)]
    await rig.daemon.restart(rig.daemon.env | server.daemon_settings())
    await eventually(await logs_api.register(rig.sandbox.hub, rig.daemon.logs_port))
    for name in others:
        rig.links[name] = TimedLink(rig.server(name).port)
    await rig.add_clusters(*others)
    await add_nodes(rig.server("west").client, "gang", count=PODS // 8)
    await rig.cluster("west", gpuSummary=f"{PODS + 8}x H100")
    pod = template("forever")
    pod["metadata"]["annotations"][LINES_PER_SECOND] = str(RATE)
    await rig.submit("talkative", cluster="west", hardware=gpus(PODS), run=run(pod, PODS - 1, pod, framework="Torch"))
    status = await rig.job("talkative", "Running", attempt=lambda attempt: attempt and "startedAt" in attempt)

    daemon, began, mebibytes = psutil.Process(rig.daemon.process.pid), time.monotonic(), 0
    daemon.cpu_percent()
    own_delay = 0  # This process plays the kubelets and also clocks the probes, so its own delays count as theirs.
    while (before := time.monotonic()) < began + SECONDS:
        await asyncio.sleep(_TICK)
        own_delay, mebibytes = max(own_delay, time.monotonic() - before - _TICK), max(mebibytes, rig.mebibytes)
    percent, late = daemon.cpu_percent(), lateness([rig.links[name] for name in others], began)
    await rig.hub.patch(r.JOBS, "talkative", WORKLOAD, {"spec": {"shutdown": "Stop"}})
    await rig.job("talkative", "Stopped")
    await rig.pods("west", "talkative", 0)
    await eventually(lambda: rig.daemon.metric("fournos_log_archive_pending_bytes"), lambda pending: not pending)

    logs = await _read_back(rig, status["attempt"]["uid"])
    whole = [lines for lines in logs if lines]
    what = f"{PODS} pods print {RATE} lines a second for {SECONDS} s: logs archived without a gap"
    report(what, f"{len(whole)}, with {sum(whole):,} lines", PODS, len(whole) == PODS)
    measured = f"{late:.0f} ms late ({percent:.0f}% of a core)"
    report("the latest probe meanwhile", measured, "100 ms", late <= 100, f"{own_delay * 1000:.0f} ms")
    limit = yaml.safe_load((ROOT / "charts/fournos/values.yaml").read_text())["resources"]["limits"]["memory"]
    report("the daemon's memory", f"{mebibytes:.0f} MiB", limit, mebibytes <= int(limit.removesuffix("Mi")))
    for name in others:
        await rig.links[name].close()


async def _read_back(rig, attempt):
    """For each pod, how many lines it has, or None unless they are all there, each once and in order."""
    job, query = logs_api.SERVED.path(WORKLOAD, "talkative"), {"attempt": attempt, "archived": "true"}

    async def check(log):
        chosen = query | {"pod": log["pod"], "container": log["container"]}
        greeting, *steps, last = [line async for line in rig.hub.lines(f"{job}/log", chosen)]
        is_counted = all(line.endswith(b" step %d\n" % step) for step, line in enumerate(steps, 1))
        return len(steps) + 2 if is_counted and b"has started" in greeting and b"exit code" in last else None

    listed = await rig.hub.request("GET", f"{job}/pods", query=query)
    return [await check(log) for log in listed["containers"] if log["isDefault"]]
