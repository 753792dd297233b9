"""What people are shown of jobs and clusters."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from fournos.api import Attempt, AvoidedCluster, Cause, Job, JobSpec, JobStatus, Redirect
from fournos.core.accounting.usage import GpuUsage
from fournos.core.workload import Demand, Priority, Workload
from fournos.views.cells import SHORT
from fournos.views.clusters import cluster_row
from fournos.views.jobs import avoided_cluster_rows, job_details, job_row
from fournos.views.queue import position
from fournos.views.timeline import timeline
from hearth.api import AvoidedNode, Cluster, ClusterSpec, ClusterStatus, Gpus, Health, Inventory, LostNode
from hearth.objects import Meta, Unreadable
from tests.builders import H100, SLOT, job_spec, run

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
    found = position(own, [own, *others], [])
    assert [each.meta.name for each in found.ahead] == ["newer-urgent", "older-anywhere", "older-lock"]
    assert (found.behind, [each.meta.name for each in found.holders]) == (1, ["on-east"])


def test_jobs_of_one_second_wait_in_the_order_that_the_daemon_gives_them():
    workloads = [workload("a"), workload("b")]
    jobs = [Job(each.meta, JobSpec(), JobStatus(queue_sequence=9 - index)) for index, each in enumerate(workloads)]
    assert [each.meta.name for each in position(workloads[0], workloads, jobs).ahead] == ["b"]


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


@pytest.mark.parametrize(
    ("attempt", "wanted"),
    [
        pytest.param(
            Attempt(finished_at=NOON, cause=Cause.NODE_LOST, node="east-1", reason="It was lost\nlast lines"),
            "Attempt 1 ended (NodeLost, node east-1): It was lost",
            id="cause and node",
        ),
        pytest.param(Attempt(ending_at=NOON, cause=Cause.STOPPED), "Attempt 1 stopping (Stopped)", id="still stopping"),
        pytest.param(Attempt(finished_at=NOON, reason="Done"), "Attempt 1 ended: Done", id="stored without a cause"),
    ],
)
def test_the_timeline_says_why_an_attempt_ended(attempt, wanted):
    assert timeline(Job(Meta("a", created=NOON), JobSpec(), JobStatus(attempt=attempt)))[-1] == (NOON, wanted)


@pytest.mark.parametrize(
    ("limit", "count", "wanted"),
    [
        pytest.param({}, None, None, id="nothing to say"),
        pytest.param({}, 1, "1 so far", id="without a limit"),
        pytest.param({"disruptionLimit": 3}, None, "0 so far; disruptionLimit is 3", id="none yet"),
        pytest.param({"disruptionLimit": 0}, 1, "1 so far; disruptionLimit is 0", id="a limit of zero"),
    ],
)
def test_disruptions_stand_beside_their_limit(limit, count, wanted):
    job = Job(Meta("a"), JobSpec.parse(job_spec(run=run(**limit))), JobStatus(disruptions=count))
    assert {name: each.text for name, each in job_details(job).items()}.get("Disruptions") == wanted


def test_each_cluster_that_could_not_start_a_job_has_its_answer():
    avoided = (
        AvoidedCluster("east", Cause.IMAGE_PULL, "not found", NOON + timedelta(minutes=9), tries=2),
        AvoidedCluster("west", Cause.UNSCHEDULABLE, "no room", NOON),
    )
    rows = avoided_cluster_rows(Job(Meta("a"), JobSpec(), JobStatus(avoided_clusters=avoided)), NOON)
    assert [[each.text for each in row.values()] for row in rows] == [
        ["east", "ImagePull", "2", "9m", "not found"],
        ["west", "Unschedulable", "1", "-", "no room"],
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


def lost(count):
    nodes = tuple(LostNode(f"n{index}", NOON - timedelta(minutes=3)) for index in range(min(count, 20)))
    return {"lost_nodes": nodes, "lost_node_count": count}


def avoided(minutes):
    return {"avoided_nodes": (AvoidedNode("bad", "NodeRejected", NOON + timedelta(minutes=minutes)),)}


@pytest.mark.parametrize(
    ("cluster", "wanted"),
    [
        pytest.param(east(**avoided(0)), "-", id="an avoidance that is over"),
        pytest.param(
            east(**lost(1), **avoided(9)),
            "1 node lost: n0 (3m ago); 1 node avoided: bad (NodeRejected, 9m left)",
            id="one of each",
        ),
        pytest.param(
            east(**lost(300)),
            "300 nodes lost: n0 (3m ago), n1 (3m ago), n2 (3m ago), n3 (3m ago), n4 (3m ago), ...",
            id="too many to name",
        ),
    ],
)
def test_lost_and_avoided_nodes_are_named(cluster, wanted):
    assert cluster_row(cluster, None, NOON)["MESSAGE"].text == wanted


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
