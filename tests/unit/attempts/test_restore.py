"""Jobs that are exported and created again, under the real job controller in a simulated fleet."""

import json
from contextlib import closing

import pytest

from fournos.api import RECORD_ANNOTATION, Job, Phase
from fournos.core.accounting.ledger import charges
from hearth.kube.errors import Refused
from hearth.objects import dig
from tests.builders import job_spec, run
from tests.unit.simulation.hub import NAMESPACE
from tests.unit.simulation.world import World

JOBS = "fournosjobs"


@pytest.fixture
def world():
    with closing(World(watch_lag=0.005)) as world:
        yield world


def submit(world, annotations=None, **spec):
    metadata = {"name": "train", "namespace": NAMESPACE, "annotations": annotations}
    world.hub.create(JOBS, {"metadata": metadata, "spec": job_spec(**spec)})
    world.wait(5)


def job(world, name="train"):
    return Job.of(world.hub.get(JOBS, name))


def create_again(world, exported, **metadata):
    world.hub.create(JOBS, {"metadata": exported["metadata"] | metadata, "spec": exported["spec"]})
    world.wait(5)


def delete(world):
    exported = world.hub.get(JOBS, "train")
    world.hub.delete(JOBS, "train")
    world.wait(60)
    return exported


def lose_the_hub(world):
    """The job and its Workload vanish, and no daemon sees them go."""
    exported = world.hub.get(JOBS, "train")
    world.crash_after(0, downtime=1)
    for plural in (JOBS, "workloads"):
        world.hub.patch(plural, "train", {"metadata": {"finalizers": None}})
        world.hub.delete(plural, "train")
    return exported


def finish(world, code=0):
    program = world.programs[-1]
    world.clusters[program.cluster].exit(program, code)
    world.wait(10)


@pytest.mark.parametrize(("code", "phase"), [(0, Phase.SUCCEEDED), (1, Phase.FAILED), (None, Phase.STOPPED)])
def test_an_ended_job_stays_ended_and_costs_nothing_more(world, code, phase):
    submit(world)
    if code is None:
        world.hub.patch(JOBS, "train", {"spec": {"shutdown": "Stop"}})
        world.wait(60)
    else:
        finish(world, code)
    before = job(world)
    create_again(world, delete(world))
    after = job(world)
    assert (after.status.phase, after.status.message) == (phase, before.status.message)
    assert (after.status.completion_time, after.record) == (before.status.completion_time, before.record)
    assert (len(world.programs), len([*charges(before)]), [*charges(after)]) == (1, 1, [])


@pytest.mark.parametrize("name", ["copy", "train"], ids=["another name", "the record of another namespace"])
def test_a_copy_runs(world, name):
    submit(world)
    finish(world)
    exported = delete(world)
    record = exported["metadata"]["annotations"][RECORD_ANNOTATION]
    record = record.replace(f"{NAMESPACE}/", "other/") if name == "train" else record
    create_again(world, exported, name=name, annotations={RECORD_ANNOTATION: record})
    assert (job(world, name).status.phase, job(world, name).status.attempt.number) == (Phase.RUNNING, 1)


@pytest.mark.parametrize(
    ("spec", "phase", "programs"),
    [
        ({}, Phase.FAILED, 1),
        ({"run": run(backoffLimit=1)}, Phase.RUNNING, 2),
        ({"run": run(disruptionLimit=1), "failover": {"fence": False}}, Phase.RUNNING, 2),
        ({"failover": {"policy": "Always", "fence": False}}, Phase.RUNNING, 2),
    ],
    ids=["no restarts", "backoffLimit", "disruptionLimit", "Always"],
)
def test_a_job_that_was_running_restarts_only_if_it_allows_that(world, spec, phase, programs):
    submit(world, **spec)
    create_again(world, lose_the_hub(world))
    world.wait(60)
    assert (job(world).status.phase, len(world.programs)) == (phase, programs)
    assert [bool(each.outcome) for each in world.programs] == [True, False][:programs]
    assert len([*charges(job(world))]) == programs - 1


def test_a_fenced_job_waits_out_the_lease_of_pods_that_it_cannot_see(world):
    submit(world, failover={"policy": "Always", "fence": True, "lostAfterSeconds": 30})
    old = job(world).status.attempt
    exported = lose_the_hub(world)
    world.set_reachable(old.cluster, False)
    create_again(world, exported)
    world.wait(old.fence.lease_seconds + old.fence.grace_seconds)
    assert len(world.programs) == 1
    world.wait(60)
    assert (job(world).status.phase, job(world).status.attempt.number) == (Phase.RUNNING, 2)


def test_a_suspended_job_goes_on_when_it_is_resumed(world):
    submit(world)
    world.hub.patch(JOBS, "train", {"spec": {"suspend": True}})
    world.wait(60)
    create_again(world, delete(world))
    assert job(world).status.phase is Phase.SUSPENDED
    world.hub.patch(JOBS, "train", {"spec": {"suspend": False}})
    world.wait(10)
    assert (job(world).status.phase, job(world).status.attempt.number) == (Phase.RUNNING, 2)


def test_a_schedule_does_not_repeat_its_times(world):
    submit(world, schedule="*/5 * * * *")
    world.wait(11 * 60)
    names = {each["metadata"]["name"] for each in world.hub.list(JOBS)}
    assert len(names) >= 3
    create_again(world, delete(world))
    assert {each["metadata"]["name"] for each in world.hub.list(JOBS)} == names
    world.wait(5 * 60)
    assert len(world.hub.list(JOBS)) == len(names) + 1


def test_no_pod_is_created_before_the_record(world):
    def is_recorded(old, new):
        assert job(world).status.attempt.uid in job(world).record

    for cluster in world.clusters.values():
        world.after_each_change(cluster.api, "pods", is_recorded)
    submit(world)
    assert world.programs


def test_a_job_without_room_for_its_record_still_gives_its_quota_back(world):
    def refuse_record(old, new):
        if dig(new, "metadata", "annotations", RECORD_ANNOTATION):
            raise Refused("metadata.annotations: Too long")

    world.hub.webhooks[JOBS] = refuse_record
    submit(world)
    finish(world)
    assert (job(world).status.phase, world.hub.list("workloads")) == (Phase.SUCCEEDED, [])


def test_an_ended_job_without_a_record_gets_one(world):
    submit(world)
    finish(world)
    record = job(world).record
    world.hub.patch(JOBS, "train", {"metadata": {"annotations": None}})
    world.wait(5)
    assert job(world).record == record


@pytest.mark.parametrize("more", [None, {"phase": "Running"}, {"restarts": -1}, {"startTime": "2030-01-01T00:00:00"}])
def test_a_record_that_cannot_be_read_runs_nothing(world, more):
    submit(world, {RECORD_ANNOTATION: json.dumps({"job": f"{NAMESPACE}/train"} | more) if more else "{"})
    assert (job(world).status.phase, world.programs) == (Phase.FAILED, [])
    assert RECORD_ANNOTATION in job(world).status.message
