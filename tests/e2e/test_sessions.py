"""`exec` and `port-forward` into real pods, through the daemon's pods, with only the rights of a submitter."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.jobs import FOURNOS, HUB_NS, TARGET_NS, container, example
from tests.e2e.node import PAUSE_IMAGE

SERVER = """
trap exit TERM
mkdir /tmp/site && cd /tmp/site && echo "attempt $FOURNOS_ATTEMPT node $FOURNOS_NODE_INDEX" > who
python -m http.server --bind 127.0.0.1 6006 & wait
"""
# Runs inside the cluster's network namespace, where the forward listens.
FETCH = """
import sys, urllib.request
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
sys.stdout.buffer.write(opener.open(sys.argv[1], timeout=30).read())
"""


@pytest.fixture(scope="module")
def submitter(hub):
    """The environment of a ServiceAccount in `access.submitters`, on a hub that can fence."""
    hub.kubectl("create", "serviceaccount", "ada")
    values = {
        "access": {"submitters": [{"kind": "ServiceAccount", "name": "ada", "namespace": HUB_NS}]},
    }
    hub.upgrade_chart(values)
    return {"KUBECONFIG": hub.kubeconfig_of("ada")}


def serving(name, fence, uid):
    job = example("hello", PAUSE_IMAGE, disruptionLimit=1)
    job["metadata"]["name"], job["spec"]["failover"] = name, {"fence": fence}
    container(job, "launcher").update(command=["sh", "-c", SERVER], securityContext={"runAsUser": uid})
    job["spec"]["run"]["workers"] = {"replicas": 1} | job["spec"]["run"]["launcher"]
    return job


def read_until(descriptor, pattern):
    seen = b""
    while not (match := re.search(pattern, seen)):
        assert select.select([descriptor], [], [], 120)[0], seen
        chunk = os.read(descriptor, 4096)
        assert chunk, seen
        seen += chunk
    return match


@contextmanager
def terminal(hub, env, *args):
    """The command, on a terminal of 30 by 100 whose other end we hold."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    before = termios.tcgetattr(theirs)
    ends = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    process = hub.spawn(*FOURNOS, *args, env=env, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **ends)
    try:
        yield process, ours
        assert termios.tcgetattr(theirs) == before
    finally:
        os.close(ours)
        os.close(theirs)
        process.wait(30)


@pytest.mark.parametrize(("fence", "uid"), [(False, 0), (True, 1234)], ids=["root without a guard", "fenced user"])
def test_a_shell_and_a_port(hub, submitter, jobs, fence, uid):
    def run(*argv, stdin=b""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = hub.spawn(*argv, env=submitter, **pipes)
        out, err = process.communicate(stdin, timeout=120)
        return process.returncode, out, err

    def execute(*args, **more):
        return run(*FOURNOS, "exec", name, *args, **more)

    def fetch(port, path):
        return run(sys.executable, "-c", FETCH, f"http://127.0.0.1:{port}/{path}")[1]

    name = jobs.submit(serving(f"site-{uid}", fence, uid))
    eventually(lambda: jobs.reaches(name, "Running")["workers"]["ready"])
    assert ("fournos-guard" in json.dumps(jobs.pods(name)["worker-0"]["spec"])) == fence

    script = 'id -u; printf "[%s]" "$@"; echo $FOURNOS_NODE_INDEX >&2; exit 42'
    answer = execute("--worker=0", "--", "sh", "-c", script, "-", "a b&c=+%41", "", "Größe")
    assert answer == (42, f"{uid}\n[a b&c=+%41][][Größe]".encode(), b"1\n")
    blob = os.urandom(12 * 2**20)
    stored = execute("--worker=0", "-i", "--", "sh", "-c", "cat > /tmp/site/blob; wc -c < /tmp/site/blob", stdin=blob)
    assert stored == (0, b"%d\n" % len(blob), b"")
    # More than the connections hold, so that the command ends long before its output has arrived.
    code, copies, _ = execute("--worker=0", "--", "cat", *["/tmp/site/blob"] * 5)
    assert (code, len(copies), copies == blob * 5) == (0, 5 * len(blob), True)
    code, copies, said = execute("--worker=0", "-i", "--", "cat", *["/tmp/site/blob"] * 2)
    assert (code, copies == blob * 2, b"output may be missing" in said) in {
        (0, True, False),
        (1, False, True),
        (1, True, True),
    }
    code, _, said = execute("--", "no-such-program")
    assert (code, b"executable file not found" in said) == (1, True)
    assert b"belongs to the guard" in execute("-c", "fournos-guard", "--", "true")[2]

    with terminal(hub, submitter, "exec", name, "-it", "--", "bash") as (shell, keys):
        read_until(keys, rb"[$#] $")
        os.write(keys, b"stty size\r")
        read_until(keys, rb"30 100")
        os.write(keys, b"until [ \"$(stty size)\" = '50 132' ]; do sleep 0.1; done; echo re''sized; sleep 1000\r")
        termios.tcsetwinsize(keys, (50, 132))
        read_until(keys, rb"resized")
        os.write(keys, b"\x03")
        read_until(keys, rb"[$#] $")
        os.write(keys, b"exit 7\r")
        assert shell.wait(60) == 7

    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True}
    with hub.spawn(*FOURNOS, "port-forward", name, "--worker=0", ":6006", "7007:9", env=submitter, **output) as forward:
        try:
            notices = forward.stdout.fileno()
            port = int(read_until(notices, rb"127.0.0.1:(\d+) -> 6006\n.*7007 -> 9")[1])
            assert fetch(7007, "") == b""
            read_until(notices, rb"Port 9: nothing listens there")
            assert (fetch(port, "who"), fetch(port, "blob") == blob) == (b"attempt 1 node 1\n", True)

            hub.kubectl("delete", "pod", "-n", TARGET_NS, jobs.pods(name)["worker-0"]["metadata"]["name"])
            read_until(notices, rb"Reached worker-0 of attempt 2 on east")
            eventually(lambda: fetch(port, "who"), lambda seen: seen == b"attempt 2 node 1\n")

            with terminal(hub, submitter, "exec", name, "-it", "--", "bash") as (shell, keys):
                read_until(keys, rb"[$#] $")
                jobs.fournos("stop", name)
                assert shell.wait(60) != 0
            assert forward.wait(60) == 0
        finally:
            if forward.poll() is None:
                os.killpg(forward.pid, signal.SIGKILL)

    events = hub.kubectl("events", f"--for=fournosjob/{name}")
    for what in ("ran a command", "opened a terminal", "forwarded port 6006"):
        assert f"system:serviceaccount:{HUB_NS}:ada {what}" in events
    assert "no-such-program" not in events
