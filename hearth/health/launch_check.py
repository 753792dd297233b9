"""Whether a cluster that answers its probes can also take work. Every write here is a dry run."""

import re

from hearth.kube.client import Client
from hearth.kube.errors import (
    AlreadyExists,
    Conflict,
    Forbidden,
    KubeError,
    NotFound,
    Refused,
    ServerError,
    Unreachable,
)
from hearth.kube.resources import CONFIG_MAPS, NAMESPACES, NODES, PODS, SECRETS, SELF_ACCESS_REVIEWS, SERVICES
from hearth.kueue import MANAGED_BY_LABEL, MANAGER
from hearth.objects import Json, Resource

# RBAC, a Terminating namespace, a ResourceQuota and a policy all answer 403. Only the first two stop every job alike.
_STOPS_EVERY_JOB = re.compile(r'" cannot \w+ resource "|in namespace \S+ because it is being terminated')
_POLICY = re.compile(r"denied (the )?request")
# What deploy/target-access.yaml grants and does not mark as optional.
REQUIRED_RIGHTS = {
    NODES: ("list", "watch"),
    PODS: ("get", "list", "watch", "create", "delete"),
    CONFIG_MAPS: ("get", "list", "watch", "create", "deletecollection"),
    SERVICES: ("get", "create", "deletecollection"),
    SECRETS: ("get", "create", "deletecollection"),
}


async def launch_failure(client: Client, namespace: str) -> KubeError | None:
    """What would keep any job from starting there. Raises a KubeError that proves nothing either way, such as 429."""
    try:
        await _try_all(client, namespace)
    except NotFound:
        if failure := await _namespace_failure(client, namespace):
            return failure
    except (Forbidden, ServerError, Unreachable) as error:
        return error
    return await missing_right(client, namespace)


async def missing_right(client: Client, namespace: str) -> Forbidden | None:
    missing = [
        f"{verb} {resource.plural}"
        for resource, verbs in REQUIRED_RIGHTS.items()
        for verb in verbs
        if not await is_allowed(client, verb, resource, "" if resource is NODES else namespace)
    ]
    fix = "apply the current deploy/target-access.yaml there"
    return Forbidden(f"its role may not {', '.join(missing)}; {fix}") if missing else None


async def access_failure(client: Client, namespace: str) -> KubeError | None:
    """The same for a team's namespace. We never create one, since it would lack its NetworkPolicy."""
    try:
        await _try_all(client, namespace)
    except (Forbidden, NotFound) as error:
        return error
    return None


async def may_patch_pods(client: Client, namespace: str) -> bool:
    return await is_allowed(client, "patch", PODS, namespace)


async def is_allowed(client: Client, verb: str, resource: Resource, namespace: str, subresource: str = "") -> bool:
    attributes = {"verb": verb, "resource": resource.plural, "subresource": subresource, "namespace": namespace}
    question = {"resourceAttributes": attributes}
    return bool((await client.create(SELF_ACCESS_REVIEWS, {"spec": question}))["status"]["allowed"])


async def refuses_guard(client: Client, namespace: str) -> bool:
    """Whether a policy, such as OpenShift's, takes pods but none that run as root with the capability KILL."""

    async def is_refused(pod: Json) -> bool:
        try:
            await client.create(PODS, pod, dry_run=True)
        except (Refused, NotFound):
            return True
        return False

    guard = {"runAsUser": 0, "runAsNonRoot": False, "capabilities": {"drop": ["ALL"], "add": ["KILL"]}}
    return await is_refused(dict(_objects(namespace, guard))[PODS]) and not await is_refused(
        dict(_objects(namespace))[PODS]
    )


async def _try_all(client: Client, namespace: str) -> None:
    for resource, body in _objects(namespace):
        await _try_create(client, resource, body)
    for resource in (PODS, CONFIG_MAPS):
        await client.request("GET", resource.path(namespace), query={"limit": 1})


async def _try_create(client: Client, resource: Resource, body: Json) -> None:
    """A refusal of this one object is no failure: a job's own may well pass."""
    try:
        await client.create(resource, body, dry_run=True)
    except (Refused, Conflict, ServerError) as error:
        if not _POLICY.search(str(error)) and (isinstance(error, ServerError) or _STOPS_EVERY_JOB.search(str(error))):
            raise


async def _namespace_failure(client: Client, namespace: str) -> KubeError | None:
    try:
        await client.create(NAMESPACES, {"metadata": {"name": namespace}}, dry_run=True)
    except AlreadyExists:
        pass
    except (Refused, NotFound, ServerError, Unreachable) as error:
        return NotFound(f"namespace {namespace} is missing, and cannot be created: {error}")
    return None


def _objects(namespace: str, privileges: Json | None = None) -> list[tuple[Resource, Json]]:
    metadata = {"name": "fournos-launch-check", "namespace": namespace, "labels": {MANAGED_BY_LABEL: MANAGER}}
    # Restricted, so that Pod Security lets it through to the webhooks behind it.
    restricted = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "main", "image": "never-pulled", "securityContext": restricted | (privileges or {})}
    return [
        (CONFIG_MAPS, {"metadata": metadata}),
        (SECRETS, {"metadata": metadata}),
        (SERVICES, {"metadata": metadata, "spec": {"clusterIP": "None"}}),
        (PODS, {"metadata": metadata, "spec": {"restartPolicy": "Never", "containers": [container]}}),
    ]
