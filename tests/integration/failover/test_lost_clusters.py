"""Jobs that have launched on a cluster that then stops answering."""

from functools import partial

from fournos.sandbox.pod_script import RUN_SECONDS
from hearth.objects import true_condition
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import TARGET_NS, WORKLOAD
from tests.integration.world import condition, eventually


async def test_a_launched_job_rides_out_an_outage_even_when_evicted(fleet):
    await fleet.submit("train", cluster="east", run=run(workers=2))
    await fleet.job("train", "Running")
    await fleet.cut("east", "silence")
    await fleet.job("train", "Running", "Cluster east is unreachable")
    await fleet.hub.patch(r.WORKLOADS, "train", WORKLOAD, {"spec": {"active": False}})
    await fleet.workload("train", lambda seen: true_condition(seen, "Evicted"))
    await fleet.finish("east", "train")
    await fleet.probes("west", 2)
    await fleet.job("train", "Running", "Cluster east is unreachable")
    assert true_condition(await fleet.workload("train"), "QuotaReserved")
    await fleet.metric("fournos_jobs_stranded", 1, cluster="east")

    await fleet.heal("east")

    status = await fleet.job("train", "Succeeded", cluster="east", redirectCount=0)
    assert status["attempt"]["number"] == 1
    await fleet.gone(r.WORKLOADS, "train")


async def test_always_restarts_elsewhere_and_the_old_attempt_is_ignored_and_swept(fleet):
    east = fleet.server("east").client
    # With the fence, the old pods would have stopped by the time that the cluster returns.
    failover = {"policy": "Always", "lostAfterSeconds": 1, "fence": False}
    slow = template(sigterm_seconds="forever", terminationGracePeriodSeconds=600)
    await fleet.submit("train", cluster="east", run=run(workers=1, worker=slow), failover=failover)
    await fleet.job("train", "Running")
    [worker] = await fleet.pods("east", "train", 1, "worker")
    await fleet.hold(r.PODS, worker["metadata"]["name"], TARGET_NS, client=east)
    stale = await fleet.daemon.metric("fournos_stale_observations_total")

    await fleet.cut("east")
    status = await fleet.job("train", "Running", cluster="west", redirectedFrom="east", redirectCount=1)
    assert (status["attempt"]["number"], status["pastAttempts"][0]["abandoned"]) == (2, True)
    await fleet.finish("east", "train", exit_code=1)

    fleet.links["east"].heal()
    await fleet.pods("east", "train", 1)
    await fleet.probes("east", 5)
    assert condition(await fleet.cluster("east", health="Recovering"), "Swept")["status"] == "False"
    assert set((await fleet.quota("east")).values()) == {"0"}

    # Once its program has stopped, a pod that lingers holds nothing up.
    await fleet.patch_pod("east", worker, {"metadata": {"annotations": {RUN_SECONDS: "0"}}})
    await fleet.label("east", "true")
    await fleet.hold(r.PODS, worker["metadata"]["name"], TARGET_NS, client=east, held=False)
    for resource in (r.PODS, r.SERVICES, r.SECRETS, r.CONFIG_MAPS):
        await eventually(partial(fleet.on_target, "east", resource, "train"), lambda left: not left)
    await fleet.metric("fournos_stale_observations_total", stale + 1)
    await fleet.job("train", "Running", cluster="west")


async def test_deleting_or_stopping_on_a_dead_cluster_does_not_hang_and_a_namesake_inherits_nothing(fleet):
    for name in ("deleted", "stopped"):
        await fleet.submit(name, cluster="east", exclusive=False, hardware=gpus(1))
        await fleet.job(name, "Running")
    fleet.links["east"].refuse()
    await fleet.edit_job("stopped", shutdown="Stop")
    await fleet.delete_job("deleted")
    await fleet.job("stopped", "Stopped")
    await fleet.gone(r.WORKLOADS, "stopped")

    await fleet.finish("east", "deleted")
    await fleet.submit("deleted", cluster="east", failover={"policy": "Never"})
    await fleet.job("deleted", "Pending", "quarantined")
    await fleet.heal("east")

    status = await fleet.job("deleted", "Running")
    assert status["attempt"]["number"] == 1
    pods = await eventually(lambda: fleet.server("east").client.list(r.PODS, TARGET_NS), lambda pods: len(pods) == 1)
    assert [pod["metadata"]["labels"]["fournos.dev/attempt-uid"] for pod in pods] == [status["attempt"]["uid"]]
