"""A target's real scheduler and controllers, with the simulated nodes and their faults."""

import asyncio

import pytest

from fournos.sandbox.pod_script import RUN_SECONDS
from hearth.kube.errors import Forbidden
from hearth.objects import dig, true_condition
from tests import kinds as r
from tests.builders import template
from tests.integration.hub import TARGET_NS
from tests.integration.world import RESOURCE_QUOTAS, eventually, reset_target


class Pods:
    def __init__(self, client):
        self.client = client

    async def create(self, name, pod):
        pod["metadata"] |= {"name": name, "namespace": TARGET_NS}
        await self.client.create(r.PODS, pod | {"spec": pod["spec"] | {"restartPolicy": "Never"}})

    async def until(self, name, holds):
        return await eventually(lambda: self.client.find(r.PODS, name, TARGET_NS), holds)

    async def phase(self, name, phase):
        return await self.until(name, lambda pod: pod["status"]["phase"] == phase)

    async def waiting(self, name, reason):
        return await self.until(name, lambda pod: dig(state(pod), "waiting", "reason") == reason)

    async def gone(self, name):
        await self.until(name, lambda pod: pod is None)


def state(pod):
    return pod["status"].get("containerStatuses", [{}])[0].get("state")


def containers(**fields):
    return [{"name": "main", "image": "busybox"} | fields]


@pytest.fixture
def pods(world):
    return Pods(world.server("east").client)


async def test_pods_run_where_they_fit_and_follow_their_annotations(world, pods):
    await world.set_nodes("east", count=2, gpus=4, cpu="2")
    for name, limits in {"gpus": {"nvidia.com/gpu": 8}, "cpus": {"cpu": 3}}.items():
        await pods.create(name, template(containers=containers(resources={"limits": limits})))
    await pods.create("manual", template(0, manual=True))
    await pods.create("fails", template(0, 3))
    await pods.create("succeeds", template(0.2))

    assert state(await pods.phase("fails", "Failed"))["terminated"]["exitCode"] == 3
    assert (await pods.phase("succeeds", "Succeeded"))["spec"]["nodeName"] in ("east-0", "east-1")
    for name, lacking in {"gpus": "nvidia.com/gpu", "cpus": "cpu"}.items():
        await pods.until(name, lambda pod, said=f"2 Insufficient {lacking}": said in str(pod["status"]))
    assert state(await pods.until("manual", lambda pod: "nodeName" in pod["spec"])) is None


async def test_a_pod_takes_its_grace_period_and_reports_its_end(world, pods):
    await pods.create("stubborn", template(sigterm_seconds=None, terminationGracePeriodSeconds=2))
    await pods.phase("stubborn", "Running")
    await world.hold(r.PODS, "stubborn", TARGET_NS, client=pods.client)
    await pods.client.delete(r.PODS, "stubborn", TARGET_NS)
    assert state(await pods.phase("stubborn", "Failed"))["terminated"]["exitCode"] == 137
    await world.hold(r.PODS, "stubborn", TARGET_NS, client=pods.client, held=False)
    await pods.gone("stubborn")


async def test_a_dead_nodes_pods_are_evicted_and_stay_until_it_returns(world, pods):
    impatient = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "tolerationSeconds": 1}
    await pods.create("evicted", template(tolerations=[impatient]))
    await pods.create("patient", template())
    before = await pods.phase("evicted", "Running")
    await pods.phase("patient", "Running")

    await world.node("east", "east-0", "kill")
    await world.patch_pod("east", before, {"metadata": {"annotations": {RUN_SECONDS: "0"}}})
    pod = await pods.until(
        "evicted", lambda pod: "deletionTimestamp" in pod["metadata"] and not true_condition(pod, "Ready")
    )
    assert true_condition(pod, "DisruptionTarget")["reason"] == "DeletionByTaintManager"
    assert pod["status"]["containerStatuses"] == before["status"]["containerStatuses"]
    await pods.create("new", template())

    await world.node("east", "east-0", "heal")
    await pods.gone("evicted")
    for name in ("patient", "new"):
        await pods.until(name, lambda pod: true_condition(pod, "Ready"))


async def test_a_shutdown_ends_pods_by_their_exit_codes(world, pods):
    await pods.create("checkpoints", template(sigterm_exit_code=0))
    await pods.create("dies", template())
    for name in ("checkpoints", "dies"):
        await pods.phase(name, "Running")
    await world.node("east", "east-0", "shutdown")
    for name, phase, reason in (("checkpoints", "Succeeded", None), ("dies", "Failed", "Terminated")):
        pod = await pods.phase(name, phase)
        assert true_condition(pod, "DisruptionTarget")["reason"] == "TerminationByKubelet"
        assert (pod["status"].get("reason"), pod["metadata"].get("deletionTimestamp")) == (reason, None)


async def test_a_rejecting_node_fails_only_new_pods(world, pods):
    await pods.create("old", template())
    await pods.phase("old", "Running")
    await world.node("east", "east-0", "reject")
    await pods.create("new", template())
    assert (await pods.phase("new", "Failed"))["status"]["reason"] == "UnexpectedAdmissionError"
    await world.node("east", "east-0", "heal")
    await pods.create("later", template())
    for name in ("later", "old"):
        await pods.phase(name, "Running")


async def test_a_pod_waits_for_its_volume_its_image_and_its_environment(world, pods):
    await world.break_image("east", "busybox")
    main = containers(volumeMounts=[{"name": "v", "mountPath": "/v"}], envFrom=[{"configMapRef": {"name": "env"}}])
    await pods.create("needy", template(containers=main, volumes=[{"name": "v", "secret": {"secretName": "token"}}]))

    await pods.waiting("needy", "ContainerCreating")
    [event] = [each for each in await pods.client.list(r.EVENTS, TARGET_NS) if each["reason"] == "FailedMount"]
    assert event["message"] == 'MountVolume.SetUp failed for volume "v" : secret "token" not found'
    await pods.client.create(r.SECRETS, {"metadata": {"name": "token", "namespace": TARGET_NS}})
    await pods.waiting("needy", "ImagePullBackOff")
    await world.heal_image("east", "busybox")
    await pods.waiting("needy", "CreateContainerConfigError")
    await pods.client.create(r.CONFIG_MAPS, {"metadata": {"name": "env", "namespace": TARGET_NS}})
    await pods.phase("needy", "Running")


async def test_resource_quotas_count_and_a_deleted_namespace_is_emptied(world, pods):
    quota = {"metadata": {"name": "one", "namespace": TARGET_NS}, "spec": {"hard": {"pods": "1", "secrets": "0"}}}
    await pods.client.create(RESOURCE_QUOTAS, quota)
    # The API server's admission has a cache of its own.
    secret = {"metadata": {"name": "trial", "namespace": TARGET_NS}}
    await eventually(
        lambda: asyncio.gather(pods.client.create(r.SECRETS, secret, dry_run=True), return_exceptions=True),
        lambda seen: "exceeded quota" in str(seen),
    )
    await pods.create("first", template())
    with pytest.raises(Forbidden, match="exceeded quota"):
        await pods.create("second", template())

    await pods.client.delete(r.NAMESPACES, TARGET_NS)
    await pods.gone("first")
    await reset_target(world.server("east"))
    await pods.create("second", template())
    await pods.phase("second", "Running")
