"""Could this job ever run on that cluster? The daemon and `submit --dry-run` both ask here."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import TypeVar

from fournos.api import Exclusion, Job
from fournos.core.fleet import ClusterView
from fournos.core.pods import pod_specs
from fournos.core.pods.shapes import accepts
from fournos.core.scheduling import failed_nodes
from fournos.core.scheduling.capacity import Pods
from fournos.core.snapshot import JobInFleet
from hearth.api import Gpus

S = TypeVar("S", bound=JobInFleet)


@dataclass(frozen=True, slots=True)
class _Variant:
    """Equal where clusters get the same pods, as most do. `build` keeps the template alive, so its id stays its own."""

    key: Hashable
    build: Callable[[], Pods] = field(compare=False)


@lru_cache(256)
def _shapes(variant: _Variant) -> Pods:
    return variant.build()


def least_memory(job: Job, cluster: ClusterView) -> int | None:
    """What the job asks for, or else what its pin would have given it."""
    gpus = job.traits.gpus
    if gpus is None or gpus.min_gpu_memory_gb or cluster.name == job.spec.cluster:
        return gpus.min_gpu_memory_gb if gpus else None
    return (job.status.pinned_gpu_memory_gb or {}).get(gpus.gpu_type)


def usable_gpus(job: Job, cluster: ClusterView) -> Gpus | None:
    """The cluster's GPUs of the job's type that have enough memory. None if they have not been discovered."""
    found = cluster.inventory.of_type(job.traits.gpus.gpu_type) if cluster.inventory and job.traits.gpus else None
    return found.at_least(memory) if found and (memory := least_memory(job, cluster)) else found


def pods_on(s: JobInFleet, cluster: ClusterView) -> Pods | None:
    """The job's pods as they would be there. None where the nodes that exist do not tell whether they fit."""
    hardware, gpus, nodes = s.traits.gpus, usable_gpus(s.job, cluster), s.nodes.get(cluster.name)
    if s.traits.pods is None or hardware is None or gpus is None:
        return None
    counted = cluster.inventory.of_type(hardware.gpu_type) if cluster.inventory else None
    # Quota that is written by hand beyond the GPUs that we count stands for nodes that we do not know.
    if not cluster.manages_quota and counted and cluster.quota.get(s.gpu_resource, 0) > counted.peak:
        return None
    run, patch = s.traits.pods, cluster.pod_patch
    is_special = patch or cluster.name in (run.overrides or {})
    key = id(run), cluster.name if is_special else None, repr(patch), hardware, gpus.resource, repr(gpus.selectors)
    pods = _shapes(_Variant(key, partial(pod_specs.shapes_of, run, cluster.name, patch, hardware, gpus)))
    if avoided := cluster.team_avoided_nodes:
        pods = tuple((replace(shape, avoided_nodes=avoided), count) for shape, count in pods)
    if nodes and (bad := failed_nodes.on(s.status, cluster.name, failed_nodes.OF_THE_GPU)):
        pods = failed_nodes.off_most(pods, bad, lambda each: not nodes.fit_error(each))
    if nodes and (doubted := failed_nodes.in_doubt(s.status, cluster.name, s.now)):
        elsewhere = failed_nodes.off(pods, doubted)
        pods = pods if nodes.fit_error(elsewhere) else elsewhere
    pools = [each for each in cluster.autoscaled if each.gpu_type == hardware.gpu_type]
    large_enough = sum(
        each.max_nodes for each in pools if each.gpus_per_node * s.traits.pods.working_pods >= hardware.gpu_count
    )
    booted = sum(accepts(pods[-1][0], node) for node in nodes.by_name.values()) if nodes and large_enough else 0
    return None if large_enough > booted else pods


def why_refused(s: JobInFleet, cluster: ClusterView) -> str | None:
    """Why the cluster takes no job of this team, or of this kind."""
    if cluster.closed and s.traits.pods:
        return f"that cluster is closed to team {s.fleet.queue.team.name}, since {cluster.closed}"
    if s.traits.fenced and cluster.why_no_guard:
        return f"that cluster takes no fenced job, since {cluster.why_no_guard}"
    return None


def why_never(s: JobInFleet, cluster: ClusterView) -> str | None:
    """Why the job could not run there even if nothing else did. Too little quota is Kueue's to notice."""
    if refusal := why_refused(s, cluster):
        return refusal
    hardware, memory = s.traits.gpus, least_memory(s.job, cluster)
    if hardware is None or not cluster.could_ever_hold({s.gpu_resource: hardware.gpu_count}):
        return None
    gpus = usable_gpus(s.job, cluster)
    if memory and cluster.inventory and (gpus is None or gpus.peak < hardware.gpu_count):
        whose = "" if hardware.min_gpu_memory_gb else f", as cluster {s.spec.cluster} has"
        return f"it does not have {hardware} with at least {memory} GB{whose}"
    if (pods := pods_on(s, cluster)) is None:
        return None
    if nodes := s.nodes.get(cluster.name):
        fit_error = nodes.fit_error(pods)
        if fit_error and fit_error.is_outage:
            return f"too few GPUs are usable, as {fit_error.message}"
        return fit_error.message if fit_error else None
    # Its nodes are not known just now, so the last answer stands, or else what the inventory can tell.
    if (known := s.status.excluded.get(cluster.name)) and known.reason is Exclusion.NEVER_FITS:
        return known.message
    per_pod = hardware.gpu_count // s.traits.pods.working_pods if s.traits.pods else 0
    if gpus and 0 < gpus.per_node < per_pod:
        return f"no node has {per_pod} {gpus.resource}; the largest has {gpus.per_node}"
    return None


def with_each_type(s: S) -> list[S]:
    """The job as it would be with each GPU type that it accepts, in order of preference."""
    current = s.traits.gpus.gpu_type if s.traits.gpus else None
    return [
        s if gpu_type == current else s.with_status(replace(s.status, gpu_type=gpu_type, excluded_clusters=None))
        for gpu_type in s.traits.gpu_types
    ] or [s]
