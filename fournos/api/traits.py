"""The one place that asks whether a job is pods, a pipeline or a lock. All others read the answer's traits."""

from dataclasses import dataclass, replace
from enum import StrEnum

from fournos.api.spec import CreationPolicy, Framework, Hardware, JobSpec, Policy, Run
from hearth.objects import dig

# A fenced job is stopped by every long outage of the hub, and must get over that.
FENCED_DISRUPTION_LIMIT = 20


class BackendName(StrEnum):
    NATIVE = "native"
    TEKTON = "tekton"


@dataclass(frozen=True, slots=True)
class JobTraits:
    # For people: "a launcher and 2 workers (Torch)".
    summary: str = ""
    # What runs its attempts. A job without one holds its reservation and runs nothing.
    backend: BackendName | None = None
    # The GPUs that it asks for now, which are of one type, and all the types that it accepts.
    gpus: Hardware | None = None
    gpu_types: tuple[str, ...] = ()
    takes_cluster: bool = False
    # The cluster that it holds for as long as it exists.
    locks: str = ""
    # Why it can never be moved to another cluster, if it cannot.
    immovable: str | None = None
    # Whether a step on the hub completes its spec before it is queued.
    resolves: bool = False
    # What it runs on its cluster, if we make its pods there.
    pods: Run | None = None
    workers: int = 0
    launcher_waits: bool = False
    # Whether its program does no work before all of its pods have met.
    starts_together: bool = False
    # Whether a template names a node, so that the node is not to blame for refusing the pod.
    names_node: bool = False
    restartable: bool = False
    # Its owner insists on a guard.
    fenced: bool = False
    # Its owner has allowed restarts, so it gets a guard wherever it can have one.
    prefers_guard: bool = False
    waits_for_workers: bool = False
    backoff_limit: int = 0
    disruption_limit: int | None = None
    startup_timeout: int | None = None
    active_deadline: int | None = None


def traits_of(spec: JobSpec, gpu_type: str | None, shares_pin: bool = False) -> JobTraits:
    """`gpu_type` is the one that has been chosen, for a job that accepts several."""
    if spec.is_lock:
        return JobTraits(
            "nothing: it locks the cluster", takes_cluster=True, locks=spec.cluster, immovable="a lock never moves"
        )
    types = spec.hardware.types if spec.hardware else ()
    traits = JobTraits(
        gpus=spec.hardware
        and replace(spec.hardware, gpu_type=gpu_type if gpu_type and gpu_type in types else types[0], gpu_types=()),
        gpu_types=types,
        takes_cluster=bool(spec.cluster and not shares_pin) if spec.exclusive is None else spec.exclusive,
        immovable=None if spec.hardware else "it names no GPU type",
    )
    if spec.execution_engine is not None:
        return replace(traits, summary=f"the pipeline {spec.pipeline}", backend=BackendName.TEKTON, resolves=True)
    if spec.run is None:
        return traits
    fence, allows_restarts = spec.failover.fence, spec.failover.policy is Policy.ALWAYS or spec.run.disruption_limit
    return _pods(replace(traits, fenced=bool(fence), prefers_guard=fence is None and bool(allows_restarts)), spec.run)


def _pods(traits: JobTraits, run: Run) -> JobTraits:
    workers = f" and {run.worker_count} worker{'s' * (run.worker_count != 1)}" if run.worker_count else ""
    return replace(
        traits,
        summary=f"a launcher{workers} ({run.framework})",
        backend=BackendName.NATIVE,
        pods=run,
        workers=run.worker_count,
        launcher_waits=run.launcher_creation_policy is CreationPolicy.WAIT_FOR_WORKERS,
        waits_for_workers=run.wait_for_workers,
        starts_together=run.framework is not Framework.PLAIN and run.worker_count > 0,
        names_node=any(
            dig(each, "spec", "nodeName") or each.get("nodeName") for each in (run.templates | run.patches).values()
        ),
        restartable=True,
        backoff_limit=run.backoff_limit,
        disruption_limit=FENCED_DISRUPTION_LIMIT
        if traits.fenced and run.disruption_limit is None
        else run.disruption_limit,
        startup_timeout=run.startup_timeout_seconds,
        active_deadline=run.active_deadline_seconds,
    )
