"""What a fenced pod's guard would do to the simulated programs. In any other pod it does nothing."""

import math

from fournos.core import guard
from fournos.sandbox.pod_needs import StartError
from fournos.sandbox.pod_script import Script
from hearth.objects import Json

_KILLED = 137


class SimulatedGuard:
    def __init__(self, pod: Json, now: float) -> None:
        inits: list[Json] = pod["spec"].get("initContainers", [])
        own = next((each for each in inits if each["name"] == guard.FIRST), {})
        self._grace = next((int(each["value"]) for each in own.get("env", ()) if each["name"] == "GRACE"), 0)
        self._is_present = bool(own)
        self._expiry = math.inf
        self.refresh(pod, now)

    def refresh(self, pod: Json, now: float) -> None:
        """A living kubelet passes the lease on, until it stops the pod. One that has expired stays so."""
        is_stopping = "deletionTimestamp" in pod["metadata"] and self._expiry < math.inf
        if self._is_present and now < self._expiry and not is_stopping:
            lease = guard.lease_of(pod)
            self._expiry = max(lease.timestamp() if lease else 0, math.floor(now))

    def exit(self, container: str, script: Script, otherwise: tuple[float, int]) -> tuple[float, int]:
        """When a running container ends and with which code, given how it would end without the guard."""
        when, _ = otherwise
        if container not in guard.CONTAINERS:
            on_sigterm = self._expiry + script.sigterm_seconds, script.sigterm_exit_code
            return min(otherwise, on_sigterm, (self._expiry + self._grace, _KILLED))
        if when < self._expiry:
            return when, 0
        return self._expiry if container == guard.FIRST else when, guard.EXPIRED_EXIT_CODE

    def report(self, container: str, when: float) -> str | None:
        """The termination message of a container that ends then."""
        return f"{guard.REPORT}{self._expiry:.0f}\n" if container in guard.CONTAINERS and when >= self._expiry else None

    def start_error(self, container: str, now: float) -> StartError | None:
        if now < self._expiry or container == guard.FIRST:
            return None
        return StartError(
            "CreateContainerConfigError", f'failed to create subPath directory for container "{container}"'
        )
