"""Keeps the end of each attempt's output, because its pods may be removed, or die with their node or cluster."""

import asyncio
import random
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from io import BytesIO

import structlog
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from fournos.api import Attempt, Cause, Job, Role
from fournos.config.settings import FournosSettings
from fournos.logs import sources, tails
from fournos.logs.log_clients import TIMEOUT_SECONDS, LogClients
from fournos.logs.pacing import HEAD_START_SECONDS, within
from fournos.logs.pod_log_source import PodLogSource, is_on_hub
from fournos.logs.sources import LoggedContainer
from fournos.logs.tails import KEPT_LINES, Tail
from fournos.logs.timestamps import NEVER, split_stamp
from hearth.kube.errors import Conflict, KubeError, TransientError
from hearth.kube.informer_group import InformerGroup
from hearth.kube.tasks import Tasks
from hearth.objects import Key
from hearth.redaction import clean_output

log = structlog.get_logger()

_FIRST_SAMPLE_SECONDS = 10
_SAMPLES_AT_ONCE = 16
_READS_PER_ATTEMPT = 32
# In all attempts together. Any further worker's log is read once, and so without what it prints as it is stopped.
_MOST_FOLLOWED_WORKERS = 64


@dataclass
class SampledAttempt:
    job: Job
    attempt: Attempt
    tails: dict[LoggedContainer, Tail] = field(default_factory=dict)
    # What `logs` shows unless a container is named.
    main: list[LoggedContainer] = field(default_factory=list)
    # The launcher or the last step, and the first container to fail.
    first: list[LoggedContainer] = field(default_factory=list)
    ending: asyncio.Event = field(default_factory=asyncio.Event)
    may_remove: asyncio.Event = field(default_factory=asyncio.Event)
    finished: asyncio.Event = field(default_factory=asyncio.Event)


