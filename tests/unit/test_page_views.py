"""What the page shows of the fleet, the queue and a job's attempts."""

from dataclasses import replace
from datetime import date

import pytest

from fournos.api import Attempt, Cause, Job, JobSpec, JobStatus, Phase, Redirect
from fournos.core.ledger import Account, GpuTime
from fournos.views.actions import actions
from fournos.views.attempts import chart, latest_failovers
from fournos.views.fleet import cluster_card
from fournos.views.gpu_hours import by_day
from fournos.views.job_list import Entry, Filter, Group, Page, group_counts
from fournos.views.team_queue import TeamQueue
from fournos.views.usage import GpuUsage
from hearth.api import (
    LOCK_LABEL,
    Cluster,
    ClusterSpec,
    ClusterStatus,
    Gpus,
    Health,
    Inventory,
    NodeGroup,
    NodeState,
    Room,
)
from hearth.objects import Meta, Unreadable
from tests.builders import H100, job_spec
from tests.unit.snapshots import NOW, ago, cases


def nodes(state, used=0, count=1, names=("a",)):
    return NodeGroup("h100", NodeState(state), 8, used, count, names)


def pool(groups, quota=8, reserved=0, **status):
    fields = {"health": Health.HEALTHY, "liveness": Health.HEALTHY, "hardware": Inventory((Gpus("h100", count=quota),))}
    usage = GpuUsage("fournos/gpu-")
    usage.count_queue(TeamQueue("others", reserved={("east", H100): reserved}))
    cluster = Cluster(Meta("east"), ClusterSpec(), ClusterStatus(node_groups=groups, **fields | status))
    [found] = cluster_card(cluster, usage, NOW).pools
    return found


BUSY, DOWN = {"groups": (nodes("Ready", 3),), "reserved": 3}, Health.QUARANTINED


@pytest.mark.parametrize(
    ("cluster", "gpus"),
    cases(
        partly_used=(BUSY, {"used": 3, "free": 5}),
        used_from_outside=(BUSY | {"reserved": 0, "room": (Room("h100", 5, 5),)}, {"used": 3, "free": 5}),
        locked=(BUSY | {"locked": True}, {"used": 3, "closed": 5}),
        cordoned_cluster=(BUSY | {"health": DOWN}, {"used": 3, "closed": 5}),
        dead_cluster=(BUSY | {"health": DOWN, "liveness": DOWN}, {"lost": 8}),
        lost_under_a_job=({"groups": (nodes("Lost", 8),), "quota": 0}, {"lost": 8}),
        avoided_with_a_job=({"groups": (nodes("Avoided", 2),), "quota": 0}, {"used": 2, "avoided": 6}),
        cordoned_node=({"groups": (nodes("Cordoned"),), "quota": 0}, {"closed": 8}),
        nodes_yet_to_boot=(BUSY | {"quota": 32}, {"used": 3, "free": 29}),
        nodes_unknown=({"groups": None, "reserved": 3}, {"used": 3, "free": 5}),
    ),
)
def test_what_a_clusters_gpus_are_doing(cluster, gpus):
    assert {state: count for state, count in pool(**cluster).gpus.items() if count} == gpus


def test_nodes_without_a_name_are_one_tile_and_all_count():
    found = pool((nodes("Ready", 8, 500, ("node-10", "node-9")),), quota=4000, reserved=4000)
    assert [(tile.name, tile.count) for tile in found.nodes] == [("node-9", 1), ("node-10", 1), ("", 498)]
    assert found.gpus["used"] == 4000


def job(name="train", phase="Pending", age=100, namespace="vision", status=None, **spec):
    meta = Meta(name, namespace, created=ago(age))
    return Job(meta, JobSpec.parse(job_spec(**spec)), JobStatus(phase=phase and Phase(phase), **status or {}))


ENTRIES = [
    Entry.of(job("done", "Succeeded", status={"completion_time": ago(1)})),
    Entry.of(job("later", "Scheduled")),
    Entry.of(job("new", None, age=1, namespace="speech", cluster="east")),
    Entry.of(job("old", age=500, owner="evals", status={"message": "Waiting for Quota"})),
    Entry.of(job("urgent", age=5), priority=10),
    Entry.of(job("runs", "Running", status={"cluster": "east"})),
    Entry.of(Unreadable(Meta("broken", "vision"), "spec.run: wrong")),
]


