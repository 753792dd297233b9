"""What the demo does to the sandbox, and what must follow."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

from fournos.api import JOBS, Phase
from fournos.sandbox import SandboxError, fleet, progress
from fournos.sandbox.demo.recording import Recording, gpu_quota
from fournos.sandbox.demo.screen import Screen
from fournos.sandbox.names import NAMESPACE, QUEUE
from fournos.sandbox.pod_script import RUN_SECONDS
from fournos.sandbox.ports import LOOPBACK, free_port
from fournos.sandbox.process import Process
from fournos.sandbox.sandbox import Sandbox
from hearth.api import Health

EAST, WEST = "east", "west"
BUSY, WAITING = "pretrain", "finetune"
# Several times what any step takes, so that only a real failure runs into it.
PATIENCE_SECONDS = 90
# Time for a person to read one step before the next begins.
READING_SECONDS = 2


async def perform(screen: Screen, *, silent: bool) -> None:
    """Raises SandboxError when a step does not happen."""
    sandbox = Sandbox((EAST, WEST))
    async with AsyncExitStack() as stack:
        with progress.step(f"Starting a hub, the clusters {EAST} and {WEST}, and Fournos"):
            await stack.enter_async_context(sandbox)
            await fleet.seed(sandbox)
            recording = Recording(sandbox.hub.client)
            stack.callback(asyncio.create_task(recording.run()).cancel)
            story = Story(sandbox, _start_daemon(sandbox), recording, screen)
            await story.open()
        with screen.following(recording):
            times = await story.tell(silent=silent)
        screen.conclude(f"{WAITING} was pinned to {EAST} and finished on {WEST}. Measured from watch events:", times)


def _start_daemon(sandbox: Sandbox) -> Process:
    # An empty variable counts as unset, so the user's own settings cannot change the times.
    defaults = {name: "" for name in os.environ if name.upper().startswith(("FOURNOS_", "HEARTH_"))}
    own = {
        "KUBECONFIG": str(sandbox.hub.kubeconfig),
        "FOURNOS_HTTP_HOST": LOOPBACK,
        "FOURNOS_HTTP_PORT": str(free_port()),
    }
    return sandbox.spawn("fournos", [sys.executable, "-P", "-m", "fournos", "run"], defaults | own)


@dataclass(frozen=True)
class Story:
    sandbox: Sandbox
    daemon: Process
    recording: Recording
    screen: Screen

    async def open(self) -> None:
        for cluster in (EAST, WEST):
            await self._health(cluster, Health.HEALTHY)
            await self._quota(cluster, "get quota", bool)

    async def tell(self, *, silent: bool) -> dict[str, float]:
        link, jobs = self.sandbox.links[EAST], self.recording.jobs
        quota = gpu_quota(self.recording.queues.now[QUEUE], EAST)

        self.screen.step(f"{EAST} is busy, so a second job that is pinned to it has to wait")
        await self._submit(BUSY, "forever")
        await self._phase(BUSY, Phase.RUNNING)
        await self._submit(WAITING, "3")
        await self._phase(WAITING, Phase.PENDING)
        await asyncio.sleep(READING_SECONDS if self.screen.is_live else 0)

        self.screen.step(f"{EAST} is cut off: its link {'swallows every byte' if silent else 'refuses connections'}")
        (link.silence if silent else link.refuse)()
        cut = time.monotonic()
        suspect = await self._health(EAST, Health.SUSPECT, cut)
        quarantined = await self._health(EAST, Health.QUARANTINED, cut)
        await self._quota(EAST, "lose its quota", lambda gpus: gpus == 0, cut)
        moved = jobs.when(WAITING, lambda job: job.status.holds_quota and job.status.cluster == WEST)
        admitted = await self._expect(f"{WAITING} was not admitted to {WEST}", moved)
        await self._phase(WAITING, Phase.RUNNING)
        self.screen.snapshot()
        await self._phase(WAITING, Phase.SUCCEEDED)

        self.screen.step(f"The link is healed, and {EAST} has to prove itself before it gets work again")
        link.heal()
        healed = time.monotonic()
        healthy = await self._health(EAST, Health.HEALTHY, healed)
        await self._quota(EAST, "get its quota back", lambda gpus: gpus == quota, healed)
        return {
            "cut to suspect": suspect - cut,
            "cut to quarantine": quarantined - cut,
            f"cut to admission on {WEST}": admitted - cut,
            "heal to healthy": healthy - healed,
        }

    async def _submit(self, name: str, run_seconds: str) -> None:
        job = fleet.sample_job(EAST)
        job["metadata"] = {"name": name, "namespace": NAMESPACE}
        job["spec"]["exclusive"] = False
        job["spec"]["run"]["launcher"]["template"]["metadata"]["annotations"][RUN_SECONDS] = run_seconds
        await self.sandbox.hub.client.create(JOBS, job)

    async def _phase(self, name: str, phase: Phase) -> float:
        seen = self.recording.jobs.when(name, lambda job: job.status.phase is phase)
        return await self._expect(f"{name} did not become {phase}", seen)

    async def _health(self, name: str, health: Health, after: float = 0) -> float:
        seen = self.recording.clusters.when(name, lambda cluster: cluster.status.health is health, after)
        return await self._expect(f"{name} did not become {health}", seen)

    async def _quota(self, name: str, what: str, holds: Callable[[int], bool], after: float = 0) -> float:
        seen = self.recording.queues.when(QUEUE, lambda queue: holds(gpu_quota(queue, name)), after)
        return await self._expect(f"{name} did not {what}", seen)

    async def _expect(self, failure: str, event: Awaitable[float]) -> float:
        seen, exited = asyncio.ensure_future(event), asyncio.ensure_future(self.daemon.wait())
        try:
            await asyncio.wait([seen, exited], timeout=PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if seen.done():
                return seen.result()
            state = f"exited with code {exited.result()}" if exited.done() else f"had {PATIENCE_SECONDS} s"
            raise SandboxError(f"the demo failed: {failure}; {self.daemon.failure(state)}")
        finally:
            seen.cancel()
            exited.cancel()
