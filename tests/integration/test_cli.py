"""The commands, run in this process against the real daemon, with jobs, clusters and Secrets in three namespaces."""

import asyncio
import base64
import json
import os
import signal
import sys
from contextlib import asynccontextmanager

import pytest
import yaml
from aiohttp import web
from typer.testing import CliRunner

from fournos.cli import app
from fournos.sandbox.ports import LOOPBACK, free_port
from hearth.objects import Resource
from tests import kinds as r
from tests.builders import gpus, job_spec, run, template
from tests.integration.hub import CLUSTERS_NS, QUEUE, SECRETS_NS, TARGET_NS, WORKLOAD, token_for

ROLES = Resource("rbac.authorization.k8s.io/v1", "Role", "roles")
BINDINGS = Resource("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")


def environment(world):
    """The jobs' namespace comes from the context."""
    kubeconfig = str(world.sandbox.hub.kubeconfig)
    return {"KUBECONFIG": kubeconfig, "HEARTH_NAMESPACE": CLUSTERS_NS, "FOURNOS_SECRETS_NAMESPACE": SECRETS_NS}


@pytest.fixture
def cli(world):
    async def invoke(*args, code=0, stdin=None, **env):
        result = await asyncio.to_thread(
            CliRunner().invoke, app, list(map(str, args)), stdin, environment(world) | env, catch_exceptions=False
        )
        print("$ fournos", *args, "\n" + result.output)
        assert result.exit_code == code, result.output
        assert not [token for token in world.tokens.values() if token in result.output]
        return result

    return invoke


def table(result):
    header, *lines = result.stdout.splitlines()
    columns = header.split()
    return {line.split()[0]: dict(zip(columns, line.split(None, len(columns) - 1), strict=True)) for line in lines}


def document(name, **spec):
    metadata = {"generateName": name} if name.endswith("-") else {"name": name}
    return {"apiVersion": "fournos.dev/v1", "kind": "FournosJob", "metadata": metadata, "spec": job_spec(**spec)}


def write(path, content):
    path.write_text(yaml.safe_dump(content))
    return path


async def viewer_kubeconfig(world, path):
    """Someone who may read jobs, and nothing else."""
    metadata = {"name": "cli-viewer", "namespace": WORKLOAD}
    rules = [{"apiGroups": ["fournos.dev"], "resources": ["fournosjobs"], "verbs": ["get", "list"]}]
    binding = {"roleRef": {"kind": "Role", "name": "cli-viewer"}, "subjects": [{"kind": "ServiceAccount"} | metadata]}
    await world.hub.apply(r.SERVICE_ACCOUNTS, {"metadata": metadata})
    await world.hub.apply(ROLES, {"metadata": metadata, "rules": rules})
    await world.hub.apply(BINDINGS, {"metadata": metadata} | binding)
    return write(path, world.sandbox.hub.kubeconfig_for(await token_for(world.sandbox.hub, WORKLOAD, "cli-viewer")))


