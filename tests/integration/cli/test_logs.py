"""Logs through the hub's real aggregation layer, with members' credentials. The pods' output is simulated."""

import asyncio
import base64
import json
import ssl
import sys
from contextlib import AsyncExitStack, aclosing

import httpx
import pytest
import yaml

from fournos import client
from fournos.apiserver.server import MOST_STREAMS_PER_USER
from fournos.sandbox.control_plane import logs_api
from fournos.sandbox.control_plane.server import PROXY_NAME
from fournos.sandbox.pod_script import OUTPUT, RUN_SECONDS
from fournos.sandbox.ports import LOOPBACK
from fournos.sdk import logs
from fournos.sdk.connection import connect
from fournos.sdk.options import HubOptions
from hearth.kube.errors import Forbidden, NotFound, Throttled
from hearth.kube.resources import API_SERVICES
from tests import kinds as r
from tests.builders import gpus, job_spec, run, template
from tests.integration.hub import IMPATIENT, Daemon, install_chart, tool
from tests.integration.world import eventually

SETTINGS = IMPATIENT | {"FOURNOS_LOGS_SAMPLE_SEC": "0.5"}


@pytest.fixture
def settings():
    return SETTINGS


@pytest.fixture
def team_values():
    members = [
        {"kind": "ServiceAccount", "name": "member", "namespace": "vision"},
        {"kind": "User", "name": "certified"},
    ]
    return [{"name": "vision", "namespace": "vision", "members": members}, {"name": "speech", "namespace": "speech"}]


@pytest.fixture
async def vision(teams, world):
    await eventually(await logs_api.register(world.sandbox.hub, world.daemon.logs_port))
    yield teams["vision"]
    await world.hub.delete(API_SERVICES, logs_api.API_SERVICE)


async def ends_are_kept(world, job, attempts):
    await eventually(
        lambda: world.hub.list(r.CONFIG_MAPS, "vision", labels=f"fournos.dev/job-name={job}"),
        lambda kept: kept and [int(key[:6]) for key in kept[0]["binaryData"]] == attempts,
    )


def printing(text, **script):
    pod = template(**script)
    pod["metadata"]["annotations"][OUTPUT] = text
    return pod


def as_member(cli, kubeconfig):
    async def invoke(*args, **more):
        return await cli(*args, KUBECONFIG=str(kubeconfig), HEARTH_NAMESPACE="", FOURNOS_SECRETS_NAMESPACE="", **more)

    return invoke


def other_kubeconfigs(member, ca, folder):
    """The same rights by a client certificate, and by a plugin."""
    config = yaml.safe_load(member.kubeconfig.read_text())
    issued, version = ca.issue_cert("certified", common_name="certified"), "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": config["users"][0]["user"]}
    users = {
        "certificate": {
            "client-certificate-data": base64.b64encode(issued.cert_chain_pems[0].bytes()).decode(),
            "client-key-data": base64.b64encode(issued.private_key_pem.bytes()).decode(),
        },
        "plugin": {
            "exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({json.dumps(answer)!r})"]}
        },
    }
    for name, user in users.items():
        config["users"][0]["user"] = user
        (folder / name).write_text(yaml.safe_dump(config))
    return [folder / name for name in users]


async def straight_to_the_daemon(url, user, certificate=None):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        certificate.configure_cert(context)
    async with httpx.AsyncClient(verify=context, trust_env=False) as http:
        return (await http.get(url, headers={"X-Remote-User": user})).status_code


