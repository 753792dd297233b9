"""`spec.retry`: a job that has ended queues again as a new one would, and keeps its history.

Its last attempt stays in the status, so the next one waits for that attempt's fence as after any restart.
"""

from dataclasses import replace

from fournos.api import RESOLVED, WORKLOAD_ADMITTED, Attempt, JobStatus, Phase, Retry
from fournos.core.failover import fence, redirect
from fournos.core.queueing import edits
from fournos.core.snapshot import Decision, Snapshot
from hearth.objects import Event

HISTORY = 10
MAX_MESSAGE = 1024


def begin(s: Snapshot) -> Decision | None:
    """For a job that has ended, and of which nothing is left."""
    old = s.status
    if not (s.job.awaits_retry and old.phase) or s.job.meta.deleting:
        return None
    launched = [each for each in old.attempts if each.launched_at]
    headline = old.message.partition("\n")[0][:MAX_MESSAGE]
    retry = Retry(s.stamp, launched[-1].number if launched else 0, old.phase, headline, old.completion_time)
    message = f"Running it again; it had ended as {old.phase}"
    # All that is not named here starts afresh.
    status = JobStatus(
        phase=Phase.PENDING,
        message=message,
        observed_retry=s.spec.retry,
        retries=(*(old.retries or ()), retry)[-HISTORY:],
        queued_at=s.stamp,
        attempt=_last_attempt(s),
        past_attempts=old.past_attempts,
        redirects=redirect.settle(old, undone=True).redirects,
        redirect_count=old.redirect_count,
        redirects_undone=old.redirect_count or None,
        last_scheduled_time=old.last_scheduled_time,
        notified=old.notified,
        conditions=tuple(each for each in old.conditions if each.type == RESOLVED and each.status == "True"),
    )
    status = status.with_condition(WORKLOAD_ADMITTED, False, edits.RETRIED, message, s.now)
    return Decision(status, events=(Event(edits.RETRIED, message),))


def _last_attempt(s: Snapshot) -> Attempt | None:
    """One that launched nothing is no part of the history, and the next takes its number."""
    last = s.status.attempt
    if not (last and last.launched_at):
        return None
    return replace(last, fence=fence.at_retry(s), restart_at=None, resumed_at=s.stamp)
