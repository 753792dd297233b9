"""The fence's policy, and Hearth's check of a cluster for it."""

from dataclasses import replace
from datetime import timedelta
from email.utils import formatdate

import httpx
import pytest

from fournos.api import LEASE_ANNOTATION, ROLE_LABEL, Cause, Fence, NextAction, Role
from fournos.core.decide import decide
from fournos.core.failover import fence
from fournos.core.observation import State
from fournos.core.pods import pod_status
from fournos.core.queueing import validation
from hearth.api import ClusterStatus
from hearth.health import fencing
from hearth.health.liveness import ClockReading
from hearth.health.probe import probe
from hearth.kube.credentials import Credentials, Token
from tests.builders import run, template
from tests.unit.snapshots import NOW, ago, cases, kinds, launched, launcher, reserved, site, snapshot, worker

FENCED = {"fence": True, "policy": "Always", "lostAfterSeconds": 30}
BOTH = (Role.WORKER, Role.LAUNCHER)
STOPPED = {"state": State.FAILED, "stopped": True}
LOST = {"east": site("east", "Quarantined"), "reachable": False}


def running(*members, lease=None, attempt=None, failover=FENCED, **more):
    """A launcher and a worker that this daemon has created, with a lease of 30 s and a grace period of 5 s."""
    stored = replace(Fence(30, 5, requested=BOTH, requested_by="me"), **lease or {})
    attempt = {"fence": stored, "created": BOTH} | (attempt or {})
    spec = {"run": run(workers=1), "failover": failover, "workload": {"fence_seconds": 36}}
    return launched(*members, attempt=attempt, more={"daemon_id": "me"}, **spec | more)


def stopping(*members, attempt=None, ending=NextAction.RESTART, **more):
    ended = {"ending": ending, "cause": Cause.EVICTED, "reason": "It was evicted"}
    return running(*members, attempt=ended | (attempt or {}), released=True, **more)


def expired(seconds_ago):
    return {"revoked": True, "expires_by": ago(seconds_ago)}


@pytest.mark.parametrize(
    ("s", "closes"),
    cases(
        every_kubelet_saw_the_end=(stopping(launcher(**STOPPED), worker(**STOPPED)), True),
        one_pod_has_only_a_phase=(stopping(launcher(**STOPPED), worker(State.FAILED)), False),
        one_pod_is_absent=(stopping(launcher(**STOPPED)), False),
        no_pod_was_asked_for=(stopping(lease={"requested": ()}, attempt={"created": ()}), True),
        we_never_created_them=(stopping(attempt={"created": ()}), True),
        a_creation_got_no_answer=(stopping(attempt={"created": ()}, observed={"unanswered": True}), False),
        another_daemon_may_have=(stopping(attempt={"created": ()}, lease={"requested_by": "other"}), False),
        a_second_too_early=(stopping(lease=expired(15)), False),
        the_wait_is_over=(stopping(lease=expired(16)), True),
        an_edit_shortens_nothing=(stopping(lease=expired(15), failover={"lostAfterSeconds": 0}), False),
        a_slow_cluster_clock_adds_to_it=(
            stopping(lease=expired(75), east=site("east", clock_offset_seconds=-60)),
            False,
        ),
        also_once_the_clock_is_set_right=(stopping(lease=expired(75) | {"clock_lag_seconds": 60}), False),
        a_fast_clock_does_not=(stopping(lease=expired(16), east=site("east", clock_offset_seconds=60)), True),
        a_lost_cluster=(stopping(ending=NextAction.RELOCATE, lease=expired(15), **LOST), False),
        a_deleted_job=(stopping(ending=NextAction.SHUTDOWN, deleting=True, **LOST), False),
    ),
)
def test_when_an_attempt_may_close(s, closes):
    assert (decide(s).status.open_attempt is None) == closes


def test_the_bound_is_taken_only_once_the_revocation_is_stored():
    first = decide(stopping()).status
    assert (first.attempt.fence.revoked, first.attempt.fence.expires_by) == (True, None)
    second = decide(replace(stopping().with_status(first), now=NOW + timedelta(seconds=7)))
    assert second.status.attempt.fence.expires_by == NOW + timedelta(seconds=37)
    assert second.requeue_at == NOW + timedelta(seconds=53)
    assert second.status.message.endswith("the fence holds the job until 00:00:53 UTC")


@pytest.mark.parametrize(
    ("s", "is_renewed"),
    cases(
        all_is_well=(running(launcher(), worker()), True),
        one_probe_has_failed=(running(launcher(), worker(), east=site("east", "Suspect")), False),
        the_cluster_is_cordoned=(running(launcher(), worker(), east=site("east", "Quarantined", liveness=None)), True),
        a_new_leaders_cache_is_filling=(running(reachable=False), True),
        one_node_is_down=(running(launcher(), worker(node_down_since=ago(1))), True),
        all_nodes_are_down=(running(launcher(node_down_since=ago(1)), worker(node_down_since=ago(1))), False),
        the_cluster_is_back=(running(launcher(), worker(), lease=expired(-5)), True),
        within_the_grace_period=(stopping(launcher(grace_ends=ago(-1))), True),
        past_the_grace_period=(stopping(launcher(grace_ends=ago(1))), False),
        back_after_it_was_given_up=(stopping(launcher(), worker(), lease=expired(-5)), False),
    ),
)
def test_when_the_lease_may_be_renewed(s, is_renewed):
    status = decide(s).status
    assert bool(fence.renewable(status)) == is_renewed
    assert not (is_renewed and status.attempt.fence.expires_by)


