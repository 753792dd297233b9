"""Running jobs again, and finding volume claims, with a member's hub kubeconfig alone. Nodes are simulated."""

import asyncio
from functools import partial

import pytest
import yaml

from fournos import client
from fournos.sandbox.control_plane import logs_api
from hearth.kube.errors import Refused
from hearth.kube.resources import API_SERVICES
from tests import kinds as r
from tests.builders import gpus, job_spec, run
from tests.integration.cli.test_cli import viewer_kubeconfig
from tests.integration.cli.test_logs import as_member, printing
from tests.integration.hub import WORKLOAD
from tests.integration.world import eventually, purge


def manifest(name, output, exit_code, seconds=0, gpu_count=1, **spec):
    pod = printing(output, seconds=seconds, exit_code=exit_code)
    spec = job_spec(hardware=gpus(gpu_count), run=run(pod), **spec)
    return yaml.safe_dump(
        {"apiVersion": "fournos.dev/v1", "kind": "FournosJob", "metadata": {"name": name}, "spec": spec}
    )


@pytest.fixture
async def served(teams, world):
    await eventually(await logs_api.register(world.sandbox.hub, world.daemon.logs_port))
    yield
    await world.hub.delete(API_SERVICES, logs_api.API_SERVICE)


def as_user(cli, kubeconfig):
    return lambda words, stdin=None, code=0: as_member(cli, kubeconfig)(*words.split(), stdin=stdin, code=code)


@pytest.mark.slow
async def test_a_member_runs_jobs_again(fleet, teams, served, cli, tmp_path):
    vision = teams["vision"]
    fournos, stranger = as_user(cli, vision.kubeconfig), as_user(cli, teams["speech"].kubeconfig)
    viewer = as_user(cli, await viewer_kubeconfig(fleet, tmp_path / "viewer"))
    await fleet.submit("theirs", shutdown="Stop")
    await fournos("submit - --sweep A=1,2 --wait", manifest("lr", "old code", 1), code=3)
    await vision.submit("stopped", shutdown="Stop", hardware=gpus(1))
    await vision.job("stopped", "Stopped")
    assert sorted((await fournos("jobs --phase failed -o name")).stdout.split()) == ["lr-a-1", "lr-a-2"]

    assert "forbidden" in (await stranger("retry lr-a-1 -n vision", code=1)).stderr
    assert "forbidden" in (await viewer(f"retry theirs -n {WORKLOAD}", code=1)).stderr
    with pytest.raises(Refused, match="cannot change"):
        await vision.client.patch(r.JOBS, "lr-a-1", "vision", {"spec": {"hardware": gpus(2)}})

    # Until the daemon answers, the status still holds the earlier end.
    await fleet.daemon.stop()
    assert "2 jobs retried" in (await fournos("retry --sweep lr --failed")).stderr
    assert "has not ended" in (await fournos("retry lr-a-1", code=1)).stderr
    assert (await fournos("jobs --phase failed -o name")).stdout == ""
    await fournos("wait --sweep lr --timeout 1s", code=4)
    await fleet.daemon.start(fleet.daemon.env)
    assert "2 jobs: 2 Failed" in (await fournos("wait --sweep lr", code=3)).stderr
    status = await vision.job("lr-a-1", "Failed", observedRetry=1)
    assert (status["attempt"]["number"], status["retries"][0]["phase"]) == (2, "Failed")
    await eventually(await logs_api.register(fleet.sandbox.hub, fleet.daemon.logs_port))
    assert "old code" in (await fournos("logs lr-a-1 --attempt 1")).stdout

    assert "--replace" in (await fournos("submit - --sweep A=1,2", manifest("lr", "new code", 0), code=1)).stderr
    await fournos("submit - --sweep A=2,3 --replace --wait", manifest("lr", "new code", 0))
    assert (await fournos("jobs --phase succeeded -o name")).stdout.split() == ["lr-a-2", "lr-a-3"]
    await changed_code_under_the_same_name(fournos, stranger, vision)
    await claims(fleet, teams, fournos, stranger, viewer)

    with client.Client(vision.kubeconfig) as hub:
        call = asyncio.to_thread
        assert (await call(hub.retry, "stopped")).phase == "Pending"
        await vision.job("stopped", "Running")
        await call(hub.suspend, "stopped")
        await vision.job("stopped", "Suspended")
        assert [job.name for job in await call(partial(hub.jobs, phase="suspended"))] == ["stopped"]
        await call(hub.resume, "stopped")
        await vision.job("stopped", "Running")
        await call(hub.delete, "stopped", 30)
        with pytest.raises(client.NotFound):
            await call(hub.retry, "stopped")


async def changed_code_under_the_same_name(fournos, stranger, vision):
    endless = manifest("train", "old code", None, seconds="forever")
    await fournos("submit -", endless)
    await vision.job("train", "Running")
    assert "--replace" in (await fournos("launch --name train --image new", code=1)).stderr
    # None of these stops it.
    await stranger("launch --name train --image new --replace -n vision", code=1)
    assert "h10" in (await fournos("launch --name train --image new --gpus h10:1 --replace", code=1)).stderr
    assert "has not ended" in (await fournos("launch --name train --image new --owner b --replace", code=1)).stderr
    await fournos("submit - --replace --no-check", manifest("train", "new code", 0, misspelt=1), code=1)
    assert "job train is valid" in (await fournos("launch --name train --image new --replace --dry-run")).stdout
    before = await vision.client.get(r.JOBS, "train", "vision")
    assert before["metadata"]["generation"] == 1

    said = await fournos("submit - --replace --wait", manifest("train", "new code", 0, gpu_count=2))
    assert "job train replaced" in said.stdout
    status = await vision.job("train", "Succeeded")
    assert (status["attempt"]["number"], status["attempt"]["gpus"]["gpuCount"]) == (2, 2)
    assert "old code" in (await fournos("logs train --attempt 1")).stdout
    assert "new code" in (await fournos("logs train")).stdout
    await fournos("launch --name train --image new --nodes 2 --replace")
    await vision.job("train", "Running", observedRetry=2)
    await fournos("launch --name train --image new --replace")
    await vision.job("train", "Running", observedRetry=3)
    assert "worker-0" in (await fournos("logs train --attempt 3 --worker 0")).stdout
    await fournos("stop train")


async def claims(fleet, teams, fournos, stranger, viewer):
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    west = fleet.server("west").client
    try:
        for team, name in (("vision", "datasets"), ("speech", "voices")):
            metadata = {"name": name, "namespace": teams[team].target_namespace}
            await west.create(r.VOLUME_CLAIMS, {"metadata": metadata, "spec": spec})
        listed = await fournos("volumes")
        assert (listed.stdout.splitlines()[1].split()[:3], listed.stderr) == (["datasets", "west", "Pending"], "")
        assert "voices" not in listed.stdout
        assert (await stranger("volumes -o name")).stdout.split() == ["voices"]
        for other in (stranger, viewer):
            assert "does not allow" in (await other("volumes -n vision", code=1)).stderr

        await fournos("launch --name data --image new --gpus h100:1 --volume voices:/data --no-check")
        await teams["vision"].job("data", "Pending", says="on cluster west lacks PersistentVolumeClaim voices")
        await fournos("launch --name data --image new --gpus h100:1 --volume datasets:/data --replace")
        await teams["vision"].job("data", attempt=lambda attempt: attempt and attempt["cluster"] == "west")
        await fournos("stop data")
    finally:
        for member in teams.values():
            await purge(west, r.VOLUME_CLAIMS, member.target_namespace)