async def test_lists_and_describe_tell_who_waits_and_what_moved(fleet, cli, tmp_path):
    viewer = await viewer_kubeconfig(fleet, tmp_path / "viewer")
    await fleet.submit("busy", cluster="east", exclusive=False, hardware=gpus(6), owner="[red]ops[/]\x1b[2J")
    await fleet.job("busy", "Running")
    await fleet.submit("huge", hardware=gpus(64, "h100"))
    await fleet.submit("mover", cluster="east", exclusive=False)
    await fleet.submit("stayer", cluster="east", exclusive=False, failover={"policy": "Never"})
    for name in ("mover", "stayer", "huge"):
        await fleet.job(name, "Pending")
        await fleet.workload(name)

    clusters = table(await cli("clusters"))
    assert [clusters["east"][column] for column in ("HEALTH", "GPUS", "USED", "FREE")] == [
        "Healthy",
        "8xh100",
        "6",
        "2",
    ]
    assert table(await cli("jobs", "--cluster", "east")).keys() == {"busy", "mover", "stayer"}
    assert table(await cli("jobs", "busy"))["busy"]["OWNER"] == "[red]ops[/]"
    waiting = " ".join((await cli("describe", "stayer")).stdout.split())
    assert "Place: 2 of 2 waiting for the same resources Behind: mover In use by: busy on east" in waiting
    assert "can never fit" in (await cli("describe", "huge")).stdout
    assert "may not list jobs and Workloads" in (await cli("--kubeconfig", viewer, "describe", "stayer")).stdout

    await fleet.cut("east")
    await fleet.job("mover", "Running", cluster="west")

    row = table(await cli("-n", WORKLOAD, "jobs"))["mover"]
    assert (row["PHASE"], row["PIN"], row["CLUSTER"], row["REDIRECTS"]) == ("Running", "east", "west", "1")
    assert table(await cli("clusters", "-n", CLUSTERS_NS, HEARTH_NAMESPACE=""))["west"]["GPUS"] == "8xh100"
    story = (await cli("describe", "mover")).stdout
    assert story.index("Redirected from east to west") < story.index("admitted to west") < story.index("-launcher")
    assert "Not shown: cluster east: cannot reach" in (await cli("describe", "busy")).stdout
    assert "which you may not read" in (await cli("describe", "mover", "--kubeconfig", viewer)).stdout
    assert "which you may not read" in (await cli("logs", "mover", "--kubeconfig", viewer, code=1)).stderr
    assert len(json.loads((await cli("-o", "json", "jobs")).stdout)["items"]) == 4
    assert yaml.safe_load((await cli("clusters", "east", "-oyaml")).stdout)["status"]["health"] == "Quarantined"
    assert "it has: busy, huge, mover, stayer" in (await cli("describe", "moover", code=1)).stderr
    lost = (await cli("clusters", HEARTH_NAMESPACE="")).stderr
    assert f"in namespace {WORKLOAD}" in lost
    assert f"HEARTH_NAMESPACE). There are some in: {CLUSTERS_NS}" in lost
    assert table(await cli("clusters", FOURNOS_WORKLOAD_NAMESPACE="default"))["west"]["USED"] == "?"
    assert "problem  cluster east  Quarantined" in (await cli("doctor", code=1)).stdout


async def test_submit_and_stop(world, cli, tmp_path):
    await world.add_clusters("east")
    misspelt = document("misspelt")
    misspelt["spec"]["clutser"] = "east"
    mixed = yaml.safe_dump_all([misspelt, {"kind": "Pod"}, document("none", hardware=gpus("8")), document("good-")])

    result = await cli("submit", tmp_path / "absent.yaml", "-", "-o", "name", stdin=mixed, code=1)
    absent, first, second, third = result.stderr.splitlines()
    assert "absent.yaml: No such file" in absent
    assert first == 'error: stdin, document 1: unknown field "spec.clutser"'
    assert "kind must be FournosJob, not 'Pod'" in second
    assert "spec.hardware.gpuCount" in third
    assert "<nil>" not in third
    good = result.stdout.strip()
    await world.job(good, "Running")

    doomed = document("doomed", cluster="north", hardware=gpus(1, "b200"), priority="top")
    refusal = (await cli("submit", "--dry-run", write(tmp_path / "doomed.yaml", doomed), code=1)).stderr
    assert all(part in refusal for part in ("Known clusters: east", "'top' not found", "Valid types: h100"))
    dry = await cli("submit", "--dry-run", "-f", "-", stdin=json.dumps(document("dry")))
    assert ("is valid" in dry.stdout, dry.stderr) == (True, "")
    huge = json.dumps(document("huge", hardware=gpus(64)))
    assert "until quota grows" in (await cli("submit", "--dry-run", "-", stdin=huge)).stderr
    assert (await cli("jobs", "-o", "name")).stdout.split() == [good]

    await cli("submit", "-", "--wait", "--timeout", "1s", stdin=json.dumps(document("late")), code=4)
    assert "no FournosJob absent" in (await cli("stop", "late", "absent", good, "--wait", code=1)).stderr
    assert {row["PHASE"] for row in table(await cli("jobs")).values()} == {"Stopped"}
    for name, exit_code, code in (("wins", 0, 0), ("loses", 7, 3)):
        job = json.dumps(document(name, run=run(template(0, exit_code))))
        result = await cli("submit", "-", "--wait", stdin=job, code=code)
    assert "exit code 7" in result.stderr


