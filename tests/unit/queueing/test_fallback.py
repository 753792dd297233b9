"""The real job controller in a simulated fleet, with a policy that raises."""

from contextlib import closing

import pytest

from fournos.api import Cause, Job, NextAction, Phase
from fournos.core.attempts import ending, running
from fournos.core.decide import decide_after_error
from fournos.core.observation import State
from fournos.core.queueing import admission
from fournos.core.workload import Workload
from tests.builders import job_spec
from tests.unit.simulation.hub import NAMESPACE
from tests.unit.simulation.world import World
from tests.unit.snapshots import cases, launched, launcher, worker


@pytest.fixture
def world():
    with closing(World(watch_lag=0.005)) as world:
        world.hub.create("fournosjobs", {"metadata": {"name": "train", "namespace": NAMESPACE}, "spec": job_spec()})
        yield world


def broken(world, monkeypatch, module, name):
    def raises(*_):
        raise OverflowError

    monkeypatch.setattr(module, name, raises)
    monkeypatch.setattr(world, "log", [])  # Or the world would fail on the logged error.


def phase(world):
    return (obj := world.hub.find("fournosjobs", "train")) and Job.of(obj).status.phase


def holds_quota(world):
    return bool((obj := world.hub.find("workloads", "train")) and Workload.of(obj).flavor)


ENDS = {
    "stopped": (lambda world: world.hub.patch("fournosjobs", "train", {"spec": {"shutdown": "Stop"}}), Phase.STOPPED),
    "suspended": (lambda world: world.hub.patch("fournosjobs", "train", {"spec": {"suspend": True}}), Phase.SUSPENDED),
    "deleted": (lambda world: world.hub.delete("fournosjobs", "train"), None),
}


@pytest.mark.parametrize(("act", "ends_as"), ENDS.values(), ids=ENDS)
def test_a_running_job_goes_on_and_can_still_be_ended(world, monkeypatch, act, ends_as):
    world.wait(10)
    broken(world, monkeypatch, running, "follow")
    broken(world, monkeypatch, ending, "wind_up")
    world.hub.patch("fournosjobs", "train", {"spec": {"owner": "ada"}})
    world.wait(100)
    assert (phase(world), holds_quota(world)) == (Phase.RUNNING, True)
    act(world)
    world.wait(100)
    assert (phase(world), holds_quota(world)) == (ends_as, False)


def test_a_job_that_cannot_be_launched_takes_no_quota_and_runs_once_the_error_is_gone(world, monkeypatch):
    broken(world, monkeypatch, admission, "_reserved")
    world.wait(45)
    assert (phase(world), holds_quota(world)) == (Phase.PENDING, False)
    assert world.daemon.requests < 100
    monkeypatch.undo()
    world.log = []
    world.wait(45)
    assert phase(world) is Phase.RUNNING


@pytest.mark.parametrize(
    ("s", "ending"),
    cases(
        runs=(launched(launcher()), None),
        succeeded=(launched(launcher(State.SUCCEEDED)), (NextAction.FINISH, Cause.SUCCEEDED)),
        failed=(launched(launcher(), worker(State.FAILED)), (NextAction.FINISH, Cause.PROGRAM_FAILED)),
        pods_gone=(launched(), (NextAction.FINISH, Cause.PROGRAM_FAILED)),
        cut_off=(launched(reachable=False), None),
        preempted=(launched(launcher(), workload={"eviction": "Preempted"}), (NextAction.REQUEUE, Cause.PREEMPTED)),
    ),
)
def test_an_attempt_still_ends(s, ending):
    attempt = decide_after_error(s).status.attempt
    assert (attempt.ending, attempt.cause) == (ending or (None, None))
