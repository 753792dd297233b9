"""Workdirs and Secrets, from a member's command to the targets and away again. The pods are simulated."""

import asyncio
import base64
import json
import random

import pytest

from fournos import client
from fournos.api.uploads import UPLOAD_LABEL, Hold, Part, Release, UploadRequest
from fournos.apiserver.api import served_uploads
from fournos.sandbox.control_plane import logs_api
from fournos.sdk import uploader
from fournos.sdk.upload import Upload
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, Refused
from hearth.kube.kubeconfig import from_file
from hearth.kube.resources import API_SERVICES
from tests import kinds as r
from tests.builders import gpus, job_spec, run, template, write_files
from tests.integration.hub import FAST, WORKLOAD, token_for, tool
from tests.integration.world import eventually

SETTINGS = FAST | {"FOURNOS_UPLOADS_TEAM_MIB": "2", "FOURNOS_UPLOADS_FLEET_MIB": "3", "FOURNOS_GC_INTERVAL_SEC": "2"}
TOKEN, HOLDER = "a value\nof two lines", "0" * 16
UPLOADS = served_uploads(WORKLOAD)


@pytest.fixture
def settings():
    return SETTINGS


@pytest.fixture
async def served(teams, world):
    await eventually(await logs_api.register(world.sandbox.hub, world.daemon.logs_port))
    yield teams
    await world.hub.delete(API_SERVICES, logs_api.API_SERVICE)


async def stored(server, namespace):
    return {
        prefix + each["metadata"]["name"]: each
        for prefix, kind in (("", r.CONFIG_MAPS), ("secret/", r.SECRETS))
        for each in await server.list(kind, namespace, labels=UPLOAD_LABEL)
    }


