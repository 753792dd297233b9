"""Knows when the last job of each sweep ended, and then wakes the others so that their TTL starts."""

from collections.abc import Callable
from datetime import datetime

from fournos.api import Job
from fournos.core.timing import ttl
from hearth.kube.informer_group import InformerGroup
from hearth.objects import Key


class SweepEnds:
    def __init__(self, jobs: InformerGroup[Job], wake: Callable[[Key], None]) -> None:
        self._jobs, self._wake = jobs, wake
        self._sweep_of: dict[Key, Key] = {}
        # For each sweep, when each of its jobs ended. None for one that has not.
        self._ends: dict[Key, dict[Key, datetime | None]] = {}

    def start(self) -> None:
        self._jobs.on_change(self._job_changed, replay=True)

    def ended_at(self, job: Job) -> datetime | None:
        sweep = self._sweep_of.get(job.meta.key)
        return self._last_end(sweep) if sweep and job.status.ended else None

    def _last_end(self, sweep: Key) -> datetime | None:
        ends = self._ends[sweep].values()
        return max(filter(None, ends)) if all(ends) else None

    def _job_changed(self, key: Key, _: Job | None, job: Job | None) -> None:
        old_sweep = self._sweep_of.pop(key, None)
        was_open = old_sweep and self._ends[old_sweep].pop(key) is None
        # A job that cannot be read may be running.
        found = job or self._jobs.unreadable.get(key)
        if found and (sweep := ttl.sweep_of(found.meta)) and not (job and job.spec.schedule):
            self._sweep_of[key] = sweep
            self._ends.setdefault(sweep, {})[key] = ttl.ended_at(job) if job and job.has_ended else None
        if old_sweep and not self._ends[old_sweep]:
            del self._ends[old_sweep]
        elif old_sweep and was_open and self._last_end(old_sweep):
            for member in self._ends[old_sweep]:
                self._wake(member)
