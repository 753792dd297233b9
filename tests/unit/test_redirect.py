import pytest

from fournos.api import Attempt, JobStatus, Phase, Redirect
from fournos.core.decide import decide
from hearth.api import Gpus, Health, Inventory
from tests.unit.snapshots import ago, kinds, reserved, site, snapshot

DEAD = site("east", "Quarantined")
RAN = JobStatus(attempt=Attempt(cluster="east", launched_at=ago(99), finished_at=ago(9)))
MOVED = JobStatus(phase=Phase.PENDING, redirected_from="east", redirect_count=1, redirects=(Redirect(origin="east"),))


def with_gpus(count, peak):
    return site("east", gpus=count, inventory=Inventory(gpus=(Gpus(short_name="h100", count=count, peak=peak),)))


@pytest.mark.parametrize(
    "case",
    [
        {"east": DEAD},
        {"east": site("east", None, labelled_unhealthy=True), "west": site("west", None)},
        {"east": site("east", "Quarantined", cordoned=True, liveness=Health.HEALTHY)},
        {"east": with_gpus(4, peak=8)},
        {"east": DEAD, "failover": {"clusters": ["west"]}},
        {"east": DEAD, "failover": {"policy": "Always"}, "status": RAN},
        {"east": DEAD, "failover": {"maxRedirects": 1}, "status": JobStatus(redirect_count=1, redirects_undone=1)},
    ],
)
def test_it_moves(case):
    s = snapshot(workload={}, **case)
    decision = decide(s)
    assert (decision.status.redirected_from, decision.status.redirect_count) == ("east", s.status.redirect_count + 1)
    assert (kinds(decision), decision.effects[0].demand.pin) == (["ReshapeWorkload"], "")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"east": site("east", "Suspect")}, "exclusive access"),
        ({"east": site("east", "Recovering")}, "recovering"),
        ({"east": site("east", "Quarantined", labelled_unhealthy=False)}, "quarantined"),
        ({"east": site("east", labelled_unhealthy=True)}, "quarantined"),
        ({"east": with_gpus(4, peak=4)}, "never fit"),
        ({"east": DEAD, "west": site("west", "Suspect")}, "no other healthy cluster"),
        ({"east": DEAD, "west": site("west", "Unknown")}, "no other healthy cluster"),
        ({"east": DEAD, "west": site("west", gpus=4)}, "no other healthy cluster"),
        ({"east": DEAD, "failover": {"clusters": ["east"]}}, "in failover.clusters"),
        ({"east": DEAD, "failover": {"policy": "Never"}}, "Never"),
        ({"east": DEAD, "status": JobStatus(redirect_count=3)}, "used up"),
        ({"east": DEAD, "status": RAN}, "launched before"),
        ({"east": DEAD, "hardware": None}, "no GPU type"),
        ({"east": DEAD, "lockOnly": True, "hardware": {"gpuType": "h100", "gpuCount": 1}}, "lock never moves"),
    ],
)
def test_it_stays_and_says_why(case, message):
    decision = decide(snapshot(workload={}, **case))
    assert (decision.status.redirected_from, kinds(decision)) == (None, [])
    assert message in decision.status.message


@pytest.mark.parametrize(
    ("workload", "effects"),
    [
        ({"meta": {"deleting": True, "finalizers": ("theirs",)}}, ["CountConflict"]),
        (reserved("west", meta={"deleting": True, "finalizers": ("theirs",)}), ["CountConflict"]),
        (None, ["CreateWorkload"]),
        (reserved("east"), ["DeleteWorkload"]),
        (reserved("east", meta={"finalizers": ("fournos.dev/attempt",)}), ["SetFinalizer", "DeleteWorkload"]),
        ({}, ["ReshapeWorkload"]),
        ({"meta": {"owners": ("another",)}}, ["DeleteWorkload"]),
        ({"meta": {"owners": (), "labels": {}}}, []),
    ],
)
def test_the_workload_converges_and_the_redirect_counts_once(workload, effects):
    decision = decide(snapshot(east=DEAD, status=MOVED, workload=workload))
    assert (kinds(decision), decision.status.redirect_count, decision.status.attempt) == (effects, 1, None)


@pytest.mark.parametrize(
    ("case", "comes_back"),
    [
        ({"workload": {}}, True),
        ({"workload": None}, True),
        ({"workload": {}, "east": DEAD, "failover": {"policy": "Never"}}, True),
        ({"workload": {}, "east": DEAD, "cluster": "west"}, True),
        ({"workload": {}, "east": site("east", "Recovering")}, False),
        ({"workload": reserved("west")}, False),
    ],
)
def test_the_pin_comes_back(case, comes_back):
    status = decide(snapshot(status=MOVED, **case)).status
    assert (status.redirected_from is None, bool(status.redirects_undone), status.redirect_count) == (
        comes_back,
        comes_back,
        1,
    )


def test_the_history_keeps_the_last_ten():
    past = JobStatus(redirect_count=10, redirects=tuple(Redirect(origin=str(index), to="x") for index in range(10)))
    status = decide(snapshot(east=DEAD, status=past, failover={"maxRedirects": 11})).status
    assert [move.origin for move in status.redirects] == [*"123456789", "east"]
