"""Jobs that a living cluster cannot start. The scheduler and the controllers are real; the kubelet is simulated."""

import pytest

from hearth.objects import Resource, dig
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import FAST, IMPATIENT, TARGET_NS
from tests.integration.proxy import meddling_proxy
from tests.integration.world import RESOURCE_QUOTAS, eventually

QUICK = run(template(0))
STAYS = {"cluster": "east", "exclusive": False, "hardware": gpus(4), "failover": {"policy": "Never"}}


@pytest.fixture
def settings():
    return IMPATIENT


def causes(status):
    return [attempt["cause"] for attempt in status.get("pastAttempts", ())]


async def occupy_west(fleet):
    await fleet.submit("busy", cluster="west")
    await fleet.job("busy", "Running")


async def all_succeed_on_west(fleet, names):
    await fleet.finish("west", "busy")
    for name in names:
        await fleet.job(name, "Succeeded", cluster="west", restarts=None, disruptions=None)


async def test_a_node_that_rejects_every_pod_fails_no_job(fleet):
    await occupy_west(fleet)
    await fleet.node("east", "east-0", "reject")
    names = [f"job-{number}" for number in range(8)]
    for name in names:
        await fleet.submit(name, run=QUICK)
    status = await fleet.cluster("east", avoidedNodes=bool)
    assert [node["name"] for node in status["avoidedNodes"]] == ["east-0"]
    await all_succeed_on_west(fleet, names)


async def test_a_terminating_namespace_quarantines_its_cluster_until_it_can_launch(fleet):
    east = fleet.server("east").client
    await occupy_west(fleet)
    # Without this, the namespace would be gone in a moment.
    await fleet.hold(r.NAMESPACES, TARGET_NS, None, client=east)
    await east.delete(r.NAMESPACES, TARGET_NS)
    names = [f"job-{number}" for number in range(5)]
    for name in names:
        await fleet.submit(name, hardware=gpus(4), run=QUICK)
    await fleet.cluster_condition("east", "Healthy", reason="CannotLaunch")
    await all_succeed_on_west(fleet, names)


async def test_a_cluster_that_answers_only_its_probes_gets_no_jobs(world):
    broken = []

    def meddle(request):
        return 500 if broken and request.path != "/readyz" else None

    async with meddling_proxy(world.server("east"), meddle) as port:
        config = await world.kubeconfig("east")
        config["clusters"][0]["cluster"]["server"] = f"http://127.0.0.1:{port}"
        await world.put_secret("east", config)
        await world.add_clusters("west")
        await world.cluster("east", health="Healthy", gpuSummary=bool)
        broken.append(True)
        await world.submit("train", cluster="east", run=QUICK)
        await world.job("train", "Succeeded", cluster="west", redirectedFrom="east")
        await world.cluster_condition("east", "Healthy", reason="CannotLaunch")
        broken.clear()
        await world.cluster("east", health="Healthy")


async def use_up_a_resource_quota(fleet):
    east, hard = fleet.server("east").client, {"requests.nvidia.com/gpu": "4"}
    await east.create(RESOURCE_QUOTAS, {"metadata": {"name": "gpus", "namespace": TARGET_NS}, "spec": {"hard": hard}})
    await eventually(lambda: east.get(RESOURCE_QUOTAS, "gpus", TARGET_NS), lambda quota: dig(quota, "status", "used"))
    await fleet.submit("first", **STAYS)
    await fleet.job("first", "Running")


# An impatient daemon avoids east for one or two seconds, and Kueue may need longer to admit the job to west.
@pytest.mark.parametrize("settings", [FAST], ids=["patient"])
async def test_a_job_that_a_resource_quota_refuses_goes_elsewhere(fleet):
    await use_up_a_resource_quota(fleet)
    await fleet.submit("moves", **STAYS | {"failover": None})
    assert causes(await fleet.job("moves", "Running", cluster="west")) == ["TargetRefused"]
    await fleet.cluster("east", health="Healthy")


