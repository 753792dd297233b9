"""The sandbox's parts that need no control plane."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from fournos.cli.sandbox import app
from fournos.sandbox import SandboxError, programs
from fournos.sandbox.control_plane import cache
from fournos.sandbox.control_plane.process import Process
from fournos.sandbox.control_plane.tether import tether

PARENT = """
import subprocess, sys
from fournos.sandbox.control_plane.tether import tether
with tether() as group:
    subprocess.Popen(["sh", "-c", "sleep 600 & echo started; wait"], process_group=group)
    sys.stdin.read()
"""

INSTALLER = """
import sys
from fournos.sandbox.control_plane import cache
def fill(folder):
    (folder / "half").touch()
    print("started", flush=True)
    sys.stdin.read()
cache.entry("tool", "v1", fill)
"""


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@contextmanager
def started(code):
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", code], stdin=pipe, stdout=pipe) as process:
        assert process.stdout.readline() == b"started\n"
        yield process


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(signal.SIGINT, id="SIGINT"),
        pytest.param(signal.SIGTERM, id="SIGTERM"),
        pytest.param(signal.SIGKILL, id="SIGKILL"),
    ],
)
def test_children_and_grandchildren_end_with_their_parent(number):
    with started(PARENT) as parent:
        parent.send_signal(number)
        # They all hold this pipe, so it ends only when the last of them has.
        assert parent.stdout.read() == b""


async def test_a_child_that_exits_early_is_reported_with_its_log(tmp_path):
    async def never():
        return False

    with tether() as group:
        process = Process(["sh", "-c", "echo $WHY; exit 3"], {"WHY": "port in use"}, tmp_path / "etcd.log", group)
        with pytest.raises(SandboxError, match=r"etcd exited with code 3\. Its log ends:\nport in use"):
            await process.until(never)


@pytest.mark.parametrize(
    ("killed", "content"),
    [pytest.param(False, "half", id="first_finishes"), pytest.param(True, "whole", id="first_is_killed")],
)
def test_a_second_installer_takes_the_first_ones_result_or_starts_afresh(killed, content):
    with ThreadPoolExecutor() as thread, started(INSTALLER) as first:
        second = thread.submit(cache.entry, "tool", "v1", lambda folder: (folder / "whole").touch())
        if killed:
            first.kill()
    assert {path.name for path in second.result().iterdir()} == {".complete", content}


def test_an_unknown_program_is_refused_with_the_choices():
    with pytest.raises(SandboxError, match=r"unknown program 'docker'; choose from etcd, helm"):
        programs.ensure("docker")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param(["up", "--clusters", "East"], "'East' cannot name a cluster", id="upper_case_name"),
        pytest.param(["up", "--clusters", ""], "'' cannot name a cluster", id="empty_name"),
        pytest.param(["up", "--clusters", "a,a"], "'a' is named twice", id="name_twice"),
        pytest.param(["up", "--clusters", "hub"], "is the hub's name", id="named_hub"),
        pytest.param(["status"], "no sandbox is running", id="status_without_a_sandbox"),
        pytest.param(["cut", "east"], "no sandbox is running", id="cut_without_a_sandbox"),
        pytest.param(["node", "kill", "east", "east-0"], "no sandbox is running", id="node_kill_without_a_sandbox"),
    ],
)
def test_the_command_fails_in_one_line(arguments, message):
    result = CliRunner().invoke(app, arguments)
    [line] = result.output.splitlines()
    assert result.exit_code == 1
    assert message in line


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    result = CliRunner().invoke(app, ["up"])
    assert result.exit_code == 1
    assert "fournos[sandbox]" in result.output
