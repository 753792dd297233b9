"""Where an attempt's pods are: on its target, or for a pipeline on the hub."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Self

from fournos.api import ATTEMPT_LABEL, JOB_NAME_LABEL, ROLE_LABEL, Attempt, Job, Role
from hearth.kube.client import Client
from hearth.kube.resources import PODS
from hearth.objects import Json, shorten

# A page is decoded in one go, and the probes wait for that.
PAGE_SIZE = 64


def is_on_hub(job: Job) -> bool:
    """There the pods are the steps of a pipeline, and not a gang."""
    return job.traits.resolves


def why_it_has_no_pods(job: Job) -> str | None:
    """For a job that never has any."""
    if job.traits.locks:
        return f"job {job.meta.name} is a lock, and runs nothing"
    if job.spec.schedule:
        return f"job {job.meta.name} is a schedule, and runs nothing itself; name one of its runs"
    return None


@dataclass(frozen=True)
class PodLogSource:
    client: Client
    namespace: str
    labels: str

    @classmethod
    def of(cls, client: Client, namespace: str, job: Job, attempt: Attempt | None) -> Self:
        """Without an attempt, it is the source of the pod that resolves a pipeline job."""
        labels = f"{ATTEMPT_LABEL}={attempt.uid}" if attempt else f"{JOB_NAME_LABEL}={shorten(job.meta.name)}"
        return cls(client, namespace, labels)

    async def pods(self, role: Role | None = None, name: str | None = None, *, cached: bool = False) -> list[Json]:
        labels = self.labels + (f",{ROLE_LABEL}={role}" if role else "")
        fields = f"metadata.name={name}" if name else ""
        pages = self.client.pages(PODS, self.namespace, labels=labels, fields=fields, size=PAGE_SIZE, cached=cached)
        return [_without_spec(pod) async for page in pages for pod in page["items"]]

    def log_path(self, pod: str) -> str:
        return PODS.path(self.namespace, pod, "log")

    def lines(self, pod: str, options: Json, idle: float | None = None) -> AsyncGenerator[bytes]:
        return self.client.lines(self.log_path(pod), options, idle=idle)


def _without_spec(pod: Json) -> Json:
    """What a cluster injects into a pod, such as a credential in `env`, is not for every reader of the job."""
    spec = pod["spec"]
    names = {
        field: [{key: each[key] for key in ("name", "restartPolicy") if key in each} for each in spec.get(field, ())]
        for field in ("containers", "initContainers")
    }
    metadata = {key: value for key, value in pod["metadata"].items() if key != "managedFields"}
    return {"metadata": metadata, "spec": names | {"nodeName": spec.get("nodeName")}, "status": pod.get("status", {})}
