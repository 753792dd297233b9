"""Learns when each running job last made progress. It is kept in memory only, so a new leader counts anew.

Once a minute, it reads the end of the one log that showed progress last. Only when that has been silent for as long
as matters does it search every pod's, and only that search can find a silence.
"""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import structlog

from fournos.api import STALLED, Attempt, Job, Run
from fournos.core.attempts import hangs
from fournos.core.observation import Observation, Silence
from fournos.logs.log_clients import LogClients
from fournos.logs.progress_reader import ProgressReader, Reading
from fournos.logs.sources import LoggedContainer
from fournos.logs.timestamps import NEVER
from hearth.kube.errors import KubeError, NotFound
from hearth.kube.informer_group import InformerGroup
from hearth.kube.tasks import Tasks
from hearth.objects import Key

log = structlog.get_logger()

_SAMPLE_EVERY = timedelta(seconds=60)
_SEARCH_STALLED_EVERY = timedelta(seconds=300)
_LEAST_PAUSE = timedelta(seconds=2)
# For lines on their way into a log, and clocks that are nearly right.
_MARGIN = timedelta(seconds=1)
_READS_PER_SEARCH = 8
_READS_PER_CLUSTER = 32


@dataclass
class AttemptProgress:
    """Its times are by the daemon's clock, except `line`."""

    job: Job
    attempt: Attempt
    clock: Callable[[], datetime]
    # The last progress, or the end of the last time in which some could have gone unseen.
    silent_since: datetime
    last_progress_at: datetime | None = None
    silence: Silence | None = None
    # The log that is sampled: when it was last, and the stamp of its last progress.
    source: LoggedContainer | None = None
    sampled_at: datetime | None = None
    line: datetime | None = None
    # The logs that had any text when they were last read.
    with_text: set[LoggedContainer] = field(default_factory=set)

    @property
    def run(self) -> Run:
        assert self.job.traits.pods, "only jobs with pods are watched"
        return self.job.traits.pods

    def count_anew(self) -> None:
        self.silent_since, self.silence = self.clock(), None

    async def look(self, reader: ProgressReader, stalled_after: timedelta) -> timedelta:
        """Returns the time until the next look."""
        await self._sample(reader)
        if passed := [each for each in self._limits(stalled_after) if self._due(each) <= self.clock()]:
            await self._search(reader, max(passed))
        due = min(map(self._due, self._limits(stalled_after)))
        return min(max(due - self.clock(), _LEAST_PAUSE), _SAMPLE_EVERY, stalled_after)

    def _limits(self, stalled_after: timedelta) -> list[timedelta]:
        """The plain timeout is always among them: the first line may be in a log that is not sampled."""
        allowed = (hangs.allowed_silence(self.run, each) for each in (True, self.last_progress_at is not None))
        limits = [stalled_after, *filter(None, allowed)]
        return [each for each in limits if not self.silence or each >= self.silence.length]

    def _due(self, limit: timedelta) -> datetime:
        due = self.silent_since + limit + _MARGIN
        if self.silence is None or limit > self.silence.length:
            return due
        allowed = hangs.allowed_silence(self.run, self.last_progress_at is not None)
        again = hangs.CONFIRMED_FOR if allowed and limit >= allowed else _SEARCH_STALLED_EVERY
        return max(due, self.silence.confirmed_at + again)

    async def _sample(self, reader: ProgressReader) -> None:
        self.source = self.source or await reader.launcher()
        if self.source is None:
            return
        began = self.clock()
        try:
            reading = await reader.sample(self.source)
        except NotFound:
            self.source, self.sampled_at, self.line = None, None, None
            raise
        if reading.progress and reading.progress != self.line:
            self._progressed(reading.progress, self.sampled_at)
        self._note_text(self.source, reading)
        self.sampled_at = began

    async def _search(self, reader: ProgressReader, length: timedelta) -> None:
        """Every pod's log must show that nothing came in this long. One sign of progress ends the search."""
        start = self.clock() - length
        programs = await reader.programs()
        pending = iter(sorted(programs, key=lambda source: source != self.source))
        errors: list[Exception] = []
        is_silent = True

        async def search(source: LoggedContainer) -> None:
            nonlocal is_silent
            reading = await reader.search(source, length)
            if not (reading.progress or reading.gap_until or reading.is_cut):
                reading = await self._search_by_stamp(reader, source, start, programs[source])
            is_silent &= not (reading.progress or reading.gap_until or reading.is_cut)
            if reading.is_cut:
                self.count_anew()
            # The line that is known may still be recent by its node's clock. Then the next look decides.
            if reading.progress and (
                reading.progress == NEVER or (source, reading.progress) != (self.source, self.line)
            ):
                self.source, self.sampled_at = source, start
                self.with_text.add(source)
                self._progressed(reading.progress, start)
            elif reading.gap_until:
                self.silent_since, self.silence = max(self.silent_since, self._time(reading.gap_until, start)), None

        async def work() -> None:
            while is_silent and (source := next(pending, None)):
                try:
                    await search(source)
                except (KubeError, TimeoutError) as error:
                    errors.append(error)

        await asyncio.gather(*(work() for _ in range(_READS_PER_SEARCH)))
        if is_silent and errors:
            raise errors[0]
        self.silence = Silence(length, self.clock()) if is_silent and self.silent_since <= start else None

    async def _search_by_stamp(
        self, reader: ProgressReader, source: LoggedContainer, start: datetime, started_at: datetime | None
    ) -> Reading:
        """For progress since `start` that only looks older, because its node's clock has jumped ahead."""
        # No program starts before its launch, so one that seems to have done so shows how slow its clock was.
        launched_at = self.attempt.launched_at
        lag = launched_at - min(started_at, launched_at) if launched_at and started_at else timedelta()
        known = self.line if source == self.source and self.line != NEVER else None
        since = known + _MARGIN if known else start - lag
        reading = await reader.search_by_stamp(source, since)
        self._note_text(source, reading)
        # A stamp from the future is no sign of a jump: that clock was ahead already.
        is_new = reading.progress and since < reading.progress and (known or reading.progress <= self.clock())
        return reading if is_new else replace(reading, progress=None)

    def _note_text(self, source: LoggedContainer, reading: Reading) -> None:
        if reading.first_line:
            self.with_text.add(source)
        elif source in self.with_text:
            self.with_text.remove(source)
            self.count_anew()  # Its last lines have been rotated away.

    def _progressed(self, stamp: datetime, not_before: datetime | None) -> None:
        time = self._time(stamp, not_before)
        self.last_progress_at = max(time, self.last_progress_at or self.attempt.launched_at or time)
        self.silent_since, self.silence, self.line = max(self.silent_since, time), None, stamp

    def _time(self, stamp: datetime, not_before: datetime | None) -> datetime:
        """A stamp that cannot be right is replaced by the latest time that could be."""
        now = self.clock()
        return now if stamp == NEVER or (not_before and stamp < not_before - _MARGIN) else min(stamp, now)


