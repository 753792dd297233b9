"""The rights that the daemon needs, and asking an API server whether someone has them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from fournos.api import JOBS
from fournos.cli.hub import Namespaces, target_client
from hearth.api import CLUSTERS
from hearth.controller.probe import probe
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.resources import CONFIG_MAPS, EVENTS, LEASES, NODES, PODS, SECRETS, SERVICES
from hearth.kueue import CLUSTER_QUEUES, COHORTS, FLAVORS, LOCAL_QUEUES, PRIORITY_CLASSES, WORKLOADS
from hearth.objects import Json, Resource

_OWN_REVIEWS = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
_REVIEWS = Resource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
TARGET_FIX = "apply deploy/target-access.yaml there, and use the token that it makes"


@dataclass(frozen=True)
class Need:
    resource: Resource
    verbs: str
    namespace: str = ""
    subresource: str = ""
    name: str = ""

    def attributes(self, verb: str) -> Json:
        where = {"namespace": self.namespace, "subresource": self.subresource, "name": self.name}
        return {"verb": verb, "group": self.resource.group, "resource": self.resource.plural} | where

    def __str__(self) -> str:
        what = "/".join(filter(None, (self.resource.plural, self.subresource)))
        return f"{what} in {self.namespace}" if self.namespace else what


def on_hub(namespaces: Namespaces, lease: str) -> list[Need]:
    jobs, clusters = namespaces.jobs, namespaces.clusters
    return [
        Need(FLAVORS, "get list watch create patch delete"),
        Need(CLUSTER_QUEUES, "get list watch patch"),
        Need(COHORTS, "get list watch patch"),
        Need(PRIORITY_CLASSES, "list watch"),
        Need(JOBS, "get list watch create patch delete", jobs),
        Need(JOBS, "patch", jobs, "status"),
        Need(WORKLOADS, "get list watch create patch delete", jobs),
        Need(WORKLOADS, "patch", jobs, "status"),
        Need(LOCAL_QUEUES, "list watch", jobs),
        Need(SECRETS, "list watch", namespaces.secrets),
        Need(CLUSTERS, "get list watch create patch", clusters),
        Need(CLUSTERS, "patch", clusters, "status"),
        Need(LEASES, "get patch", clusters, name=lease),
        *(Need(EVENTS, "create", namespace) for namespace in sorted({jobs, clusters})),
    ]


def on_target(namespace: str) -> list[Need]:
    return [
        Need(NODES, "list"),
        Need(PODS, "get list watch create delete", namespace),
        Need(CONFIG_MAPS, "get list watch create deletecollection", namespace),
        Need(SERVICES, "get create deletecollection", namespace),
        Need(SECRETS, "get create deletecollection", namespace),
    ]


async def lacking(client: Client, needs: Sequence[Need], subject: Json | None = None) -> list[str]:
    """What the subject, by default the client's own user, may not do."""

    async def refused(need: Need) -> str:
        verbs = []
        for verb in need.verbs.split():
            spec = {"resourceAttributes": need.attributes(verb)} | (subject or {})
            if not (await client.create(_REVIEWS if subject else _OWN_REVIEWS, {"spec": spec}))["status"]["allowed"]:
                verbs.append(verb)
        return f"{', '.join(verbs)} {need}" if verbs else ""

    return list(filter(None, await asyncio.gather(*map(refused, needs))))


def service_account(namespace: str, name: str) -> Json:
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
    return {"user": f"system:serviceaccount:{namespace}:{name}", "groups": groups}


async def unready(credentials: Credentials, timeout: float) -> str:
    """Why the daemon's own probe would fail from this machine."""
    result = await probe(credentials, timeout)
    return result.message if result and result.cause else ""


async def lacking_on_target(credentials: Credentials, namespace: str) -> str:
    async with target_client(credentials) as client:
        missing = await lacking(client, on_target(namespace))
    return f"its credentials may not {'; '.join(missing)}" if missing else ""
