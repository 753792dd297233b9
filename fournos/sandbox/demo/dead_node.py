"""`fournos demo --node`: a node dies under a running gang, which starts again on the nodes that are left."""

import time

from fournos.api import Role
from fournos.core.snapshot import Timeouts
from fournos.sandbox.demo.gang import EAST, GANG, has_started, show_nodes, start_gang
from fournos.sandbox.demo.recording import gpu_quota
from fournos.sandbox.demo.screen import Screen
from fournos.sandbox.demo.stage import Stage, open_stage
from fournos.sandbox.faults import NodeFault, set_node_fault
from fournos.sandbox.names import QUEUE
from hearth.kube.resources import NODES

OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}


async def perform(screen: Screen) -> None:
    """Raises SandboxError when a step does not happen."""
    async with open_stage((EAST,), nodes=3) as stage:
        with screen.following(stage.recording):
            times = await _tell(stage, screen)
        screen.conclude(f"{GANG} lost a node and runs again. Measured from watch events:", times)


async def _tell(stage: Stage, screen: Screen) -> dict[str, float]:
    quota = gpu_quota(stage.recording.queues.now[QUEUE], EAST)

    victim = (await start_gang(stage, screen))[Role.WORKER]

    screen.step(f"The node {victim} goes silent, and is given {Timeouts().node_lost.seconds} s to come back")
    east, killed = stage.sandbox.targets[EAST].client, time.monotonic()
    await set_node_fault(east, victim, NodeFault.KILL)
    shrunk = await stage.quota(EAST, "lose the node's GPUs", lambda gpus: gpus < quota, killed)
    stopping = await stage.job(GANG, "give the node up", lambda status: status.disruptions)

    screen.step("Its pod may still run, so the gang waits until the taint out-of-service proves that the node is off")
    taints, proved = (await east.get(NODES, victim))["spec"]["taints"], time.monotonic()
    await east.patch(NODES, victim, None, {"spec": {"taints": [*taints, OUT_OF_SERVICE]}})
    running = await stage.job(GANG, "start again", lambda status: has_started(status, 2))
    await show_nodes(stage, screen)
    screen.snapshot()
    return {
        "not Ready to less quota": shrunk - killed,
        "not Ready to stopping": stopping - killed,
        "proof to running": running - proved,
    }