class ProgressWatcher:
    def __init__(
        self,
        jobs: InformerGroup[Job],
        places: LogClients,
        stalled_after: timedelta,
        wake: Callable[[Key], None],
        clock: Callable[[], datetime],
    ) -> None:
        self._jobs, self._places, self._stalled_after = jobs, places, stalled_after
        self._wake, self._clock = wake, clock
        self._attempts: dict[str, AttemptProgress] = {}  # By UID.
        self._watches: dict[str, asyncio.Future[None]] = {}
        # By cluster, so that one that does not answer holds up no other.
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_READS_PER_CLUSTER))
        self._tasks = Tasks()

    async def run(self) -> None:
        await self._tasks.run(lambda: self._jobs.on_change(self._job_changed, replay=True))

    def with_progress(self, seen: Observation) -> Observation:
        known = self._attempts.get(seen.attempt_uid)
        return replace(seen, last_progress_at=known.last_progress_at, silence=known.silence) if known else seen

    def _job_changed(self, _: Key, old: Job | None, new: Job | None) -> None:
        was, now = (job.status.open_attempt if job and job.traits.pods else None for job in (old, new))
        if was and (now is None or now.uid != was.uid or now.ending):
            # What a program prints while it is being stopped is no progress.
            if watch := self._watches.pop(was.uid, None):
                watch.cancel()
            if now is None or now.uid != was.uid:
                self._attempts.pop(was.uid, None)
        if not (new and now and now.started_at) or now.ending:
            return
        if known := self._attempts.get(now.uid):
            before, known.job, known.attempt = known.attempt, new, now
            if (before.succeeded_workers, before.launcher_succeeded) != (now.succeeded_workers, now.launcher_succeeded):
                known.count_anew()  # A pod that has finished may go, and its log with it.
        else:
            started = self._attempts[now.uid] = AttemptProgress(new, now, self._clock, self._clock())
            self._watches[now.uid] = self._tasks.start(lambda: self._watch(started))

    async def _watch(self, known: AttemptProgress) -> None:
        # At random, or a new leader would read all jobs at once.
        pause = min(_SAMPLE_EVERY, self._stalled_after, hangs.allowed_silence(known.run, True) or _SAMPLE_EVERY)
        await asyncio.sleep(pause.total_seconds() * random.uniform(0.1, 1))
        retry = _LEAST_PAUSE
        while True:
            began, before = self._clock(), (known.silence, known.last_progress_at)
            next_look = await self._look(known)
            is_stalled = known.job.status.condition(STALLED)
            if known.silence != before[0] or (is_stalled and known.last_progress_at != before[1]):
                self._wake(known.job.meta.key)
            await asyncio.sleep((next_look or retry).total_seconds())
            retry = _LEAST_PAUSE if next_look else min(2 * retry, _SAMPLE_EVERY)
            if next_look is None:  # Time in which the logs cannot be read is no silence.
                known.silent_since = min(known.silent_since + (self._clock() - began), self._clock())

    async def _look(self, known: AttemptProgress) -> timedelta | None:
        """None if the logs cannot be read."""
        try:
            with suppress(KubeError, TimeoutError):
                place, turns = self._places.of(known.job, known.attempt), self._turns[known.attempt.cluster]
                reader = ProgressReader(place, known.run.progress_pattern, turns, self._places.pace)
                return await known.look(reader, self._stalled_after)
        except Exception:  # One bad job never stops the others.
            log.exception("a job's progress is unknown", job=str(known.job.meta.key))
        return None
