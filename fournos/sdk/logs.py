"""A job's output, of one attempt or from each to the next."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from fournos.api import JOBS, Attempt, Cause, Job, durations
from fournos.logs.pod_log_source import why_it_has_no_pods
from fournos.sdk.attempt_logs import AttemptLog, Choice, Emit, Line, notice
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError, Exit
from fournos.sdk.pods import log_source_of, whereabouts
from fournos.sdk.sessions import check_worker
from fournos.views.jobs import failed_worker
from hearth.kube.errors import TransientError
from hearth.kube.informer import NameInformer
from hearth.objects import listing

__all__ = ["Choice", "Line", "copy", "read", "time_of"]

MOST_FOLLOWED_PODS = 64
_LINES_AHEAD = 256
_QUIET_SECONDS = 1
_RETRY_SECONDS = 3


def time_of(since: str | datetime | timedelta | None) -> datetime | None:
    """A duration counts back from now. A time without a zone is this machine's."""
    try:
        if isinstance(since, str):
            duration = durations.parse(since)
            since = datetime.fromisoformat(since.strip().upper()) if duration is None else duration
        time = datetime.now(UTC) - since if isinstance(since, timedelta) else since
        return max(time.astimezone(UTC), datetime.fromtimestamp(0, UTC)) if time else None
    except (ValueError, OverflowError):
        wanted = "a duration such as 90s, 10m or 2d, or a time such as 2026-03-02T09:00:00Z"
        raise CommandError(f"since must be {wanted}, not {str(since)[:40]!r}", Exit.USAGE) from None


async def read(hub: Hub, name: str, choice: Choice) -> AsyncGenerator[Line]:
    """As `copy`, for a reader that pulls."""
    queue: asyncio.Queue[Line | Exception | None] = asyncio.Queue(_LINES_AHEAD)

    async def produce() -> None:
        try:
            await copy(hub, name, choice, queue.put)
            await queue.put(None)
        except Exception as error:
            await queue.put(error)

    producer = asyncio.create_task(produce())
    try:
        while item := await queue.get():
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        producer.cancel()
        await asyncio.wait([producer])


async def copy(hub: Hub, name: str, choice: Choice, emit: Emit) -> None:
    job = await hub.load(JOBS, name, Job.of)
    _check(job, choice)
    if choice.follow and not job.has_ended:
        await Follower(hub, job, emit).run(choice)
    else:
        await _copy_once(hub, job, choice, emit)


async def _copy_once(hub: Hub, job: Job, choice: Choice, emit: Emit) -> None:
    launched = [each for each in _launched(job) if choice.attempt in (None, each.number)]
    if not launched and not job.traits.resolves:
        raise CommandError(f"job {job.meta.name} has launched nothing. {job.status.message}")
    attempt = launched[-1] if launched else None
    if choice.worker is None and not choice.all_pods and (worker := failed_worker(job, attempt)) is not None:
        await emit(notice(f"This is the launcher's log. Worker {worker} failed: see --worker {worker}."))
    async with log_source_of(hub, job, attempt) as log_source:
        log = AttemptLog(job, attempt, log_source, choice, emit)
        problem = await log.copy()
        await log.name_missing_pods()
        if not log.has_copy and (problem or not log.was_found):
            raise problem or _nothing(job, attempt)
        if problem:
            await emit(notice(str(problem)))


