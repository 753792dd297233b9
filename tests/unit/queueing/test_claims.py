"""A job asks only for clusters that have its volume claims, under the real job controller in a simulated fleet."""

from contextlib import closing

import pytest

from fournos.core.workload import Workload
from tests.builders import job_spec, run, template
from tests.unit.failover.test_fence_over_time import Fleet
from tests.unit.snapshots import cases

DATA = template(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])


@pytest.fixture
def world():
    with closing(Fleet()) as world:
        yield world


def add_claim(world, cluster):
    world.clusters[cluster].api.create("persistentvolumeclaims", {"metadata": {"name": "data"}})


def reservations(world):
    return {Workload.of(obj).flavor for plural, _, obj in world.hub.changes if plural == "workloads"} - {""}


@pytest.mark.parametrize("pin", cases(unpinned=None, pinned_to_the_other="east"))
def test_no_quota_is_ever_reserved_where_the_claim_is_missing(world, pin):
    add_claim(world, "west")
    world.submit(job_spec(cluster=pin, run=run(DATA)))
    world.wait(60)
    assert (world.job.status.phase, reservations(world)) == ("Running", {"west"})


@pytest.mark.parametrize("pin", cases(unpinned=None, pinned="east"))
def test_a_job_says_what_it_waits_for_and_starts_once_that_exists(world, pin):
    world.submit(job_spec(cluster=pin, run=run(DATA)))
    world.wait(20)
    assert "on cluster east lacks PersistentVolumeClaim data" in world.job.status.message
    assert (reservations(world), world.job.status.redirect_count) == (set(), 0)
    add_claim(world, "east")
    world.wait(30)
    assert (world.job.status.phase, reservations(world)) == ("Running", {"east"})


def test_a_cluster_that_does_not_tell_is_tried(world):
    world.clusters["east"].api.forbidden.add("persistentvolumeclaims")
    world.submit(job_spec(run=run(DATA)))
    world.wait(20)
    assert reservations(world) == {"east"}
