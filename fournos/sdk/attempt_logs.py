"""The output of one attempt: which containers' logs are chosen, where each is to be had, and what is missing."""

import asyncio
import heapq
import pickle
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from tempfile import SpooledTemporaryFile
from typing import IO, TypeVar

from fournos.api import Attempt, Job, Role
from fournos.logs import sources
from fournos.logs.pod_log_source import PodLogSource, is_on_hub
from fournos.logs.sources import LoggedContainer
from fournos.logs.tails import Tail
from fournos.logs.timestamps import NEVER
from fournos.sdk.container_log import ContainerLog, Entry, Origins
from fournos.sdk.failure import CommandError
from fournos.sdk.pods import ServedLogSource, whereabouts
from hearth.kube.errors import Forbidden, KubeError, NotFound, Refused, TransientError
from hearth.objects import listing, timestamp
from hearth.redaction import clean_output, redact_text

T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 3
_SPOOLED_BYTES = 2**20
_MOST_NAMED = 20


@dataclass(frozen=True)
class Choice:
    worker: int | None = None
    container: str | None = None
    attempt: int | None = None
    tail: int | None = None
    follow: bool = False
    all_pods: bool = False
    since: datetime | None = None
    # A follower that has to wait for the next attempt first gets the last one's output.
    with_last: bool = False


@dataclass(frozen=True, slots=True)
class Line:
    """`raw` is as the program wrote it, with its line end. A notice is a line of Fournos's own."""

    raw: bytes
    source: str = ""
    notice: bool = False
    stamp: datetime = NEVER

    @property
    def time_prefix(self) -> str:
        """When its node took it, in UTC."""
        return "" if self.stamp == NEVER else f"{self.stamp.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ} "

    @property
    def text(self) -> str:
        return clean_output(self.raw.decode(errors="replace")).removesuffix("\n")


Emit = Callable[[Line], Awaitable[None]]


def notice(text: str) -> Line:
    return Line(f"{redact_text(text)}\n".encode(), notice=True)


