"""Snapshots for the policies' tables. By default: a job for 8 H100s pinned to east, and two healthy clusters."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from fournos.api import FINALIZER, Attempt, Job, JobSpec, JobStatus, Phase, Role
from fournos.core.fleet import ClusterView, Fleet, QueueConfig
from fournos.core.observation import Member, Observation, State
from fournos.core.scheduling.shares import Shares
from fournos.core.snapshot import Snapshot, Timeouts
from fournos.core.workload import Workload, demand_of, priority_of
from hearth.api import Health
from hearth.objects import Meta
from tests.builders import H100, SLOT, job_spec

NOW = datetime(2030, 1, 1, tzinfo=UTC)
RULES = QueueConfig(gpu_types=frozenset({"h100"}), priorities={"high": 100})
UNEVENTFUL = {
    "timeouts": Timeouts(),
    "fresh_uid": "fresh-uid",
    "holders": {},
    "leftovers": (),
    "resolution": None,
    "missing": {},
    "missing_claims": {},
    "write_error": None,
    "fleet_read_at": NOW,
    "daemon_id": "",
    "capacities": {},
    "free_quota": {},
    "shares": Shares(),
    "nomination": None,
    "pending_jobs": (),
    "is_next_in_sweep": False,
    "sweep_ended_at": None,
    "awaits_booking": False,
    "run_exists": False,
    "other_jobs": (),
    "open_runs": 0,
    "awaits_schedule": False,
}


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def site(name, health=Health.HEALTHY, gpus=8, **more):
    quota, health = {SLOT: 100, H100: gpus}, health and Health(health)
    down = bool(health and health.in_quarantine)
    fields = {"labelled_unhealthy": down, "liveness": health, "quarantined_at": ago(60) if down else None}
    return ClusterView(name, health=health, quota=quota, ceiling=quota, **fields | more)


def snapshot(*, east=None, west=None, status=None, workload=None, deleting=False, seen=None, more=None, **spec):
    """`workload` holds the ways in which the Workload differs from the one that the job first asked for."""
    status = status or JobStatus()
    guarded = (FINALIZER,) if status.open_attempt else ()
    meta = Meta("train", "fournos", "job-uid", generation=1, created=ago(3600), deleting=deleting, finalizers=guarded)
    job = Job(meta, JobSpec.parse(job_spec(**{"cluster": "east"} | spec)), status)
    fleet = Fleet({"east": east or site("east"), "west": west or site("west")}, RULES)
    if workload is not None:
        own = Meta(
            "train",
            uid="workload-uid",
            labels={"app.kubernetes.io/managed-by": "fournos"},
            owners=("job-uid",),
            finalizers=guarded,
        )
        first = Workload(
            replace(own, **workload.get("meta", {})),
            demand_of(replace(job, status=JobStatus()), RULES, NOW),
            priority_of(job, RULES),
        )
        workload = replace(first, **{key: value for key, value in workload.items() if key != "meta"})
    fields = {
        "job": job,
        "now": NOW,
        "fleet": fleet,
        "workload": workload,
        "observation": seen or Observation("", reachable=False),
        "nodes": {name: each.nodes for name, each in (more or {}).get("capacities", {}).items()},
    }
    return Snapshot(**UNEVENTFUL | fields | (more or {}))


def reserved(cluster="east", **more):
    return {"flavor": cluster, "admitted": True, "reserved_at": ago(10)} | more


def launched(*members, attempt=None, status=None, observed=None, reachable=True, released=False, workload=None, **spec):
    """A snapshot of an attempt that launched on east ten seconds ago, and was read from there just now."""
    fields = {"launched_at": ago(10), "active_since": ago(10)} | (attempt or {})
    current = Attempt(uid="attempt-uid", cluster="east", workload_uid="workload-uid", **fields)
    status = JobStatus(
        phase=Phase.ADMITTED, cluster="east", attempt=current, start_time=current.launched_at, **status or {}
    )
    seen = Observation(
        "attempt-uid",
        "east",
        reachable,
        not reachable,
        members,
        released=released,
        **{"read_at": NOW} | (observed or {}),
    )
    return snapshot(status=status, workload=reserved(**workload or {}), seen=seen, **spec)


def member(role, state=State.RUNNING, **more):
    live = state in (State.STARTING, State.RUNNING)
    return Member(
        role,
        role,
        state,
        **{"ready": state is State.RUNNING, "live": live, "began": state is not State.STARTING} | more,
    )


def launcher(state=State.RUNNING, **more):
    return member(Role.LAUNCHER, state, **more)


def worker(state=State.RUNNING, **more):
    return member(Role.WORKER, state, **more)


def cases(**named):
    """A table whose rows have names."""
    return [pytest.param(*row if isinstance(row, tuple) else (row,), id=name) for name, row in named.items()]


def kinds(decision):
    """The effects' names, without the marks on the job itself."""
    return [name for effect in decision.effects if (name := type(effect).__name__) != "MarkJob"]
