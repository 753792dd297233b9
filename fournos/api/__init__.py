"""The FournosJob resource."""

from fournos.api.causes import Cause
from fournos.api.job import JOBS, Job
from fournos.api.labels import (
    ATTEMPT_LABEL,
    CONTAINERS_ANNOTATION,
    EXCLUSIVE_LABEL,
    FINALIZER,
    HOLD_DRAIN_LABEL,
    HUB_LABEL,
    JOB_NAME_ANNOTATION,
    JOB_NAME_LABEL,
    JOB_NAMESPACE_ANNOTATION,
    LEASE_ANNOTATION,
    PACKED_LABEL,
    PROPAGATE_LABEL,
    RECORD_ANNOTATION,
    RECURRING_PARENT_LABEL,
    RELEASE_ANNOTATION,
    ROLE_LABEL,
    SWEEP_LABEL,
    SWEEP_SIZE_ANNOTATION,
    TRIGGER_ANNOTATION,
    child_metadata,
    is_labelled_ours,
    job_labels,
)
from fournos.api.spec import CreationPolicy, Failover, Framework, Hardware, JobSpec, Policy, Run, Shutdown
from fournos.api.status import (
    CLUSTERLESS,
    RESOLVED,
    WORKLOAD_ADMITTED,
    AdmittedGpus,
    Attempt,
    AvoidedCluster,
    ExcludedCluster,
    Exclusion,
    Fence,
    FenceMode,
    JobStatus,
    NextAction,
    Phase,
    PodHost,
    Redirect,
    Role,
    WorkerCount,
)
from fournos.api.traits import BackendName, JobTraits
