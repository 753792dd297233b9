"""The boundary between the policies and whatever runs a job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fournos.api import ATTEMPT_LABEL, Hardware, Role, Run, job_labels
from fournos.core.effects import StopMode
from fournos.core.observation import Observation
from hearth.api import Gpus

# Tells the reconciler that something of the job with this name has changed.
Wake = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Request:
    """Everything that a backend needs to run one attempt."""

    job_name: str
    job_uid: str
    attempt_uid: str
    number: int
    cluster: str
    env: Mapping[str, str] = field(default_factory=dict)
    hardware: Hardware | None = None
    # The cluster's GPUs of the requested type, when they have been discovered.
    gpus: Gpus | None = None
    run: Run | None = None
    pipeline: str = ""
    secret_refs: tuple[str, ...] = ()

    @property
    def labels(self) -> dict[str, str]:
        return job_labels(self.job_name) | {ATTEMPT_LABEL: self.attempt_uid}


class Backend(Protocol):
    """Every action may be repeated. `Refused` means that it will never work; any other error, not now."""

    async def run(self) -> None:
        """Keep the observations current."""

    def observe(self, request: Request) -> Observation:
        """The attempt as the caches show it. Waits for nothing."""

    def traces(self, job_name: str) -> list[Observation]:
        """Every attempt under this name that has left something to remove, in places that answer."""

    async def prepare(self, request: Request) -> None:
        """Return once the cluster has answered. Runs nothing."""

    async def launch(self, request: Request, roles: tuple[Role, ...]) -> None:
        """Create the members of these roles that do not exist."""

    async def stop(self, request: Request, mode: StopMode) -> bool:
        """Stop what runs, and keep what has finished for its logs. True once nothing runs and no secret is left."""

    async def discard(self, trace: Observation) -> None:
        """Remove what an attempt that no job answers for has left."""
