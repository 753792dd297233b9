"""The status that a kubelet reports for a pod. Each function returns the fields to change."""

from fournos.sandbox.kubelet.pod_worker import PodWorker
from fournos.sandbox.pod_script import is_sidecar
from hearth.objects import Json, true_condition

ENDED = ("Succeeded", "Failed")
_SHUTDOWN = "Pod was terminated in response to imminent node shutdown."


def reported(worker: PodWorker, now: str) -> Json:
    pod, phase = worker.pod, worker.phase
    ready = _readiness(worker)
    conditions = [_initialization(worker), ready | {"type": "Ready"}, ready | {"type": "ContainersReady"}]
    conditions.append({"type": "PodScheduled", "status": "True"})
    status = {
        "phase": phase,
        "startTime": pod["status"].get("startTime", now),
        "containerStatuses": [_container(worker, container) for container in worker.mains],
    }
    if worker.inits:
        status["initContainerStatuses"] = [_container(worker, container) for container in worker.inits]
    # A kubelet tells of a shutdown only when the containers have ended, and gives a reason only for a failure.
    if worker.node_shut_down and phase in ENDED:
        disruption = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
        conditions.append(disruption | {"message": _SHUTDOWN})
        if phase == "Failed":
            status |= {"reason": "Terminated", "message": _SHUTDOWN}
    return status | {"conditions": with_conditions(pod, conditions, now)}


def rejected(reason: str, message: str, now: str) -> Json:
    return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}", "startTime": now}


def unreachable(pod: Json, now: str) -> Json:
    """All that the node lifecycle controller changes in the pods of a silent node."""
    if not true_condition(pod, "Ready"):
        return {}
    return {"conditions": with_conditions(pod, [{"type": "Ready", "status": "False"}], now)}


def with_conditions(obj: Json, changed: list[Json], now: str) -> list[Json]:
    """The object's conditions with these in their places. A transition time moves only with the status."""
    conditions = {condition["type"]: condition for condition in obj["status"].get("conditions", ())}
    for new in changed:
        old = conditions.get(new["type"], {})
        since = old.get("lastTransitionTime") if old.get("status") == new["status"] else None
        probed = {field: old[field] for field in ("lastProbeTime", "lastHeartbeatTime") if field in old}
        conditions[new["type"]] = new | probed | {"lastTransitionTime": since or now}
    return list(conditions.values())


def _initialization(worker: PodWorker) -> Json:
    if worker.is_initialized():
        return {"type": "Initialized", "status": "True"}
    names = " ".join(init["name"] for init in worker.inits if not worker.is_ready(init))
    message = f"containers with incomplete status: [{names}]"
    return {"type": "Initialized", "status": "False", "reason": "ContainersNotInitialized", "message": message}


def _readiness(worker: PodWorker) -> Json:
    if worker.phase in ENDED:
        return {"status": "False", "reason": "PodFailed" if worker.phase == "Failed" else "PodCompleted"}
    serving = (*filter(is_sidecar, worker.inits), *worker.mains)
    if names := " ".join(container["name"] for container in serving if not worker.is_ready(container)):
        message = f"containers with unready status: [{names}]"
        return {"status": "False", "reason": "ContainersNotReady", "message": message}
    return {"status": "True"}


def _container(worker: PodWorker, container: Json) -> Json:
    state = worker.states[container["name"]]
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "" if "waiting" in state else "simulated",
        "restartCount": 0,
        "ready": worker.is_ready(container),
        "started": "running" in state,
        "state": state,
        "lastState": {},
    }
