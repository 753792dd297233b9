"""What people are shown of jobs and clusters."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from fournos.api import Attempt, Job, JobSpec, JobStatus, Redirect
from fournos.core.workload import Demand, Priority, Workload
from fournos.views.cells import SHORT
from fournos.views.clusters import cluster_row
from fournos.views.jobs import job_row
from fournos.views.queue import position
from fournos.views.timeline import timeline
from fournos.views.usage import GpuUsage
from hearth.api import Cluster, ClusterSpec, ClusterStatus, Gpus, Health, Inventory
from hearth.objects import Meta, Unreadable
from tests.builders import H100, SLOT

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
PREFIX = "fournos/gpu-"


def workload(name, second=0, priority=0, flavor="", requests=None, **where):
    meta = Meta(name, uid=name, created=NOON + timedelta(seconds=second))
    return Workload(meta, Demand(requests or {SLOT: 1, H100: 8}, **where), Priority(priority), flavor=flavor)


def test_only_rivals_count_for_a_place_in_the_queue():
    own = workload("own", 5, pin="east")
    others = [
        workload("older-anywhere", 1),
        workload("newer-urgent", 9, priority=10, pin="east"),
        workload("older-lock", 2, requests={SLOT: 100}, pin="east"),
        workload("newer", 9),
        workload("elsewhere", pin="west"),
        workload("redirected", avoid="east"),
        workload("other-gpus", requests={SLOT: 1, "fournos/gpu-t4": 1}),
        workload("on-east", flavor="east"),
        workload("on-west", flavor="west"),
    ]
    found = position(own, [own, *others])
    assert [each.meta.name for each in found.ahead] == ["newer-urgent", "older-anywhere", "older-lock"]
    assert (found.behind, [each.meta.name for each in found.holders]) == (1, ["on-east"])


def test_events_of_one_second_keep_their_order():
    status = JobStatus(
        past_attempts=(Attempt(cluster="east", admitted_at=NOON, finished_at=NOON, abandoned=True),),
        redirects=(Redirect(origin="east", to="west", when=NOON, why="it died"),),
        attempt=Attempt(number=2, cluster="west", admitted_at=NOON),
    )
    assert [what for _, what in timeline(Job(Meta("a", created=NOON), JobSpec(), status))] == [
        "Submitted",
        "Attempt 1 admitted to east",
        "Attempt 1 abandoned",
        "Redirected from east to west, because it died",
        "Attempt 2 admitted to west",
    ]


def east(owner="", health=Health.HEALTHY, **status):
    hardware = Inventory((Gpus("h100", count=8),))
    return Cluster(Meta("east"), ClusterSpec(owner=owner), ClusterStatus(health=health, hardware=hardware, **status))


def running(name="a", gpus=6, slots=1, flavor="east"):
    return workload(name, flavor=flavor, requests={SLOT: slots, H100: gpus})


@pytest.mark.parametrize(
    ("cluster", "workloads", "wanted"),
    [
        pytest.param(east(), [], "0 8 -", id="idle"),
        pytest.param(east(), [running(), running("b", flavor="west"), workload("c")], "6 2 -", id="only its own"),
        pytest.param(east(), [replace(running(), finished=True)], "0 8 -", id="finished"),
        pytest.param(east(), [running(gpus=12)], "12 0 -", id="nodes lost under a job"),
        pytest.param(east(), [running(slots=100)], "6 0 job/a", id="an exclusive job"),
        pytest.param(east("ann"), [running()], "6 0 ann (waiting)", id="a lock waits"),
        pytest.param(east("ann", locked=True), [], "0 0 ann", id="locked"),
        pytest.param(east(health=Health.QUARANTINED), [running()], "6 0 -", id="quarantined"),
        pytest.param(east(), None, "? ? -", id="Workloads may not be read"),
    ],
)
def test_used_and_free_gpus(cluster, workloads, wanted):
    row = cluster_row(cluster, None if workloads is None else GpuUsage(PREFIX, workloads), NOON)
    assert " ".join(row[column].text for column in ("USED", "FREE", "LOCK")) == wanted


def test_following_changes_gives_what_counting_afresh_does():
    chance, usage, present = random.Random(1), GpuUsage(PREFIX), {}
    for _ in range(500):
        name = chance.choice("abcdef")
        # Kueue lets only one Workload have a whole cluster.
        slots = chance.choice([1, 100]) if name == "a" else 1
        new = chance.choice([None, running(name, chance.randint(1, 8), slots, chance.choice(["", "east", "west"]))])
        usage.update(name, present.get(name), new)
        present[name] = new
        afresh = GpuUsage(PREFIX, filter(None, present.values()))
        for cluster in ("east", "west"):
            assert usage.used(cluster, "h100") == afresh.used(cluster, "h100")
            assert usage.holder(cluster) == afresh.holder(cluster)


def test_an_unreadable_object_has_the_columns_of_any_other():
    broken = Unreadable(Meta("a"), "status.flaps: not a number")
    job, cluster = job_row(broken, NOON), cluster_row(broken, GpuUsage(PREFIX), NOON)
    assert list(job) == list(job_row(Job(Meta("b"), JobSpec(), JobStatus()), NOON))
    assert list(cluster) == list(cluster_row(east(), None, NOON))
    assert job["PHASE"].text == cluster["HEALTH"].text == "Unreadable"
    assert job["MESSAGE"].text == cluster["MESSAGE"].text == broken.reason


def test_one_huge_value_does_not_widen_every_row():
    assert len(job_row(Job(Meta("a"), JobSpec(owner="x" * 10**6), JobStatus()), NOON)["OWNER"].text) == SHORT
