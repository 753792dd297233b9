"""The upgrade of docs/administrators/install.md, under jobs that a released daemon, taken from Git, has started."""

import json

import pytest

from fournos.sandbox import Sandbox
from fournos.sandbox.control_plane import logs_api
from fournos.sandbox.pod_script import OUTPUT
from hearth.kube.resources import API_SERVICES
from hearth.objects import dig
from tests import kinds as r
from tests.builders import H100, SLOT, gpus, run, template
from tests.integration.commands import command_line
from tests.integration.daemon.releases import Version
from tests.integration.hub import CLUSTERS_NS, FAST, ROOT, SECRETS_NS, SYSTEM, TARGET_NS, WORKLOAD, Daemon, tool
from tests.integration.teams import DEPLOYMENTS
from tests.integration.world import World, eventually

LEASE_EXPIRES = "fournos.dev/lease-expires"
# The first release has no fence, ledger or kept logs.
FIRST, SECOND = "9ce3f26", "a022eb5"


@pytest.mark.parametrize("commit", [FIRST, SECOND])
@pytest.mark.slow
async def test_jobs_quarantines_ledgers_and_logs_carry_on(commit, tmp_path_factory):
    old = Version.of_commit(commit, tmp_path_factory.mktemp("source"))
    # A hub of its own, which has never had today's chart.
    async with Sandbox(directory=tmp_path_factory.mktemp("upgrade")) as sandbox:
        world = await install(sandbox, old)
        await fill(world, fenced=commit == SECOND)
        pods, jobs = await pod_uids(world), await attempts(world)
        ledger = await eventually(lambda: ledger_rows(world)) if commit == SECOND else []
        assert "clusterID" not in await world.cluster("east")

        await upgrade(world)

        await world.cluster("east", health="Healthy", clusterID=bool)
        await world.probes("east", 10)
        if commit == SECOND:
            await the_lease_is_renewed(world)
            assert await ledger_rows(world) == ledger
            await the_kept_log_is_served(world)
        assert (await pod_uids(world), await attempts(world)) == (pods, jobs)
        assert await world.quota("west") == {SLOT: "0", H100: "0"}
        await the_jobs_go_on(world, jobs)
        await eventually(lambda: ledger_rows(world), lambda rows: rows and rows != ledger)
        assert "Traceback" not in world.daemon.log


async def install(sandbox, version):
    for name in (SYSTEM, WORKLOAD, SECRETS_NS, CLUSTERS_NS):
        await sandbox.hub.client.apply(r.NAMESPACES, {"metadata": {"name": name}})
    await sandbox.install_crds(version.crds)
    values = {"namespaces": {"workload": WORKLOAD, "secrets": SECRETS_NS, "clusters": CLUSTERS_NS}}
    arguments = ("install", "fournos", version.chart, "-n", SYSTEM, "--skip-crds", "--values=-")
    await tool("helm", sandbox.hub, *arguments, stdin=json.dumps(values))
    for target in sandbox.targets.values():
        await tool("kubectl", target, "apply", "-f", version.tree / "deploy/target-access.yaml")
    # With -P, the working directory does not come before PYTHONPATH.
    world = World(sandbox, await Daemon.create(sandbox, "old", program=("-P", "-m", "fournos", "run")))
    await world.set_up(FAST | {"PYTHONPATH": str(version.tree)})
    await world.add_clusters("east", "west")
    return world


async def fill(world, fenced):
    talking = template(1, exit_code=1)
    talking["metadata"]["annotations"][OUTPUT] = "last words"
    running = {
        "plain": {},
        "gang": {"run": run(workers=1, worker=template("forever"))},
        "restartable": {"run": run(backoffLimit=2), "failover": {"policy": "Always"}},
        "doomed": {},
    }
    running |= {"fenced": {"failover": {"fence": True, "lostAfterSeconds": 60}}} if fenced else {}
    ending = {"succeeded": {"run": run(template(1))}, "failed": {"run": run(talking)}}
    shared = {"cluster": "east", "exclusive": False, "hardware": gpus(1)}
    for name, spec in (running | ending).items():
        await world.submit(name, **shared | spec)
    await world.submit("cut-off", **shared | {"cluster": "west"})
    for name in (*running, "cut-off"):
        await world.job(name, "Running")
    await world.job("succeeded", "Succeeded")
    await world.job("failed", "Failed")
    await world.cut("west")
    await world.submit("waiting", **shared | {"hardware": gpus(8)})
    await world.job("waiting", "Pending")
    await world.workload("waiting")


