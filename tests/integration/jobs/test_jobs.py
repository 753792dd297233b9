"""A job's way from submission to its end, on healthy clusters."""

import pytest

from fournos.sandbox.pod_script import SIGTERM_SECONDS
from hearth.kube.errors import Refused
from hearth.objects import dig, true_condition
from tests import kinds as r
from tests.builders import H100, SLOT, gpus, run, template
from tests.integration.hub import QUEUE, WORKLOAD
from tests.integration.world import condition, eventually


def requests_of(workload):
    [pod_set] = workload["spec"]["podSets"]
    assert pod_set["count"] == 1
    return pod_set["template"]["spec"]["containers"][0]["resources"]["requests"]


async def test_jobs_end_as_their_launcher_does_and_release_their_quota(fleet):
    pinned = await fleet.submit("pinned", cluster="east", env={"GREETING": "$(HOME)"})
    await fleet.job("pinned", "Running", cluster="east", observedGeneration=1)
    await fleet.submit("anywhere", hardware=gpus(2))
    await fleet.job("anywhere", "Running", cluster="west")
    workload = await fleet.workload("pinned", lambda seen: true_condition(seen, "PodsReady"))
    assert requests_of(workload) == {SLOT: "100", H100: "8"}
    assert requests_of(await fleet.workload("anywhere")) == {SLOT: "1", H100: "2"}
    assert workload["metadata"]["ownerReferences"][0]["uid"] == pinned["metadata"]["uid"]
    await fleet.metric("fournos_gpus_used", 10, gpu_type="h100")
    await fleet.metric("fournos_jobs", 2, phase="Running")

    await fleet.finish("east", "pinned")
    await fleet.finish("west", "anywhere", exit_code=3)

    assert condition(await fleet.job("pinned", "Succeeded"), "WorkloadAdmitted")["status"] == "True"
    await fleet.job("anywhere", "Failed", "exit code 3")
    for name in ("pinned", "anywhere"):
        await fleet.gone(r.WORKLOADS, name)
    for resource in (r.SERVICES, r.SECRETS, r.CONFIG_MAPS):
        assert await fleet.on_target("east", resource, "pinned") == []
    await fleet.pods("east", "pinned", 1)
    await fleet.delete_job("pinned")
    await fleet.pods("east", "pinned", 0)


async def test_wrong_jobs_fail_with_the_cause_and_take_no_quota(fleet):
    await fleet.priority_class("high", 100)
    greedy = template(containers=[{"name": "a", "image": "b", "resources": {"limits": {"nvidia.com/gpu": 1}}}])
    cases = {
        "cluster": ({"cluster": "mars"}, ["'mars' not found", "east, west"]),
        "cron": ({"schedule": "61 * * * *"}, ["invalid cron expression"]),
        "gpu": ({"hardware": gpus(1, "z9")}, ["'z9' not available", "h100"]),
        "priority": ({"priority": "urgent"}, ["'urgent' not found", "high"]),
        "both": ({"run": run(), "executionEngine": {}}, ["run", "executionEngine"]),
        "uneven": ({"run": run(workers=3)}, ["cannot be divided evenly"]),
        "greedy": ({"run": run(greedy)}, ["GPUs of its own"]),
        "garbage": ({"run": run({"spec": {"containers": "main"}})}, ["run.launcher.template.spec.containers"]),
    }
    for name, (spec, _) in cases.items():
        await fleet.submit(name, **spec)
    await fleet.submit("huge", hardware=gpus(64))
    for name, (_, fragments) in cases.items():
        message = (await fleet.job(name, "Failed"))["message"]
        assert [fragment for fragment in fragments if fragment not in message] == []
    await fleet.job("huge", "Pending", "No quota can hold this job")
    assert [workload["metadata"]["name"] for workload in await fleet.hub.list(r.WORKLOADS, WORKLOAD)] == ["huge"]
    for spec in ({"hardware": gpus(0)}, {"hardware": gpus(1, "H100")}, {"run": run(workers=513)}, {"shutdown": "Now"}):
        with pytest.raises(Refused, match="is invalid"):
            await fleet.submit("refused", **spec)


