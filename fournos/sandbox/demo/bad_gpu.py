"""`fournos demo --gpu`: a GPU goes bad under a running gang, on a node that stays Ready."""

import time

from fournos.api import Cause, Role
from fournos.sandbox.demo.gang import EAST, GANG, has_started, show_nodes, start_gang
from fournos.sandbox.demo.screen import Screen
from fournos.sandbox.demo.stage import Stage, open_stage
from fournos.sandbox.errors import SandboxError
from fournos.sandbox.faults import NodeFault, set_node_fault
from fournos.views import first_fault
from fournos.views.cells import Cell, Tone


async def perform(screen: Screen) -> None:
    """Raises SandboxError when a step does not happen."""
    async with open_stage((EAST,), nodes=3) as stage:
        with screen.following(stage.recording):
            times = await _tell(stage, screen)
        screen.conclude(f"{GANG} met a simulated bad GPU and runs again without it. Measured from watch events:", times)


async def _tell(stage: Stage, screen: Screen) -> dict[str, float]:
    victim = (await start_gang(stage, screen))[Role.WORKER]

    screen.step(f"A GPU of {victim} goes bad. The worker crashes, and then the launcher, which has lost its peer")
    broken = time.monotonic()
    await set_node_fault(stage.sandbox.targets[EAST].client, victim, NodeFault.GPU_FAULT)
    judged = await stage.job(
        GANG, "name the cause", lambda status: any(each.cause is Cause.HARDWARE_FAILED for each in status.attempts)
    )
    running = await stage.job(GANG, "start again", lambda status: has_started(status, 2))
    if victim in (await show_nodes(stage, screen)).values():
        raise SandboxError(f"the demo failed: {GANG} started on {victim} again")

    screen.step(f"`fournos describe {GANG}` says what failed first")
    screen.line(GANG, Cell("What failed", Tone.BAD), first_fault.sentence(stage.recording.jobs.now[GANG]))
    screen.snapshot()
    return {"bad GPU to verdict": judged - broken, "bad GPU to running": running - broken}
