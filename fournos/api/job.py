"""A FournosJob as a whole."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

from fournos.api.labels import (
    EXCLUSIVE_LABEL,
    RECORD_ANNOTATION,
    RELEASE_ANNOTATION,
    SWEEP_SIZE_ANNOTATION,
    TRIGGER_ANNOTATION,
)
from fournos.api.spec import JobSpec
from fournos.api.status import Attempt, JobStatus, Phase
from fournos.api.suspicions import suspicions_of
from fournos.api.traits import JobTraits, traits_of
from hearth.api import JobSummary, NodeIncident
from hearth.objects import Json, Meta, Resource, dig

JOBS = Resource("fournos.dev/v1", "FournosJob", "fournosjobs")


@dataclass(frozen=True, slots=True)
class Job:
    meta: Meta
    spec: JobSpec
    status: JobStatus
    # Somebody has asked its schedule for a run now.
    triggered: bool = False
    # The part of its status that a backup keeps.
    record: str | None = None
    # The attempt whose pods its owner knows to be off.
    released_attempt: str | None = None
    # How many jobs its sweep was submitted with.
    sweep_size: str | None = None
    traits: JobTraits = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "traits", traits_of(self.spec, self.status.gpu_type, bool(self.status.shares_pin)))

    @classmethod
    def of(cls, obj: Json) -> Self:
        spec, status = JobSpec.parse(obj.get("spec") or {}), JobStatus.parse(obj.get("status") or {})
        annotations = dig(obj, "metadata", "annotations") or {}
        return cls(
            Meta.of(obj),
            spec,
            status,
            triggered=annotations.get(TRIGGER_ANNOTATION, "").lower() == "true",
            record=annotations.get(RECORD_ANNOTATION),
            released_attempt=annotations.get(RELEASE_ANNOTATION),
            sweep_size=annotations.get(SWEEP_SIZE_ANNOTATION),
        )

    @property
    def awaits_retry(self) -> bool:
        """Somebody has asked to run it again, and its status still shows the earlier end."""
        return self.status.ended and self.spec.retry > (self.status.observed_retry or 0)

    @property
    def has_ended(self) -> bool:
        return self.status.ended and not self.awaits_retry

    @property
    def shown_status(self) -> JobStatus:
        """For users, who must not take the result from before a retry for the new one."""
        if not self.awaits_retry:
            return self.status
        message = "Waiting to run again" + ", once its last attempt has stopped" * bool(self.status.open_attempt)
        return replace(self.status, phase=Phase.PENDING, message=message, cluster=None, completion_time=None)

    def workers_of(self, attempt: Attempt | None) -> int:
        return self.traits.workers if attempt is None or attempt.workers is None else attempt.workers

    @property
    def due(self) -> datetime:
        """What its age in the queue counts from."""
        return max(filter(None, (self.meta.created, self.spec.scheduled_start_time, self.status.queued_at)))

    @property
    def sequence(self) -> int:
        """Times are whole seconds. Within one, the resourceVersion that a job arrived with tells which came first."""
        return self.status.queue_sequence or int(self.meta.version or 0)

    @property
    def is_in_force(self) -> bool:
        """A lock that is held, or a schedule that has a next run. Neither ever succeeds, so nobody waits for more."""
        is_recurring = self.status.next_scheduled_time is not None and not self.spec.suspend
        return (self.summary.holds_lock or is_recurring) and not self.spec.shutdown

    @property
    def summary(self) -> JobSummary:
        status = self.status
        if status.awaits_its_time:
            return JobSummary()
        if self.traits.locks:
            # The label comes last, once the lock can no longer be preempted.
            held = status.phase is Phase.ADMITTED and EXCLUSIVE_LABEL in self.meta.labels and not self.meta.deleting
            taken = self.traits.locks if status.phase is Phase.ADMITTED and not self.meta.deleting else None
            waits = not (taken or status.ended or self.spec.suspend or self.meta.deleting)
            return JobSummary(
                self.spec.owner, self.traits.locks, held, ended=status.ended, takes_whole=taken, awaits_lock=waits
            )
        faults = tuple(
            NodeIncident(attempt.cluster, attempt.node, attempt.cause, attempt.ending_at)
            for attempt in status.attempts
            if attempt.node_at_fault and attempt.node and attempt.cause and attempt.ending_at
        )
        cluster = status.cluster if status.holds_quota else None
        return JobSummary(
            runs_on=cluster,
            node_faults=faults,
            suspicions=tuple(suspicions_of(status)),
            fenced=(self.traits.fenced or self.traits.prefers_guard) and not status.ended,
            takes_whole=cluster if self.traits.takes_cluster else None,
        )
