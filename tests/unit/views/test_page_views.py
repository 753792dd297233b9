"""What the page shows of the fleet, the queue and a job's attempts."""

from dataclasses import replace
from datetime import date

import pytest

from fournos.api import ROLE_LABEL, Attempt, Cause, Job, JobSpec, JobStatus, NextAction, Phase, Redirect
from fournos.core.accounting.ledger import Account, GpuTime
from fournos.core.accounting.team_queue import TeamQueue
from fournos.core.accounting.usage import GpuUsage
from fournos.core.queueing import waiting
from fournos.core.workload import demand_of
from fournos.views.actions import actions
from fournos.views.attempts import chart, latest_failovers
from fournos.views.cells import Tone
from fournos.views.fleet import cluster_card, total
from fournos.views.gpu_hours import by_day
from fournos.views.job_list import Entry, Filter, Group, Page, group_counts
from fournos.views.jobs import failed_worker, message_lines, pod_rows
from fournos.views.teams import FleetUse
from hearth.api import (
    LOCK_LABEL,
    ClosedTo,
    Cluster,
    ClusterSpec,
    ClusterStatus,
    FreeGpus,
    Gpus,
    Health,
    Inventory,
    LostNode,
    NodeGroup,
    NodeState,
)
from hearth.objects import Meta, Unreadable
from hearth.teams import Team
from tests.builders import H100, job_spec, run
from tests.unit.snapshots import NOW, ago, cases, snapshot


def nodes(state, used=0, count=1, names=("a",)):
    return NodeGroup("h100", NodeState(state), 8, used, count, names)


def card(groups, quota=8, reserved=0, team=None, on_hold=False, **status):
    fields = {"health": Health.HEALTHY, "liveness": Health.HEALTHY, "hardware": Inventory((Gpus("h100", count=quota),))}
    usage = GpuUsage("fournos/gpu-")
    usage.team, usage.team_on_hold = team or usage.team, on_hold
    usage.count_queue(TeamQueue("others", reserved={("east", H100): reserved}))
    cluster = Cluster(Meta("east"), ClusterSpec(), ClusterStatus(node_groups=groups, **fields | status))
    return cluster_card(cluster, usage, NOW)


def pool(*groups, **more):
    [found] = card(*groups, **more).pools
    return found


BUSY, DOWN = {"groups": (nodes("Ready", 3),), "reserved": 3}, Health.QUARANTINED


@pytest.mark.parametrize(
    ("cluster", "gpus"),
    cases(
        partly_used=(BUSY, {"used": 3, "free": 5}),
        used_from_outside=(BUSY | {"reserved": 0, "room": (FreeGpus("h100", 5, 5),)}, {"used": 3, "free": 5}),
        locked=(BUSY | {"locked": True}, {"used": 3, "closed": 5}),
        cordoned_cluster=(BUSY | {"health": DOWN}, {"used": 3, "closed": 5}),
        dead_cluster=(BUSY | {"health": DOWN, "liveness": DOWN}, {"lost": 8}),
        lost_under_a_job=({"groups": (nodes("Lost", 8),), "quota": 0}, {"lost": 8}),
        avoided_with_a_job=({"groups": (nodes("Avoided", 2),), "quota": 0}, {"used": 2, "avoided": 6}),
        cordoned_node=({"groups": (nodes("Cordoned"),), "quota": 0}, {"closed": 8}),
        suspect_cluster=(BUSY | {"health": Health.SUSPECT}, {"used": 3, "closed": 5}),
        admitted_and_not_bound=(BUSY | {"reserved": 7}, {"used": 3, "free": 1, "closed": 4}),
        room_is_kept=({"groups": (nodes("Reserved", 3),), "room": (FreeGpus("h100", 0, 0),)}, {"used": 3, "closed": 5}),
        quota_cut_by_hand=(BUSY | {"room": (FreeGpus("h100", 2, 2),)}, {"used": 3, "free": 2, "closed": 3}),
        a_teams_limit=(
            BUSY | {"team": Team("a", "a", limits={"east": {"h100": 4}})},
            {"used": 3, "free": 4, "closed": 1},
        ),
        a_team_on_hold=(BUSY | {"team": Team("a", "a"), "on_hold": True}, {"used": 3, "closed": 5}),
        closed_to_a_team=(BUSY | {"team": Team("a", "a"), "closed_to": (ClosedTo("a", ""),)}, {"used": 3, "closed": 5}),
        nodes_yet_to_boot=(BUSY | {"quota": 32}, {"used": 3, "free": 29}),
        nodes_unknown=({"groups": None, "reserved": 3}, {"used": 3, "free": 5}),
    ),
)
def test_what_a_clusters_gpus_are_doing(cluster, gpus):
    assert {state: count for state, count in pool(**cluster).gpus.items() if count} == gpus


