"""Why a pod does not start, where its status says nothing and only its Events tell."""

from fournos.api import Cause
from fournos.backends.native.target import Pod, Target
from fournos.core.observation import Failure
from fournos.core.pods.pod_status import MAX_DETAIL
from hearth.kube.errors import Forbidden
from hearth.kube.resources import EVENTS
from hearth.objects import Json, Key
from hearth.redaction import redact_text

_MOUNT_FAILURES = ("FailedMount", "FailedAttachVolume", "FailedMapVolume")
# These come only after the volumes are there.
_PROGRESS = ("Pulling", "Pulled", "Created", "Started")


async def ask(target: Target, key: Key, pod: Pod) -> Failure | str | None:
    """A failure, a remark for the job's message, or nothing."""
    query = {"fieldSelector": f"involvedObject.uid={pod.uid}", "limit": 100}
    try:
        events = (await target.client.request("GET", EVENTS.path(key.namespace), query=query))["items"]
    except Forbidden:
        return "not ready yet; the cluster's role may not list events, which would tell why"
    return explain(events, pod.member.node)


def explain(events: list[Json], node: str) -> Failure | str | None:
    if any(event.get("reason") in _PROGRESS for event in events):
        return None
    warnings = [
        event for event in events if event.get("type") == "Warning" and event.get("reason") != "FailedScheduling"
    ]
    # A kubelet also repeats that it has timed out, which names no cause.
    last = max(
        warnings, key=lambda e: ("timed out" not in e.get("message", ""), e.get("lastTimestamp") or ""), default=None
    )
    if last is None:
        return None
    message = redact_text(f"{last.get('reason')}: {last.get('message', '')}")[:MAX_DETAIL]
    return Failure(Cause.MOUNT, message, node) if last.get("reason") in _MOUNT_FAILURES else message
