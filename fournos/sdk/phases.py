"""Choosing jobs by what the column PHASE says of them."""

from collections.abc import Collection, Iterable

from fournos.api import STALLED, Job, Phase
from fournos.sdk.failure import CommandError, Exit


def parse_phases(names: Iterable[str]) -> set[str]:
    """In any letter case."""
    known, phases = {each.lower(): str(each) for each in (*Phase, STALLED)}, set()
    for name in names:
        if not (phase := known.get(name.strip().lower())):
            raise CommandError(f"{name!r} is not a phase; choose from: {', '.join(known.values())}", Exit.USAGE)
        phases.add(phase)
    return phases


def is_in(job: Job, phases: Collection[str]) -> bool:
    """A job that has stalled is also running, and one that the daemon has not seen yet is pending."""
    status = job.shown_status
    return (status.phase or Phase.PENDING) in phases or (STALLED in phases and bool(status.condition(STALLED)))
