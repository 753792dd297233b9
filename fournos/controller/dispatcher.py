"""Runs backend actions beside the reconciler, so that a silent cluster ties up none of its workers."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import structlog

from fournos.backends.base import Backend, Request, Wake
from fournos.core.effects import Goal, Launch, Prepare, Stop
from fournos.core.observation import Observation
from hearth.kube.errors import KubeError, Refused, Throttled
from hearth.kube.tasks import Tasks

log = structlog.get_logger()

ACTIONS_PER_CLUSTER = 16
MAX_BACKOFF_SECONDS = 10


@dataclass(slots=True)
class Operation:
    """What this process has learnt by acting on one attempt. Acting again after a restart teaches it the same."""

    task: asyncio.Future[None] | None = None
    asked_again: bool = False
    failures: int = 0
    prepared: bool = False
    released: bool = False
    refusal: str = ""
    trouble: str = ""
    failing_since: datetime | None = None

    @property
    def findings(self) -> tuple[object, ...]:
        return self.prepared, self.released, self.refusal, self.trouble


class Dispatcher:
    """One action at a time for each attempt: a stop never overtakes the launch before it."""

    def __init__(self, wake: Wake) -> None:
        self._wake = wake
        self._errands: dict[str, dict[str, Operation]] = {}
        self._lanes: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(ACTIONS_PER_CLUSTER))
        self._tasks = Tasks()

    async def run(self) -> None:
        await self._tasks.run()

    def observe(self, backend: Backend, request: Request) -> Observation:
        seen = backend.observe(request)
        errand = self._errands.get(request.job_name, {}).get(request.attempt_uid)
        if errand is None:
            return seen
        trouble = errand.trouble or seen.trouble
        return replace(
            seen,
            prepared=errand.prepared,
            released=errand.released,
            refusal=errand.refusal,
            trouble=trouble,
            failing_since=errand.failing_since,
        )

    def pursue(self, backend: Backend, request: Request, goal: Goal) -> None:
        async def act(errand: Operation) -> None:
            match goal:
                case Prepare() if not errand.prepared:
                    await backend.prepare(request)
                    errand.prepared = True
                case Launch(roles):
                    await backend.launch(request, roles)
                case Stop(mode):
                    errand.released = await backend.stop(request, mode)

        self._start(request.job_name, request.attempt_uid, request.cluster, act, final=not isinstance(goal, Stop))

    def discard(self, backend: Backend, job_name: str, trace: Observation) -> None:
        self._start(job_name, f"leftovers/{trace.attempt_uid}", trace.cluster, lambda _: backend.discard(trace))

    def is_discarding(self, job_name: str, trace: Observation) -> bool:
        return f"leftovers/{trace.attempt_uid}" in self._errands.get(job_name, {})

    def retain(self, job_name: str, attempt_uid: str | None, traces: Collection[Observation]) -> None:
        """Call off and forget the job's other errands."""
        wanted = {attempt_uid, *(f"leftovers/{trace.attempt_uid}" for trace in traces)}
        errands = self._errands.get(job_name, {})
        for key in errands.keys() - wanted:
            if task := errands.pop(key).task:
                task.cancel()
        if not errands:
            self._errands.pop(job_name, None)

    def _start(
        self, job_name: str, key: str, cluster: str, act: Callable[[Operation], Awaitable[None]], *, final: bool = False
    ) -> None:
        errand = self._errands.setdefault(job_name, {}).setdefault(key, Operation())
        if errand.task:
            errand.asked_again = True
        else:
            errand.task = self._tasks.start(lambda: self._act(job_name, cluster, errand, act, final))

    async def _act(
        self, job_name: str, cluster: str, errand: Operation, act: Callable[[Operation], Awaitable[None]], final: bool
    ) -> None:
        """With `final`, a refusal is the attempt's end. A teardown has to go on trying."""
        before, errand.asked_again = errand.findings, False
        try:
            async with self._lanes[cluster]:
                await act(errand)
            errand.trouble, errand.failures, errand.failing_since = "", 0, None
        except Exception as error:  # One bad job never stops the others.
            if final and isinstance(error, Refused):
                errand.refusal = str(error)
            else:
                await self._back_off(job_name, errand, error)
        errand.task = None
        if errand.asked_again or errand.findings != before:
            self._wake(job_name)

    async def _back_off(self, job_name: str, errand: Operation, error: Exception) -> None:
        is_bug = not isinstance(error, KubeError)
        log.warning("action failed", job=job_name, error=str(error), exc_info=is_bug)
        errand.trouble = f"internal error ({type(error).__name__}); see the daemon's log" if is_bug else str(error)
        errand.failures += 1
        errand.failing_since = errand.failing_since or datetime.now(UTC)
        errand.asked_again = True
        self._wake(job_name)
        pause = min(0.1 * 2 ** min(errand.failures, 10), MAX_BACKOFF_SECONDS)
        await asyncio.sleep(max(pause, error.retry_after if isinstance(error, Throttled) else 0))
