"""Watches the jobs that ask for notifications. Each is put in the outbox first, and then marked in the jobs' status."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from fournos.api import JOBS, Job, Notify
from fournos.core import notifications
from fournos.core.notifications import Notification
from fournos.core.timing.ttl import sweep_of
from fournos.notifications.outbox import Outbox
from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kube.errors import NotFound
from hearth.kube.events import Recorder
from hearth.kube.informer_group import InformerGroup
from hearth.objects import Event, Key
from hearth.teams import Team

# One fault often reaches many jobs of a sweep, but not in the same instant.
GATHER_SECONDS = 2


class Subject(NamedTuple):
    """A job, or a sweep."""

    key: Key
    is_sweep: bool


class Notifier:
    def __init__(
        self,
        jobs: InformerGroup[Job],
        team_of: Callable[[str], Team | None],
        outbox: Outbox,
        recorder: Recorder,
        clock: Callable[[], datetime],
        metrics: ControllerMetrics,
    ) -> None:
        self._jobs, self._team_of, self._outbox, self._recorder, self._clock = jobs, team_of, outbox, recorder, clock
        self._members: dict[Subject, dict[Key, Job]] = {}
        self._paused_until: dict[tuple[Subject, Notify], datetime] = {}
        # What is in the outbox already, and not yet in each job's status.
        self._unmarked: dict[Subject, dict[Key, dict[str, str]]] = {}
        self._controller: Controller[Subject] = Controller("notifications", self._reconcile, metrics, workers=4)

    async def run(self) -> None:
        self._jobs.on_change(self._job_changed, replay=True)
        await asyncio.gather(self._controller.run(), self._outbox.run())

    def _job_changed(self, key: Key, old: Job | None, new: Job | None) -> None:
        if old and old.spec.notify:
            self._members[_subject(old)].pop(key)
        if new and new.spec.notify:
            self._members.setdefault(_subject(new), {})[key] = new
        for subject in {_subject(each) for each in (old, new) if each and each.spec.notify}:
            self._controller.queue.add_after(subject, GATHER_SECONDS * subject.is_sweep)
            if not self._members[subject]:
                del self._members[subject]

    async def _reconcile(self, subject: Subject) -> float | None:
        await self._mark(subject)
        jobs, now = list(self._members.get(subject, {}).values()), self._clock()
        if not (jobs and subject.is_sweep):
            for each in notifications.of_job(jobs[0]) if jobs else ():
                await self._announce(subject, each)
            return None
        self._paused_until = {key: until for key, until in self._paused_until.items() if until > now}
        waits = []
        for each in notifications.of_sweep(subject.key, jobs):
            is_end = each.kind is Notify.END
            due = notifications.whole_at(jobs) if is_end else self._paused_until.get((subject, each.kind))
            if due and due > now:
                waits.append((due - now).total_seconds())
            else:
                await self._announce(subject, each)
                self._paused_until[subject, each.kind] = now + notifications.SWEEP_PAUSE
        return min(waits, default=None)

    async def _announce(self, subject: Subject, notification: Notification) -> None:
        first = next(iter(notification.marks))
        team, job = self._team_of(first.namespace), self._jobs.get(first)
        if team and not await self._outbox.add(team.name, notification) and job:
            message = f"{notification.title}. Nobody was told, because team {team.name} has no address"
            self._recorder.emit(JOBS, job.meta, Event("NotNotified", message, warning=True))
        self._unmarked[subject] = dict(notification.marks)
        await self._mark(subject)

    async def _mark(self, subject: Subject) -> None:
        """Nothing more is said of it until this is done, or each failed write would bring the same news again."""
        for key, marks in list(self._unmarked.get(subject, {}).items()):
            with suppress(NotFound):
                await self._jobs.patch(key, {"status": {"notified": marks}}, subresource="status")
            del self._unmarked[subject][key]
        self._unmarked.pop(subject, None)


def _subject(job: Job) -> Subject:
    sweep = None if job.spec.schedule else sweep_of(job.meta)
    return Subject(sweep or job.meta.key, is_sweep=sweep is not None)
