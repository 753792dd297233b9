"""A team's member submits other projects' manifests and sweeps, with the hub's credentials and nothing else."""

import asyncio
import json

import pytest

from fournos.client import Client, NotFound
from fournos.convert.source import manifest
from tests import kinds as r
from tests.builders import gpus, job_spec, run, template
from tests.integration.world import eventually


@pytest.fixture
def team_values():
    return [{"name": "vision", "namespace": "vision"}]


def role(replicas, seconds, gpu_count):
    limits = {"limits": {"nvidia.com/gpu": gpu_count}}
    pod = template(seconds, containers=[{"name": "pytorch", "image": "busybox", "resources": limits}])
    return {"replicas": replicas, "template": pod}


def foreign(version, kind, name, **spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "kubeflow"}, "spec": spec}


@pytest.mark.slow
async def test_a_members_day(teams, cli):
    member = teams["vision"]
    own = {"KUBECONFIG": str(member.kubeconfig), "HEARTH_NAMESPACE": None, "FOURNOS_SECRETS_NAMESPACE": None}

    async def fournos(command, *documents, code=0, **env):
        stdin = "\n---\n".join(map(json.dumps, documents))
        return await cli(*command.split(), stdin=stdin, code=code, **own | env)

    async def names(flags=""):
        return (await fournos(f"jobs -o name {flags}")).stdout.split()

    await their_own_manifests(fournos, names, member)
    await a_sweep(fournos, names, member)
    launched = await fournos("launch --image busybox --gpus h100:2 --nodes 2 -o name -- python train.py --lr 1")
    await member.job(name := launched.stdout.strip(), "Running")
    await fournos(f"wait {name} --timeout 1s", code=4)
    assert "no FournosJob absent" in (await fournos(f"delete absent {name}", code=1)).stderr
    assert await names() == []


async def their_own_manifests(fournos, names, member):
    torch_roles = {"Master": role(1, 1, 2), "Worker": role(1, 1, 2)}
    mpi_roles = {"Launcher": role(1, 1, 0), "Worker": role(2, "forever", 1)}
    indexed = {"completions": 2, "parallelism": 1, "completionMode": "Indexed", "template": role(1, 0, 1)["template"]}
    submitted = await fournos(
        "submit - --gpu-type h100 --wait --timeout 90s",
        foreign("kubeflow.org/v1", "PyTorchJob", "torch", pytorchReplicaSpecs=torch_roles),
        foreign("kubeflow.org/v2beta1", "MPIJob", "mpi", mpiReplicaSpecs=mpi_roles),
        foreign("batch/v1", "Job", "shards", **indexed),
    )
    assert "document 1: metadata.namespace is left out" in submitted.stderr
    assert "4 jobs: 4 Succeeded" in submitted.stderr
    assert await names("--sweep shards") == ["shards-0", "shards-1"]
    for words, offered in {"fournos wait t": ["torch"], "fournos stop --sweep s": ["shards"]}.items():
        shell = {"_FOURNOS_COMPLETE": "complete_bash", "_ROOT_COMPLETE": "complete_bash", "COMP_WORDS": words}
        assert (await fournos("", COMP_CWORD=str(words.count(" ")), **shell)).stdout.split() == offered
    await fournos("wait torch mpi")
    await a_sweep_with_a_missing_job(fournos, member, foreign("batch/v1", "Job", "shards", **indexed))
    await fournos("delete torch mpi shards-0 shards-1")


async def a_sweep_with_a_missing_job(fournos, member, shards):
    def wait_sweep():
        with Client(member.kubeconfig, namespace=member.namespace) as client:
            return [job.phase for job in client.wait_sweep("shards", timeout=60)]

    await fournos("delete shards-0")
    assert "missing 1 of its 2 jobs" in (await fournos("wait --sweep shards", code=3)).stderr
    with pytest.raises(NotFound, match="missing 1 of its 2 jobs"):
        await asyncio.to_thread(wait_sweep)
    assert "1 job submitted, 1 already there" in (await fournos("submit - --gpu-type h100", shards)).stdout
    assert await asyncio.to_thread(wait_sweep) == ["Succeeded"] * 2


async def a_sweep(fournos, names, member):
    async def phases():
        jobs = await member.client.list(r.JOBS, member.namespace)
        return sorted(job.get("status", {}).get("phase", "") for job in jobs)

    def file(**spec):
        return manifest({"name": "train"}, job_spec(**{"hardware": gpus(1), "run": run()} | spec))

    assert "no job is made" in (await fournos("submit - --sweep A=1,2", file(hardware=gpus(1, "h10")), code=1)).stderr
    assert "2 jobs to submit" in (await fournos("submit - --sweep A=1,2 --dry-run", file())).stdout
    assert await names() == []

    await fournos("submit - --sweep LR=1e-3,1e-4 --max-running 1", file())
    more = await fournos("submit - --sweep LR=1e-3,1e-4,1e-5,1e-6", file())
    assert "sweep train: 2 jobs submitted, 2 already there" in more.stdout
    await member.job("train-lr-1e-6", "Pending", "at most 1")
    await eventually(phases, lambda seen: seen == ["Pending"] * 3 + ["Running"])
    assert len(await member.client.list(r.WORKLOADS, member.namespace)) == 1
    assert "another manifest" in (await fournos("submit - --sweep LR=1,1e-3", file(owner="b"), code=1)).stderr
    await fournos("submit - --sweep LR=1e-3 --max-running 2", file())
    await eventually(phases, lambda seen: seen == ["Pending"] * 2 + ["Running"] * 2)

    assert "it has: train" in (await fournos("stop --sweep trian", code=1)).stderr
    await fournos("stop --sweep train")
    assert "4 jobs: 4 Stopped" in (await fournos("wait --sweep train", code=3)).stderr
    assert sum("attempt" in job["status"] for job in await member.client.list(r.JOBS, member.namespace)) == 2
    await fournos("delete train-lr-1e-5 train-lr-1e-6")
    assert "missing 2 of its 4 jobs" in (await fournos("wait --sweep train", code=3)).stderr
    await fournos("delete --sweep train")
