"""What a team may do, what quota it sees, and how shares order the teams."""

from dataclasses import replace

import pytest

from fournos.api import JobStatus, Phase
from fournos.core.decide import decide
from fournos.core.effects import CreateWorkload
from fournos.core.fleet import build_fleet
from fournos.core.queueing import validation
from fournos.core.scheduling import nominations
from fournos.core.scheduling.capacity import Allocation, NodeReservation, Rank
from fournos.core.scheduling.nominations import Candidate, PendingJob
from fournos.core.scheduling.shares import Shares
from fournos.core.workload import Demand
from hearth.kueue import Flavor, LocalQueue, Queue
from hearth.objects import Key, Meta, timestamp
from hearth.teams import EVERYTHING, Allow, Team, default_team
from tests.builders import H100, SLOT, gpus, group, run, template
from tests.unit.scheduling.test_placement import GPU, WAITING, east, pods, room
from tests.unit.snapshots import NOW, ago, cases, launched, launcher, reserved, site, snapshot

PIPELINE = {"executionEngine": {}}
CRITICAL = {"priorityClassName": "system-node-critical"}


def of_team(s, allow=None):
    team = Team("vision", s.job.meta.namespace, allow=allow or Allow())
    return replace(s, fleet=replace(s.fleet, queue=replace(s.fleet.queue, team=team)))


@pytest.mark.parametrize(
    ("spec", "setting"),
    cases(
        lock=({"lockOnly": True}, "allow.locks"),
        exclusive=({"exclusive": True}, "allow.locks"),
        pipeline=(PIPELINE, "allow.pipelines"),
        clusterless=(PIPELINE | {"cluster": None, "clusterless": True}, "allow.pipelines"),
        priority=({"priority": "high"}, "allow.priorities"),
        pod_priority=({"run": run(template(**CRITICAL))}, "allow.priorities"),
        pod_priority_of_workers=({"run": run(workers=1, worker=template(**CRITICAL))}, "allow.priorities"),
        pod_priority_by_override=({"run": run(overrides={"east": CRITICAL})}, "allow.priorities"),
        pod_priority_by_template_override=({"run": run(overrides={"east": {"spec": CRITICAL}})}, "allow.priorities"),
    ),
)
@pytest.mark.parametrize("stage", cases(new={}, queued={"status": WAITING, "workload": {}}))
def test_what_is_not_allowed_fails_and_the_cli_says_the_same(spec, setting, stage):
    s = snapshot(**spec | stage)
    status = decide(of_team(s)).status
    assert status.phase is Phase.FAILED
    assert setting in status.message
    assert validation.check(s.job, of_team(s).fleet).message == status.message
    assert decide(of_team(s, EVERYTHING)).status.phase is not Phase.FAILED


def test_one_priority_class_can_be_allowed():
    s = of_team(snapshot(priority="high"), Allow(priorities=("high",)))
    assert validation.check(s.job, s.fleet) is None


@pytest.mark.parametrize(("allow", "slots"), cases(may_not_lock=(Allow(), 1), may_lock=(Allow(locks=True), 100)))
def test_a_pin_takes_the_cluster_only_for_a_team_that_may(allow, slots):
    [create] = [each for each in decide(of_team(snapshot(), allow)).effects if isinstance(each, CreateWorkload)]
    assert (create.demand.pin, create.demand.slots) == ("east", slots)


HELD = JobStatus(phase=Phase.ADMITTED, cluster="east", observed_generation=1)
SHARING = reserved(demand=Demand({SLOT: 1, H100: 8}, pin="east"))


@pytest.mark.parametrize(
    ("s", "allow"),
    cases(
        exclusive_job_loses_locks=(launched(launcher(), exclusive=True), Allow()),
        pinned_job_loses_locks=(launched(launcher()), Allow()),
        job_loses_its_priority=(launched(launcher(), priority="high"), Allow()),
        held_lock_loses_locks=(snapshot(lockOnly=True, status=HELD, workload=reserved()), Allow()),
        sharing_job_gains_locks=(snapshot(status=replace(WAITING, shares_pin=True), workload=SHARING), EVERYTHING),
    ),
)
def test_a_change_of_allow_leaves_a_job_what_it_holds(s, allow):
    decision = decide(of_team(s, allow))
    assert decision.status.holds_quota
    assert decision.status.shares_pin == s.status.shares_pin
    assert not (decision.status.attempt and decision.status.attempt.ending)


