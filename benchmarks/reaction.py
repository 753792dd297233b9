"""How quickly the daemon reacts, at its default settings."""

import asyncio
import itertools
import signal
import time

from benchmarks.rig import DEFAULTS, in_parallel, report
from fournos.sandbox.control_plane.link import Link
from fournos.sandbox.nodes import add_nodes
from hearth.objects import dig
from tests import kinds as r
from tests.builders import run, template
from tests.integration.hub import TARGET_NS, Daemon
from tests.integration.world import eventually

INTERVAL = 3


class TimedLink(Link):
    """Each probe opens a connection, so the gaps between connections show how late the probes are."""

    def __init__(self, port):
        super().__init__(port)
        self.accepted = []

    def _accept(self, listener):
        self.accepted.append(time.monotonic())
        super()._accept(listener)


def lateness(links, since):
    gaps = [b - a for link in links for a, b in itertools.pairwise(link.accepted) if a > since]
    return (max(gaps) - INTERVAL) * 1000


async def failover(rig, name, how, meanwhile=lambda: asyncio.sleep(0)):
    """From the cut, made just after a good probe, which is the worst moment, to admission elsewhere."""
    await rig.submit(name, cluster="east", run=run(template(0)))
    await rig.job(name, "Pending")
    await rig.probes("east", 1)
    began = time.monotonic()
    getattr(rig.links["east"], how)()
    await meanwhile()
    return await rig.reached(r.JOBS, "Admitted", name) - began


async def reactions(rig):
    rig.watches.append(
        rig.watch(
            rig.server("west").client, r.PODS, TARGET_NS, lambda pod: dig(pod, "metadata", "labels", "fournos.dev/role")
        )
    )
    await rig.submit(
        "gang",
        cluster="west",
        run=run(template(0), 4, template(manual=True), launcherCreationPolicy="WaitForWorkersReady"),
    )
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    for worker in await rig.pods("west", "gang", 4):
        began = time.monotonic()
        await rig.patch_pod("west", worker, ready, "status")
    [took] = [moment - began for moment in (await eventually(lambda: rig.seen[r.PODS, "launcher"])).values()]
    report("last worker Ready to launcher created", f"{took * 1000:.0f} ms", "1 s", took <= 1)

    await rig.lock("east")
    for how in ("refuse", "silence"):
        took = await failover(rig, how, how)
        report(f"cut ({how}) to admission elsewhere", f"{took:.1f} s", "15 s", took <= 15)
        rig.links["east"].heal()
        await eventually(lambda: rig.quota("east"), lambda quota: "0" not in quota.values(), timeout=120)

    first, second = rig.daemon, await Daemon.create(rig.sandbox, "second", rig.sandbox.hub.url)
    await second.start(DEFAULTS)
    began = time.monotonic()
    await first.stop(signal.SIGTERM)
    await eventually(lambda: second.metric("fournos_leader"))
    took = time.monotonic() - began
    report("SIGTERM to a new leader", f"{took:.1f} s", "3 s", took <= 3)
    await first.start(DEFAULTS)
    rig.daemon = second
    took = await failover(rig, "orphaned", "silence", lambda: second.stop(signal.SIGKILL))
    report("silent cut and SIGKILL of the leader, to admission elsewhere", f"{took:.1f} s", "30 s", took <= 30)


async def probes(rig):
    names = [f"c{index}" for index in range(62)]
    for name in names:
        rig.links[name] = TimedLink(rig.server(name).port)
    await rig.add_clusters(*names)
    silent, others = names[:32], [rig.links[name] for name in names[32:]]
    runs = []
    for _ in range(3):
        for name in silent:
            rig.links[name].heal()
        for name in silent:
            await rig.label(name, "true")
        await rig.settle()
        rig.seen[r.FLAVORS, "false"].clear()
        since = time.monotonic() + INTERVAL
        await asyncio.sleep(2 * INTERVAL)
        for name in silent:
            rig.links[name].silence()
        await rig.reached(r.FLAVORS, "false", *silent)
        await asyncio.sleep(5 * INTERVAL)
        runs.append(lateness(others, since))
    measured = f"{', '.join(f'{late:.0f}' for late in runs)} ms late"
    report("64 clusters, half go silent: the others' latest probe, in three runs", measured, "100 ms", max(runs) <= 100)

    await in_parallel(lambda index: add_nodes(rig.server("west").client, f"big-{index}", count=50), range(100))
    await rig.settle()
    since = time.monotonic() - INTERVAL
    await rig.edit_cluster("west", gpuDiscoveryInterval="2s")
    await rig.cluster("west", gpuSummary="40008x H100")
    await asyncio.sleep(3 * INTERVAL)
    late = lateness(others, since)
    report("discovery of 5,000 simulated nodes: the others' latest probe", f"{late:.0f} ms late", "100 ms", late <= 100)
    for name in names:
        await rig.links[name].close()
