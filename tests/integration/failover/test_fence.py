"""The daemon's side of the fence. The guards here are simulated; tests/e2e has real ones."""

import asyncio
import time
from datetime import datetime

import pytest

from fournos.sandbox.nodes import add_nodes
from hearth.kube.errors import Refused
from hearth.objects import Resource
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import FAST, TARGET_NS, WORKLOAD
from tests.integration.world import eventually

GRACE, SKEW = 2, 2
CLUSTER_ROLES = Resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles")


@pytest.fixture
def settings():
    return FAST | {"FOURNOS_CLOCK_SKEW_SEC": str(SKEW), "FOURNOS_NODE_LOST_AFTER_SEC": "2"}


async def submit(fleet, name, cluster, policy="Always", **spec):
    pod = template("forever", terminationGracePeriodSeconds=GRACE, **spec)
    failover = {"fence": True, "policy": policy, "lostAfterSeconds": 30}
    await fleet.submit(name, cluster=cluster, exclusive=False, hardware=gpus(1), run=run(pod), failover=failover)


def lease(pod):
    return int(pod["metadata"]["annotations"]["fournos.dev/lease-expires"])


def second(attempt):
    return attempt and attempt["number"] == 2 and "startedAt" in attempt


@pytest.mark.slow  # It waits out real leases.
async def test_whatever_ends_unseen_is_waited_out_across_a_change_of_leader(fleet):
    west = fleet.server("west").client
    homes = {"node-lost": "west", "forced": "west", "undisturbed": "west", "cut-off": "east", "namesake": "east"}
    first = {}
    for name, cluster in homes.items():
        await submit(fleet, name, cluster, **({"nodeName": "spare-0"} if name in ("forced", "undisturbed") else {}))
        await fleet.job(name, "Running")
        [first[name]] = await fleet.pods(cluster, name, 1)
        if name == "node-lost":
            await add_nodes(west, "spare")
    assert 0 < lease(first["undisturbed"]) - time.time() <= 30

    await fleet.cut("east", "silence")
    await fleet.node("west", "west-0", "kill")
    await west.delete(r.PODS, first["forced"]["metadata"]["name"], TARGET_NS, grace_seconds=0)
    await fleet.hub.delete(r.JOBS, "namesake", WORKLOAD)
    await fleet.job("namesake", "Stopping", "the fence holds the job until")
    await fleet.hub.patch(r.JOBS, "namesake", WORKLOAD, {"metadata": {"finalizers": None}})
    await submit(fleet, "namesake", "west")
    await fleet.job("namesake", "Pending", "An earlier job of this name may still run")
    await fleet.job("forced", "Stopping", "the fence holds the job until")
    await fleet.edit_job("forced", failover={"fence": False, "lostAfterSeconds": 0})
    await fleet.daemon.restart()

    async def check(name):
        async def successors():
            return [pod for pod in await fleet.on_target("west", r.PODS, name) if _uid(pod) != _uid(first[name])]

        [new] = await eventually(successors, timeout=60)
        old = await fleet.server(homes[name]).client.find(r.PODS, first[name]["metadata"]["name"], TARGET_NS)
        created = datetime.fromisoformat(new["metadata"]["creationTimestamp"]).timestamp()
        assert created >= lease(old or first[name]) + GRACE + SKEW, name

    await asyncio.gather(*map(check, homes.keys() - {"undisturbed"}))
    await fleet.job("cut-off", "Running", cluster="west", attempt=second)
    await fleet.job("node-lost", "Running", disruptions=1, attempt=second)
    [survivor] = await fleet.pods("west", "undisturbed", 1)
    assert (_uid(survivor), survivor["status"]["phase"]) == (_uid(first["undisturbed"]), "Running")
    assert lease(survivor) > lease(first["undisturbed"]) + 20


async def test_pods_that_were_seen_to_stop_or_never_had_a_node_need_no_wait(fleet):
    await submit(fleet, "evicted", "east")
    await submit(fleet, "unbound", "east", schedulingGates=[{"name": "example.com/never"}])
    await fleet.job("evicted", "Running")
    for name in ("evicted", "unbound"):
        [pod] = await fleet.pods("east", name, 1)
        await fleet.job(name, attempt=lambda attempt: attempt and attempt["created"])
        await fleet.server("east").client.delete(r.PODS, pod["metadata"]["name"], TARGET_NS)
        await fleet.job(name, attempt=lambda attempt: attempt["number"] == 2)
        assert time.time() < lease(pod)

    await fleet.delete_job("evicted")
    await fleet.gone(r.WORKLOADS, "evicted")
    assert time.time() < lease(pod)

    await fleet.submit("plain", cluster="west")
    await fleet.job("plain", "Running")
    with pytest.raises(Refused, match="cannot be turned on"):
        await fleet.edit_job("plain", failover={"fence": True})