async def test_a_waiting_job_can_be_edited_and_an_admitted_one_cannot(fleet):
    await fleet.submit("train", cluster="east", hardware=gpus(16))
    await fleet.job("train", "Pending", "it needs 16 h100 GPUs, and cluster east has 8")
    await fleet.edit_job("train", hardware=gpus(4))
    await fleet.job("train", "Running", observedGeneration=2)
    for change in ({"hardware": gpus(2)}, {"cluster": "west"}, {"run": {"launcher": {"template": template(1)}}}):
        with pytest.raises(Refused, match="cannot change once it is admitted"):
            await fleet.edit_job("train", **change)
    await fleet.edit_job("train", displayName="renamed")
    await fleet.job("train", "Running", observedGeneration=3)


async def test_workloads_are_recreated_and_never_adopted(fleet):
    await fleet.submit("lock", cluster="east", lockOnly=True)
    await fleet.job("lock", "Admitted")
    await fleet.submit("waits", cluster="east")
    first = await fleet.workload("waits")
    await fleet.hub.delete(r.WORKLOADS, "waits", WORKLOAD)
    await fleet.workload("waits", lambda seen: seen["metadata"]["uid"] != first["metadata"]["uid"])

    for name, labels in (("stale", {"app.kubernetes.io/managed-by": "fournos"}), ("foreign", {})):
        metadata = {"name": name, "namespace": WORKLOAD, "labels": labels}
        await fleet.hub.create(r.WORKLOADS, {"metadata": metadata, "spec": first["spec"]})
        await fleet.submit(name, cluster="west", exclusive=False, hardware=gpus(1))
    await fleet.job("stale", "Running")
    await fleet.job("foreign", "Pending", "belongs to something else")

    await fleet.edit_cluster("east", cordoned=True)
    await fleet.label("east", "false")
    await fleet.hub.delete(r.WORKLOADS, "lock", WORKLOAD)
    await fleet.job("lock", "Pending", "a lock never moves")


async def test_shutdown(fleet):
    await fleet.submit("unborn", shutdown="Stop")
    await fleet.submit(
        "slow", cluster="east", run=run(template(manual=True, nodeName="east-0", terminationGracePeriodSeconds=30))
    )
    [pod] = await fleet.pods("east", "slow", 1)
    await fleet.submit("waits", cluster="east")
    await fleet.job("waits", "Pending")
    await fleet.edit_job("waits", shutdown="Stop")
    for name in ("unborn", "waits"):
        status = await fleet.job(name, "Stopped")
        assert status["message"] == "Job stopped by user"
        assert condition(status, "WorkloadAdmitted")["reason"] == "Stopped"
        await fleet.gone(r.WORKLOADS, name)

    for shutdown, grace in (("Stop", 30), ("Terminate", 1)):
        await fleet.edit_job("slow", shutdown=shutdown)
        await eventually(
            lambda: fleet.on_target("east", r.PODS, "slow"),
            lambda pods, grace=grace: pods[0]["metadata"].get("deletionGracePeriodSeconds") == grace,
        )
        await fleet.job("slow", "Stopping")
    assert true_condition(await fleet.workload("slow"), "Admitted")
    await fleet.server("east").client.delete(r.PODS, pod["metadata"]["name"], "fournos-jobs", grace_seconds=0)
    await fleet.job("slow", "Stopped")
    await fleet.gone(r.WORKLOADS, "slow")


