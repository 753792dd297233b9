"""What goes into a decision, and what comes out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from fournos.api import CLUSTERLESS, Attempt, AvoidedCluster, Job, JobSpec, JobStatus, JobTraits
from fournos.core.effects import Effect
from fournos.core.fleet import ClusterView, Fleet
from fournos.core.observation import Observation, Resolution
from fournos.core.scheduling.capacity import ClusterCapacity, Nodes, Rank
from fournos.core.scheduling.nominations import Nomination, PendingJob
from fournos.core.scheduling.shares import Shares
from fournos.core.workload import Workload, rank_of
from hearth.objects import Event, Key


@dataclass(frozen=True, slots=True)
class Timeouts:
    """The administrator's settings for failures and waits."""

    unschedulable: timedelta = timedelta(seconds=30)
    cannot_start: timedelta = timedelta(seconds=120)
    node_lost: timedelta = timedelta(seconds=30)
    node_boot: timedelta = timedelta(seconds=600)
    reserve: timedelta = timedelta(seconds=900)
    stalled: timedelta = timedelta(seconds=1800)
    clock_skew: timedelta = timedelta(seconds=10)
    # How long past its grace period a deleted pod may have run on a Ready node.
    kubelet_margin: timedelta = timedelta(seconds=60)
    restart_delay: timedelta = timedelta(seconds=10)
    default_guard: bool = True
    default_disruption_limit: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class JobInFleet:
    """All that it takes to tell where a job could run. The CLI and the page can know this much without the daemon."""

    job: Job
    now: datetime
    fleet: Fleet
    # For each cluster whose nodes are known.
    nodes: Mapping[str, Nodes]
    # Only the daemon knows its settings.
    timeouts: Timeouts | None

    @property
    def spec(self) -> JobSpec:
        return self.job.spec

    @property
    def traits(self) -> JobTraits:
        return self.job.traits

    @property
    def status(self) -> JobStatus:
        return self.job.status

    @property
    def gpu_resource(self) -> str:
        """The name of its GPUs in quota."""
        return self.fleet.queue.gpu_prefix + (self.traits.gpus.gpu_type if self.traits.gpus else "")

    @property
    def cluster(self) -> ClusterView:
        """Where the job was admitted."""
        cluster = self.status.cluster or ""
        return ClusterView(cluster) if cluster == CLUSTERLESS else self.fleet.cluster(cluster)

    def name_of(self, other: Key) -> str:
        """For a message. The names of a team's jobs are not for other teams to read."""
        return other.name if other.namespace == self.job.meta.namespace else f"a job in namespace {other.namespace}"

    def with_status(self, status: JobStatus) -> Self:
        return self if status == self.status else replace(self, job=replace(self.job, status=status))

    @property
    def default_disruption_limit(self) -> int | None:
        """The daemon stores its setting in the attempt, for those who do not know it."""
        source = self.timeouts or self.status.attempt
        return source.default_disruption_limit if source else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot(JobInFleet):
    """All that the daemon knows for one pass over one job. Nothing in it changes when a cache does."""

    timeouts: Timeouts
    fresh_uid: str
    # Whichever Workload has the job's name. It may be somebody else's.
    workload: Workload | None
    # For each cluster that is taken whole, the job that has it.
    holders: Mapping[str, Key]
    # Always of the attempt in the job's status.
    observation: Observation
    # What other attempts under this name have left.
    leftovers: tuple[Observation, ...]
    resolution: Resolution | None
    # What a cluster was found to lack once that avoidance had run out. None if nothing, or if it did not tell.
    missing: Mapping[AvoidedCluster, str | None]
    # The same by cluster, of its volume claims alone, for a job that is about to get a Workload.
    missing_claims: Mapping[str, str | None]
    # Why the hub did not take our last write for this job.
    write_error: str | None
    # When the fleet was last read from the hub and not from a cache.
    fleet_read_at: datetime | None
    # Tells this process from every other leader, earlier or later.
    daemon_id: str
    # For each cluster whose nodes and pods are known. This and `free_quota` are empty unless the job queues for GPUs.
    capacities: Mapping[str, ClusterCapacity]
    # By cluster and GPU type: the quota that no Workload has reserved.
    free_quota: Mapping[tuple[str, str], float]
    shares: Shares
    nomination: Nomination | None
    # All the jobs that wait for GPUs. Empty unless Kueue has just reserved quota for this one.
    pending_jobs: Collection[PendingJob]
    # Empty unless this attempt's end may decide whether the program has a bug.
    other_jobs: Collection[Job]
    # Its turn in its sweep has come.
    is_next_in_sweep: bool
    # When the last job of its sweep ended, once all have.
    sweep_ended_at: datetime | None
    # Some of its GPU time is not in the ledger yet.
    awaits_booking: bool
    # For a job with a schedule: the run that it is starting has been created.
    run_exists: bool
    # For a job with a schedule: how many of its runs have not ended.
    open_runs: int
    # For a run: its schedule has not yet stored that it exists.
    awaits_schedule: bool

    @property
    def attempt(self) -> Attempt:
        assert self.status.attempt, "only the policies of an attempt ask for it"
        return self.status.attempt

    @property
    def rank(self) -> Rank:
        return rank_of(self.job, self.fleet.queue)

    @property
    def is_called_off(self) -> bool:
        return self.job.meta.deleting or self.spec.shutdown is not None

    def before_admission(self, capacity: ClusterCapacity) -> ClusterCapacity:
        """As it was before the job was admitted: without its pods, and without its part of its team's share."""
        capacity, workload = capacity.without(self.job.meta.key), self.own_workload
        if not (workload and workload.flavor and capacity.reservation):
            return capacity
        shares = self.shares.minus(self.job.meta.namespace, workload.flavor, workload.demand.requests)
        return replace(capacity, shares=shares.current)

    def with_attempt(self, attempt: Attempt) -> "Snapshot":
        return self.with_status(replace(self.status, attempt=attempt))

    @property
    def stamp(self) -> datetime:
        """`now`, as precisely as Kubernetes stores a time."""
        return self.now.replace(microsecond=0)

    @property
    def own_workload(self) -> Workload | None:
        return self.workload if self.workload and self.job.meta.uid in self.workload.meta.owners else None


@dataclass(frozen=True, slots=True)
class Decision:
    """The status is committed first. Only then are the effects applied, in order, and the notices sent."""

    status: JobStatus
    effects: tuple[Effect, ...] = ()
    events: tuple[Event, ...] = ()
    requeue_at: datetime | None = None
    # False while an edit of the spec has been neither accepted nor refused.
    spec_checked: bool = True


def next_of(now: datetime, *times: datetime | None) -> datetime | None:
    return min((time for time in times if time and time > now), default=None)
