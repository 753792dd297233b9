from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hearth.api import SWEPT, Cluster, ClusterSpec, ClusterStatus, Health
from hearth.health.liveness import (
    Launchability,
    Liveness,
    Probe,
    QuarantineReason,
    Thresholds,
    after_launch_check,
    after_probe,
    report,
)
from hearth.objects import Meta, with_condition
from tests.unit.snapshots import NOW

LETTERS = {"Healthy": "H", "Suspect": "S", "Quarantined": "Q", "Recovering": "R"}


def states(probes, *, sweeps=True, stores=True, step=3):
    """`+` is a good probe, `-` a failed one, `|` a restart. One letter a probe comes back."""
    cluster, liveness, seen = Cluster(Meta("east"), ClusterSpec(), ClusterStatus()), Liveness(), ""
    for index, mark in enumerate(probes):
        now = NOW + timedelta(seconds=step * index)
        if mark == "|":
            liveness = Liveness.resumed(cluster.status)
            continue
        probe = Probe() if mark == "+" else Probe(QuarantineReason.TIMEOUT, "no answer")
        liveness = after_probe(liveness, probe, cluster.status, Thresholds(), now)
        status = report(cluster, liveness, Launchability(), now) if stores or index == 0 else cluster.status
        if sweeps and status.liveness is Health.RECOVERING:
            status = replace(status, conditions=with_condition(status.conditions, SWEPT, True, "Swept", "", now))
        cluster, seen = replace(cluster, status=status), seen + LETTERS[liveness.state]
    return seen


@pytest.mark.parametrize(
    ("probes", "options", "expected"),
    [
        ("+--+--+", {}, "HSSHSSH"),
        ("---", {}, "SSQ"),
        ("+---+++++-+", {}, "HSSQRRRRHSH"),
        ("---+-+-+|-+++++", {}, "SSQRQRQRQRRRRH"),
        ("---++++|+++++", {}, "SSQRRRRRRRRH"),
        ("---+++++---++++++++++", {}, "SSQRRRRHSSQRRRRRRRRRH"),
        ("---+++++---+++++", {"step": 600}, "SSQRRRRHSSQRRRRH"),
        ("---++++++++", {"sweeps": False, "step": 40}, "SSQRRRRRRRH"),
        ("+------+", {"stores": False}, "HSSSSSSH"),
    ],
    ids=["blips", "born dead", "afresh", "every other", "restart", "flapping", "long after", "unswept", "hub down"],
)
def test_hysteresis(probes, options, expected):
    assert states(probes, **options) == expected


@given(st.text("+-", max_size=60))
def test_quarantine_takes_three_failures_and_release_five_successes(probes):
    seen = states(probes)
    for index in range(1, len(seen)):
        if seen[index] == "Q" and seen[index - 1] in "HS":
            assert probes[: index + 1].endswith("---")
        if seen[index] in "HS" and seen[index - 1] in "QR":
            assert probes[: index + 1].endswith("+++++")


def test_a_cordon_quarantines_without_losing_the_cluster():
    cluster = Cluster(Meta("east"), ClusterSpec(cordoned=True), ClusterStatus())
    status = report(cluster, Liveness(Health.HEALTHY, last=Probe()), Launchability(), NOW)
    assert (status.health, status.liveness, status.quarantined_at) == ("Quarantined", "Healthy", None)


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        pytest.param("--+--+", "HHHHHH", id="blips"),
        pytest.param("---+++++", "HHQQQQQH", id="comes and goes"),
        pytest.param("---++++-++++", "HHQQQQQQQQQQ", id="a failure starts the count again"),
        pytest.param("---++++|+++++", "HHQQQQQQQQQH", id="restart"),
    ],
)
def test_launch_checks_quarantine_a_cluster_that_stays_alive(checks, expected):
    cluster, launch, seen = Cluster(Meta("east"), ClusterSpec(), ClusterStatus()), Launchability(), ""
    for mark in checks:
        if mark == "|":
            launch = Launchability.resumed(cluster.status)
            continue
        launch = after_launch_check(launch, None if mark == "+" else "HTTP 500", Thresholds())
        cluster = replace(cluster, status=report(cluster, Liveness(Health.HEALTHY, last=Probe()), launch, NOW))
        assert (cluster.status.liveness, cluster.status.quarantined_at) == ("Healthy", None)
        seen += LETTERS[cluster.status.health]
    assert seen == expected