async def test_a_cluster_whose_role_cannot_renew_takes_no_fenced_job(fleet):
    east = fleet.server("east").client
    rules = (await east.get(CLUSTER_ROLES, "fournos-jobs"))["rules"]
    await east.patch(CLUSTER_ROLES, "fournos-jobs", None, {"rules": [x for x in rules if x["verbs"] != ["patch"]]})
    try:
        await submit(fleet, "stays", "east", policy="Never")
        await submit(fleet, "moves", "east")
        await fleet.submit("plain", cluster="east", exclusive=False, hardware=gpus(1))
        await fleet.cluster_condition("east", "CanFence", status="False", reason="RenewalForbidden")
        await fleet.job("stays", "Pending", "may not patch pods")
        await fleet.job("moves", "Running", cluster="west")
        await fleet.job("plain", "Running", cluster="east")
        assert await fleet.on_target("east", r.PODS, "stays") == []
    finally:
        await east.patch(CLUSTER_ROLES, "fournos-jobs", None, {"rules": rules})
    await fleet.job("stays", "Running", cluster="east")
    await fleet.cluster_condition("east", "CanFence", status="True")


async def test_by_default_the_taint_ends_the_wait_with_or_without_a_guard(fleet):
    east = fleet.server("east").client
    pods = {"guarded": template("forever"), "bare": template("forever", shareProcessNamespace=False)}
    for name, pod in pods.items():
        await fleet.submit(name, cluster="east", exclusive=False, hardware=gpus(1), run=run(pod, disruptionLimit=1))
    await fleet.job("guarded", "Running")
    await fleet.job("bare", "Running", "It has no guard: shareProcessNamespace")
    await add_nodes(east, "spare")
    taints = (await fleet.node("east", "east-0", "kill"))["spec"]["taints"]
    await fleet.job("guarded", "Stopping", "until there is proof")
    await fleet.job("bare", "Pending", "may still run on node east-0 of cluster east")
    await fleet.workload("bare", lambda workload: not workload["status"].get("admission"))
    await fleet.metric("fournos_jobs_awaiting_proof", 1, cluster="east")

    off = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    await east.patch(r.NODES, "east-0", None, {"spec": {"taints": [*taints, off]}})
    for name in pods:
        await fleet.job(name, "Running", attempt=second)


async def test_a_cluster_whose_policy_refuses_the_guard_says_so(fleet):
    async def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        await fleet.server("east").client.patch(r.NAMESPACES, TARGET_NS, None, {"metadata": {"labels": labels}})

    restricted = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    containers = [{"name": "main", "image": "busybox", "securityContext": restricted}]
    await enforce("restricted")
    try:
        pod = template("forever", containers=containers)
        await fleet.submit(
            "default", cluster="east", exclusive=False, hardware=gpus(1), run=run(pod, disruptionLimit=1)
        )
        await fleet.job("default", "Running", "It has no guard")
        await submit(fleet, "insists", "east", containers=containers)
        await fleet.cluster_condition("east", "CanFence", status="False", reason="GuardRefused")
        await fleet.job("insists", "Running", cluster="west")
    finally:
        await enforce("baseline")


@pytest.mark.parametrize("has_run", [True, False])
async def test_the_api_servers_history_tells_a_new_daemon_whether_a_pod_ever_existed(fleet, has_run):
    """The job's status is set back to what a daemon leaves that dies just before, or just after, it creates the pod."""
    east = fleet.server("east").client
    await fleet.submit("once", cluster="east")
    status = await fleet.job("once", "Running")
    await fleet.daemon.stop()
    [pod] = await fleet.pods("east", "once", 1)
    await east.delete(r.PODS, pod["metadata"]["name"], TARGET_NS)
    await fleet.pods("east", "once", 0)
    fence = {"hosts": None}
    if not has_run:
        fence["requestedAtVersion"] = (await east.request("GET", r.PODS.path(TARGET_NS)))["metadata"]["resourceVersion"]
    attempt = {"created": [], "began": None, "startedAt": None, "fence": fence}
    await fleet.hub.patch(
        r.JOBS, "once", WORKLOAD, {"status": {"phase": "Admitted", "attempt": attempt}}, subresource="status"
    )
    await fleet.daemon.restart()
    ended = await fleet.job("once", "Failed" if has_run else "Running")
    assert ended["attempt"]["uid"] == status["attempt"]["uid"]
    assert len(await fleet.on_target("east", r.PODS, "once")) == (not has_run)


def _uid(pod):
    return pod["metadata"]["uid"]
