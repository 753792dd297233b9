"""What the simulated program in each container does, as the pod's annotations say."""

import math
from dataclasses import dataclass
from typing import Self

from hearth.objects import Json, dig

# These take the suffix `.<container>`, to speak of one container.
RUN_SECONDS = "sandbox.fournos.dev/run-seconds"
EXIT_CODE = "sandbox.fournos.dev/exit-code"
SIGTERM_SECONDS = "sandbox.fournos.dev/sigterm-seconds"
SIGTERM_EXIT_CODE = "sandbox.fournos.dev/sigterm-exit-code"
OUTPUT = "sandbox.fournos.dev/output"
LINES_PER_SECOND = "sandbox.fournos.dev/lines-per-second"
# These speak of the whole pod.
CRASH = "sandbox.fournos.dev/crash"
HANG = "sandbox.fournos.dev/hang"
MANUAL = "sandbox.fournos.dev/manual"

_LAUNCHER_SECONDS = "5"
_ENDED_BY_SIGTERM = "143"


@dataclass(frozen=True)
class Script:
    seconds: float
    exit_code: int
    sigterm_seconds: float = 0
    sigterm_exit_code: int = 0
    message: str | None = None

    @classmethod
    def of(cls, pod: Json, container: str) -> Self:
        """An annotation that cannot be read fails the container at once, with a message that says so."""
        said = _settings(pod, container)
        try:
            return cls(
                _seconds(RUN_SECONDS, said[RUN_SECONDS]),
                _exit_code(EXIT_CODE, said.get(EXIT_CODE, "0")),
                # A program without a handler ignores SIGTERM, as a container's first process does.
                _seconds(SIGTERM_SECONDS, said.get(SIGTERM_SECONDS, "0" if SIGTERM_EXIT_CODE in said else "forever")),
                _exit_code(SIGTERM_EXIT_CODE, said.get(SIGTERM_EXIT_CODE, _ENDED_BY_SIGTERM)),
            )
        except ValueError as error:
            return cls(0, 2, message=str(error))


def output(pod: Json, container: str) -> list[str]:
    return _settings(pod, container).get(OUTPUT, "").splitlines()


def lines_per_second(pod: Json, container: str) -> int:
    text = _settings(pod, container).get(LINES_PER_SECOND, "")
    return max(int(text), 1) if text.isdecimal() and len(text) <= 4 else 1


def crash_line(pod: Json) -> str | None:
    line: str | None = dig(pod, "metadata", "annotations", CRASH)
    return line


def hangs(pod: Json) -> bool:
    return bool(dig(pod, "metadata", "annotations", HANG) == "true")


def is_manual(pod: Json) -> bool:
    return bool(dig(pod, "metadata", "annotations", MANUAL) == "true")


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def _settings(pod: Json, container: str) -> dict[str, str]:
    annotations: dict[str, str] = dig(pod, "metadata", "annotations") or {}
    suffix = f".{container}"
    own = {key.removesuffix(suffix): value for key, value in annotations.items() if key.endswith(suffix)}
    init = next((each for each in pod["spec"].get("initContainers", ()) if each["name"] == container), None)
    if init is None:
        is_launcher = dig(pod, "metadata", "labels", "fournos.dev/role") == "launcher"
        return {RUN_SECONDS: _LAUNCHER_SECONDS if is_launcher else "forever"} | annotations | own
    if is_sidecar(init):
        return {SIGTERM_SECONDS: "0"} | own | {RUN_SECONDS: "forever"}
    return {RUN_SECONDS: "0", SIGTERM_SECONDS: "0"} | own


def _seconds(annotation: str, text: str) -> float:
    try:
        seconds = math.inf if text == "forever" else float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ValueError(f"{annotation} must be a number of seconds or 'forever', not {text[:40]!r}")
    return seconds


def _exit_code(annotation: str, text: str) -> int:
    if not (text.isdecimal() and len(text) <= 3 and int(text) <= 255):
        raise ValueError(f"{annotation} must be a number from 0 to 255, not {text[:40]!r}")
    return int(text)
