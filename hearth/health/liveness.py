"""From probes to a verdict, with hysteresis: quick to suspect, slow to trust again."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Self

from hearth.api import (
    CAN_LAUNCH,
    HEALTHY,
    KUBECONFIG_VALID,
    SWEPT,
    Cluster,
    ClusterStatus,
    Health,
    KubeconfigStatus,
)
from hearth.objects import with_condition

SWEEP_PATIENCE = timedelta(seconds=120)
FLAP_WINDOW = timedelta(minutes=10)
MAX_COUNTED_FLAPS = 5


class QuarantineReason(StrEnum):
    """Why a cluster is quarantined."""

    UNREACHABLE = "Unreachable"
    TIMEOUT = "Timeout"
    NOT_READY = "NotReady"
    UNAUTHORIZED = "Unauthorized"
    KUBECONFIG_MISSING = "KubeconfigMissing"
    KUBECONFIG_INVALID = "KubeconfigInvalid"
    CANNOT_LAUNCH = "CannotLaunch"
    DUPLICATE = "Duplicate"
    CORDONED = "Cordoned"
    OFFBOARDING = "Offboarding"


_KUBECONFIG_STATUS = {
    None: KubeconfigStatus.VALID,
    QuarantineReason.KUBECONFIG_MISSING: KubeconfigStatus.MISSING,
    QuarantineReason.KUBECONFIG_INVALID: KubeconfigStatus.INVALID,
    QuarantineReason.UNAUTHORIZED: KubeconfigStatus.INVALID,
}


@dataclass(frozen=True, slots=True)
class ClockReading:
    """How many seconds a server's clock is ahead of ours: at least, and at most."""

    least: float
    most: float


@dataclass(frozen=True, slots=True)
class Probe:
    """A good probe has no cause."""

    cause: QuarantineReason | None = None
    message: str = "The API server is ready"
    clock: ClockReading | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Thresholds:
    failures: int = 3
    successes: int = 5


@dataclass(frozen=True, slots=True)
class Liveness:
    state: Health = Health.UNKNOWN
    streak: int = 0
    last: Probe | None = None
    quarantined_at: datetime | None = None
    recovered_at: datetime | None = None
    flaps: int = 0
    sweep_due: datetime | None = None

    @classmethod
    def resumed(cls, status: ClusterStatus) -> Self:
        """Where a new process picks up. Streaks start afresh; a quarantine stays."""
        return cls(status.liveness, 0, None, status.quarantined_at, status.recovered_at, status.flaps)


@dataclass(frozen=True, slots=True)
class Launchability:
    """Why a cluster cannot launch, if so, and how many checks in a row have said the opposite."""

    failure: str | None = None
    streak: int = 0

    @classmethod
    def resumed(cls, status: ClusterStatus) -> Self:
        return cls(status.condition(CAN_LAUNCH).message if status.cannot_launch else None)

    @property
    def in_doubt(self) -> bool:
        return self.failure is not None or self.streak > 0


def after_probe(old: Liveness, probe: Probe, stored: ClusterStatus, limits: Thresholds, now: datetime) -> Liveness:
    judge = _after_failure if probe.cause else _after_success
    return replace(judge(old, stored, limits, now.replace(microsecond=0)), last=probe)


def _after_failure(old: Liveness, stored: ClusterStatus, limits: Thresholds, now: datetime) -> Liveness:
    if old.state.in_quarantine:
        return replace(old, state=Health.QUARANTINED, streak=0, sweep_due=None)
    if old.state is Health.SUSPECT and stored.liveness is Health.HEALTHY:
        return old  # We cannot write to the hub either, so the fault may well be on our side.
    streak = old.streak + 1 if old.state is Health.SUSPECT else 1
    if streak < limits.failures:
        return replace(old, state=Health.SUSPECT, streak=streak)
    flapping = old.recovered_at is not None and now - old.recovered_at < FLAP_WINDOW
    return replace(old, state=Health.QUARANTINED, streak=0, quarantined_at=now, flaps=old.flaps + 1 if flapping else 0)


