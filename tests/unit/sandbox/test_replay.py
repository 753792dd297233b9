"""The replay's measures must be able to show a miss."""

import itertools
import json
import math
from dataclasses import replace

import pytest

from benchmarks.replay import report, scenario, traces
from benchmarks.replay.observer import Observer, Pod, Status
from benchmarks.replay.traces import DAY, Bug, Fault, FaultKind, Job

SCALE = replace(scenario.FULL, clusters=("east", "west"), nodes_each=2)


def observing(**gpus):
    observer = Observer(SCALE)
    for name, count in gpus.items():
        observer.submitted(Job("team", count, 1000, name))
    return observer


def start(observer, job, node, attempt="first", now=0, **more):
    pod = Pod(f"{job}-{attempt}-{node}", job, attempt, SCALE.nodes[node], node, **({"started": now} | more))
    observer.pod_changed(None, pod, now)
    return pod


def fault(observer, kind, where, now=0, begins=True):
    return observer.fault_changed(Fault(kind, where, 0, 0), begins, now)


def tick(observer, since, until):
    for now in range(since + 1, until + 1):
        observer.advance(now, 1)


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
        fault(observer, FaultKind.LOST if broken in SCALE.nodes else FaultKind.OUTAGE, broken)
    observer.advance(1, 1)
    assert (observer.samples[-1].working, observer.samples[-1].idle) == (8, idle)


def test_gpus_that_are_kept_for_a_fenced_job_are_idle_and_are_told_apart():
    observer = observing(fenced=8, large=16, small=8)
    observer.job_changed("fenced", Status("Running", "east"))
    start(observer, "fenced", "east-0")
    fault(observer, FaultKind.LOST, "east-0")
    observer.advance(1, 1)
    assert (observer.samples[-1].idle, observer.samples[-1].idle_unclaimed) == (24, 16)


@pytest.mark.parametrize(
    ("first", "overlaps"),
    [
        pytest.param({"finished": 50}, False, id="reported ended"),
        pytest.param({"finished": 51}, True, id="reported ended too late"),
        pytest.param({"lease": 20}, False, id="killed by its guard"),
        pytest.param({"lease": 21}, True, id="within its grace period"),
        pytest.param({}, True, id="absence proves nothing"),
        pytest.param({"started": None}, False, id="never started"),
    ],
)
def test_two_live_attempts(first, overlaps):
    observer = observing(job=8)
    observer.pod_changed(start(observer, "job", "east-0", **first), None, 10)
    start(observer, "job", "west-0", "second", now=50, finished=50)
    assert bool(observer.overlapping()) == overlaps


@pytest.mark.parametrize(
    ("worked", "phase", "outcome"),
    [(1000, "Succeeded", "succeeded"), (999, "Succeeded", "lost"), (1000, None, "lost"), (1000, "Failed", "failed")],
    ids=["done", "succeeded before its work was done", "vanished", "failed"],
)
def test_outcomes(worked, phase, outcome):
    observer = observing(job=8)
    pod = start(observer, "job", "east-0")
    assert observer.advance(worked, worked) == ([pod] if worked == 1000 else [])
    observer.job_changed("job", phase and Status(phase))
    assert observer.outcomes == {"job": outcome}


@pytest.mark.parametrize(
    ("kind", "repaired_at", "restart_at", "beyond"),
    [
        pytest.param(FaultKind.BAD_GPU, 400, 0, 401, id="a crash has no timer"),
        pytest.param(FaultKind.BAD_GPU, 400, 100, 302, id="but for the delay of its restart"),
        pytest.param(FaultKind.HANG, 400, 0, 342, id="a hang's timeout"),
        pytest.param(FaultKind.LOST, 400, 0, 61, id="the fence"),
        pytest.param(FaultKind.LOST, 100, 0, 301, id="which ends when the node returns"),
    ],
)
def test_the_clock_of_a_recovery_stands_while_a_timer_runs(kind, repaired_at, restart_at, beyond):
    observer = observing(job=8)
    pod = start(observer, "job", "east-0")
    assert fault(observer, kind, "east-0") == [pod]
    observer.pod_changed(pod, replace(pod, deleting=True), 0)
    observer.job_changed("job", Status("Pending", restart_at=restart_at))
    tick(observer, 0, repaired_at)
    fault(observer, kind, "east-0", repaired_at, begins=False)
    tick(observer, repaired_at, 400)
    start(observer, "job", "west-0", "second", now=400)
    tick(observer, 400, 401)
    assert [(each.seconds, each.beyond_timers, each.restarted) for each in observer.recoveries] == [(401, beyond, True)]


