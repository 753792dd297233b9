"""A sweep's jobs, and the turns that they take under the real job controller."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fournos.api import RECURRING_PARENT_LABEL, SWEEP_LABEL, SWEEP_SIZE_ANNOTATION, Job, Phase
from fournos.convert import ConversionError, to_jobs
from fournos.convert.source import manifest
from fournos.convert.sweeps import Sweep
from fournos.core.decide import decide
from fournos.core.timing import sweeps, ttl
from fournos.core.timing.sweeps import SweepMember
from hearth.objects import OBJECT_NAME
from tests.builders import gpus, job_spec, run, template
from tests.unit.simulation.hub import NAMESPACE
from tests.unit.simulation.world import World
from tests.unit.snapshots import NOW, cases, snapshot


def swept(sweep, **spec):
    return to_jobs(manifest({"name": "train"}, job_spec(**spec)), sweep=sweep).jobs


@pytest.mark.parametrize(
    ("text", "values"),
    cases(
        as_typed=("1e-3,0.10,True,null", ["1e-3", "0.10", "True", "null"]),
        ranges=("-1..1,42", ["-1", "0", "1", "42"]),
        zeros=("08..10", ["08", "09", "10"]),
        spaces=("a b, c", ["a b", "c"]),
        escaped_comma=(r"64\,64,128", ["64,64", "128"]),
        not_a_range=("../data,a=b", ["../data", "a=b"]),
    ),
)
def test_values(text, values):
    assert Sweep.parse([f"A={text}"]).values == {"A": values}


@pytest.mark.parametrize(
    ("options", "says"),
    cases(
        no_values=(["LR"], "NAME=VALUE"),
        empty=(["LR=1,"], "empty value"),
        repeated_value=(["A=1..3,2"], "same value twice"),
        repeated_name=(["A=1", "A=2"], "swept twice"),
        backwards=(["A=5..1"], "smaller number first"),
        fractions=(["A=0.1..0.5"], "whole numbers"),
        steps=(["A=1..9..2"], "whole numbers"),
        ours=(["FOURNOS_ATTEMPT=1"], "set by Fournos"),
        endless=(["A=1..999999999999"], "the limit is 1000"),
    ),
)
def test_wrong_values(options, says):
    with pytest.raises(ConversionError, match=says):
        Sweep.parse(options)


def test_a_job_for_each_combination_whatever_the_order_of_the_options():
    jobs = swept(Sweep.parse(["SEED=1..2", "LR=1e-3,0.5"], 3), env={"LR": "1", "DATA": "d"})
    assert jobs[0]["metadata"] == {
        "name": "train-lr-1e-3-seed-1",
        "labels": {SWEEP_LABEL: "train"},
        "annotations": {SWEEP_SIZE_ANNOTATION: "4"},
    }
    assert (len(jobs), jobs[0]["spec"]["maxRunning"]) == (4, 3)
    assert jobs[0]["spec"]["env"] == {"LR": "1e-3", "SEED": "1", "DATA": "d"}
    again = swept(Sweep.parse(["LR=0.5,1e-3", "SEED=2,1"], 3), env={"DATA": "d"})
    assert all(job in jobs for job in again)


def test_a_containers_own_value_does_not_hide_the_swept_one():
    containers = [{"name": "main", "env": [{"name": "LR", "value": "1"}, {"name": "DATA", "value": "d"}]}]
    own = run(template(containers=containers), overrides={"east": {"containers": containers}})
    [job] = swept(Sweep({"LR": ["2"]}), run=own)
    for part in (job["spec"]["run"]["launcher"]["template"]["spec"], job["spec"]["run"]["overrides"]["east"]):
        assert part["containers"][0]["env"] == [{"name": "DATA", "value": "d"}]


VALUES = st.lists(st.text("aA1.-_ é", min_size=1, max_size=70), min_size=1, max_size=5, unique=True)


@settings(derandomize=True, deadline=None)
@given(VALUES, VALUES)
def test_names_are_valid_and_distinct(first, second):
    names = {job["metadata"]["name"] for job in swept(Sweep({"_": first, "B_c": second}))}
    assert len(names) == len(first) * len(second)
    assert all(len(name) <= 63 and all(map(OBJECT_NAME.fullmatch, name.split("."))) for name in names)


def member(name, limit=None, age=0):
    return SweepMember(name, NOW - timedelta(seconds=age), limit)


@pytest.mark.parametrize(
    ("members", "before", "called"),
    cases(
        full=([member("a"), member("b", 1)], set(), set()),
        oldest_first=([member("a"), member("b", 2), member("c", 2, age=5)], set(), {"c"}),
        by_number=([member("a-10", 1), member("a-2", 1)], set(), {"a-2"}),
        a_call_stands=([member("a", 1, age=5), member("b", 1)], {"b"}, {"b"}),
        a_called_job_has_gone=([member("a", 1)], {"b"}, {"a"}),
        a_taken_turn_counts_once=([member("a"), member("b", 2)], {"a"}, {"b"}),
    ),
)
def test_whose_turn_it_is(members, before, called):
    assert sweeps.call(members, before) == called


def test_a_bound_without_a_sweep_fails_the_job():
    status = decide(snapshot(maxRunning=2)).status
    assert (status.phase, "no label fournos.dev/sweep" in status.message) == (Phase.FAILED, True)


class Swept:
    """A sweep in a simulated fleet that has room for all of its jobs."""

    def __init__(self, world, count, limit, **spec):
        self.world, self.hub, self.limit, self.writes = world, world.hub, limit, []
        world.after_each_change(
            world.hub, "fournosjobs", lambda _, new: new and self.writes.append(new["metadata"]["name"])
        )
        for cluster in world.clusters.values():
            world.after_each_change(cluster.api, "pods", self.check_bound)
        for job in swept(Sweep.parse([f"N=1..{count}"], limit), hardware=gpus(1), **spec):
            world.hub.create("fournosjobs", job | {"metadata": job["metadata"] | {"namespace": NAMESPACE}})

    def check_bound(self, *_):
        assert sum(len(cluster.running) for cluster in self.world.clusters.values()) <= self.limit

    def numbers(self, phase):
        jobs = map(Job.of, self.hub.list("fournosjobs"))
        return [int(job.spec.env["N"]) for job in jobs if job.status.phase is phase]

    def edit(self, number, **spec):
        self.hub.patch("fournosjobs", f"train-n-{number}", {"spec": spec})
        self.world.wait(60)

    def finish_one(self, code=0):
        for cluster in self.world.clusters.values():
            if cluster.running:
                return cluster.exit(cluster.running[0], code)
        return None


@pytest.fixture
def world():
    world = World(watch_lag=0.2)
    yield world
    world.close()


def test_an_end_writes_to_no_waiting_job_but_the_next(world):
    sweep = Swept(world, 12, 2)
    world.wait(60)
    assert (sweep.numbers(Phase.RUNNING), len(world.hub.list("workloads"))) == ([1, 2], 2)
    sweep.writes.clear()
    sweep.finish_one(code=1)
    world.wait(60)
    assert set(sweep.writes) == {f"train-n-{number}" for number in (*sweep.numbers(Phase.FAILED), 3)}
    assert len(sweep.numbers(Phase.RUNNING)) == 2


def test_turns_follow_suspensions_stops_and_edits(world):
    sweep = Swept(world, 5, 1)
    world.wait(60)
    sweep.edit(2, shutdown="Stop")
    sweep.edit(1, suspend=True)
    assert sweep.numbers(Phase.RUNNING) == [3]
    sweep.edit(1, suspend=False)
    assert sweep.numbers(Phase.PENDING) == [1, 4, 5]
    world.hub.delete("fournosjobs", "train-n-3")
    world.wait(60)
    assert sweep.numbers(Phase.RUNNING) == [1]
    sweep.limit = 3
    sweep.edit(4, maxRunning=2)
    sweep.edit(5, maxRunning=None)
    assert sweep.numbers(Phase.RUNNING) == [1, 4, 5]


def test_a_job_that_is_put_off_holds_up_no_other(world):
    sweep = Swept(world, 3, 1)
    world.wait(60)
    sweep.edit(2, scheduledStartTime="9000-01-01T00:00:00Z")
    sweep.finish_one()
    world.wait(60)
    assert (sweep.numbers(Phase.SCHEDULED), sweep.numbers(Phase.RUNNING)) == ([2], [3])
    sweep.edit(2, scheduledStartTime=None)
    assert sweep.numbers(Phase.PENDING) == [2]


@pytest.mark.parametrize("last", ["ends", "is deleted"])
def test_a_ttl_starts_when_the_whole_sweep_has_ended(world, last):
    sweep = Swept(world, 3, 1, ttl="100s")
    for code in (1, 0):
        world.wait(200)
        sweep.finish_one(code)
    world.crash_after(1, downtime=1)
    world.wait(600)
    assert [sweep.numbers(each) for each in (Phase.FAILED, Phase.SUCCEEDED, Phase.RUNNING)] == [[1], [2], [3]]
    if last == "ends":
        sweep.finish_one()
        world.wait(90)
        assert len(world.hub.list("fournosjobs")) == 3
    else:
        world.hub.delete("fournosjobs", "train-n-3")
    world.wait(120)
    assert world.hub.list("fournosjobs") == []


def test_a_schedules_run_does_not_wait_for_the_runs_to_come():
    job = snapshot(ttl="1h").job
    job = replace(job, meta=replace(job.meta, labels={SWEEP_LABEL: "a", RECURRING_PARENT_LABEL: "nightly"}))
    assert ttl.expiry(job) == job.meta.created + timedelta(hours=1)


def test_a_job_that_cannot_be_read_keeps_its_turn(world):
    sweep = Swept(world, 2, 1)
    world.wait(60)
    world.hub.patch("fournosjobs", "train-n-1", {"status": {"redirectCount": "many"}})
    with pytest.raises(AssertionError):  # The daemon logs an error.
        world.wait(60)
    assert [each["metadata"]["name"] for each in sweep.hub.list("workloads")] == ["train-n-1"]


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_holds_and_all_jobs_run_whenever_the_daemon_crashes(world, seed):
    sweep, chance = Swept(world, 6, 2), random.Random(seed)
    for _ in range(80):
        world.crash_after(chance.randrange(1, 12), downtime=1)
        world.wait(chance.choice([0.3, 2, 5]))
        if chance.random() < 0.3:
            sweep.finish_one()
    world.daemon.writes_left = None
    for _ in range(7):
        sweep.finish_one()
        world.wait(60)
    assert (len(sweep.numbers(Phase.SUCCEEDED)), len(world.programs)) == (6, 6)
