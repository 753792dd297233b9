import pytest

from fournos.api import Attempt, JobStatus, Phase, Redirect
from fournos.core.decide import decide
from hearth.api import Gpus, Health, Inventory
from tests.unit.snapshots import ago, cases, kinds, reserved, site, snapshot

DEAD = site("east", "Quarantined")
RAN = JobStatus(attempt=Attempt(cluster="east", launched_at=ago(99), finished_at=ago(9)))
MOVED = JobStatus(phase=Phase.PENDING, redirected_from="east", redirect_count=1, redirects=(Redirect(origin="east"),))


def with_gpus(count, peak):
    return site("east", gpus=count, inventory=Inventory(gpus=(Gpus(short_name="h100", count=count, peak=peak),)))


@pytest.mark.parametrize(
    "case",
    cases(
        quarantined={"east": DEAD},
        labelled_by_hand={"east": site("east", None, labelled_unhealthy=True), "west": site("west", None)},
        cordoned={"east": site("east", "Quarantined", cordoned=True, liveness=Health.HEALTHY)},
        gpus_have_gone={"east": with_gpus(4, peak=8)},
        to_a_listed_cluster={"east": DEAD, "failover": {"clusters": ["west"]}},
        ran_before_under_always={"east": DEAD, "failover": {"policy": "Always"}, "status": RAN},
        undone_redirects_are_free={
            "east": DEAD,
            "failover": {"maxRedirects": 1},
            "status": JobStatus(redirect_count=1, redirects_undone=1),
        },
    ),
)
def test_it_moves(case):
    s = snapshot(workload={}, **case)
    decision = decide(s)
    assert (decision.status.redirected_from, decision.status.redirect_count) == ("east", s.status.redirect_count + 1)
    assert (kinds(decision), decision.effects[-1].demand.pin) == (["ReshapeWorkload"], "")


@pytest.mark.parametrize(
    ("case", "message"),
    cases(
        only_suspect=({"east": site("east", "Suspect")}, "exclusive access"),
        recovering=({"east": site("east", "Recovering")}, "recovering"),
        label_lags_the_quarantine=({"east": site("east", "Quarantined", labelled_unhealthy=False)}, "quarantined"),
        label_lags_the_recovery=({"east": site("east", labelled_unhealthy=True)}, "quarantined"),
        never_had_enough_gpus=({"east": with_gpus(4, peak=4)}, "never fit"),
        other_is_suspect=({"east": DEAD, "west": site("west", "Suspect")}, "no other healthy cluster"),
        other_is_unprobed=({"east": DEAD, "west": site("west", "Unknown")}, "no other healthy cluster"),
        other_is_too_small=({"east": DEAD, "west": site("west", gpus=4)}, "no other healthy cluster"),
        other_is_not_listed=({"east": DEAD, "failover": {"clusters": ["east"]}}, "in failover.clusters"),
        policy_never=({"east": DEAD, "failover": {"policy": "Never"}}, "Never"),
        redirects_used_up=({"east": DEAD, "status": JobStatus(redirect_count=3)}, "used up"),
        ran_before=({"east": DEAD, "status": RAN}, "launched before"),
        names_no_gpu_type=({"east": DEAD, "hardware": None}, "no GPU type"),
        lock=({"east": DEAD, "lockOnly": True, "hardware": {"gpuType": "h100", "gpuCount": 1}}, "lock never moves"),
    ),
)
def test_it_stays_and_says_why(case, message):
    decision = decide(snapshot(workload={}, **case))
    assert (decision.status.redirected_from, kinds(decision)) == (None, [])
    assert message in decision.status.message


@pytest.mark.parametrize(
    ("workload", "effects"),
    cases(
        terminating=({"meta": {"deleting": True, "finalizers": ("theirs",)}}, ["CountConflict"]),
        terminating_but_admitted=(
            reserved("west", meta={"deleting": True, "finalizers": ("theirs",)}),
            ["CountConflict"],
        ),
        absent=(None, ["CreateWorkload"]),
        reserved_on_the_old_cluster=(reserved("east"), ["DeleteWorkload"]),
        reserved_with_our_finalizer=(
            reserved("east", meta={"finalizers": ("fournos.dev/attempt",)}),
            ["SetFinalizer", "DeleteWorkload"],
        ),
        waiting=({}, ["ReshapeWorkload"]),
        of_an_earlier_namesake=({"meta": {"owners": ("another",)}}, ["DeleteWorkload"]),
        somebody_elses=({"meta": {"owners": (), "labels": {}}}, []),
    ),
)
def test_the_workload_converges_and_the_redirect_counts_once(workload, effects):
    decision = decide(snapshot(east=DEAD, status=MOVED, workload=workload))
    assert (kinds(decision), decision.status.redirect_count, decision.status.attempt) == (effects, 1, None)


@pytest.mark.parametrize(
    ("case", "comes_back"),
    cases(
        cluster_is_back=({"workload": {}}, True),
        back_with_no_workload=({"workload": None}, True),
        edited_to_never=({"workload": {}, "east": DEAD, "failover": {"policy": "Never"}}, True),
        pinned_elsewhere=({"workload": {}, "east": DEAD, "cluster": "west"}, True),
        only_recovering=({"workload": {}, "east": site("east", "Recovering")}, False),
        already_admitted_elsewhere=({"workload": reserved("west")}, False),
    ),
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