def test_the_clock_of_a_recovery_stands_while_there_is_no_room():
    observer = observing(gang=16, other=8)
    for node in ("east-0", "east-1"):
        start(observer, "gang", node)
    other = start(observer, "other", "west-0")
    fault(observer, FaultKind.BAD_GPU, "east-1", 10)
    tick(observer, 10, 40)
    observer.pod_changed(other, replace(other, has_ended=True), 0)
    start(observer, "gang", "west-0", "second")
    tick(observer, 40, 43)
    start(observer, "gang", "west-1", "second")
    tick(observer, 43, 44)
    assert [(each.seconds, each.beyond_timers) for each in observer.recoveries] == [(34, 4)]


def test_an_attempt_outlasts_an_outage_and_the_quota_is_timed_from_the_return():
    observer = observing(job=8)
    start(observer, "job", "east-0")
    observer.got_quota("east", 0)
    fault(observer, FaultKind.OUTAGE, "east")
    fault(observer, FaultKind.OUTAGE, "east", 75, begins=False)
    tick(observer, 75, 76)
    observer.got_quota("east", 90)
    assert ([each.restarted for each in observer.recoveries], observer.quota_back) == ([False], {"east": 15})


def test_only_a_node_that_has_had_a_fault_may_be_avoided():
    observer = observing()
    fault(observer, FaultKind.REJECTION, "east-0")
    observer.avoided(["east-0", "east-1"])
    assert observer.wrongly_avoided == {"east-1"}


@pytest.mark.parametrize(
    ("bug", "outcome", "attempts", "is_missed"),
    [
        (None, "succeeded", 9, False),
        (None, "failed", 1, True),
        (Bug.DEADLOCK, "failed", 3, False),
        (Bug.DEADLOCK, "failed", 4, True),
        (Bug.DEADLOCK, "stuck", 1, True),
    ],
)
def test_how_a_job_may_end(bug, outcome, attempts, is_missed):
    job = {"name": "job", "bug": bug, "outcome": outcome, "undisturbed_attempts": attempts}
    assert any(report.violations({"jobs": [job], "overlapping": [], "wrongly_avoided": []}).values()) == is_missed


def test_shares_are_weighted_by_time():
    samples = [{"at": at, "usable": 100, "idle": idle} for at, idle in ((0, 100), (1, 50), (10, 0))]
    assert report.share({"samples": samples}, "idle") == 0.05


def test_faults_keep_their_order_and_outlast_the_timers(tmp_path):
    ecc, fan, new = {"Class": "GPU", "Desc": "Double Bit ECC"}, {"Class": "Fan"}, {"Class": "Something new"}
    events = [("a", 1, "start", ecc), ("b", 2, "start", fan), ("b", 2, "end", fan), ("a", 3, "end", ecc)]
    events += [("c", 2.5, "start", new), ("c", 2.6, "end", new), ("a", 5, "start", new)]
    rows = [
        {"node_id": node, "event_time": day, "event_type": f"fault_{edge}", "fault_type": said}
        for node, day, edge, said in events
    ]
    (tmp_path / "faults.json").write_text(json.dumps(rows), encoding="utf-8-sig")
    trace = traces.read_faults(tmp_path / "faults.json")
    assert math.isinf(trace[-1].end)

    faults = scenario.compress(trace, replace(scenario.FULL, span=800))
    assert [(each.kind, round(each.start), round(each.end)) for each in faults] == [
        (FaultKind.BAD_GPU, 0, 400),
        (FaultKind.OUTAGE, 80, 480),
        (FaultKind.SHUTDOWN, 200, 220),
        (FaultKind.LOST, 300, 691),
        (FaultKind.OUTAGE, 600, 675),
        (FaultKind.HANG, 800, 830),
    ]
    assert faults[0].where == faults[-1].where != faults[2].where


def test_jobs_of_a_node_or_more_keep_their_size_and_team_and_get_no_backoff_limit(tmp_path):
    lines = ["duration,num_gpus,cluster", f"{DAY},12,AB", "5,4,ab", "0,128,cd"]
    (tmp_path / "jobs.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    jobs = list(itertools.islice(scenario.supply(traces.read_jobs(tmp_path / "jobs.csv"), scenario.FULL), 3))
    assert {(job.team, job.pods, job.seconds) for job in jobs} == {("team-cd", 16, 60), ("team-ab", 2, 660)}
    for job in jobs:
        spec = scenario.manifest(job, scenario.FULL)["spec"]
        assert spec["hardware"]["gpuCount"] == job.gpus and "backoffLimit" not in spec["run"]
