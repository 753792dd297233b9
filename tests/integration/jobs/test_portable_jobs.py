"""What travels with a job, and the patches for what differs between clusters. Nodes and volumes are simulated."""

import base64
import re

import pytest
import yaml

from fournos.core.pods.references import references
from fournos.sandbox.pod_script import OUTPUT
from hearth.objects import Resource
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import ROOT, TARGET_NS, WORKLOAD, tool
from tests.integration.world import eventually, purge

VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes")
TRAVELS = {"fournos.dev/propagate": "true"}
TOKEN = "hf_only_for_the_job"
FINETUNE = template(
    "forever",
    imagePullSecrets=[{"name": "regcred"}, {"name": "nowhere"}],
    containers=[
        {
            "name": "main",
            "image": "registry.lab/finetune:1",
            "env": [{"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf-token", "key": "token"}}}],
            "envFrom": [{"configMapRef": {"name": "recipe"}}, {"secretRef": {"name": "private", "optional": True}}],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }
    ],
    volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "datasets-east"}}],
)


@pytest.fixture(autouse=True)
async def clean_up(world):
    yield
    await world.hub.delete_all(r.CONFIG_MAPS, WORKLOAD, labels="fournos.dev/propagate")
    for name in ("east", "west"):
        await purge(world.server(name).client, r.VOLUME_CLAIMS, TARGET_NS)
        await purge(world.server(name).client, VOLUMES, None)
        await enforce(world, name, "baseline")


async def enforce(world, cluster, level):
    patch = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}}
    await world.server(cluster).client.patch(r.NAMESPACES, TARGET_NS, None, patch)


async def on_hub(world, resource, name, labels=TRAVELS, **content):
    await world.hub.create(resource, {"metadata": {"name": name, "namespace": WORKLOAD, "labels": labels}} | content)


