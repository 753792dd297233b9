"""`spec.schedule`: the job runs nothing itself, and starts a copy of itself, a run, at each of its times.

A run's name is committed first, the run is created next, and the name is cleared last. The run waits for that last
step, so it cannot have ended and been deleted while a new leader would still create it.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from fournos.api import RECURRING_PARENT_LABEL, SWEEP_LABEL, WORKLOAD_ADMITTED, Job, JobStatus, Phase, cron
from fournos.core.attempts import ending
from fournos.core.effects import CreateRun, ResetTrigger
from fournos.core.queueing import validation
from fournos.core.snapshot import Decision, Snapshot
from fournos.core.timing import suspension
from hearth.objects import Event, Json, shorten, timestamp

# After an outage up to this long, every missed time gets its run. After a longer one, only the latest does.
CATCH_UP = timedelta(minutes=5)
# While this many of its runs wait or run, a schedule skips its times.
MAX_OPEN_RUNS = 10
_RECOUNT = timedelta(minutes=1)
_NOT_INHERITED = ("schedule", "suspend", "shutdown", "retry")


def follow(s: Snapshot) -> Decision:
    if s.is_called_off or s.spec.suspend:
        s = s.with_status(_idle(s.status))
        return ending.stopped(s, s.status) if s.is_called_off else suspension.hold(s)
    s = s.with_status(s.status.without_condition(WORKLOAD_ADMITTED))  # A suspension has set it.
    if problem := validation.of_spec(s.job, s.fleet.queue):
        # A bad edit only pauses a schedule that was sound.
        if s.status.phase is None:
            return ending.fail(s, s.status, problem.message)
        message = f"It starts no runs. {problem.message}"[: ending.MAX_MESSAGE]
        events = () if message == s.status.message else (Event("SchedulePaused", message, warning=True),)
        return Decision(replace(_idle(s.status), phase=Phase.RECURRING, message=message), events=events)
    if s.status.starting_run:
        return _create_run(s, s.status.starting_run)
    due = _next_time(s)
    if s.open_runs >= MAX_OPEN_RUNS and not s.job.triggered:
        return _skip(s, due)
    if due <= s.now:
        return _catch_up(s, due)
    if not s.job.triggered:
        return Decision(_waiting(s, due), requeue_at=due)
    # A run is named after its second, so two cannot share one.
    if (last := s.status.last_scheduled_time) and s.stamp <= last:
        return Decision(_waiting(s, due), requeue_at=last + timedelta(seconds=1))
    return _begin_run(s, s.stamp)


def open_runs(parent: Job, jobs: Iterable[Job]) -> int:
    own = parent.meta.namespace, shorten(parent.meta.name)
    runs = (job for job in jobs if (job.meta.namespace, job.meta.labels.get(RECURRING_PARENT_LABEL)) == own)
    return sum(not run.status.ended for run in runs)


def run_name(parent: str, time: datetime) -> str:
    """It fits into a label."""
    return f"{shorten(parent, 47)}-{time:%Y%m%d-%H%M%S}"


def run_manifest(parent: Job, spec: Json, name: str) -> Json:
    """`spec` is the parent's, as it is stored. A run has no owner: deleting a schedule stops nothing that runs."""
    labels = {RECURRING_PARENT_LABEL: shorten(parent.meta.name)}
    if sweep := parent.meta.labels.get(SWEEP_LABEL):
        labels[SWEEP_LABEL] = sweep  # Or maxRunning would bound nothing.
    return {
        "metadata": {"name": name, "namespace": parent.meta.namespace, "labels": labels},
        "spec": {field: value for field, value in spec.items() if field not in _NOT_INHERITED},
    }


def _next_time(s: Snapshot) -> datetime:
    schedule, status = s.spec.schedule, s.status
    if status.next_scheduled_time and status.next_scheduled_time <= s.now:
        return cron.first_from(schedule, status.next_scheduled_time)
    if status.observed_generation is None:
        # It is new, or another operator's.
        return cron.first_after(schedule, status.last_scheduled_time or s.job.meta.created)
    # An edit or a resumption starts nothing for times that have passed.
    return cron.first_after(schedule, max(s.now, status.last_scheduled_time or s.now))


def _skip(s: Snapshot, due: datetime) -> Decision:
    why, events = f"{s.open_runs} of its runs have not ended, and the limit is {MAX_OPEN_RUNS}", []
    if due <= s.now:
        events.append(Event("RunSkipped", f"No run was started for {timestamp(due)}: {why}", warning=True))
        due = cron.first_after(s.spec.schedule, s.now)
    status = replace(_waiting(s, due), message=f"It starts no runs for now: {why}")
    return Decision(status, events=tuple(events), requeue_at=min(due, s.now + _RECOUNT))


def _catch_up(s: Snapshot, due: datetime) -> Decision:
    latest = cron.last_until(s.spec.schedule, s.now)
    if latest == due or s.now - due <= CATCH_UP:
        return _begin_run(s, due)
    message = f"No run was started for its times from {timestamp(due)} on; one starts now, for {timestamp(latest)}"
    return replace(_begin_run(s, latest), events=(Event("MissedRuns", message, warning=True),))


def _begin_run(s: Snapshot, time: datetime) -> Decision:
    s = s.with_status(replace(s.status, last_scheduled_time=time, starting_run=run_name(s.job.meta.name, time)))
    return Decision(_waiting(s, cron.first_after(s.spec.schedule, time)))


def _create_run(s: Snapshot, name: str) -> Decision:
    """A trigger that arrives meanwhile is answered by this run, which has not begun."""
    reset = (ResetTrigger(),) if s.job.triggered else ()
    effects = reset if s.run_exists else (*reset, CreateRun(name))
    if not effects:
        return Decision(replace(s.status, starting_run=None), events=(Event("RunCreated", f"Created the job {name}"),))
    refusal = s.write_error and f"The hub refuses its run {name}: {s.write_error}"[: ending.MAX_MESSAGE]
    return Decision(replace(s.status, message=refusal or s.status.message), effects, requeue_at=s.now)


def _waiting(s: Snapshot, due: datetime) -> JobStatus:
    message = f"Recurring on the schedule {s.spec.schedule}; the next run is at {timestamp(due)}"
    return replace(s.status, phase=Phase.RECURRING, next_scheduled_time=due, message=message)


def _idle(status: JobStatus) -> JobStatus:
    return replace(status, next_scheduled_time=None, starting_run=None)
