"""The sandbox itself: what every other integration test takes for granted."""

import asyncio
import base64
import os
import re
import subprocess
import sys
import uuid

import psutil
import pytest
import yaml

from fournos.sandbox.nodes import add_nodes
from fournos.sandbox.programs import ensure, prepare
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, Unauthorized, Unreachable
from hearth.kube.kubeconfig import from_secret
from hearth.objects import dig, true_condition
from tests.kinds import (
    CLUSTER_QUEUES,
    CONFIG_MAPS,
    FLAVORS,
    LOCAL_QUEUES,
    NAMESPACES,
    NODES,
    SERVICE_ACCOUNTS,
    WORKLOADS,
    Resource,
)


@pytest.fixture
def name():
    return f"sandbox-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def target(sandbox):
    return next(iter(sandbox.targets.values()))


async def eventually(client, resource, name, namespace, holds):
    async with asyncio.timeout(60):
        while not holds(found := await client.find(resource, name, namespace)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return found


def connect(kubeconfig, **options):
    return Client(from_secret(yaml.safe_dump(kubeconfig).encode()), **options)


async def test_kueue_admits_and_its_webhooks_refuse(sandbox, name):
    hub = sandbox.hub.client
    meta = {"name": name, "namespace": "default"}

    def queue(covered):
        flavors = [{"name": name, "resources": [{"name": "cpu", "nominalQuota": 1}]}]
        groups = [{"coveredResources": covered, "flavors": flavors}]
        return {"metadata": {"name": name}, "spec": {"namespaceSelector": {}, "resourceGroups": groups}}

    with pytest.raises(Forbidden, match="admission webhook"):
        await hub.create(CLUSTER_QUEUES, queue(["memory"]))
    await hub.create(FLAVORS, {"metadata": {"name": name}})
    await hub.create(CLUSTER_QUEUES, queue(["cpu"]))
    await hub.create(LOCAL_QUEUES, {"metadata": meta, "spec": {"clusterQueue": name}})
    template = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": 1}}}]}}
    spec = {"queueName": name, "podSets": [{"name": "main", "count": 1, "template": template}]}
    await hub.create(WORKLOADS, {"metadata": meta, "spec": spec})

    workload = await eventually(hub, WORKLOADS, name, "default", lambda found: true_condition(found, "Admitted"))
    assert workload["status"]["admission"]["podSetAssignments"][0]["flavors"] == {"cpu": name}
    for resource, namespace in (
        (WORKLOADS, "default"),
        (LOCAL_QUEUES, "default"),
        (CLUSTER_QUEUES, None),
        (FLAVORS, None),
    ):
        await hub.delete(resource, name, namespace)
        await eventually(hub, resource, name, namespace, lambda found: found is None)


async def test_dependents_of_a_kind_that_is_added_later_are_collected(sandbox, name):
    hub, kind = sandbox.hub.client, Resource(f"{name}.test/v1", "Owner", "owners")
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    names = {"kind": kind.kind, "plural": kind.plural}
    spec = {"group": kind.group, "scope": "Cluster", "names": names, "versions": [version]}
    await sandbox.install_crds([{"metadata": {"name": f"owners.{kind.group}"}, "spec": spec}])
    owner = await hub.create(kind, {"metadata": {"name": name}})
    reference = {"apiVersion": kind.api_version, "kind": kind.kind, "name": name, "uid": owner["metadata"]["uid"]}
    await hub.create(CONFIG_MAPS, {"metadata": {"name": name, "namespace": "default", "ownerReferences": [reference]}})

    await hub.delete(kind, name)
    assert await eventually(hub, CONFIG_MAPS, name, "default", lambda found: found is None) is None


async def test_service_account_tokens_and_client_certificates_authenticate(sandbox, target, name):
    reviews = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")

    async def username(kubeconfig):
        async with connect(kubeconfig) as client:
            return dig(await client.create(reviews, {}), "status", "userInfo", "username")

    for server in sandbox.hub, target:
        await server.client.create(SERVICE_ACCOUNTS, {"metadata": {"name": name, "namespace": "default"}})
        issued = await server.client.request("POST", SERVICE_ACCOUNTS.path("default", name, "token"), {"spec": {}})
        assert (
            await username(server.kubeconfig_for(issued["status"]["token"])) == f"system:serviceaccount:default:{name}"
        )

    certificate = sandbox.ca.issue_cert("ada.test", common_name="ada")
    kubeconfig = target.kubeconfig_for()
    kubeconfig["users"][0]["user"] = {
        "client-certificate-data": base64.b64encode(certificate.cert_chain_pems[0].bytes()).decode(),
        "client-key-data": base64.b64encode(certificate.private_key_pem.bytes()).decode(),
    }
    assert await username(kubeconfig) == "ada"
    with pytest.raises(Unauthorized):
        await username(target.kubeconfig_for(sandbox.hub.token))


@pytest.mark.parametrize("failure", ["refuse", "silence", "drip"])
async def test_a_cut_link_hides_its_server_and_no_other_link(sandbox, target, failure):
    cut, other = await sandbox.link(target), await sandbox.link(target)
    getattr(cut, failure)()
    async with connect(target.kubeconfig_for(url=cut.url), timeout=0.3, attempts=1) as client:
        with pytest.raises(Unreachable):
            await client.get(NAMESPACES, "default")
    for link in other, cut:
        link.heal()
        async with connect(target.kubeconfig_for(url=link.url)) as client:
            assert await client.find(NAMESPACES, "default")
        await link.close()


async def test_simulated_nodes_offer_gpus(target, name):
    await add_nodes(target.client, name, product="NVIDIA-L40S", gpus=4, count=2)
    for index in range(2):
        node = await target.client.get(NODES, f"{name}-{index}")
        await target.client.delete(NODES, f"{name}-{index}")
        assert true_condition(node, "Ready")
        assert node["metadata"]["labels"]["nvidia.com/gpu.product"] == "NVIDIA-L40S"
        assert node["status"]["allocatable"]["nvidia.com/gpu"] == "4"


@pytest.fixture
def installed_kubectl():
    prepare()
    return ensure("kubectl")


@pytest.mark.slow
def test_the_commands_from_up_to_down(installed_kubectl, tmp_path):
    def run(*argv):
        env = os.environ | {"XDG_STATE_HOME": str(tmp_path), "KUBECACHEDIR": str(tmp_path / "kubectl")}
        return subprocess.run(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    def command(*arguments):
        return run(sys.executable, "-c", "from fournos.cli.sandbox import app; app()", *arguments)

    try:
        greeting = command("up", "--clusters", "north", "--no-daemon")
        assert "The sandbox is up" in greeting
        hub = f"--kubeconfig={re.search('KUBECONFIG=(.+)', greeting)[1]}"
        assert "created" in run(installed_kubectl, hub, "create", "-f", re.search(r"-f (\S+)", greeting)[1])
        encoded = run(installed_kubectl, hub, "get", "secret", "kubeconfig-north", "-o=jsonpath={.data.kubeconfig}")
        (tmp_path / "north").write_bytes(base64.b64decode(encoded))
        get_nodes = installed_kubectl, f"--kubeconfig={tmp_path / 'north'}", "get", "nodes"

        command("cut", "north")
        assert "refused" in run(*get_nodes)
        command("cut", "north", "--silent")
        status = command("status")
        assert re.search("link to north +silent", status)
        command("heal", "north")
        assert "north-0" in run(*get_nodes)
        assert "unreachable" in command("node", "kill", "north", "north-0")
        assert "it has: north-0" in command("node", "heal", "north", "south-0")
        assert "cannot pull" in command("image", "break", "north", "busybox")
        assert "broken there: busybox" in command("image", "heal", "north", "alpine")
        assert "can pull" in command("image", "heal", "north", "busybox")
        assert "NotReady" in run(*get_nodes)
        assert "it has: north" in command("cut", "south")
        assert "already running" in command("up")
        children = psutil.Process(int(re.search(r"pid (\d+)", status)[1])).children(recursive=True)
    finally:
        command("down")
    assert {child.is_running() for child in children} == {False}
    assert "no sandbox is running" in command("status")


@pytest.mark.slow
def test_a_member_runs_a_job_in_a_sandbox_with_teams(installed_kubectl, tmp_path):
    def run(*argv):
        env = os.environ | {"XDG_STATE_HOME": str(tmp_path), "KUBECACHEDIR": str(tmp_path / "kubectl")}
        return subprocess.run(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    sandbox = sys.executable, "-m", "fournos", "sandbox"
    assert "used twice" in run(*sandbox, "up", "--teams=vision,vision")
    try:
        greeting = run(*sandbox, "up", "--clusters=north", "--teams=vision,speech")
        assert "The sandbox is up" in greeting
        member = installed_kubectl, "--kubeconfig=" + re.search(r"KUBECONFIG=(\S+) .* # vision", greeting)[1]
        assert "created" in run(*member, "create", "-f", re.search(r"-f (\S+)", greeting)[1])
        assert "met" in run(*member, "wait", "fournosjobs", "--all", "--for=jsonpath={.status.phase}=Running")
        assert "Forbidden" in run(*member, "get", "fournosjobs", "--namespace=speech")
    finally:
        run(*sandbox, "down")
