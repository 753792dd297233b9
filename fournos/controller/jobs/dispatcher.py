"""Runs backend actions beside the reconciler, so that a silent cluster ties up none of its workers."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto
from typing import assert_never

import structlog

from fournos.api import Cause
from fournos.backends.base import Backend, Request, TargetUnavailable
from fournos.core.diagnosis.log_ends import LogEnds
from fournos.core.effects import AttemptEffect, Inspect, Launch, Prepare, ReadLogs, Stop, StopSidecars
from fournos.core.observation import Failure, Observation
from hearth.kube.errors import KubeError, Refused, Throttled
from hearth.kube.tasks import Tasks
from hearth.objects import Key

log = structlog.get_logger()

ACTIONS_PER_CLUSTER = 16
MAX_BACKOFF_SECONDS = 10


class Lane(Enum):
    """An attempt has one action at a time in each, so a stop never overtakes the launch before it."""

    WRITE = auto()
    READ = auto()
    DISCARD = auto()


@dataclass(slots=True)
class Operation:
    """What this process has learnt by acting on one attempt. Acting again after a restart teaches it the same."""

    task: asyncio.Future[None] | None = None
    asked_again: bool = False
    failures: int = 0
    prepared: bool = False
    guard_refusal: str | None = None
    released: bool = False
    read_at: datetime | None = None
    logs: LogEnds | None = None
    refusal: Failure | None = None
    error: str | None = None
    failing_since: datetime | None = None

    @property
    def findings(self) -> tuple[object, ...]:
        return self.prepared, self.released, self.read_at, self.logs, self.refusal, self.error


Action = Callable[[Operation], Awaitable[None]]


class Dispatcher:
    def __init__(
        self,
        wake: Callable[[Key], None],
        on_refusal: Callable[[str, str], None],
        with_lease: Callable[[Request], Awaitable[Request]],
        before_removal: Callable[[str], Awaitable[None]],
        with_progress: Callable[[Observation], Observation],
        clock: Callable[[], datetime],
    ) -> None:
        """`on_refusal` is told of a cluster that did not take an object, and of the job's namespace.

        `before_removal` is awaited with the UID of an attempt whose pods are about to be deleted.
        """
        self._before_removal = before_removal
        self._with_progress = with_progress
        self._wake = wake
        self._on_refusal = on_refusal
        self._with_lease = with_lease
        self._clock = clock
        self._operations: dict[Key, dict[tuple[str, Lane], Operation]] = {}
        self._limits: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(ACTIONS_PER_CLUSTER))
        self._tasks = Tasks()

    async def run(self) -> None:
        await self._tasks.run()

    def observe(self, backend: Backend, request: Request) -> Observation:
        seen, operations = self._with_progress(backend.observe(request)), self._operations.get(request.job, {})
        write, read = (operations.get((request.attempt_uid, lane)) or Operation() for lane in (Lane.WRITE, Lane.READ))
        return replace(
            seen,
            read_at=read.read_at,
            logs=read.logs,
            prepared=write.prepared,
            guard_refusal=write.guard_refusal,
            released=write.released,
            refusal=write.refusal,
            error=write.error or read.error or seen.error,
            failing_since=write.failing_since,
        )

    def start(self, backend: Backend, request: Request, effect: AttemptEffect) -> None:
        async def act(operation: Operation) -> None:
            match effect:
                case Prepare():
                    if not operation.prepared:
                        operation.guard_refusal = await _noting_refusal(operation, backend.prepare(request))
                        operation.prepared = operation.refusal is None
                case Launch(roles):
                    await _noting_refusal(operation, backend.launch(await self._with_lease(request), roles))
                case Inspect():
                    await backend.inspect(request)
                    operation.read_at = self._clock()
                case ReadLogs():
                    if operation.logs is None:
                        by_pod = await backend.read_logs(request)
                        operation.logs = LogEnds(self._clock(), by_pod)
                case Stop(mode):
                    operation.released = await backend.stop(request, mode)
                case StopSidecars(pods):
                    await backend.stop_members(request, pods)
                case _:
                    assert_never(effect)

        lane = Lane.READ if isinstance(effect, Inspect | ReadLogs) else Lane.WRITE
        removes = isinstance(effect, Stop) and backend.observe(request).live
        self._start(request.job, (request.attempt_uid, lane), request.cluster, act, removes)

    def discard(self, backend: Backend, job: Key, leftover: Observation) -> None:
        key = leftover.attempt_uid, Lane.DISCARD
        self._start(job, key, leftover.cluster, lambda _: backend.discard(job, leftover), removes=True)

    def is_discarding(self, job: Key, leftover: Observation) -> bool:
        return (leftover.attempt_uid, Lane.DISCARD) in self._operations.get(job, {})

    def retain(self, job: Key, attempt_uid: str | None, leftovers: Collection[Observation]) -> None:
        """Call off and forget the job's other operations."""
        wanted = {(attempt_uid, Lane.WRITE), (attempt_uid, Lane.READ)}
        wanted |= {(leftover.attempt_uid, Lane.DISCARD) for leftover in leftovers}
        operations = self._operations.get(job, {})
        for key in operations.keys() - wanted:
            if task := operations.pop(key).task:
                task.cancel()
        if not operations:
            self._operations.pop(job, None)

    def _start(self, job: Key, key: tuple[str, Lane], cluster: str, act: Action, removes: bool) -> None:
        operation = self._operations.setdefault(job, {}).setdefault(key, Operation())
        if operation.task:
            operation.asked_again = True
        else:
            operation.task = self._tasks.start(
                lambda: self._act(job, cluster, operation, act, key[0] if removes else None)
            )

    async def _act(self, job: Key, cluster: str, operation: Operation, act: Action, removed: str | None) -> None:
        before, operation.asked_again = operation.findings, False
        try:
            if removed:
                await self._before_removal(removed)
            async with self._limits[cluster]:
                await act(operation)
            operation.error, operation.failures, operation.failing_since = None, 0, None
        except Exception as error:  # One bad job never stops the others.
            if (
                isinstance(error, TargetUnavailable)
                and error.failure.cause is Cause.TARGET_REFUSED
                and not error.failure.needs_room
            ):
                self._on_refusal(cluster, job.namespace)
            await self._back_off(job, operation, error)
        operation.task = None
        if operation.asked_again or operation.findings != before:
            self._wake(job)

    async def _back_off(self, job: Key, operation: Operation, error: Exception) -> None:
        is_bug = not isinstance(error, KubeError)
        log.warning("action failed", job=str(job), error=str(error), exc_info=is_bug)
        operation.refusal = error.failure if isinstance(error, TargetUnavailable) else None
        operation.error = f"internal error ({type(error).__name__}); see the daemon's log" if is_bug else str(error)
        operation.failures += 1
        operation.failing_since = operation.failing_since or self._clock()
        operation.asked_again = True
        self._wake(job)
        pause = min(0.1 * 2 ** min(operation.failures, 10), MAX_BACKOFF_SECONDS)
        await asyncio.sleep(max(pause, error.retry_after if isinstance(error, Throttled) else 0))


async def _noting_refusal(operation: Operation, creation: Awaitable[str | None]) -> str | None:
    """A refused object is the attempt's end, whereas a refused teardown has to be tried again."""
    try:
        answer = await creation
    except Refused as error:
        operation.refusal = Failure(Cause.INVALID, str(error))
        return None
    operation.refusal = None
    return answer
