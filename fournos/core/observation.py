"""What a backend reports of one attempt. The same for every backend."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto

from fournos.api import Action, Cause, Role
from fournos.core.diagnosis.log_ends import LogEnds
from hearth.inventory.nodes import Node


@dataclass(frozen=True, slots=True)
class Failure:
    cause: Cause
    message: str
    node: str = ""
    node_at_fault: bool = False
    # It would work if others made room.
    needs_room: bool = False
    # It is the guard that cannot start. Without one, the pod might.
    of_guard: bool = False
    pod: str = ""
    # The line of its log, or the node's verdict, that the cause rests on.
    evidence: str = ""
    # When the program last printed something that counts as progress, if that is known.
    last_progress_at: datetime | None = None
    # In place of the cause's own.
    action: Action | None = None
    # It rests on something not having happened, and so needs a read from the cluster itself after this time.
    confirm_after: datetime | None = None


class State(Enum):
    STARTING = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class Member:
    """A pod of a gang, or a PipelineRun."""

    name: str
    role: Role
    state: State = State.STARTING
    ready: bool = False
    # It is being deleted, or has been.
    terminating: bool = False
    # Whether anything of it may still run. A pod with a result can have a container that does.
    live: bool = True
    # What it waits for, does or ended with, in the backend's own words.
    detail: str = ""
    # Why it failed, is being deleted, or cannot start.
    failure: Failure | None = None
    # Whether its program has run.
    began: bool = False
    # When its result was there, by its own cluster's clock.
    finished_at: datetime | None = None
    # The container whose log tells why it failed and, if that ended by itself, how.
    container: str = ""
    exit_code: int | None = None
    oom_killed: bool = False
    # A drain of its node is why it is terminating.
    is_evicted: bool = False
    index: int = 0
    node: str = ""
    grace_ends: datetime | None = None
    finalizers: tuple[str, ...] = ()
    # Since when its node has not been Ready.
    node_down_since: datetime | None = None
    # Proof that nothing of it runs or ever will. That it is not `live` can also mean that we have given up on it.
    stopped: bool = False
    # Of a fenced pod: its lease, and how far its node's clock is behind its API server's at least.
    lease_expires: datetime | None = None
    clock_lag: timedelta = timedelta()


@dataclass(frozen=True, slots=True)
class RunLink:
    """Where clients find a pipeline's run."""

    name: str
    dashboard_url: str | None


@dataclass(frozen=True, slots=True)
class Silence:
    """Every pod's log has been read, and none showed progress for this long."""

    length: timedelta
    confirmed_at: datetime


@dataclass(frozen=True, slots=True)
class Observation:
    attempt_uid: str
    cluster: str = ""
    # When False, the members are unknown, not absent.
    reachable: bool = True
    # They are unknown because they are on the cluster, and not because a cache on the hub is still filling.
    cut_off: bool = False
    members: tuple[Member, ...] = ()
    # When the members were last read from the server and not from a cache.
    read_at: datetime | None = None
    # The cluster's nodes if they are known, and the deleted ones whose machines are gone.
    nodes: Mapping[str, Node] | None = field(default=None, compare=False)
    terminated_nodes: Container[str] = field(default=(), compare=False)
    # A pod that is created from now on has a later resourceVersion.
    version: str | None = field(default=None, compare=False)
    # This process has asked for a pod that is not among the members, and was not told no.
    unanswered: bool = False
    # The ends of the members' logs, once they have been read after a crash.
    logs: LogEnds | None = field(default=None, compare=False)
    prepared: bool = False
    # Why the cluster would not take the pods with a guard, as preparing has shown.
    guard_refusal: str | None = None
    released: bool = False
    # Why the cluster does not take the attempt's objects.
    refusal: Failure | None = None
    # The error of a request that is being tried again.
    error: str | None = None
    failing_since: datetime | None = None
    # The last progress that this leader knows of. There may have been more in the last minute, or in another pod.
    last_progress_at: datetime | None = None
    silence: Silence | None = None
    # The condition that mirrors the run for clients.
    condition: str = ""
    link: RunLink | None = None

    @property
    def launcher(self) -> Member | None:
        return next((member for member in self.members if member.role is Role.LAUNCHER), None)

    @property
    def workers(self) -> list[Member]:
        return [member for member in self.members if member.role is Role.WORKER]

    @property
    def live(self) -> bool:
        return any(member.live for member in self.members)


@dataclass(frozen=True, slots=True)
class Resolution:
    """How the step went that fills in a job's spec before it is queued. `done` is None while it runs."""

    done: bool | None
    reason: str
    message: str
