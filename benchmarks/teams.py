"""Fair shares, a team that arrives at a full fleet, and twenty teams."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager

from benchmarks.queueing import IDLE_SECONDS, counted_requests
from benchmarks.rig import in_parallel, report
from hearth.objects import dig
from tests import kinds as r
from tests.builders import H100, gpus, run, template
from tests.integration.teams import Teams
from tests.integration.world import eventually

FLEET_GPUS = 48
GRACE_SECONDS = 5
# Longer than a preemption takes, so that shares which stand this long have settled.
STEADY_SECONDS = 20
# It ignores SIGTERM, so as a victim it takes its whole grace period.
STUBBORN = run(template("forever", sigterm_seconds=None, terminationGracePeriodSeconds=GRACE_SECONDS))


@asynccontextmanager
async def shared_by(rig, weights):
    teams = Teams(rig)
    await teams.upgrade([{"name": name, "namespace": name, "weight": weight} for name, weight in weights.items()])
    await eventually(lambda: rig.daemon.metric("fournos_leader"))
    try:
        yield teams
    finally:
        for member in teams.values():
            await member.client.close()


async def running_gpus(teams):
    found = Counter()
    for name, member in teams.items():
        running = [job for job in await member.client.list(r.JOBS, name) if dig(job, "status", "phase") == "Running"]
        found[name] = sum(job["spec"]["hardware"]["gpuCount"] for job in running)
    return found


async def flood(member, size):
    await in_parallel(
        lambda index: member.submit(f"job-{index}", hardware=gpus(size), run=STUBBORN), range(FLEET_GPUS // size)
    )


async def shares(rig):
    for cluster in ("east", "west"):
        await rig.set_nodes(cluster, FLEET_GPUS // 16)
        await eventually(lambda cluster=cluster: rig.quota(cluster), lambda quota: quota[H100] == str(FLEET_GPUS // 2))
    async with shared_by(rig, {"vision": 2, "speech": 1}) as teams:
        await flood(teams["vision"], 4)
        await eventually(lambda: running_gpus(teams), lambda used: used["vision"] == FLEET_GPUS, timeout=120)

        began = time.monotonic()
        await teams["speech"].submit("first", hardware=gpus(2), run=STUBBORN)
        await teams["speech"].job("first", "Running")
        took, target = time.monotonic() - began, 10 + GRACE_SECONDS
        report(
            "a team arrives at a full fleet, to its first job running", f"{took:.1f} s", f"{target} s", took <= target
        )

        await flood(teams["speech"], 2)
        began = changed = time.monotonic()
        used = None
        while time.monotonic() < min(changed + STEADY_SECONDS, began + 300):
            await asyncio.sleep(1)
            if (now := await running_gpus(teams)) != used:
                used, changed = now, time.monotonic()
        ratio = used["vision"] / max(used["speech"], 1)
        measured = f"{used['vision']}:{used['speech']} GPUs after {changed - began:.0f} s"
        met = abs(ratio / 2 - 1) <= 0.1 and time.monotonic() - changed >= STEADY_SECONDS
        report("weights 2 and 1, both flooding", measured, "2:1 within 10%", met)


async def twenty_teams(rig):
    await rig.set_nodes("west", 3)
    await eventually(lambda: rig.quota("west"), lambda quota: quota[H100] == "24")
    async with shared_by(rig, {f"team-{index}": 1 for index in range(20)}) as teams:
        await rig.lock("east")
        for member in teams.values():
            await eventually(
                lambda member=member: rig.entry("east", member.queue), lambda e: "borrowingLimit" in e[H100]
            )
            await member.submit("pinned", cluster="east", hardware=gpus(1))
            await member.job("pinned", "Pending")
        await rig.settle()
        _, sent, _ = await counted_requests(rig, lambda _: asyncio.sleep(IDLE_SECONDS))
        report("20 teams, idle", f"{len(sent)} requests", "none", not sent)

        await eventually(lambda: rig.daemon.metric("fournos_leader"))
        await rig.probes("east", 1)
        began = time.monotonic()
        rig.links["east"].silence()
        for member in teams.values():
            await member.job("pinned", lambda phase: phase in ("Admitted", "Running"), cluster="west")
        took = time.monotonic() - began
        report("20 teams, a silent cut to admission elsewhere for each", f"{took:.1f} s", "15 s", took <= 15)
