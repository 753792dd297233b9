"""What goes into a decision, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from fournos.api import CLUSTERLESS, Job, JobSpec, JobStatus, Kind
from fournos.core.effects import Effect
from fournos.core.fleet import ClusterView, Fleet
from fournos.core.observation import Observation, Resolution
from fournos.core.workload import Workload
from hearth.objects import Event


@dataclass(frozen=True, slots=True)
class Snapshot:
    job: Job
    now: datetime
    fresh_uid: str
    fleet: Fleet
    # Whichever Workload has the job's name. It may be somebody else's.
    workload: Workload | None = None
    # For each cluster that is taken whole, the job that has it.
    holders: Mapping[str, str] = field(default_factory=dict)
    # Always of the attempt in the job's status.
    observation: Observation = Observation("", reachable=False)
    # Members of some other attempt under this name still run.
    leftovers: bool = False
    resolution: Resolution | None = None
    # Why the hub did not take our last write for this job.
    write_error: str = ""

    @property
    def spec(self) -> JobSpec:
        return self.job.spec

    @property
    def kind(self) -> Kind:
        return self.job.kind

    @property
    def status(self) -> JobStatus:
        return self.job.status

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