@pytest.mark.parametrize(
    ("spec", "cluster", "stored"),
    cases(
        the_defaults=({"failover": {"fence": True}}, {}, Fence(300, 30)),
        the_shortest_lease=({"failover": FENCED | {"lostAfterSeconds": 1}}, {}, Fence(30, 30)),
        the_longest_grace=(
            {"failover": FENCED, "run": run(workers=1, worker=template(terminationGracePeriodSeconds=90))},
            {},
            Fence(30, 90),
        ),
        the_clusters_patch=(
            {"failover": FENCED},
            {"pod_patch": {"spec": {"terminationGracePeriodSeconds": 120}}},
            Fence(30, 120),
        ),
    ),
)
def test_what_is_stored_at_launch(spec, cluster, stored):
    s = launched(attempt={"launched_at": None}, observed={"prepared": True}, east=site("east", **cluster), **spec)
    attempt = decide(s).status.attempt
    assert (attempt.launched_at, attempt.fence) == (NOW, stored)


def test_the_intent_and_the_workloads_mark_come_before_the_pods():
    decision = decide(running(lease={"requested": (), "requested_by": None}, attempt={"created": ()}, workload={}))
    assert decision.status.attempt.fence == Fence(30, 5, requested=BOTH, requested_by="me")
    assert kinds(decision) == ["MarkFenced", "Launch"]


def test_a_node_whose_clock_is_behind_is_left():
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": "2030-01-01T00:01:00Z"}
    pod = {
        "metadata": {"name": "launcher", "labels": {ROLE_LABEL: "launcher"}, "annotations": {LEASE_ANNOTATION: "1"}},
        "spec": {"nodeName": "n1", "containers": [{"name": "main"}]},
        "status": {"phase": "Running", "startTime": "2030-01-01T00:00:00Z", "conditions": [scheduled]},
    }
    attempt = decide(running(pod_status.member(pod), worker())).status.attempt
    assert (attempt.node, attempt.node_at_fault, attempt.fence.clock_lag_seconds) == ("n1", True, 60)
    assert "The clock of node n1 is 60 s behind" in attempt.reason


@pytest.mark.parametrize(
    ("east", "spec", "says"),
    cases(
        a_wrong_clock=(site("east", cannot_fence="its clock is off"), {}, "since its clock is off"),
        no_probes=(site("east", None), {}, "it has no FournosCluster"),
        a_job_without_gpus=(site("east", cannot_fence="its clock is off"), {"hardware": None}, "its clock is off"),
    ),
)
def test_a_cluster_that_cannot_keep_the_promise_gets_no_fenced_job(east, spec, says):
    decision = decide(snapshot(east=east, workload=reserved(), failover=FENCED | {"policy": "Never"}, **spec))
    assert decision.status.attempt is None
    assert says in decision.status.message
    assert decide(snapshot(east=east, workload=reserved(), **spec)).status.attempt


@pytest.mark.parametrize("spec", cases(a_pipeline={"executionEngine": {"forge": {}}}, a_lock={"lockOnly": True}))
def test_only_pods_can_be_fenced(spec):
    assert "failover.fence needs pods" in validation.mistakes(snapshot(failover=FENCED, **spec).spec).message


@pytest.mark.parametrize(("own", "limit"), cases(unset=(None, 20), zero=(0, 0)))
def test_the_disruption_limit_of_a_fenced_job(own, limit):
    assert snapshot(failover=FENCED, run=run(disruptionLimit=own)).traits.disruption_limit == limit


@pytest.mark.parametrize(
    ("noted", "reading", "offset"),
    cases(
        right=(0, (-0.5, 0.5), 0),
        ahead=(0, (59.5, 60.5), 60),
        behind=(0, (-11.5, -10.5), -11),
        a_slow_answer_proves_nothing=(0, (-12, 1), 0),
        at_the_edge_nothing_flaps=(11, (9.7, 10.7), 11),
        jitter_causes_no_write=(60, (60.4, 61.4), 60),
        set_right=(60, (-0.5, 0.5), 0),
    ),
)
def test_a_clusters_clock(noted, reading, offset):
    found = fencing.after_reading(fencing.Fenceability(clock_offset=noted), ClockReading(*reading), 10)
    status = fencing.report(ClusterStatus(), found, NOW)
    assert (status.clock_offset_seconds or 0, bool(status.cannot_fence)) == (offset, bool(offset))
    assert fencing.Fenceability.resumed(status) == found


@pytest.mark.parametrize(
    ("date", "says"), cases(long_ago=(formatdate(0, usegmt=True), "behind the hub's"), garbled=("soon", "no Date"))
)
async def test_the_clock_is_read_from_the_probes_reply(respx_mock, date, says):
    respx_mock.get("https://127.0.0.1:6443/readyz").mock(httpx.Response(200, headers={"Date": date}))
    result = await probe(Credentials("https://127.0.0.1:6443", Token("token")), timeout=30)
    found = fencing.after_reading(fencing.Fenceability(), result.clock, 10)
    assert says in fencing.report(ClusterStatus(), found, NOW).cannot_fence
