"""What follows from each cause: the job's own fault, a cluster where it cannot start, or a disruption."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fournos.api import AvoidedCluster, Cause, JobStatus, NextAction, Phase, Role
from fournos.core.accounting.ledger import Ledger, charges
from fournos.core.decide import decide
from fournos.core.failover import node_loss
from fournos.core.observation import Failure, State
from fournos.core.pods import affinity
from fournos.core.snapshot import Timeouts
from hearth.inventory.nodes import Node, Taint
from tests.builders import gpus, run, template
from tests.unit.snapshots import NOW, ago, cases, kinds, launched, launcher, reserved, site, snapshot, worker

FORMED = {"created": (Role.WORKER, Role.LAUNCHER), "started_at": ago(9)}
NO_WEST = {"west": site("west", gpus=1)}


def ended_by(cause, began=True, role=launcher, **more):
    failure = Failure(Cause(cause), f"{cause} happened", "n1", **more)
    return role(State.FAILED, failure=failure, began=began, node="n1")


def blocked_by(cause, role=launcher, **more):
    return role(State.STARTING, failure=Failure(Cause(cause), f"{cause} blocks", **more), detail=f"{cause} blocks")


def on_dead_node(seconds, role=worker, **more):
    return role(node="n1", node_down_since=ago(seconds), **more)


def blocked_for(seconds, **more):
    return {"attempt": {"blocked_since": ago(seconds), "launched_at": ago(seconds)}} | more


def avoided(name, cause, seconds_left=60, **more):
    return {"avoided_clusters": (AvoidedCluster(name, Cause(cause), f"{name} said no", ago(-seconds_left), **more),)}


def verdict(members, case):
    status = decide(launched(*members, **case)).status
    return status.attempt.ending, status.attempt.cause, status.restarts or 0, status.disruptions or 0


GOES_ON = (None, None, 0, 0)


@pytest.mark.parametrize(
    ("members", "case", "expected"),
    cases(
        no_allowance=([ended_by("NodeShutdown")], {}, ("Finish", "NodeShutdown", 0, 1)),
        spends_backoff=([ended_by("Evicted")], {"run": run(backoffLimit=1)}, ("Restart", "Evicted", 1, 1)),
        spends_its_own=([ended_by("Evicted")], {"run": run(disruptionLimit=1)}, ("Restart", "Evicted", 0, 1)),
        used_up=(
            [ended_by("Evicted")],
            {"run": run(disruptionLimit=1, backoffLimit=5), "status": {"disruptions": 1}},
            ("Finish", "Evicted", 0, 2),
        ),
        administrators_default=(
            [ended_by("Evicted")],
            {"more": {"timeouts": Timeouts(default_disruption_limit=1)}},
            ("Restart", "Evicted", 0, 1),
        ),
        zero_beats_the_default=(
            [ended_by("Evicted")],
            {"run": run(disruptionLimit=0), "more": {"timeouts": Timeouts(default_disruption_limit=1)}},
            ("Finish", "Evicted", 0, 1),
        ),
        program_gets_no_disruption=(
            [ended_by("ProgramFailed")],
            {"run": run(disruptionLimit=9)},
            ("Finish", "ProgramFailed", 0, 0),
        ),
        invalid_never_restarts=([blocked_by("Invalid")], {"run": run(backoffLimit=9)}, ("Finish", "Invalid", 0, 0)),
        rejected=([ended_by("NodeRejected", began=False)], {}, ("Requeue", "NodeRejected", 0, 0)),
        shutdown_before_it_ran=([ended_by("NodeShutdown", began=False)], {}, ("Requeue", "NodeRejected", 0, 0)),
        rejected_after_it_ran=([ended_by("NodeRejected")], {}, ("Finish", "NodeRejected", 0, 1)),
    ),
)
def test_a_pod_has_ended(members, case, expected):
    assert verdict(members, case) == expected


@pytest.mark.parametrize(
    ("members", "limits", "expected"),
    cases(
        not_yet=([launcher(), on_dead_node(29)], {"disruptionLimit": 1}, GOES_ON),
        lost=([launcher(), on_dead_node(30)], {"disruptionLimit": 1}, ("Restart", "NodeLost", 0, 1)),
        others_hope=([launcher(), on_dead_node(299)], {"backoffLimit": 1}, GOES_ON),
        until_evicted=(
            [launcher(), on_dead_node(300, terminating=True)],
            {"backoffLimit": 1},
            ("Restart", "NodeLost", 1, 1),
        ),
        launcher_died_of_it=(
            [launcher(State.FAILED), on_dead_node(1)],
            {"disruptionLimit": 1},
            ("Restart", "NodeLost", 0, 1),
        ),
        launcher_may_have=(
            [launcher(State.FAILED), worker()],
            {"disruptionLimit": 1},
            ("Review", "ProgramFailed", 0, 0),
        ),
        finished_before=([launcher(), on_dead_node(99, state=State.SUCCEEDED)], {"disruptionLimit": 1}, GOES_ON),
    ),
)
def test_a_node_dies_under_a_gang(members, limits, expected):
    assert verdict(members, {"run": run(workers=1, **limits), "attempt": FORMED}) == expected


@pytest.mark.parametrize(
    ("stuck", "expected"),
    cases(
        on_a_dead_node=([on_dead_node(1, live=False, terminating=True)], ("Restart", "NodeLost", 0, 1)),
        nothing=([], ("Finish", "ProgramFailed", 0, 0)),
    ),
)
def test_stopping_shows_whether_a_node_made_the_program_fail(stuck, expected):
    attempt = FORMED | {"ending": NextAction.REVIEW, "cause": Cause.PROGRAM_FAILED, "reason": "exit code 1"}
    case = {"run": run(workers=1, disruptionLimit=1), "attempt": attempt, "released": True}
    assert verdict([launcher(State.FAILED), *stuck], case) == expected


@pytest.mark.parametrize(
    ("known", "terminating", "live"),
    cases(
        ready=({"n1": Node("n1")}, True, True),
        unknown_nodes=(None, True, True),
        not_deleted=({}, False, True),
        deleted_node=({}, True, False),
        dead_node=({"n1": Node("n1", ready=False, not_ready_since=ago(1))}, True, False),
    ),
)
def test_nothing_waits_for_a_pod_on_a_dead_node(known, terminating, live):
    assert node_loss.with_node(worker(node="n1", terminating=terminating), known).live == live


@pytest.mark.parametrize(
    ("members", "attempt", "phase"),
    cases(
        a_worker_still_saves=([launcher(State.SUCCEEDED), worker()], {}, "Running"),
        all_have_succeeded=([launcher(State.SUCCEEDED), worker(State.SUCCEEDED)], {}, "Succeeded"),
        a_worker_fails_afterwards=([launcher(State.SUCCEEDED), worker(State.FAILED)], {}, "Failed"),
        the_launchers_pod_has_gone=([worker()], {"launcher_succeeded": True}, "Running"),
        and_then_the_worker_ends=([worker(State.SUCCEEDED)], {"launcher_succeeded": True}, "Succeeded"),
        the_workers_pod_has_gone=([launcher(State.SUCCEEDED)], {"succeeded_workers": (0,)}, "Succeeded"),
    ),
)
def test_a_job_that_waits_for_its_workers(members, attempt, phase):
    s = launched(*members, attempt=FORMED | attempt, run=run(workers=1, waitForWorkers=True))
    assert decide(s.with_status(replace(s.status, phase=Phase.RUNNING))).status.phase == phase


@pytest.mark.parametrize(
    ("reported", "stored"),
    cases(while_the_daemon_was_away=(ago(4), ago(4)), a_slow_clock=(ago(99), ago(10)), a_fast_clock=(ago(-9), NOW)),
)
def test_times_are_those_of_the_event(reported, stored):
    s = launched(launcher(State.SUCCEEDED, finished_at=reported, stopped=True), released=True)
    ended = decide(s).status
    closed = decide(s.with_status(ended)).status
    assert (closed.completion_time, closed.attempt.finished_at) == (stored, stored)


def test_an_end_that_is_found_late_is_still_booked():
    s = launched(launcher(State.SUCCEEDED, finished_at=ago(7000)), attempt={"launched_at": ago(7008)}, released=True)
    job = s.with_status(decide(s.with_status(decide(s).status)).status).job
    ledger = Ledger(booked_until=ago(3600)).book(charges(job), NOW)
    assert sum(each.seconds for each in ledger.book(charges(job), NOW).rows.values()) == 8 * 8


@pytest.mark.parametrize(("limit", "cause"), cases(may_restart=(1, Cause.NODE_SHUTDOWN), may_not=(None, None)))
def test_a_spot_notice_stops_a_job_that_may_restart(limit, cause):
    doomed = {"nodes": {"n1": Node("n1", taints=(Taint("karpenter.sh/disrupted"),))}}
    s = launched(launcher(node="n1"), observed=doomed, run=run(disruptionLimit=limit))
    attempt = decide(s).status.attempt
    assert (attempt.cause, attempt.node_at_fault) == (cause, None)


def test_a_drain_costs_a_job_that_has_not_begun_nothing():
    status = decide(launched(launcher(State.STARTING, node="n1", terminating=True, is_evicted=True))).status
    assert (status.attempt.ending, status.disruptions) == (NextAction.REQUEUE, None)


@pytest.mark.parametrize(
    ("labels", "autoscales", "last_node", "is_required"),
    cases(
        fixed_nodes=({}, False, None, True),
        karpenter=({"karpenter.sh/nodepool": "gpu"}, False, "bad", False),
        some_autoscaler=({}, True, None, False),
        the_preference_was_not_enough=({}, True, "bad", True),
    ),
)
def test_an_avoided_node_keeps_no_node_from_booting(labels, autoscales, last_node, is_required):
    may = affinity.may_require({"bad": Node("bad", labels=labels)}, ["bad"], [last_node], autoscales)
    [(kind, terms)] = affinity.away_from({}, ["bad"], (), required=may)["affinity"]["nodeAffinity"].items()
    assert (kind.startswith("required"), "'NotIn', 'values': ['bad']" in str(terms)) == (is_required, True)


def test_a_pod_that_holds_up_the_stop_is_named():
    held = launcher(terminating=True, node="n1", grace_ends=ago(1), finalizers=("example.com/hold",))
    message = decide(launched(held, attempt={"ending": NextAction.SHUTDOWN})).status.message
    assert "waiting for launcher on node n1; its finalizers: example.com/hold" in message


UNSCHEDULABLE, NO_IMAGE = blocked_by("Unschedulable", needs_room=True), blocked_by("ImagePull")


@pytest.mark.parametrize(
    ("members", "case", "expected"),
    cases(
        not_yet=([UNSCHEDULABLE], blocked_for(29), GOES_ON),
        unschedulable=([UNSCHEDULABLE], blocked_for(30), ("Requeue", "Unschedulable", 0, 0)),
        pull_not_yet=([NO_IMAGE], blocked_for(119), GOES_ON),
        pull=([NO_IMAGE], blocked_for(120), ("Requeue", "ImagePull", 0, 0)),
        slow_pull=([launcher(State.STARTING)], {"attempt": {"launched_at": ago(900)}}, GOES_ON),
        nowhere_else=([NO_IMAGE], blocked_for(999, **NO_WEST), GOES_ON),
        may_not_move=([NO_IMAGE], blocked_for(999, failover={"policy": "Never"}), GOES_ON),
        times_out=([NO_IMAGE], blocked_for(1200, **NO_WEST), ("Finish", "ImagePull", 0, 0)),
        needs_only_room=([UNSCHEDULABLE], blocked_for(1200, **NO_WEST), ("Requeue", "Unschedulable", 0, 0)),
        no_cluster_can_pull=(
            [NO_IMAGE],
            blocked_for(120, status=avoided("west", "ImagePull", -9)),
            ("Finish", "ImagePull", 0, 0),
        ),
        plain_gang_has_begun=(
            [launcher(), blocked_by("Unschedulable", worker)],
            blocked_for(99, run=run(workers=1)),
            GOES_ON,
        ),
        plain_gang_may_restart=(
            [launcher(), blocked_by("Unschedulable", worker)],
            blocked_for(99, cluster=None, run=run(workers=1, disruptionLimit=1)),
            ("Restart", "Unschedulable", 0, 1),
        ),
        torch_gang_has_not=(
            [launcher(), blocked_by("Unschedulable", worker)],
            blocked_for(99, run=run(workers=1, framework="Torch")),
            ("Requeue", "Unschedulable", 0, 0),
        ),
        resource_quota=(
            [],
            {"observed": {"refusal": Failure(Cause.TARGET_REFUSED, "exceeded quota", needs_room=True)}},
            ("Requeue", "TargetRefused", 0, 0),
        ),
        one_server_error=(
            [],
            {"observed": {"refusal": Failure(Cause.TARGET_REFUSED, "500"), "failing_since": NOW}},
            GOES_ON,
        ),
        started_as_we_gave_up=(
            [launcher(terminating=True)],
            {"attempt": {"ending": NextAction.REQUEUE, "cause": Cause.IMAGE_PULL}},
            ("Finish", "ImagePull", 0, 1),
        ),
    ),
)
def test_a_pod_does_not_start(members, case, expected):
    assert verdict(members, case) == expected


def test_each_clusters_answer_is_told():
    message = decide(launched(NO_IMAGE, **blocked_for(120, status=avoided("west", "ImagePull")))).status.message
    assert "on west: west said no; on east: ImagePull blocks" in message


def test_the_tries_back_off():
    def pause(tries):
        case = blocked_for(30, status=avoided("east", "Unschedulable", -1, tries=tries, needs_room=True))
        return (decide(launched(UNSCHEDULABLE, **case)).status.avoided_clusters[0].until - NOW).seconds

    assert list(map(pause, (1, 2, 3, 4, 50))) == [60, 120, 240, 480, 480]


@pytest.mark.parametrize(
    ("workload", "effects"),
    cases(
        reserved=(reserved(), ["PauseWorkload"]),
        paused=(reserved(paused=True, active=False), ["ReleaseReservation"]),
        released=({"paused": True, "active": False}, ["ReshapeWorkload"]),
    ),
)
def test_it_leaves_a_cluster_and_keeps_its_workload(workload, effects):
    status = JobStatus(phase=Phase.PENDING, **avoided("east", "Mount"))
    decision = decide(snapshot(status=status, workload=workload))
    assert (kinds(decision), decision.status.redirected_from, decision.requeue_at) == (effects, "east", ago(-60))


@pytest.mark.parametrize(
    ("members", "case"),
    cases(
        startup_timeout=([launcher(State.STARTING)], {"run": run(startupTimeoutSeconds=5)}),
        active_deadline=([launcher()], {"run": run(activeDeadlineSeconds=5)}),
        dead_node=([on_dead_node(30, launcher)], {"run": run(disruptionLimit=1)}),
        success_beside_a_sidecar=([launcher(State.SUCCEEDED, live=True)], {}),
    ),
)
def test_no_verdict_rests_on_a_cache_alone(members, case):
    cached = decide(launched(*members, observed={"read_at": ago(6)}, **case))
    assert (cached.status.attempt.ending, kinds(cached)) == (None, ["Inspect"])
    assert decide(launched(*members, **case)).status.attempt.ending


def test_a_worker_that_has_succeeded_may_go():
    case = {"run": run(workers=1), "hardware": gpus(1)}
    first = decide(launched(launcher(), worker(State.SUCCEEDED, live=True), attempt=FORMED, **case))
    assert "StopSidecars" in kinds(first)
    later = launched(launcher(), **case)
    assert decide(later.with_status(first.status)).status.attempt.ending is None


def test_stopping_a_workers_sidecars_is_no_disruption():
    """Deleted in the second of its exit, its pod reads as evicted to a daemon that has just started."""
    case = {"run": run(workers=1), "attempt": FORMED | {"succeeded_workers": (0,)}}
    assert verdict([launcher(), worker(State.FAILED, terminating=True)], case) == GOES_ON


def test_a_node_that_the_user_chose_is_not_blamed():
    def faults(**spec):
        s = launched(ended_by("NodeRejected", began=False, node_at_fault=True), run=run(template(**spec)))
        return replace(s.job, status=decide(s).status).summary.node_faults

    assert ([fault.node for fault in faults()], faults(nodeName="n1")) == (["n1"], ())


MEMBERS = st.one_of(
    st.builds(
        ended_by,
        st.sampled_from(["ProgramFailed", "NodeLost", "NodeShutdown", "Evicted", "NodeRejected"]),
        st.booleans(),
        st.just(worker),
    ),
    st.builds(
        blocked_by, st.sampled_from(["Unschedulable", "ImagePull", "Mount"]), st.just(worker), needs_room=st.booleans()
    ),
    st.builds(on_dead_node, st.integers(0, 999), terminating=st.booleans()),
)


@given(MEMBERS, st.integers(0, 2000), st.sampled_from(["east", None]), st.sampled_from(["Never", "Pending", "Always"]))
def test_a_program_that_has_begun_is_not_run_again_without_leave(other, seconds, pin, policy):
    case = blocked_for(seconds, run=run(workers=1), cluster=pin, failover={"policy": policy})
    assert decide(launched(launcher(), other, **case)).status.attempt.ending in (None, NextAction.FINISH)
