"""A pod is created at most once: a first one that we never saw may have run, and been removed."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Set
from contextlib import aclosing

from fournos.api import ATTEMPT_LABEL, Cause
from fournos.backends.base import Request, TargetUnavailable
from fournos.backends.native.target import Target
from fournos.core.observation import Failure
from hearth.kube.client import Client
from hearth.kube.decoding import decode
from hearth.kube.errors import AlreadyExists, Expired, KubeError, Refused, ServerError, Unreachable
from hearth.kube.resources import PODS
from hearth.objects import Json, Key, Resource, dig

# Admission comes before storage. After any other server error, the pod may have been stored.
_BY_ADMISSION = re.compile(r"failed calling webhook|admission webhook")
# A watch sends what it has in store at once.
_HISTORY_SECONDS = 1


class Creations:
    def __init__(self) -> None:
        # By job and attempt: the pods that this process has asked for, unless the answer was a clear no.
        self._sent: dict[Key, dict[str, set[str]]] = defaultdict(dict)

    def sent(self, request: Request) -> Set[str]:
        return self._sent.get(request.job, {}).get(request.attempt_uid, set())

    def forget(self, job: Key) -> None:
        self._sent.pop(job, None)

    async def missing(self, target: Target, request: Request, names: Set[str]) -> set[str]:
        """Those of the uncached pods to create. Raises TargetUnavailable if one may have come and gone."""
        doubted = set(names if request.is_inherited else names & self.sent(request))
        if not doubted:
            return set(names)
        selector = target.scope.selector(request.attempt_uid)
        # The list comes first, so that a pod which it lacks and the history has is one that has gone.
        found = await target.client.list(PODS, target.scope.namespace, labels=selector)
        for pod in found:
            target.pods.remember(pod)
        absent = set(names) - {pod["metadata"]["name"] for pod in found}
        if doubted := doubted & absent:
            path, since = PODS.path(target.scope.namespace), request.requested_at_version
            removed = None if request.needs_guard or not since else await _removed(target.client, path, selector, since)
            if lost := doubted if removed is None else doubted & removed:
                raise TargetUnavailable(
                    Failure(Cause.EVICTED, f"The pod {min(lost)} may have been created, and is gone now")
                )
        return absent

    async def create(self, client: Client, request: Request, pod: Json) -> Json:
        name, sent = pod["metadata"]["name"], self._sent[request.job].setdefault(request.attempt_uid, set())
        is_first = name not in sent
        sent.add(name)
        try:
            return await create_or_adopt(client, PODS, pod, retry=False)
        except KubeError as error:
            is_no = not isinstance(error, Unreachable | ServerError | AlreadyExists) or _BY_ADMISSION.search(str(error))
            if is_no and is_first:
                sent.remove(name)
            raise


async def create_or_adopt(client: Client, resource: Resource, body: Json, *, retry: bool = True) -> Json:
    """Create the object, or find that an earlier try did. A namesake of another attempt is never adopted."""
    meta = body["metadata"]
    try:
        return await client.create(resource, body, strict=True, retry=retry)
    except AlreadyExists:
        if (existing := await client.find(resource, meta["name"], meta["namespace"])) is None:
            raise
        if dig(existing, "metadata", "labels", ATTEMPT_LABEL) != meta["labels"][ATTEMPT_LABEL]:
            raise Refused("one of that name belongs to something else") from None
        return existing


async def _removed(client: Client, path: str, selector: str, since: str) -> set[str] | None:
    """The pods that were removed after that resourceVersion. None if the API server no longer knows."""
    query = {"watch": "true", "labelSelector": selector, "resourceVersion": since, "timeoutSeconds": _HISTORY_SECONDS}
    began = asyncio.get_running_loop().time()
    try:
        async with aclosing(client.lines(path, query, idle=_HISTORY_SECONDS + 3)) as lines:
            events = [decode(line) async for line in lines]
    except Expired:
        return None
    if any(event["type"] == "ERROR" for event in events):
        return None
    if asyncio.get_running_loop().time() - began < _HISTORY_SECONDS:
        raise Unreachable("the watch of the pods' history broke off")
    return {event["object"]["metadata"]["name"] for event in events if event["type"] == "DELETED"}
