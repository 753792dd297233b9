"""`fournos demo --node`: a node dies under a running gang, which starts again on the nodes that are left."""

import time

from fournos.api import Role
from fournos.core.snapshot import Timeouts
from fournos.sandbox.demo.gang import EAST, GANG, GRACE_SECONDS, has_started, show_nodes, start_gang
from fournos.sandbox.demo.recording import gpu_quota
from fournos.sandbox.demo.screen import Screen
from fournos.sandbox.demo.stage import Stage, open_stage
from fournos.sandbox.faults import NodeFault, set_node_fault
from fournos.sandbox.names import QUEUE


async def perform(screen: Screen) -> None:
    """Raises SandboxError when a step does not happen."""
    async with open_stage((EAST,), nodes=3) as stage:
        with screen.following(stage.recording):
            times = await _tell(stage, screen)
        screen.conclude(f"{GANG} lost a node and runs again. Measured from watch events:", times)


async def _tell(stage: Stage, screen: Screen) -> dict[str, float]:
    quota = gpu_quota(stage.recording.queues.now[QUEUE], EAST)

    victim = (await start_gang(stage, screen))[Role.WORKER]

    screen.step(f"The node {victim} dies, and is given {Timeouts().node_lost.seconds} s to come back")
    killed = time.monotonic()
    await set_node_fault(stage.sandbox.targets[EAST].client, victim, NodeFault.KILL)
    shrunk = await stage.quota(EAST, "lose the node's GPUs", lambda gpus: gpus < quota, killed)
    stopping = await stage.job(GANG, "give the node up", lambda status: status.disruptions)

    screen.step(f"The gang's pods get their grace period of {GRACE_SECONDS} s, and it starts again")
    running = await stage.job(GANG, "start again", lambda status: has_started(status, 2))
    await show_nodes(stage, screen)
    screen.snapshot()
    return {
        "not Ready to less quota": shrunk - killed,
        "not Ready to stopping": stopping - killed,
        "not Ready to running": running - killed,
    }
