"""More than 100 jobs on a cluster, and locks that take all of it throughout."""

import asyncio

import pytest

from hearth.objects import dig, quantity
from tests import kinds as r
from tests.builders import H100, SLOT, gpus, group
from tests.integration.hub import CLUSTERS_NS, FAST, QUEUE, WORKLOAD
from tests.integration.world import eventually

MANY = 100_000


@pytest.fixture
def settings():
    """150 launches at once can keep a small machine's API server from answering a probe in time."""
    return FAST | {"HEARTH_PROBE_TIMEOUT_SEC": "15"}


async def has_slots(world, count, cluster="east"):
    await eventually(lambda: world.quota(cluster), lambda quota: quantity(quota.get(SLOT, "0")) == count)


def slots_of(workload):
    return quantity(workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["requests"][SLOT])


@pytest.mark.slow
async def test_150_jobs_run_on_200_gpus_and_a_waiting_lock_still_takes_them_all(world):
    async def run_up_to(first, last):
        await asyncio.gather(*(world.submit(f"job-{index}", hardware=gpus(1)) for index in range(first, last)))
        for index in range(first, last):
            await world.job(f"job-{index}", "Running")

    await world.set_nodes("east", 25)
    await world.add_clusters("east")
    await run_up_to(0, 1)
    await world.submit("lock", cluster="east", lockOnly=True)
    waiting = await world.workload("lock", lambda seen: slots_of(seen) == 100)

    await run_up_to(1, 150)
    await has_slots(world, MANY)
    await world.job("lock", "Pending")

    await asyncio.gather(*(world.hub.delete(r.JOBS, f"job-{index}", WORKLOAD) for index in range(150)))
    for index in range(150):
        await world.gone(r.JOBS, f"job-{index}")
    await world.job("lock", "Admitted")
    held = await world.workload("lock")
    # Had Kueue ever admitted it beside the jobs, it would have been replaced.
    assert (slots_of(held), held["metadata"]["uid"]) == (MANY, waiting["metadata"]["uid"])


async def test_a_held_lock_keeps_its_cluster_to_itself_while_the_fleet_grows(fleet):
    await fleet.submit("lock", cluster="east", lockOnly=True)
    await fleet.job("lock", "Admitted")
    held = await fleet.workload("lock")
    # As if west had run out of slots.
    announced = {"quota": 100, "announced": MANY}
    await fleet.hub.patch(r.CLUSTERS, "west", CLUSTERS_NS, {"status": {"slots": announced}}, subresource="status")
    await has_slots(fleet, MANY, "west")
    await fleet.cluster("east", slots=announced)

    await fleet.cut("east")
    await fleet.heal("east")
    await has_slots(fleet, 100)
    await fleet.job("lock", "Admitted")
    assert (await fleet.workload("lock"))["metadata"]["uid"] == held["metadata"]["uid"]
    await fleet.submit("later", cluster="east", exclusive=False, hardware=gpus(1))
    await fleet.job("later", "Pending", "locked by lock")
    await fleet.probes("east", 3)
    assert not dig(await fleet.workload("later"), "status", "admission")

    await fleet.delete_job("lock")
    await has_slots(fleet, MANY)
    await fleet.job("later", "Running", cluster="east")


async def test_an_exclusive_job_takes_all_slots_that_are_kept_by_hand_also_when_redirected(fleet):
    await fleet.edit_cluster("west", manageQuota=False)
    await fleet.probes("west", 2)
    groups = [group(east={SLOT: 100, H100: 8}, west={SLOT: 250, H100: 8})]
    await fleet.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"resourceGroups": groups}})
    await fleet.cut("east")
    await fleet.submit("whole", cluster="east", hardware=gpus(1))
    await fleet.job("whole", "Running", cluster="west")
    assert slots_of(await fleet.workload("whole")) == 250
    await has_slots(fleet, 250, "west")
