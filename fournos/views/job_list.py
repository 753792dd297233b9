"""The queue as a list that can be filtered and paged. Only the jobs on the page are made into rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from math import ceil
from typing import Any

from fournos.api import Job, JobSpec, JobStatus, Phase
from fournos.core.scheduling.capacity import Rank
from fournos.views.queue import is_waiting
from hearth.objects import Unreadable

PAGE_SIZE = 50


class Group(StrEnum):
    """In the order of the list."""

    RUNNING = "running"
    WAITING = "waiting"
    # Suspended, or not yet due.
    HELD = "held"
    FAILED = "failed"
    FINISHED = "finished"


_ENDS = {Phase.FAILED: Group.FAILED, Phase.SUCCEEDED: Group.FINISHED, Phase.STOPPED: Group.FINISHED}
_PLACES = {Group.RUNNING: 0, Group.WAITING: 1, Group.HELD: 2}


def group_of(job: Job) -> Group:
    if job.awaits_retry:
        return Group.WAITING
    if job.status.phase and job.status.ended:
        return _ENDS[job.status.phase]
    if job.status.holds_quota:
        return Group.RUNNING
    return Group.WAITING if is_waiting(job) else Group.HELD


@dataclass(frozen=True, slots=True)
class Entry:
    """What filtering and sorting need of a job, worked out once for each change to it."""

    job: Job | Unreadable
    group: Group
    owner: str
    clusters: tuple[str | None, ...]
    text: str
    order: tuple[Any, ...]

    @classmethod
    def of(cls, stored: Job | Unreadable, priority: int = 0) -> "Entry":
        """Waiting jobs are in Kueue's order, and all others the newest first."""
        job = stored if isinstance(stored, Job) else Job(stored.meta, JobSpec(), JobStatus(phase=Phase.FAILED))
        meta, spec, status, group = job.meta, job.spec, job.shown_status, group_of(job)
        words = (meta.name, spec.display_name, spec.owner, status.phase, status.message, *job.traits.gpu_types)
        order: tuple[Any, ...]
        if group is Group.WAITING:
            order = _PLACES[group], *Rank.of(job, priority)
        else:
            order = _PLACES.get(group, 3), -(status.completion_time or meta.created).timestamp(), meta.name
        text = " ".join(filter(None, words)).casefold()
        return cls(stored, group, spec.owner, (status.cluster, spec.cluster), text, order)


@dataclass(frozen=True)
class Filter:
    """An empty field lets every job pass."""

    words: str = ""
    namespace: str = ""
    owner: str = ""
    cluster: str = ""

    def select(self, entries: Iterable[Entry]) -> list[Entry]:
        found = [
            each
            for each in entries
            if self.namespace in ("", each.job.meta.namespace)
            and self.owner in ("", each.owner)
            and (not self.cluster or self.cluster in each.clusters)
        ]
        for word in set(self.words.casefold().split()):
            found = [each for each in found if word in each.text]
        return found


@dataclass(frozen=True)
class Page:
    entries: list[Entry]
    number: int
    last: int
    total: int

    @classmethod
    def of(cls, entries: Iterable[Entry], group: Group | None, number: int = 1, size: int = PAGE_SIZE) -> "Page":
        """A number past the end gives the last page: the list may have shrunk."""
        chosen = sorted((each for each in entries if group in (None, each.group)), key=lambda each: each.order)
        last = max(1, ceil(len(chosen) / size))
        number = min(max(1, number), last)
        return cls(chosen[(number - 1) * size : number * size], number, last, len(chosen))


def group_counts(entries: Iterable[Entry]) -> dict[Group, int]:
    return dict.fromkeys(Group, 0) | Counter(each.group for each in entries)
