"""Which clusters a waiting job is kept off, who is nominated when room appears, and who gets room kept."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fournos.api import Cause, ExcludedCluster, Exclusion, JobStatus, Phase
from fournos.core.decide import decide
from fournos.core.observation import Failure, State
from fournos.core.pods.shapes import shape_of
from fournos.core.queueing import exclusions
from fournos.core.scheduling import nominations
from fournos.core.scheduling.capacity import Allocation, ClusterCapacity, NodeReservation, Nodes, Rank
from fournos.core.scheduling.nominations import Candidate, Nomination, PendingJob
from fournos.core.scheduling.shares import Shares
from hearth.api import AutoscaledPool, Gpus, Inventory
from hearth.inventory.nodes import Node
from hearth.objects import Key
from tests.builders import gpus
from tests.unit.snapshots import NOW, ago, cases, kinds, launched, launcher, reserved, site, snapshot

GPU = "nvidia.com/gpu"
WAITING = JobStatus(phase=Phase.PENDING).with_condition("WorkloadAdmitted", False, "Pending", "", ago(60))


def rank(name, priority=0, age=0):
    return Rank(-priority, ago(age), 0, Key("fournos", name))


def room(*sizes, ours=(), outside=None, priority=0, reservation=None):
    """`ours` has the GPUs that a job of ours holds on each node."""
    nodes = {f"n{index}": Node(f"n{index}", allocatable={GPU: size}) for index, size in enumerate(sizes)}
    allocations = tuple(
        Allocation(rank(f"holder-{index}", priority), {f"n{index}": {GPU: count, "pods": 1}}, NOW)
        for index, count in enumerate(ours)
        if count
    )
    return ClusterCapacity(Nodes(nodes), {"n0": {GPU: outside}} if outside else {}, allocations, reservation)


def pods(count):
    return ((shape_of({"containers": [{"resources": {"limits": {GPU: count}}}]}), 1),)


def east(count=16, **more):
    return site(
        "east", gpus=count, manages_quota=True, inventory=Inventory((Gpus("h100", count=count, peak=count),)), **more
    )


def excluded(reason, seconds=1):
    return replace(WAITING, excluded_clusters=(ExcludedCluster("east", Exclusion(reason), "no room", ago(seconds)),))


def decided(nodes, free=16, nomination=None, **case):
    more = {
        "capacities": {"east": nodes} if nodes else {},
        "free_quota": {("east", "h100"): free},
        "nomination": nomination,
    }
    return decide(snapshot(**{"east": east(), "cluster": None, "more": more} | case))


QUEUED = {"status": WAITING, "workload": {}}
ADMITTED = {"status": WAITING, "workload": reserved()}
AVOIDS_N0 = east(team_avoided_nodes=frozenset({"n0"}))
POOL = (AutoscaledPool("h100", 8, 2, {"pool": "gpu"}),)


@pytest.mark.parametrize(
    ("nodes", "case", "reason"),
    cases(
        fits=(room(8, 8, ours=[1]), {}, None),
        small_nodes=(room(4, 4, 4, 4), {}, "NeverFits"),
        scattered=(room(8, 8, ours=[1, 1]), {}, "NoRoom"),
        outside_pods=(room(8, 4, outside=1), {}, "OutsidePods"),
        full_of_its_like_is_left_to_kueue=(room(8, 8, ours=[8, 8]), {"free": 0}, None),
        full_of_smaller_pods=(room(8, 8, ours=[7, 7]), {"free": 2}, "NoRoom"),
        may_preempt=(room(8, 8, ours=[1, 1]), {"priority": "high"}, None),
        not_asked_again_while_it_waits=(room(8, 8, ours=[1, 1]), QUEUED, None),
        asked_at_admission=(room(8, 8, ours=[1, 1]), ADMITTED, "NoRoom"),
        room_alone_lifts_nothing=(room(8, 8), QUEUED | {"status": excluded("NoRoom")}, "NoRoom"),
        nominated=(room(8, 8), QUEUED | {"status": excluded("NoRoom"), "nomination": Nomination("east", "h100")}, None),
        a_fitting_node_appears=(room(8, 8), QUEUED | {"status": excluded("NeverFits")}, None),
        unknown_nodes_change_nothing=(None, QUEUED | {"status": excluded("NeverFits")}, "NeverFits"),
        only_a_node_that_its_team_avoids_is_free=(room(8, 8, ours=[0, 8]), {"east": AVOIDS_N0}, "NoRoom"),
        another_node_is_free=(room(8, 8), {"east": AVOIDS_N0}, None),
        pool_can_grow=(room(), {"east": east(autoscaled=POOL)}, None),
        pool_has_grown=(room(8, 8, ours=[1, 1]), {"east": east(autoscaled=POOL)}, "NoRoom"),
        quota_by_hand=(room(), {"east": replace(east(), manages_quota=False, inventory=east(0).inventory)}, None),
        memory_unknown=(room(8, 8), {"hardware": gpus() | {"minGpuMemoryGB": 80}}, "NeverFits"),
    ),
)
def test_why_a_cluster_is_excluded(nodes, case, reason):
    found = decided(nodes, **case).status.excluded.get("east")
    assert (found and found.reason) == reason


def test_a_pinned_job_whose_team_avoids_the_only_node_moves_if_it_may_and_else_names_the_node():
    case = {"east": AVOIDS_N0, "cluster": "east"} | QUEUED
    assert decided(room(8), **case).status.redirected_from == "east"
    stays = decided(room(8), failover={"policy": "Never"}, **case).status
    assert stays.phase is Phase.PENDING and stays.message.endswith("its team avoids n0 on east")


def test_a_job_that_preempted_in_vain_hands_back_and_reserves_nodes():
    decision = decided(room(8, 8, ours=[1, 1]), priority="high", **ADMITTED)
    assert (kinds(decision), decision.status.room_kept_on, decision.status.attempt) == (["PauseWorkload"], "east", None)


@pytest.mark.parametrize(
    ("nodes", "status", "moves"),
    cases(
        never_fits=(room(4, 4, 4, 4), WAITING, True),
        waits_for_our_jobs=(room(8, 8, ours=[1, 1]), excluded("NoRoom", 999), False),
        outside_pods_for_a_moment=(room(8, 4, outside=1), excluded("OutsidePods", 29), False),
        outside_pods_for_long=(room(8, 4, outside=1), excluded("OutsidePods", 30), True),
    ),
)
def test_when_a_pinned_job_that_does_not_fit_moves(nodes, status, moves):
    assert bool(decided(nodes, cluster="east", status=status, workload={}).status.redirected_from) == moves


@pytest.mark.parametrize(("seconds", "cause"), cases(booting=(599, None), none_came=(600, "Unschedulable")))
def test_an_autoscaled_node_gets_time_to_boot(seconds, cause):
    pod = launcher(State.STARTING, failure=Failure(Cause.UNSCHEDULABLE, "no nodes"))
    s = launched(pod, attempt={"blocked_since": ago(seconds)}, east=east(autoscaled=POOL))
    assert decide(s).status.attempt.cause == cause


def pending_job(name, size=8, priority=0, age=10, is_open=False, **more):
    return PendingJob(
        rank(name, priority, age), (Candidate("east", "h100", size, pods(size), is_open),), ago(age), **more
    )


def earlier(**more):
    return pending_job("earlier", **{"age": 7200, "is_open": True} | more)


@pytest.mark.parametrize(
    ("nodes", "others", "case", "waits"),
    cases(
        kueue_has_yet_to_admit_the_earlier_one=(room(8), [earlier()], {}, True),
        it_has_and_we_have_yet_to_act=(room(8), [earlier(quota_reserved_on="east")], {"free": 0}, True),
        room_for_both=(room(8, 8), [earlier()], {}, False),
        room_for_two_of_three=(room(8, 8), [earlier(), earlier()], {}, True),
        the_other_is_later=(room(8), [earlier(age=1)], {}, False),
        the_other_is_later_and_urgent=(room(8), [earlier(age=1, priority=1)], {}, True),
        the_other_does_not_fit=(room(8), [earlier(size=9)], {}, False),
        the_other_lacks_quota=(room(8), [earlier()], {"free": 0}, False),
        the_other_is_excluded=(room(8), [earlier(is_open=False)], {}, False),
        the_other_went_elsewhere=(room(8), [earlier(quota_reserved_on="west")], {}, False),
        kueue_takes_too_long=(room(8), [earlier()], {"seconds": 5}, False),
    ),
)
def test_a_job_that_kueue_admitted_out_of_turn_leaves_the_room_to_earlier_ones(nodes, others, case, waits):
    more = {
        "capacities": {"east": nodes},
        "free_quota": {("east", "h100"): case.get("free", 16)},
        "pending_jobs": others,
    }
    workload = reserved(reserved_at=ago(case.get("seconds", 0)))
    decision = decide(snapshot(east=east(), cluster=None, status=WAITING, workload=workload, more=more))
    assert (decision.status.attempt is None, kinds(decision), bool(decision.requeue_at)) == (waits, [], waits)


def test_the_jobs_of_one_second_keep_the_order_of_their_arrival_and_not_of_their_names():
    def arrived(name, version):
        s = snapshot(workload={})
        s = replace(s, job=replace(s.job, meta=replace(s.job.meta, name=name, version=version)))
        job = s.with_status(decide(s).status).job
        return replace(s, job=replace(job, meta=replace(job.meta, version=str(1000 - int(version))))).rank

    assert arrived("b", "9") < arrived("a", "10")


def test_a_resumed_job_has_waited_only_since_it_was_resumed():
    suspended = JobStatus(phase=Phase.SUSPENDED).with_condition("WorkloadAdmitted", False, "Suspended", "", ago(3000))
    s = snapshot(status=suspended, east=east())
    resumed = exclusions.as_pending_job(s.with_status(decide(s).status), is_joining=True)
    assert (resumed.rank.created, resumed.waiting_since) == (NOW, NOW)


def planned(nodes, *pending_jobs, free=99):
    plan = nominations.plan(pending_jobs, {"east": nodes}, {("east", "h100"): free}, ago(900), Shares())
    return {key.name: "keeps room" if each.reserves_nodes else "nominated" for key, each in plan.items()}


@pytest.mark.parametrize(
    ("nodes", "pending_jobs", "expected"),
    cases(
        oldest_first=(room(8), [pending_job("new"), pending_job("old", age=20)], {"old": "nominated"}),
        urgent_first=(room(8), [pending_job("new", priority=1), pending_job("old", age=20)], {"new": "nominated"}),
        one_that_kueue_has_counts=(room(8), [pending_job("new"), pending_job("old", age=20, is_open=True)], {}),
        a_small_one_passes=(
            room(8, ours=[1]),
            [pending_job("large", age=20), pending_job("small", 1)],
            {"small": "nominated"},
        ),
        one_may_preempt=(room(8, ours=[1]), [pending_job(name, priority=1) for name in "ab"], {"a": "nominated"}),
        but_not_twice=(room(8, ours=[1]), [pending_job("a", priority=1, nodes_reserved_on="east")], {}),
        overtaken_for_long=(room(8, ours=[1]), [pending_job(name, age=900) for name in "ab"], {"a": "keeps room"}),
        not_yet=(room(8, ours=[1]), [pending_job("a", age=899)], {}),
        only_urgent_jobs_passed=(room(8, ours=[1], priority=1), [pending_job("a", age=900)], {}),
        outside_pods_would_never_leave=(room(8, ours=[1], outside=1), [pending_job("a", age=900)], {}),
    ),
)
def test_who_is_nominated(nodes, pending_jobs, expected):
    assert planned(nodes, *pending_jobs) == expected


def test_room_is_kept_on_the_emptiest_nodes_and_from_later_jobs_only():
    nodes = room(8, 8, 8, ours=[1, 0, 1], reservation=NodeReservation(rank("large", age=10), pods(8)))
    barred = [
        nodes.reserved_against(each) for each in (rank("later"), rank("older", age=20), rank("urgent", priority=1))
    ]
    assert barred == [{"n1"}, set(), set()]


@given(st.lists(st.integers(1, 8), max_size=6), st.lists(st.integers(1, 8), max_size=30), st.integers(0, 40))
def test_no_more_are_nominated_than_nodes_and_quota_hold(sizes, wanted, free):
    pending_jobs = [pending_job(str(index), size) for index, size in enumerate(wanted)]
    nominated = [wanted[int(name)] for name in planned(room(*sizes), *pending_jobs, free=free)]
    assert sum(nominated) <= min(sum(sizes), free)
    assert bool(nominated) == any(size <= min(max(sizes, default=0), free) for size in wanted)
