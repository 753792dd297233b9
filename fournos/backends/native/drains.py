"""What `kubectl drain` does to our pods: it evicts those whose job restarts, and waits for the others.

It refuses a pod without a controller, so each pod names its namespace as one, which cannot go before the pod does. That
alone would let it evict any pod, so it is done only where the budget of deploy/target-access.yaml protects the others.
"""

import asyncio
from contextlib import suppress

from fournos.backends.native.target import Target
from hearth.kube.errors import Forbidden
from hearth.kube.resources import NAMESPACES
from hearth.objects import Json, Resource

DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
BUDGET = "fournos-hold-drain"


async def pod_owner(target: Target) -> Json | None:
    name, client = target.scope.namespace, target.client
    with suppress(Forbidden):
        budget, namespace = await asyncio.gather(
            client.find(DISRUPTION_BUDGETS, BUDGET, name), client.find(NAMESPACES, name)
        )
        if budget and namespace:
            uid = namespace["metadata"]["uid"]
            return {"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": uid, "controller": True}
    return None
