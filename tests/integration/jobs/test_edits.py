"""What the real API server and Kueue make of edits and of numbers that are out of range."""

import pytest

from hearth.kube.errors import KubeError
from tests.builders import gpus


async def test_a_bad_edit_costs_neither_a_job_nor_its_place_in_the_queue(world):
    await world.add_clusters("east")
    await world.priority_class("urgent", 100)
    with pytest.raises(KubeError, match="ttlSecondsAfterFinished"):
        await world.submit("kept", ttlSecondsAfterFinished=999_999_999_999)
    await world.submit("running", cluster="east", hardware=gpus(1))
    await world.job("running", "Running")
    await world.submit("waiting", cluster="east", hardware=gpus(1))
    await world.job("waiting", "Pending")
    place = (await world.workload("waiting"))["metadata"]["uid"]

    with pytest.raises(KubeError, match="priority cannot change"):
        await world.edit_job("running", priority="urgent")
    await world.edit_job("running", ttl="1 week")
    await world.job("running", "Running", conditions=lambda seen: "SpecValid" in (each["type"] for each in seen))
    await world.edit_job("waiting", priority="urgnet")
    await world.job("waiting", "Pending", "'urgnet' not found")
    await world.workload("waiting", lambda seen: not seen["spec"]["active"])

    await world.finish("east", "running")
    await world.job("running", "Succeeded")
    await world.edit_job("waiting", priority="urgent")
    await world.job("waiting", "Running")
    workload = await world.workload("waiting")
    assert (workload["metadata"]["uid"], workload["spec"]["priority"]) == (place, 100)