class TailKeeper:
    def __init__(self, jobs: InformerGroup[Job], log_clients: LogClients, settings: FournosSettings) -> None:
        self._jobs, self._log_clients = jobs, log_clients
        # Nobody could read what is kept without the API.
        self._most_bytes = settings.logs_kept_kib * 1024 if settings.logs_port else 0
        self._interval = settings.logs_sample_sec
        self._recordings: dict[str, SampledAttempt] = {}  # By the attempt's UID.
        self._sampling = asyncio.Semaphore(_SAMPLES_AT_ONCE)
        self._following = asyncio.Semaphore(_MOST_FOLLOWED_WORKERS)
        self._tasks = Tasks()

    async def run(self) -> None:
        if self._most_bytes:
            await self._tasks.run(lambda: self._jobs.on_change(self._job_changed, replay=True))

    async def before_removal(self, attempt_uid: str) -> None:
        """A log that is open can be read to its end, even if its pod is deleted meanwhile."""
        if recording := self._recordings.get(attempt_uid):
            recording.ending.set()
            await within(HEAD_START_SECONDS, recording.may_remove)
            recording.may_remove.set()

    def _job_changed(self, _: Key, old: Job | None, new: Job | None) -> None:
        was_open, now = old and old.status.open_attempt, new.status.open_attempt if new else None
        if new and now and now.launched_at and now.uid not in self._recordings:
            started = self._recordings[now.uid] = SampledAttempt(new, now)
            self._tasks.start(lambda: self._record(started))
        if now and now.ending and now.uid in self._recordings:
            self._recordings[now.uid].attempt = now
            self._recordings[now.uid].ending.set()
        if was_open and was_open.uid != (now and now.uid) and (recording := self._recordings.get(was_open.uid)):
            recording.ending.set()
            recording.finished.set()

    async def _record(self, recording: SampledAttempt) -> None:
        try:
            pause = min(self._interval, _FIRST_SAMPLE_SECONDS)
            # At random, or all jobs would be read at once after a restart.
            while not await within(pause * random.uniform(0.5, 1), recording.ending):
                pause = self._interval
                with suppress(KubeError, TimeoutError):
                    async with self._sampling, asyncio.timeout(TIMEOUT_SECONDS):
                        await self._sample(recording)
            await self._read_to_end(recording)
            await self._store(recording)
        except Exception as error:  # One bad job never stops the others.
            job, is_bug = str(recording.job.meta.key), not isinstance(error, KubeError)
            log.warning("the end of a log is not kept", job=job, error=str(error), exc_info=is_bug)
        recording.may_remove.set()
        await recording.finished.wait()
        del self._recordings[recording.attempt.uid]

    async def _sample(self, recording: SampledAttempt) -> None:
        """Held in memory only, for the case that the pod cannot be reached at its end."""
        log_source, on_hub = self._log_clients.of(recording.job, recording.attempt), is_on_hub(recording.job)
        if recording.tails and not on_hub:  # A gang's launcher never changes.
            await self._read(recording, log_source, next(iter(recording.tails)))
            return
        # Every running job asks again and again, so live lists would grow with the square of their number.
        pods = await log_source.pods(None if on_hub else Role.LAUNCHER, cached=True)
        for logged in sources.of_attempt(pods, on_hub)[-1:]:
            await self._read(recording, log_source, logged)
            recording.tails = {each: tail for each, tail in recording.tails.items() if each == logged}

    async def _read_to_end(self, recording: SampledAttempt) -> None:
        """A program that is being stopped writes until its grace period is over. A dead node never ends its stream."""
        reading = asyncio.create_task(self._follow(recording))
        finishing = asyncio.create_task(recording.finished.wait())
        try:
            await asyncio.wait([reading, finishing], return_when=asyncio.FIRST_COMPLETED)
            with suppress(KubeError, TimeoutError):
                await asyncio.wait_for(reading, TIMEOUT_SECONDS)
        finally:
            reading.cancel()
            finishing.cancel()
            recording.may_remove.set()

    async def _follow(self, recording: SampledAttempt) -> None:
        attempt, on_hub = recording.attempt, is_on_hub(recording.job)
        log_source = self._log_clients.of(recording.job, attempt)
        pods = await log_source.pods()
        main = recording.main = sources.of_attempt(pods, on_hub)
        lead = main[-1:] if on_hub else [each for each in main if each.member == Role.LAUNCHER]
        recording.first = [*filter(None, [sources.first_failed(pods)]), *lead]
        turns, opened = (
            asyncio.Semaphore(_READS_PER_ATTEMPT),
            {each: asyncio.Event() for each in (*recording.first, *main)},
        )
        by_name = {pod["metadata"]["name"]: pod for pod in pods}

        async def read(logged: LoggedContainer) -> None:
            pod = by_name[logged.pod]
            if attempt.cause is Cause.NODE_LOST and pod["spec"]["nodeName"] == attempt.node and logged not in lead:
                opened[logged].set()  # It will hardly answer, and the restart must not wait for it.
            with suppress(KubeError):
                if logged in lead:
                    await self._read(recording, log_source, logged, opened[logged])
                elif "running" in sources.states(pod)[logged.container] and not self._following.locked():
                    async with self._following:
                        await self._read(recording, log_source, logged, opened[logged])
                else:
                    async with turns:
                        await self._read(recording, log_source, logged)
            opened[logged].set()

        async with asyncio.TaskGroup() as group:
            for logged in opened:
                group.create_task(read(logged))
            for each in opened.values():
                await each.wait()
            recording.may_remove.set()

    async def _read(
        self,
        recording: SampledAttempt,
        log_source: PodLogSource,
        logged: LoggedContainer,
        opened: asyncio.Event | None = None,
    ) -> None:
        """With `opened`, it follows the log to its end."""
        follow = opened is not None
        options = {"container": logged.container, "tailLines": KEPT_LINES, "timestamps": "true"}
        end, is_whole = bytearray(), False
        try:
            async with log_source.client.stream(
                log_source.log_path(logged.pod), options | {"follow": "true" * follow}
            ) as chunks:
                if opened:
                    opened.set()
                async for chunk in chunks:
                    end += chunk
                    del end[: -self._most_bytes]
                    await self._log_clients.pace(len(chunk))
            is_whole = True
        finally:
            # What a broken stream has brought is newer than the last sample, unless it broke at its very start.
            if (is_whole or follow) and (text := _whole_lines(bytes(end), len(end) == self._most_bytes)):
                recording.tails[logged] = Tail(logged.pod, logged.container, datetime.now(UTC), text)

    async def _store(self, recording: SampledAttempt) -> None:
        job = self._jobs.get(recording.job.meta.key)
        if recording.tails and job and job.meta.uid == recording.job.meta.uid and not job.meta.deleting:
            in_order = dict.fromkeys(each for each in (*recording.main, *recording.tails) if each in recording.tails)
            # The verdict may blame another pod than the first to exit.
            blamed = {each.pod for each in job.status.attempts if each.uid == recording.attempt.uid}
            first = {(each.pod, each.container) for each in in_order if each in recording.first or each.pod in blamed}
            packed = await asyncio.to_thread(tails.pack, [recording.tails[each] for each in in_order], first)
            await AsyncRetrying(
                retry=retry_if_exception_type((TransientError, Conflict)),
                stop=stop_after_attempt(10),
                wait=wait_exponential(0.2),
                reraise=True,
            )(tails.store, self._log_clients.hub, job, recording.attempt, packed)


def _whole_lines(end: bytes, is_cut: bool) -> str:
    """Nothing for a kubelet's complaint that the log is gone. Of a line that is too long, the end is kept."""
    if is_cut:
        end = end.partition(b"\n")[2] or end
    elif split_stamp(end)[0] == NEVER:
        return ""
    return clean_output(b"".join(BytesIO(end).readlines()[-KEPT_LINES:]).decode(errors="replace"))
