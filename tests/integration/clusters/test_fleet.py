"""Onboarding, discovery, locks and offboarding, through Kueue's real webhooks."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

from fournos.sandbox.nodes import add_nodes
from hearth.objects import dig, timestamp
from tests import kinds as r
from tests.builders import H100, SLOT, gpus, group
from tests.integration.hub import CLUSTERS_NS, QUEUE, SECRETS_NS, WORKLOAD, token_for
from tests.integration.world import condition, eventually

A100 = "fournos/gpu-a100"


async def has_quota(world, cluster, wanted):
    await eventually(lambda: world.quota(cluster), lambda seen: seen == wanted)


async def test_onboarding_adopts_a_flavor_and_keeps_what_is_not_ours(world):
    for name in ("east", "spot", "disks"):
        await world.hub.create(r.FLAVORS, {"metadata": {"name": name}, "spec": {"nodeLabels": {"zone": name}}})
    groups = [group(disks={"example.com/disk": 3}), group(spot={"cpu": 9, SLOT: 5})]
    await world.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"resourceGroups": groups}})
    manual = {"kubeconfigSecret": "kubeconfig-west", "manageQuota": False, "hardware": {"totalGPUs": 99}}
    await world.hub.create(r.CLUSTERS, {"metadata": {"name": "west", "namespace": CLUSTERS_NS}, "spec": manual})
    await world.put_secret("west")
    await world.add_clusters("east")

    assert await world.quota("east") == {"cpu": "0", SLOT: "100", H100: "8"}
    assert await world.quota("spot") == {"cpu": "9", SLOT: "5", H100: "0"}
    assert await world.quota("disks") == {"example.com/disk": "3"}
    await world.cluster("west", gpuSummary="8x H100", kubeconfigStatus="Valid")
    await has_quota(world, "west", {"cpu": "0", SLOT: "100", H100: "0"})
    assert (await world.hub.get(r.FLAVORS, "east"))["spec"]["nodeLabels"] == {
        "zone": "east",
        "fournos.dev/cluster": "east",
    }
    await world.cluster_condition("east", "QuotaSynced", status="True")


async def test_what_another_installation_holds_back_is_left_alone(world):
    await world.hub.create(r.FLAVORS, {"metadata": {"name": "far", "labels": {"fournos.dev/hearth": "elsewhere"}}})
    saved = {"saved-quota.fournos.dev/far": '{"version":1,"resources":{"fournos/gpu-h100":{"nominalQuota":"8"}}}'}
    await world.add_clusters("east")
    queue = {
        "metadata": {"name": "theirs", "annotations": saved},
        "spec": {"resourceGroups": [group(far={H100: 0}, east={H100: 1})]},
    }
    await world.hub.create(r.CLUSTER_QUEUES, queue)
    await world.cut("east")
    await world.heal("east")
    await eventually(lambda: world.quota("east", "theirs"), lambda seen: seen == {H100: "1"})
    assert await world.quota("far", "theirs") == {H100: "0"}


async def test_a_cluster_or_gpu_type_past_kueues_limits_harms_no_other(world):
    others = [f"other-{index}" for index in range(63)]
    await asyncio.gather(*(world.hub.create(r.FLAVORS, {"metadata": {"name": name}}) for name in others))
    resources = {SLOT: 1, H100: 0} | {f"fournos/gpu-x{index}": 0 for index in range(6)}
    await world.hub.patch(
        r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"resourceGroups": [group(**dict.fromkeys(others, resources))]}}
    )
    await add_nodes(world.server("east").client, "odd", "NVIDIA-L40S")
    await world.add_clusters("east")
    await world.put_secret("west")

    for name, cause in (("east", "no room for fournos/gpu-l40s"), ("west", "no room for another cluster")):
        await world.cluster_condition(
            name, "QuotaSynced", status="False", message=lambda text, cause=cause: cause in text
        )
    await world.submit("train")
    await world.job("train", "Running", cluster="east")


async def test_quota_follows_the_usable_gpus_and_a_starved_job_moves(fleet):
    east = fleet.server("east").client
    await add_nodes(east, "sxm", "NVIDIA-A100-SXM4-80GB", gpus=4)
    await add_nodes(east, "pcie", "NVIDIA-A100-80GB-PCIe", gpus=2, count=101)
    await fleet.edit_cluster("east", gpuDiscoveryInterval="1s")
    await has_quota(fleet, "east", {SLOT: "100", H100: "8", A100: "206"})
    await fleet.cluster("east", gpuSummary="206x A100, 8x H100")
    await fleet.metric("hearth_cluster_gpus", 206, cluster="east", gpu_type="a100")

    await fleet.submit("steered", cluster="east", hardware=gpus(2, "a100"))
    [pod] = await fleet.pods("east", "steered", 1)
    terms = dig(
        pod, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"
    )
    assert [term["matchExpressions"][0]["values"] for term in terms] == [
        ["NVIDIA-A100-80GB-PCIe"],
        ["NVIDIA-A100-SXM4-80GB"],
    ]

    await fleet.submit("train", cluster="east")
    await fleet.job("train", "Pending")
    await east.patch(r.NODES, "sxm-0", None, {"spec": {"unschedulable": True}})
    not_ready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    await east.patch(r.NODES, "east-0", None, not_ready, subresource="status")
    await has_quota(fleet, "east", {SLOT: "100", H100: "0", A100: "202"})
    status = await fleet.job("train", "Running", cluster="west", redirectedFrom="east")
    assert "too few GPUs" in status["redirects"][0]["why"]


async def test_discovery_undoes_no_quarantine_and_a_failed_one_keeps_the_inventory(world):
    await world.add_clusters("east")
    await world.edit_cluster("east", cordoned=True, gpuDiscoveryInterval="1s")
    await add_nodes(world.server("east").client, "new")
    await world.cluster("east", gpuSummary="16x H100", health="Quarantined")
    await world.label("east", "false")
    await world.probes("east", 1)
    assert await world.quota("east") == {SLOT: "0", H100: "0"}
    await world.edit_cluster("east", cordoned=False)
    await has_quota(world, "east", {SLOT: "100", H100: "16"})

    await world.put_secret("east", await world.kubeconfig("east", await world.account("east", "nobody")))
    await world.cluster_condition("east", "GPUDiscovered", status="False", message=lambda text: "forbidden" in text)
    await world.cluster("east", gpuSummary="16x H100", health="Quarantined", liveness="Healthy")


async def test_a_lock_waits_its_turn_is_not_overtaken_and_expires_on_time(fleet):
    await fleet.priority_class("high", 100)
    await fleet.priority_class("scavenger", -10)
    shared = {"cluster": "east", "exclusive": False, "hardware": gpus(2)}
    await fleet.submit("running", **shared, priority="scavenger")
    await fleet.job("running", "Running")

    await fleet.edit_cluster("east", owner="team-a", ttl="4h")
    await has_quota(fleet, "east", {SLOT: "100", H100: "0"})
    await fleet.submit("later", **shared)
    await fleet.job("later", "Pending", "about to be exclusively locked by team-a", redirectCount=0)
    await fleet.job("hearth-lock-east", "Pending", "exclusive access")
    status = await fleet.cluster("east", locked=False, lockJobName="hearth-lock-east", lockExpiresAt=None)
    assert condition(status, "Locked")["reason"] == "Waiting"
    await fleet.job("running", "Running")

    await fleet.finish("east", "running")
    held = await fleet.cluster("east", locked=True)
    since, until = (datetime.fromisoformat(held[field]) for field in ("ownerSetAt", "lockExpiresAt"))
    assert until - since == timedelta(hours=4)
    await has_quota(fleet, "east", {SLOT: "100", H100: "8"})
    await fleet.submit("urgent", **shared, priority="high")
    await fleet.job("urgent", "Pending", "exclusively locked by hearth-lock-east")
    await fleet.daemon.restart()
    await fleet.probes("east", 2)
    await fleet.cluster("east", locked=True, lockExpiresAt=held["lockExpiresAt"])

    for name in ("urgent", "later"):
        await fleet.job(name, "Pending")
        await fleet.delete_job(name)
    lock = await fleet.hub.get(r.JOBS, "hearth-lock-east", WORKLOAD)
    await fleet.hub.delete(r.JOBS, "hearth-lock-east", WORKLOAD)
    await fleet.workload(
        "hearth-lock-east", lambda seen: seen["metadata"]["ownerReferences"][0]["uid"] != lock["metadata"]["uid"]
    )
    await fleet.job("hearth-lock-east", "Admitted")
    await fleet.cluster("east", locked=True, lockExpiresAt=held["lockExpiresAt"])

    await fleet.edit_cluster("east", ttl="1s")
    await fleet.cluster("east", locked=False, lockJobName=None)
    await fleet.gone(r.JOBS, "hearth-lock-east")
    assert "owner" not in (await fleet.hub.get(r.CLUSTERS, "east", CLUSTERS_NS))["spec"]


async def test_offboarding_drains_then_removes_the_entry_and_the_flavor(fleet):
    await fleet.submit("running", cluster="east")
    await fleet.job("running", "Running")
    await fleet.submit("waiting", cluster="east")
    await fleet.submit("stuck", cluster="east", failover={"policy": "Never"})
    await fleet.job("stuck", "Pending")
    await fleet.edit_cluster("east", owner="team-a")
    await fleet.job("hearth-lock-east", "Pending")
    await fleet.hub.patch(r.SECRETS, "kubeconfig-east", SECRETS_NS, {"metadata": {"labels": None}})

    await fleet.hub.delete(r.CLUSTERS, "east", CLUSTERS_NS)
    await fleet.gone(r.JOBS, "hearth-lock-east")
    await fleet.job("waiting", "Running", cluster="west")
    await fleet.cluster_condition("east", "Offboarding", message="Waiting for these jobs to end: running")
    assert await fleet.quota("east") == {SLOT: "0", H100: "0"}

    await fleet.finish("east", "running")
    await fleet.gone(r.CLUSTERS, "east", CLUSTERS_NS)
    assert (await fleet.quota("east"), await fleet.hub.find(r.FLAVORS, "east")) == ({}, None)
    await fleet.job("running", "Succeeded")
    await fleet.job("stuck", "Pending", "Cluster east has been removed")
    assert '"east"' not in (await fleet.daemon.get("/metrics")).text


async def test_the_secret_decides_whether_a_cluster_stays(fleet):
    uid = (await fleet.hub.get(r.CLUSTERS, "west", CLUSTERS_NS))["metadata"]["uid"]
    await fleet.hub.delete(r.CLUSTERS, "west", CLUSTERS_NS)
    await fleet.hub.delete(r.SECRETS, "kubeconfig-east", SECRETS_NS)
    await fleet.cluster("east", kubeconfigStatus="Missing", health="Quarantined")
    await eventually(
        lambda: fleet.hub.find(r.CLUSTERS, "west", CLUSTERS_NS), lambda seen: seen and seen["metadata"]["uid"] != uid
    )
    await has_quota(fleet, "west", {SLOT: "100", H100: "8"})


async def test_a_second_name_for_a_cluster_gets_no_quota_until_the_first_has_gone(fleet, cli, tmp_path):
    # Another address and another token.
    again = await fleet.kubeconfig("again", await token_for(fleet.server("east"), "fournos-access"))
    (tmp_path / "again").write_text(json.dumps(again))
    for name, *flags in (("again",), ("west", "--replace")):
        refused = await cli("cluster", "add", name, "--from", tmp_path / "again", *flags, code=1)
        assert "already in the fleet as east" in refused.stderr

    created = (await fleet.hub.get(r.CLUSTERS, "east", CLUSTERS_NS))["metadata"]["creationTimestamp"]
    await eventually(lambda: timestamp(datetime.now(UTC)) > created)
    await fleet.put_secret("again", again)
    await fleet.cluster_condition("again", "Healthy", reason="Duplicate", message=lambda text: "as east" in text)
    await has_quota(fleet, "again", {SLOT: "0", H100: "0"})
    assert await fleet.quota("east") == {SLOT: "100", H100: "8"}
    assert "fournos cluster remove again" in (await cli("doctor", code=1)).stdout

    await cli("cluster", "remove", "east")
    await has_quota(fleet, "again", {SLOT: "100", H100: "8"})