class Follower:
    def __init__(self, hub: Hub, job: Job, emit: Emit) -> None:
        self._hub, self._job, self._emit = hub, job, emit
        meta = job.meta
        self._jobs = NameInformer(hub.client, JOBS, Job.of, meta.namespace, fields=f"metadata.name={meta.name}")
        self._jobs.on_change(self._job_changed)
        self._watch = hub.watch(self._jobs)

    async def run(self, choice: Choice) -> None:
        """From the attempt that runs now, or else the next one, until the job has ended."""
        past = {each.uid for each in _launched(self._job) if each.finished_at}
        was_found = has_followed = False

        def next_attempt() -> Attempt | None:
            if choice.attempt is not None:
                return next(each for each in _launched(self._job) if each.number == choice.attempt)
            return next((each for each in _launched(self._job) if each.uid not in past), None)

        async with self._watch:
            if choice.with_last and past and not next_attempt():
                with suppress(
                    CommandError, TransientError
                ):  # Nothing may be left of it, and the next is still to follow.
                    await _copy_once(self._hub, self._job, choice, self._emit)
                    was_found = True
            while not (has_followed and choice.attempt):
                if not (next_attempt() or self._is_over() or has_followed):
                    earlier = " Drop --follow for its last attempt's log." * bool(past and not choice.with_last)
                    await self._emit(notice(f"Waiting for {self._job.meta.name} to launch.{earlier}"))
                await self._watch.until(lambda: next_attempt() or self._is_over())
                if not (attempt := next_attempt()):
                    break
                if has_followed or was_found:
                    await self._emit(notice(f"Attempt {attempt.number} starts on {attempt.cluster}."))
                was_found |= await self._follow(attempt, choice)
                past.add(attempt.uid)
                has_followed, choice = True, replace(choice, tail=None)
        if not self._exists():
            raise CommandError(f"job {self._job.meta.name} was deleted, or can no longer be read")
        if not was_found:
            await _copy_once(self._hub, self._job, choice, self._emit)

    async def _follow(self, attempt: Attempt, choice: Choice) -> bool:
        """Returns whether any of its output was found."""
        said = ""
        while self._exists():
            try:
                async with log_source_of(self._hub, self._job, attempt) as log_source:
                    log = AttemptLog(self._job, attempt, log_source, choice, self._emit)
                    await self._copy(log, attempt)
                    return log.was_found
            except TransientError as error:
                if said != str(error):
                    said = str(error)
                    await self._emit(notice(f"{error}; trying again"))
                await asyncio.sleep(_RETRY_SECONDS)
        return False

    async def _copy(self, log: AttemptLog, attempt: Attempt) -> None:
        def latest() -> Attempt | None:
            return next((each for each in self._job.status.attempts if each.uid == attempt.uid), None)

        def has_finished() -> bool:
            return not (self._exists() and (now := latest()) and not now.finished_at)

        if not has_finished():
            await _follow_until(log, lambda: self._watch.until(has_finished))
        attempt = latest() or attempt
        # Asking a dead node or cluster for the rest would only hold up the next attempt's output.
        is_out_of_reach = log.was_found and attempt.cause in (Cause.NODE_LOST, Cause.CLUSTER_LOST)
        problem = await log.copy(ask_pods=not is_out_of_reach)
        if not log.has_copy and problem and self._exists():
            await self._emit(notice(f"The end of attempt {attempt.number} may be missing: {problem}"))
        await log.name_missing_pods()
        if attempt.cause and attempt.cause is not Cause.SUCCEEDED:
            why = (attempt.reason or "").partition("\n")[0]
            await self._emit(notice(f"Attempt {attempt.number} on {attempt.cluster} ended ({attempt.cause}): {why}"))

    def _job_changed(self, _: str, __: Job | None, new: Job | None) -> None:
        if new and new.meta.uid == self._job.meta.uid:
            self._job = new

    def _exists(self) -> bool:
        found = self._jobs.get(self._job.meta.name)
        return found is not None and found.meta.uid == self._job.meta.uid

    def _is_over(self) -> bool:
        return self._job.has_ended or not self._exists()


async def _follow_until(log: AttemptLog, finished: Callable[[], Awaitable[None]]) -> None:
    """A stream from a dead node never ends. Once the attempt has finished, it is read only while lines still come."""
    following, finishing = asyncio.create_task(log.follow()), asyncio.ensure_future(finished())
    try:
        await asyncio.wait([following, finishing], return_when=asyncio.FIRST_COMPLETED)
        lines_before = -1
        while not following.done() and lines_before != log.lines_read:
            lines_before = log.lines_read
            await asyncio.wait([following], timeout=_QUIET_SECONDS)
        if following.done():
            following.result()
        await finishing
    finally:
        following.cancel()
        finishing.cancel()
        await asyncio.wait([following, finishing])


def _launched(job: Job) -> list[Attempt]:
    return [attempt for attempt in job.status.attempts if attempt.launched_at]


def _check(job: Job, choice: Choice) -> None:
    chosen = next((each for each in _launched(job) if each.number == choice.attempt), None)
    name, workers = job.meta.name, job.workers_of(chosen)
    if why := why_it_has_no_pods(job):
        raise CommandError(why)
    if min(choice.worker or 0, choice.tail or 0) < 0:
        raise CommandError("worker and tail cannot be negative", Exit.USAGE)
    if choice.worker is not None and choice.all_pods:
        raise CommandError("choose one of --worker and --all", Exit.USAGE)
    check_worker(job, choice.worker, chosen)
    if choice.follow and choice.all_pods and workers >= MOST_FOLLOWED_PODS:
        raise CommandError(
            f"--all follows at most {MOST_FOLLOWED_PODS} pods; drop --follow, or use --worker", Exit.USAGE
        )
    launched = [attempt.number for attempt in _launched(job)]
    if choice.attempt is not None and choice.attempt not in launched:
        known = listing(map(str, launched))
        raise CommandError(f"job {name} has launched no attempt {choice.attempt}; it has launched: {known}")


def _nothing(job: Job, attempt: Attempt | None) -> CommandError:
    where = whereabouts(job, attempt)
    return CommandError(f"no such container has started in {where}, or its pod is gone. {job.status.message}")
