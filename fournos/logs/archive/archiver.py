"""Finds the containers of every launched attempt, and has each one's log archived. No job ever waits for the store."""

import asyncio
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog
from obstore.store import ObjectStore
from prometheus_client import CollectorRegistry

from fournos.api import Attempt, Job
from fournos.logs import sources
from fournos.logs.archive.chunk_writer import ChunkWriter
from fournos.logs.archive.container_follower import ContainerFollower, Readers
from fournos.logs.archive.store import AttemptArchive
from fournos.logs.archive.uploader import Uploader
from fournos.logs.log_clients import LogClients
from fournos.logs.pacing import HEAD_START_SECONDS, within
from fournos.logs.pod_log_source import PAGE_SIZE, is_on_hub
from fournos.logs.sources import ArchivedLog, LoggedContainer
from hearth.kube.errors import KubeError
from hearth.kube.informer_group import InformerGroup
from hearth.kube.tasks import Tasks
from hearth.objects import Json, Key

log = structlog.get_logger()

# After an attempt's end: how long its logs wait for an archive that is down, and for a new leader.
_KEPT_FOR, _TAKEN_OVER_FOR = timedelta(hours=1), timedelta(minutes=10)
_SAVE_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 10


class LogArchiver:
    def __init__(
        self,
        jobs: InformerGroup[Job],
        log_clients: LogClients,
        store: ObjectStore | None,
        interval: float,
        registry: CollectorRegistry,
    ) -> None:
        """`log_clients` are its own. `interval` is the longest that a line stays in memory while all is well."""
        self._jobs, self._log_clients, self._store, self._interval = jobs, log_clients, store, interval
        self._readers = Readers(Uploader(registry))
        self._attempts: dict[str, AttemptArchiver] = {}  # By UID.
        self._tasks = Tasks()

    async def run(self) -> None:
        if self._store is None:
            return
        try:
            await self._tasks.run(lambda: self._jobs.on_change(self._job_changed, replay=True))
        finally:
            # The next leader could read these lines again, but only until their files are rotated.
            saving = [writer.save() for each in self._attempts.values() for writer in each.writers]
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*saving, return_exceptions=True), _SAVE_SECONDS)

    async def before_removal(self, attempt_uid: str) -> None:
        """A log that is open can be read to its end, even if its pod is deleted meanwhile."""
        if archiver := self._attempts.get(attempt_uid):
            archiver.ending.set()
            archiver.wake.set()
            # One that is taken over opens no log before the store has answered.
            if not (archiver.is_taken_over and self._readers.uploader.is_failing):
                await within(HEAD_START_SECONDS, archiver.may_remove)
            archiver.may_remove.set()

    def _job_changed(self, _: Key, old: Job | None, new: Job | None) -> None:
        before, now = ({each.uid: each for each in job.status.attempts} if job else {} for job in (old, new))
        for uid, attempt in now.items():
            is_news = attempt.launched_at and not (uid in before and before[uid].launched_at)
            is_recent = not attempt.finished_at or datetime.now(UTC) - attempt.finished_at < _TAKEN_OVER_FOR
            if new and self._store and is_news and is_recent and uid not in self._attempts:
                archive = AttemptArchive(self._store, new, attempt)
                self._attempts[uid] = AttemptArchiver(
                    new, attempt, archive, self._log_clients, self._readers, self._interval, is_taken_over=old is None
                )
                self._tasks.start(partial(self._archive, uid))
        for uid in before.keys() | now.keys():
            if archiver := self._attempts.get(uid):
                archiver.update(now.get(uid))

    async def _archive(self, uid: str) -> None:
        archiver = self._attempts[uid]
        try:
            await archiver.run()
        except Exception as error:  # One bad job never stops the others.
            self._readers.uploader.gaps.inc()
            is_bug = not isinstance(error, TimeoutError)
            log.warning("some logs are not archived", job=str(archiver.job.meta.key), exc_info=is_bug)
        del self._attempts[uid]


