"""A job asks for a cluster only if that has what its pods name, or it would preempt others there in vain."""

from dataclasses import replace

from fournos.api import Attempt, Cause, JobStatus
from fournos.core.attempts import failure_policy
from fournos.core.effects import FindMissing, FindMissingClaims
from fournos.core.failover import redirect
from fournos.core.observation import Failure
from fournos.core.pods.references import CLAIM, references
from fournos.core.queueing import exclusions
from fournos.core.snapshot import Decision, Snapshot


def look(s: Snapshot) -> Decision | None:
    """None once the job may queue. A cluster that does not tell is tried, and asked again before the launch."""
    if not s.traits.backend or (s.own_workload and s.own_workload.flavor):
        return None
    return _look_for_claims(s) or _look_again(s)


def _look_for_claims(s: Snapshot) -> Decision | None:
    """Claims never travel, so the clusters are asked before the job gets its Workload."""
    run = s.traits.pods
    if s.workload or not run or all(each.kind != CLAIM for each in references(*(run.templates | run.patches).values())):
        return None
    avoided = {each.name for each in s.status.avoided_clusters or ()}
    clusters = exclusions.candidate_clusters(s)
    if s.spec.cluster in avoided:
        clusters += redirect.destinations(s, s.fleet.cluster(s.spec.cluster))
    names = sorted({each.name for each in clusters} - avoided)
    if unasked := tuple(name for name in names if name not in s.missing_claims):
        return Decision(s.status, (FindMissingClaims(unasked),), requeue_at=s.now, spec_checked=False)
    stored = s.status
    for name in names:
        if answer := s.missing_claims[name]:
            s = s.with_status(_avoiding(s, name, answer))
    return Decision(s.status, requeue_at=s.now) if s.status != stored else None


def _look_again(s: Snapshot) -> Decision | None:
    for each in s.status.avoided_clusters or ():
        if each.cause is not Cause.MOUNT or s.now < each.until:
            continue
        if each not in s.missing:
            return Decision(s.status, (FindMissing(each),), requeue_at=s.now)
        if answer := s.missing[each]:
            return Decision(_avoiding(s, each.name, answer), requeue_at=s.now)
    return None


def _avoiding(s: Snapshot, cluster: str, answer: str) -> JobStatus:
    tried = failure_policy.avoiding(s.with_attempt(Attempt(cluster=cluster)), Failure(Cause.MOUNT, answer))
    return replace(s.status, avoided_clusters=tried.avoided_clusters)