@pytest.mark.parametrize("deleted", [r.JOBS, r.WORKLOADS], ids=["job", "workload"])
async def test_quota_is_held_until_the_pods_have_stopped(fleet, deleted):
    east = fleet.server("east").client
    slow = template("forever", sigterm_seconds="forever", terminationGracePeriodSeconds=600)
    await fleet.submit("first", cluster="east", run=run(slow))
    await fleet.job("first", "Running")
    [pod] = await fleet.pods("east", "first", 1)
    await fleet.submit("second", cluster="east")
    await fleet.job("second", "Pending")

    await fleet.hub.delete(deleted, "first", WORKLOAD)
    await fleet.job("first", "Stopping")
    await fleet.probes("east", 3)
    await fleet.job("second", "Pending")

    await fleet.patch_pod("east", pod, {"metadata": {"annotations": {SIGTERM_SECONDS: "0"}}})
    if deleted is r.JOBS:
        await fleet.gone(r.JOBS, "first")
    else:
        # Both queue now, and Kueue picks one.
        await fleet.job("first", attempt=lambda attempt: attempt["number"] == 2 or "finishedAt" in attempt)

    async def phases():
        return sorted(job["status"]["phase"] for job in await fleet.hub.list(r.JOBS, WORKLOAD))

    await eventually(phases, lambda seen: seen == (["Running"] if deleted is r.JOBS else ["Pending", "Running"]))
    [running] = await eventually(lambda: east.list(r.PODS, "fournos-jobs"), lambda pods: len(pods) == 1)
    assert running["metadata"]["uid"] != pod["metadata"]["uid"]


async def test_priorities_order_and_preempt(fleet):
    await fleet.priority_class("high", 100)
    await fleet.priority_class("middle", 50)
    await fleet.submit("low", cluster="east")
    first = await fleet.job("low", "Running")

    await fleet.submit("urgent", cluster="east", priority="high")
    await fleet.job("urgent", "Running")
    await fleet.job("low", "Pending", "Preempted by another job")
    await fleet.pods("east", "low", 0)
    workload = await fleet.workload("urgent")
    assert (workload["spec"]["priority"], dig(workload, "spec", "priorityClassRef", "name")) == (100, "high")

    await fleet.submit("later", cluster="east", priority="middle", run=run(template(0)))
    await fleet.job("later", "Pending")
    await fleet.finish("east", "urgent")
    await fleet.job("later", "Succeeded")
    again = await fleet.job("low", "Running")
    assert (again["attempt"]["number"], again.get("restarts")) == (2, None)
    assert again["attempt"]["workloadUID"] == first["attempt"]["workloadUID"]


async def test_deactivation_and_a_stopped_queue_take_the_quota_back(fleet):
    await fleet.submit("train", cluster="east")
    await fleet.job("train", "Running")
    await fleet.hub.patch(r.WORKLOADS, "train", WORKLOAD, {"spec": {"active": False}})
    await fleet.job("train", "Pending", "deactivated")
    await fleet.workload("train", lambda seen: not dig(seen, "status", "admission"))
    await fleet.pods("east", "train", 0)
    await fleet.hub.patch(r.WORKLOADS, "train", WORKLOAD, {"spec": {"active": True}})
    await fleet.job("train", "Running", attempt=lambda attempt: attempt["number"] == 2)

    await fleet.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"stopPolicy": "HoldAndDrain"}})
    await fleet.job("train", "Pending", "is inactive")
    await fleet.workload("train", lambda seen: not dig(seen, "status", "admission"))
    await fleet.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"stopPolicy": "None"}})
    await fleet.job("train", "Running", attempt=lambda attempt: attempt["number"] == 3)


async def test_deadlines_and_the_time_to_live(fleet):
    small = {"hardware": gpus(1)}
    await fleet.submit("overdue", **small, run=run(activeDeadlineSeconds=1, backoffLimit=3))
    await fleet.submit("unformed", **small, run=run(workers=1, worker=template(manual=True), startupTimeoutSeconds=2))
    await fleet.submit("fleeting", **small, cluster="east", exclusive=False, ttlSecondsAfterFinished=2)
    await fleet.hold(r.JOBS, "fleeting")
    await fleet.finish("east", "fleeting")
    await fleet.job("fleeting", "Succeeded")
    await fleet.hold(r.JOBS, "fleeting", held=False)
    await fleet.job("overdue", "Failed", "activeDeadlineSeconds", restarts=None)
    await fleet.job("unformed", "Failed", "startupTimeoutSeconds (2): 0/1 workers ready")
    await fleet.gone(r.JOBS, "fleeting")
    for name in ("overdue", "unformed", "fleeting"):
        await fleet.pods("east", name, 0)
