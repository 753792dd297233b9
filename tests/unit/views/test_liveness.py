"""Old data is shown as old."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from fournos.core.accounting.usage import GpuUsage
from fournos.views.clusters import cluster_row
from fournos.views.fleet import cluster_card
from fournos.views.liveness import silent_since
from fournos.web import recent
from hearth.kube.errors import Unreachable
from hearth.objects import Condition, timestamp
from tests.unit.snapshots import NOW, ago, cases
from tests.unit.views.test_views import PREFIX, east


@pytest.mark.parametrize(
    ("holder", "age", "is_silent"),
    cases(
        leads=("a", 2, False),
        a_standby_is_taking_over=("a", 17, False),
        killed=("a", 31, True),
        being_handed_over=("", 3, False),
        stopped=("", 6, True),
        without_an_election=(None, 10, False),
        killed_without_an_election=(None, 31, True),
        our_clock_is_behind=("a", -600, False),
    ),
)
def test_the_lease_tells_whether_a_daemon_runs(holder, age, is_silent):
    lease = {"spec": {"holderIdentity": holder, "renewTime": timestamp(ago(age))}}
    assert silent_since(lease, NOW) == (ago(age) if is_silent else None)


def test_without_a_daemon_no_cluster_is_called_healthy():
    row, card = (view(east(), GpuUsage(PREFIX), NOW, ago(180)) for view in (cluster_row, cluster_card))
    assert (row["HEALTH"].text, card.health.text, row["FREE"].text) == ("Unknown", "Unknown", "?")
    assert row["MESSAGE"].text == card.message.text == "It was Healthy 3m ago, when the daemon last ran"


def test_gpus_that_can_no_longer_be_counted_show_their_age():
    failed = Condition("GPUDiscovered", "False", "DiscoveryFailed", "Cannot list the nodes", ago(600))
    row = cluster_row(east(conditions=(failed,)), None, NOW)
    assert row["MESSAGE"].text == "Its GPU figures are 10m old: Cannot list the nodes"


async def test_a_figure_whose_reading_fails_shows_its_age(monkeypatch):
    monkeypatch.setattr(recent, "FRESH_SECONDS", -1)
    answers = [Unreachable("[Errno 111]"), 5, Unreachable("[Errno 111]"), 6]

    async def read():
        await asyncio.sleep(0)
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    figure, why = recent.Recent("The hours", read), "the hub does not answer; check your network or VPN"
    seen = [(await figure.get(), *figure.warnings(datetime.now(UTC) + timedelta(minutes=5))) for _ in range(4)]
    assert seen == [(None, f"The hours cannot be read: {why}"), (5,), (5, f"The hours are 5m old: {why}"), (6,)]
