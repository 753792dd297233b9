"""A cluster dies, and its waiting jobs move or say why they do not."""

import asyncio
import signal

import pytest

from hearth.objects import dig, true_condition
from tests import kinds as r
from tests.builders import H100, SLOT, gpus, group, run, template
from tests.integration.hub import FAST, QUEUE, WORKLOAD
from tests.integration.world import eventually


def pin_of(workload):
    return dig(workload["spec"]["podSets"][0], "template", "spec", "nodeSelector", "fournos.dev/cluster")


async def occupy(world, cluster):
    await world.submit(f"lock-{cluster}", cluster=cluster, lockOnly=True)
    await world.job(f"lock-{cluster}", "Admitted")


@pytest.mark.parametrize("how", ["refuse", "silence"])
async def test_a_waiting_job_moves_and_finishes(fleet, how):
    await occupy(fleet, "east")
    job = await fleet.submit("train", cluster="east", run=run(template(0)))
    await fleet.job("train", "Pending", "exclusively locked by lock-east")
    uid = (await fleet.workload("train"))["metadata"]["uid"]

    await fleet.cut("east", how)

    status = await fleet.job("train", "Succeeded", cluster="west", redirectedFrom="east", redirectCount=1)
    assert [(move["from"], move["to"]) for move in status["redirects"]] == [("east", "west")]
    assert status["attempt"]["workloadUID"] == uid
    assert (await fleet.hub.get(r.JOBS, "train", WORKLOAD))["spec"] == job["spec"]
    assert await fleet.quota("east") == {SLOT: "0", H100: "0"}
    await fleet.gone(r.WORKLOADS, "train")
    await eventually(lambda: fleet.events(job), lambda events: {"Redirected", "Succeeded"} <= events.keys())
    await fleet.metric("fournos_redirects_total", 1, from_cluster="east", gpu_type="h100")
    await fleet.metric("fournos_redirect_admissions_total", 1, from_cluster="east", to_cluster="west")
    assert await fleet.daemon.metric("hearth_cluster_healthy", cluster="east") == 0
    # The lock stays, with its Workload.
    await fleet.job("lock-east", "Admitted", cluster="east", redirectCount=0)
    assert true_condition(await fleet.workload("lock-east"), "Admitted")


async def test_a_redirected_job_keeps_its_place_in_the_queue(fleet):
    for cluster in ("east", "west"):
        await occupy(fleet, cluster)
    await fleet.submit("older", cluster="east")
    first = (await fleet.workload("older"))["metadata"]["creationTimestamp"]
    # Kueue orders by creation time, in whole seconds.
    await fleet.probes("west", 6)
    await fleet.submit("newer", cluster="west")
    assert (await fleet.workload("newer"))["metadata"]["creationTimestamp"] > first

    await fleet.cut("east")
    await fleet.workload("older", lambda workload: pin_of(workload) is None)
    await fleet.delete_job("lock-west")

    await fleet.job("older", "Running", cluster="west")
    await fleet.job("newer", "Pending", "exclusively locked by older")


async def test_a_held_workload_and_a_killed_daemon_make_one_redirect(fleet):
    # Admitted to a cluster that has just gone silent, and so reserved there with nothing launched.
    fleet.links["east"].silence()
    await fleet.submit("train", cluster="east")
    old = await fleet.workload("train", lambda workload: true_condition(workload, "Admitted"))
    await fleet.hold(r.WORKLOADS, "train")
    conflicts = await fleet.daemon.metric("fournos_redirect_conflicts_total")

    await fleet.job("train", "Pending", "previous Workload", redirectCount=1)
    await fleet.probes("west", 3)
    await fleet.metric("fournos_redirect_conflicts_total", conflicts + 1)
    await fleet.daemon.stop(signal.SIGKILL)
    assert pin_of(await fleet.workload("train")) == "east"
    await fleet.hold(r.WORKLOADS, "train", held=False)
    await fleet.gone(r.WORKLOADS, "train")
    await fleet.daemon.start()

    status = await fleet.job("train", "Running", cluster="west", redirectCount=1)
    assert status["attempt"]["workloadUID"] != old["metadata"]["uid"]
    assert len(status["redirects"]) == 1
    assert await fleet.on_target("east", r.PODS, "train") == []


