"""The client and the informers against a real API server, behind links and proxies that misbehave."""

import asyncio
import signal
import uuid
from types import SimpleNamespace

import pytest
import yaml

from hearth.kube import kubeconfig
from hearth.kube.client import Client
from hearth.kube.errors import AlreadyExists, Conflict, ServerError, Unreachable
from hearth.kube.informer import NameInformer
from tests import kinds as r
from tests.integration.hub import FAST, WORKLOAD, Daemon
from tests.integration.proxy import LOSE_REPLY, meddling_proxy
from tests.integration.world import eventually


def connect(server, url, **options):
    return Client(kubeconfig.from_secret(yaml.safe_dump(server.kubeconfig_for(url=url)).encode()), **options)


def config_map(batch, name):
    return {"metadata": {"name": f"{batch}-{name}", "namespace": "default", "labels": {"batch": batch}}}


@pytest.fixture
def batch():
    return f"t{uuid.uuid4().hex[:8]}"


async def test_the_client_retries_what_is_transient_and_no_more(sandbox, batch):
    faults = []
    async with (
        meddling_proxy(sandbox.hub, lambda _: faults.pop(0) if faults else None) as port,
        connect(sandbox.hub, f"http://127.0.0.1:{port}") as client,
    ):
        faults += [429, 500, 503]
        await client.create(r.CONFIG_MAPS, config_map(batch, "a"))
        faults += [LOSE_REPLY]
        with pytest.raises(AlreadyExists):
            await client.create(r.CONFIG_MAPS, config_map(batch, "b"))
        for code, error, left in ((500, ServerError, 1), (409, Conflict, 4)):
            faults[:] = [code] * 5
            with pytest.raises(error, match="injected"):
                await client.get(r.CONFIG_MAPS, f"{batch}-a", "default")
            assert len(faults) == left


@pytest.mark.parametrize("how", ["refuse", "silence", "drip"])
async def test_every_request_has_a_deadline(sandbox, how):
    link = await sandbox.link(sandbox.hub)
    getattr(link, how)()
    async with connect(sandbox.hub, link.url, timeout=0.3, attempts=1) as client:
        with pytest.raises(Unreachable):
            await client.list(r.NAMESPACES)
    await link.close()


async def test_giving_up_one_dead_watch_ends_the_others_of_its_client_at_once(sandbox):
    """Or each would go silent in its turn, and take the new connections with it, for ever."""
    link = await sandbox.link(sandbox.hub)
    async with connect(sandbox.hub, link.url) as client:
        lines = client.lines(
            r.NAMESPACES.path(), {"watch": "true", "resourceVersion": "0", "fieldSelector": "metadata.name=default"}
        )
        assert b"ADDED" in await anext(lines)
        link.drop_silently()
        client.reconnect()
        with pytest.raises(Unreachable, match="was lost"):
            await anext(lines)
    await link.close()


async def test_a_silent_watch_reconnects_and_a_bad_object_stops_no_other(sandbox, batch):
    hub, link, changes = sandbox.hub.client, await sandbox.link(sandbox.hub), []
    for name in ("bad", "gone"):
        await hub.create(r.CONFIG_MAPS, config_map(batch, name) | {"data": {} if name == "bad" else {"n": "1"}})
    async with connect(sandbox.hub, link.url) as client:
        informer = NameInformer(
            client, r.CONFIG_MAPS, lambda obj: obj["data"]["n"], "default", labels=f"batch={batch}", watch_seconds=1
        )
        informer.on_change(lambda key, *change: changes.append((key, *change)) if any(change) else None)
        task = asyncio.create_task(informer.run())
        await informer.synced.wait()
        await hub.patch(r.CONFIG_MAPS, f"{batch}-gone", "default", {"data": {"n": "2"}})
        await eventually(lambda: changes, lambda seen: len(seen) == 2)
        link.drop_silently()
        await hub.delete(r.CONFIG_MAPS, f"{batch}-gone", "default")
        await eventually(lambda: changes, lambda seen: len(seen) == 3)
        task.cancel()
    assert [change[1:] for change in changes] == [(None, "1"), ("1", "2"), ("2", None)]
    assert list(informer.unreadable) == [f"{batch}-bad"]
    await link.close()


async def test_a_short_outage_is_reported_and_then_made_up_for_without_a_list(sandbox, batch):
    is_down, lists = [], []

    def meddle(request):
        lists.extend(request.query.getall("limit", ()))
        return 429 if is_down else None

    async with (
        meddling_proxy(sandbox.hub, meddle) as port,
        connect(sandbox.hub, f"http://127.0.0.1:{port}") as client,
    ):
        informer = NameInformer(client, r.CONFIG_MAPS, bool, "default", labels=f"batch={batch}", watch_seconds=1)
        task = asyncio.create_task(informer.run())
        await informer.synced.wait()
        is_down.append(True)
        await eventually(lambda: informer.error)
        await sandbox.hub.client.create(r.CONFIG_MAPS, config_map(batch, "missed"))
        is_down.clear()
        await eventually(lambda: not informer.error)
        task.cancel()
    assert (list(informer), len(lists)) == ([f"{batch}-missed"], 1)


@pytest.mark.parametrize("settings", [FAST | {"HEARTH_FAILURE_THRESHOLD": "30"}], ids=["no quarantine"])
async def test_a_cluster_that_misses_a_probe_is_not_listed_again(world):
    is_down, lists = [], []

    def meddle(request):
        if "limit" in request.query and "metadata.name" not in request.query.get("fieldSelector", ""):
            lists.append(request.path_qs)
        return 503 if is_down else None

    async with meddling_proxy(world.server("east"), meddle) as port:
        config = await world.kubeconfig("east")
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{port}"}
        await world.put_secret("east", config)
        await world.submit("train", cluster="east")
        await world.job("train", "Running", attempt=lambda attempt: attempt and "startedAt" in attempt)
        assert any("/nodes" in each for each in lists)
        lists.clear()
        is_down.append(True)
        await world.cluster("east", health="Suspect")
        is_down.clear()
        await world.cluster("east", health="Healthy")
        await world.node("east", "east-0", "kill")
        await world.cluster("east", lostNodeCount=1)
        await world.job("train", says="not Ready")
        assert [each for each in lists if "attempt" not in each] == []


async def test_a_job_deleted_during_a_disconnect_is_noticed_by_the_relist(fleet):
    mode, expired = ["up"], []

    def meddle(request):
        if "fournosjobs" not in request.path or mode == ["up"]:
            return None
        if mode == ["down"]:
            return 503
        if "watch" in request.query:
            mode[0] = "up"
            expired.append(request.path)
            return 410
        return None

    async with meddling_proxy(fleet.sandbox.hub, meddle) as port:
        link = await fleet.sandbox.link(SimpleNamespace(port=port))
        daemon = await Daemon.create(fleet.sandbox, "proxied", f"http://127.0.0.1:{link.port}")
        await fleet.daemon.stop()
        try:
            await daemon.start()
            await fleet.submit("first", cluster="east")
            await fleet.job("first", "Running")
            await fleet.submit("second", cluster="east")
            await fleet.job("second", "Pending")
            mode[0] = "down"
            link.refuse()
            link.heal()
            await fleet.hub.delete(r.JOBS, "first", WORKLOAD)
            mode[0] = "expired"

            await fleet.gone(r.JOBS, "first")
            await fleet.job("second", "Running")
            assert await fleet.on_target("east", r.PODS, "first") == []
            assert expired
        finally:
            await daemon.stop(signal.SIGKILL)
            await link.close()