async def test_a_job_that_a_resource_quota_refuses_and_that_may_not_move_waits(fleet):
    await use_up_a_resource_quota(fleet)
    await fleet.submit("waits", **STAYS)
    await fleet.job("waits", "Pending", "exceeded quota")
    await fleet.finish("east", "first")
    await fleet.job("waits", "Running", cluster="east", restarts=None)
    await fleet.cluster("east", health="Healthy")


# East is avoided for five times as long, which must last until the job's turn has come.
@pytest.mark.parametrize("settings", [IMPATIENT | {"FOURNOS_CANNOT_START_AFTER_SEC": "5"}], ids=["patient"])
async def test_an_image_that_east_cannot_pull_runs_on_west_in_its_turn(fleet):
    await occupy_west(fleet)
    await fleet.break_image("east", "busybox")
    await fleet.submit("train", cluster="east", exclusive=False)
    workload = await fleet.workload("train")
    await fleet.job("train", "Pending", "could not start on east: ", redirectedFrom="east")
    await fleet.submit("later", cluster="west", exclusive=False)
    await fleet.job("later", "Pending")
    await fleet.finish("west", "busy")
    status = await fleet.job("train", "Running", cluster="west")
    assert (causes(status), status["attempt"]["workloadUID"]) == (["ImagePull"], workload["metadata"]["uid"])
    await fleet.job("later", "Pending")


async def test_an_image_that_no_cluster_can_pull_fails_with_each_answer(fleet):
    for cluster in ("east", "west"):
        await fleet.break_image(cluster, "busybox")
    await fleet.submit("train")
    status = await fleet.job("train", "Failed", "No cluster can pull the image")
    assert "on east: " in status["message"]
    assert "on west: " in status["message"]
    assert [(await fleet.cluster(name)).get("avoidedNodes", []) for name in ("east", "west")] == [[], []]


async def test_a_pod_that_cannot_be_scheduled_moves(fleet):
    # Fournos does not look at affinities between pods, so only the scheduler finds out.
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "cache"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    metadata = {"name": "cache", "namespace": TARGET_NS, "labels": {"app": "cache"}}
    await fleet.server("west").client.create(r.PODS, {"metadata": metadata, "spec": template()["spec"]})
    await fleet.submit("train", cluster="east", run=run(template("forever", affinity=affinity)))
    assert causes(await fleet.job("train", "Running", cluster="west")) == ["Unschedulable"]


async def test_a_missing_key_of_a_secret_is_named(fleet):
    container = {"name": "main", "image": "busybox", "volumeMounts": [{"name": "token", "mountPath": "/token"}]}
    source = {"secretName": "model-token", "items": [{"key": "hf-key", "path": "key"}]}
    pod = template("forever", containers=[container], volumes=[{"name": "token", "secret": source}])
    east = fleet.server("east").client
    await east.create(r.SECRETS, {"metadata": {"name": "model-token", "namespace": TARGET_NS}})
    await fleet.submit("train", cluster="east", failover={"policy": "Never"}, run=run(pod))
    await fleet.job("train", says="hf-key")
    await east.patch(r.SECRETS, "model-token", TARGET_NS, {"stringData": {"hf-key": "x"}})
    await fleet.job("train", "Running")


async def test_an_invalid_image_name_fails_at_once(fleet):
    await fleet.submit("train", run=run(template(containers=[{"name": "main", "image": "Busy:Box:1"}]), backoffLimit=3))
    status = await fleet.job("train", "Failed", "InvalidImageName", restarts=None)
    assert status["attempt"]["cause"] == "Invalid"
    await fleet.gone(r.WORKLOADS, "train")


async def test_a_job_runs_on_the_cluster_that_has_its_priority_class(fleet):
    classes, west = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"), fleet.server("west").client
    await west.apply(classes, {"metadata": {"name": "research-low"}, "value": -1})
    await fleet.submit("classy", cluster="east", run=run(template("forever", priorityClassName="research-low")))
    status = await fleet.job("classy", "Running", cluster="west", restarts=None)
    assert "no PriorityClass" in status["avoidedClusters"][0]["message"]
