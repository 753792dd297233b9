"""Which containers of an attempt's pods hold the output that someone asks for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from fournos.api import CONTAINERS_ANNOTATION, DEFAULT_CONTAINER_ANNOTATION, Role
from fournos.core.pods import guard
from hearth.objects import Json, Model, dig

_MEMBER = re.compile(rf"(?:{Role.LAUNCHER}|{Role.WORKER}-\d+)$")


@dataclass(frozen=True, slots=True)
class LoggedContainer:
    pod: str
    container: str

    @property
    def member(self) -> str:
        """In a gang: `launcher` or `worker-N`."""
        match = _MEMBER.search(self.pod)
        return match[0] if match else self.pod


@dataclass(frozen=True, slots=True)
class ArchivedLog(Model):
    pod: str
    container: str
    # Whether it is shown when no container is named.
    is_default: bool


def of_gang(pods: Iterable[Json], container: str | None = None) -> list[LoggedContainer]:
    """One container of each pod, if it has started."""
    chosen = [(pod, container or _default_container(pod)) for pod in pods]
    return sorted(_started(chosen), key=lambda source: (len(source.member), source.member))


def of_pipeline(pods: Iterable[Json], container: str | None = None) -> list[LoggedContainer]:
    """Every step that has started, in order."""
    ordered = sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])
    steps = [(pod, each["name"]) for pod in ordered for each in pod["spec"]["containers"]]
    return _started([(pod, step) for pod, step in steps if container in (None, step)])


def of_attempt(pods: Iterable[Json], is_pipeline: bool) -> list[LoggedContainer]:
    return (of_pipeline if is_pipeline else of_gang)(pods)


def to_archive(pods: list[Json], is_pipeline: bool) -> list[ArchivedLog]:
    """Those that have started, sidecars and set-up steps included."""
    shown = dict.fromkeys(of_attempt(pods, is_pipeline))
    started = _started([(pod, name) for pod in pods for name in archived_names(pod)])
    return [ArchivedLog(each.pod, each.container, each in shown) for each in shown | dict.fromkeys(started)]


def first_failed(pods: Iterable[Json]) -> LoggedContainer | None:
    failures = [
        (ended.get("finishedAt") or "", pod["metadata"]["name"], name)
        for pod in pods
        for name, state in states(pod).items()
        if (ended := state.get("terminated")) and ended["exitCode"] and ended.get("startedAt")
    ]
    return LoggedContainer(*min(failures)[1:]) if failures else None


def container_names(pod: Json) -> list[str]:
    return [each["name"] for field in ("containers", "initContainers") for each in pod["spec"].get(field, ())]


def archived_names(pod: Json) -> list[str]:
    """The guards would triple the open streams, and all that they say is in the pod's status."""
    return [name for name in container_names(pod) if name not in guard.NAMES]


def states(pod: Json) -> dict[str, Json]:
    fields = ("containerStatuses", "initContainerStatuses")
    return {each["name"]: each["state"] for field in fields for each in dig(pod, "status", field) or ()}


def lasting_state(pod: Json, container: str) -> Json:
    """A sidecar that has ended is only waiting, while its pod goes on."""
    state = states(pod).get(container) or {"waiting": {}}
    sidecars = [each["name"] for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy") == "Always"]
    will_restart = container in sidecars and dig(pod, "status", "phase") not in ("Succeeded", "Failed")
    return {"waiting": {}} if will_restart and "terminated" in state else state


def _default_container(pod: Json) -> str:
    notes = dig(pod, "metadata", "annotations") or {}
    deciding = notes.get(CONTAINERS_ANNOTATION, "").partition(",")[0]
    names = container_names(pod)
    return next(name for name in (notes.get(DEFAULT_CONTAINER_ANNOTATION), deciding, *names) if name in names)


def _started(containers: list[tuple[Json, str]]) -> list[LoggedContainer]:
    return [
        LoggedContainer(pod["metadata"]["name"], name)
        for pod, name in containers
        if states(pod).get(name, {}).keys() & {"running", "terminated"}
    ]
