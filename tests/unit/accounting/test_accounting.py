"""GPU-hours with the real job controller in a simulated fleet, where the daemon may crash after any write."""

from contextlib import closing

import pytest

from fournos.api import Job
from fournos.core.accounting.ledger import DATA_KEY, Ledger, charges
from tests.builders import gpus, job_spec, run
from tests.unit.simulation.hub import NAMESPACE
from tests.unit.simulation.world import World


@pytest.fixture
def world():
    with closing(World(watch_lag=0.005)) as world:
        yield world


def start(world, *names, **more):
    """Returns the attempts as they end, by UID."""
    ended = {}

    def note(_, new):
        ended.update({each.attempt_uid: each for each in (charges(Job.of(new)) if new else ()) if each.end})

    world.after_each_change(world.hub, "fournosjobs", note)
    for name in names:
        spec = job_spec(hardware=gpus(2), ttlSecondsAfterFinished=0, **more)
        world.hub.create("fournosjobs", {"metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec})
    world.wait(100)
    return ended


def stop(world, name):
    world.hub.patch("fournosjobs", name, {"spec": {"shutdown": "Terminate"}})


def booked(world):
    return sum(each.seconds for each in Ledger.of(world.hub.find("configmaps", "fournos-usage")).rows.values())


def seconds(ended):
    return sum(each.gpus * (each.end - each.start).total_seconds() for each in ended.values())


def ledger_writes(world):
    return [plural for plural, *_ in world.hub.changes].count("configmaps")


@pytest.mark.parametrize("writes", range(12), ids="crash after write {}".format)
@pytest.mark.parametrize(
    "end", [stop, lambda world, name: world.hub.delete("fournosjobs", name)], ids=["ttl", "deleted"]
)
def test_a_job_that_goes_as_it_ends_counts_once(world, end, writes):
    ended = start(world, "train")
    end(world, "train")
    world.crash_after(writes, downtime=5)
    world.wait(200)
    assert world.hub.list("fournosjobs") == []
    assert booked(world) == seconds(ended) > 180


@pytest.mark.parametrize("writes", range(0, 12, 2), ids="crash after write {}".format)
def test_a_fault_outlives_its_job_and_counts_once(world, writes):
    start(world, "train", run=run(disruptionLimit=1), failover={"fence": False})
    [(cluster, program)] = [(each, program) for each in world.clusters.values() for program in each.running]
    cluster.evict(program)
    world.crash_after(writes, downtime=5)
    world.wait(200)
    first, second = Job.of(world.hub.get("fournosjobs", "train")).status.attempts
    stop(world, "train")
    world.wait(60)
    assert world.hub.list("fournosjobs") == []
    [(account, cost)] = Ledger.of(world.hub.find("configmaps", "fournos-usage")).faults.items()
    stopped = min(filter(None, (first.last_progress_at, first.ending_at, first.finished_at)))
    assert (account.cause, *cost) == ("Evicted", 1, 2 * (second.started_at - stopped).total_seconds())


def test_a_suspension_after_a_fault_is_no_loss(world):
    start(world, "train", run=run(disruptionLimit=1), failover={"fence": False})
    [(cluster, program)] = [(each, program) for each in world.clusters.values() for program in each.running]

    def suspend(_, new):
        if new and "suspend" not in new["spec"] and Job.of(new).status.disruptions:
            world.hub.patch("fournosjobs", "train", {"spec": {"suspend": True}})

    world.after_each_change(world.hub, "fournosjobs", suspend)
    cluster.evict(program)
    world.wait(3000)
    world.hub.patch("fournosjobs", "train", {"spec": {"suspend": False}})
    world.wait(100)
    stop(world, "train")
    world.wait(60)
    [cost] = Ledger.of(world.hub.find("configmaps", "fournos-usage")).faults.values()
    assert (len(world.programs), cost.faults, cost.lost < 200) == (2, 1, True)


def test_jobs_that_end_together_share_a_write_and_nothing_else_causes_one(world):
    ended = start(world, "a", "b", "c", "goes-on")
    world.wait(4000)
    assert ledger_writes(world) == 0
    for name in "abc":
        stop(world, name)
    world.wait(100)
    world.crash_after(0, downtime=5)
    world.wait(4000)
    assert (ledger_writes(world), len(ended), booked(world)) == (1, 3, seconds(ended))


def test_a_job_that_is_removed_by_force_counts_until_then(world):
    start(world, "train")
    launched_at = Job.of(world.hub.get("fournosjobs", "train")).status.attempt.launched_at
    world.hub.delete("fournosjobs", "train")
    world.hub.patch("fournosjobs", "train", {"metadata": {"finalizers": None}})
    ran = (world.hub.clock.now() - launched_at).total_seconds()
    world.wait(100)
    assert booked(world) == pytest.approx(2 * ran, abs=2)


def test_without_the_right_jobs_go_as_usual_and_the_ledger_catches_up(world):
    world.hub.forbidden.add("configmaps")
    ended = start(world, "first", "second")
    stop(world, "first")
    world.wait(60)
    assert world.hub.find("fournosjobs", "first") is None
    requests = world.daemon.requests
    world.wait(600)
    assert world.daemon.requests == requests

    world.hub.forbidden.clear()
    stop(world, "second")
    world.wait(60)
    assert (len(ended), booked(world)) == (2, seconds(ended))


def test_a_ledger_of_a_later_version_is_left_alone(world):
    body = {"metadata": {"name": "fournos-usage", "namespace": NAMESPACE}, "data": {DATA_KEY: '{"version": 2}'}}
    later = world.hub.create("configmaps", body)
    start(world, "train")
    stop(world, "train")
    world.wait(60)
    assert world.hub.list("fournosjobs") == []
    assert world.hub.list("configmaps") == [later]
