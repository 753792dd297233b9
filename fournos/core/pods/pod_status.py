"""A pod's status, as a member of an attempt: how far it is, and whose fault it was if it failed."""

import re
from dataclasses import replace
from datetime import datetime, timedelta

from fournos.api import CONTAINERS_ANNOTATION, ROLE_LABEL, Cause, Role
from fournos.core.observation import Failure, Member, State
from fournos.core.pods import guard
from hearth.objects import Json, dig, listing, true_condition
from hearth.redaction import redact_text

LAST_LINES = 10
MAX_DETAIL = 1000

# By a container's reason for waiting. Every pod passes through the others, which explain nothing.
_BLOCKERS = {
    "ErrImagePull": Cause.IMAGE_PULL,
    "ImagePullBackOff": Cause.IMAGE_PULL,
    "ErrImageNeverPull": Cause.IMAGE_PULL,
    "RegistryUnavailable": Cause.IMAGE_PULL,
    "ImageInspectError": Cause.IMAGE_PULL,
    "SignatureValidationFailed": Cause.IMAGE_PULL,
    "CreateContainerError": Cause.TARGET_REFUSED,
    "PreCreateHookError": Cause.TARGET_REFUSED,
    "InvalidImageName": Cause.INVALID,
    "CreateContainerConfigError": Cause.MOUNT,
}
_ROUTINE_WAITS = (None, "ContainerCreating", "PodInitializing")
# By the reason that a kubelet gives for ending a pod. Any other is a refusal to start it.
_KUBELET_REASONS = {
    "Terminated": Cause.NODE_SHUTDOWN,
    "Shutdown": Cause.NODE_SHUTDOWN,
    "NodeLost": Cause.NODE_LOST,
    "Evicted": Cause.EVICTED,
    "Preempting": Cause.EVICTED,
    "DeadlineExceeded": Cause.DEADLINE_EXCEEDED,
    "SysctlForbidden": Cause.INVALID,
}
_OWN_STORAGE_LIMIT = re.compile(r"ephemeral local storage usage exceeds|local ephemeral storage limit|of EmptyDir")
# NVIDIA's device plugin gives a container one share of a GPU at most.
_OWN_DEVICE_REQUEST = "maximum request size for shared resources"
_LACK_OF_ROOM = re.compile(r"Insufficient |Too many pods|free ports|were unschedulable|node\.kubernetes\.io/|no nodes")
# A kubelet gives these to a container that it has lost sight of, as after a reboot.
_UNKNOWN_ENDS = ("ContainerStatusUnknown", "Unknown")


