from dataclasses import replace

import pytest

from fournos.api import Attempt, JobStatus, NextAction, Phase, Role
from fournos.core.decide import decide
from fournos.core.effects import Launch
from fournos.core.observation import State
from hearth.api import Health
from tests.builders import gpus, run
from tests.unit.snapshots import NOW, ago, cases, kinds, launched, launcher, reserved, site, snapshot, worker

BOTH = (Role.WORKER, Role.LAUNCHER)
WAITING = {"run": run(workers=2, launcherCreationPolicy="WaitForWorkersReady")}
GANG = {"run": run(workers=2), "attempt": {"created": BOTH}}
LOST = {"east": site("east", "Quarantined"), "reachable": False}
ALWAYS = {"failover": {"policy": "Always", "lostAfterSeconds": 60}}


@pytest.mark.parametrize(
    ("case", "prepared", "launches", "effects"),
    cases(
        unprepared=({}, False, False, ["Prepare"]),
        prepared=({}, True, True, []),
        unreachable=({"reachable": False}, True, False, ["Prepare"]),
        workload_lacks_its_finalizer=(
            {"workload": {"meta": {"finalizers": ()}}},
            True,
            False,
            ["Prepare", "SetFinalizer"],
        ),
        suspect=({"east": site("east", "Suspect")}, True, False, []),
        quarantined=({"east": site("east", "Quarantined")}, True, False, []),
        preempted=({"workload": {"eviction": "Preempted"}}, True, False, []),
        stopped=({"shutdown": "Stop"}, True, False, []),
    ),
)
def test_the_launch_is_stored_before_anything_runs(case, prepared, launches, effects):
    s = launched(attempt={"launched_at": None}, **case)
    decision = decide(replace(s, observation=replace(s.observation, prepared=prepared)))
    assert (decision.status.attempt.launched_at is not None, kinds(decision)) == (launches, effects)


def test_no_write_stands_between_the_stored_launch_and_the_pods():
    s = launched(attempt={"launched_at": None})
    s = replace(s, observation=replace(s.observation, prepared=True))
    stored = decide(s).status
    decision = decide(s.with_status(stored))
    assert (decision.status, kinds(decision)) == (stored, ["Launch"])


@pytest.mark.parametrize(
    ("east", "cause"),
    cases(
        lost=(site("east", "Quarantined"), "ClusterLost"),
        answers_again=(site("east", "Recovering"), "ClusterLost"),
        cordoned=(site("east", "Quarantined", liveness=Health.HEALTHY, cordoned=True), "Drained"),
    ),
)
def test_the_cause_when_a_quarantine_comes_before_the_launch(east, cause):
    assert decide(launched(attempt={"launched_at": None}, east=east)).status.attempt.cause == cause


@pytest.mark.parametrize(
    ("members", "case", "roles"),
    cases(
        lone_launcher=([], {}, (Role.LAUNCHER,)),
        all_at_once=([], {"run": run(workers=2)}, BOTH),
        workers_first=([], WAITING, (Role.WORKER,)),
        a_worker_is_missing=([worker()], WAITING, (Role.WORKER,)),
        a_worker_is_not_ready=([worker(), worker(ready=False)], WAITING, None),
        a_worker_is_terminating=([worker(), worker(terminating=True)], WAITING, None),
        workers_are_ready=([worker(), worker()], WAITING, (Role.LAUNCHER,)),
        all_exist=([worker(), worker(), launcher(State.STARTING)], WAITING, None),
        cluster_is_suspect=([worker(), worker()], WAITING | {"east": site("east", "Suspect")}, None),
        cluster_is_recovering=([worker(), worker()], WAITING | {"east": site("east", "Recovering")}, None),
        cluster_is_only_cordoned=(
            [worker(), worker()],
            WAITING | {"east": site("east", "Quarantined", liveness=Health.HEALTHY)},
            (Role.LAUNCHER,),
        ),
        unreachable=([], {"reachable": False}, None),
    ),
)
def test_what_is_created_next(members, case, roles):
    effects = decide(launched(*members, **case)).effects
    assert next((effect.roles for effect in effects if isinstance(effect, Launch)), None) == roles


