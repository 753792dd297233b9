"""`fournos ui` with 10,000 waiting jobs, in a real browser."""

import asyncio
import re
import statistics
import sys
import time

import psutil

from benchmarks.queueing import block, fill
from benchmarks.rig import in_parallel, report
from hearth.objects import Resource
from tests import kinds as r
from tests.integration.browser import firefox
from tests.integration.commands import environment
from tests.integration.hub import WORKLOAD
from tests.integration.world import eventually

JOBS, ROUNDS, TARGET_MS = 10_000, 5, 1000
# Each view's address, and an element that is there once it has been drawn.
VIEWS = {
    "the fleet": ("/", ".cluster"),
    "the last page of jobs": ("/jobs?page=999", ".pager"),
    "a search": ("/jobs?q=job-0999", "[data-key$=job-09999]"),
    "a waiting job with its place": (f"/jobs/{WORKLOAD}/job-09999", ".chart"),
    "the teams": ("/teams", ".team-card"),
}
_OPEN = """
    const [address, selector, done] = arguments, began = performance.now();
    document.querySelector("main").replaceChildren();
    history.pushState(null, "", address);
    dispatchEvent(new PopStateEvent("popstate"));
    const look = () => document.querySelector(selector) ? done(performance.now() - began) : requestAnimationFrame(look);
    look();
"""


async def copy_a_waiting_job(rig):
    """Without the daemon and Kueue, which would take minutes over them and are not measured here."""
    await block(rig)
    await fill(rig, ["original"])
    job, workload = [await rig.hub.get(resource, "original", WORKLOAD) for resource in (r.JOBS, r.WORKLOADS)]
    await rig.daemon.stop()
    rig.sandbox.processes["kueue"].kill()
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        await rig.hub.request("DELETE", Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s").path())
    for watch in rig.watches:
        watch.cancel()

    async def copy(name):
        metadata = {"name": name, "namespace": WORKLOAD}
        await rig.hub.create(r.JOBS, {"metadata": metadata, "spec": job["spec"]})
        await rig.hub.patch(r.JOBS, name, WORKLOAD, {"status": job["status"]}, subresource="status")
        await rig.hub.create(r.WORKLOADS, {"metadata": metadata, "spec": workload["spec"]})

    await in_parallel(copy, [f"job-{index:05}" for index in range(JOBS)])


async def page(rig):
    await copy_a_waiting_job(rig)
    began = time.monotonic()
    for resource in (r.JOBS, r.WORKLOADS):
        async for _ in rig.hub.pages(resource, WORKLOAD):
            pass
    floor, began = time.monotonic() - began, time.monotonic()
    server = rig.sandbox.spawn("ui", [sys.executable, "-m", "fournos", "ui", "--no-browser"], environment(rig))
    address = (await eventually(lambda: re.search(r"(http://\S+)\n", server.log.read_text()), timeout=300))[1]
    took, process = time.monotonic() - began, psutil.Process(server.pid)
    memory = process.memory_info().rss / 2**20
    measured = f"{took:.1f} s ({took / floor:.1f}x), {process.cpu_times().user:.1f} s of CPU, {memory:.0f} MiB"
    report(f"`fournos ui` starts with {JOBS:,} jobs", measured, "3x", took <= 3 * floor, f"{floor:.1f} s")
    with firefox() as browser:
        await browser.open(address)
        await browser.says("#connection", "Live")
        for title, view in VIEWS.items():
            before = process.cpu_times().user
            times = [await asyncio.to_thread(browser.driver.execute_async_script, _OPEN, *view) for _ in range(ROUNDS)]
            median = statistics.median(times)
            measured = (
                f"{median:.0f} ms; {(process.cpu_times().user - before) * 1000 / ROUNDS:.0f} ms of the server's CPU"
            )
            report(f"the page draws {title}, median", measured, f"{TARGET_MS} ms", median <= TARGET_MS)
