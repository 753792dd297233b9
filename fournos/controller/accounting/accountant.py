"""Books ended attempts in their team's ledger, many in one write. Until then, a job keeps its finalizer."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import structlog

from fournos.api import FINALIZER, Job
from fournos.controller.accounting.gpu_seconds import GpuSeconds
from fournos.controller.caches import JobCaches
from fournos.core.accounting.ledger import LEDGER_LABEL, Charge, Ledger, charges, ledger_name
from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kube.errors import KubeError, NotFound, Refused
from hearth.kube.resources import CONFIG_MAPS
from hearth.kueue import MANAGED_BY_LABEL, MANAGER
from hearth.objects import Key
from hearth.teams import Team

log = structlog.get_logger()

GATHER_SECONDS = 1
# No job waits longer for a ledger that cannot be written.
PATIENCE = timedelta(minutes=5)
# Of the attempts that wait for such a ledger, the latest are remembered.
MAX_UNBOOKED = 10_000


@dataclass(slots=True)
class Backlog:
    unbooked: dict[str, tuple[Key, Charge]] = field(default_factory=dict)
    failing_since: datetime | None = None
    holds_jobs: bool = True


class Accountant:
    def __init__(
        self,
        caches: JobCaches,
        namespace: str | None,
        team_of: Callable[[str], Team | None],
        counter: GpuSeconds,
        clock: Callable[[], datetime],
        wake: Callable[[Key], None],
        metrics: ControllerMetrics,
    ) -> None:
        self._jobs, self._hub, self._namespace = caches.jobs, caches.jobs.client, namespace
        self._team_of, self._counter, self._clock, self._wake = team_of, counter, clock, wake
        self._running: dict[Key, Charge] = {}
        self._backlogs: defaultdict[Team, Backlog] = defaultdict(Backlog)
        self.controller: Controller[Team] = Controller("usage", self._reconcile, metrics)

    def start(self) -> None:
        """Before the first pass over any job."""
        self._jobs.on_change(self._job_changed, replay=True)

    def awaits_booking(self, job: Job) -> bool:
        """Whether GPU time would go uncounted if the job were deleted now and we crashed."""
        team = self._team_of(job.meta.namespace)
        if team is None or not (backlog := self._backlogs[team]).holds_jobs:
            return False
        return job.meta.key in self._running or any(each.uid in backlog.unbooked for each in job.status.attempts)

    def _job_changed(self, key: Key, old: Job | None, new: Job | None) -> None:
        team = self._team_of(key.namespace)
        if team is None or (new is None and self._jobs.exists(key)):
            return  # A job that cannot be read goes on as it was.
        current = {each.attempt_uid: each for each in charges(new)} if new else {}
        if was_running := self._running.pop(key, None):
            self._counter.add(team, was_running, -1)
            # It is missing if somebody took the finalizer off and deleted the job.
            current.setdefault(was_running.attempt_uid, replace(was_running, end=self._clock().replace(microsecond=0)))
        known = {each.uid for each in old.status.attempts if each.finished_at} if old else set()
        for uid, charge in current.items():
            if charge.end is None:
                self._running[key] = charge
                self._counter.add(team, charge, 1)
            elif uid not in known:
                self._backlogs[team].unbooked[uid] = key, charge
                self.controller.queue.add_after(team, GATHER_SECONDS)

    async def _reconcile(self, team: Team) -> None:
        backlog = self._backlogs[team]
        try:
            booked = await self._book(team, backlog)
        except (Refused, NotFound, ValueError) as error:
            # Asking again would not help. The next attempt that ends does it.
            self._stop_holding(team, str(error) if isinstance(error, KubeError) else "its content cannot be read")
            return
        except KubeError as error:
            backlog.failing_since = backlog.failing_since or self._clock()
            if self._clock() - backlog.failing_since >= PATIENCE:
                self._stop_holding(team, str(error))
            raise
        backlog.failing_since, backlog.holds_jobs = None, True
        for uid in booked:
            self._release(backlog.unbooked.pop(uid)[0])
        if backlog.unbooked:
            self.controller.queue.add_after(team, GATHER_SECONDS)

    async def _book(self, team: Team, backlog: Backlog) -> list[str]:
        """Reads first and writes under that version, so neither a lost answer nor another leader makes a double."""
        name = ledger_name(team)
        stored = await self._hub.find(CONFIG_MAPS, name, self._namespace)
        batch, old = {uid: charge for uid, (_, charge) in backlog.unbooked.items()}, Ledger.of(stored)
        if (new := old.book(batch.values(), self._clock())) is old:
            return list(batch)
        if stored:
            patch = {"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}, "data": new.to_data()}
            await self._hub.patch(CONFIG_MAPS, name, self._namespace, patch)
        else:
            labels = {MANAGED_BY_LABEL: MANAGER, LEDGER_LABEL: team.name}
            metadata = {"name": name, "namespace": self._namespace, "labels": labels}
            await self._hub.create(CONFIG_MAPS, {"metadata": metadata, "data": new.to_data()})
        return list(batch)

    def _stop_holding(self, team: Team, why: str) -> None:
        backlog = self._backlogs[team]
        if backlog.holds_jobs:
            log.warning("GPU-hours are not being stored", config_map=ledger_name(team), error=why)
            backlog.holds_jobs = False
            for key, _ in backlog.unbooked.values():
                self._release(key)
        backlog.unbooked = dict(list(backlog.unbooked.items())[-MAX_UNBOOKED:])

    def _release(self, key: Key) -> None:
        if (job := self._jobs.get(key)) and FINALIZER in job.meta.finalizers:
            self._wake(key)
