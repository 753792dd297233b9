"""What counts as a cluster that cannot launch, on a real API server, and the quarantine that follows."""

import pytest
import yaml

from fournos.sandbox.ports import free_port
from hearth.health.launch_check import launch_failure
from hearth.kube.client import Client
from hearth.kube.kubeconfig import from_secret
from hearth.objects import Resource
from tests import kinds as r
from tests.builders import H100, SLOT
from tests.integration.hub import TARGET_NS
from tests.integration.proxy import meddling_proxy
from tests.integration.world import RESOURCE_QUOTAS, condition, eventually

ADMISSION = "admissionregistration.k8s.io/v1"
WEBHOOKS = Resource(ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")
POLICIES = Resource(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
POLICY_BINDINGS = Resource(ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
BINDINGS = Resource("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings")
POD_RULES = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]
POD = {"metadata": {"name": "p", "namespace": TARGET_NS}, "spec": {"containers": [{"name": "c", "image": "i"}]}}


@pytest.fixture
async def create(world):
    """Makes an object on east, and removes it after the test."""
    client, made = world.server("east").client, []

    async def create(resource, namespace=None, **body):
        made.append((resource, "launch-test", namespace))
        await client.create(resource, {"metadata": {"name": "launch-test", "namespace": namespace}} | body)

    yield create
    for each in made:
        await client.delete(*each)
    await eventually(lambda: pod_refusal(world), lambda text: "launch-test" not in text)


async def pod_refusal(world):
    try:
        await world.server("east").client.create(r.PODS, POD, dry_run=True)
    except Exception as error:
        return str(error)
    return ""


async def verdict(world, token=None, namespace=TARGET_NS):
    config = await world.kubeconfig("east", token)
    async with Client(from_secret(yaml.safe_dump(config).encode()), attempts=1) as client:
        return str(await launch_failure(client, namespace) or "can launch")


async def test_a_quota_or_a_policy_is_no_failure_and_a_broken_webhook_is(world, create):
    assert await verdict(world) == "can launch"
    assert await world.server("east").client.find(r.PODS, "fournos-launch-check", TARGET_NS) is None

    await create(RESOURCE_QUOTAS, TARGET_NS, spec={"hard": {"pods": "0", "secrets": "0"}})
    await eventually(lambda: pod_refusal(world), lambda text: "quota" in text)
    assert await verdict(world) == "can launch"

    hook = {
        "name": "launch-test.example.com",
        "rules": POD_RULES,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    await create(WEBHOOKS, webhooks=[hook | {"clientConfig": {"url": f"https://127.0.0.1:{free_port()}"}}])
    await eventually(lambda: verdict(world), lambda text: 'failed calling webhook "launch-test.example.com"' in text)

    # A policy is asked before any validating webhook.
    never = {"matchConstraints": {"resourceRules": POD_RULES}, "validations": [{"expression": "false"}]}
    await create(POLICIES, spec=never)
    await create(POLICY_BINDINGS, spec={"policyName": "launch-test", "validationActions": ["Deny"]})
    await eventually(lambda: pod_refusal(world), lambda text: "denied request" in text)
    assert await verdict(world) == "can launch"


async def test_missing_rights_and_a_namespace_that_is_going_or_gone(world, create):
    east, token = world.server("east"), await world.account("east", "launcher")
    assert 'cannot create resource "configmaps"' in await verdict(world, token)

    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "fournos-jobs"}
    await create(
        BINDINGS, roleRef=role, subjects=[{"kind": "ServiceAccount", "name": "launcher", "namespace": "default"}]
    )
    await eventually(lambda: verdict(world, token), lambda text: "its role may not list nodes, watch nodes;" in text)
    assert "namespace absent is missing, and cannot be created" in await verdict(world, token, "absent")
    assert await verdict(world, east.token, "absent") == "can launch"
    assert await east.client.find(r.NAMESPACES, "absent") is None

    await east.client.create(r.NAMESPACES, {"metadata": {"name": "going"}})
    await world.hold(r.NAMESPACES, "going", None, client=east.client)
    await east.client.delete(r.NAMESPACES, "going")
    await eventually(lambda: verdict(world, token, "going"), lambda text: "being terminated" in text)
    await world.hold(r.NAMESPACES, "going", None, client=east.client, held=False)


async def test_a_cluster_that_answers_only_readyz_is_quarantined_until_it_can_launch(world):
    broken, dry_runs = set(), []

    def meddle(request):
        # A launch check begins with this one. The guard's check tries only pods.
        if "dryRun" in request.query and request.path.endswith("/configmaps"):
            dry_runs.append(request.path)
        return 500 if request.method in broken and request.path != "/readyz" else None

    async with meddling_proxy(world.server("east"), meddle) as port:
        config = await world.kubeconfig("east")
        config["clusters"][0]["cluster"]["server"] = f"http://127.0.0.1:{port}"
        await world.put_secret("east", config)
        await world.submit("running")
        await world.job("running", "Running")
        await world.probes("east", 5)
        assert dry_runs == []

        broken |= {"GET", "POST"}
        await world.edit_cluster("east", gpuDiscoveryInterval="1s")
        status = await world.cluster("east", health="Quarantined", liveness="Healthy")
        assert condition(status, "Healthy")["reason"] == "CannotLaunch"
        assert "injected 500" in condition(status, "Healthy")["message"]
        await world.label("east", "false")
        assert await world.quota("east") == {SLOT: "0", H100: "0"}
        await world.metric("hearth_quarantines_total", 1, cluster="east", reason="CannotLaunch")

        broken.remove("GET")
        await world.daemon.restart()
        before = len(dry_runs)
        await eventually(lambda: len(dry_runs) > before + 5)
        await world.cluster("east", health="Quarantined")

        broken.clear()
        await world.cluster_condition("east", "CanLaunch", status="True")
        await eventually(lambda: world.quota("east"), lambda quota: quota == {SLOT: "100", H100: "8"})
        await world.job("running", "Running", attempt=lambda attempt: attempt["number"] == 1)
        await world.probes("east", 2)
        before = len(dry_runs)
        await world.probes("east", 5)
        assert len(dry_runs) == before