async def test_an_unpinned_job_on_a_cluster_that_just_died_queues_again(fleet):
    await occupy(fleet, "west")
    fleet.links["east"].silence()
    await fleet.submit("free")
    uid = (await fleet.workload("free", lambda workload: true_condition(workload, "Admitted")))["metadata"]["uid"]
    await fleet.job("free", "Pending", "lock-west")
    await fleet.delete_job("lock-west")
    status = await fleet.job("free", "Running", cluster="west", redirectCount=0)
    assert (status["attempt"]["workloadUID"], status["attempt"]["number"]) == (uid, 1)


async def test_jobs_that_stay_say_why_and_run_once_it_is_back(fleet):
    await fleet.cut("east")
    shared = {"cluster": "east", "exclusive": False, "hardware": gpus(1), "run": run(template(0))}
    cases = {
        "never": ({"failover": {"policy": "Never"}}, "failover.policy is Never"),
        "spent": ({"failover": {"maxRedirects": 0}}, "maxRedirects (0) is used up"),
        "picky": ({"failover": {"clusters": ["east"]}}, "no other healthy cluster in failover.clusters"),
        "plain": ({"hardware": None}, "names no GPU type"),
    }
    for name, (spec, reason) in cases.items():
        await fleet.submit(name, **shared | spec)
        assert "east is quarantined" in (await fleet.job(name, "Pending", reason))["message"]
    await fleet.submit("lock", cluster="east", lockOnly=True)
    await fleet.job("lock", "Pending", "a lock never moves")
    await fleet.delete_job("lock")

    await fleet.heal("east")

    for name in cases:
        assert (await fleet.job(name, "Succeeded", cluster="east", redirectCount=0))["attempt"]["number"] == 1


async def test_the_only_cluster_that_fits_dies_and_returns(world):
    await world.add_clusters("east")
    await world.cut("east")
    await world.submit("train", cluster="east", run=run(template(0)))
    await world.job("train", "Pending", "no other healthy cluster has quota for 8 h100 GPUs")
    await world.heal("east")
    await world.job("train", "Succeeded", cluster="east", redirectCount=0)
    assert len(await world.on_target("east", r.PODS, "train")) == 1


async def test_a_redirect_goes_only_where_it_may(fleet):
    await fleet.add_clusters("north")
    await occupy(fleet, "west")
    await fleet.cut("east")
    await fleet.submit("train", cluster="east", failover={"clusters": ["west"]})
    await fleet.job("train", "Pending", "west is exclusively locked", redirectedFrom="east")
    await fleet.delete_job("lock-west")
    await fleet.job("train", "Running", cluster="west")
    job = await fleet.hub.get(r.JOBS, "train", WORKLOAD)
    assert job["metadata"]["labels"]["fournos.dev/exclusive-cluster"] == "west"


async def test_the_pin_comes_back_and_the_redirect_is_not_spent(fleet):
    for cluster in ("east", "west"):
        await occupy(fleet, cluster)
    job = await fleet.submit("train", cluster="east", failover={"maxRedirects": 1})
    await fleet.cut("east")
    await fleet.job("train", "Pending", redirectedFrom="east", redirectCount=1)

    await fleet.heal("east")
    status = await fleet.job("train", "Pending", redirectedFrom=None, redirectCount=1)
    assert status["redirects"][0]["undone"]
    await fleet.workload("train", lambda workload: pin_of(workload) == "east")
    await eventually(lambda: fleet.events(job), lambda events: "RedirectUndone" in events)

    await fleet.cut("east")
    await fleet.job("train", "Pending", redirectedFrom="east", redirectCount=2)


async def test_nothing_moves_when_every_cluster_is_cut_at_once(fleet):
    await fleet.daemon.restart(FAST | {"HEARTH_RECOVERY_THRESHOLD": "8"})
    for cluster in ("east", "west"):
        await occupy(fleet, cluster)
        await fleet.submit(f"on-{cluster}", cluster=cluster)
        await fleet.job(f"on-{cluster}", "Pending")
    for link in fleet.links.values():
        link.refuse()
    for cluster in ("east", "west"):
        await fleet.label(cluster, "false")

    fleet.links["east"].heal()
    await fleet.probes("east", 3)
    await fleet.heal("west")

    for cluster in ("east", "west"):
        await fleet.job(f"on-{cluster}", "Pending", "exclusively locked", redirectCount=0)
        await fleet.job(f"lock-{cluster}", "Admitted", cluster=cluster)


