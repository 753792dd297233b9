"""What is still decided for a job on which a policy has raised: it ends, stops, yields and is deleted as ever."""

from dataclasses import replace

from fournos.api import Cause, NextAction, Phase
from fournos.core.attempts import ending, launch
from fournos.core.observation import State
from fournos.core.queueing import edits
from fournos.core.snapshot import Decision, Snapshot
from fournos.core.timing import suspension

MESSAGE = "Fournos has met an internal error with this job; see the daemon's log"


def decide(s: Snapshot) -> Decision:
    if s.status.open_attempt:
        return _of_attempt(s)
    if s.status.ended or s.job.meta.deleting:
        return Decision(s.status, ending.drop_own(s))
    if s.spec.shutdown or (s.spec.lock_until and s.now >= s.spec.lock_until):
        return ending.stopped(s, s.status)
    if s.spec.suspend:
        return suspension.hold(s)
    if s.traits.locks and s.status.phase is Phase.ADMITTED:
        return Decision(s.status)
    return edits.hold(s, edits.INTERNAL_ERROR, MESSAGE)


def _of_attempt(s: Snapshot) -> Decision:
    """It is never restarted after a failure, because only the policies know whether its owner allows that."""
    attempt, seen = s.attempt, s.observation
    if attempt.ending is NextAction.REVIEW:
        return _end(s, Phase.FAILED, Cause.PROGRAM_FAILED, MESSAGE)
    if attempt.ending:
        return ending.finish(s)
    launcher = seen.launcher if seen.reachable else None
    if launcher and any(each.state is State.FAILED for each in seen.members):
        return _end(s, Phase.FAILED, Cause.PROGRAM_FAILED, f"A pod has failed. {MESSAGE}")
    awaits_workers = seen.live and s.traits.pods is not None and s.traits.pods.wait_for_workers
    if launcher and launcher.state is State.SUCCEEDED and not launcher.live and not awaits_workers:
        return _end(s, Phase.SUCCEEDED, Cause.SUCCEEDED, launcher.detail)
    if s.is_called_off:
        return ending.shut_down(s)
    if loss := launch.interruption(s):
        return ending.begin(s, NextAction.REQUEUE, loss.cause, loss.message)
    if not attempt.launched_at:
        return ending.begin(s, NextAction.REQUEUE, Cause.PREEMPTED, MESSAGE)
    if seen.reachable and not seen.live:
        return _end(s, Phase.FAILED, Cause.PROGRAM_FAILED, f"None of its pods runs. {MESSAGE}")
    return Decision(replace(s.status, message=MESSAGE))


def _end(s: Snapshot, phase: Phase, cause: Cause, message: str) -> Decision:
    return ending.end(s, ending.record(s, NextAction.FINISH, cause, message), phase, message)