@pytest.mark.parametrize(
    ("members", "case", "phase", "ending"),
    cases(
        all_run=([launcher(), worker(), worker()], GANG, "Running", None),
        a_worker_finishes_early=([launcher(), worker(State.SUCCEEDED), worker()], GANG, "Running", None),
        launcher_decides=([launcher(State.SUCCEEDED), worker(State.FAILED)], GANG, "Succeeded", NextAction.FINISH),
        success_beats_preemption=(
            [launcher(State.SUCCEEDED)],
            {"workload": {"eviction": "Preempted"}},
            "Succeeded",
            NextAction.FINISH,
        ),
        launcher_fails=([launcher(State.FAILED)], {}, "Failed", NextAction.FINISH),
        restarts=([launcher(State.FAILED)], {"run": run(backoffLimit=1)}, "Stopping", NextAction.RESTART),
        backoff_used_up=(
            [launcher(State.FAILED)],
            {"run": run(backoffLimit=1), "status": {"restarts": 1}},
            "Failed",
            NextAction.FINISH,
        ),
        worker_is_gone=([launcher(), worker()], GANG, "Failed", NextAction.FINISH),
        launcher_is_gone=([worker(), worker()], GANG, "Failed", NextAction.FINISH),
        worker_is_being_deleted=([launcher(), worker(), worker(terminating=True)], GANG, "Failed", NextAction.FINISH),
        worker_exits_before_the_launcher_exists=(
            [worker(), worker(State.SUCCEEDED)],
            WAITING,
            "Failed",
            NextAction.FINISH,
        ),
        startup_timeout=(
            [launcher(State.STARTING)],
            {"run": run(startupTimeoutSeconds=10)},
            "Failed",
            NextAction.FINISH,
        ),
        startup_clock_restarts_after_an_outage=(
            [launcher(State.STARTING)],
            {"run": run(startupTimeoutSeconds=10), "east": site("east", recovered_at=ago(5))},
            "Admitted",
            None,
        ),
        started_in_time=([launcher()], {"run": run(startupTimeoutSeconds=10)}, "Running", None),
        deadline_never_restarts=(
            [launcher()],
            {"run": run(activeDeadlineSeconds=10, backoffLimit=9)},
            "Failed",
            NextAction.FINISH,
        ),
        preempted=([launcher()], {"workload": {"eviction": "Preempted"}}, "Stopping", NextAction.REQUEUE),
        workload_deleted=([launcher()], {"workload": {"meta": {"deleting": True}}}, "Stopping", NextAction.REQUEUE),
        workload_replaced=([launcher()], {"workload": {"meta": {"uid": "another"}}}, "Stopping", NextAction.REQUEUE),
        stopped=([launcher()], {"shutdown": "Stop"}, "Stopping", NextAction.SHUTDOWN),
        unreachable_is_not_absent=([], GANG | {"reachable": False}, "Admitted", None),
        no_verdict_while_lost=(
            [],
            LOST | {"workload": {"eviction": "Preempted"}, "run": run(activeDeadlineSeconds=1)},
            "Admitted",
            None,
        ),
        lost_under_always=([], LOST | ALWAYS, "Stopping", NextAction.RELOCATE),
        not_lost_for_long_enough=(
            [],
            LOST | {"failover": {"policy": "Always", "lostAfterSeconds": 61}},
            "Admitted",
            None,
        ),
        lost_with_nowhere_to_go=([], LOST | ALWAYS | {"west": site("west", gpus=1)}, "Admitted", None),
        recovering_is_not_lost=(
            [],
            ALWAYS | {"east": site("east", "Recovering"), "reachable": False},
            "Admitted",
            None,
        ),
        cordoned_is_not_lost=(
            [launcher()],
            ALWAYS | {"east": site("east", "Quarantined", liveness=Health.HEALTHY)},
            "Running",
            None,
        ),
    ),
)
def test_how_an_attempt_ends(members, case, phase, ending):
    decision = decide(launched(*members, **{"hardware": gpus(2)} | case))
    assert (decision.status.phase, decision.status.attempt.ending) == (phase, ending)
    assert "Stop" not in kinds(decision), "teardown comes after the commit that calls for it"