async def test_losing_the_hub_as_well_is_no_verdict(fleet):
    await occupy(fleet, "east")
    await fleet.submit("train", cluster="east")
    await fleet.job("train", "Pending")
    links = [fleet.daemon.link, *fleet.links.values()]
    for link in links:
        link.refuse()
    await fleet.probes("east", 8)
    for link in links:
        link.heal()
    await fleet.probes("east", 8)
    assert await fleet.daemon.metric("hearth_quarantines_total") == 0
    await fleet.job("train", "Pending", redirectCount=0)
    await fleet.daemon.stop()  # Its watches may still be backing off when the next test begins.


async def test_silent_and_dripping_clusters_hold_up_no_other(fleet):
    await fleet.add_clusters("slow")
    fleet.links["east"].silence()
    fleet.links["slow"].drip()
    # More jobs than the reconciler has workers, all admitted to the silent cluster.
    stuck = {"cluster": "east", "exclusive": False, "hardware": None}
    await asyncio.gather(*(fleet.submit(f"stuck-{index}", **stuck) for index in range(20)))
    await fleet.submit("train", cluster="west", run=run(template(0)))
    await fleet.job("train", "Succeeded")
    for name in ("east", "slow"):
        await fleet.cluster(name, health="Quarantined")
        await fleet.cluster_condition(name, "Healthy", reason="Timeout")
    assert await fleet.daemon.metric("hearth_quarantines_total", cluster="west") == 0


async def test_three_blocked_jobs_give_three_true_messages(fleet):
    await occupy(fleet, "west")
    await fleet.cut("east")
    await fleet.submit("locked", cluster="west", exclusive=False)
    await fleet.submit("dead", cluster="east", failover={"policy": "Never"})
    locked = await fleet.job("locked", "Pending", "Cluster west is exclusively locked by lock-west")
    dead = await fleet.job("dead", "Pending", "Cluster east is quarantined")
    assert "quarantined" not in locked["message"]
    assert "locked" not in dead["message"]
    await fleet.hub.delete(r.LOCAL_QUEUES, QUEUE, WORKLOAD)
    await fleet.submit("queueless")
    await fleet.job("queueless", "Pending", f"LocalQueue {QUEUE} not found")


async def test_a_flavor_without_a_cluster_follows_its_label(world):
    for name in ("east", "west"):
        spec = {"nodeLabels": {"fournos.dev/cluster": name}}
        await world.hub.create(r.FLAVORS, {"metadata": {"name": name}, "spec": spec})
    quota = {SLOT: 100, H100: 8}
    await world.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"resourceGroups": [group(east=quota, west=quota)]}})
    await world.put_secret("west", labelled=False)
    await occupy(world, "east")
    await world.submit("train", cluster="east")

    await world.hub.patch(r.FLAVORS, "east", None, {"metadata": {"labels": {"fournos.dev/healthy": "false"}}})
    await world.job("train", "Running", cluster="west", redirectedFrom="east")
    await eventually(lambda: world.quota("east"), lambda seen: seen == {SLOT: "0", H100: "0"})

    await world.hub.patch(r.FLAVORS, "east", None, {"metadata": {"labels": {"fournos.dev/healthy": None}}})
    await eventually(lambda: world.quota("east"), lambda seen: seen == {SLOT: "100", H100: "8"})


async def test_a_cordon_moves_waiting_jobs_and_stops_no_running_one(fleet):
    await fleet.submit("running", cluster="east")
    await fleet.job("running", "Running")
    await fleet.submit("waiting", cluster="east")
    await fleet.edit_cluster("east", cordoned=True)
    status = await fleet.job("waiting", "Running", cluster="west")
    assert "cordoned" in status["redirects"][0]["why"]
    await fleet.cluster("east", health="Quarantined", liveness="Healthy")
    await fleet.finish("east", "running")
    await fleet.job("running", "Succeeded")
    await fleet.edit_cluster("east", cordoned=False)
    await eventually(lambda: fleet.quota("east"), lambda seen: seen == {SLOT: "100", H100: "8"})
