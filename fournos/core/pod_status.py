"""A pod's status, as a member of an attempt."""

from fournos.api import ROLE_LABEL, Role
from fournos.core.observation import Member, State
from hearth.objects import Json, dig, true_condition
from hearth.redaction import redact_text

LAST_LINES = 10
MAX_DETAIL = 1000
# Every pod passes through these, so they explain nothing and would only churn the job's status.
_ROUTINE_WAITS = ("ContainerCreating", "PodInitializing")


def has_finished(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def needs_delete(pod: Json, grace: int | None) -> bool:
    """Whether a DELETE with this grace period would bring the pod's end any closer."""
    meta = pod["metadata"]
    if "deletionTimestamp" not in meta:
        return True
    given: int = meta["deletionGracePeriodSeconds"]
    # The API server marks such a pod and then removes it. If the connection breaks between the two, it stays.
    half_deleted = given == 0 and not meta.get("finalizers")
    return half_deleted or (grace is not None and given > grace)


def member(pod: Json) -> Member:
    meta, phase = pod["metadata"], dig(pod, "status", "phase")
    role = Role.LAUNCHER if meta["labels"].get(ROLE_LABEL) == Role.LAUNCHER else Role.WORKER
    who, terminating = f"The {role} {meta['name']}", "deletionTimestamp" in meta
    # The pod stays Running while a sidecar does, but a failed container has already decided.
    if phase == "Failed" or _failed_container(pod, "containerStatuses"):
        state, detail = State.FAILED, f"{who} failed{_failure(pod)}"
    elif phase == "Succeeded":
        state, detail = State.SUCCEEDED, f"{who} succeeded"
    else:
        state = State.RUNNING if phase == "Running" else State.STARTING
        detail = _disruption(pod) if terminating else _delay(pod)
    ready = state is State.RUNNING and bool(true_condition(pod, "Ready"))
    return Member(meta["name"], role, state, ready, terminating, not has_finished(pod), redact_text(detail))


def _failed_container(pod: Json, *fields: str) -> Json | None:
    statuses: list[Json] = [status for field in fields for status in dig(pod, "status", field) or ()]
    return next((status for status in statuses if dig(status, "state", "terminated", "exitCode")), None)


def _failure(pod: Json) -> str:
    status = pod["status"]
    cause = ": ".join(filter(None, (status.get("reason"), status.get("message")))) or _disruption(pod)
    text = f" ({cause[:MAX_DETAIL]})" if cause else ""
    if container := _failed_container(pod, "containerStatuses", "initContainerStatuses"):
        ended = container["state"]["terminated"]
        text += (
            f": container {container['name']} ended with exit code {ended['exitCode']} ({ended.get('reason', 'Error')})"
        )
        # Redacted before it is cut, or half a key would no longer look like one.
        if lines := redact_text(ended.get("message") or "").strip().splitlines()[-LAST_LINES:]:
            text += "\n" + "\n".join(lines)[-MAX_DETAIL:]
    return text


def _disruption(pod: Json) -> str:
    condition = true_condition(pod, "DisruptionTarget")
    return f"Evicted: {condition.get('message') or condition.get('reason')}" if condition else ""


def _delay(pod: Json) -> str:
    for condition in dig(pod, "status", "conditions") or ():
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return f"{condition.get('reason', 'Unschedulable')}: {condition.get('message', '')}"[:MAX_DETAIL]
    for field in ("initContainerStatuses", "containerStatuses"):
        for status in dig(pod, "status", field) or ():
            waiting = dig(status, "state", "waiting") or {}
            if waiting.get("reason") not in (None, *_ROUTINE_WAITS):
                return f"{waiting['reason']}: {waiting.get('message', '')}"[:MAX_DETAIL]
    return ""
