"""The informers on the hub that describe the fleet. Both loops read them."""

import base64
from dataclasses import dataclass, field
from typing import Any, Self

from hearth.api import CLUSTERS, KUBECONFIG_KEY, KUBECONFIG_LABEL, OWNER_ANNOTATION, Cluster
from hearth.kube.client import Client
from hearth.kube.informer import NameInformer
from hearth.kube.resources import SECRETS
from hearth.kueue import CLUSTER_QUEUES, COHORTS, FLAVORS, Flavor, Queue
from hearth.objects import Json, Meta, dig


@dataclass(frozen=True, slots=True)
class Secret:
    """A Secret's key names, and of its values only a kubeconfig."""

    meta: Meta
    keys: tuple[str, ...]
    kubeconfig: bytes | None = field(repr=False)
    # Whom its cluster is locked for when it is onboarded.
    owner: str = ""

    @classmethod
    def of(cls, obj: Json) -> Self:
        data = obj.get("data") or {}
        kubeconfig = base64.b64decode(data[KUBECONFIG_KEY]) if KUBECONFIG_KEY in data else None
        return cls(Meta.of(obj), tuple(data), kubeconfig, dig(obj, "metadata", "annotations", OWNER_ANNOTATION) or "")

    @property
    def enrols(self) -> bool:
        return self.meta.labels.get(KUBECONFIG_LABEL, "").lower() == "true" and not self.meta.deleting


class FleetCaches:
    def __init__(self, hub: Client, clusters_namespace: str, secrets_namespace: str) -> None:
        self.clusters = NameInformer(hub, CLUSTERS, Cluster.of, clusters_namespace)
        self.secrets = NameInformer(hub, SECRETS, Secret.of, secrets_namespace)
        self.flavors = NameInformer(hub, FLAVORS, Flavor.of)
        self.cluster_queues = NameInformer(hub, CLUSTER_QUEUES, Queue.of)
        self.cohorts = NameInformer(hub, COHORTS, Queue.of)

    @property
    def informers(self) -> list[NameInformer[Any]]:
        return [self.clusters, self.secrets, self.flavors, self.cluster_queues, self.cohorts]