# This process carries the links, the simulated kubelets and a hundred readers, and may be too busy for a quick probe.
@pytest.mark.parametrize("settings", [SETTINGS | {"HEARTH_PROBE_TIMEOUT_SEC": "20"}], ids=["patient probes"])
async def test_the_hubs_rbac_decides_who_reads(vision, teams, world, cli, tmp_path):
    fournos, sandbox = as_member(cli, vision.kubeconfig), world.sandbox
    said = "[bold] ms_per_token=12.3 \x1b[31mred"
    await vision.submit(
        "train", cluster="east", hardware=gpus(6), run=run(printing(said, seconds="forever"), workers=2)
    )
    await teams["speech"].submit("other", cluster="east", hardware=gpus(1))
    attempt = (await vision.job("train", "Running", workers={"ready": 2, "desired": 2}))["attempt"]["uid"]
    await teams["speech"].job("other", "Running")

    for kubeconfig in (vision.kubeconfig, *other_kubeconfigs(vision, sandbox.ca, tmp_path)):
        assert "[bold] ms_per_token=12.3 red\n" in (await as_member(cli, kubeconfig)("logs", "train")).stdout
    assert "-worker-1 has started" in (await fournos("logs", "train", "--worker", 1)).stdout
    merged = (await fournos("logs", "train", "--all")).stdout.splitlines()
    assert {line.split()[0] for line in merged} == {"[launcher]", "[worker-0]", "[worker-1]"}
    assert len((await fournos("logs", "train", "--tail", 1)).stdout.splitlines()) == 1
    assert "-worker-0  Running" in (await fournos("describe", "train")).stdout
    await tool("kubectl", sandbox.hub, "api-resources")

    job = logs_api.SERVED.path("vision", "train")
    [foreign] = await teams["speech"].pods("east", "other", 1)
    with pytest.raises(Forbidden):
        await teams["speech"].client.request("GET", f"{job}/pods", query={"attempt": attempt})
    with pytest.raises(NotFound):
        await vision.client.request("GET", f"{job}/log", query={"attempt": attempt, "pod": foreign["metadata"]["name"]})
    shown = (await vision.client.request("GET", f"{job}/pods", query={"attempt": attempt}))["items"]
    assert [pod["spec"]["containers"] for pod in shown] == [[{"name": "main"}]] * 3

    url, proxy_ca = f"https://{LOOPBACK}:{world.daemon.logs_port}{job}/pods?attempt={attempt}", sandbox.hub.proxy_ca
    for certificate in (None, sandbox.ca.issue_cert(PROXY_NAME, common_name=PROXY_NAME)):
        with pytest.raises((httpx.TransportError, ssl.SSLError)):
            await straight_to_the_daemon(url, "certified", certificate)
    assert await straight_to_the_daemon(url, "certified", proxy_ca.issue_cert("other", common_name="other")) == 401
    proxy = proxy_ca.issue_cert(PROXY_NAME, common_name=PROXY_NAME)
    assert [await straight_to_the_daemon(url, user, proxy) for user in ("nobody", "certified")] == [403, 200]

    launcher = next(pod["metadata"]["name"] for pod in shown if pod["metadata"]["name"].endswith("launcher"))
    follow = {"attempt": attempt, "pod": launcher, "follow": "true"}
    async with AsyncExitStack() as stalled:
        for _ in range(MOST_STREAMS_PER_USER - 1):
            await stalled.enter_async_context(vision.client.stream(f"{job}/log", follow))
        async with connect(HubOptions(kubeconfig=vision.kubeconfig), print) as hub:
            await stalled.enter_async_context(hub.client.stream(f"{job}/log", follow))
            with pytest.raises(Throttled):
                await stalled.enter_async_context(hub.client.stream(f"{job}/log", follow))
            assert "has started" in (await as_member(cli, teams["speech"].kubeconfig)("logs", "other")).stdout

    assert ["ok", "logs"] in [line.split()[:2] for line in (await cli("doctor")).stdout.splitlines()]
    await world.daemon.stop()
    assert "the daemon is down" in (await fournos("logs", "train", code=1)).stderr


@pytest.mark.slow
async def test_a_follower_moves_with_its_job_and_the_ends_are_kept(vision, world, cli):
    fournos, seen = as_member(cli, vision.kubeconfig), []
    failover = {"policy": "Always", "lostAfterSeconds": 0, "fence": False}
    await vision.submit("train", cluster="east", suspend=True, failover=failover, run=run(backoffLimit=1))

    async def until(text):
        """Read on to a line with this text."""
        async for line in lines:
            seen.append(line)
            if text in line.text:
                return
        raise AssertionError(seen)

    async with (
        connect(HubOptions(kubeconfig=vision.kubeconfig), print) as hub,
        aclosing(logs.read(hub, "train", logs.Choice(follow=True))) as lines,
    ):
        await until("Waiting for train to launch")
        await vision.client.patch(r.JOBS, "train", "vision", {"spec": {"suspend": False}})
        await until("step 1")
        await world.daemon.restart()
        await until("trying again")
        await until("step")
        for _ in range(3):
            await until("step")
        await world.probes("east", 3)  # The new daemon has sampled the log by then.
        await world.cut("east", "silence")
        await until("Attempt 1 on east ended (ClusterLost)")
        steps = [int(line.text.split()[-1]) for line in seen if not line.notice and "step" in line.text]
        assert steps == list(range(1, len(steps) + 1))
        await until("Attempt 2 starts on west")
        await until("has started on west-0")
        await fournos("stop", "train")
        await until("simulated: exit code 143")
        await until("Attempt 2 on west ended (Stopped)")
        assert [line async for line in lines] == []

    await vision.pods("west", "train", 0)
    await ends_are_kept(world, "train", [1, 2])
    stopped, lost = await fournos("logs", "train"), await fournos("logs", "train", "--attempt", 1)
    assert stopped.stdout.endswith("simulated: exit code 143\n")
    assert "has started on east-0\nsimulated: step 1\n" in lost.stdout
    assert ["the end that the hub kept" in each.stderr for each in (stopped, lost)] == [True, True]

    broken = printing("CUDA error", seconds="forever", exit_code=3)
    await vision.submit("flaky", cluster="west", run=run(workers=2, worker=broken, backoffLimit=2))
    for number in (1, 2, 3):
        await vision.job("flaky", attempt=lambda seen, n=number: seen and seen["number"] == n and "startedAt" in seen)
        names = [pod["metadata"]["name"] for pod in await vision.pods("west", "flaky", 3)]
        [worker] = [name for name in names if name.endswith("-worker-0")]
        exit_now = {"metadata": {"annotations": {RUN_SECONDS: "0"}}}
        await world.server("west").client.patch(r.PODS, worker, vision.target_namespace, exit_now)
    await vision.job("flaky", "Failed")
    await ends_are_kept(world, "flaky", [1, 2, 3])
    ends = await fournos("logs", "flaky", "--attempt", 1, "--all")
    assert {"[worker-0] CUDA error", "[worker-1] CUDA error"} < set(ends.stdout.splitlines())
    assert "Of launcher, worker-0, worker-1, these are the ends that the hub kept" in ends.stderr
    assert "its pod is gone" in (await fournos("logs", "flaky", "--attempt", 1, "-c", "absent", code=1)).stderr
    await vision.client.delete(r.JOBS, "flaky", "vision")
    await eventually(lambda: world.hub.list(r.CONFIG_MAPS, "vision"), lambda kept: len(kept) == 1)


