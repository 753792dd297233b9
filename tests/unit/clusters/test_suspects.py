"""The nodes that one team avoids on the word of its own jobs' output."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fournos.api import STALLED, Attempt, Cause, Fence, JobStatus
from fournos.api.status import PodHost
from fournos.api.suspicions import suspicions_of
from hearth.api import Cluster, ClusterSpec, ClusterStatus, Gpus, Inventory, JobSummary, Suspicion
from hearth.health.suspects import MAX_AVOIDED, MAX_RECORDS, SuspicionIndex
from hearth.objects import Key, Meta
from hearth.teams import Team
from tests.unit.snapshots import NOW, cases

FORGIVE, DAY = "forgive", 24 * 60


def at(minutes):
    return NOW + timedelta(minutes=minutes)


def minute_of(moment):
    return (moment - NOW) / timedelta(minutes=1)


class East:
    """A cluster, and the jobs that have failed on it. Its status goes through the stored form at every step."""

    def __init__(self, nodes=4):
        self.status = ClusterStatus(hardware=Inventory((Gpus("h100", node_count=nodes),)))
        self.delete_jobs()

    def delete_jobs(self):
        self.index, self.faults = SuspicionIndex(lambda namespace: Team(namespace, namespace)), {}

    def cluster(self, forgiven=()):
        return Cluster(Meta("east", created=NOW), ClusterSpec(), self.status, frozenset(forgiven))

    def fail(self, minute, job, node="n", team="vision", counts_from=None, cluster="east"):
        key, fault = Key(team, job), Suspicion(cluster, node, at(minute), at(counts_from or minute))
        self.faults[key] = (*self.faults.get(key, ()), fault)
        summary = JobSummary(suspicions=self.faults[key])
        self.index.update(key, SimpleNamespace(meta=Meta(job, uid=job), summary=summary))
        return self.look(minute)

    def look(self, minute, forgiven=()):
        self.status = ClusterStatus.parse(self.index.apply(self.cluster(forgiven), self.status, at(minute)).to_json())
        assert self.index.apply(self.cluster(), self.status, at(minute)) == self.status
        return {(each.team, each.name) for each in self.status.avoided_by_teams}


def avoidances(history, *, jobs_stay):
    """Each avoidance as (from, until) in minutes."""
    east, seen = East(), set()
    for minute, job in history:
        for deadline in sorted(east.index.deadlines(east.cluster(), NOW)):
            if NOW < deadline <= at(minute) and east.status.avoided_by_teams:
                east.look(max(minute_of(deadline), minute_of(east.status.avoided_by_teams[0].at)))
        east.look(minute, ["n"]) if job == FORGIVE else east.fail(minute, job)
        seen |= {(minute_of(each.at), minute_of(each.avoided_until)) for each in east.status.avoided_by_teams}
        if not jobs_stay:
            east.delete_jobs()
    return sorted(seen)


@pytest.mark.parametrize("jobs_stay", [True, False], ids=["jobs stay", "jobs are deleted"])
@pytest.mark.parametrize(
    ("history", "expected"),
    cases(
        one_job_is_not_enough=([(0, "a"), (1, "a"), (2, "a")], []),
        two_jobs=([(0, "a"), (5, "b")], [(5, 65)]),
        in_one_second=([(0, "a"), (0, "b")], [(0, 60)]),
        days_apart=([(0, "a"), (2 * DAY, "b")], []),
        one_incident=([(0, "a"), (0, "b"), (1, "c"), (2, "d"), (90, FORGIVE)], [(0, 60)]),
        one_more_renews_it_for_longer=([(0, "a"), (0, "b"), (70, "c"), (200, "a")], [(0, 60), (70, 190), (200, 440)]),
        forgotten=([(0, "a"), (0, "b"), (2 * DAY, "c")], [(0, 60)]),
        forgiven=([(0, "a"), (0, "b"), (1, FORGIVE), (2, "c"), (3, "d")], [(0, 60), (3, 63)]),
    ),
)
def test_avoidances(history, expected, jobs_stay):
    assert avoidances(history, jobs_stay=jobs_stay) == expected


def test_no_avoidance_lasts_longer_than_a_day():
    found = avoidances([(0, "b"), *((1450 * n, "a") for n in range(9))], jobs_stay=False)
    assert [until - since for since, until in found] == [60, 120, 240, 480, 960, *[DAY] * 4]


def test_a_fault_counts_only_once_it_is_due_and_on_its_own_cluster():
    east = East()
    east.fail(0, "a")
    assert not east.fail(0, "b", cluster="west") and not east.fail(1, "c", counts_from=20)
    assert list(east.index.deadlines(east.cluster(), at(1))) == [at(20)]
    assert east.look(20) == {("vision", "n")}


@pytest.mark.parametrize(("nodes", "most"), [(1, 1), (4, 2), (5, 2), (5000, MAX_AVOIDED)])
def test_a_team_that_blames_every_node_closes_few_to_itself_and_none_to_others(nodes, most):
    east = East(nodes)
    east.fail(0, "x", "bad", team="speech")
    for index in range(MAX_RECORDS + 10):
        east.fail(1, "a", f"n{index}")
        avoided = east.fail(1, "b", f"n{index}")
    assert [team for team, _ in avoided] == ["vision"] * most
    assert len(east.status.suspect_nodes) <= MAX_RECORDS + 1
    assert replace(east.status, suspect_nodes=()) == East(nodes).status
    east.delete_jobs()
    assert east.fail(2, "y", "bad", team="speech") == avoided | {("speech", "bad")}


@given(st.lists(st.tuples(*map(st.sampled_from, ("abc", "lmn", ["vision", "speech"]))), max_size=15))
def test_what_one_team_prints_changes_nothing_for_another(faults):
    together, alone = East(), East()
    for step, (job, node, team) in enumerate(faults):
        together.fail(25 * step, job, node, team)
        alone.fail(25 * step, job, node, team) if team == "speech" else alone.look(25 * step)
        assert (
            tuple(each for each in together.status.suspect_nodes if each.team == "speech") == alone.status.suspect_nodes
        )


def attempt(start, end=None, cause=None, on=("other",), cluster="east", **more):
    fence = Fence(60, 30, hosts=tuple(map(PodHost, on)) or None)
    return Attempt(cluster=cluster, started_at=at(start), ending_at=end and at(end), cause=cause, fence=fence, **more)


DEVICE_ERROR = attempt(0, 5, Cause.DEVICE_ERROR, node="n")


@pytest.mark.parametrize(
    ("attempts", "counts_from"),
    cases(
        hardware=([attempt(0, 5, Cause.HARDWARE_FAILED, node="n")], [5]),
        no_node_is_named=([attempt(0, 5, Cause.HARDWARE_FAILED)], []),
        a_bug=([attempt(0, 5, Cause.PROGRAM_FAILED, node="n"), attempt(6, 9, Cause.SUCCEEDED)], []),
        a_hang=([attempt(0, 5, Cause.HUNG, node="n"), attempt(6, 9, Cause.SUCCEEDED)], []),
        a_device_error_alone=([DEVICE_ERROR], []),
        then_succeeds_elsewhere=([DEVICE_ERROR, attempt(6, 9, Cause.SUCCEEDED)], [9]),
        then_runs_on_elsewhere=([DEVICE_ERROR, attempt(6)], [21]),
        then_runs_on_another_cluster=([DEVICE_ERROR, attempt(6, on=(), cluster="west")], [21]),
        then_fails_much_later=([DEVICE_ERROR, attempt(6, 90, Cause.PROGRAM_FAILED)], [21]),
        then_fails_as_soon=([DEVICE_ERROR, attempt(6, 12, Cause.DEVICE_ERROR, node="other")], []),
        then_hangs_as_soon=([DEVICE_ERROR, attempt(6, 90, Cause.HUNG, last_progress_at=at(11))], []),
        then_succeeds_there=([DEVICE_ERROR, attempt(6, 9, Cause.SUCCEEDED, on=("other", "n"))], []),
        then_succeeds_somewhere=([DEVICE_ERROR, attempt(6, 9, Cause.SUCCEEDED, on=())], []),
    ),
)
def test_which_faults_count_against_a_node(attempts, counts_from):
    found = list(suspicions_of(JobStatus(past_attempts=tuple(attempts[:-1]), attempt=attempts[-1])))
    assert found == [Suspicion("east", "n", at(5), at(minute)) for minute in counts_from]


def test_a_job_that_has_stalled_elsewhere_has_not_got_further():
    status = JobStatus(past_attempts=(DEVICE_ERROR,), attempt=attempt(6))
    assert not list(suspicions_of(status.with_condition(STALLED, True, "Stalled", "", NOW)))
