"""`fournos demo`: a cluster dies, and loses its waiting job to another."""

import time

from fournos.api import Phase
from fournos.sandbox import fleet
from fournos.sandbox.demo.recording import gpu_quota
from fournos.sandbox.demo.screen import Screen
from fournos.sandbox.demo.stage import Stage, open_stage
from fournos.sandbox.names import QUEUE
from fournos.sandbox.pod_script import RUN_SECONDS
from hearth.api import Health
from hearth.objects import Json

EAST, WEST = "east", "west"
BUSY, WAITING = "pretrain", "finetune"


async def perform(screen: Screen, *, silent: bool) -> None:
    """Raises SandboxError when a step does not happen."""
    async with open_stage((EAST, WEST)) as stage:
        with screen.following(stage.recording):
            times = await _tell(stage, screen, silent=silent)
        screen.conclude(f"{WAITING} was pinned to {EAST} and finished on {WEST}. Measured from watch events:", times)


async def _tell(stage: Stage, screen: Screen, *, silent: bool) -> dict[str, float]:
    link, quota = stage.sandbox.links[EAST], gpu_quota(stage.recording.queues.now[QUEUE], EAST)

    screen.step(f"{EAST} is busy, so a second job that is pinned to it has to wait")
    await stage.submit(BUSY, _pinned("forever"))
    await stage.phase(BUSY, Phase.RUNNING)
    await stage.submit(WAITING, _pinned("3"))
    await stage.phase(WAITING, Phase.PENDING)
    await screen.pause()

    screen.step(f"{EAST} is cut off: its link {'swallows every byte' if silent else 'refuses connections'}")
    (link.silence if silent else link.refuse)()
    cut = time.monotonic()
    suspect = await stage.health(EAST, Health.SUSPECT, cut)
    quarantined = await stage.health(EAST, Health.QUARANTINED, cut)
    await stage.quota(EAST, "lose its quota", lambda gpus: gpus == 0, cut)
    admitted = await stage.job(WAITING, f"get admitted to {WEST}", lambda job: job.holds_quota and job.cluster == WEST)
    await stage.phase(WAITING, Phase.RUNNING)
    screen.snapshot()
    await stage.phase(WAITING, Phase.SUCCEEDED)

    screen.step(f"The link is healed, and {EAST} has to prove itself before it gets work again")
    link.heal()
    healed = time.monotonic()
    healthy = await stage.health(EAST, Health.HEALTHY, healed)
    await stage.quota(EAST, "get its quota back", lambda gpus: gpus == quota, healed)
    return {
        "cut to suspect": suspect - cut,
        "cut to quarantine": quarantined - cut,
        f"cut to admission on {WEST}": admitted - cut,
        "heal to healthy": healthy - healed,
    }


def _pinned(run_seconds: str) -> Json:
    spec: Json = fleet.sample_job(EAST)["spec"]
    spec["run"]["launcher"]["template"]["metadata"]["annotations"][RUN_SECONDS] = run_seconds
    return spec | {"exclusive": False}
