from dataclasses import replace

import pytest

from fournos.api import JobStatus, Phase
from fournos.controller.scheduling import slot_migration
from fournos.core.decide import decide
from fournos.core.queueing import slots
from fournos.core.workload import Demand, Workload, demand_of
from hearth.api import Cluster, ClusterSpec, ClusterStatus, Inventory, Slots
from hearth.objects import Key, Meta
from tests.builders import H100, SLOT
from tests.unit.snapshots import cases, kinds, reserved, site, snapshot

MANY = 100_000
ANNOUNCED, GROWN = Slots(100, MANY), Slots(MANY, MANY)
REDIRECTED = JobStatus(redirected_from="north")


def with_slots(name, count, ceiling=None, **more):
    return replace(site(name, **more), quota={SLOT: count, H100: 8}, ceiling={SLOT: ceiling or count, H100: 8})


@pytest.mark.parametrize(
    ("given", "count", "avoid"),
    cases(
        as_released=({}, 100, ()),
        sharing=({"east": with_slots("east", MANY), "exclusive": False}, 1, ()),
        grown=({"east": with_slots("east", MANY)}, MANY, ()),
        more_by_hand=({"east": with_slots("east", 250)}, 250, ()),
        fewer_by_hand=({"east": with_slots("east", 10)}, 10, ()),
        the_rest_is_borrowed=({"east": with_slots("east", 0, float("inf"))}, 100, ()),
        redirected_among_unlike_clusters=(
            {"west": with_slots("west", 250), "status": REDIRECTED},
            100,
            ("north", "west"),
        ),
        redirected_past_a_quarantine=(
            {"east": site("east", "Quarantined"), "west": with_slots("west", 10), "status": REDIRECTED},
            10,
            ("east", "north"),
        ),
        redirected_past_a_lock=(
            {"west": with_slots("west", 250), "status": REDIRECTED, "more": {"holders": {"east": Key("", "lock")}}},
            250,
            ("east", "north"),
        ),
    ),
)
def test_an_exclusive_job_asks_for_all_the_slots(given, count, avoid):
    s = snapshot(**given)
    demand = slots.sized(s, demand_of(s.job, s.fleet.queue, s.now))
    assert (demand.slots, demand.avoid) == (count, avoid)


@pytest.mark.parametrize(
    ("given", "phase", "effect"),
    cases(
        waiting=({"workload": {}}, Phase.PENDING, "ReshapeWorkload"),
        admitted_with_too_few=({"workload": reserved()}, Phase.PENDING, "DeleteWorkload"),
        held=({"workload": reserved(), "status": JobStatus(phase=Phase.ADMITTED)}, Phase.ADMITTED, "SetPriority"),
    ),
)
def test_a_lock_that_asked_for_100_when_more_are_announced(given, phase, effect):
    decision = decide(snapshot(east=with_slots("east", MANY), lockOnly=True, **given))
    assert (decision.status.phase, kinds(decision)[0]) == (phase, effect)


def cluster(name, gpus=200, state=None, managed=True):
    status = ClusterStatus(hardware=Inventory(total_gpus=gpus), slots=state)
    return Cluster(Meta(name), ClusterSpec(manage_quota=managed), status)


def workload(count, flavor="", **where):
    return Workload(Meta("w"), Demand({SLOT: count}, **where), flavor=flavor)


FULL = [workload(1, "east")] * 100


@pytest.mark.parametrize(
    ("east", "workloads", "expected"),
    cases(
        slots_are_left=(cluster("east"), FULL[1:], (None, None)),
        full_with_few_gpus=(cluster("east", 100), FULL, (None, None)),
        full_and_kept_by_hand=(cluster("east", managed=False), FULL, (None, None)),
        taken_by_a_lock=(cluster("east"), [workload(100, "east")], (None, None)),
        full=(cluster("east"), FULL, (ANNOUNCED, ANNOUNCED)),
        a_lock_is_held=(cluster("east", state=ANNOUNCED), [workload(100, "east")], (ANNOUNCED, ANNOUNCED)),
        a_lock_still_asks_for_100=(
            cluster("east", state=ANNOUNCED),
            [workload(100, pin="east")],
            (ANNOUNCED, ANNOUNCED),
        ),
        the_lock_asks_for_all=(cluster("east", state=ANNOUNCED), [workload(MANY, pin="east")], (GROWN, ANNOUNCED)),
        locks_elsewhere=(
            cluster("east", state=ANNOUNCED),
            [workload(100, "west"), workload(100, avoid=("east",))],
            (GROWN, ANNOUNCED),
        ),
        it_never_shrinks=(cluster("east", 0, GROWN), [workload(100, pin="east")], (GROWN, ANNOUNCED)),
        handed_over=(cluster("east", state=GROWN, managed=False), [], (None, None)),
    ),
)
def test_growth(east, workloads, expected):
    found = slot_migration.plan([east, cluster("west", 8), cluster("by-hand", managed=False)], workloads)
    assert (found["east"], found["west"], found["by-hand"]) == (*expected, None)


@pytest.mark.parametrize(("gpus", "expected"), [(101, ANNOUNCED), (100, None)], ids=["more_gpus", "as_many"])
def test_with_teams_slots_are_never_scarcer_than_gpus(gpus, expected):
    assert slot_migration.plan([cluster("east", gpus)], [], uses_cohort=True) == {"east": expected}
