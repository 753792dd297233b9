"""What readers of logs cost the probes and the reconciler."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

import psutil

from benchmarks.reaction import INTERVAL, TimedLink, lateness
from benchmarks.rig import report
from fournos.sandbox.control_plane import logs_api
from fournos.sandbox.pod_script import OUTPUT
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import WORKLOAD
from tests.integration.world import eventually

FOLLOWERS, SECONDS = 50, 10 * INTERVAL
# Nearly all that a pod's annotations may hold.
BACKLOG = ("x" * 199 + "\n") * 1000


async def followers(rig):
    """Each reads a backlog of 200 kB and follows: at first for good, then for 2 s at a time. One more never reads."""
    others = [f"c{index}" for index in range(8)]
    await eventually(await logs_api.register(rig.sandbox.hub, rig.daemon.logs_port))
    for name in others:
        rig.links[name] = TimedLink(rig.server(name).port)
    await rig.add_clusters(*others)
    chatty = template("forever")
    chatty["metadata"]["annotations"][OUTPUT] = BACKLOG
    await rig.submit("chatty", cluster="west", exclusive=False, hardware=gpus(1), run=run(chatty))
    attempt = (await rig.job("chatty", "Running"))["attempt"]["uid"]
    [pod] = await rig.pods("west", "chatty", 1)
    path = logs_api.SERVED.path(WORKLOAD, "chatty", "log")
    query, received = {"attempt": attempt, "pod": pod["metadata"]["name"], "follow": "true"}, 0

    async def admissions(prefix):
        times = []
        for index in range(SECONDS):
            name, began = f"{prefix}-{index}", time.monotonic()
            await rig.submit(name, cluster="east", exclusive=False, hardware=gpus(1), run=run(template(0)))
            times.append(await rig.reached(r.JOBS, "Admitted", name) - began)
            await asyncio.sleep(1)
        return statistics.median(times) * 1000

    async def read():
        nonlocal received
        async for line in rig.hub.lines(path, query):
            received += len(line)

    async def follow(index, seconds):
        await asyncio.sleep(2 * index / FOLLOWERS)
        while True:
            reading = asyncio.create_task(read())
            try:
                await asyncio.wait([reading], timeout=seconds)
            finally:
                reading.cancel()

    alone, daemon, before = await admissions("alone"), psutil.Process(rig.daemon.process.pid), rig.mebibytes
    for how, seconds in (("stay", None), ("reconnect", 2)):
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(rig.hub.stream(path, query))
            for index in range(FOLLOWERS):
                stack.callback(asyncio.create_task(follow(index, seconds)).cancel)
            began, received = time.monotonic(), 0
            daemon.cpu_percent()
            followed = await admissions(how)
            rate = received / 1e6 / (time.monotonic() - began)
            cost = f"{rate:.1f} MB/s, {daemon.cpu_percent():.0f}% of a core, {rig.mebibytes - before:.0f} MiB more"
        late = lateness([rig.links[name] for name in others], began)
        what = f"{FOLLOWERS} followers that {how}, and one that stalls: the latest probe"
        report(what, f"{late:.0f} ms late ({cost})", "100 ms", late <= 100)
        met = followed <= alone + 100
        report("submit to Admitted meanwhile, median", f"{followed:.0f} ms", "100 ms more", met, f"{alone:.0f} ms")
    for name in others:
        await rig.links[name].close()
