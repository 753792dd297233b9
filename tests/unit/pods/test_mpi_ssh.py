"""The script that mpirun runs as ssh, with a simulated ssh behind it."""

import os
import subprocess
from importlib.resources import files
from pathlib import Path

import pytest

# Called as `ssh -E log ...`. Its first call fails as the test says, and any later one works.
SIMULATED_SSH = """#!/bin/sh
log=$2; shift 2
printf '[%s]' "$@"; echo
[ "$1" = -i ] && [ -f "$2" ] && ls -lL "$2" >&2 && cat "$2" >&2
[ -e "$0.called" ] && exit 0
touch "$0.called"; echo "$COMPLAINT" >> "$log"; exit 255
"""
UNRESOLVED = "ssh: Could not resolve hostname worker-0: Name or service not known"


def call(folder, words, complaint="", patience=0):
    (folder / "ssh").write_text(SIMULATED_SSH)
    (folder / "ssh").chmod(0o755)
    script = files("fournos.backends.native").joinpath("ssh.sh").read_text().replace("@STARTUP_TIMEOUT@", str(patience))
    env = {"PATH": f"{folder}:{os.environ['PATH']}", "COMPLAINT": complaint}
    return subprocess.run(["sh", "-c", script, "-", *words], env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("complaint", "patience", "calls", "status"),
    [
        pytest.param(UNRESOLVED, 60, 2, 0, id="no name yet"),
        pytest.param("ssh: connect to host worker-0 port 22: Connection refused", 60, 2, 0, id="no sshd yet"),
        pytest.param(UNRESOLVED, 0, 1, 255, id="out of time"),
        pytest.param("Connection to worker-0 closed by remote host.", 60, 1, 255, id="the command may have run"),
    ],
)
def test_it_tries_again_only_while_the_command_has_not_run(tmp_path, complaint, patience, calls, status):
    done = call(tmp_path, ["worker-0", "a  b; $c *"], complaint, patience)
    assert (done.returncode, done.stdout.splitlines()) == (status, ["[worker-0][a  b; $c *]"] * calls)
    assert complaint in done.stderr


@pytest.mark.parametrize(
    ("given", "passed"),
    [
        pytest.param("-q -x host proxy", "-x host proxy", id="before the host"),
        pytest.param("-q host train -q", "host train -q", id="the command's own"),
        pytest.param("-p 22 -o A=b -q host -q", "-p 22 -o A=b host -q", id="after options with values"),
        pytest.param("-xp 22 -q host ls -q", "-xp 22 host ls -q", id="after joined options"),
        pytest.param("-oBatchMode=no -q host ls -q", "-oBatchMode=no host ls -q", id="after an attached value"),
        pytest.param("-i -q host", "-i -q host", id="as a value"),
        pytest.param("-q -- host ls -q", "-- host ls -q", id="after the end of options"),
    ],
)
def test_q_is_dropped_only_before_the_host(tmp_path, given, passed):
    assert call(tmp_path, given.split()).stdout.strip() == "".join(f"[{word}]" for word in passed.split())


@pytest.mark.parametrize(("mode", "is_copied"), [(0o600, False), (0o640, True)], ids=["as mounted", "under fsGroup"])
def test_ssh_gets_a_key_that_only_its_owner_can_read(tmp_path, mode, is_copied):
    key = tmp_path / "id_rsa"
    key.write_text("the key")
    key.chmod(mode)
    done = call(tmp_path, ["-i", str(key), "host", "train", "-i", str(key)])
    _, given, *rest = done.stdout.strip("[]\n").split("][")
    assert (done.stderr[:10], "the key" in done.stderr) == ("-rw-------", True)
    assert rest == ["host", "train", "-i", str(key)]
    assert (given != str(key), Path(given).exists()) == (is_copied, not is_copied)