async def test_a_cluster_is_added_locked_cordoned_and_removed(world, cli, tmp_path):
    config = await world.kubeconfig("east")
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(cluster.pop("certificate-authority-data")))
    (tmp_path / "token").write_text(user.pop("token"))
    cluster["certificate-authority"], user["tokenFile"] = "ca.crt", "token"
    file = write(tmp_path / "east.yaml", config)

    wrong = write(tmp_path / "wrong.yaml", world.server("east").kubeconfig_for("not-a-token"))
    assert "refused the credentials" in (await cli("cluster", "add", "east", "--from", wrong, code=1)).stderr
    weak = await cli("cluster", "add", "east", "--from", file, code=1, FOURNOS_TARGET_NAMESPACE="default")
    assert "create, delete pods in default" in weak.stderr
    assert await world.hub.list(r.SECRETS, SECRETS_NS) == []

    assert "cluster east is Healthy" in (await cli("cluster", "add", "east", "--from", file)).stdout
    assert "--replace" in (await cli("cluster", "add", "east", "--from", file, code=1)).stderr
    await cli("cluster", "add", "east", "--from", file, "--replace")

    await cli("cluster", "lock", "east", "--owner", "team-a", "--ttl", "4h", "--wait")
    assert "team-a (3h left)" in (await cli("clusters")).stdout
    assert "belongs to team-a" in (await cli("cluster", "lock", "east", "--owner", "team-b", code=1)).stderr
    assert "belongs to team-a" in (await cli("cluster", "unlock", "east", "--owner", "team-b", code=1)).stderr
    assert "cluster unlock east" in (await cli("stop", "hearth-lock-east", code=1)).stderr
    await cli("cluster", "unlock", "east", "--force")
    await cli("-n", CLUSTERS_NS, "cluster", "cordon", "east", HEARTH_NAMESPACE="")
    await world.cluster("east", health="Quarantined", locked=False)
    await cli("cluster", "uncordon", "east")
    await world.submit("train")
    await world.job("train", "Running")

    for variable in ("HEARTH_NAMESPACE", "FOURNOS_SECRETS_NAMESPACE"):
        assert variable in (await cli("cluster", "remove", "east", code=1, **{variable: "default"})).stderr
    assert "run this command again" in (await cli("cluster", "remove", "east", "--timeout", "1s", code=4)).stderr
    await world.cluster_condition("east", "Offboarding", reason="Draining")
    assert await world.hub.find(r.SECRETS, "kubeconfig-east", SECRETS_NS)
    await asyncio.gather(cli("cluster", "remove", "east"), world.finish("east", "train"))
    await world.job("train", "Succeeded")
    assert await world.hub.list(r.SECRETS, SECRETS_NS) == await world.hub.list(r.CLUSTERS, CLUSTERS_NS) == []


@asynccontextmanager
async def simulated_logs(world, cluster):
    """Simulated pods write no logs. This stands in for that one endpoint, and passes the rest on to the real target.

    Its kubeconfig goes into the jobs' namespace, where the daemon does not look.
    """

    async def log(request):
        asked = " ".join(f"{key}={value}" for key, value in sorted(request.query.items()))
        return web.Response(body=f"{request.match_info['pod']} {asked}\n\x1b[31m[bold]".encode() + b"\xff\n")

    async def relay(request):
        response = web.StreamResponse()
        await response.prepare(request)
        async for line in world.server(cluster).client.lines(request.path, dict(request.query)):
            await response.write(line)
        return response

    server, port = web.Application(), free_port()
    server.router.add_get(r.PODS.path(TARGET_NS) + "/{pod}/log", log)
    server.router.add_get(r.PODS.path(TARGET_NS), relay)
    runner = web.AppRunner(server, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, port).start()
    await put_own_secret(world, cluster, world.server(cluster).kubeconfig_for("", f"http://{LOOPBACK}:{port}"))
    try:
        yield
    finally:
        await runner.cleanup()


async def put_own_secret(world, cluster, config):
    metadata = {"name": f"kubeconfig-{cluster}", "namespace": WORKLOAD}
    await world.hub.apply(r.SECRETS, {"metadata": metadata, "stringData": {"kubeconfig": yaml.safe_dump(config)}})