@pytest.mark.parametrize(
    ("ending", "members", "case", "closed", "effects"),
    cases(
        still_runs=(NextAction.REQUEUE, [launcher()], {}, None, ["Stop"]),
        gone_only_in_the_cache=(NextAction.REQUEUE, [], {}, None, ["Stop"]),
        released_but_seen_running=(NextAction.REQUEUE, [launcher()], {"released": True}, None, ["Stop"]),
        released=(NextAction.REQUEUE, [], {"released": True}, "seen", []),
        requeue_waits_for_a_lost_cluster=(NextAction.REQUEUE, [], LOST, None, []),
        stop_waits_for_a_suspect_cluster=(
            NextAction.SHUTDOWN,
            [],
            {"east": site("east", "Suspect"), "reachable": False},
            None,
            ["Stop"],
        ),
        stop_gives_up_a_lost_cluster=(NextAction.SHUTDOWN, [], LOST, "abandoned", []),
        relocation_gives_up_a_lost_cluster=(NextAction.RELOCATE, [], LOST, "abandoned", []),
        relocation_stops_what_it_can_reach=(
            NextAction.RELOCATE,
            [launcher()],
            LOST | {"reachable": True},
            None,
            ["Stop"],
        ),
    ),
)
def test_quota_is_kept_until_the_members_are_gone_or_given_up(ending, members, case, closed, effects):
    decision = decide(launched(*members, attempt={"ending": ending}, **case))
    attempt = decision.status.attempt
    assert (attempt.finished_at and ("abandoned" if attempt.abandoned else "seen"), kinds(decision)) == (
        closed,
        effects,
    )


@pytest.mark.parametrize(
    ("east", "seen", "abandoned"),
    [
        (site("east", "Quarantined"), {"cut_off": False}, False),
        (site("east", None), {"error": "429"}, False),
        (site("east", None), {"failing_since": ago(59)}, False),
        (site("east", None), {"failing_since": ago(60)}, True),
        (site("east", None, labelled_unhealthy=True), {"failing_since": NOW}, True),
        (site("east", cannot_launch="500"), {"failing_since": ago(60)}, True),
    ],
    ids=["a cache on the hub is filling", "one error", "nearly", "a minute of errors", "labelled", "cannot launch"],
)
def test_what_cannot_be_seen_is_given_up_only_for_good_reason(east, seen, abandoned):
    s = launched(attempt={"ending": NextAction.SHUTDOWN}, reachable=False, east=east)
    decision = decide(replace(s, observation=replace(s.observation, **seen)))
    assert (bool(decision.status.attempt.abandoned), kinds(decision)) == (abandoned, [] if abandoned else ["Stop"])


def test_a_run_that_fails_on_a_lost_cluster_moves_under_always():
    case = {"east": site("east", "Quarantined"), "failover": {"policy": "Always"}}
    assert decide(launched(launcher(State.FAILED), **case)).status.attempt.ending is NextAction.RELOCATE


def test_an_old_error_does_not_hide_why_a_pod_is_slow():
    s = launched(launcher(State.STARTING, detail="ImagePullBackOff"))
    assert "ImagePullBackOff" in decide(replace(s, observation=replace(s.observation, error="timeout"))).status.message


def test_the_earliest_deadline_sets_the_next_look():
    decision = decide(launched(launcher(State.STARTING), run=run(startupTimeoutSeconds=30, activeDeadlineSeconds=15)))
    assert (decision.requeue_at - NOW).seconds == 5


@pytest.mark.parametrize(
    ("phase", "carried"), cases(in_place=(Phase.STOPPING, True), after_the_queue=(Phase.PENDING, False))
)
def test_time_in_the_queue_does_not_count_against_the_deadline(phase, carried):
    last = Attempt(
        cluster="east", launched_at=ago(9000), active_since=ago(9000), ending=NextAction.RESTART, finished_at=ago(8000)
    )
    status = JobStatus(phase=phase, attempt=last).with_condition("WorkloadAdmitted", False, "Pending", "", NOW)
    assert bool(decide(snapshot(status=status, workload=reserved())).status.attempt.active_since) == carried


@pytest.mark.parametrize(("timeout", "ready"), cases(by_default=(1200, False), longer_than_kueues=(3600, True)))
def test_kueues_timeout_does_not_overtake_the_jobs(timeout, ready):
    decision = decide(launched(launcher(State.STARTING), run=run(startupTimeoutSeconds=timeout)))
    assert ("SetPodsReady" in kinds(decision)) == ready
