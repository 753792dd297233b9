"""The waiting jobs in groups of equals, so that planning takes no longer when a sweep is a thousand times as large."""

from bisect import bisect_left, insort
from collections.abc import Hashable
from dataclasses import replace
from operator import attrgetter

from fournos.core.scheduling.nominations import MOST_AT_ONCE, PendingJob
from hearth.objects import Key

_RANK = attrgetter("rank")


class PendingJobs:
    def __init__(self) -> None:
        self._jobs: dict[Key, PendingJob] = {}
        # Each in the queue's order.
        self._groups: dict[Hashable, list[PendingJob]] = {}

    def get(self, key: Key) -> PendingJob | None:
        return self._jobs.get(key)

    def all(self) -> tuple[PendingJob, ...]:
        return tuple(self._jobs.values())

    def heads(self) -> list[PendingJob]:
        """All that one round of planning can reach. If one of them does not fit, nor do its equals behind it."""
        return [each for group in self._groups.values() for each in group[:MOST_AT_ONCE]]

    def put(self, key: Key, job: PendingJob | None) -> None:
        if old := self._jobs.pop(key, None):
            group = self._groups[_likeness(old)]
            del group[bisect_left(group, old.rank, key=_RANK)]
            if not group:
                del self._groups[_likeness(old)]
        if job:
            group = self._groups.setdefault(_likeness(job), [])
            # Equals share one copy of their pods.
            job = self._jobs[key] = replace(job, candidates=group[0].candidates) if group else job
            insort(group, job, key=_RANK)


def _likeness(job: PendingJob) -> Hashable:
    return job.namespace, job.rank.negated_priority, job.candidates, job.takes_cluster, job.nodes_reserved_on
