"""From admission to launch. The launch is stored only once the cluster has shown that it answers."""

from dataclasses import replace

from fournos.api import FINALIZER, WORKLOAD_ADMITTED, Attempt, Ending, JobStatus, Phase, WorkerCount
from fournos.core import ending, redirect
from fournos.core.effects import Prepare, SetFinalizer
from fournos.core.snapshot import Decision, Snapshot
from hearth.objects import Event

HISTORY = 10


def begin(s: Snapshot, status: JobStatus, cluster: str) -> Decision:
    last, past = status.attempt, status.past_attempts
    if last and last.launched_at:
        past = (*(past or ()), last)[-HISTORY:]
    attempt = Attempt(
        uid=s.fresh_uid,
        number=past[-1].number + 1 if past else 1,
        cluster=cluster,
        workload_uid=s.own_workload.meta.uid if s.own_workload else None,
        admitted_at=s.stamp,
        active_since=last.active_since if last and last.ending is Ending.RESTART else None,
    )
    message = f"Admitted to cluster {cluster}"
    status = redirect.settle(status, to=cluster).with_condition(WORKLOAD_ADMITTED, True, "Admitted", message, s.now)
    status = replace(
        status,
        phase=Phase.ADMITTED,
        cluster=cluster,
        message=message,
        attempt=attempt,
        past_attempts=past,
        workers=WorkerCount(desired=s.kind.workers) if s.kind.workers else None,
    )
    return Decision(status, events=(Event("Admitted", f"{message} (attempt {attempt.number})"),))


def prepare(s: Snapshot, attempt: Attempt) -> Decision:
    site, seen, workload = s.cluster, s.observation, s.own_workload
    if reason := _called_off(s, attempt):
        return Decision(
            replace(
                s.status,
                attempt=replace(
                    s.status.attempt or Attempt(),
                    ending=Ending.REQUEUE,
                    reason=reason,
                    finished_at=s.stamp,
                    abandoned=True,
                ),
            )
        )
    if seen.refusal:
        return ending.fail(
            s,
            replace(
                s.status,
                attempt=replace(
                    s.status.attempt or Attempt(), ending=Ending.FINISH, finished_at=s.stamp, abandoned=True
                ),
            ),
            seen.refusal,
        )
    admitted = f"Admitted to cluster {site.name}"
    if not site.takes_work:
        return Decision(
            replace(s.status, message=f"{admitted}, which is {str(site.health).lower()}; waiting for a good probe")
        )
    status = replace(s.status, message=f"{admitted}; cannot launch yet: {seen.trouble}" if seen.trouble else admitted)
    if workload and FINALIZER not in workload.meta.finalizers:
        return Decision(status, (SetFinalizer(True), Prepare()))
    if not (seen.prepared and seen.reachable and FINALIZER in s.job.meta.finalizers):
        return Decision(status, (Prepare(),))
    status = replace(
        status,
        attempt=replace(status.attempt or Attempt(), launched_at=s.stamp, active_since=attempt.active_since or s.stamp),
    )
    return Decision(replace(status, start_time=status.start_time or s.stamp))


def quota_lost(s: Snapshot, attempt: Attempt) -> str:
    """Why the attempt no longer has the reservation that it began with."""
    workload = s.own_workload
    if s.spec.clusterless:
        return ""
    if not workload or workload.meta.uid != attempt.workload_uid or workload.meta.deleting:
        return "The Workload was deleted"
    if not workload.active:
        return "The Workload was deactivated"
    if workload.eviction:
        return "Preempted by another job" if workload.eviction == "Preempted" else f"Evicted ({workload.eviction})"
    return "The reservation was taken away" if workload.flavor != attempt.cluster or workload.finished else ""


def _called_off(s: Snapshot, attempt: Attempt) -> str:
    if s.job.meta.deleting or s.spec.shutdown:
        return ending.STOPPED_BY_USER
    if s.cluster.out_of_service or redirect.is_due(s):
        return redirect.trouble(s, s.cluster)
    return quota_lost(s, attempt)
