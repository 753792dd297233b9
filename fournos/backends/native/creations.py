"""A fenced pod is created at most once: a first one that we never saw may have been removed, and still run."""

import re
from collections import defaultdict
from collections.abc import Set

from fournos.api import Cause
from fournos.backends.base import NotTaken, Request
from fournos.core.observation import Failure
from hearth.kube.client import Client
from hearth.kube.errors import AlreadyExists, KubeError, ServerError, Unreachable
from hearth.kube.resources import PODS
from hearth.objects import Json, Key

# Admission comes before storage. After any other server error, the pod may have been stored.
_BY_ADMISSION = re.compile(r"failed calling webhook|admission webhook")


class Creations:
    def __init__(self) -> None:
        # By job and attempt: the pods that this process has asked for, unless the answer was a clear no.
        self._sent: dict[Key, dict[str, set[str]]] = defaultdict(dict)

    def sent(self, request: Request) -> Set[str]:
        return self._sent.get(request.job, {}).get(request.attempt_uid, set())

    def forget(self, job: Key) -> None:
        self._sent.pop(job, None)

    async def create(self, client: Client, request: Request, pod: Json) -> Json:
        name, sent = pod["metadata"]["name"], self._sent[request.job].setdefault(request.attempt_uid, set())
        if name in sent:
            if found := await client.find(PODS, name, pod["metadata"]["namespace"]):
                return found
            raise NotTaken(Failure(Cause.EVICTED, f"The pod {name} may have been created, and does not exist now"))
        sent.add(name)
        try:
            return await client.create(PODS, pod, strict=True, retry=False)
        except KubeError as error:
            if not isinstance(error, Unreachable | ServerError | AlreadyExists) or _BY_ADMISSION.search(str(error)):
                sent.remove(name)
            raise
