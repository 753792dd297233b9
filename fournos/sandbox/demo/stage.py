"""The sandbox that a demo plays in, and the waits for what must happen there."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from fournos.api import JOBS, JobStatus, Phase
from fournos.sandbox import SandboxError, fleet, progress
from fournos.sandbox.control_plane.process import Process
from fournos.sandbox.demo.recording import Recording, gpu_quota
from fournos.sandbox.names import NAMESPACE, QUEUE
from fournos.sandbox.ports import LOOPBACK, free_port
from fournos.sandbox.sandbox import Sandbox
from hearth.api import Health
from hearth.objects import Json

# Well over what any step takes, so that only a real failure runs into it.
PATIENCE_SECONDS = 90


@dataclass(frozen=True)
class Stage:
    """Each wait returns the time of the watch event that ended it, or raises SandboxError."""

    sandbox: Sandbox
    daemon: Process
    recording: Recording

    async def submit(self, name: str, spec: Json) -> None:
        await self.sandbox.hub.client.create(JOBS, {"metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec})

    async def job(self, name: str, what: str, holds: Callable[[JobStatus], object]) -> float:
        return await self._expect(
            f"{name} did not {what}", self.recording.jobs.when(name, lambda job: holds(job.status))
        )

    async def phase(self, name: str, phase: Phase) -> float:
        return await self.job(name, f"become {phase}", lambda status: status.phase is phase)

    async def health(self, name: str, health: Health, after: float = 0) -> float:
        seen = self.recording.clusters.when(name, lambda cluster: cluster.status.health is health, after)
        return await self._expect(f"{name} did not become {health}", seen)

    async def quota(self, name: str, what: str, holds: Callable[[int], bool], after: float = 0) -> float:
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


@asynccontextmanager
async def open_stage(clusters: Sequence[str], nodes: int = 1) -> AsyncIterator[Stage]:
    """Entered once every cluster is healthy and has quota."""
    sandbox = Sandbox(clusters)
    async with AsyncExitStack() as stack:
        with progress.step(
            f"Starting a hub, the cluster{'s' * (len(clusters) > 1)} {' and '.join(clusters)}, and Fournos"
        ):
            await stack.enter_async_context(sandbox)
            await fleet.seed(sandbox, nodes)
            recording = Recording(sandbox.hub.client)
            stack.callback(asyncio.create_task(recording.run()).cancel)
            stage = Stage(sandbox, _start_daemon(sandbox), recording)
            for cluster in clusters:
                await stage.health(cluster, Health.HEALTHY)
                await stage.quota(cluster, "get quota", bool)
        yield stage


def _start_daemon(sandbox: Sandbox) -> Process:
    # An empty variable counts as unset, so the user's own settings cannot change the times.
    defaults = {name: "" for name in os.environ if name.upper().startswith(("FOURNOS_", "HEARTH_"))}
    own = {
        "KUBECONFIG": str(sandbox.hub.kubeconfig),
        "FOURNOS_HTTP_HOST": LOOPBACK,
        "FOURNOS_HTTP_PORT": str(free_port()),
    }
    return sandbox.spawn("fournos", [sys.executable, "-P", "-m", "fournos", "run"], defaults | own)