def _after_success(old: Liveness, stored: ClusterStatus, limits: Thresholds, now: datetime) -> Liveness:
    if not old.state.in_quarantine:
        return replace(old, state=Health.HEALTHY, streak=0)
    recovering = replace(old, state=Health.RECOVERING, streak=old.streak + 1)
    if recovering.streak < limits.successes * (1 + min(old.flaps, MAX_COUNTED_FLAPS)):
        return recovering
    sweep_due = old.sweep_due or now + SWEEP_PATIENCE
    swept = stored.liveness is Health.RECOVERING and stored.condition(SWEPT).status == "True"
    if not swept and now < sweep_due:
        return replace(recovering, sweep_due=sweep_due)
    return Liveness(Health.HEALTHY, recovered_at=now, flaps=old.flaps)


def after_launch_check(old: Launchability, failure: str | None, limits: Thresholds) -> Launchability:
    """It takes as many checks in a row to change the verdict as it takes probes."""
    if (failure is None) == (old.failure is None):
        # The first words stay. A message that names a port or a request would cause a write for every check.
        return Launchability(old.failure)
    needed = limits.successes if failure is None else limits.failures
    return Launchability(failure) if old.streak + 1 >= needed else replace(old, streak=old.streak + 1)


def report(
    cluster: Cluster, liveness: Liveness, launch: Launchability, now: datetime, duplicate_of: str | None = None
) -> ClusterStatus:
    """The status with the probes' verdict in it, overruled by offboarding, an older name, a cordon or launch checks."""
    status, probe = cluster.status, liveness.last
    conditions = status.conditions
    if probe:
        kubeconfig = _KUBECONFIG_STATUS.get(probe.cause, KubeconfigStatus.UNREACHABLE)
        status = replace(status, kubeconfig_status=kubeconfig)
        conditions = with_condition(conditions, KUBECONFIG_VALID, not probe.cause, kubeconfig, probe.message, now)
    if liveness.state.in_quarantine and liveness.state is not status.liveness:
        conditions = with_condition(conditions, SWEPT, False, "Pending", "Leftovers have not been removed yet", now)
    if launch.failure is not None:
        conditions = with_condition(conditions, CAN_LAUNCH, False, QuarantineReason.CANNOT_LAUNCH, launch.failure, now)
    elif status.cannot_launch:
        conditions = with_condition(conditions, CAN_LAUNCH, True, "CanLaunch", "Our dry run passes again", now)
    if verdict := _verdict(cluster, liveness, launch, duplicate_of):
        health, reason, message = verdict
        status = replace(status, health=health)
        conditions = with_condition(conditions, HEALTHY, health is Health.HEALTHY, reason, message, now)
    return replace(
        status,
        liveness=liveness.state,
        quarantined_at=liveness.quarantined_at,
        recovered_at=liveness.recovered_at,
        flaps=liveness.flaps,
        conditions=conditions,
    )


def _verdict(
    cluster: Cluster, liveness: Liveness, launch: Launchability, duplicate_of: str | None
) -> tuple[Health, str, str] | None:
    if cluster.meta.deleting:
        return Health.QUARANTINED, QuarantineReason.OFFBOARDING, "The cluster is being removed"
    if duplicate_of:
        return (
            Health.QUARANTINED,
            QuarantineReason.DUPLICATE,
            f"It is the same cluster as {duplicate_of}, which has its quota",
        )
    if cluster.spec.cordoned:
        return Health.QUARANTINED, QuarantineReason.CORDONED, "The cluster is cordoned"
    if launch.failure is not None and not liveness.state.in_quarantine:
        return (
            Health.QUARANTINED,
            QuarantineReason.CANNOT_LAUNCH,
            f"The cluster answers, but cannot take work: {launch.failure}",
        )
    if liveness.last is None:
        return None
    if liveness.state is Health.RECOVERING:
        return liveness.state, "Recovering", "The cluster answers again, and must keep answering to get its quota back"
    return liveness.state, liveness.last.cause or "Ready", liveness.last.message
