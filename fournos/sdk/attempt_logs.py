"""The output of one attempt: from its pods while they answer, and then from what the hub has kept."""

import asyncio
import heapq
import pickle
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BytesIO
from tempfile import SpooledTemporaryFile
from typing import IO, TypeVar

from fournos.api import Attempt, Job, Role
from fournos.logs import sources
from fournos.logs.pod_log_source import PodLogSource, is_on_hub
from fournos.logs.sources import LoggedContainer
from fournos.logs.timestamps import NEVER, LogCursor, split_stamp
from fournos.sdk.failure import CommandError
from fournos.sdk.pods import ServedLogSource, whereabouts
from hearth.kube.errors import Forbidden, KubeError, NotFound, Refused, TransientError
from hearth.objects import listing, timestamp
from hearth.redaction import clean_output, redact_text

T = TypeVar("T")

_IDLE_SECONDS = 30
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
    # A follower that has to wait for the next attempt first gets the last one's output.
    with_last: bool = False


@dataclass(frozen=True, slots=True)
class Line:
    """`raw` is as the program wrote it, with its line end. A notice is a line of Fournos's own."""

    raw: bytes
    source: str = ""
    notice: bool = False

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
        self._gang_size = job.traits.workers + 1 if choice.all_pods else 1
        self._member = Role.LAUNCHER if choice.worker is None else f"{Role.WORKER}-{choice.worker}"
        self._positions: dict[LoggedContainer, LogCursor] = {}
        self._found_members: set[str] = set()
        self._last_problem = ""
        self.lines_read = 0

    @property
    def was_found(self) -> bool:
        return bool(self._positions)

    async def follow(self) -> None:
        """Returns when the chosen containers of a gang have ended. A pipeline may always start another."""
        streams: dict[LoggedContainer, asyncio.Task[None]] = {}
        try:
            for pause in _pauses():
                for source in await self._patiently(self._sources()) or ():
                    if source not in streams:
                        streams[source] = asyncio.create_task(self._follow(source))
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

    async def copy_from_pods(self) -> CommandError | None:
        """What they hold now. Returns why some of that is missing."""
        try:
            found = await self._sources()
        except KubeError as error:
            return CommandError(f"{self._where}: {error}")
        problems: list[CommandError] = []
        await (self._merge if self._choice.all_pods else self._concatenate)(found, problems)
        return next(iter(problems), None)

    async def copy_from_hub(self) -> bool:
        """What the hub has kept and the pods have not given. Returns whether it has kept any of the chosen logs."""
        kept = []
        if isinstance(self._log_source, ServedLogSource):
            with suppress(KubeError):
                kept = await self._log_source.tails()
        chosen = {source: tail for tail in kept if self._is_chosen(source := LoggedContainer(tail.pod, tail.container))}
        if not self._is_pipeline:
            # One container of each pod: the one that has been read, or else the first that was kept.
            shown = {source.pod: source for source in reversed([*self._positions, *chosen])}
            chosen = {source: tail for source, tail in chosen.items() if shown[source.pod] == source}
        for source, tail in chosen.items():
            self._found_members.add(source.member)
            position = self._positions.setdefault(source, LogCursor())
            is_new, lines = position.unread(), map(split_stamp, BytesIO(tail.text.encode()))
            unread = [(stamp, raw) for stamp, raw in lines if is_new(stamp)]
            if self._choice.tail is not None and not position.lines:
                unread = unread[max(len(unread) - self._choice.tail, 0) :]
            if unread:
                when = timestamp(tail.read_at)
                await self._emit(notice(f"{source.pod} cannot be read; this is the end that the hub kept at {when}"))
            for stamp, raw in unread:
                await self._show(source, stamp, raw)
        return bool(chosen)

    async def name_missing_pods(self) -> None:
        """Or a merged log would pass for the whole gang's."""
        if self._choice.all_pods and not self._is_pipeline:
            members = [Role.LAUNCHER, *(f"{Role.WORKER}-{index}" for index in range(self._gang_size - 1))]
            if missing := [each for each in members if each not in self._found_members]:
                more = f" and {len(missing) - _MOST_NAMED} more" if missing[_MOST_NAMED:] else ""
                why = "not started, gone or out of reach, and the hub has kept no copy"
                await self._emit(notice(f"The logs of {', '.join(missing[:_MOST_NAMED])}{more} are missing: {why}"))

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

    async def _follow(self, source: LoggedContainer) -> None:
        async def has_ended() -> bool:
            try:
                async for stamp, raw in self._read(source, follow=True):
                    await self._show(source, stamp, raw)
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

    async def _concatenate(self, found: list[LoggedContainer], problems: list[CommandError]) -> None:
        for source in found:
            with self._noting(problems):
                await self._copy(source)

    async def _copy(self, source: LoggedContainer) -> None:
        """The hub drops a reader that pauses for long, as a pager does."""
        while True:
            lines_before = self.lines_read
            try:
                async for stamp, raw in self._read(source):
                    await self._show(source, stamp, raw)
                return
            except TransientError:
                if self.lines_read == lines_before:
                    raise

    async def _merge(self, found: list[LoggedContainer], problems: list[CommandError]) -> None:
        """By time. One pod is read after another, into files, so that a gang of any size needs one stream."""
        with ExitStack() as stack:
            spools = [stack.enter_context(SpooledTemporaryFile(_SPOOLED_BYTES)) for _ in found]
            for source, spool in zip(found, spools, strict=True):
                with self._noting(problems):
                    async for stamp, raw in self._read(source):
                        pickle.dump((source, stamp, raw), spool)
            for source, stamp, raw in heapq.merge(*map(_unspooled, spools), key=lambda line: line[1]):
                await self._show(source, stamp, raw)

    @contextmanager
    def _noting(self, problems: list[CommandError]) -> Iterator[None]:
        try:
            yield
        except KubeError as error:
            problems.append(CommandError(f"{self._where}: {error}"))

    async def _read(self, source: LoggedContainer, follow: bool = False) -> AsyncIterator[tuple[datetime, bytes]]:
        position = self._positions.setdefault(source, LogCursor())
        options = {"container": source.container, "timestamps": "true", "follow": "true" * follow}
        if position.stamp != NEVER:
            options["sinceTime"] = timestamp(position.stamp.astimezone(UTC))
        elif self._choice.tail is not None:
            options["tailLines"] = str(self._choice.tail)
        is_new = position.unread()
        async with aclosing(self._log_source.lines(source.pod, options, None if follow else _IDLE_SECONDS)) as lines:
            async for line in lines:
                stamp, raw = split_stamp(line)
                if is_new(stamp):
                    yield stamp, raw
        self._found_members.add(source.member)  # Also a pod that has printed nothing.

    async def _show(self, source: LoggedContainer, stamp: datetime, raw: bytes) -> None:
        await self._emit(Line(raw, f"{source.pod}/{source.container}" if self._is_pipeline else source.member))
        self._positions[source].advance(stamp)
        self._found_members.add(source.member)
        self._last_problem = ""
        self.lines_read += 1


def _pauses() -> Iterator[float]:
    pause = 0.2
    while True:
        yield pause
        pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)


def _unspooled(spool: IO[bytes]) -> Iterator[tuple[LoggedContainer, datetime, bytes]]:
    spool.seek(0)
    with suppress(EOFError):
        while True:
            yield pickle.load(spool)
