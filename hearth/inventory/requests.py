"""What a pod takes of its node, counted as the scheduler counts it."""

import math
from typing import Any

from hearth.objects import Json, dig, quantity

PODS = "pods"


def pod_requests(spec: Json) -> dict[str, float]:
    """In cores, bytes and pieces, with the pod itself as one of `pods`. What cannot be read asks for nothing."""
    running: dict[str, float] = {}
    peak: dict[str, float] = {}
    for container in _list(dig(spec, "initContainers")):
        # An init container runs beside the sidecars before it. A sidecar stays.
        total = _sum(running, _requests(container))
        peak = _max(peak, total)
        if dig(container, "restartPolicy") == "Always":
            running = total
    for container in _list(dig(spec, "containers")):
        running = _sum(running, _requests(container))
    whole_pod = _amounts(dig(spec, "resources", "limits")) | _max(running, peak)
    whole_pod |= _amounts(dig(spec, "resources", "requests"))
    total = _sum(whole_pod, _amounts(dig(spec, "overhead")))
    return {resource: amount for resource, amount in total.items() if amount} | {PODS: 1}


def _requests(container: object) -> dict[str, float]:
    """The API server makes a limit the request, unless there is one."""
    return _amounts(dig(container, "resources", "limits")) | _amounts(dig(container, "resources", "requests"))


def _amounts(resources: object) -> dict[str, float]:
    return {resource: _amount(value) for resource, value in resources.items()} if isinstance(resources, dict) else {}


def _amount(value: Any) -> float:
    try:
        amount = float(quantity(value))
    except (ArithmeticError, ValueError):
        return 0
    return amount if 0 < amount < math.inf else 0


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _sum(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
    return first | {resource: first.get(resource, 0) + amount for resource, amount in second.items()}


def _max(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
    return first | {resource: max(first.get(resource, 0), amount) for resource, amount in second.items()}
