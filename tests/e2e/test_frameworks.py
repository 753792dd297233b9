"""The examples, run for real: containers, cluster DNS, ssh and each framework's own launcher."""

import json
import re

import pytest

from tests.e2e import images
from tests.e2e.jobs import FOURNOS, container, example
from tests.e2e.node import PAUSE_IMAGE

# By name: the example, and the Debian release that has this version.
MPIS = {
    "intelmpi": ("intelmpi", "trixie"),
    "openmpi4": ("openmpi", "bookworm", "v4"),
    "openmpi5": ("openmpi", "trixie"),
    "mpich": ("mpich", "trixie"),
}


def ranks(output):
    """Each line of an allreduce, as (rank, size, pod, sum)."""
    lines = re.findall(r"rank (\d+) of (\d+) on \S*?-(launcher|worker-\d+)\S*: sum (\d+)", output)
    return sorted((int(rank), int(size), pod, int(total)) for rank, size, pod, total in lines)


def two_ranks_on(*pods):
    size = 2 * len(pods)
    return [(rank, size, pods[rank // 2], sum(range(1, size + 1))) for rank in range(size)]


@pytest.fixture(scope="module", params=MPIS)
def mpi(request, cluster):
    """Makes this MPI's example."""
    name, suite, *tag = MPIS[request.param]
    cluster.load(images.example(name, suite, *tag))
    image = f"fournos-example-{name}:{tag[0]}" if tag else None
    return lambda **run: example(name, image, **run)


@pytest.fixture(scope="module")
def torch_image(cluster):
    cluster.load(images.example("torch", "bookworm", conda=["pytorch-cpu 2.13.*", "python 3.12.*"]))


def test_mpi_waits_for_its_workers(jobs, mpi):
    assert ranks(jobs.output(mpi())) == two_ranks_on("worker-0", "worker-1")


@pytest.mark.parametrize("policy", ["AtStartup", "WaitForWorkersReady"])
def test_the_mpi_launcher_works_too(jobs, mpi, policy):
    job = mpi(runLauncherAsWorker=True, launcherCreationPolicy=policy)
    job["spec"]["hardware"]["gpuCount"] = 6
    assert ranks(jobs.output(job)) == two_ranks_on("launcher", "worker-0", "worker-1")


def test_mpi_finds_workers_that_start_late_on_another_port(jobs, mpi):
    job = mpi(launcherCreationPolicy="AtStartup")
    slow = {"name": "slow", "image": PAUSE_IMAGE, "imagePullPolicy": "Never", "command": ["sleep", "5"]}
    job["spec"]["run"]["workers"]["template"]["spec"]["initContainers"] = [slow]
    container(job, "workers")["ports"] = [{"name": "ssh", "containerPort": 2222}]
    assert ranks(jobs.output(job)) == two_ranks_on("worker-0", "worker-1")


def test_torchrun(jobs, torch_image):
    # The launcher prints its own two ranks; their sum has the worker's in it.
    assert ranks(jobs.output(example("torch"))) == two_ranks_on("launcher", "worker-0")[:2]


def test_a_pytorchjob_runs_as_it_is(jobs, torch_image):
    main = container(example("torch"), "launcher") | {"name": "pytorch", "command": ["python", "/opt/allreduce.py"]}
    role = {
        "replicas": 1,
        "template": {"spec": {"containers": [main | {"resources": {"limits": {"nvidia.com/gpu": 1}}}]}},
    }
    manifest = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "own"}}
    manifest["spec"] = {"pytorchReplicaSpecs": {"Master": role, "Worker": role}}
    jobs.cluster.run(*FOURNOS, "submit", "-", "--gpu-type=h100", "--wait", "--timeout=3m", stdin=json.dumps(manifest))
    assert ranks(jobs.fournos("logs", "own")) == [(0, 2, "launcher", 3)]


def test_the_barrier_holds_node_0_for_the_slowest_worker(jobs):
    def times(log):
        return {event: float(when) for event, when in map(str.split, log.splitlines())}

    name = jobs.submit(example("plain-barrier", PAUSE_IMAGE))
    jobs.reaches(name, "Running")
    pods = jobs.pods(name)
    slowest = times(jobs.log(pods["worker-1"], "--follow"))
    jobs.reaches(name, "Succeeded")
    launcher = times(jobs.log(pods["launcher"]))
    assert launcher["arrived"] < slowest["arrived"] < launcher["passed"]