@pytest.mark.parametrize("hardware", cases(with_gpus=(gpus(),), without=(None,)))
def test_a_cluster_that_is_closed_to_the_team_is_avoided_with_the_reason(hardware):
    s = snapshot(cluster=None, hardware=hardware, east=site("east", closed="its namespace is missing"))
    decision = decide(of_team(s))
    assert decision.effects[-1].demand.avoid == ("east",)
    assert "closed to team vision, since its namespace is missing" in decision.status.message


@pytest.mark.parametrize(
    ("own", "expected"),
    cases(
        no_limit=({"nominalQuota": "0"}, 16),
        a_limit=({"nominalQuota": "0", "borrowingLimit": "4"}, 4),
        a_limit_above_the_fleet=({"nominalQuota": "0", "borrowingLimit": "64"}, 16),
        shut_out=({"nominalQuota": "0", "borrowingLimit": "0"}, 0),
    ),
)
def test_a_team_sees_the_cohorts_quota_up_to_its_limit(own, expected):
    def queue(spec):
        meta = {"name": "queue", "uid": "", "resourceVersion": "1", "creationTimestamp": timestamp(NOW)}
        return Queue.of({"metadata": meta | {"labels": {"fournos.dev/team": "default"}}, "spec": spec})

    fleet = build_fleet(
        queue_name="queue",
        local_queue=LocalQueue("queue"),
        queues={"queue": queue({"cohortName": "fleet", "resourceGroups": [group(east={SLOT: 0, H100: own})]})},
        flavors={"east": Flavor(Meta("east"))},
        clusters={},
        priorities={},
        gpu_prefix="fournos/gpu-",
        team=Team("vision", "vision"),
        cohorts={"fleet": queue({"resourceGroups": [group(east={SLOT: 100, H100: 16})]})},
    )
    assert fleet.cluster("east").quota == fleet.cluster("east").ceiling == {SLOT: 100, H100: expected}


def shares(limit=None, weight=1, **used):
    """Of 16 GPUs on east. The limit and the weight are those of the team in the namespace fournos."""
    limits = {} if limit is None else {"east": {"H100": limit}}  # In any letter case.
    teams = {"fournos": Team("vision", "fournos", weight, limits), "speech": Team("speech", "speech")}
    return Shares(teams, {name: {("east", H100): count} for name, count in used.items()}, {H100: 16, SLOT: 100})


def rank(team, name, priority=0, age=0):
    return Rank(-priority, ago(age), 0, Key(team, name))


def held_by(team, *counts, priority=0, standing=None, reservation=None):
    """Two nodes of 8 GPUs, with one-GPU jobs of this team."""
    allocations = tuple(
        Allocation(rank(team, f"{node}-{index}", priority), {f"n{node}": {GPU: 1, "pods": 1}}, NOW)
        for node, count in enumerate(counts)
        for index in range(count)
    )
    return replace(
        room(8, 8, reservation=reservation), allocations=allocations, shares=standing.current if standing else {}
    )


@pytest.mark.parametrize(
    ("standing", "victims_priority", "priority", "is_left_to_kueue"),
    cases(
        a_newcomer=(shares(speech=16), 0, None, True),
        against_a_higher_priority=(shares(speech=16), 100, None, True),
        with_a_priority_but_no_claim=(shares(weight=0.1, speech=16), 0, "high", False),
        beyond_its_limit=(shares(limit=2, speech=16), 0, None, False),
    ),
)
def test_a_team_at_a_full_fleet_is_left_to_reclaim_its_share(standing, victims_priority, priority, is_left_to_kueue):
    more = {"capacities": {"east": held_by("speech", 8, 8, priority=victims_priority)}, "shares": standing}
    s = snapshot(east=east(), cluster=None, hardware=gpus(4), priority=priority, more=more)
    assert ("east" not in decide(s).status.excluded) == is_left_to_kueue


def pending_job(team, name, size=4, priority=0, age=10):
    return PendingJob(rank(team, name, priority, age), (Candidate("east", "h100", size, pods(size), False),), ago(age))