@pytest.mark.parametrize("free", range(38))
def test_the_tiles_show_as_many_free_gpus_as_a_new_job_could_have(free):
    found = pool((nodes("Ready", 3), nodes("Ready", 0, 4, ("b",))), quota=40, room=(FreeGpus("h100", free, 8),))
    drawn = total({state: count * tile.count for state, count in tile.gpus.items()} for tile in found.nodes)
    assert drawn == found.gpus == {"used": 3, "free": free, "closed": 37 - free, "avoided": 0, "lost": 0}


def test_a_healthy_clusters_card_warns_of_a_lost_node():
    found = card((nodes("Lost"),), lost_nodes=(LostNode("a", ago(5)),), lost_node_count=1)
    assert (found.health.text, found.message) == ("Healthy", ("1 node lost: a (5s ago)", Tone.WARNING))


@pytest.mark.parametrize(
    ("health", "gpus", "usable", "held"),
    cases(
        healthy=(Health.HEALTHY, 16, 32, {"vision": 18, "speech": 8}),
        lost=(DOWN, 16, 16, {"vision": 10, "speech": 0}),
        jobs_go_on_on_cordoned_nodes=(Health.HEALTHY, 0, 32, {"vision": 18, "speech": 8}),
    ),
)
def test_the_teams_parts_add_up(health, gpus, usable, held):
    def cluster(name, liveness, count):
        status = ClusterStatus(liveness=liveness, hardware=Inventory((Gpus("h100", count=count),)))
        return Cluster(Meta(name), ClusterSpec(), status)

    queues = [
        TeamQueue("a", "vision", reserved={("east", H100): 8, ("west", H100): 10}),
        TeamQueue("b", "speech", reserved={("east", H100): 8}),
    ]
    clusters = [cluster("east", health, gpus), cluster("west", Health.HEALTHY, 16)]
    assert FleetUse.of(clusters, queues, "fournos/gpu-") == FleetUse(usable, held)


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
        ended=(job(phase="Failed"), "retry"),
        retried=(job(phase="Failed", retry=1), "suspend stop"),
        a_clusters_lock=(replace(job(), meta=Meta("lock", labels={LOCK_LABEL: "east"})), ""),
    ),
)
def test_actions(shown, offered):
    assert list(actions(shown)) == offered.split()


def ended_pod(member, code, words=""):
    state = {"terminated": {"exitCode": code, "message": words}}
    return {
        "metadata": {"name": f"train-abc-{member}", "labels": {ROLE_LABEL: member.partition("-")[0]}},
        "spec": {"containers": [{"name": "main"}]},
        "status": {"phase": "Failed" if code else "Succeeded", "containerStatuses": [{"name": "main", "state": state}]},
    }


@pytest.mark.parametrize(
    ("cause", "pod", "worker"),
    cases(
        a_worker=(Cause.PROGRAM_FAILED, "train-abc-worker-1", 1),
        a_bad_gpu=(Cause.HARDWARE_FAILED, "train-abc-worker-0", 0),
        the_launcher=(Cause.PROGRAM_FAILED, "a-worker-1-abc-launcher", None),
        its_log_is_out_of_reach=(Cause.NODE_LOST, "train-abc-worker-1", None),
        no_pod_is_known=(Cause.HUNG, None, None),
    ),
)
def test_whose_log_opens_first(cause, pod, worker):
    attempt = Attempt(cause=cause, pod=pod)
    assert failed_worker(job(phase="Failed", run=run(workers=3), status={"attempt": attempt}), attempt) == worker


def test_a_failed_pod_is_listed_first():
    rows, _ = pod_rows([ended_pod("launcher", 0), ended_pod("worker-0", 0), ended_pod("worker-1", 1)])
    assert [row["NAME"].text.removeprefix("train-abc-") for row in rows] == ["worker-1", "launcher", "worker-0"]


def test_a_traceback_keeps_its_indentation():
    shown = job(status={"message": "It failed\n  File x\n\n    \x1b[31mraise"})
    assert message_lines(shown) == ["It failed", "  File x", "    raise"]


def test_a_resumed_job_says_why_it_waits_now():
    last = Attempt(launched_at=ago(9), ending=NextAction.REQUEUE, cause=Cause.SUSPENDED, reason="Suspended by user")
    s = snapshot(status=JobStatus(attempt=last))
    assert waiting.explain(s, demand_of(s.job, s.fleet.queue, NOW)).message.startswith("Waiting for ")


def test_gpu_hours_have_a_column_for_an_idle_day():
    rows = {Account(date(2030, 1, day), "me", "east", "h100"): GpuTime(3600, 900) for day in (1, 3)}
    days = by_day({"vision": rows, "speech": rows}, date(2030, 1, 2), date(2030, 1, 3))
    assert [tuple(day.values()) for day in days] == [("2030-01-02", 0, 0), ("2030-01-03", 2, 0.5)]
