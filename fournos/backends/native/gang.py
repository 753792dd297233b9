"""Who is in an attempt's gang, and what they are called."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from fournos.api import HUB_LABEL, JOB_NAME_ANNOTATION, JOB_NAMESPACE_ANNOTATION, Role, Run
from fournos.backends.base import Request
from fournos.core.pods import guard, pod_specs
from fournos.core.pods.references import Reference, renamed
from hearth.objects import Json, shorten


@dataclass(frozen=True)
class Gang:
    """Nodes are numbered: the launcher is 0, and worker N is N + 1."""

    request: Request
    run: Run
    namespace: str
    hub: str
    cluster_domain: str = "cluster.local"
    # Machines that no pod may run on, and those that are its last choices.
    avoided_hosts: tuple[str, ...] = ()
    suspect_hosts: tuple[str, ...] = ()
    guard_image: str = guard.DEFAULT_IMAGE
    # False where demanding other nodes than the avoided ones would keep an autoscaler from booting any.
    may_require_others: bool = True
    # For each pod, the host name of its machine in the last attempt, or "" unless that is sound.
    preferred_hosts: tuple[str, ...] = ()
    owner: Json | None = None
    # The names of the copies that have come from the hub.
    copies: Mapping[Reference, str] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        """Of the Service, the ConfigMap and the Secret. Short enough to leave room for `-worker-511`."""
        job = self.request.job.name.replace(".", "-")
        return f"{shorten(job if job[0].isalpha() else f'j{job}', 40)}-{self.request.attempt_uid[:8]}"

    @property
    def nodes(self) -> range:
        return range(self.run.worker_count + 1)

    @property
    def working_nodes(self) -> range:
        return self.nodes if self.run.launcher_works else self.nodes[1:]

    @property
    def gpus_per_pod(self) -> int:
        return pod_specs.gpu_count(self.run, Role.WORKER, self.request.hardware)

    @cached_property
    def addresses(self) -> list[str]:
        return [f"{self.pod_name(node)}.{self.name}.{self.namespace}.svc" for node in self.nodes]

    @cached_property
    def templates(self) -> dict[Role, Json]:
        """After the patches, for the roles that have pods."""
        patched = pod_specs.templates_on(self.run, self.request.cluster, self.request.pod_patch)
        return {role: renamed(template, self.copies) for role, template in patched.items()}

    def role(self, node: int) -> Role:
        return Role.WORKER if node else Role.LAUNCHER

    def template(self, node: int) -> Json:
        return self.templates[self.role(node)]

    def main_container(self, node: int) -> Json:
        return pod_specs.main_container(self.template(node)["spec"], self.run)

    def pod_name(self, node: int) -> str:
        return f"{self.name}-worker-{node - 1}" if node else f"{self.name}-launcher"

    def copy_name(self, original: str) -> str:
        return shorten(f"{self.name}-{original}", 253)

    def metadata(self, name: str) -> Json:
        return {
            "name": name,
            "namespace": self.namespace,
            "labels": self.request.labels | {HUB_LABEL: self.hub},
            "annotations": {
                JOB_NAME_ANNOTATION: self.request.job.name,
                JOB_NAMESPACE_ANNOTATION: self.request.job.namespace,
            },
        }