@pytest.mark.slow
async def test_from_a_folder_to_the_targets_and_away(served, world, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(uploader, "_PROGRESS_SECONDS", 0)
    vision, folder = (
        served["vision"],
        write_files(tmp_path / "code", {"data.bin": random.randbytes(700_000), ".env": "A=1"}),
    )
    workdir = Upload.of_folder(folder, print)
    env = {"KUBECONFIG": str(vision.kubeconfig), "HEARTH_NAMESPACE": "", "FOURNOS_SECRETS_NAMESPACE": "", "HF": TOKEN}

    async def launch(*flags, code=0):
        return await cli("launch", "--image=a", "--workdir", folder, "--secret=HF", *flags, code=code, **env)

    def on(cluster):
        return stored(world.server(cluster).client, vision.target_namespace)

    exported = (await launch("--gpus=h100:1", "--dry-run", "-o", "json")).stdout
    assert "could not run" in (await launch("--gpus=h100:1", "--cpus=9999", code=1)).stderr
    refusal = (await cli("submit", "-", "--workdir", folder, stdin=exported, code=1, **env)).stderr
    assert "is not on the hub" in refusal and "add --secret" in refusal
    await cli("submit", "-", "--workdir", folder, "--secret=HF", "--dry-run", stdin=exported, **env)
    assert await stored(world.hub, "vision") == {}

    sweep = ("--name=lr", "--gpus=h100:1", "--cluster=east", "--grace=1s")
    told = (await launch(*sweep, "--sweep=LR=1,2")).stderr
    assert "stay behind: .env" in told and "uploading the workdir: 0.5 of 0.7 MiB" in told
    assert len(await stored(world.hub, "vision")) == 5  # Two parts, the Secret, and a record for each upload.
    assert "1 job submitted, 2 already there" in (await launch(*sweep, "--sweep=LR=1..3")).stdout
    for number in (1, 2, 3):
        [pod] = await vision.pods("east", f"lr-lr-{number}", 1)
    [parts] = (each["projected"]["sources"] for each in pod["spec"]["volumes"] if "projected" in each)
    copies = await on("east")
    assert len(copies) == 2
    assert tuple(base64.b64decode(copies[p["configMap"]["name"]]["binaryData"]["part"]) for p in parts) == workdir.parts
    [source] = (each["valueFrom"] for each in pod["spec"]["containers"][0]["env"] if each["name"] == "HF")
    secret = await world.server("east").client.get(r.SECRETS, source["secretKeyRef"]["name"], vision.target_namespace)
    assert base64.b64decode(secret["data"]["HF"]).decode() == TOKEN
    public = [await world.hub.list(kind, "vision") for kind in (r.JOBS, r.CONFIG_MAPS, r.EVENTS, r.WORKLOADS)]
    assert "two lines" not in json.dumps([public, pod]) + world.daemon.log

    # Another job names the same workdir, and takes it along when it moves.
    mover = job_spec(hardware=gpus(1), run=run(template("forever")), cluster="east", exclusive=False, suspend=True)
    manifest = {"apiVersion": "fournos.dev/v1", "kind": "FournosJob", "metadata": {"name": "mover"}, "spec": mover}
    with await asyncio.to_thread(client.Client, vision.kubeconfig) as python:
        await asyncio.to_thread(python.submit, manifest, workdir=folder)
        options = {"name": "python", "gpus": "h100:1", "env": {"SEED": 1}, "secrets": {"HF": TOKEN}, "grace": "1s"}
        job = await asyncio.to_thread(python.launch, "a", "python train.py", workdir=folder, **options)
        assert job.env == {"SEED": "1"}
        changed = write_files(tmp_path / "changed", {"train.py": ""})
        await asyncio.to_thread(python.launch, "a", "python train.py", workdir=changed, replace=True, **options)
    await vision.job("python", observedRetry=1, attempt=bool)
    assert Upload.of_folder(changed, print).name in await stored(world.hub, "vision")
    await cli("delete", "--sweep=lr", **env)
    await cli("delete", "python", **env)
    await eventually(lambda: stored(world.hub, "vision"), lambda left: len(left) == 3)
    await world.cut("east")
    await cli("resume", "mover", **env)
    await vision.job("mover", "Running", cluster="west")
    assert len(await on("west")) == 2

    # A daemon that never saw the job also finds the copy on a cluster that was away.
    await world.daemon.stop()
    await vision.client.delete(r.JOBS, "mover", "vision")
    await world.daemon.start(world.daemon.env)
    for place in (lambda: stored(world.hub, "vision"), lambda: on("west")):
        await eventually(place, lambda left: not left)
    await world.heal("east")
    await eventually(lambda: on("east"), lambda left: not left)


async def test_the_guards_and_the_bounds(served, world, cli, tmp_path):
    vision, speech, hub = served["vision"], served["speech"], world.sandbox.hub

    async def ask(who, namespace="vision", **request):
        body = {"metadata": {"namespace": namespace}, "spec": UploadRequest(**request).to_json()}
        return (await who.create(UPLOADS, body))["status"]

    def folder(name, size):
        return write_files(tmp_path / name, {f"{name}.bin": random.randbytes(size)})

    def part(upload, content, index=0):
        return Part(upload.name, index, base64.b64encode(content).decode())

    small, secret = Upload.of_folder(folder("small", 100), print), Upload.of_secrets({"kubeconfig": "a"})
    hold = small.hold(HOLDER, dry_run=False)

    await world.hub.apply(r.SERVICE_ACCOUNTS, {"metadata": {"name": "viewer", "namespace": "vision"}})
    binding = ("rolebinding", "onlooker", "--role=fournos-viewer", "--serviceaccount=vision:viewer", "-n", WORKLOAD)
    await tool("kubectl", hub, "create", *binding)
    (tmp_path / "viewer").write_text(json.dumps(hub.kubeconfig_for(await token_for(hub, "vision", "viewer"))))
    async with Client(from_file(tmp_path / "viewer")) as viewer:
        assert await viewer.list(r.JOBS, WORKLOAD) == []
        for who, namespace in ((speech.client, "vision"), (vision.client, WORKLOAD), (viewer, WORKLOAD)):
            with pytest.raises(Forbidden):
                await ask(who, namespace, hold=hold)
    await tool("kubectl", hub, "delete", *binding[:2], "-n", WORKLOAD)

    assert await ask(vision.client, hold=hold) == {"missing": [0]}
    await ask(vision.client, hold=secret.hold(HOLDER, dry_run=False))
    for request in (
        {"hold": Hold("fournos-outbox", HOLDER, 1)},
        {"hold": Hold("kubeconfig-north", HOLDER, 1)},
        {"hold": Hold(small.name, HOLDER, hold.size, ("0" * 64,))},
        {"hold": Hold(secret.name, HOLDER, 2**20)},
        {"part": part(small, bytes(hold.size))},
        {"part": part(small, small.parts[0], index=1)},
        {"part": part(secret, secret.parts[0])},
        {"part": part(Upload.of_secrets({}), b"{}")},
        {},
    ):
        with pytest.raises(Refused):
            await ask(vision.client, **request)
    await ask(vision.client, part=part(small, small.parts[0]))
    assert await ask(vision.client, hold=hold) == {"missing": []}
    assert set(await stored(world.hub, "vision")) == {small.name, f"{small.name}-0", secret.name}
    for kind in (r.SECRETS, r.CONFIG_MAPS):
        with pytest.raises(Forbidden):
            await vision.client.create(kind, {"metadata": {"name": secret.name, "namespace": "vision"}})
        with pytest.raises(Forbidden):
            await vision.client.get(kind, secret.name, "vision")

    async def launch(member, name, code=0, flags=()):
        env = {"KUBECONFIG": str(member.kubeconfig), "HEARTH_NAMESPACE": "", "FOURNOS_SECRETS_NAMESPACE": "", "HF": "a"}
        flags = ("--image=a", "--gpus=h100:1", "--secret=HF", "--workdir", folder(name, 1_600_000), *flags)
        return (await cli("launch", *flags, code=code, **env)).stderr

    await launch(vision, "first", flags=["--name=first"])
    kept = set(await stored(world.hub, "vision"))
    refusal = await launch(vision, "second", code=1)
    assert "the team's workdirs and Secrets already take" in refusal and "second.bin (1.5 MiB)" in refusal
    assert "all teams' workdirs" in await launch(speech, "third", code=1)
    await eventually(lambda: stored(world.hub, "speech"), lambda left: not left)
    # What is held outlasts the removal of what the refused launch had begun.
    await eventually(lambda: stored(world.hub, "vision"), lambda left: set(left) == kept)
    await ask(vision.client, release=Release(small.name, HOLDER))
    await eventually(lambda: stored(world.hub, "vision"), lambda left: small.name not in left)
    assert [job["metadata"]["name"] for job in await world.hub.list(r.JOBS)] == ["first"]

    lost = small.attach({"spec": job_spec(hardware=gpus(1), run=run())})["spec"]
    await vision.submit("lost", **lost)
    await vision.job("lost", "Failed", says="is not on the hub")

    await world.daemon.stop()
    assert "The daemon did not take it" in await launch(vision, "unheard", code=1, flags=["--name=unheard"])
    assert await world.hub.find(r.JOBS, "unheard", "vision") is None