class AttemptLog:
    """It remembers how far each container has been read, so its methods go on where another has stopped."""

    def __init__(
        self, job: Job, attempt: Attempt | None, log_source: PodLogSource | ServedLogSource, choice: Choice, emit: Emit
    ) -> None:
        self._log_source, self._choice, self._emit = log_source, choice, emit
        self._is_pipeline, self._where = is_on_hub(job), whereabouts(job, attempt)
        self._gang_size = job.workers_of(attempt) + 1 if choice.all_pods else 1
        self._member = Role.LAUNCHER if choice.worker is None else f"{Role.WORKER}-{choice.worker}"
        self._logs: dict[LoggedContainer, ContainerLog] = {}
        # The members of which only the kept end was shown, and those for whose end the hub had no room.
        self._only_ends: list[str] = []
        self._left_out: set[str] = set()
        self._last_problem = self._archive_problem = ""
        self.lines_read = 0
        # Whether the archive or the hub has any of the chosen logs.
        self.has_copy = False

    @property
    def was_found(self) -> bool:
        return bool(self._logs)

    async def follow(self) -> None:
        """Returns when the chosen containers of a gang have ended. A pipeline may always start another."""
        streams: dict[LoggedContainer, asyncio.Task[None]] = {}
        archived = await self._archived()
        try:
            for pause in _pauses():
                for source in await self._patiently(self._sources()) or ():
                    if source not in streams:
                        streams[source] = asyncio.create_task(self._follow(source, source in archived))
                        if self._is_pipeline:
                            await streams[source]
                if not self._is_pipeline and len(streams) >= self._gang_size:
                    break
                await asyncio.sleep(pause)
            await asyncio.gather(*streams.values())
        finally:
            for stream in streams.values():
                stream.cancel()
            await asyncio.gather(*streams.values(), return_exceptions=True)

    async def copy(self, *, ask_pods: bool = True) -> CommandError | None:
        """All that there is now. Returns why the pods did not give their part."""
        live: list[LoggedContainer] = []
        problem = None
        try:
            live = await self._sources() if ask_pods else []
        except KubeError as error:
            problem = error
        archived = await self._archived()
        kept = await self._kept([*self._logs, *live, *archived])
        self.has_copy = bool(archived or kept)
        # The fullest list gives the order.
        chosen = dict.fromkeys(
            each for found in sorted([archived, [*kept], live], key=len, reverse=True) for each in found
        )
        origins = {self._log(each): Origins(each in archived, each in live, kept.get(each)) for each in chosen}
        await (self._merge if self._choice.all_pods else self._concatenate)(origins)
        problem = problem or next((log.problem for log in origins if log.problem), None)
        return CommandError(f"{self._where}: {problem}") if problem else None

    async def name_missing_pods(self) -> None:
        """Or a merged log would pass for the whole gang's."""
        found = {source.member for source, log in self._logs.items() if log.was_read}
        if self._only_ends:
            await self._emit(notice(f"Of {_named(self._only_ends)}, these are the ends that the hub kept"))
        if left_out := sorted(self._left_out - found, key=lambda member: (len(member), member)):
            await self._emit(notice(f"The hub had no room to keep the logs of {_named(left_out)}"))
        if self._choice.all_pods and not self._is_pipeline:
            members = [Role.LAUNCHER, *(f"{Role.WORKER}-{index}" for index in range(self._gang_size - 1))]
            if missing := [each for each in members if each not in found and each not in self._left_out]:
                why = "not started, gone or out of reach, and the hub has kept no copy"
                await self._emit(notice(f"The logs of {_named(missing)} are missing: {why}"))

    async def _archived(self) -> list[LoggedContainer]:
        if not isinstance(self._log_source, ServedLogSource):
            return []
        try:
            listed = await self._log_source.archived()
        except KubeError as error:
            if self._archive_problem != str(error):
                self._archive_problem = str(error)
                await self._emit(notice(f"Lines may be missing: {error}"))
            return []
        named = (
            LoggedContainer(each.pod, each.container) for each in listed if each.is_default or self._choice.container
        )
        return [source for source in named if self._is_chosen(source)]

    async def _kept(self, known: list[LoggedContainer]) -> dict[LoggedContainer, Tail]:
        tails = []
        if isinstance(self._log_source, ServedLogSource):
            with suppress(KubeError):
                tails = await self._log_source.tails()
        chosen = {
            source: tail for tail in tails if self._is_chosen(source := LoggedContainer(tail.pod, tail.container))
        }
        if not self._is_pipeline:
            # One container of each pod: the one that is to be had elsewhere, or else the first that was kept.
            shown = {source.pod: source for source in reversed([*known, *chosen])}
            chosen = {source: tail for source, tail in chosen.items() if shown[source.pod] == source}
        self._left_out = {source.member for source, tail in chosen.items() if tail.left_out}
        return {source: tail for source, tail in chosen.items() if not tail.left_out}

    def _log(self, source: LoggedContainer) -> ContainerLog:
        if source not in self._logs:
            choice = self._choice
            self._logs[source] = ContainerLog(source, self._log_source, choice.since, choice.tail, self._announce_kept)
        return self._logs[source]

    async def _announce_kept(self, tail: Tail) -> None:
        if self._choice.all_pods:
            self._only_ends.append(LoggedContainer(tail.pod, tail.container).member)
        else:
            when = timestamp(tail.read_at)
            await self._emit(notice(f"{tail.pod} cannot be read; this is the end that the hub kept at {when}"))

    async def _sources(self) -> list[LoggedContainer]:
        choice = self._choice
        if self._is_pipeline:
            return sources.of_pipeline(await self._log_source.pods(), choice.container)
        pods = await self._log_source.pods(Role.LAUNCHER if choice.worker is None and not choice.all_pods else None)
        pods = [
            pod for pod in pods if self._is_chosen(LoggedContainer(pod["metadata"]["name"], choice.container or ""))
        ]
        names = {name for pod in pods for name in sources.container_names(pod)}
        if pods and choice.container and choice.container not in names and not choice.all_pods:
            pod = pods[0]["metadata"]["name"]
            raise CommandError(f"pod {pod} has no container {choice.container}; it has: {listing(names)}")
        return sources.of_gang(pods, choice.container)

    def _is_chosen(self, source: LoggedContainer) -> bool:
        is_chosen_pod = self._is_pipeline or self._choice.all_pods or source.member == self._member
        return is_chosen_pod and self._choice.container in (None, source.container)

    async def _follow(self, source: LoggedContainer, is_archived: bool) -> None:
        log = self._log(source)
        if is_archived:  # The last lines can only be counted together with the pod's.
            await self._concatenate({log: Origins(archive=True, pod=self._choice.tail is not None, is_followed=True)})

        async def has_ended() -> bool:
            try:
                async for entry in log.follow():
                    await self._show(source, entry)
            except Forbidden:
                raise
            except (NotFound, Refused):
                pass  # A kubelet that has just restarted does not know its pods yet.
            # A stream also ends when a proxy tires of it, so only the pod tells whether there is more.
            pods = await self._log_source.pods(name=source.pod)
            return not any("running" in sources.states(pod).get(source.container, {}) for pod in pods)

        for pause in _pauses():
            if await self._patiently(has_ended()):
                return
            await asyncio.sleep(pause)

    async def _patiently(self, work: Awaitable[T]) -> T | None:
        try:
            return await work
        except TransientError as error:
            if self._last_problem != str(error):
                self._last_problem = str(error)
                await self._emit(notice(f"{self._where}: {error}; trying again"))
        except NotFound:
            pass  # The job has been deleted, and its watch will tell.
        except KubeError as error:
            raise CommandError(f"{self._where}: {error}") from None
        return None

    async def _concatenate(self, origins: dict[ContainerLog, Origins]) -> None:
        for log, where in origins.items():
            async for entry in log.read(where):
                await self._show(log.source, entry)

    async def _merge(self, origins: dict[ContainerLog, Origins]) -> None:
        """By time. One pod is read after another, into files, so that a gang of any size needs one stream."""
        with ExitStack() as stack:
            spools = [stack.enter_context(SpooledTemporaryFile(_SPOOLED_BYTES)) for _ in origins]
            for (log, where), spool in zip(origins.items(), spools, strict=True):
                async for entry in log.read(where):
                    pickle.dump((log.source, entry), spool)
            for source, entry in heapq.merge(*map(_unspooled, spools), key=lambda line: line[1].stamp):
                await self._show(source, entry)

    async def _show(self, source: LoggedContainer, entry: Entry) -> None:
        name = f"{source.pod}/{source.container}" if self._is_pipeline else source.member
        if entry.is_gap:
            await self._emit(notice(f"Gap in the log of {name}: {entry.raw.decode(errors='replace')}"))
        else:
            await self._emit(Line(entry.raw, name, stamp=entry.stamp))
        self._last_problem = ""
        self.lines_read += 1


def _named(members: Sequence[str]) -> str:
    more = f" and {len(members) - _MOST_NAMED} more" if members[_MOST_NAMED:] else ""
    return ", ".join(members[:_MOST_NAMED]) + more


def _pauses() -> Iterator[float]:
    pause = 0.2
    while True:
        yield pause
        pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)


def _unspooled(spool: IO[bytes]) -> Iterator[tuple[LoggedContainer, Entry]]:
    spool.seek(0)
    with suppress(EOFError):
        while True:
            yield pickle.load(spool)
