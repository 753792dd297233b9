"""From admission to launch. The launch is stored only once the cluster has shown that it answers."""

from dataclasses import replace

from fournos.api import FINALIZER, WORKLOAD_ADMITTED, AdmittedGpus, Attempt, Cause, NextAction, Phase, WorkerCount
from fournos.core import feasibility, startup
from fournos.core.attempts import cannot_start, ending, failure_policy
from fournos.core.effects import Prepare, SetFinalizer
from fournos.core.failover import fence, redirect
from fournos.core.observation import Failure
from fournos.core.snapshot import Decision, Snapshot
from hearth.api import Health
from hearth.objects import Event

HISTORY = 10


def begin(s: Snapshot, cluster: str) -> Decision:
    status, last, past = s.status, s.status.attempt, s.status.past_attempts
    if last and last.launched_at:
        past = (*map(_without_hosts, past or ()), last)[-HISTORY:]
    # A restart that has been through the queue starts its clock afresh, unless its own failures sent it there.
    restarts_in_place = (
        last and last.ending is NextAction.RESTART and (status.phase is Phase.STOPPING or last.restart_at)
    )
    attempt = Attempt(
        uid=s.fresh_uid,
        number=past[-1].number + 1 if past else 1,
        cluster=cluster,
        workload_uid=s.own_workload.meta.uid if s.own_workload else None,
        admitted_at=s.stamp,
        active_since=last.active_since if last and restarts_in_place else None,
        workers=s.traits.workers,
        gpus=AdmittedGpus(s.traits.gpus.gpu_type, s.traits.gpus.gpu_count) if s.traits.gpus else None,
    )
    message = f"Admitted to cluster {cluster}"
    status = replace(
        redirect.settle(status, to=cluster).with_condition(WORKLOAD_ADMITTED, True, "Admitted", message, s.now),
        phase=Phase.ADMITTED,
        cluster=cluster,
        message=message,
        attempt=attempt,
        past_attempts=past,
        first_ran_on=status.ran_on,
        gpu_type=s.traits.gpus.gpu_type if s.traits.gpus else None,
        excluded_clusters=None,
        room_kept_on=None,
        workers=WorkerCount(desired=s.traits.workers) if s.traits.workers else None,
    )
    return Decision(status, events=(Event("Admitted", f"{message} (attempt {attempt.number})"),))


def _without_hosts(attempt: Attempt) -> Attempt:
    """Only those of the latest are still of use, and a large gang has many."""
    return replace(attempt, fence=attempt.fence and replace(attempt.fence, hosts=None))


def prepare(s: Snapshot) -> Decision:
    attempt, cluster, seen, workload = s.attempt, s.cluster, s.observation, s.own_workload
    if cluster.cannot_launch and not s.is_called_off:
        return failure_policy.apply(s, Failure(Cause.TARGET_REFUSED, cluster.cannot_launch, needs_room=True))
    if failure := _called_off(s):
        return ending.begin(s, NextAction.REQUEUE, failure.cause, failure.message)
    if why := feasibility.why_refused(s, cluster):
        return ending.begin(
            s, NextAction.REQUEUE, Cause.TARGET_REFUSED, f"It cannot run on cluster {cluster.name}: {why}"
        )
    if refusal := cannot_start.final_refusal(s):
        return failure_policy.apply(s, refusal)

    admitted = f"Admitted to cluster {cluster.name}"
    if not cluster.takes_work:
        message = f"{admitted}, which is {str(cluster.health).lower()}; waiting for a good probe"
        return Decision(replace(s.status, message=message))
    status = replace(s.status, message=f"{admitted}; cannot launch yet: {seen.error}" if seen.error else admitted)
    if workload and FINALIZER not in workload.meta.finalizers:
        return Decision(status, (Prepare(), SetFinalizer(True)))
    if not (seen.prepared and seen.reachable and FINALIZER in s.job.meta.finalizers):
        return Decision(status, (Prepare(),))
    attempt = replace(
        attempt, launched_at=s.stamp, active_since=attempt.active_since or s.stamp, fence=fence.at_launch(s)
    )
    # With the message that the next pass would give it, so that no further write comes before the pods.
    message = startup.message(s)
    return Decision(replace(status, attempt=attempt, message=message, start_time=status.start_time or s.stamp))


def interruption(s: Snapshot) -> Failure | None:
    """Why the attempt must give its quota back, through no fault of anyone."""
    return Failure(Cause.SUSPENDED, ending.SUSPENDED_BY_USER) if s.spec.suspend else _lost_reservation(s)


def _lost_reservation(s: Snapshot) -> Failure | None:
    """Why the attempt no longer has the reservation that it began with."""
    workload, attempt = s.own_workload, s.attempt
    if s.spec.clusterless:
        return None
    if not workload or workload.meta.uid != attempt.workload_uid or workload.meta.deleting:
        return Failure(Cause.PREEMPTED, "The Workload was deleted")
    if not workload.active:
        return Failure(Cause.PREEMPTED, "The Workload was deactivated")
    if workload.eviction:
        words = {
            "Preempted": "Preempted by another job",
            "PodsReadyTimeout": "Evicted by Kueue: its pods took longer than Kueue's waitForPodsReady.timeout",
        }
        return Failure(Cause.PREEMPTED, words.get(workload.eviction, f"Evicted ({workload.eviction})"))
    if workload.flavor != attempt.cluster or workload.finished:
        return Failure(Cause.PREEMPTED, "The reservation was taken away")
    return None


def _called_off(s: Snapshot) -> Failure | None:
    if s.is_called_off:
        return Failure(Cause.STOPPED, ending.STOPPED_BY_USER)
    if (s.cluster.out_of_service or redirect.is_due(s)) and (why := redirect.why_unusable(s, s.cluster)):
        had_outage = s.cluster.lost or s.cluster.liveness is Health.RECOVERING
        return Failure(Cause.CLUSTER_LOST if had_outage else Cause.DRAINED, why)
    return interruption(s)
