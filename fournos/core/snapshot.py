"""What goes into a decision, and what comes out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from fournos.api import CLUSTERLESS, Attempt, AvoidedCluster, Job, JobSpec, JobStatus, JobTraits
from fournos.core.effects import Effect
from fournos.core.fleet import ClusterView, Fleet
from fournos.core.observation import Observation, Resolution
from fournos.core.scheduling.capacity import ClusterCapacity, Pods, Rank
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


@dataclass(frozen=True, slots=True)
class Snapshot:
    job: Job
    now: datetime
    fresh_uid: str
    fleet: Fleet
    # Whichever Workload has the job's name. It may be somebody else's.
    workload: Workload | None = None
    # For each cluster that is taken whole, the job that has it.
    holders: Mapping[str, Key] = field(default_factory=dict)
    # Always of the attempt in the job's status.
    observation: Observation = Observation("", reachable=False)
    # What other attempts under this name have left.
    leftovers: tuple[Observation, ...] = ()
    resolution: Resolution | None = None
    # What a cluster was found to lack once that avoidance had run out. None if nothing, or if it did not tell.
    missing: Mapping[AvoidedCluster, str | None] = field(default_factory=dict)
    # Why the hub did not take our last write for this job.
    write_error: str | None = None
    # When the fleet was last read from the hub and not from a cache.
    fleet_read_at: datetime | None = None
    timeouts: Timeouts = Timeouts()
    # Tells this process from every other leader, earlier or later.
    daemon_id: str = ""
    # For each cluster whose nodes are known.
    rooms: Mapping[str, ClusterCapacity] = field(default_factory=dict)
    # By cluster and GPU type: the quota that no Workload has reserved.
    free_quota: Mapping[tuple[str, str], float] = field(default_factory=dict)
    shares: Shares = field(default_factory=Shares)
    nomination: Nomination | None = None
    # All the jobs that wait for GPUs.
    pending_jobs: Collection[PendingJob] = ()
    # Its turn in its sweep has come.
    is_next_in_sweep: bool = False
    # When the last job of its sweep ended, once all have.
    sweep_ended_at: datetime | None = None
    # Some of its GPU time is not in the ledger yet.
    awaits_booking: bool = False
    # For a job with a schedule: the run that it is starting has been created.
    run_exists: bool = False
    # For a job with a schedule: how many of its runs have not ended.
    open_runs: int = 0
    # For a run: its schedule has not yet stored that it exists.
    awaits_schedule: bool = False
    # Most clusters get the same pods, so each variant is worked out once in a pass.
    pods_by_variant: dict[object, Pods] = field(default_factory=dict, compare=False)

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
    def attempt(self) -> Attempt:
        assert self.status.attempt, "only the policies of an attempt ask for it"
        return self.status.attempt

    @property
    def rank(self) -> Rank:
        return rank_of(self.job, self.fleet.queue)

    @property
    def gpu_resource(self) -> str:
        """The name of its GPUs in quota."""
        return self.fleet.queue.gpu_prefix + (self.traits.gpus.gpu_type if self.traits.gpus else "")

    @property
    def is_called_off(self) -> bool:
        return self.job.meta.deleting or self.spec.shutdown is not None

    def before_admission(self, room: ClusterCapacity) -> ClusterCapacity:
        """The room as it was when the job was let in: without its pods, and without its part of its team's share."""
        room, workload = room.without(self.job.meta.key), self.own_workload
        if not (workload and workload.flavor and room.keeper):
            return room
        shares = self.shares.minus(self.job.meta.namespace, workload.flavor, workload.demand.requests)
        return replace(room, shares=shares.current)

    def name_of(self, other: Key) -> str:
        """For a message. The names of a team's jobs are not for other teams to read."""
        return other.name if other.namespace == self.job.meta.namespace else f"a job in namespace {other.namespace}"

    def with_status(self, status: JobStatus) -> "Snapshot":
        return self if status == self.status else replace(self, job=replace(self.job, status=status))

    def with_attempt(self, attempt: Attempt) -> "Snapshot":
        return self.with_status(replace(self.status, attempt=attempt))

    @property
    def stamp(self) -> datetime:
        """`now`, as precisely as Kubernetes stores a time."""
        return self.now.replace(microsecond=0)

    @property
    def own_workload(self) -> Workload | None:
        return self.workload if self.workload and self.job.meta.uid in self.workload.meta.owners else None

    @property
    def cluster(self) -> ClusterView:
        """Where the job was admitted."""
        cluster = self.status.cluster or ""
        return ClusterView(cluster) if cluster == CLUSTERLESS else self.fleet.cluster(cluster)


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
