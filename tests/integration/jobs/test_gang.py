"""Launcher and workers on a real API server. The pods are simulated, or their status is written here."""

import base64

import yaml

from fournos.sandbox.pod_script import SIGTERM_SECONDS
from hearth.objects import Resource, dig, true_condition
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import IMPATIENT, ROOT, TARGET_NS, WORKLOAD
from tests.integration.world import eventually

MANUAL = template(manual=True)
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def env_of(pod):
    return {variable["name"]: variable.get("value", "") for variable in pod["spec"]["containers"][0]["env"]}


def gpus_of(pod):
    return dig(pod["spec"]["containers"][0], "resources", "limits", "nvidia.com/gpu")


async def set_status(world, pod, status):
    await world.patch_pod("east", pod, {"status": status}, "status")


def container(state):
    return [{"name": "main", "image": "busybox", "imageID": "", "ready": False, "restartCount": 0, "state": state}]


async def test_the_launcher_waits_for_this_attempts_ready_workers(fleet):
    spec = run(workers=3, worker=MANUAL, launcherCreationPolicy="WaitForWorkersReady", framework="OpenMPI")
    await fleet.submit("mpi", cluster="east", hardware=gpus(6), run=spec)
    workers = await eventually(
        lambda: fleet.pods("east", "mpi", 3), lambda pods: all("nodeName" in pod["spec"] for pod in pods)
    )
    await fleet.job("mpi", "Admitted", "0/3 workers ready", workers={"ready": 0, "desired": 3})
    for worker in workers[:2]:
        await set_status(fleet, worker, READY)
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no GPUs"}
    await set_status(fleet, workers[2], {"conditions": [unschedulable]})
    await fleet.job(
        "mpi", "Admitted", "worker-2 is waiting: Unschedulable: no GPUs", workers={"ready": 2, "desired": 3}
    )
    waiting = container({"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}})
    await set_status(fleet, workers[2], {"conditions": [], "containerStatuses": waiting})
    await fleet.job("mpi", "Admitted", "ImagePullBackOff")

    # A Ready worker of another attempt does not count, and is removed.
    meta = workers[0]["metadata"]
    labels = meta["labels"] | {"fournos.dev/attempt-uid": "old"}
    metadata = {"name": "old", "namespace": TARGET_NS, "labels": labels, "finalizers": ["example.com/hold"]}
    metadata["annotations"] = meta["annotations"]
    old = await fleet.server("east").client.create(r.PODS, {"metadata": metadata, "spec": MANUAL["spec"]})
    await set_status(fleet, old, READY)
    await eventually(
        lambda: fleet.server("east").client.get(r.PODS, "old", TARGET_NS),
        lambda pod: "deletionTimestamp" in pod["metadata"],
    )
    await fleet.probes("east", 2)
    assert await fleet.on_target("east", r.PODS, "mpi", "launcher") == []
    assert not true_condition(await fleet.workload("mpi"), "PodsReady")

    await set_status(fleet, workers[2], READY | {"containerStatuses": []})
    await fleet.job("mpi", "Running", workers={"ready": 3, "desired": 3})
    await fleet.workload("mpi", lambda seen: true_condition(seen, "PodsReady"))
    [launcher] = await fleet.pods("east", "mpi", 1, "launcher")
    assert [gpus_of(pod) for pod in (launcher, *workers)] == [None, "2", "2", "2"]
    assert env_of(launcher)["NVIDIA_VISIBLE_DEVICES"] == ""
    [service] = await fleet.on_target("east", r.SERVICES, "mpi")
    assert (service["spec"]["clusterIP"], service["spec"].get("publishNotReadyAddresses")) == ("None", None)
    [config_map] = await fleet.on_target("east", r.CONFIG_MAPS, "mpi")
    names = [f"{pod['spec']['hostname']}.{service['metadata']['name']}.{TARGET_NS}.svc" for pod in workers]
    assert config_map["data"]["hostfile"].splitlines() == [f"{name} slots=1" for name in names]
    assert config_map["data"]["barrier.py"] == (ROOT / "fournos/barrier.py").read_text()


async def test_a_lost_worker_restarts_the_whole_attempt_and_then_fails_it(fleet):
    await fleet.submit("train", cluster="east", run=run(workers=2, backoffLimit=1))
    first = await fleet.job("train", "Running", workers={"ready": 2, "desired": 2})
    pods = await fleet.pods("east", "train", 3)
    await fleet.server("east").client.delete(r.PODS, pods[-1]["metadata"]["name"], TARGET_NS)

    second = await fleet.job("train", "Running", restarts=1, attempt=lambda attempt: attempt["number"] == 2)
    fresh = await fleet.pods("east", "train", 3)
    assert {pod["metadata"]["labels"]["fournos.dev/attempt-uid"] for pod in fresh} == {second["attempt"]["uid"]}
    assert second["attempt"]["workloadUID"] == first["attempt"]["workloadUID"]

    await set_status(
        fleet, fresh[-1], {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory"}
    )
    status = await fleet.job("train", "Failed", "Evicted: The node was low on memory")
    assert "backoffLimit is 1" in status["message"]
    await fleet.gone(r.WORKLOADS, "train")
    assert [pod["status"]["phase"] for pod in await fleet.pods("east", "train", 1)] == ["Failed"]


async def test_a_failure_carries_the_last_lines_and_no_secret(fleet):
    job = await fleet.submit("train", cluster="east", run=run(MANUAL))
    [pod] = await fleet.pods("east", "train", 1)
    [secret] = await fleet.on_target("east", r.SECRETS, "train")
    token = base64.b64decode(secret["data"]["barrier-token"]).decode()
    output = f"joining with {token}\n\x1b[31mCUDA out of memory"
    ended = container({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": output}})
    await set_status(fleet, pod, {"phase": "Failed", "containerStatuses": ended})

    status = await fleet.job("train", "Failed", "exit code 137 (OOMKilled)")
    assert status["message"].endswith("joining with [redacted]\nCUDA out of memory")
    await eventually(lambda: fleet.events(job), lambda events: "Failed" in events)
    stored = [
        *await fleet.hub.list(r.EVENTS),
        *await fleet.hub.list(r.JOBS),
        *await fleet.hub.list(r.CLUSTERS),
        *await fleet.hub.list(r.CLUSTER_QUEUES),
        pod,
    ]
    everything = str(stored) + fleet.daemon.log + (await fleet.daemon.get("/metrics")).text
    assert [secret for secret in (token, *fleet.tokens.values()) if secret in everything] == []


async def test_a_pod_that_the_target_refuses_fails_the_job_in_its_words(fleet):
    privileged = template(hostNetwork=True)
    misspelt = template(containers=[{"name": "main", "image": "busybox", "comand": ["true"]}])
    await fleet.submit("privileged", cluster="east", run=run(privileged, backoffLimit=2))
    await fleet.submit("misspelt", cluster="west", run=run(misspelt))
    await fleet.job("privileged", "Failed", 'violates PodSecurity "baseline', restarts=None)
    await fleet.job("misspelt", "Failed", "comand")
    await fleet.gone(r.WORKLOADS, "privileged")


async def test_long_and_odd_names_run(fleet):
    names = ["a" * 57 + "1", "a" * 57 + "2", "7.dotted." + "b" * 100]
    for name in names:
        await fleet.submit(name, cluster="east", exclusive=False, hardware=gpus(2), run=run(workers=2))
    for name in names:
        await fleet.job(name, "Running", workers={"ready": 2, "desired": 2})
    pods = await fleet.server("east").client.list(r.PODS, TARGET_NS)
    assert len({pod["metadata"]["labels"]["fournos.dev/job-name"] for pod in pods}) == 3
    assert len(pods) == 9


async def test_every_example_is_accepted_by_hub_and_target(fleet):
    examples = {path.stem: yaml.safe_load(path.read_text()) for path in (ROOT / "examples").glob("*.yaml")}
    native = {name: example["spec"] for name, example in examples.items() if "run" in example["spec"]}
    assert {spec["run"].get("framework", "Plain") for spec in native.values()} == {
        "Plain",
        "OpenMPI",
        "IntelMPI",
        "MPICH",
        "Torch",
    }
    for name, example in examples.items():
        for volume in dig(example, "spec", "run", "launcher", "template", "spec", "volumes") or ():
            volume.pop("persistentVolumeClaim", None)  # The sandbox has no storage. What is left is an emptyDir.
        manifest = example | {"metadata": {"name": name, "namespace": WORKLOAD}}
        await fleet.hub.create(r.JOBS, manifest, strict=True, dry_run=name not in native)
    for _ in native:
        running = await eventually(
            lambda: fleet.hub.list(r.JOBS, WORKLOAD),
            lambda jobs: any(dig(job, "status", "attempt", "startedAt") for job in jobs),
        )
        job = next(job for job in running if dig(job, "status", "attempt", "startedAt"))
        name = job["metadata"]["name"]
        cluster = job["status"]["cluster"]
        for worker in await fleet.on_target(cluster, r.PODS, name, "worker"):
            await fleet.patch_pod(cluster, worker, {"metadata": {"annotations": {SIGTERM_SECONDS: "0"}}})
        await fleet.finish(cluster, name)
        await fleet.job(name, "Succeeded")
        await fleet.delete_job(name)


async def test_a_missing_target_namespace_is_created_at_baseline(world):
    east, rbac = world.server("east").client, "rbac.authorization.k8s.io"
    roles, bindings = (
        Resource(f"{rbac}/v1", kind, f"{kind.lower()}s") for kind in ("ClusterRole", "ClusterRoleBinding")
    )
    rules = [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create"]}]
    await east.apply(roles, {"metadata": {"name": "namespace-maker"}, "rules": rules})
    await world.daemon.restart(IMPATIENT | {"FOURNOS_TARGET_NAMESPACE": "made-on-demand"})
    await world.add_clusters("east")
    await world.submit("train", run=run(template(0)))
    await world.job("train", "Pending", "forbidden")

    subjects = [{"kind": "ServiceAccount", "name": "fournos", "namespace": "fournos-access"}]
    for role in ("namespace-maker", "fournos-jobs"):
        reference = {"apiGroup": rbac, "kind": "ClusterRole", "name": role}
        await east.apply(bindings, {"metadata": {"name": f"wide-{role}"}, "roleRef": reference, "subjects": subjects})
    try:
        await world.job("train", "Succeeded")
    finally:
        await east.delete(bindings, "wide-namespace-maker")
        await east.delete(bindings, "wide-fournos-jobs")
    labels = (await east.get(r.NAMESPACES, "made-on-demand"))["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "baseline"
