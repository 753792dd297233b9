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
from tests.integration.world import eventually


def manifest(name, output, exit_code, gpu_count=1, **spec):
    pod = printing(output, seconds=0, exit_code=exit_code)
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
