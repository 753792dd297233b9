"""`exec` and `port-forward` through the hub's real aggregation layer. The pods are simulated: a port only echoes."""

import asyncio
import os
import socket
from contextlib import AsyncExitStack

import pytest
import yaml

from fournos import client
from fournos.apiserver.api import CHANNELS, SessionKind
from fournos.apiserver.sessions import MOST_SESSIONS_PER_USER
from fournos.sandbox.control_plane import logs_api
from fournos.sandbox.ports import LOOPBACK
from fournos.sdk.connection import connect
from fournos.sdk.options import HubOptions
from fournos.sdk.port_forward import Forwarder, Ports
from hearth.kube.client import Client
from hearth.kube.errors import Conflict, Forbidden, NotFound, Refused, Throttled
from hearth.kube.kubeconfig import from_file
from hearth.kube.resources import API_SERVICES
from hearth.objects import Resource
from tests import kinds as r
from tests.builders import gpus, run
from tests.integration.hub import WORKLOAD, token_for
from tests.integration.teams import ROLE_BINDINGS
from tests.integration.world import eventually

ROLES = Resource("rbac.authorization.k8s.io/v1", "Role", "roles")
CLUSTER_ROLES = Resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles")
CLUSTER_ROLE_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings")
JOB = logs_api.SERVED.path("vision", "train")


@pytest.fixture
async def vision(teams, world):
    await eventually(await logs_api.register(world.sandbox.hub, world.daemon.logs_port))
    yield teams["vision"]
    await world.hub.delete(API_SERVICES, logs_api.API_SERVICE)


async def account(world, name, rules):
    """The kubeconfig of somebody with these rights in the team's namespace, who sees the queues as everyone does."""
    metadata, server = {"name": name, "namespace": "vision"}, world.sandbox.hub
    await world.hub.apply(r.SERVICE_ACCOUNTS, {"metadata": metadata})
    await world.hub.apply(ROLES, {"metadata": metadata, "rules": rules})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
    subjects = [{"kind": "ServiceAccount"} | metadata]
    await world.hub.apply(ROLE_BINDINGS, {"metadata": metadata, "roleRef": role, "subjects": subjects})
    queues = {"roleRef": role | {"kind": "ClusterRole", "name": "fournos-queue-viewer"}, "subjects": subjects}
    await world.hub.apply(CLUSTER_ROLE_BINDINGS, {"metadata": {"name": f"vision-{name}"}} | queues)
    path = world.sandbox.directory / f"{name}.kubeconfig"
    path.write_text(yaml.safe_dump(server.kubeconfig_for(await token_for(server, "vision", name))))
    return path


async def upgrade(caller, kind, query, job=JOB):
    async with caller.websocket(f"{job}/{kind}", {"command": ["true"], "port": 80} | query, CHANNELS):
        pass


async def session_events(world):
    events = await world.hub.list(r.EVENTS, "vision")
    return sorted(each["message"] for each in events if each["reason"] in ("Exec", "PortForward"))


