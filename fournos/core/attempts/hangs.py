"""A program that has stopped making progress: it is shown as Stalled, and ended if its owner has set a timeout."""

from dataclasses import replace
from datetime import timedelta

from fournos.api import STALLED, Cause, Run
from fournos.core.observation import Failure
from fournos.core.snapshot import Decision, Snapshot
from hearth.objects import Event, timestamp

# An older look at the logs stops nothing: the program may have gone on since.
CONFIRMED_FOR = timedelta(seconds=30)


def allowed_silence(run: Run, has_progressed: bool) -> timedelta | None:
    if run.hang_timeout_seconds is None:
        return None
    return timedelta(seconds=run.hang_timeout_seconds + (0 if has_progressed else run.startup_timeout_seconds))


def hung(s: Snapshot) -> Failure | None:
    run, silence, last = s.traits.pods, s.observation.silence, s.observation.last_progress_at
    if not (run and silence and (allowed := allowed_silence(run, last is not None))):
        return None
    if silence.length < allowed or s.now - silence.confirmed_at > CONFIRMED_FOR:
        return None
    limits = f"hangTimeoutSeconds is {run.hang_timeout_seconds}"
    if last is None:
        limits += f", and startupTimeoutSeconds adds {run.startup_timeout_seconds} until the first"
    message = f"The job hung: {_no_line(s)} for {allowed.total_seconds():.0f} s ({limits})"
    # One that never got anywhere has failed quickly, however long it was given.
    return Failure(
        Cause.HUNG, message, last_progress_at=last or s.attempt.started_at, confirm_after=silence.confirmed_at
    )


def with_stall(s: Snapshot, decision: Decision) -> Decision:
    """Sets or clears the condition in the decision for an attempt that goes on, and leads the message with it."""
    seen, status, limit = s.observation, decision.status, s.timeouts.stalled
    stalled, events = status.condition(STALLED), decision.events
    if stalled is None:
        if seen.silence is None or seen.silence.length < limit:
            return decision
        since = seen.last_progress_at or seen.silence.confirmed_at - seen.silence.length
        message = f"{_no_line(s)} since {timestamp(since)}"
        status = status.with_condition(STALLED, True, "NoProgress", message, s.now)
        events += (Event(STALLED, f"Stalled: {message}", warning=True),)
    # A new leader knows of no silence yet, so only progress clears it.
    elif seen.silence is None and seen.last_progress_at and s.now - seen.last_progress_at < limit:
        events += (Event("Progressing", "The job makes progress again"),)
        return replace(decision, status=status.without_condition(STALLED), events=events)
    else:
        message = stalled.message
    return replace(decision, status=replace(status, message=f"Stalled: {message}. {status.message}"), events=events)


def _no_line(s: Snapshot) -> str:
    has_pattern = s.traits.pods and s.traits.pods.progress_pattern
    return "no pod has printed a line" + (" that matches progressPattern" if has_pattern else "")
