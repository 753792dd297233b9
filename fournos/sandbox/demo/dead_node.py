"""`fournos demo --node`: a node dies under a running gang, which starts again on the nodes that are left."""

import time

from fournos.api import ATTEMPT_LABEL, ROLE_LABEL, JobStatus, Role
from fournos.core.snapshot import Timeouts
from fournos.sandbox.demo.recording import gpu_quota
from fournos.sandbox.demo.screen import Screen
from fournos.sandbox.demo.stage import Stage, open_stage
from fournos.sandbox.faults import NodeFault, set_node_fault
from fournos.sandbox.names import QUEUE
from fournos.sandbox.pod_script import RUN_SECONDS
from fournos.views.cells import Cell, Tone
from hearth.kube.resources import PODS
from hearth.objects import Json

EAST, GANG = "east", "pretrain"
GRACE_SECONDS = 5


async def perform(screen: Screen) -> None:
    """Raises SandboxError when a step does not happen."""
    async with open_stage((EAST,), nodes=3) as stage:
        with screen.following(stage.recording):
            times = await _tell(stage, screen)
        screen.conclude(f"{GANG} lost a node and runs again. Measured from watch events:", times)


async def _tell(stage: Stage, screen: Screen) -> dict[str, float]:
    quota = gpu_quota(stage.recording.queues.now[QUEUE], EAST)

    screen.step(f"A gang with a disruptionLimit runs on two of the three nodes of {EAST}")
    await stage.submit(GANG, _gang())
    await stage.job(GANG, "start", lambda status: _has_started(status, 1))
    victim = (await _show_nodes(stage, screen))[Role.WORKER]
    await screen.pause()

    screen.step(f"The node {victim} dies, and is given {Timeouts().node_lost.seconds} s to come back")
    killed = time.monotonic()
    await set_node_fault(stage.sandbox.targets[EAST].client, victim, NodeFault.KILL)
    shrunk = await stage.quota(EAST, "lose the node's GPUs", lambda gpus: gpus < quota, killed)
    stopping = await stage.job(GANG, "give the node up", lambda status: status.disruptions)

    screen.step(f"The gang's pods get their grace period of {GRACE_SECONDS} s, and it starts again")
    running = await stage.job(GANG, "start again", lambda status: _has_started(status, 2))
    await _show_nodes(stage, screen)
    screen.snapshot()
    return {
        "not Ready to less quota": shrunk - killed,
        "not Ready to stopping": stopping - killed,
        "not Ready to running": running - killed,
    }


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


def _has_started(status: JobStatus, number: int) -> bool:
    return bool(status.attempt and status.attempt.number == number and status.attempt.started_at)


async def _show_nodes(stage: Stage, screen: Screen) -> dict[str, str]:
    """Returns each role's node."""
    attempt = stage.recording.jobs.now[GANG].status.attempts[-1]
    pods = await stage.sandbox.targets[EAST].client.list(PODS, labels=f"{ATTEMPT_LABEL}={attempt.uid}")
    nodes = {pod["metadata"]["labels"][ROLE_LABEL]: pod["spec"]["nodeName"] for pod in pods}
    places = ", ".join(f"{role} on {node}" for role, node in sorted(nodes.items()))
    screen.line(GANG, Cell(f"Attempt {attempt.number}", Tone.GOOD), places)
    return nodes
