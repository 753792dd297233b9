"""How the objects that belong to a job are marked."""

from hearth.kueue import MANAGED_BY_LABEL, MANAGER
from hearth.objects import Json, Meta, shorten

JOB_NAME_LABEL = "fournos.dev/job-name"
ATTEMPT_LABEL = "fournos.dev/attempt-uid"
ROLE_LABEL = "fournos.dev/role"
HUB_LABEL = "fournos.dev/hub"
EXCLUSIVE_LABEL = "fournos.dev/exclusive-cluster"
# On a pod that takes only a part of its node's GPUs.
PACKED_LABEL = "fournos.dev/packed"
# On a pod whose job would not survive an eviction. A PodDisruptionBudget on the target selects it.
HOLD_DRAIN_LABEL = "fournos.dev/hold-drain"
# On a user's Secret or ConfigMap that may be copied to the cluster where a job runs.
PROPAGATE_LABEL = "fournos.dev/propagate"
# On every job of a sweep: its name.
SWEEP_LABEL = "fournos.dev/sweep"
# On the same: how many jobs the sweep has, so that a missing one is noticed.
SWEEP_SIZE_ANNOTATION = "fournos.dev/sweep-size"
# On each run of a job with a schedule.
RECURRING_PARENT_LABEL = "fournos.dev/recurring-parent"
# On a job with a schedule: "true" starts a run now.
TRIGGER_ANNOTATION = "fournos.dev/trigger-now"
# On a job that has launched or ended: what a restore from a backup must not forget.
RECORD_ANNOTATION = "fournos.dev/record"
# On a job that awaits proof: the UID of the attempt whose pods its owner knows to be off.
RELEASE_ANNOTATION = "fournos.dev/release-attempt"
# A label value is cut to 63 characters, so the whole name travels as an annotation with the same key.
JOB_NAME_ANNOTATION = JOB_NAME_LABEL
JOB_NAMESPACE_ANNOTATION = "fournos.dev/job-namespace"
# On a pod: the containers whose exits decide its result, separated by commas.
CONTAINERS_ANNOTATION = "fournos.dev/deciding-containers"
DEFAULT_CONTAINER_ANNOTATION = "kubectl.kubernetes.io/default-container"
# On a fenced pod: when its guard stops it, in whole Unix seconds.
LEASE_ANNOTATION = "fournos.dev/lease-expires"
FINALIZER = "fournos.dev/attempt"


def job_labels(name: str) -> dict[str, str]:
    return {MANAGED_BY_LABEL: MANAGER, JOB_NAME_LABEL: shorten(name)}


def child_metadata(name: str, namespace: str, job_name: str, job_uid: str) -> Json:
    """For an object on the hub that belongs to a job, and goes when the job does."""
    owner = {"apiVersion": "fournos.dev/v1", "kind": "FournosJob", "name": job_name, "uid": job_uid, "controller": True}
    return {"name": name, "namespace": namespace, "labels": job_labels(job_name), "ownerReferences": [owner]}


def is_labelled_ours(meta: Meta) -> bool:
    return meta.labels.get(MANAGED_BY_LABEL) == MANAGER
