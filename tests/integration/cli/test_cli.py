"""The commands, run in this process against the real daemon, with jobs, clusters and Secrets in three namespaces."""

import asyncio
import base64
import json
import os
import re
import signal
import sys
from contextlib import asynccontextmanager

import yaml
from aiohttp import web

from fournos.cli.doctor.queue import LIMIT_RANGES
from fournos.sandbox.ports import LOOPBACK, free_port
from hearth.objects import Resource
from tests import kinds as r
from tests.builders import gpus, job_spec, run, template
from tests.integration.commands import environment
from tests.integration.hub import CLUSTERS_NS, QUEUE, SECRETS_NS, TARGET_NS, WORKLOAD, token_for, tool

ACCESS = "fournos-access"
OUTPUT = b'[bold] ms_per_token=12.3 {"next_token": "hello"} \xff\r\n 10%\r 20% '
CLUSTER_ROLES = Resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles")
ROLES = Resource("rbac.authorization.k8s.io/v1", "Role", "roles")
BINDINGS = Resource("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")


@asynccontextmanager
async def running(world, *args):
    """A command in a process of its own, interrupted at the end."""
    pipe, env = asyncio.subprocess.PIPE, os.environ | environment(world)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "fournos", *args, env=env, stdout=pipe, stderr=pipe
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.send_signal(signal.SIGINT)
        await process.wait()


async def read_until(stream, text):
    lines = []
    while not lines or text not in lines[-1]:
        lines.append((await stream.readline()).decode())
        assert lines[-1], lines
    return lines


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
    await fleet.room("east", free=2)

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
    report = (await cli("doctor", code=1)).stdout
    assert "problem  cluster east  Quarantined" in report
    assert "warning  cluster east  it fails the probe from this machine too" in report
    await put_own_secret(
        fleet, "east", fleet.server("east").kubeconfig_for(await token_for(fleet.server("east"), ACCESS))
    )
    report = (await cli("doctor", code=1, FOURNOS_SECRETS_NAMESPACE=WORKLOAD)).stdout
    assert "warning  cluster east  it passes the probe from this machine" in report


async def test_one_bad_object_stops_no_command(fleet, cli):
    deep = json.dumps(document("deep", run=run(template(x="DEEP")))).replace('"DEEP"', "[" * 1200 + "]" * 1200)
    assert "limit of 128 levels" in (await cli("submit", "-", stdin=deep, code=1)).stderr
    await tool("kubectl", fleet.sandbox.hub, "create", "-n", WORKLOAD, "-f", "-", stdin=deep)
    large = json.dumps(document("large", env={"DATA": "x" * 900_000}))
    assert "limit is 512 KiB" in (await cli("submit", "--dry-run", "-", stdin=large, code=1)).stderr
    await cli("submit", "-", "--no-check", stdin=large)
    for name, cluster in (("broken", "east"), ("good", "west")):
        await fleet.submit(name, cluster=cluster, exclusive=False)
        await fleet.job(name, "Running")

    await fleet.daemon.stop()
    try:
        async with running(fleet, "stop", "broken", "--wait") as waiting, running(fleet, "jobs", "-w") as watching:
            await read_until(waiting.stdout, "is stopping")
            await read_until(watching.stdout, "good")
            status = {"status": {"attempt": {"created": ["Launcher"]}}}
            await fleet.hub.patch(r.JOBS, "broken", WORKLOAD, status, subresource="status")
            await read_until(watching.stdout, "Unreadable")
            await read_until(waiting.stderr, "broken cannot be read")
            assert await waiting.wait() == 1
        status = {
            "status": {
                "conditions": [{"type": "Healthy", "status": "True", "lastTransitionTime": "0000-01-01T00:00:00Z"}]
            }
        }
        await fleet.hub.patch(r.CLUSTERS, "west", CLUSTERS_NS, status, subresource="status")

        jobs = table(await cli("jobs"))
        assert (jobs.keys(), jobs["broken"]["PHASE"]) == ({"deep", "large", "broken", "good"}, "Unreadable")
        assert (await cli("jobs", "--cluster", "west", "-o", "name")).stdout == "good\n"
        for form in ("json", "yaml"):
            listed = await cli("jobs", "-o", form)
            assert len(yaml.load(listed.stdout, yaml.CSafeLoader)["items"]) == 4
            assert "broken cannot be read" in listed.stderr
            assert "deep is nested" in listed.stderr
        clusters = table(await cli("clusters"))
        assert (clusters["east"]["USED"], clusters["west"]["HEALTH"]) == ("8", "Unreadable")
        for name in ("deep", "large"):
            assert name in (await cli("describe", name)).stdout
        for command in ("describe", "logs"):
            assert "attempt.created" in (await cli(command, "broken", code=1)).stderr
        assert "is valid" in (await cli("submit", "--dry-run", "-", stdin=json.dumps(document("dry")))).stdout
        report = (await cli("doctor", code=1)).stdout
        assert all(part in report for part in ("FournosJob broken cannot", "FournosCluster west cannot", "Healthy;"))
        stopped = await cli("stop", "broken", "good", code=1)
        assert ("broken cannot be read" in stopped.stderr, stopped.stdout) == (True, "job good is stopping\n")
    finally:
        await fleet.tear_down()
        await fleet.daemon.start()


