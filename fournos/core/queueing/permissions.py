"""What a team's `allow` means for its jobs."""

from collections.abc import Iterator
from dataclasses import replace

from fournos.api import Job, JobStatus
from fournos.core.workload import Workload
from hearth.teams import Team


def why_forbidden(job: Job, team: Team) -> str | None:
    found = [*_forbidden(job, team)]
    return f"Team {team.name} may not {', nor '.join(found)}" if found else None


def with_sharing(job: Job, team: Team, workload: Workload | None = None) -> JobStatus:
    """A pin alone takes the whole cluster only for a team that may. What Kueue has reserved stays as it is."""
    spec, status = job.spec, job.status
    shares = not team.allow.locks
    if workload and workload.flavor:
        shares = not workload.holds_cluster and (shares or bool(status.shares_pin))
    shares_pin = (shares and bool(spec.cluster) and spec.exclusive is None and not spec.is_lock) or None
    return status if shares_pin == status.shares_pin else replace(status, shares_pin=shares_pin)


def _forbidden(job: Job, team: Team) -> Iterator[str]:
    spec, allow = job.spec, team.allow
    if (spec.is_lock or spec.exclusive) and not allow.locks:
        yield "lock a cluster or take a whole one (allow.locks)"
    if (job.traits.resolves or spec.clusterless) and not allow.pipelines:
        yield "run pipelines (allow.pipelines)"
    if spec.priority and not allow.priority(spec.priority):
        yield f"use the priority class {spec.priority} (allow.priorities)"
    # With one of these, the cluster's own scheduler would evict other teams' pods.
    for field, name in spec.run.pod_values("priorityClassName") if spec.run else ():
        if name and not allow.priority(str(name)):
            yield f"give pods the priorityClassName {str(name)[:253]} in {field} (allow.priorities)"
