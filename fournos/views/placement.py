"""For each cluster, why a waiting job is not there."""

from datetime import datetime

from fournos.api import Job
from fournos.core import feasibility
from fournos.core.accounting.usage import GpuUsage
from fournos.core.fleet import ClusterView, Fleet
from fournos.core.queueing import waiting
from fournos.core.snapshot import JobInFleet
from fournos.core.workload import demand_of
from fournos.views.cells import SHORT, Row, cell


def cluster_rows(job: Job, fleet: Fleet, usage: GpuUsage, now: datetime) -> list[Row]:
    s = JobInFleet(job=job, now=now, fleet=fleet, nodes={}, timeouts=None)
    return [
        {"CLUSTER": cell(name, most=SHORT), "WHY NOT THERE": cell(_why_not(s, cluster, usage))}
        for name, cluster in sorted(fleet.clusters.items())
    ]


def _why_not(s: JobInFleet, cluster: ClusterView, usage: GpuUsage) -> str:
    name, demand, gpus = cluster.name, demand_of(s.job, s.fleet.queue, s.now), s.traits.gpus
    if demand.pin not in ("", name):
        return (
            f"the job is pinned to {demand.pin}"
            if s.spec.cluster
            else f"the job stays on {demand.pin}, where it has run"
        )
    if demand.only and name not in demand.only:
        return "the job does not allow it"
    if excluded := s.status.excluded.get(name):
        return excluded.message  # The daemon has seen the nodes.
    found = waiting.obstacle(s, demand, cluster, usage.holders.get(name))
    if gpus and found and found.reason in ("NoQuota", "NeverFits"):
        others = [
            each.traits.gpus.gpu_type
            for each in feasibility.with_each_type(s)
            if each.traits.gpus and cluster.ceiling.get(each.gpu_resource) and each is not s
        ]
        instead = f"; the job switches to its {' or '.join(others)} when there is room" if others else ""
        return f"its quota is {cluster.ceiling.get(s.gpu_resource, 0):g} {gpus.gpu_type} GPUs{instead}"
    if found:
        return found.message
    if other := usage.holding_team(name):
        return f"it is locked by team {other}"
    if gpus and (used := usage.used(name, gpus.gpu_type)):
        team = s.fleet.queue.team
        if (limit := team.limits.get(name, {}).get(gpus.gpu_type)) is not None:
            own = used - usage.used_by_other_teams(name, gpus.gpu_type)
            return f"{used} of its {gpus.gpu_type} GPUs are in use, {own} by team {team.name}, whose limit is {limit}"
        return f"{used} of its {cluster.quota.get(s.gpu_resource, 0):g} {gpus.gpu_type} GPUs are in use"
    return (
        "the job was redirected from it" if name == s.status.redirected_from else "Kueue has not admitted the job yet"
    )
