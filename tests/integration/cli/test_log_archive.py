"""The log archive in a real S3 server, read through the hub. The pods' output is simulated."""

import asyncio
import signal

import pytest

from fournos import client
from fournos.sandbox import s3
from fournos.sandbox.control_plane import logs_api
from fournos.sandbox.control_plane.link import Link
from fournos.sandbox.pod_script import LINES_PER_SECOND
from hearth.kube.errors import NotFound
from hearth.kube.resources import API_SERVICES
from tests.builders import run, template
from tests.integration.hub import FAST, WORKLOAD
from tests.integration.world import eventually


@pytest.fixture
async def link(sandbox):
    server = await s3.start(sandbox)
    link = Link(server.port)
    link.settings = server.daemon_settings(link.port)
    yield link
    await link.close()
    sandbox.processes.pop("s3").kill()


@pytest.fixture
def settings(link):
    # The hub keeps no ends, so what is read of a pod that has gone is the archive's.
    return FAST | link.settings | {"FOURNOS_LOGS_SAMPLE_SEC": "0.3", "FOURNOS_LOGS_KEPT_KIB": "0"}


@pytest.fixture
async def served(fleet):
    await eventually(await logs_api.register(fleet.sandbox.hub, fleet.daemon.logs_port))
    yield fleet
    await fleet.hub.delete(API_SERVICES, logs_api.API_SERVICE)


async def test_whole_logs_outlive_their_pods_a_killed_daemon_and_an_outage(served, link, cli):
    world, pod = served, template("forever")
    pod["metadata"]["annotations"][LINES_PER_SECOND] = "200"
    await world.submit("train", cluster="east", run=run(pod, 1, pod, backoffLimit=1))
    first = (await world.job("train", "Running", workers={"ready": 1, "desired": 1}))["attempt"]["uid"]
    path = logs_api.SERVED.path(WORKLOAD, "train", "log")
    [worker] = await world.pods("east", "train", 1, "worker")
    query = {"attempt": first, "archived": "true", "pod": worker["metadata"]["name"], "container": "main"}

    async def archived(**other):
        try:
            return len([line async for line in world.hub.lines(path, query | other)])
        except NotFound:
            return None

    await eventually(archived, lambda lines: lines and lines > 250)
    assert await archived(pod="another-pod") is await archived(container="../main") is None
    await world.daemon.restart(how=signal.SIGKILL)
    await eventually(await logs_api.register(world.sandbox.hub, world.daemon.logs_port))
    before = await archived()
    await eventually(archived, lambda lines: lines > before + 100)

    link.refuse()
    await eventually(lambda: world.daemon.metric("fournos_log_archive_errors_total"))
    during = await cli("logs", "train", "--tail", 1)
    assert ("step" in during.stdout, "the log archive is unavailable" in during.stderr) == (True, True)
    await world.finish("east", "train", exit_code=1)
    await world.job("train", "Running", attempt=lambda attempt: attempt["number"] == 2)
    link.heal()
    await cli("stop", "train")
    await world.job("train", "Stopped")
    await world.pods("east", "train", 0)

    whole = await eventually(lambda: cli("logs", "train", "--attempt", 1, "--all"), lambda seen: not seen.stderr)
    for member, code in (("[launcher]", 1), ("[worker-0]", 143)):
        greeting, *steps, last = [line for line in whole.stdout.splitlines() if line.startswith(member)]
        assert ("has started" in greeting, last.endswith(f"exit code {code}")) == (True, True)
        assert [int(line.split()[-1]) for line in steps] == list(range(1, len(steps) + 1))
    assert await world.daemon.metric("fournos_log_archive_gaps_total") == 0

    end = (await cli("logs", "train", "--attempt", 1, "--tail", 3, "--timestamps")).stdout.splitlines()
    since = end[0].split()[0]
    assert (await cli("logs", "train", "--attempt", 1, "--since", since, "--timestamps")).stdout.splitlines() == end
    assert "a duration such as" in (await cli("logs", "train", "--since", "soon", code=2)).stderr

    def from_python():
        with client.Client(world.sandbox.hub.kubeconfig) as fournos:
            return list(fournos.logs("train", attempt=1, since=since, timestamps=True))

    assert (len(end), await asyncio.to_thread(from_python)) == (3, end)
    assert link.settings["AWS_SECRET_ACCESS_KEY"] not in world.daemon.log
