"""The gang that a node or a GPU fails under."""

from fournos.api import ATTEMPT_LABEL, ROLE_LABEL, JobStatus
from fournos.sandbox.demo.screen import Screen
from fournos.sandbox.demo.stage import Stage
from fournos.sandbox.pod_script import RUN_SECONDS
from fournos.views.cells import Cell, Tone
from hearth.kube.resources import PODS
from hearth.objects import Json

EAST, GANG = "east", "pretrain"
GRACE_SECONDS = 5


async def start_gang(stage: Stage, screen: Screen) -> dict[str, str]:
    """Returns each role's node."""
    screen.step(f"A gang with a disruptionLimit runs on two of the three nodes of {EAST}")
    await stage.submit(GANG, _gang())
    await stage.job(GANG, "start", lambda status: has_started(status, 1))
    nodes = await show_nodes(stage, screen)
    await screen.pause()
    return nodes


def _gang() -> Json:
    container = {"name": "main", "image": "busybox", "command": ["sleep", "infinity"]}
    template = {
        "metadata": {"annotations": {RUN_SECONDS: "forever"}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": GRACE_SECONDS},
    }
    run = {
        "framework": "Torch",
        "disruptionLimit": 3,
        "launcher": {"template": template},
        "workers": {"replicas": 1, "template": template},
    }
    return {"owner": "me", "hardware": {"gpuType": "h100", "gpuCount": 16}, "run": run}


def has_started(status: JobStatus, number: int) -> bool:
    return bool(status.attempt and status.attempt.number == number and status.attempt.started_at)


async def show_nodes(stage: Stage, screen: Screen) -> dict[str, str]:
    """Returns each role's node."""
    attempt = stage.recording.jobs.now[GANG].status.attempts[-1]
    pods = await stage.sandbox.targets[EAST].client.list(PODS, labels=f"{ATTEMPT_LABEL}={attempt.uid}")
    nodes = {pod["metadata"]["labels"][ROLE_LABEL]: pod["spec"]["nodeName"] for pod in pods}
    places = ", ".join(f"{role} on {node}" for role, node in sorted(nodes.items()))
    screen.line(GANG, Cell(f"Attempt {attempt.number}", Tone.GOOD), places)
    return nodes