async def add_claim(world, cluster, name):
    """Bound by hand, as no volume controller runs."""
    client, size = world.server(cluster).client, {"storage": "1Gi"}
    volume = {"accessModes": ["ReadWriteMany"], "capacity": size, "nfs": {"server": "simulated", "path": "/"}}
    await client.create(VOLUMES, {"metadata": {"name": name}, "spec": volume})
    metadata = {"name": name, "namespace": TARGET_NS, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": size}, "volumeName": name}
    await client.create(r.VOLUME_CLAIMS, {"metadata": metadata, "spec": claim})


async def add_cluster_with(world, cluster, resource):
    for node in await world.set_nodes(cluster, count=2):
        status = {"status": {"capacity": {resource: "8"}, "allocatable": {resource: "8"}}}
        await world.server(cluster).client.patch(r.NODES, node["metadata"]["name"], None, status, subresource="status")
    await world.add_clusters(cluster)


async def test_labelled_objects_travel_to_the_cluster_that_has_the_claim(fleet):
    await on_hub(fleet, r.SECRETS, "hf-token", stringData={"token": TOKEN})
    await on_hub(fleet, r.SECRETS, "regcred", type="kubernetes.io/dockerconfigjson", data={".dockerconfigjson": "e30="})
    await on_hub(fleet, r.SECRETS, "private", {}, stringData={"a": "b"})
    await on_hub(fleet, r.CONFIG_MAPS, "recipe", data={"EPOCHS": "3"})
    await add_claim(fleet, "west", "datasets-west")
    overrides = {
        "west": {"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "datasets-west"}}]}}
    }
    job = await fleet.submit("finetune", cluster="east", run=run(FINETUNE, overrides=overrides))
    workload = await fleet.workload("finetune")

    status = await fleet.job("finetune", "Running", cluster="west", redirectedFrom="east", restarts=None)
    assert status["attempt"]["workloadUID"] == workload["metadata"]["uid"]
    assert "lacks PersistentVolumeClaim datasets-east" in status["redirects"][0]["why"]
    [pod] = await fleet.pods("west", "finetune", 1)
    own = pod["spec"]["subdomain"]
    copies = {f"{own}-{name}" for name in ("hf-token", "regcred", "recipe")}
    assert {each.name for each in references(pod)} == {*copies, own, "nowhere", "private", "datasets-west"}
    secrets = {each["metadata"]["name"]: each for each in await fleet.on_target("west", r.SECRETS, "finetune")}
    assert secrets.keys() == {own, f"{own}-hf-token", f"{own}-regcred"}
    assert base64.b64decode(secrets[f"{own}-hf-token"]["data"]["token"]).decode() == TOKEN
    assert secrets[f"{own}-regcred"]["type"] == "kubernetes.io/dockerconfigjson"

    await fleet.finish("west", "finetune")
    status = await fleet.job("finetune", "Succeeded")
    for cluster, resource in ((name, kind) for name in ("east", "west") for kind in (r.SECRETS, r.CONFIG_MAPS)):
        await eventually(lambda c=cluster, k=resource: fleet.on_target(c, k, "finetune"), lambda left: not left)
    assert TOKEN not in f"{fleet.daemon.log}{status}{await fleet.events(job)}"


async def test_a_job_waits_without_quota_for_what_may_not_leave_the_hub(fleet):
    await on_hub(fleet, r.SECRETS, "hf-token", {}, stringData={"token": TOKEN})
    await on_hub(fleet, r.SECRETS, "kubeconfig-east", stringData={"config": "x"})
    sources = [{"secretRef": {"name": name}} for name in ("hf-token", "kubeconfig-east")]
    pod = template("forever", containers=[{"name": "main", "image": "busybox", "envFrom": sources}])
    await fleet.submit("train", run=run(pod))

    status = await fleet.job("train", "Pending", avoidedClusters=lambda avoided: len(avoided or ()) == 2)
    assert "Secret hf-token (the hub's lacks the label fournos.dev/propagate=true)" in status["message"]
    assert "Secret kubeconfig-east (the hub's is a kubeconfig, which never travels)" in status["message"]
    for cluster in ("east", "west"):
        assert await fleet.server(cluster).client.list(r.SECRETS, TARGET_NS) == []
        assert await fleet.on_target(cluster, r.PODS, "train") == []

    await fleet.hub.patch(r.SECRETS, "hf-token", WORKLOAD, {"metadata": {"labels": TRAVELS}})
    own = {"metadata": {"name": "kubeconfig-east", "namespace": TARGET_NS}}
    await fleet.server("west").client.create(r.SECRETS, own)
    await fleet.job("train", "Running", cluster="west", restarts=None)


async def test_without_the_right_to_read_claims_secrets_travel_and_claims_go_unchecked(world):
    east = world.server("east")
    access = (ROOT / "deploy/target-access.yaml").read_text()
    await tool("kubectl", east, "apply", "-f-", stdin=re.sub(r".*\[persistentvolumeclaims\].*\n", "", access))
    try:
        await world.add_clusters("east")
        await on_hub(world, r.SECRETS, "hf-token", stringData={"token": TOKEN})
        await on_hub(world, r.CONFIG_MAPS, "recipe")
        await world.submit("finetune", run=run(FINETUNE))
        await world.job("finetune", "Admitted", 'persistentvolumeclaim "datasets-east" not found')
        assert len(await world.on_target("east", r.SECRETS, "finetune")) == 2
        await world.delete_job("finetune")
        await eventually(lambda: east.client.list(r.SECRETS, TARGET_NS), lambda left: not left)
    finally:
        await tool("kubectl", east, "apply", "-f", ROOT / "deploy/target-access.yaml")


async def test_the_manuals_rdma_job_runs_once_the_cluster_allows_it(world):
    job, patch = map(
        yaml.safe_load, re.findall(r"```yaml\n(.+?)```", (ROOT / "docs/researchers/rdma.md").read_text(), re.DOTALL)
    )
    for role in ("launcher", "workers"):
        job["spec"]["run"][role]["template"]["metadata"] = template("forever")["metadata"]
    await add_cluster_with(world, "east", "rdma/ib")
    await world.submit("refused", **job["spec"])
    assert "IPC_LOCK" in (await world.job("refused", "Failed", "violates PodSecurity"))["message"]

    await enforce(world, "east", "privileged")
    await world.submit("allreduce", **job["spec"])
    await world.job("allreduce", "Running")
    assert {pod["spec"]["dnsPolicy"] for pod in await world.pods("east", "allreduce", 3)} == {"ClusterFirstWithHostNet"}
    for worker in await world.pods("east", "allreduce", 2, "worker"):
        assert worker["spec"]["containers"][0]["ports"][0]["hostPort"] == 2222

    await add_cluster_with(world, "west", "rdma/roce")
    await enforce(world, "west", "privileged")
    await world.edit_cluster("west", **patch["spec"])
    await world.probes("west", 2)
    await world.submit("plain", hardware=gpus(8))
    await world.job("plain", "Running", cluster="west")
    [pod] = await world.pods("west", "plain", 1)
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "8", "rdma/roce": "1"}
    assert pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "roce"


async def test_an_administrators_mistake_in_a_pod_patch_fails_no_job(fleet):
    await fleet.edit_cluster("east", podPatch={"spec": {"tolerations": "all"}})
    await fleet.edit_cluster("west", podPatch={"spec": {"runtimeClasName": "nvidia"}})
    await fleet.probes("west", 2)
    await fleet.submit("train")
    status = await fleet.job("train", "Pending", avoidedClusters=lambda avoided: len(avoided or ()) == 2)
    assert "podPatch.spec.tolerations" in status["message"]
    assert re.search("podPatch is at fault.*runtimeClasName", status["message"])


async def test_a_secret_that_a_failing_program_prints_stays_out_of_the_status(fleet):
    await on_hub(fleet, r.SECRETS, "hf-token", stringData={"token": "plain-words-here"})
    container = {"name": "main", "image": "busybox", "envFrom": [{"secretRef": {"name": "hf-token"}}]}
    pod = template(0, 1, containers=[container])
    pod["metadata"]["annotations"][OUTPUT] = "Traceback (most recent call last):\nValueError: 401 for plain-words-here"
    job = await fleet.submit("careless", run=run(pod))
    status = await fleet.job("careless", "Failed", says="ValueError: 401 for [redacted]")
    events = await eventually(lambda: fleet.events(job), lambda events: "Failed" in events)
    assert "plain-words" not in f"{status} {events} {fleet.daemon.log}"
