"""A crash on a node that stays Ready. The logs come through the real API server; the bad GPU is simulated."""

from fournos.api import ATTEMPT_LABEL
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.world import eventually


async def test_a_gang_runs_again_off_the_node_with_the_bad_gpu(fleet):
    await fleet.set_nodes("east", count=4)
    await fleet.cluster("east", gpuSummary="32x H100")
    pod = template("forever")
    await fleet.submit("train", hardware=gpus(16), run=run(pod, 1, pod, framework="Torch", disruptionLimit=10))
    first = await fleet.job("train", "Running", attempt=lambda seen: seen and "startedAt" in seen)
    sound, bad = (each["node"] for each in first["attempt"]["fence"]["hosts"])
    await fleet.node("east", bad, "gpu-fault")

    status = await fleet.job("train", "Running", attempt=lambda seen: seen["number"] == 2 and "startedAt" in seen)
    [crashed] = status["pastAttempts"]
    assert (crashed["cause"], crashed["node"], status["disruptions"]) == ("HardwareFailed", bad, 1)
    assert crashed["reason"].startswith(f"The worker {crashed['pod']} failed: ")
    assert "uncorrectable ECC error" in crashed["evidence"]
    pods = await eventually(
        lambda: fleet.on_target("east", r.PODS, "train"),
        lambda pods: {pod["metadata"]["labels"][ATTEMPT_LABEL] for pod in pods} == {status["attempt"]["uid"]},
    )
    nodes = {pod["spec"]["nodeName"] for pod in pods}
    assert sound in nodes
    assert bad not in nodes
