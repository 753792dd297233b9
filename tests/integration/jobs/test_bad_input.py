"""Objects that are too large or unreadable, and watches that die silently. None of it may stop or harm the others."""

import json

from hearth.objects import Resource, dig
from tests import kinds as r
from tests.builders import gpus, job_spec, run, template
from tests.integration.hub import CLUSTERS_NS, FAST, TARGET_NS, WORKLOAD, Daemon, tool
from tests.integration.proxy import meddling_proxy
from tests.integration.world import eventually

LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")


async def test_jobs_past_the_limits_are_refused_and_the_others_go_on(fleet):
    manifest = {
        "apiVersion": r.JOBS.api_version,
        "kind": r.JOBS.kind,
        "metadata": {"name": "deep", "namespace": WORKLOAD},
    }
    text = json.dumps(manifest | {"spec": job_spec(run=run(template(x="DEEP")))})
    await tool("kubectl", fleet.sandbox.hub, "create", "-f", "-", stdin=text.replace('"DEEP"', "[" * 1200 + "]" * 1200))
    two = [{"name": name, "image": "busybox"} for name in "ab"]
    long_name = [{"name": "main", "image": "busybox", "resources": {"limits": {"a/" * 20_000: 1}}}]
    await fleet.submit("huge", displayName="x" * 1_400_000)
    await fleet.submit("env", env={"DATA": "x" * 300_000}, run=run(template(containers=two)))
    await fleet.submit("name", run=run(template(containers=long_name)))
    for name, cause in {"deep": "64 levels", "huge": "512 KiB", "env": "512 KiB", "name": "resource name"}.items():
        await fleet.job(name, "Failed", cause)

    await fleet.daemon.restart()
    await fleet.submit("ordinary", run=run(template(0)))
    await fleet.job("ordinary", "Succeeded")
    await fleet.delete_job("huge")


async def test_nothing_of_an_unreadable_job_is_touched(fleet):
    job = await fleet.submit("train", cluster="east")
    await fleet.job("train", "Running", attempt=lambda attempt: attempt and "startedAt" in attempt)

    async def set_created(roles):
        await fleet.hub.patch(
            r.JOBS, "train", WORKLOAD, {"status": {"attempt": {"created": roles}}}, subresource="status"
        )

    await set_created(["Launcher"])
    await fleet.daemon.restart(FAST | {"FOURNOS_GC_INTERVAL_SEC": "0.1"})
    events = await eventually(lambda: fleet.events(job), lambda events: "Unreadable" in events)
    assert "attempt.created" in events["Unreadable"]
    await fleet.metric("fournos_unreadable_objects", 1, kind="FournosJob")
    await fleet.submit("other", run=run(template(0)))
    await fleet.job("other", "Succeeded", cluster="west")

    await set_created(["launcher"])
    await fleet.finish("east", "train")
    await fleet.job("train", "Succeeded", attempt=lambda attempt: attempt["number"] == 1)


async def test_a_deadline_that_was_met_behind_a_dead_watch_fails_no_job(fleet):
    await fleet.submit("train", cluster="east", run=run(activeDeadlineSeconds=10))
    await fleet.job("train", "Running")
    fleet.links["east"].drop_silently()
    await fleet.finish("east", "train")
    await fleet.job("train", "Succeeded")


async def test_a_dead_watch_of_the_hub_is_noticed_and_fails_no_job(fleet):
    fleet.daemon.link.drop_silently()
    await fleet.priority_class("new", 5)
    await fleet.submit("train", priority="new", run=run(template(0)))
    await fleet.job("train", "Succeeded")


async def test_a_job_that_waits_for_a_removed_cluster_moves_once_it_may(fleet):
    await fleet.edit_cluster("east", cordoned=True)
    await fleet.label("east", "false")
    await fleet.submit("train", cluster="east", failover={"policy": "Never"})
    await fleet.job("train", "Pending", "cordoned")
    await fleet.put_secret("east", labelled=False)
    await fleet.hub.delete(r.CLUSTERS, "east", CLUSTERS_NS)
    await fleet.job("train", "Pending", "has been removed")
    await fleet.edit_job("train", failover={"policy": "Pending"})
    await fleet.job("train", "Running", cluster="west")


async def test_a_limit_range_that_keeps_a_job_waiting_is_named(fleet):
    limits = [{"type": "Container", "defaultRequest": {"cpu": "100m"}}]
    await fleet.hub.create(
        LIMIT_RANGES, {"metadata": {"name": "cpu", "namespace": WORKLOAD}, "spec": {"limits": limits}}
    )
    try:
        await fleet.submit("train")
        await fleet.job("train", "Pending", "A LimitRange in namespace fournos adds cpu")
    finally:
        await fleet.hub.delete(LIMIT_RANGES, "cpu", WORKLOAD)
    await fleet.job("train", "Running")


async def test_a_deleted_job_stops_although_its_status_can_no_longer_be_written(fleet):
    """As when its namespace is deleted, and takes the daemon's rights there along."""
    refusing = []

    def meddle(request):
        return 403 if refusing and request.method != "GET" and f"/namespaces/{WORKLOAD}/" in request.path else None

    async with meddling_proxy(fleet.sandbox.hub, meddle) as port:
        daemon = await Daemon.create(fleet.sandbox, "without-rights", f"http://127.0.0.1:{port}")
        await fleet.daemon.stop()
        try:
            await daemon.start()
            await fleet.submit("train", cluster="east")
            await fleet.job("train", "Running")
            refusing.append(True)
            await fleet.hub.delete(r.JOBS, "train", WORKLOAD)
            await fleet.pods("east", "train", 0)
        finally:
            await daemon.stop()


async def test_a_gang_whose_pods_leave_one_by_one_is_not_listed_for_each(world):
    lists, east = [], world.server("east")

    def count(request):
        selector = request.query.get("labelSelector", "")
        # The search for progress lists the launcher alone, at a random time.
        if request.method == "GET" and "attempt-uid" in selector and "role=launcher" not in selector:
            lists.append(selector)

    async with meddling_proxy(east, count) as port:
        config = await world.kubeconfig("east")
        config["clusters"][0]["cluster"]["server"] = f"http://127.0.0.1:{port}"
        await world.put_secret("east", config)
        await world.cluster("east", health="Healthy", gpuSummary=bool)
        slow = template("forever", sigterm_seconds="forever")
        await world.submit("train", hardware=gpus(8), run=run(slow, 8, slow))
        await world.job("train", "Running", workers={"ready": 8, "desired": 8})
        lists.clear()
        await world.edit_job("train", shutdown="Stop")
        pods = await eventually(
            lambda: world.on_target("east", r.PODS, "train"),
            lambda pods: all(dig(pod, "metadata", "deletionTimestamp") for pod in pods),
        )
        for pod in pods:
            await east.client.delete(r.PODS, pod["metadata"]["name"], TARGET_NS, grace_seconds=0)
            await world.probes("east", 1)
        await world.job("train", "Stopped")
    assert len(lists) <= 2  # To stop it, and to keep its logs' ends.