def has_finished(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def member(pod: Json) -> Member:
    meta = pod["metadata"]
    role = Role.LAUNCHER if meta["labels"].get(ROLE_LABEL) == Role.LAUNCHER else Role.WORKER
    who, deciding = f"The {role} {meta['name']}", _deciding_containers(pod)
    state, failure = _result(pod, deciding, who)
    detail = failure.message if failure else _delay(pod, deciding)
    index = meta["name"].rpartition("-")[2]
    container = min(deciding, key=lambda name: not _end(deciding[name]).get("exitCode"), default="")
    is_own_end = state is State.SUCCEEDED or (failure and failure.cause is Cause.PROGRAM_FAILED)
    end = _end(deciding.get(container, {})) if is_own_end else {}
    return Member(
        name=meta["name"],
        role=role,
        state=state,
        ready=state is State.RUNNING and bool(true_condition(pod, "Ready")),
        terminating="deletionTimestamp" in meta,
        live=not has_finished(pod),
        stopped=_has_stopped(pod),
        lease_expires=guard.lease_of(pod),
        clock_lag=_clock_lag(pod),
        detail=f"{who} succeeded" if state is State.SUCCEEDED else detail,
        failure=failure,
        began=state is State.RUNNING or any(map(_has_run, deciding.values())),
        finished_at=_finish_time(pod),
        container=container,
        exit_code=end.get("exitCode"),
        oom_killed=end.get("reason") == "OOMKilled",
        is_evicted=dig(true_condition(pod, "DisruptionTarget"), "reason") == "EvictionByEvictionAPI",
        index=int(index) if index.isdecimal() else 0,
        node=dig(pod, "spec", "nodeName") or "",
        grace_ends=datetime.fromisoformat(meta["deletionTimestamp"]) if "deletionTimestamp" in meta else None,
        finalizers=tuple(meta.get("finalizers") or ()),
    )


def _has_stopped(pod: Json) -> bool:
    """Only its kubelet knows. A controller fails the pods of a deleted Node, and leaves their containers' states."""
    if not dig(pod, "spec", "nodeName"):
        return "deletionTimestamp" in pod["metadata"]  # It can no longer be bound.
    mains, every = _statuses(pod, "containerStatuses"), _statuses(pod, "initContainerStatuses", "containerStatuses")
    # A rejection has no statuses, also when a kubelet that has restarted rejects a pod that still runs.
    if not (has_finished(pod) and mains and all(_was_seen_to_end(each) or _never_started(each) for each in every)):
        return False
    # That a container waits is old news, unless it was the kubelet that ended the pod.
    reasons = {each.get("reason") for each in dig(pod, "status", "conditions") or () if each["type"] == "Ready"}
    closed_by_kubelet = "PodFailed" in reasons or any(_end(each) and _never_started(each) for each in every)
    return closed_by_kubelet or all(map(_end, mains))


def _finish_time(pod: Json) -> datetime | None:
    times = [_end(each).get("finishedAt") for each in _statuses(pod, "containerStatuses")]
    return max(map(datetime.fromisoformat, filter(None, times))) if times and all(times) else None


def _clock_lag(pod: Json) -> timedelta:
    """The API server dates the binding, and the kubelet the start, which cannot really have come first."""
    bound, started = dig(true_condition(pod, "PodScheduled"), "lastTransitionTime"), dig(pod, "status", "startTime")
    if not (bound and started and guard.lease_of(pod)):
        return timedelta()
    return max(datetime.fromisoformat(bound) - datetime.fromisoformat(started), timedelta())


def _was_seen_to_end(status: Json) -> bool:
    return bool(end := _end(status)) and end.get("reason") != "ContainerStatusUnknown"


def _never_started(status: Json) -> bool:
    return not (_has_run(status) or status.get("containerID") or status.get("lastState") or status.get("restartCount"))


def _deciding_containers(pod: Json) -> dict[str, Json]:
    """Their statuses by name. A container that a webhook has injected is not among them."""
    named = dig(pod, "metadata", "annotations", CONTAINERS_ANNOTATION)
    names = named.split(",") if named else [container["name"] for container in pod["spec"]["containers"]]
    statuses = {status["name"]: status for status in _statuses(pod, "containerStatuses")}
    return {name: statuses.get(name, {}) for name in names}


def _result(pod: Json, deciding: dict[str, Json], who: str) -> tuple[State, Failure | None]:
    phase, ends = dig(pod, "status", "phase"), [_end(status) for status in deciding.values()]
    # A kubelet reports the last exit a moment before the pod's phase, and only with the phase does it say why.
    is_settled = has_finished(pod) or not all(map(_end, _statuses(pod, "containerStatuses")))
    succeeded = phase == "Succeeded" or (is_settled and all(end.get("exitCode") == 0 for end in ends))
    failed = not succeeded and (phase == "Failed" or (is_settled and any(end.get("exitCode") for end in ends)))
    ongoing = State.RUNNING if phase == "Running" else State.STARTING

    if interruption := _interruption(pod, ends):
        cause, words = interruption
        verb = "was lost" if cause.is_disruption else "failed"
        message = f"{who} {verb} ({words[:MAX_DETAIL]}){_exit(pod, deciding)}"
        # Only its device plugins make a kubelet refuse a pod unexpectedly. Any other refusal is of the pod's making.
        is_unexpected = cause is Cause.NODE_REJECTED and words.startswith("UnexpectedAdmissionError")
        at_fault = cause in (Cause.NODE_LOST, Cause.NODE_SHUTDOWN) or is_unexpected
        failure = _failure(pod, cause, message, node_at_fault=at_fault, needs_room=cause is Cause.NODE_REJECTED)
        # A pod whose lease expired during an init container stays Pending.
        return State.FAILED if succeeded or failed or cause is Cause.LEASE_EXPIRED else ongoing, failure
    if failed:
        return State.FAILED, _refusal(pod) or _failure(pod, Cause.PROGRAM_FAILED, f"{who} failed{_exit(pod, deciding)}")
    return (State.SUCCEEDED, None) if succeeded else (ongoing, _blocker(pod))


def _interruption(pod: Json, ends: list[Json]) -> tuple[Cause, str] | None:
    """What ended the pod from outside. A program that then exits with 0 has still not finished its work."""
    status, condition = pod.get("status") or {}, true_condition(pod, "DisruptionTarget") or {}
    said = condition.get("message") or condition.get("reason", "")
    if has_finished(pod) and (reason := status.get("reason")):
        words = ": ".join(filter(None, (reason, status.get("message"))))
        if _OWN_STORAGE_LIMIT.search(words):
            return Cause.PROGRAM_FAILED, words
        if _OWN_DEVICE_REQUEST in words:
            return Cause.INVALID, words
        is_rejection = "Pod was rejected" in words and reason == "Evicted"
        return Cause.NODE_REJECTED if is_rejection else _KUBELET_REASONS.get(reason, Cause.NODE_REJECTED), words
    if condition.get("reason") == "TerminationByKubelet":
        return Cause.NODE_SHUTDOWN if "shutdown" in said else Cause.EVICTED, said
    if condition.get("reason") == "DeletionByPodGC" and not all(ends):
        return Cause.NODE_LOST, said
    if _outlasted_its_lease(pod, ends):
        return Cause.LEASE_EXPIRED, "its lease expired, and its guard stopped it"
    if guard.is_down(pod) and not all(ends) and not has_finished(pod):
        return Cause.LEASE_EXPIRED, "its guard was killed and has not come back"
    if "deletionTimestamp" in pod["metadata"]:
        if _ended_before_deletion(pod, ends):
            return None
        return Cause.EVICTED, f"Evicted: {said}" if said else "it has been deleted"
    if any(end.get("reason") in _UNKNOWN_ENDS for end in ends):
        return Cause.EVICTED, "its node has lost track of it, as after a reboot"
    return None


def _outlasted_its_lease(pod: Json, ends: list[Json]) -> bool:
    """Whether its result was still open at the expiry. All these times are by its node's clock."""
    reported = guard.reported_expiry(pod)
    if not (expiry := reported or guard.lease_of(pod)):
        return False
    inits = map(_end, _init_steps(pod))
    timed = [end for end in (*inits, *ends) if end.get("finishedAt")]
    early = [end for end in timed if datetime.fromisoformat(end["finishedAt"]) < expiry]
    if all(end in early for end in ends) or any(end["exitCode"] for end in early):
        return False
    # The kubelet may show a program's exit a moment before the guard's report.
    return reported is not None or early != timed


def _init_steps(pod: Json) -> list[Json]:
    """The statuses of the template's init containers. A native sidecar is restarted, so its end decides nothing."""
    sidecars = [each["name"] for each in pod["spec"].get("initContainers") or () if guard.is_sidecar(each)]
    return [each for each in _statuses(pod, "initContainerStatuses") if each["name"] not in (*guard.NAMES, *sidecars)]


def _ended_before_deletion(pod: Json, ends: list[Json]) -> bool:
    meta = pod["metadata"]
    grace = timedelta(seconds=meta.get("deletionGracePeriodSeconds") or 0)
    asked = datetime.fromisoformat(meta["deletionTimestamp"]) - grace
    # The kubelet's own last DELETE moves that time to after the exit. An eviction's condition keeps the first.
    if disrupted := dig(true_condition(pod, "DisruptionTarget"), "lastTransitionTime"):
        asked = min(asked, datetime.fromisoformat(disrupted))
    return all(end.get("finishedAt") and datetime.fromisoformat(end["finishedAt"]) < asked for end in ends)


def _exit(pod: Json, deciding: dict[str, Json]) -> str:
    """The first container that failed, with its last lines."""
    for status in (*deciding.values(), *_init_steps(pod)):
        if _was_seen_to_end(status) and (end := _end(status))["exitCode"]:
            # Redacted before it is cut, or half a key would no longer look like one.
            lines = "\n".join(redact_text(end.get("message") or "").strip().splitlines()[-LAST_LINES:])
            text = f": container {status['name']} ended with exit code {end['exitCode']} ({end.get('reason', 'Error')})"
            return f"{text}\n{lines[-MAX_DETAIL:]}".rstrip()
    return ""


def _blocker(pod: Json) -> Failure | None:
    for condition in dig(pod, "status", "conditions") or ():
        if (condition["type"], condition["status"], condition.get("reason")) == (
            "PodScheduled",
            "False",
            "Unschedulable",
        ):
            # What follows only explains why preempting other pods would not help.
            said = condition.get("message", "").partition(" preemption: ")[0][:MAX_DETAIL]
            needs_room = bool(_LACK_OF_ROOM.search(said))
            return _failure(pod, Cause.UNSCHEDULABLE, f"Unschedulable: {said}", needs_room=needs_room)
    scheduler, was_answered = dig(pod, "spec", "schedulerName"), dig(pod, "status", "conditions")
    if scheduler not in (None, "default-scheduler") and not (was_answered or dig(pod, "spec", "nodeName")):
        return _failure(pod, Cause.UNSCHEDULABLE, f"Unschedulable: the scheduler {scheduler} has not answered")
    for reason, words in _waits(pod):
        if reason in _BLOCKERS:
            return replace(_failure(pod, _BLOCKERS[reason], words), of_guard=_guard_waits_for(pod, reason))
    return _refusal(pod)


def _refusal(pod: Json) -> Failure | None:
    if complaint := guard.complaint(pod):
        failure = _failure(pod, Cause.TARGET_REFUSED, f"The guard cannot run: {complaint[:MAX_DETAIL]}")
        return replace(failure, of_guard=True)
    return None


def _guard_waits_for(pod: Json, reason: str) -> bool:
    guards = (each for each in _statuses(pod, "initContainerStatuses") if each["name"] in guard.NAMES)
    return any(dig(each, "state", "waiting", "reason") == reason for each in guards)


def _delay(pod: Json, deciding: dict[str, Json]) -> str:
    """What a pod is waiting for, when that is no failure."""
    exited = [name for name, status in deciding.items() if _end(status)]
    if exited and (running := deciding.keys() - exited):
        return (
            f"the container {listing(exited)} has finished, and {listing(running)} still runs; "
            "to let one container decide, name it in run.mainContainer"
        )
    for condition in dig(pod, "status", "conditions") or ():
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return redact_text(f"{condition.get('reason')}: {condition.get('message', '')}"[:MAX_DETAIL])
    return next((redact_text(words) for _, words in _waits(pod)), "")


def _waits(pod: Json) -> list[tuple[str, str]]:
    waits = [
        dig(each, "state", "waiting") or {} for each in _statuses(pod, "initContainerStatuses", "containerStatuses")
    ]
    unusual = [wait for wait in waits if wait.get("reason") not in _ROUTINE_WAITS]
    return [
        ("", "the guard holds its start until the lease is renewed")
        if guard.holds_back(wait)
        else (wait["reason"], f"{wait['reason']}: {wait.get('message', '')}"[:MAX_DETAIL])
        for wait in unusual
    ]


def _failure(
    pod: Json, cause: Cause, message: str, *, node_at_fault: bool = False, needs_room: bool = False
) -> Failure:
    return Failure(cause, redact_text(message), dig(pod, "spec", "nodeName") or "", node_at_fault, needs_room)


def _statuses(pod: Json, *fields: str) -> list[Json]:
    return [status for field in fields for status in dig(pod, "status", field) or ()]


def _end(status: Json) -> Json:
    return dig(status, "state", "terminated") or {}


def _has_run(status: Json) -> bool:
    if dig(status, "state", "running") is not None or dig(status, "lastState", "running") is not None:
        return True
    return _was_seen_to_end(status)