@pytest.mark.parametrize(
    ("nodes", "standing", "pending_jobs", "expected"),
    cases(
        share_beats_priority_and_age=(
            held_by("speech", 8, 4, priority=9),
            shares(speech=12),
            [pending_job("speech", "urgent", priority=9, age=99), pending_job("fournos", "new")],
            {"new"},
        ),
        teams_take_turns_by_weight=(
            held_by("speech"),
            shares(weight=3),
            [pending_job(team, f"{team}-{n}", age=20 - n) for team in ("speech", "fournos") for n in range(4)],
            {"fournos-0", "fournos-1", "fournos-2", "speech-0"},
        ),
        a_team_at_its_limit_takes_no_turn=(
            held_by("speech", 8),
            shares(limit=4, speech=8),
            [pending_job("fournos", "first", age=20), pending_job("fournos", "second"), pending_job("speech", "other")],
            {"first", "other"},
        ),
        a_newcomer_is_nominated_to_preempt=(
            held_by("speech", 8, 8, priority=9),
            shares(speech=16),
            [pending_job("speech", "urgent", priority=99, age=99), pending_job("fournos", "new")],
            {"new", "urgent"},
        ),
    ),
)
def test_who_is_nominated(nodes, standing, pending_jobs, expected):
    plan = nominations.plan(pending_jobs, {"east": nodes}, {("east", "h100"): 99}, ago(900), standing)
    assert {key.name for key in plan} == expected


@pytest.mark.parametrize(("limit", "is_kept"), cases(within_its_limit=(16, True), beyond_its_limit=(8, False)))
def test_room_is_kept_only_within_the_teams_limit(limit, is_kept):
    standing = shares(limit, fournos=4, speech=8)
    nodes = held_by("speech", 4, 4, standing=standing)
    plan = nominations.plan([pending_job("fournos", "train", 8, age=999)], {"east": nodes}, {}, ago(900), standing)
    assert [each.reserves_nodes for each in plan.values()] == [True] * is_kept

    more = {"capacities": {"east": nodes}, "shares": standing}
    s = snapshot(east=east(), cluster=None, status=replace(WAITING, room_kept_on="east"), workload={}, more=more)
    assert decide(s).status.room_kept_on == ("east" if is_kept else None)


@pytest.mark.parametrize(
    ("standing", "is_barred"),
    cases(
        a_team_that_has_more=(shares(fournos=8, speech=4), True),
        a_team_that_has_less=(shares(fournos=2, speech=4), False),
        a_newcomer=(shares(), False),
    ),
)
def test_kept_room_bars_another_team_by_share_alone(standing, is_barred):
    reservation = NodeReservation(rank("speech", "old", priority=9, age=999), pods(8))
    assert (
        bool(
            held_by("speech", 2, 2, standing=standing, reservation=reservation).reserved_against(rank("fournos", "new"))
        )
        == is_barred
    )


def test_a_job_is_not_barred_from_kept_room_by_its_own_reservation():
    """Or it would be nominated, admitted and sent back for ever."""
    standing = shares(fournos=4)
    nodes = held_by(
        "others", 4, 8, standing=standing, reservation=NodeReservation(rank("speech", "old", age=999), pods(8))
    )
    more = {"capacities": {"east": nodes}, "shares": standing}
    s = snapshot(east=east(), cluster=None, hardware=gpus(4), status=WAITING, workload=reserved(), more=more)
    assert nodes.reserved_against(s.rank) == {"n0"}
    assert decide(s).status.phase is Phase.ADMITTED


def test_when_kueue_has_picked_the_wrong_victims_room_is_kept_and_no_more_are_evicted():
    standing = shares(fournos=8, speech=8)
    more = {"capacities": {"east": held_by("speech", 4, 4, standing=standing)}, "shares": standing}
    s = snapshot(east=east(), cluster=None, status=WAITING, workload=reserved(), more=more)
    assert decide(s).status.room_kept_on == "east"


@pytest.mark.parametrize(
    ("team", "words"),
    cases(
        the_default_team=(default_team(), "and cluster east has 8,"),
        a_limit=(Team("vision", "fournos", limits={"east": {"h100": 8}}), "that team vision may have there is 8,"),
    ),
)
def test_too_little_quota_is_put_down_to_the_team_only_if_it_has_limits(team, words):
    s = snapshot(hardware=gpus(16), workload={})
    s = replace(s, fleet=replace(s.fleet, queue=replace(s.fleet.queue, team=team)))
    assert words in decide(s).status.message
