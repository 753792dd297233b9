"""One bad GPU, simulated: what its team learns from the jobs' output, and what a node's own verdict does."""

import pytest

from tests import kinds as r
from tests.builders import H100, run
from tests.integration.world import eventually

AVOIDS = "its team avoids east-0 on east"


@pytest.mark.slow
async def test_a_sweep_meets_a_bad_gpu_twice_and_only_its_team_keeps_off_the_node(teams, cli):
    world, vision, speech = teams.world, teams["vision"], teams["speech"]
    faults = set()

    async def node_of(member, job):
        await member.job(job, "Running")
        [pod] = await member.pods("east", job, 1)
        return pod["spec"]["nodeName"]

    async def three_running(waiting):
        """Their names, once all the others wait and say why."""

        async def look():
            jobs = {each["metadata"]["name"]: each.get("status", {}) for each in await world.hub.list(r.JOBS, "vision")}
            for name, status in jobs.items():
                attempts = (*status.get("pastAttempts", ()), status.get("attempt", {}))
                faults.update((name, each["node"]) for each in attempts if each.get("cause") == "HardwareFailed")
            running = [name for name, status in jobs.items() if status.get("phase") == "Running"]
            told = sum(AVOIDS in status.get("message", "") for status in jobs.values())
            return running, (len(running), told, len(jobs)), jobs

        return (await eventually(look, lambda seen: seen[1] == (3, waiting, 3 + waiting)))[0]

    async def delete_jobs(member):
        await world.hub.delete_all(r.JOBS, member.namespace)
        await eventually(lambda: world.hub.list(r.JOBS, member.namespace), lambda jobs: not jobs)

    def has_gpus(count):
        return eventually(
            lambda: world.entry("east", kind=r.COHORTS), lambda it: it[H100]["nominalQuota"] == str(count)
        )

    await world.set_nodes("east", 4)
    await world.cluster("east", gpuSummary="32x H100")
    await world.node("east", "east-0", "gpu-fault")
    for index in range(10):
        await vision.submit(f"trial-{index}", cluster="east", run=run(disruptionLimit=3))
    for job in await three_running(waiting=7):
        await world.hub.delete(r.JOBS, job, vision.namespace)
    await three_running(waiting=4)
    assert sorted(node for _, node in faults) == ["east-0", "east-0"]

    await delete_jobs(vision)
    await world.daemon.restart()
    await world.node("east", "east-0", "heal")
    assert "east-0 (by vision" in (await cli("clusters")).stdout
    await world.cluster("east", gpuSummary="32x H100", avoidedNodes=lambda nodes: not nodes)
    for name in "abc":
        await vision.submit(name, cluster="east")
    assert {await node_of(vision, name) for name in "abc"} == {"east-1", "east-2", "east-3"}
    await vision.submit("waits", cluster="east")
    await vision.job("waits", "Pending", AVOIDS, excludedClusters=bool, attempt=None)
    for team, count in (("vision", 1), ("speech", 0)):
        await world.metric("hearth_nodes_avoided_by_team", count, cluster="east", team=team)
    await speech.submit("other", cluster="east")
    assert await node_of(speech, "other") == "east-0"
    await delete_jobs(speech)

    await cli("cluster", "forgive", "east", "east-0")
    assert await node_of(vision, "waits") == "east-0"

    # The node's own word binds every team, and what runs there goes on.
    east = world.server("east").client
    conditions = (await east.get(r.NODES, "east-0"))["status"]["conditions"]
    broken = {"status": {"conditions": [*conditions, {"type": "GpuMemWatch", "status": "True"}]}}
    await east.patch(r.NODES, "east-0", None, broken, subresource="status")
    await has_gpus(24)
    assert "GpuMemWatch" in (await cli("cluster", "forgive", "east", "east-0", code=1)).stderr
    await east.patch(r.NODES, "east-0", None, {"status": {"conditions": conditions}}, subresource="status")
    await has_gpus(32)
    await vision.job("waits", "Running", pastAttempts=None)