async def test_submit_and_stop(world, cli, tmp_path):
    await world.add_clusters("east")
    misspelt = document("misspelt")
    misspelt["spec"]["clutser"] = "east"
    mixed = yaml.safe_dump_all([misspelt, {"kind": "Pod"}, document("none", hardware=gpus("8")), document("good-")])

    result = await cli("submit", tmp_path / "absent.yaml", "-", "-o", "name", stdin=mixed, code=1)
    absent, first, second, third = result.stderr.splitlines()
    assert "absent.yaml: No such file" in absent
    assert first == 'error: stdin, document 1: unknown field "spec.clutser"'
    assert "kind must be FournosJob, PyTorchJob, MPIJob or Job, not 'Pod'" in second
    assert "spec.hardware.gpuCount" in third
    assert "<nil>" not in third
    good = result.stdout.strip()
    await world.job(good, "Running")

    faults = {"Known clusters: east": {"cluster": "north"}, "Valid types: h100": {"hardware": gpus(1, "b200")}}
    for says, fault in (faults | {"'top' not found": {"priority": "top"}}).items():
        doomed = write(tmp_path / "doomed.yaml", document("doomed", **fault))
        assert says in (await cli("submit", "--dry-run", doomed, code=1)).stderr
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
    """Stands in for the log endpoint, with bytes that simulated pods cannot write. The rest goes to the real target.

    Its kubeconfig goes into the jobs' namespace, where the daemon does not look.
    """

    async def log(request):
        asked = " ".join(f"{key}={value}" for key, value in sorted(request.query.items()))
        return web.Response(
            body=f"{request.match_info['pod']} {asked}\n\x1b[31m".encode() + OUTPUT + b"fournos-token-abc"
        )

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


async def test_without_the_logs_api_logs_come_straight_from_the_cluster(world, cli, tmp_path):
    await world.add_clusters("east")
    await world.submit("train", run=run(workers=2))
    own = {"FOURNOS_SECRETS_NAMESPACE": WORKLOAD}
    async with simulated_logs(world, "east"):
        await world.job("train", "Running", workers={"ready": 2, "desired": 2})
        first, rest = (await cli("logs", "train", **own)).stdout_bytes.split(b"\n", 1)
        assert first.endswith(b"-launcher container=main timestamps=true")
        assert rest == OUTPUT + b"[redacted]"
        worker = await cli("logs", "train", "--worker", 1, "--tail", 9, **own)
        assert "-worker-1 container=main tailLines=9" in worker.stdout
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
    await fleet.active_queue()
    assert re.search(r"ok +Tekton", (await cli("doctor")).stdout)
    assert "tekton.enabled=true" in (await cli("doctor", "--service-account", "default:nobody", code=1)).stdout
    pipeline = json.dumps(document("dry", executionEngine={"forge": {}}))
    await cli("submit", "--dry-run", "-", stdin=pipeline)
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

    await fleet.hub.delete(r.CRDS, "pipelineruns.tekton.dev")
    await fleet.gone(r.CRDS, "pipelineruns.tekton.dev", None)
    assert "Tekton is not installed" in (await cli("submit", "--dry-run", "-", stdin=pipeline, code=1)).stderr
    assert "warning  Tekton" in (await cli("doctor")).stdout
    await tekton.install()


async def test_doctor_gives_a_fix_for_each_finding(world, cli, tmp_path):
    async def findings(*args, code=0, **env):
        found = json.loads((await cli("doctor", "-o", "json", *args, code=code, **env)).stdout)
        assert all(each["fix"] for each in found if each["level"] != "ok")
        return {each["check"]: each for each in found}

    await world.add_clusters("east")
    await world.active_queue()
    sound = await findings()
    assert {sound[check]["level"] for check in ("Kueue", "CRDs", "RBAC", "queue", "cluster east")} == {"ok"}

    east = world.server("east").client
    rules = (await east.get(CLUSTER_ROLES, "fournos-jobs"))["rules"]
    fewer = [rule for rule in rules if rule["resources"] != ["pods/log"]]
    await east.patch(CLUSTER_ROLES, "fournos-jobs", None, {"rules": fewer})
    await world.hub.create(
        LIMIT_RANGES,
        {
            "metadata": {"name": "caps", "namespace": WORKLOAD},
            "spec": {"limits": [{"type": "Container", "max": {"cpu": "2"}}]},
        },
    )
    try:
        limited = await findings(code=1)
        await cli(
            "cluster", "add", "east", "--dry-run", "--from", write(tmp_path / "east", await world.kubeconfig("east"))
        )
        await world.submit("starved")
        await world.workload("starved", lambda workload: "cpu unavailable in ClusterQueue" in str(workload))
    finally:
        await east.patch(CLUSTER_ROLES, "fournos-jobs", None, {"rules": rules})
        await world.hub.delete(LIMIT_RANGES, "caps", WORKLOAD)
    assert limited["cluster east"]["level"] == "warning"
    assert "get pods/log in fournos-jobs, so `fournos logs` shows nothing" in limited["cluster east"]["message"]
    assert "LimitRange caps adds cpu" in limited["queue"]["message"]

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
    async with running(world, "--watch", "jobs") as process:
        assert b"No FournosJobs" in await process.stderr.readline()
        await world.submit("train")
        lines = await read_until(process.stdout, "Running")
        await world.finish("east", "train")
        lines += await read_until(process.stdout, "Succeeded")
        await world.delete_job("train")
        lines += await read_until(process.stdout, "Deleted")
    assert (await process.wait(), await process.stderr.read()) == (130, b"")
    assert [line.split()[0] for line in lines] == ["NAME"] + ["train"] * (len(lines) - 1)


async def test_watching_clusters_follows_gpu_use_and_a_waiting_lock(world):
    await world.add_clusters("east")
    await world.room("east", free=8)
    async with running(world, "clusters", "--watch") as process:
        await read_until(process.stdout, "east")
        await world.submit("train", hardware=gpus(6))
        assert (await read_until(process.stdout, "east"))[-1].split()[3:5] == ["6", "2"]
        await world.edit_cluster("east", owner="ann")
        assert (await read_until(process.stdout, "ann (waiting)"))[-1].split()[3:5] == ["6", "0"]
