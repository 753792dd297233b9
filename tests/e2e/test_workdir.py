"""A workdir, a setup and a Secret on real pods, sent by someone who has only the chart's role for submitters."""

import hashlib
import json
import random

import pytest

from tests.builders import write_files
from tests.e2e.cluster import eventually
from tests.e2e.conftest import ARBITRARY_UID
from tests.e2e.fleet import GUARD_IMAGE
from tests.e2e.jobs import FOURNOS, HUB_NS, TARGET_NS
from tests.e2e.node import PAUSE_IMAGE

# Two kinds of sh and tar.
DEBIAN, BUSYBOX = "debian:12", "busybox:1.37"
TOKEN = "pa$$word $(HOME)\nGröße"
FILES = {"my notes.txt": b"a\r\nb", "データ/größe.bin": random.randbytes(1_200_000)}
PROGRAM = """#!/usr/bin/python3
import hashlib, json, os, sys
from pathlib import Path
files = {str(each): hashlib.sha256(each.read_bytes()).hexdigest() for each in Path().rglob("*") if each.is_file()}
Path("my notes.txt").write_text("changed")
Path("データ/new").touch()
import installed
seen = {"files": files, "uid": os.getuid(), "token": os.environ["TOKEN"].encode().hex(), "node": installed.NODE}
print(json.dumps(seen | {"arguments": sys.argv[1:]}), flush=True)
sys.exit(os.environ["FOURNOS_ATTEMPT"] == os.environ.get("FAILING_ATTEMPT"))
"""
# It writes where `pip install --user` does.
SETUP = 'site=$(python3 -m site --user-site); mkdir -p "$site"; echo NODE = $FOURNOS_NODE_INDEX > "$site/installed.py"'


@pytest.fixture(scope="module")
def member(hub):
    for names in ((PAUSE_IMAGE, DEBIAN), (GUARD_IMAGE, BUSYBOX)):
        hub.run(
            "ctr", "--namespace=k8s.io", "images", "tag", "--force", *(f"docker.io/library/{each}" for each in names)
        )
    hub.kubectl("create", "serviceaccount", "submitter")
    hub.kubectl(
        "create", "rolebinding", "submitter", "--role=fournos-submitter", f"--serviceaccount={HUB_NS}:submitter"
    )
    kubeconfig = hub.kubeconfig_of("submitter")
    return lambda *args: hub.run("env", f"TOKEN={TOKEN}", *FOURNOS, f"--kubeconfig={kubeconfig}", *args)


@pytest.fixture
def folder(hub):
    made = write_files(hub.directory / "my project", FILES | {"run": PROGRAM, ".env": "A=1"})
    (made / "run").chmod(0o755)
    return made


def run_as(hub, uid):
    patch = {"spec": {"securityContext": {"runAsUser": uid, "runAsNonRoot": True}}} if uid else None
    hub.kubectl("patch", "fournoscluster", "east", "--type=merge", "-p", json.dumps({"spec": {"podPatch": patch}}))


@pytest.mark.parametrize(
    ("image", "uid", "fenced"),
    [(DEBIAN, 0, False), (DEBIAN, ARBITRARY_UID, True), (BUSYBOX, 0, True), (BUSYBOX, ARBITRARY_UID, False)],
)
def test_each_node_of_each_attempt_gets_the_files_the_setup_and_the_secret(
    hub, jobs, member, folder, image, uid, fenced
):
    run_as(hub, uid)
    try:
        flags = ["--name=tune", f"--image={image}", "--gpus=h100:1", "--nodes=2", "--cpus=100m", "--memory=100Mi"]
        flags += ["--workdir", folder, "--setup", SETUP, "--secret=TOKEN", "--retries=1", "--env=FAILING_ATTEMPT=1"]
        member("launch", *flags, *["--restarts=1"] * fenced, "--", "./run", "a b", "$$")
        assert jobs.reaches("tune", "Succeeded")["attempt"]["number"] == 2
    finally:
        run_as(hub, 0)
    pods = jobs.pods("tune")
    assert ("fournos-guard" in [each["name"] for each in pods["launcher"]["spec"]["initContainers"]]) == fenced
    files = {name: hashlib.sha256(content).hexdigest() for name, content in (FILES | {"run": PROGRAM.encode()}).items()}
    expected = {"files": files, "uid": uid, "token": TOKEN.encode().hex(), "arguments": ["a b", "$$"]}
    assert json.loads(member("logs", "tune")) == expected | {"node": 0}
    assert json.loads(jobs.log(pods["worker-0"], "--container=main")) == expected | {"node": 1}

    member("delete", "tune")
    for namespace in (HUB_NS, TARGET_NS):
        query = ("configmaps,secrets", "-n", namespace, "--selector=fournos.dev/upload", "--output=name")
        eventually(lambda query=query: hub.kubectl("get", *query), lambda left: not left)


def test_a_setup_that_fails_ends_the_job_with_its_output(jobs, member):
    flags = ["--name=broken", f"--image={DEBIAN}", "--gpus=h100:1", "--cpus=100m", "--memory=100Mi"]
    member("launch", *flags, "--setup", "echo no such package; exit 4", "--", "echo", "started")
    message = jobs.reaches("broken", "Failed")["message"]
    assert "no such package" in message and "The setup failed with exit code 4" in message and "started" not in message