async def test_logs_come_from_the_chosen_pod(world, cli, tmp_path):
    await world.add_clusters("east")
    await world.submit("train", run=run(workers=2))
    own = {"FOURNOS_SECRETS_NAMESPACE": WORKLOAD}
    async with simulated_logs(world, "east"):
        first, second = (await cli("logs", "train", "-f", **own)).stdout.splitlines()
        assert first.endswith("-launcher container=main follow=true")
        assert second == "[bold]\ufffd"
        await world.job("train", "Running", workers={"ready": 2, "desired": 2})
        worker = await cli("logs", "train", "--worker", 1, "--tail", 0, **own)
        assert "-worker-1 container=main tailLines=0" in worker.stdout
        assert "it has: main" in (await cli("logs", "train", "-c", "side", code=1, **own)).stderr
        assert "has the workers 0 to 1" in (await cli("logs", "train", "--worker", 2, code=2, **own)).stderr
        assert "no attempt 5" in (await cli("logs", "train", "--attempt", 5, code=1, **own)).stderr

    config = world.server("east").kubeconfig_for()
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(tmp_path / "ran")]}
    config["users"][0]["user"] = {"exec": plugin}
    await put_own_secret(world, "east", config)
    assert "is not allowed" in (await cli("logs", "train", code=1, **own)).stderr
    assert not (tmp_path / "ran").exists()


async def test_a_pipelines_pods_are_on_the_hub(fleet, tekton, cli):
    await tekton.submit("bench")
    await fleet.job("bench", "Running")
    # The simulated Tekton makes no pods. The real one gives them the run's labels.
    labels = (await tekton.run("bench"))["metadata"]["labels"]
    pod = {"metadata": {"name": "bench-task", "namespace": WORKLOAD, "labels": labels}, "spec": template()["spec"]}
    await fleet.hub.create(r.PODS, pod)
    try:
        assert "bench-task  Starting" in (await cli("describe", "bench")).stdout
        assert "of the hub" in (await cli("logs", "bench", code=1)).stderr
    finally:
        await fleet.hub.delete(r.PODS, "bench-task", WORKLOAD, grace_seconds=0)


async def test_doctor_gives_a_fix_for_each_finding(world, cli):
    async def findings(*args, code=0, **env):
        found = json.loads((await cli("doctor", "-o", "json", *args, code=code, **env)).stdout)
        assert all(each["fix"] for each in found if each["level"] != "ok")
        return {each["check"]: each for each in found}

    await world.add_clusters("east")
    sound = await findings()
    assert {sound[check]["level"] for check in ("Kueue", "CRDs", "RBAC", "queue", "cluster east")} == {"ok"}

    astray = await findings(code=1, HEARTH_NAMESPACE="", FOURNOS_SECRETS_NAMESPACE="")
    exports = f"export HEARTH_NAMESPACE={CLUSTERS_NS} FOURNOS_SECRETS_NAMESPACE={SECRETS_NS}"
    assert astray["namespaces"]["fix"] == exports

    await world.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"queueingStrategy": "StrictFIFO"}})
    await world.put_secret("broken", "clusters: 3")
    await world.cluster("broken", kubeconfigStatus="Invalid")
    sick = await findings("--service-account", "default:nobody", code=1, FOURNOS_TARGET_NAMESPACE="default")
    assert "BestEffortFIFO" in sick["queue"]["fix"]
    assert "patch workloads/status" in sick["RBAC"]["message"]
    assert "pods in default" in sick["cluster east"]["message"]
    assert "cluster add broken" in sick["cluster broken"]["fix"]

    target = world.sandbox.targets["west"].kubeconfig
    bare = await findings("--kubeconfig", target, code=1)
    assert (bare["Kueue"]["level"], bare["CRDs"]["level"]) == ("problem", "problem")
    assert "may not be the hub" in (await cli("jobs", "--kubeconfig", target, code=1)).stderr


async def test_watch_prints_each_change_until_interrupted(world):
    await world.add_clusters("east")
    pipe, lines = asyncio.subprocess.PIPE, []
    argv = sys.executable, "-m", "fournos", "--watch", "jobs"
    env = os.environ | environment(world)
    process = await asyncio.create_subprocess_exec(*argv, env=env, stdout=pipe, stderr=pipe)

    async def until(text):
        while not lines or text not in lines[-1]:
            lines.append((await process.stdout.readline()).decode())
            assert lines[-1], await process.stderr.read()

    try:
        assert b"No FournosJobs" in await process.stderr.readline()
        await world.submit("train")
        await until("Running")
        await world.finish("east", "train")
        await until("Succeeded")
        await world.delete_job("train")
        await until("Deleted")
    finally:
        process.send_signal(signal.SIGINT)
    assert (await process.wait(), await process.stderr.read()) == (130, b"")
    assert [line.split()[0] for line in lines] == ["NAME"] + ["train"] * (len(lines) - 1)
