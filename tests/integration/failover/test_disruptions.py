"""Nodes that die or shut down under a running job, while the API server lives. Nodes and kubelets are simulated."""

import pytest

from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import IMPATIENT, TARGET_NS
from tests.integration.world import eventually

# These jobs wait neither for a lease nor for proof that a dead node is off.
UNFENCED = {"fence": False}
SOON_EVICTED = [
    {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 4}
]


@pytest.fixture
def settings():
    return IMPATIENT


def brief(seconds="forever", **more):
    return template(seconds, terminationGracePeriodSeconds=1, **more)


def attempt(number):
    return lambda seen: seen and seen["number"] == number and "startedAt" in seen


async def nodes_of(fleet, job):
    """By role, of the current attempt."""
    status = await fleet.job(job, "Running", attempt=lambda seen: seen and "startedAt" in seen)
    labels = f"fournos.dev/attempt-uid={status['attempt']['uid']}"
    pods = await fleet.server(status["cluster"]).client.list(r.PODS, TARGET_NS, labels=labels)
    return {pod["metadata"]["labels"]["fournos.dev/role"]: pod["spec"]["nodeName"] for pod in pods}


async def start_gang(fleet, pod, **more):
    """On two of east's three nodes."""
    await fleet.set_nodes("east", count=3)
    await fleet.cluster("east", gpuSummary="24x H100")
    await fleet.submit("train", hardware=gpus(16), failover=UNFENCED, run=run(pod, 1, pod, framework="Torch", **more))
    return await nodes_of(fleet, "train")


@pytest.mark.parametrize(
    ("pod", "limit", "restarts"),
    [(brief(), {"disruptionLimit": 1}, None), (brief(tolerations=SOON_EVICTED), {"backoffLimit": 1}, 1)],
    ids=["with disruptionLimit", "once Kubernetes has evicted the pod"],
)
async def test_a_gang_restarts_away_from_a_dead_node(fleet, pod, limit, restarts):
    dead = (await start_gang(fleet, pod, **limit))["worker"]
    await fleet.node("east", dead, "kill")
    status = await fleet.job("train", "Running", attempt=attempt(2), disruptions=1, restarts=restarts, cluster="east")
    assert (status["pastAttempts"][0]["cause"], status["pastAttempts"][0]["node"]) == ("NodeLost", dead)
    assert dead not in (await nodes_of(fleet, "train")).values()
    await fleet.metric("fournos_attempts_ended_total", 1, cluster="east", cause="NodeLost")

    # The old pod stays marked for deletion, so that the kubelet kills it when it returns.
    pods = await fleet.pods("east", "train", 3)
    assert [pod["spec"]["nodeName"] for pod in pods if "deletionTimestamp" in pod["metadata"]] == [dead]
    await fleet.node("east", dead, "heal")
    await fleet.pods("east", "train", 2)


async def test_a_failed_program_restarts_on_another_node_if_one_is_free(fleet):
    await fleet.set_nodes("east", count=2)
    await fleet.cluster("east", gpuSummary="16x H100")
    await fleet.submit("crashing", cluster="east", run=run(template(0, 1), backoffLimit=5))
    status = await fleet.job("crashing", "Failed")
    nodes = [each["node"] for each in (*status["pastAttempts"], status["attempt"])]
    assert nodes in (["east-0", "east-1"] * 3, ["east-1", "east-0"] * 3)


async def test_a_program_that_dies_of_its_peer_before_the_node_is_missed_was_disrupted(fleet):
    stubborn = template("forever", sigterm_seconds="forever")
    dead = (await start_gang(fleet, stubborn, disruptionLimit=1))["worker"]
    await fleet.finish("east", "train", exit_code=1)
    await fleet.job("train", "Stopping", "whether a node was at fault")
    await fleet.node("east", dead, "kill")
    [worker] = await fleet.pods("east", "train", 1, "worker")
    await fleet.server("east").client.delete(r.PODS, worker["metadata"]["name"], TARGET_NS, grace_seconds=1)
    await fleet.job("train", "Running", attempt=attempt(2), disruptions=1, restarts=None)