@pytest.mark.parametrize(
    ("wanted", "group", "names"),
    cases(
        all_in_order=(Filter(), None, "runs urgent old new later done broken"),
        waiting=(Filter(), Group.WAITING, "urgent old new"),
        unreadable=(Filter(), Group.FAILED, "broken"),
        every_word_in_any_case=(Filter(" QUOTA  evals"), None, "old"),
        no_pattern=(Filter(".*"), None, ""),
        team=(Filter(namespace="speech"), None, "new"),
        owner=(Filter(owner="evals"), None, "old"),
        placed_or_pinned=(Filter(cluster="east"), None, "runs new"),
    ),
)
def test_the_list(wanted, group, names):
    assert [each.job.meta.name for each in Page.of(wanted.select(ENTRIES), group).entries] == names.split()


def test_a_job_waits_behind_those_that_came_before_its_start_time():
    entries = [Entry.of(job("put-off", age=500, scheduledStartTime=ago(5))), Entry.of(job("plain", age=50))]
    assert [each.job.meta.name for each in Page.of(entries, Group.WAITING).entries] == ["plain", "put-off"]


def test_every_job_is_in_one_group_and_on_one_page():
    assert list(group_counts(ENTRIES).values()) == [1, 3, 1, 1, 1]
    pages = [Page.of(ENTRIES, None, number, size=3) for number in (1, 2, 99)]
    assert [each for page in pages for each in page.entries] == Page.of(ENTRIES, None).entries
    assert (pages[2].number, pages[2].last) == (3, 3)


LOST = Attempt(cluster="east", admitted_at=ago(90), ending_at=ago(50), finished_at=ago(50), cause=Cause.NODE_LOST)
RUNS = Attempt(number=2, cluster="west", admitted_at=ago(40), started_at=ago(39))


@pytest.mark.parametrize(
    ("shown", "bars"),
    cases(
        never_admitted=(job(), [(None, 0, 1, "Waiting")]),
        suspended=(job(phase="Suspended"), [(None, 0, 1, "Suspended")]),
        moved=(
            job(phase="Running", status={"past_attempts": (LOST,), "attempt": RUNS}),
            [
                (None, 0, 0.1, "Waiting"),
                (None, 0.5, 0.6, "Waiting"),
                ("east", 0.1, 0.5, "#1 NodeLost"),
                ("west", 0.6, 1, "#2 Running"),
            ],
        ),
        earlier_attempts_forgotten=(job(phase="Running", status={"attempt": RUNS}), [("west", 0, 1, "#2 Running")]),
        our_clock_is_behind=(job(age=-60), [(None, 0, 0, "Waiting")]),
    ),
)
def test_attempts_on_the_time_axis(shown, bars):
    lanes = chart(shown, NOW).lanes
    assert [(lane.cluster, bar.start, bar.end, bar.label.text) for lane in lanes for bar in lane.bars] == bars


def test_failovers_leave_out_a_programs_own_failure():
    moved = job(status={"attempt": LOST, "redirects": (Redirect("east", "west", ago(45)),)})
    failed = job("failed", status={"attempt": replace(LOST, cause=Cause.PROGRAM_FAILED)})
    assert [each.what.text for each in latest_failovers([moved, failed], 5)] == ["east → west", "NodeLost on east"]


@pytest.mark.parametrize(
    ("shown", "offered"),
    cases(
        waiting=(job(), "suspend stop"),
        suspended=(job(suspend=True), "resume stop"),
        told_to_stop=(job(phase="Stopping", shutdown="Stop"), ""),
        ended=(job(phase="Failed"), ""),
        a_clusters_lock=(replace(job(), meta=Meta("lock", labels={LOCK_LABEL: "east"})), ""),
    ),
)
def test_actions(shown, offered):
    assert list(actions(shown)) == offered.split()


def test_gpu_hours_have_a_column_for_an_idle_day():
    rows = {Account(date(2030, 1, day), "me", "east", "h100"): GpuTime(3600, 900) for day in (1, 3)}
    days = by_day({"vision": rows, "speech": rows}, date(2030, 1, 2), date(2030, 1, 3))
    assert [tuple(day.values()) for day in days] == [("2030-01-02", 0, 0), ("2030-01-03", 2, 0.5)]
