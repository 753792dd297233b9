"""The real job controller runs a schedule in a simulated fleet, and crashes after each of its writes in turn."""

from contextlib import closing

import pytest

from fournos.api import TRIGGER_ANNOTATION
from hearth.objects import dig
from tests.builders import gpus, job_spec
from tests.unit.simulation.hub import NAMESPACE
from tests.unit.simulation.link import Mishap
from tests.unit.simulation.world import World


def start(world, schedule):
    """Returns the names of the runs, as they queue. Each is then deleted at once, which leaves no trace of it."""
    queued, uids, hub = [], set(), world.hub

    def note(_, new):
        if new and (uid := new["metadata"]["ownerReferences"][0]["uid"]) not in uids:
            uids.add(uid)
            queued.append(new["metadata"]["name"])
            hub.clock.loop.call_soon(hub.delete, "fournosjobs", queued[-1])

    hub.listeners["workloads"].append(note)
    spec = job_spec(schedule=schedule, hardware=gpus(1))
    hub.create("fournosjobs", {"metadata": {"name": "tick", "namespace": NAMESPACE}, "spec": spec})
    world.wait(5)
    return queued


def minutes(names):
    return [name.rpartition("-")[2] for name in names]


@pytest.mark.parametrize("downtime", [0, 130])
@pytest.mark.parametrize("writes", range(6))
def test_a_crash_neither_skips_nor_repeats_a_run(writes, downtime):
    with closing(World(watch_lag=0.5)) as world:
        queued = start(world, "* * * * *")
        world.crash_after(writes, downtime)
        world.wait(260)
        assert sorted(minutes(queued)) == ["000100", "000200", "000300", "000400"]


@pytest.mark.parametrize("mishap", [Mishap.LOST, Mishap.REPLY_LOST])
@pytest.mark.parametrize("earlier_writes", range(3))
def test_nor_does_a_write_that_times_out(earlier_writes, mishap):
    with closing(World(watch_lag=0.5)) as world:
        queued = start(world, "* * * * *")
        world.daemon.mishaps = [None] * earlier_writes + [mishap]
        world.wait(140)
        assert minutes(queued) == ["000100", "000200"]


def test_nor_do_two_leaders():
    with closing(World(watch_lag=0.5)) as world:
        queued = start(world, "* * * * *")
        world.freeze(50)
        world.wait(140)
        assert minutes(queued) == ["000100", "000200"]


@pytest.mark.parametrize("writes", range(6))
def test_a_trigger_starts_one_run_whenever_the_daemon_crashes(writes):
    with closing(World(watch_lag=0.5)) as world:
        queued = start(world, "@monthly")
        world.crash_after(writes, 3)
        world.hub.patch("fournosjobs", "tick", {"metadata": {"annotations": {TRIGGER_ANNOTATION: "True"}}})
        world.wait(30)
        assert len(queued) == 1
        assert dig(world.hub.get("fournosjobs", "tick"), "metadata", "annotations", TRIGGER_ANNOTATION) == "false"
