"""`fournos run` as a process: how it starts, refuses to, hands over and stops."""

import asyncio
import itertools
import json
import signal

import pytest
import yaml

from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import CLUSTERS_NS, FAST, ROOT, WORKLOAD, Daemon
from tests.integration.proxy import meddling_proxy
from tests.integration.world import eventually

ELECTED = FAST | {"FOURNOS_LEADER_ELECTION": "true"}


async def refusal(sandbox, name, **env):
    daemon = await Daemon.create(sandbox, name)
    daemon.spawn(env)
    assert await daemon.process.wait() == 1
    [line] = daemon.log.splitlines()
    return line


async def test_what_stops_it_from_starting_is_said_in_one_line(sandbox, daemon):
    setting, kueue = await asyncio.gather(
        refusal(sandbox, "setting", HEARTH_PROBE_INTERVAL_SEC="soon"),
        refusal(sandbox, "no-kueue", KUBECONFIG=str(sandbox.targets["east"].kubeconfig)),
    )
    assert setting.startswith("error: HEARTH_PROBE_INTERVAL_SEC='soon'")
    assert "Kueue is missing" in kueue

    crd = yaml.safe_load((ROOT / "charts/fournos/crds/fournosjobs.yaml").read_text())
    old = json.loads(json.dumps(crd))
    del old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]["redirectCount"]

    async def publishes_the_field():
        return "redirectCount" in str(await sandbox.hub.client.request("GET", "/openapi/v3/apis/fournos.dev/v1"))

    try:
        await sandbox.hub.client.apply(r.CRDS, old)
        await eventually(publishes_the_field, lambda published: not published)
        assert "is outdated: it lacks status.redirectCount" in await refusal(sandbox, "outdated")
    finally:
        await sandbox.hub.client.apply(r.CRDS, crd)
        await eventually(publishes_the_field)


async def test_a_restart_writes_nothing(fleet):
    await fleet.submit("done", run=run(template(0)))
    await fleet.job("done", "Succeeded")
    await fleet.gone(r.WORKLOADS, "done")
    await eventually(lambda: fleet.hub.get(r.JOBS, "done", WORKLOAD), lambda job: "finalizers" not in job["metadata"])
    for name in ("east", "west"):
        await fleet.room(name, free=8)
    await fleet.submit("running", cluster="east")
    await fleet.job("running", "Running")
    await fleet.submit("waiting", cluster="east")
    await fleet.submit("lock", cluster="west", lockOnly=True)
    await fleet.job("lock", "Admitted")
    await fleet.job("waiting", "Pending")
    await fleet.room("east", free=0)
    await fleet.cluster("east", nodeGroups=lambda groups: groups[0]["used"] == 8)
    await fleet.probes("east", 3)

    async def versions():
        objects = [obj for kind in (r.JOBS, r.CLUSTERS, r.FLAVORS, r.WORKLOADS) for obj in await fleet.hub.list(kind)]
        return {(obj["kind"], obj["metadata"]["name"]): obj["metadata"]["resourceVersion"] for obj in objects}

    before = await versions()
    assert await fleet.daemon.stop(signal.SIGTERM) == 0
    await fleet.daemon.start()
    await fleet.probes("east", 4)
    assert await versions() == before
    assert (await fleet.daemon.get("/healthz")).status_code == 200
    assert all(json.loads(line)["level"] for line in fleet.daemon.log.splitlines())


@pytest.mark.slow
async def test_only_the_leader_writes_and_a_cut_off_one_stops_first(fleet):
    first, second = fleet.daemon, await Daemon.create(fleet.sandbox, "second")

    async def leads(daemon):
        return await daemon.metric("fournos_leader") == 1

    try:
        await first.restart(ELECTED)
        await eventually(lambda: leads(first))
        await second.start(ELECTED)
        await fleet.submit("one", hardware=gpus(1))
        await fleet.job("one", "Running")
        assert (await leads(second), await second.metric("fournos_reconcile_duration_seconds_count")) == (False, 0)

        assert await first.stop(signal.SIGTERM) == 0
        # Released, so that nobody waits for it to expire.
        lease = await fleet.hub.get(r.LEASES, "fournos", CLUSTERS_NS)
        assert not lease["spec"].get("holderIdentity") or lease["spec"]["leaseTransitions"] > 0
        await eventually(lambda: leads(second))

        second.link.silence()
        await first.start(ELECTED)
        await fleet.submit("two", hardware=gpus(1))
        await eventually(lambda: leads(first))
        assert second.process.returncode == 1
        assert "the lease is lost" in second.log
        await fleet.job("two", "Running")
        await fleet.job("one", "Running", attempt=lambda attempt: attempt["number"] == 1)
    finally:
        await second.stop(signal.SIGKILL)
        await first.stop(signal.SIGTERM)
        await fleet.hub.delete(r.LEASES, "fournos", CLUSTERS_NS)


@pytest.mark.slow
async def test_a_standby_lists_everything_again_before_its_first_write(fleet):
    requests = []

    def note(request):
        if "leases" not in request.path and "watch" not in request.query:
            requests.append((request.method, request.path.rpartition("/")[2]))

    async with meddling_proxy(fleet.sandbox.hub, note) as port:
        first, second = fleet.daemon, await Daemon.create(fleet.sandbox, "standby", f"http://127.0.0.1:{port}")
        try:
            await first.restart(ELECTED)
            await eventually(lambda: first.metric("fournos_leader"))
            await second.start(ELECTED)
            await fleet.probes("east", 10)
            requests.clear()
            await first.stop(signal.SIGTERM)
            await fleet.submit("train")
            await fleet.job("train", "Running")
        finally:
            await second.stop(signal.SIGKILL)
            await fleet.hub.delete(r.LEASES, "fournos", CLUSTERS_NS)
    listed = {kind for _, kind in itertools.takewhile(lambda request: request[0] == "GET", requests)}
    assert listed >= {kind.plural for kind in (r.JOBS, r.WORKLOADS, r.CLUSTERS, r.FLAVORS, r.CLUSTER_QUEUES, r.SECRETS)}
