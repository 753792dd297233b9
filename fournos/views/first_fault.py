"""In one sentence: what failed first, where, on what evidence, and what was done about it."""

from fournos.api import Attempt, Cause, Job, NextAction, Phase
from fournos.core.accounting.losses import is_fault
from fournos.views.cells import cell

_MOST_EVIDENCE = 400
_WHAT_HAPPENED = {
    Cause.PROGRAM_FAILED: "the program failed",
    Cause.HARDWARE_FAILED: "hardware failed",
    Cause.DEVICE_ERROR: "there was a GPU or network error",
    Cause.HUNG: "the program hung",
    Cause.NODE_LOST: "a node was lost",
    Cause.NODE_SHUTDOWN: "a node was shut down",
    Cause.EVICTED: "a pod was evicted",
    Cause.LEASE_EXPIRED: "the lease expired",
    Cause.CLUSTER_LOST: "the cluster was lost",
}


def sentence(job: Job) -> str | None:
    """Of the latest attempt that crashed, hung or was disrupted, unless the job has been retried since."""
    failed = [each for each in job.status.attempts_since_retry if is_fault(each) or each.cause is Cause.PROGRAM_FAILED]
    if not failed or (cause := (attempt := failed[-1]).cause) is None:
        return None
    places = (("pod", attempt.pod), ("node", attempt.node), ("cluster", attempt.cluster))
    where = ", ".join(f"{kind} {name}" for kind, name in places if name)
    what = _WHAT_HAPPENED.get(cause, "a pod could not start")
    line = f"In attempt {attempt.number} {what} ({where}){_evidence(attempt)}; {_what_was_done(job, attempt)}."
    return cell(line).text


def _evidence(attempt: Attempt) -> str:
    if attempt.evidence:
        return f': "{cell(attempt.evidence, most=_MOST_EVIDENCE).text}"'
    reason = (attempt.reason or "").partition("\n")[0].rstrip(".")
    return f": {cell(reason, most=_MOST_EVIDENCE).text}" if reason else ""


def _what_was_done(job: Job, attempt: Attempt) -> str:
    status = job.status
    if later := next((each for each in status.attempts if each.number > attempt.number and each.launched_at), None):
        return "the job was restarted" + f" on {later.cluster}" * (later.cluster != attempt.cluster)
    if status.ended:
        return "the job was stopped" if status.phase is Phase.STOPPED else "the job was not restarted"
    if attempt.ending in (NextAction.REVIEW, NextAction.SHUTDOWN):
        return "its pods are being stopped"
    if job.spec.suspend:
        return "the job restarts when it is resumed"
    if status.awaits_proof:
        return "the job restarts once its old pods are known to have stopped"
    if attempt.restart_at:
        return f"after quick failures in a row, the job restarts no sooner than {attempt.restart_at:%H:%M:%S} UTC"
    return "the job is being restarted"
