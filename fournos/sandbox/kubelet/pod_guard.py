"""What a fenced pod's guard would do to the simulated programs. In any other pod it does nothing."""

import math

from fournos.core.pods import guard
from fournos.sandbox.kubelet.pod_needs import StartError
from fournos.sandbox.pod_script import Script
from hearth.objects import Json

_KILLED = 137


class SimulatedGuard:
    """The real one also kills native sidecars while it holds a start back, and the kubelet restarts them."""

    def __init__(self, pod: Json, now: float) -> None:
        inits: list[Json] = pod["spec"].get("initContainers", [])
        own = next((each for each in inits if each["name"] == guard.FIRST), {})
        env = {each["name"]: each["value"] for each in own.get("env", ())}
        self._grace, self._margin = int(env.get("GRACE", 0)), int(env.get("MARGIN", 0))
        self._is_present = bool(own)
        self._sidecars = {each["name"] for each in inits if guard.is_sidecar(each)}
        self._inits = {each["name"] for each in inits}
        self._lease = math.inf
        # Until then an expiry would interrupt something that is not restarted.
        self._busy_until = -math.inf
        self.refresh(pod, now)

    @property
    def _expiry(self) -> float:
        return self._lease if self._lease <= self._busy_until else math.inf

    def refresh(self, pod: Json, now: float) -> None:
        """A living kubelet passes the lease on, until it stops the pod. An expiry under a program is final."""
        is_stopping = "deletionTimestamp" in pod["metadata"] and self._lease < math.inf
        if self._is_present and now < self._expiry and not is_stopping:
            lease = guard.lease_of(pod)
            self._lease = max(lease.timestamp() if lease else 0, math.floor(now))
            if self._busy_until < now:
                self._busy_until = -math.inf

    def start(self, container: str, script: Script, now: float) -> StartError | None:
        """Let a container start, or say why it has to wait."""
        if container in guard.NAMES:
            return None
        if now + self._margin >= self._lease:
            message = f'failed to prepare subPath for volumeMount "{guard.STATE_VOLUME}" of container "{container}"'
            return StartError("CreateContainerConfigError", message)
        if container not in self._sidecars:
            self._busy_until = now + script.seconds if container in self._inits else math.inf
        return None

    def exit(self, container: str, script: Script, otherwise: tuple[float, int]) -> tuple[float, int]:
        """When a running container ends and with which code, given how it would end without the guard."""
        when, _ = otherwise
        if container not in guard.CONTAINERS:
            on_sigterm = self._expiry + script.sigterm_seconds, script.sigterm_exit_code
            killed = min(otherwise, (self._expiry + self._grace, _KILLED))
            return killed if container in self._sidecars else min(killed, on_sigterm)
        if when < self._expiry:
            return when, 0
        return self._expiry if container == guard.FIRST else when, guard.EXPIRED_EXIT_CODE

    def report(self, container: str, when: float) -> str | None:
        """The termination message of a container that ends then."""
        return f"{guard.REPORT}{self._expiry:.0f}\n" if container in guard.CONTAINERS and when >= self._expiry else None
