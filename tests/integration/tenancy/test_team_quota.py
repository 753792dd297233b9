"""The teams' quota, with real Kueue: shares, limits, quarantine, locks, and turning teams on and off."""

import json

import pytest

from hearth.objects import dig, quantity, true_condition
from tests import kinds as r
from tests.builders import H100, SLOT, gpus
from tests.integration.hub import QUEUE, tool
from tests.integration.teams import NETWORK_POLICIES
from tests.integration.world import eventually


@pytest.fixture
def team_values():
    return [
        {"name": "vision", "namespace": "vision", "weight": 2},
        {"name": "speech", "namespace": "speech", "limits": {"west": {"h100": 4}}},
    ]


async def stored(world):
    """The numbers and the saved numbers of every queue and Cohort."""
    return {
        f"{resource.kind} {obj['metadata']['name']}": (
            dig(obj, "spec", "resourceGroups") or [],
            {key: text for key, text in obj["metadata"].get("annotations", {}).items() if "quota" in key},
        )
        for resource in (r.CLUSTER_QUEUES, r.COHORTS)
        for obj in await world.hub.list(resource)
    }


async def in_cohort(world, cluster, count):
    await eventually(
        lambda: world.entry(cluster, QUEUE, r.COHORTS), lambda entry: dig(entry, H100, "nominalQuota") == count
    )


async def test_a_quarantine_zeroes_and_restores_every_queue_and_the_cohort(fleet, teams):
    await in_cohort(fleet, "west", "8")
    await fleet.probes("west", 2)
    before = await stored(fleet)
    assert (await fleet.entry("west", teams["speech"].queue))[H100] == {"nominalQuota": "0", "borrowingLimit": "4"}
    assert (await fleet.entry("west", teams["vision"].queue))[H100] == {"nominalQuota": "0"}

    await fleet.cut("west")
    assert await fleet.entry("west", QUEUE, r.COHORTS) == {name: {"nominalQuota": "0"} for name in (H100, SLOT)}
    for queue in (QUEUE, *(member.queue for member in teams.values())):
        assert list((await fleet.entry("west", queue)).values()) == [{"nominalQuota": "0", "borrowingLimit": "0"}] * 2

    await fleet.heal("west")
    await eventually(lambda: stored(fleet), lambda now: now == before)


async def history(world, resource, since):
    """Every version of the object called as the queue is, after this resourceVersion."""
    query = {"watch": "true", "resourceVersion": since, "fieldSelector": f"metadata.name={QUEUE}", "timeoutSeconds": 1}
    return [json.loads(line)["object"] async for line in world.hub.lines(resource.path(), query)]


def h100s(obj):
    flavors = [flavor for group in dig(obj, "spec", "resourceGroups") or () for flavor in group["flavors"]]
    return sum(quantity(q["nominalQuota"]) for flavor in flavors for q in flavor["resources"] if q["name"] == H100)


@pytest.mark.slow
async def test_teams_go_on_and_off_under_a_running_job_and_a_quarantine(fleet, no_teams_yet, team_values):
    await fleet.edit_cluster("west", manageQuota=False)
    await fleet.probes("west", 2)
    groups = (await fleet.hub.get(r.CLUSTER_QUEUES, QUEUE))["spec"]["resourceGroups"]
    [west] = [flavor for flavor in groups[0]["flavors"] if flavor["name"] == "west"]
    next(quota for quota in west["resources"] if quota["name"] == H100)["nominalQuota"] = "5"
    await fleet.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"resourceGroups": groups}})
    await fleet.cut("west")
    await fleet.submit("train", cluster="east", hardware=gpus(8))
    running = await fleet.job("train", "Running")
    before, first = await stored(fleet), await fleet.hub.get(r.CLUSTER_QUEUES, QUEUE)

    await no_teams_yet.upgrade(team_values)
    await eventually(lambda: stored(fleet), lambda now: now[f"Cohort {QUEUE}"] == before[f"ClusterQueue {QUEUE}"])
    await no_teams_yet.upgrade([])
    await eventually(
        lambda: stored(fleet), lambda now: before.items() <= now.items() and not any(now[f"Cohort {QUEUE}"])
    )
    assert "cohortName" not in (await fleet.hub.get(r.CLUSTER_QUEUES, QUEUE))["spec"]

    # One etcd orders the writes to both.
    since = first["metadata"]["resourceVersion"]
    writes = [obj for kind in (r.CLUSTER_QUEUES, r.COHORTS) for obj in await history(fleet, kind, since)]
    counted, totals = {"ClusterQueue": h100s(first)}, set()
    for obj in sorted(writes, key=lambda obj: int(obj["metadata"]["resourceVersion"])):
        counted[obj["kind"]] = h100s(obj)
        totals.add(sum(counted.values()))
    assert totals == {0, 8}

    await fleet.heal("west")
    await eventually(lambda: fleet.quota("west"), lambda quota: quota.get(H100) == "5")
    assert await fleet.job("train", "Running") == running


@pytest.mark.slow
async def test_a_lock_neither_preempts_another_team_nor_is_preempted(fleet, teams):
    vision, speech = teams["vision"], teams["speech"]
    for cluster in ("east", "west"):
        await vision.submit(cluster, cluster=cluster)
        await vision.job(cluster, "Running")
    # By their shares, the lock would now preempt.
    await fleet.edit_cluster("east", owner="admin")
    await fleet.workload("hearth-lock-east")
    await fleet.probes("east", 10)
    assert not true_condition(await fleet.hub.get(r.WORKLOADS, "east", vision.namespace), "Evicted")

    await vision.client.delete(r.JOBS, "east", vision.namespace)
    await fleet.cluster("east", locked=True)
    # And by theirs, this job would preempt the lock.
    await speech.submit("small", cluster="east", hardware=gpus(1))
    await speech.submit("late", hardware=gpus(2))
    await speech.job("late", "Running", cluster="west")
    await speech.job("small", "Pending")
    assert not true_condition(await fleet.workload("hearth-lock-east"), "Evicted")

    await fleet.edit_cluster("east", owner=None)
    await speech.job("small", "Running", cluster="east")


async def test_doctor_names_a_closed_target_and_what_voids_the_isolation(fleet, no_teams_yet, cli):
    vision = {"name": "vision", "namespace": "vision", "allow": {"pipelines": True}, "limits": {"esat": {"h100": 1}}}
    await no_teams_yet.upgrade([vision], targets=["east"])
    await in_cohort(fleet, "west", "8")

    async def faults(code):
        found = json.loads((await cli("doctor", "-o", "json", code=code)).stdout)
        return "\n".join(f"{each['check']}: {each['message']}" for each in found if each["level"] != "ok")

    level = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}}
    await fleet.server("east").client.patch(r.NAMESPACES, "fournos-jobs-vision", None, level)
    said = await faults(1)
    assert "cluster west: it takes no job of team vision" in said
    assert "cluster east: fournos-jobs-vision has a Pod Security level above baseline" in said
    assert "team vision may run pipelines" in said
    assert "h100 on esat" in said
    assert "fairSharing" not in said

    access = (await cli("cluster", "access")).stdout
    for target in fleet.sandbox.targets.values():
        await tool("kubectl", target, "apply", "-f-", stdin=access)
        for namespace in ("fournos-jobs", "fournos-jobs-vision"):
            [policy] = await target.client.list(NETWORK_POLICIES, namespace)
            assert policy["spec"]["ingress"] == [{"from": [{"podSelector": {}}]}]
    said = await faults(0)
    assert "takes no job" not in said
    assert "Pod Security" not in said