async def test_without_room_on_its_cluster_an_unpinned_job_moves_and_a_pinned_one_waits(fleet):
    spec = {"hardware": gpus(4), "exclusive": False, "failover": UNFENCED, "run": run(brief(), disruptionLimit=1)}
    await fleet.edit_cluster("west", cordoned=True)
    await fleet.label("west", "false")
    await fleet.submit("pinned", cluster="east", **spec)
    await fleet.submit("free", **spec)
    await fleet.job("free", "Running", cluster="east")
    await fleet.job("pinned", "Running")
    await fleet.edit_cluster("west", cordoned=False)
    await fleet.node("east", "east-0", "kill")
    await fleet.job("free", "Running", cluster="west", disruptions=1)
    await fleet.job("pinned", "Pending", "it has launched before", disruptions=1)


async def test_stopping_and_deleting_finish_on_a_dead_node(fleet):
    for name in ("stopped", "deleted"):
        await fleet.submit(name, cluster="east", exclusive=False, hardware=gpus(1), run=run(brief()))
        await fleet.job(name, "Running")
    await fleet.node("east", "east-0", "kill")
    await fleet.job("stopped", "Running", "the node east-0")
    await fleet.edit_job("stopped", shutdown="Stop")
    await fleet.delete_job("deleted")
    await fleet.job("stopped", "Stopped", attempt=lambda seen: seen.get("cause") == "Stopped")
    for name in ("stopped", "deleted"):
        await fleet.gone(r.WORKLOADS, name)


async def test_a_program_that_exits_with_0_at_a_shutdown_has_not_succeeded(fleet):
    await fleet.set_nodes("east", count=2)
    await fleet.cluster("east", gpuSummary="16x H100")
    checkpoints = brief(sigterm_exit_code=0)
    for name, limit in (("again", {"disruptionLimit": 1}), ("once", {})):
        await fleet.submit(name, cluster="east", exclusive=False, hardware=gpus(1), run=run(checkpoints, **limit))
    for node in dict.fromkeys([(await nodes_of(fleet, name))["launcher"] for name in ("once", "again")]):
        await fleet.node("east", node, "shutdown")
    status = await fleet.job("once", "Failed", "run.disruptionLimit")
    assert status["attempt"]["cause"] == "NodeShutdown"
    await fleet.job("again", disruptions=1, pastAttempts=lambda past: past and past[0]["cause"] == "NodeShutdown")


async def test_a_sidecar_holds_a_job_unless_the_main_container_is_named(fleet):
    containers = [{"name": "proxy", "image": "envoy"}, {"name": "main", "image": "busybox"}]
    launcher, worker = template("forever", containers=containers), template("forever", containers=containers)
    worker["metadata"]["annotations"]["sandbox.fournos.dev/run-seconds.main"] = "1"
    await fleet.submit("held", hardware=gpus(1), run=run(worker))
    await fleet.submit(
        "named", cluster="east", exclusive=False, hardware=gpus(1), run=run(launcher, 1, worker, mainContainer="main")
    )
    held = await fleet.job("held", "Running", "proxy still runs")
    assert "run.mainContainer" in held["message"]

    # The worker's proxy is stopped, and its success outlives its pod and the daemon.
    await fleet.job("named", "Running", attempt=lambda seen: seen and seen.get("succeededWorkers") == [0])
    [pod] = await fleet.pods("east", "named", 1)
    await fleet.daemon.restart()
    script = {"sandbox.fournos.dev/run-seconds.main": "0"}
    await fleet.patch_pod("east", pod, {"metadata": {"annotations": script}})
    await fleet.job("named", "Succeeded")
    await eventually(lambda: fleet.on_target("east", r.PODS, "named"), lambda pods: not pods)
