from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hearth.api import ClusterStatus, NodeIncident
from hearth.health.avoidance import MAX_RECORDS, report
from tests.unit.snapshots import NOW

REJECTED, LOST, SHUTDOWN, FORGIVE = "NodeRejected", "NodeLost", "NodeShutdown", "forgive"
DAY = 24 * 60


def at(minutes):
    return NOW + timedelta(minutes=minutes)


def fault(minute, cause, job, node="n"):
    return NodeIncident("east", node, cause, at(minute)), job


def avoidances(history, *, jobs_stay=True):
    """Each avoidance as (from, until) in minutes. The status goes through its stored form at every step."""
    status, reports, seen = ClusterStatus(), [], []
    pending = sorted(history, key=lambda step: step[0])
    while pending or status.avoided_nodes:
        now = min([*(at(step[0]) for step in pending[:1]), *(node.until for node in status.avoided_nodes)])
        reports, forgiven = reports if jobs_stay else [], []
        if pending and at(pending[0][0]) == now:
            step = pending.pop(0)
            reports, forgiven = (reports, ["n"]) if step[1] == FORGIVE else ([*reports, fault(*step)], [])
        before, status = status, ClusterStatus.parse(report(status, reports, forgiven, now).to_json())
        assert report(status, reports, (), now) == status
        seen += [node for node in status.avoided_nodes if node not in before.avoided_nodes]
    return [tuple((moment - NOW) / timedelta(minutes=1) for moment in (node.since, node.until)) for node in seen]


@pytest.mark.parametrize("jobs_stay", [True, False], ids=["jobs stay", "jobs are deleted"])
@pytest.mark.parametrize(
    ("history", "expected"),
    [
        pytest.param([(0, REJECTED, "a")], [(0, 10)], id="one rejection"),
        pytest.param([(0, LOST, "a")], [], id="lost once"),
        pytest.param([(0, LOST, "a"), (5, SHUTDOWN, "a")], [], id="lost twice under one job"),
        pytest.param([(0, LOST, "a"), (0, LOST, "b")], [(0, 10)], id="lost under two jobs at once"),
        pytest.param([(0, LOST, "a"), (60, SHUTDOWN, "b")], [(60, 70)], id="within an hour"),
        pytest.param([(0, LOST, "a"), (61, LOST, "b")], [], id="more than an hour apart"),
        pytest.param([(0, LOST, "a"), (50, LOST, "a"), (100, LOST, "b")], [(100, 110)], id="the latest loss counts"),
        pytest.param([(0, REJECTED, "a"), (1, REJECTED, "b"), (9, LOST, "c")], [(0, 10)], id="one incident"),
        pytest.param([(0, LOST, "a"), (1, LOST, "b"), (20, LOST, "c")], [(1, 11)], id="losses are used up"),
        pytest.param([(m, REJECTED, "a") for m in (0, 11, 32)], [(0, 10), (11, 31), (32, 72)], id="it grows"),
        pytest.param([(m, REJECTED, "a") for m in (0, 2 * DAY)], [(0, 10), (2 * DAY, 2 * DAY + 10)], id="forgotten"),
        pytest.param([(0, REJECTED, "a"), (1, FORGIVE), (2, REJECTED, "b")], [(0, 10), (2, 12)], id="forgiven"),
    ],
)
def test_avoidances(history, expected, jobs_stay):
    assert avoidances(history, jobs_stay=jobs_stay) == expected


def test_no_avoidance_lasts_longer_than_a_day():
    lengths = [until - since for since, until in avoidances([(600 * n, REJECTED, "a") for n in range(40)])]
    assert lengths[-3:] == [DAY] * 3


STEPS = st.tuples(st.integers(0, 200), st.sampled_from([REJECTED, LOST, SHUTDOWN, FORGIVE]), st.sampled_from("abc"))


@given(st.lists(STEPS, max_size=12))
def test_each_fault_counts_once_however_long_its_job_stays(history):
    found = avoidances(history)
    assert found == avoidances(history, jobs_stay=False)
    assert len(found) <= len(history)


def test_the_status_stays_bounded_and_settles():
    reports = [fault(0, REJECTED, "a", f"node-{index}") for index in range(5 * MAX_RECORDS)]
    status = report(ClusterStatus(), reports, (), NOW)
    assert len(status.avoided_nodes) == len(status.node_records) == MAX_RECORDS
    assert report(status, reports, (), at(1)) == status
    later = report(report(status, reports, (), at(10)), [*reports, fault(80, REJECTED, "b", "new")], (), at(80))
    assert (later.avoided(at(80)), len(later.node_records)) == ({"new"}, MAX_RECORDS)