async def test_only_a_submitter_reaches_only_the_jobs_own_containers(vision, teams, world, cli):
    async def refusal(*args, code=1, kubeconfig=vision.kubeconfig):
        unset = {"HEARTH_NAMESPACE": "", "FOURNOS_SECRETS_NAMESPACE": ""}
        return (await cli("-n", "vision", *args, code=code, KUBECONFIG=str(kubeconfig), **unset)).stderr

    shared = {"cluster": "east", "hardware": gpus(1)}
    await vision.submit("train", **shared, failover={"fence": True})
    await vision.submit("other", **shared)
    await vision.submit("pipeline", executionEngine={"forge": {"project": "demo"}}, pipeline="demo")
    attempt = (await vision.job("train", "Running"))["attempt"]["uid"]
    other = (await vision.job("other", "Running"))["attempt"]["uid"]
    [pod], [others_pod] = [await vision.pods("east", name, 1) for name in ("train", "other")]
    own = {"attempt": attempt, "pod": pod["metadata"]["name"]}

    viewer = await account(world, "viewer", (await world.hub.get(ROLES, "fournos-viewer", WORKLOAD))["rules"])
    reader = await account(
        world, "reader", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
    )
    for kubeconfig in (viewer, reader):
        assert "does not allow exec" in await refusal("exec", "train", "true", kubeconfig=kubeconfig)
        assert "does not allow port-forward" in await refusal("port-forward", "train", ":80", kubeconfig=kubeconfig)
    for kind in SessionKind:
        async with Client(from_file(reader)) as reading:
            with pytest.raises(Forbidden, match=f"may not create fournosjobs/{kind}"):
                await upgrade(reading, kind, own)
        with pytest.raises(Forbidden):
            await upgrade(teams["speech"].client, kind, own)
        with pytest.raises(NotFound, match="has no pod"):
            await upgrade(vision.client, kind, own | {"pod": others_pod["metadata"]["name"]})
        with pytest.raises(Conflict):
            await upgrade(vision.client, kind, {"attempt": other, "pod": others_pod["metadata"]["name"]})
        with pytest.raises(Refused, match="is a pipeline"):
            await upgrade(vision.client, kind, own, logs_api.SERVED.path("vision", "pipeline"))
        with pytest.raises(Refused, match="takes a WebSocket"):
            await vision.client.request("GET", f"{JOB}/{kind}", query=own | {"command": "true", "port": 80})
    with pytest.raises(Refused, match="from 1 to 65535"):
        await upgrade(vision.client, SessionKind.PORT_FORWARD, own | {"port": "80,22"})
    assert "belongs to the guard" in await refusal("exec", "train", "-c", "fournos-guard", "sh")
    assert "has no workers" in await refusal("exec", "train", "--worker", 0, "true", code=2)
    with socket.create_server((LOOPBACK, 0)) as taken:
        assert "already in use" in await refusal("port-forward", "train", taken.getsockname()[1])

    east = world.server("east").client
    rules = (await east.get(CLUSTER_ROLES, "fournos-jobs"))["rules"]
    fewer = [rule for rule in rules if rule["resources"] not in (["pods/exec"], ["pods/portforward"])]
    await east.patch(CLUSTER_ROLES, "fournos-jobs", None, {"rules": fewer})
    try:
        assert "cluster east does not allow exec" in await refusal("exec", "train", "true")
        assert "cluster east does not allow port-forward" in await refusal("port-forward", "train", ":80")
    finally:
        await east.patch(CLUSTER_ROLES, "fournos-jobs", None, {"rules": rules})
    assert await session_events(world) == []

    # The longest command, of characters that must each be escaped, gets as far as the kubelet.
    assert "a simulated pod runs no command" in await refusal("exec", "train", "--", "login", "hunter2" + "é" * 8000)
    member = "system:serviceaccount:vision:member"
    assert await session_events(world) == [f"{member} ran a command in container main of pod {own['pod']} on east"]
    assert "hunter2" not in world.daemon.log

    async with AsyncExitStack() as stack:
        kind = SessionKind.PORT_FORWARD
        with pytest.raises(Throttled):
            for _ in range(MOST_SESSIONS_PER_USER + 1):
                await stack.enter_async_context(vision.client.websocket(f"{JOB}/{kind}", own | {"port": 80}, CHANNELS))
        await vision.client.request("GET", f"{JOB}/pods", query=own)  # Logs have a limit of their own.
    assert len(await session_events(world)) in (2, 3)  # One for all connections, unless its period has just turned.

    await world.cut("east")
    await vision.job("train", attempt=lambda seen: seen["fence"].get("revoked"))
    with pytest.raises(Conflict, match="is revoked"):
        await upgrade(vision.client, SessionKind.EXEC, own)


async def test_a_forward_moves_with_its_job(vision, world):
    failover, said = {"policy": "Always", "lostAfterSeconds": 0, "fence": False}, []
    await vision.submit("train", cluster="east", hardware=gpus(4), suspend=True, failover=failover, run=run(workers=1))

    async def hears(text):
        await eventually(lambda: asyncio.sleep(0, said), lambda _: text in "".join(said))

    async def open_connection(attempt):
        reader, writer = await asyncio.open_connection(LOOPBACK, forwarder.ports[0].local)
        stack.callback(writer.close)
        uid = (await vision.job("train", attempt=lambda seen: seen["number"] == attempt))["attempt"]["uid"]
        assert await reader.readline() == f"simulated: port 6006 of train-{uid[:8]}-worker-0\n".encode()
        return reader, writer

    def from_python():
        with client.Client(vision.kubeconfig) as fournos:
            with pytest.raises(client.Error, match="a simulated pod runs no command"):
                fournos.exec("train", ["true"], worker=0)
            with fournos.port_forward("train", 80) as port, socket.create_connection((LOOPBACK, port)) as connection:
                assert connection.recv(100).startswith(b"simulated: port 80 of train-")

    async with AsyncExitStack() as stack:
        hub = await stack.enter_async_context(connect(HubOptions(kubeconfig=vision.kubeconfig), print))
        forwarder = await stack.enter_async_context(Forwarder.listening(hub, "train", [Ports(0, 6006)], 0, said.append))
        following = asyncio.create_task(forwarder.follow())
        stack.callback(following.cancel)
        await hears("Waiting: job train is not running")
        await vision.client.patch(r.JOBS, "train", "vision", {"spec": {"suspend": False}})
        await hears("Reached worker-0 of attempt 1 on east")

        (reader, writer), sent = await open_connection(1), os.urandom(2**20)
        writer.write(sent)
        writer.write_eof()
        assert await reader.read() == sent
        await asyncio.to_thread(from_python)

        reader, _ = await open_connection(1)
        await world.cut("east", "silence")
        assert await reader.read() == b""
        await hears("Reached worker-0 of attempt 2 on west")

        # The simulated kubelet never closes a connection, so it is the hub that does.
        reader, _ = await open_connection(2)
        await vision.client.patch(r.JOBS, "train", "vision", {"spec": {"shutdown": "Stop"}})
        assert await reader.read() == b""
        await following
    assert said[-1] == "Job train has ended."
