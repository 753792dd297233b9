"""The containers of one simulated pod, from waiting to terminated. It is given the time, and does no I/O."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

from fournos.sandbox.kubelet.pod_guard import SimulatedGuard
from fournos.sandbox.kubelet.pod_needs import Available, StartError, mount_error, start_error
from fournos.sandbox.pod_script import Script, is_sidecar
from hearth.objects import Json, timestamp

_KILLED = 137
_LEAST_GRACE_SECONDS = 2
_PULL_EVERY_SECONDS = 10
_NEVER_STARTED = {
    "exitCode": _KILLED,
    "reason": "ContainerStatusUnknown",
    "message": "The container could not be located when the pod was terminated",
}


@dataclass(frozen=True)
class Crash:
    at: float
    line: str


class PodWorker:
    """`states` holds each container's state, as in a pod's status. No container is ever restarted."""

    def __init__(self, pod: Json, now: float) -> None:
        self.pod = pod
        self.node_shut_down = False
        self.crash: Crash | None = None
        self._hangs: list[tuple[float, float]] = []  # From when, until when.
        self.mains: list[Json] = pod["spec"]["containers"]
        self.inits: list[Json] = pod["spec"].get("initContainers", [])
        self._sidecars = [container for container in self.inits if is_sidecar(container)]
        waiting = {"waiting": {"reason": "PodInitializing" if self.inits else "ContainerCreating"}}
        self.states: dict[str, Json] = {container["name"]: waiting for container in (*self.inits, *self.mains)}
        self._guard = SimulatedGuard(pod, now)
        self._admitted_at = self._advanced_to = now
        self._stopping_since: float | None = None
        # By container. The times in a status are whole seconds, too coarse for short runs.
        self.started_at: dict[str, float] = {}
        self.ended_at: dict[str, float] = {}
        self._signalled_at: dict[str, float] = {}

    @property
    def is_starting(self) -> bool:
        return self._stopping_since is None and bool(self._names("waiting", self.mains))

    @property
    def phase(self) -> str:
        if self._stopping_since is not None and not self._names("running"):
            return "Succeeded" if all(self._exit_code(main) == 0 for main in self.mains) else "Failed"
        return "Pending" if self._names("waiting", self.mains) else "Running"

    @property
    def next_exit(self) -> float:
        return min((self._exit(name)[0] for name in self._names("running")), default=math.inf)

    def is_ready(self, container: Json) -> bool:
        if container in self.inits and not is_sidecar(container):
            return self._exit_code(container) == 0
        return "running" in self.states[container["name"]]

    def is_initialized(self) -> bool:
        return all(init["name"] in self.started_at if is_sidecar(init) else self.is_ready(init) for init in self.inits)

    @property
    def has_begun(self) -> bool:
        return all(main["name"] in self.started_at for main in self.mains)

    def set_hung(self, is_hung: bool, now: float) -> None:
        was_hung = bool(self._hangs) and math.isinf(self._hangs[-1][1])
        if is_hung and not was_hung:
            self._hangs.append((now, math.inf))
        elif was_hung and not is_hung:
            self._hangs[-1] = (self._hangs[-1][0], now)

    def hangs_of(self, name: str) -> list[tuple[float, float]]:
        """Sidecars and set-up steps use no GPU, and go on."""
        start = self.started_at[name]
        return [(max(since, start), until) for since, until in self._hangs if until > start and self._is_main(name)]

    def crash_of(self, name: str) -> Crash | None:
        """The crash that has ended a container."""
        is_its_end = self.crash and self._is_main(name) and self.ended_at.get(name, 0) >= self.crash.at
        return self.crash if is_its_end else None

    def _is_main(self, name: str) -> bool:
        return any(main["name"] == name for main in self.mains)

    def advance(self, now: float) -> None:
        """End the programs whose time has come, and signal the others if the pod has to stop."""
        self._reap(now)
        self._guard.refresh(self.pod, now)
        self._advanced_to = now
        if self._stopping_since is None:
            if not self._has_to_stop():
                return
            self._stopping_since = now
        # Sidecars get their signal only when all other containers have ended.
        for group in ([each for each in (*self.inits, *self.mains) if each not in self._sidecars], self._sidecars):
            for name in self._names("running", group):
                self._signalled_at.setdefault(name, now)
            self._reap(now)
            if self._names("running", group):
                return
        for name in self._names("waiting", self.mains if self.is_initialized() else self.inits[:1]):
            self.states[name] = {"terminated": _NEVER_STARTED}

    def start(self, available: Available, now: float) -> list[StartError]:
        """Start the containers whose turn it is, and return what keeps any of them waiting."""
        if error := mount_error(self.pod, available):
            return [error]
        for init in self.inits:
            if error := self._start(init, available, now):
                return [error]
            self._reap(now, [init])
            if not self.is_ready(init):
                self.advance(now)  # It may have failed at once.
                return []
        return [error for main in self.mains if (error := self._start(main, available, now))]

    def _has_to_stop(self) -> bool:
        return (
            self.node_shut_down
            or "deletionTimestamp" in self.pod["metadata"]
            or any(self._exit_code(init) for init in self.inits if init not in self._sidecars)
            or all(self._exit_code(main) is not None for main in self.mains)
        )

    def _start(self, container: Json, available: Available, now: float) -> StartError | None:
        name = container["name"]
        if name in self.started_at:
            return None
        backing_off = (now - self._admitted_at) % _PULL_EVERY_SECONDS >= 1
        error = start_error(self.pod, container, available, backing_off=backing_off)
        if error := error or self._guard.start(name, Script.of(self.pod, name), now):
            self.states[name] = {"waiting": {"reason": error.reason, "message": error.message}}
        else:
            self.started_at[name] = now
            self.states[name] = {"running": {"startedAt": stamp(now)}}
        return error

    def _reap(self, now: float, containers: list[Json] | None = None) -> None:
        for name in self._names("running", containers):
            when, code = self._exit(name)
            if when <= now:
                state = {"exitCode": code, "reason": "Error" if code else "Completed"}
                self.ended_at[name] = max(when, self._advanced_to)
                times = {"startedAt": stamp(self.started_at[name]), "finishedAt": stamp(self.ended_at[name])}
                message = self._guard.report(name, when) or Script.of(self.pod, name).message
                if not message and (crash := self.crash_of(name)):
                    message = crash.line
                self.states[name] = {"terminated": state | times | ({"message": message} if message else {})}

    def _exit(self, name: str) -> tuple[float, int]:
        """When a running container ends, and with which code: by itself, on SIGTERM, or killed."""
        script = Script.of(self.pod, name)
        done_at = self.started_at[name] + script.seconds
        for since, until in self.hangs_of(name):
            done_at += until - since if since < done_at else 0
        ends = [(done_at, script.exit_code)]
        if self.crash and self._is_main(name):
            ends.append((self.crash.at, 1))
        if name in self._signalled_at:
            ends.append((self._signalled_at[name] + script.sigterm_seconds, script.sigterm_exit_code))
        if self._stopping_since is not None:
            grace = self.pod["metadata"].get(
                "deletionGracePeriodSeconds", self.pod["spec"]["terminationGracePeriodSeconds"]
            )
            ends.append((self._stopping_since + max(grace, _LEAST_GRACE_SECONDS), _KILLED))
        return self._guard.exit(name, script, min(ends))

    def _exit_code(self, container: Json) -> int | None:
        code: int | None = self.states[container["name"]].get("terminated", {}).get("exitCode")
        return code

    def _names(self, state: str, containers: list[Json] | None = None) -> list[str]:
        names = self.states if containers is None else [container["name"] for container in containers]
        return [name for name in names if state in self.states[name]]


def stamp(seconds: float) -> str:
    return timestamp(datetime.fromtimestamp(seconds, UTC))
