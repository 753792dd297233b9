"""docs/researchers/start.md from top to bottom, typed by someone who has only a submitter's kubeconfig."""

import base64
import json
import os
import shlex
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.builders import write_files
from tests.e2e import images, node
from tests.e2e.cluster import eventually
from tests.e2e.fleet import CLAIM, share
from tests.e2e.jobs import HUB_NS

IMAGE, TOKEN = "python:3.11", "hf_0nlyInItsSecret"
CODE = f"--image {IMAGE} --gpus h100:1 --cpus 100m --memory 200Mi --workdir . --setup 'pip install -r requirements.txt'"
TUNE = f"--name tune {CODE} --nodes 2 --secret HF_TOKEN --volume {CLAIM}:/data --restarts 10 --hang-timeout 20m"
TRAIN = """
import os, sys, time
from pathlib import Path
import tiny
from model import layer39
print("trained", tiny.NAME, layer39.SIZE, len(os.environ.get("HF_TOKEN", "")), *sys.argv[1:])
if sys.argv[1:]:
    sys.exit(sys.argv[1] == "--lr=1e-4" and os.environ["FOURNOS_ATTEMPT"] == "1")
os.system("python -m http.server --bind 127.0.0.1 6006 >/dev/null 2>&1 &")
while not Path("/data/done").exists():
    time.sleep(0.2)
"""
REPOSITORY = {f"model/layer{n}.py": f"SIZE = {n}" for n in range(40)} | {
    "train.py": TRAIN,
    "requirements.txt": "--no-index\n./tiny-1-py3-none-any.whl",
    ".gitignore": "*.ckpt",
    "old.ckpt": "weights",
    ".env": f"HF_TOKEN={TOKEN}",
}
WHEEL = {
    "tiny.py": "NAME = 'tiny'",
    "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1",
    "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
    "tiny-1.dist-info/RECORD": "",
}
RECEIVER = """
import http.server, sys
class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer((sys.argv[1], 8099), Receiver).serve_forever()
"""
NOTEBOOK = f"""
from fournos.client import Client
with Client() as fournos:
    options = dict(name="py", gpus="h100:1", cpus="100m", memory="200Mi", workdir=".", secrets=["HF_TOKEN"])
    setup = "pip install -r requirements.txt"
    fournos.launch_sweep("{IMAGE}", "python train.py --lr=$(LR)", dict(LR=["1e-3", "1e-4"]), setup=setup, **options)
    fournos.wait_sweep("py")
    [job] = fournos.jobs(sweep="py", phase="Failed")
    fournos.retry(job.name)
    print(job.env["LR"], fournos.wait(job.name).phase, list(fournos.logs(job.name, attempt=1))[-1])
"""


@contextmanager
def background(hub, *argv, env):
    with hub.spawn(*argv, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process.stdout
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def messages(hub):
    """The team's notifications, a line each."""
    hub.create("Secret", {"name": "fournos-notifications"}, stringData={"default": f"json://{node.ADDRESS}:8099"})
    with background(hub, sys.executable, "-c", RECEIVER, node.ADDRESS, env={}) as lines:
        yield lines
    hub.kubectl("delete", "secret", "fournos-notifications")


@pytest.fixture
def ada(hub, messages):
    """The environment of a researcher's shell, after the administrator has done their part."""
    hub.load(images.cached(IMAGE, images.ROOT / "tests/e2e/python.Dockerfile", "bookworm"))
    (hub.directory / "data").mkdir()
    share(hub.directory / "data", hub)
    hub.kubectl("create", "serviceaccount", "researcher")
    values = {
        "access": {"submitters": [{"kind": "ServiceAccount", "name": "researcher", "namespace": HUB_NS}]},
        # New pods have the Secret with the addresses at once.
        "podAnnotations": {"test": "start"},
    }
    hub.upgrade_chart(values)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return {"KUBECONFIG": hub.kubeconfig_of("researcher"), "PATH": path, "HF_TOKEN": TOKEN}


@pytest.fixture
def repository(hub):
    folder = write_files(hub.directory / "repository", REPOSITORY)
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        for name, text in WHEEL.items():
            wheel.writestr(name, text)
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    return folder


def test_from_a_repository_to_a_finished_job(hub, ada, jobs, messages, repository):
    def sh(line, code=0):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = hub.spawn("env", f"--chdir={repository}", "sh", "-ec", line, env=ada, **output)
        said, _ = process.communicate(timeout=180)
        assert process.returncode == code and TOKEN not in said, said
        return said

    assert "8xh100" in sh("fournos clusters") and CLAIM in sh("fournos volumes")
    assert "stay behind: .env" in sh(f"fournos launch {TUNE} --notify end -- python train.py")
    eventually(lambda: sh("fournos describe tune"), lambda said: "Running on cluster east" in said)
    eventually(lambda: sh("fournos logs tune --all").count(f"trained tiny 39 {len(TOKEN)}") == 2)
    files = sh("fournos exec tune --worker 0 -- ls -A").split()
    assert set(files) == {".gitignore", "model", "requirements.txt", "tiny-1-py3-none-any.whl", "train.py"}
    with background(hub, "fournos", "port-forward", "tune", "6006", env=ada):
        fetch = "busybox wget -Y off -qO- http://127.0.0.1:6006/model/layer7.py || true"
        eventually(lambda: sh(fetch) == "SIZE = 7")

    public = hub.kubectl("get", "fournosjobs,workloads,pods,configmaps,events", "--all-namespaces", "--output=json")
    public += hub.kubectl("logs", "--selector=app.kubernetes.io/name=fournos", "--tail=-1")
    assert TOKEN not in public and base64.b64encode(TOKEN.encode()).decode() not in public

    sh("fournos exec tune -- touch /data/done; fournos wait tune")
    assert json.loads(messages.readline())["title"] == "Job tune succeeded"

    (repository / "model/layer39.py").write_text("SIZE = 'changed'")
    assert "trained tiny 39" in sh("fournos retry tune; fournos wait tune; fournos logs tune")
    sh(f"fournos launch {TUNE} --replace -- python train.py; fournos wait tune")
    assert "trained tiny changed" in sh("fournos logs tune")
    assert "trained tiny 39" in sh("fournos logs tune --attempt 1")

    sh(f"fournos launch --name lr {CODE} --sweep LR=1e-3,1e-4,1e-5 -- python train.py '--lr=$(LR)'")
    assert "2 Succeeded, 1 Failed" in sh("fournos wait --sweep lr", code=3)
    assert "--lr=1e-4" in sh("fournos logs lr-lr-1e-4")
    assert "1 job retried" in sh("fournos retry --sweep lr --failed; fournos wait --sweep lr")
    assert sh("fournos delete --sweep lr").count("deleted") == 3

    assert f"1e-4 Succeeded trained tiny changed {len(TOKEN)} --lr=1e-4" in sh(f"python -c {shlex.quote(NOTEBOOK)}")
