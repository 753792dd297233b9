"""Keeps count of each sweep's jobs, and wakes only those whose turn has come."""

from collections.abc import Callable

from fournos.api import SWEEP_LABEL, Job
from fournos.core.timing import sweeps
from fournos.core.timing.sweeps import SweepMember
from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kube.informer_group import InformerGroup
from hearth.objects import Key


class SweepTurns:
    """A sweep's key is its namespace and name."""

    def __init__(self, jobs: InformerGroup[Job], wake: Callable[[Key], None], metrics: ControllerMetrics) -> None:
        self._jobs, self._wake = jobs, wake
        self._sweep_of: dict[Key, Key] = {}
        self._members: dict[Key, dict[str, SweepMember]] = {}
        self._called: dict[Key, set[str]] = {}
        # Not in the handler itself, which may have heard of only half a list.
        self.controller = Controller("turns", self._call_next, metrics)

    def start(self) -> None:
        self._jobs.on_change(self._job_changed, replay=True)

    def is_called(self, job: Job) -> bool:
        sweep = self._sweep_of.get(job.meta.key)
        return sweep is not None and job.meta.name in self._called.get(sweep, ())

    def _job_changed(self, key: Key, _: Job | None, job: Job | None) -> None:
        old_sweep, (sweep, member) = self._sweep_of.pop(key, None), self._standing(key, job)
        old = self._members[old_sweep].pop(key.name) if old_sweep else None
        if sweep and member:
            self._sweep_of[key] = sweep
            self._members.setdefault(sweep, {})[key.name] = member
        if (old_sweep, old) != (sweep, member):
            for each in filter(None, (old_sweep, sweep)):
                self.controller.queue.add(each)

    def _standing(self, key: Key, job: Job | None) -> tuple[Key, SweepMember] | tuple[None, None]:
        if job:
            meta, member = job.meta, sweeps.member_of(job) if SWEEP_LABEL in job.meta.labels else None
        elif unreadable := self._jobs.unreadable.get(key):
            meta, member = unreadable.meta, SweepMember(key.name, unreadable.meta.created)  # It may be running.
        else:
            return None, None
        name = meta.labels.get(SWEEP_LABEL)
        return (Key(key.namespace, name), member) if name and member else (None, None)

    async def _call_next(self, sweep: Key) -> None:
        before = self._called.pop(sweep, set())
        if not (members := self._members.get(sweep)):
            self._members.pop(sweep, None)
            return
        self._called[sweep] = sweeps.call(members.values(), before)
        for name in self._called[sweep] - before:
            self._wake(Key(sweep.namespace, name))