async def upgrade(world):
    async def image():
        deployment = await world.hub.get(DEPLOYMENTS, "fournos", SYSTEM)
        return deployment["spec"]["template"]["spec"]["containers"][0]["image"]

    hub, chart, old_image = world.sandbox.hub, ROOT / "charts/fournos", await image()
    access = (await command_line(world)("cluster", "access")).stdout
    for target in world.sandbox.targets.values():
        await tool("kubectl", target, "apply", "-f-", stdin=access)
    await tool("kubectl", hub, "apply", "--server-side", "--force-conflicts", "-f", chart / "crds")
    await tool("helm", hub, "upgrade", "fournos", chart, "-n", SYSTEM, "--reset-then-reuse-values")
    assert await image() != old_image

    # The hub has no kubelet, so we do the Deployment's rollout.
    await world.daemon.stop()
    world.daemon = await Daemon.create(world.sandbox, "new")
    await world.daemon.start()
    spec = (await world.hub.get(API_SERVICES, logs_api.API_SERVICE))["spec"]
    assert spec["caBundle"] and not spec.get("insecureSkipTLSVerify")


async def pod_uids(world):
    pods = [pod for target in world.sandbox.targets.values() for pod in await target.client.list(r.PODS, TARGET_NS)]
    running = [pod["metadata"] for pod in pods if pod["status"]["phase"] == "Running"]
    return {meta["uid"] for meta in running if "deletionTimestamp" not in meta}


async def attempts(world):
    """Each job's phase and attempt, and the Workload that holds its quota or its place in the queue."""
    workloads = {each["metadata"]["name"]: each["metadata"]["uid"] for each in await world.hub.list(r.WORKLOADS)}
    statuses = {job["metadata"]["name"]: job["status"] for job in await world.hub.list(r.JOBS, WORKLOAD)}
    return {
        name: (status["phase"], dig(status, "attempt", "uid"), name not in ("succeeded", "failed") and workloads[name])
        for name, status in statuses.items()
    }


async def ledger_rows(world):
    """None until both jobs that ended before the upgrade are in it."""
    stored = json.loads(
        dig(await world.hub.find(r.CONFIG_MAPS, "fournos-usage", CLUSTERS_NS), "data", "usage.json") or "{}"
    )
    return stored["rows"] if len(stored.get("recent", ())) >= 2 else None


async def the_lease_is_renewed(world):
    async def expiry():
        [pod] = await world.pods("east", "fenced", 1)
        return pod["metadata"]["annotations"][LEASE_EXPIRES]

    before = await expiry()
    await eventually(expiry, lambda seen: seen > before)


async def the_kept_log_is_served(world):
    await eventually(await logs_api.register(world.sandbox.hub, world.daemon.logs_port))
    attempt = (await world.job("failed"))["attempt"]["uid"]
    path = logs_api.SERVED.path(WORKLOAD, "failed", "tail")
    [kept] = (await world.hub.request("GET", path, query={"attempt": attempt}))["items"]
    assert "last words" in kept["text"]


async def the_jobs_go_on(world, jobs):
    await world.edit_job("plain", shutdown="Stop")
    await world.delete_job("doomed")
    await world.job("plain", "Stopped")
    await world.finish("east", "restartable", exit_code=1)
    await world.job("restartable", "Running", attempt=lambda attempt: attempt["number"] == 2)
    await world.delete_job("restartable")
    await world.edit_job("gang", shutdown="Stop")
    if "fenced" in jobs:
        await world.finish("east", "fenced")
        await world.job("fenced", "Succeeded")
    await world.job("waiting", "Running", cluster="east")

    await world.heal("west")
    await eventually(lambda: world.quota("west"), lambda quota: quota == {SLOT: "100", H100: "8"})
    await world.finish("west", "cut-off")
    await world.job("cut-off", "Succeeded", attempt=lambda attempt: attempt["uid"] == jobs["cut-off"][1])
