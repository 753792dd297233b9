"""The job that comes right after a crash, on the real job controller in a simulated fleet."""

import pytest

from fournos.api import Job
from fournos.core.pods.shapes import REQUIRED
from tests.builders import job_spec
from tests.unit.simulation.hub import NAMESPACE
from tests.unit.simulation.world import World

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
NOT_N1 = {"key": "metadata.name", "operator": "NotIn", "values": ["n1"]}


@pytest.fixture
def world():
    fleet = World(0.005)
    hardware = {"gpus": [{"shortName": "h100", "count": 16, "peak": 16, "nodeCount": 2, "perNode": 8}]}
    fleet.hub.patch("fournosclusters", "east", {"status": {"hardware": hardware}})
    yield fleet
    fleet.close()


def submit(world, name, seconds=5):
    job = {"metadata": {"name": name, "namespace": NAMESPACE}, "spec": job_spec(cluster="east", exclusive=False)}
    world.hub.create("fournosjobs", job)
    world.wait(seconds)
    return Job.of(world.hub.get("fournosjobs", name)).status


def crash_on_n1(world, line, log_delay=0):
    east = world.clusters["east"]
    [program] = [each for each in east.running if each.node == "n1"]
    east.api.log_delays[program.pod] = log_delay
    east.print(program, line)
    east.exit(program, 1)


def node_affinity(world, job):
    [pod] = [each for each in world.clusters["east"].api.list("pods") if each["metadata"]["name"].startswith(job)]
    return pod["spec"].get("affinity", {}).get("nodeAffinity", {})


@pytest.mark.parametrize(("line", "is_barred"), [(ECC, True), ("KeyError: 'label'", False)])
def test_it_keeps_off_a_node_with_two_hardware_faults_before_hearth_has_stored_that(world, line, is_barred):
    for name in ("first", "second"):
        submit(world, name)
        crash_on_n1(world, line)
        world.wait(5)
    submit(world, "third")
    assert "suspectNodes" not in world.hub.get("fournosclusters", "east")["status"]
    assert (str(NOT_N1) in str(node_affinity(world, "third").get(REQUIRED))) is is_barred


def test_it_prefers_another_node_while_a_crash_awaits_its_verdict(world):
    submit(world, "first")
    crash_on_n1(world, ECC, log_delay=2)
    submit(world, "second", seconds=1)
    affinity = node_affinity(world, "second")
    assert str(NOT_N1) in str(affinity) and REQUIRED not in affinity


def test_it_gets_the_gpus_of_a_crashed_pod_only_after_the_verdict(world):
    for name in ("first", "second"):
        submit(world, name)
    crash_on_n1(world, "KeyError: 'label'", log_delay=2)
    assert submit(world, "third", seconds=1).attempt is None
    world.wait(10)
    assert [each.node for each in world.clusters["east"].running if each.pod.startswith("third")] == ["n1"]