def research(kubeconfig):
    """Runs on a thread with an event loop of its own, as a notebook's cell does."""
    quick = {"apiVersion": "fournos.dev/v1", "kind": "FournosJob", "metadata": {"name": "quick"}}
    quick["spec"] = job_spec(hardware=gpus(1), run=run(printing("loss=0.1", seconds=0.5)))
    endless = quick | {"metadata": {"name": "endless"}, "spec": job_spec(hardware=gpus(1))}
    with client.Client(kubeconfig) as fournos:
        assert fournos.submit(yaml.safe_dump(quick)).name == "quick"
        # A simulated kubelet that is late with the exit prints a step first.
        lines = [line for line in fournos.logs("quick", follow=True) if not line.startswith("simulated: step")]
        assert lines[1:] == ["loss=0.1", "simulated: exit code 0"]
        done = fournos.wait("quick", timeout=0)
        assert (done.phase, done.ended, done.attempt.cause) == ("Succeeded", True, "Succeeded")

        fournos.submit(endless)
        assert "has started" in next(fournos.logs("endless", follow=True))
        unfinished = fournos.logs("endless", follow=True)
        next(unfinished)
        for error, call in (
            (client.Timeout, lambda: fournos.wait("endless", timeout=0.1)),
            (client.AlreadyExists, lambda: fournos.submit(quick)),
            (client.Invalid, lambda: fournos.submit(quick | {"spec": {"clutser": "east"}})),
            (client.Invalid, lambda: fournos.submit("absent.yaml")),
            (client.Invalid, lambda: fournos.submit_sweep(quick, {"LR": "1e-3"})),
            (client.NotFound, lambda: fournos.logs("absent")),
            (client.Forbidden, lambda: fournos.submit(quick | {"metadata": {"name": "x", "namespace": "speech"}})),
        ):
            with pytest.raises(error):
                call()
        fournos.stop("endless")
        assert fournos.wait("endless").phase == "Stopped"

        swept = fournos.submit_sweep(quick | {"metadata": {"name": "seeds"}}, {"SEED": range(2)}, max_running=1)
        assert [job.name for job in fournos.jobs(sweep="seeds")] == [job.name for job in swept]
        assert len(fournos.jobs()) == 4
    with pytest.raises(client.Error, match="closed"):
        fournos.get("quick")


async def test_the_python_client_works_inside_an_event_loop(vision):
    async def cell():
        research(vision.kubeconfig)

    await asyncio.to_thread(asyncio.run, cell())


async def test_the_hub_trusts_each_replica_and_no_other_certificate(world):
    async def spec():
        return (await world.hub.get(API_SERVICES, logs_api.API_SERVICE))["spec"]

    async def trust_only(authority):
        bundle = base64.b64encode(authority.cert_pem.bytes()).decode()
        await world.hub.patch(API_SERVICES, logs_api.API_SERVICE, None, {"spec": {"caBundle": bundle}})

    standby = await Daemon.create(world.sandbox, "second-replica")
    try:
        is_served = await logs_api.register(world.sandbox.hub, world.daemon.logs_port)
        await eventually(is_served)
        await standby.start(world.daemon.env)
        both = await eventually(spec, lambda seen: base64.b64decode(seen["caBundle"]).count(b"BEGIN") == 2)
        assert not both.get("insecureSkipTLSVerify")
        await eventually(is_served)
        await world.daemon.stop()
        await eventually(await logs_api.register(world.sandbox.hub, standby.logs_port))

        # Without the right to publish its certificate, the replica is a stranger.
        await install_chart(world.sandbox, "logs.enabled=false")
        await eventually(lambda: trust_only(world.sandbox.ca), lambda _: "cannot publish" in standby.log)
        await eventually(is_served, lambda served: not served)
        await install_chart(world.sandbox)
        await eventually(is_served)
    finally:
        await standby.stop()
        await world.hub.delete(API_SERVICES, logs_api.API_SERVICE)
