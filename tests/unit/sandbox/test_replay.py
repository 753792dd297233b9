"""The replay's measures must be able to show a miss."""

import itertools
import json
import math
from dataclasses import replace

import pytest

from benchmarks.replay import report, scenario, traces
from benchmarks.replay.observer import KEPT_AFTER_SECONDS, Observer, Pod
from benchmarks.replay.traces import DAY, Fault, FaultKind, Job

NODES = {"east-0": "east", "east-1": "east", "west-0": "west", "west-1": "west"}


def observing(**gpus):
    observer = Observer(NODES)
    for name, count in gpus.items():
        observer.submitted(Job("team", count, 100, name))
    return observer


def start(observer, job, node, attempt="first", **more):
    pod = Pod(f"{job}-{attempt}-{node}", job, attempt, NODES[node], node, **({"started": 0} | more))
    observer.pod_changed(None, pod, 0)
    return pod


def fault(kind, where):
    return Fault(kind, where, 0, 0)


@pytest.mark.parametrize(
    ("waiting", "broken", "idle"),
    [
        pytest.param({}, None, 0, id="nobody waits"),
        pytest.param({"small": 8}, None, 8, id="only what the waiting job would take"),
        pytest.param({"small": 8, "large": 16, "more": 8}, None, 24, id="no node counts twice"),
        pytest.param({"large": 24}, None, 0, id="a gang does not span clusters"),
        pytest.param({"large": 16}, "west-1", 0, id="a faulty node is no room"),
        pytest.param({"small": 8, "more": 8}, "west", 8, id="nor is a cluster in an outage"),
    ],
)
def test_idle_gpus(waiting, broken, idle):
    observer = observing(running=8, **waiting)
    start(observer, "running", "east-0")
    if broken:
        observer.fault_began(fault(FaultKind.LOST if broken in NODES else FaultKind.OUTAGE, broken), 0)
    observer.advance(1, 1)
    assert (observer.samples[-1].working, observer.samples[-1].idle) == (8, idle)


@pytest.mark.parametrize(
    ("first", "vanishes_at", "overlaps"),
    [
        pytest.param({"finished": 50}, None, False, id="reported ended"),
        pytest.param({"finished": 51}, None, True, id="reported ended too late"),
        pytest.param({}, None, True, id="still running"),
        pytest.param({}, 40, False, id="gone with its pod"),
        pytest.param({"lease": 48}, None, False, id="killed by its guard"),
        pytest.param({"lease": 49}, None, True, id="within its grace period"),
        pytest.param({"lease": 60}, 40, True, id="a fenced pod's absence proves nothing"),
        pytest.param({"started": None}, None, False, id="never started"),
    ],
)
def test_two_live_attempts(first, vanishes_at, overlaps):
    observer = observing(job=8)
    pod = start(observer, "job", "east-0", **first)
    if vanishes_at:
        observer.pod_changed(pod, None, vanishes_at)
    start(observer, "job", "west-0", "second", started=50)
    assert bool(observer.overlapping()) == overlaps


@pytest.mark.parametrize(
    ("worked", "phase", "outcome"),
    [(100, "Succeeded", "succeeded"), (99, "Succeeded", "lost"), (100, None, "lost"), (100, "Failed", "failed")],
    ids=["done", "succeeded before its work was done", "vanished", "failed"],
)
def test_outcomes(worked, phase, outcome):
    observer = observing(job=8)
    pod = start(observer, "job", "east-0")
    assert observer.advance(worked, worked) == ([pod] if worked == 100 else [])
    observer.ended("job", phase)
    assert observer.outcomes == {"job": outcome}


def test_the_clock_of_a_recovery_stands_while_there_is_no_room():
    observer = observing(gang=16, other=8)
    for node in ("east-0", "east-1"):
        start(observer, "gang", node)
    other = start(observer, "other", "west-0")
    assert observer.fault_began(fault(FaultKind.LOST, "east-1"), 10) == []
    observer.advance(40, 30)
    observer.pod_changed(other, replace(other, has_ended=True), 0)
    start(observer, "gang", "west-0", "second")
    observer.advance(43, 3)
    assert not observer.recoveries
    start(observer, "gang", "west-1", "second")
    observer.advance(44, 1)
    assert [(each.seconds, each.seconds_with_room) for each in observer.recoveries] == [(34, 4)]


@pytest.mark.parametrize(("runs_on", "recoveries"), [(3, 1), (KEPT_AFTER_SECONDS, 0)], ids=["swept", "kept"])
def test_an_attempt_that_returns_with_its_cluster_is_no_recovery(runs_on, recoveries):
    observer, outage = observing(job=8), fault(FaultKind.OUTAGE, "east")
    pod = start(observer, "job", "east-0")
    observer.fault_began(outage, 0)
    observer.fault_ended(outage)
    observer.advance(runs_on, runs_on)
    observer.pod_changed(pod, None, 0)
    start(observer, "job", "west-0", "second")
    observer.advance(50, 1)
    assert [each.seconds for each in observer.recoveries] == [50] * recoveries
    assert observer.ridden_out.total() == 1 - recoveries


def test_a_crashed_program_does_no_work_while_its_pod_still_shows_running():
    observer = observing(job=8)
    pod = start(observer, "job", "east-0")
    assert observer.fault_began(fault(FaultKind.FEWER_GPUS, "east-0"), 0) == [pod]
    assert observer.advance(100, 100) == []


def test_shares_are_weighted_by_time():
    samples = [{"at": at, "usable": 100, "idle": idle} for at, idle in ((0, 100), (1, 50), (10, 0))]
    assert report.share({"samples": samples}, "idle") == 0.05


def test_faults_keep_their_order_and_outlast_the_timers(tmp_path):
    events = [("a", 1, "start", "GPU"), ("b", 2, "start", "Fan"), ("b", 2, "end", "Fan"), ("a", 3, "end", "GPU")]
    events += [("a", 5, "start", "Something new")]
    rows = [
        {"node_id": node, "event_time": day, "event_type": f"fault_{edge}", "fault_type": {"Class": name}}
        for node, day, edge, name in events
    ]
    (tmp_path / "faults.json").write_text(json.dumps(rows), encoding="utf-8-sig")
    trace = traces.read_faults(tmp_path / "faults.json")
    assert math.isinf(trace[-1].end)

    faults = scenario.compress(trace, replace(scenario.FULL, span=400))
    assert [(each.kind, round(each.start), round(each.end)) for each in faults] == [
        (FaultKind.FEWER_GPUS, 0, 200),
        (FaultKind.SHUTDOWN, 100, 120),
        (FaultKind.OUTAGE, 100, 175),
        (FaultKind.OUTAGE, 280, 355),
        (FaultKind.LOST, 400, 420),
    ]
    assert faults[0].where == faults[-1].where != faults[1].where


def test_jobs_of_a_node_or_more_keep_their_size_and_team(tmp_path):
    lines = ["duration,num_gpus,cluster", f"{DAY},12,AB", "5,4,ab", "0,128,cd"]
    (tmp_path / "jobs.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    jobs = itertools.islice(scenario.supply(traces.read_jobs(tmp_path / "jobs.csv"), scenario.FULL), 3)
    assert {(job.team, job.pods, job.seconds) for job in jobs} == {("team-cd", 16, 60), ("team-ab", 2, 660)}