class AttemptArchiver:
    def __init__(
        self,
        job: Job,
        attempt: Attempt,
        archive: AttemptArchive,
        log_clients: LogClients,
        readers: Readers,
        interval: float,
        *,
        is_taken_over: bool,
    ) -> None:
        """Unless it is taken over from another leader, it starts without asking the archive, which may be down."""
        self.job, self._attempt, self._archive, self._readers = job, attempt, archive, readers
        self._pods = partial(log_clients.of, job, attempt)
        self._interval, self.is_taken_over = interval, is_taken_over
        self._followers: dict[ArchivedLog, ContainerFollower] = {}
        self._indexing, self._indexed = asyncio.Lock(), list[ArchivedLog]()
        self.writers: list[ChunkWriter] = []
        self.wake, self.ending, self.may_remove, self._finished = (asyncio.Event() for _ in range(4))

    def update(self, attempt: Attempt | None) -> None:
        """None once its job has gone."""
        if attempt != self._attempt:
            self.wake.set()
        self._attempt = attempt or self._attempt
        if not attempt or attempt.ending or attempt.finished_at:
            self.ending.set()
        if not attempt or attempt.finished_at:
            self._finished.set()

    async def run(self) -> None:
        async with asyncio.timeout(None) as deadline, asyncio.TaskGroup() as group:
            finding = group.create_task(self._find_containers(group))
            await self._finished.wait()
            deadline.reschedule(asyncio.get_running_loop().time() + _KEPT_FOR.total_seconds())
            for writer in self.writers:
                writer.flush()  # A stream from a dead node would never end.
            await finding

    async def _find_containers(self, group: asyncio.TaskGroup) -> None:
        pause, has_all = 0.5, False
        while True:
            self.wake.clear()
            is_ending, is_last_look = self.ending.is_set(), self._finished.is_set()
            if not has_all:
                with suppress(KubeError):
                    has_all = await self._look(group, is_ending)
            if is_ending and not self.may_remove.is_set():
                group.create_task(self._allow_removal())
            if is_last_look:
                return
            await within(None if has_all else pause * random.uniform(0.5, 1), self.wake)
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)

    async def _look(self, group: asyncio.TaskGroup, is_ending: bool) -> bool:
        """Returns whether every container of a gang has started. A pipeline may always start another."""
        size, on_hub = self.job.traits.workers + 1, is_on_hub(self.job)
        # The server's cache is cheap to ask, but may lag, and answers in one piece.
        pods = await self._pods().pods(cached=size <= PAGE_SIZE and not is_ending)
        by_name = {pod["metadata"]["name"]: pod for pod in pods}
        started = sources.to_archive(pods, on_hub)
        if new := [each for each in started if each not in self._followers]:
            for each in new:
                logged = LoggedContainer(each.pod, each.container)
                self._followers[each] = ContainerFollower(logged, self._pods, self._readers, self._finished)
                group.create_task(self._copy(group, each, sources.lasting_state(by_name[each.pod], each.container)))
            group.create_task(self._write_index())
        return not on_hub and len(pods) >= size and len(started) == sum(len(sources.archived_names(p)) for p in pods)

    async def _allow_removal(self) -> None:
        for follower in self._followers.values():
            follower.wake.set()  # One that is polled reads once more.
        for follower in list(self._followers.values()):
            await follower.is_open.wait()
        self.may_remove.set()

    async def _copy(self, group: asyncio.TaskGroup, archived: ArchivedLog, state: Json) -> None:
        follower, uploader = self._followers[archived], self._readers.uploader
        last = await uploader.until_done(partial(self._archive.last_chunk, archived)) if self.is_taken_over else None
        if not (last and last.is_last):
            writer = ChunkWriter(self._archive, archived, uploader, last)
            self.writers.append(writer)
            group.create_task(writer.run(self._interval))
            writer.close(is_whole=await follower.run(writer, state))
        follower.is_open.set()

    async def _write_index(self) -> None:
        until_done = self._readers.uploader.until_done
        async with self._indexing:
            if self.is_taken_over and not self._indexed:
                self._indexed = await until_done(self._archive.index)
            logs = list(dict.fromkeys([*self._indexed, *self._followers]))
            if logs != self._indexed:
                await until_done(partial(self._archive.put_index, logs))
                self._indexed = logs
