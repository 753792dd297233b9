"""The barrier on the oldest Python that it supports, laid out as it is mounted in pods."""

import os
import shutil
import subprocess

import pytest

import fournos.barrier
from fournos.sandbox.ports import free_port
from fournos.sandbox.programs import bin_dir

TWICE = """
import sys
from fournos.barrier import barrier
assert sys.version_info[:2] == (3, 9)
barrier("start", timeout=60)
barrier("end", timeout=60)
"""


@pytest.fixture(scope="module")
def python39():
    return bin_dir(["python 3.9.*"])


@pytest.fixture
def node(python39, tmp_path):
    (tmp_path / "fournos").mkdir()
    shutil.copy(fournos.barrier.__file__, tmp_path / "fournos" / "barrier.py")
    shutil.copy(fournos.barrier.__file__, tmp_path / "fournos-barrier")
    env = {
        "PATH": f"{tmp_path}:{python39}:{os.defpath}",
        "PYTHONPATH": str(tmp_path),
        "FOURNOS_NODE_COUNT": "3",
        "FOURNOS_NODE_0_ADDRESS": "127.0.0.1",
        "FOURNOS_BARRIER_PORT": str(free_port()),
        "FOURNOS_BARRIER_TOKEN": "attempt-one",
    }
    processes = []

    def start(index, *argv):
        variables = {**env, "FOURNOS_NODE_INDEX": str(index)}
        processes.append(subprocess.Popen(argv, env=variables, cwd=tmp_path, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_the_import_and_the_command_meet(node):
    nodes = [
        node(0, "python3", "-c", TWICE),
        node(1, "python3", "-c", TWICE),
        node(2, "sh", "-c", "fournos-barrier start --timeout 60 && fournos-barrier end --timeout 60"),
    ]
    assert [(process.communicate()[1], process.returncode) for process in nodes] == [("", 0)] * 3


def test_a_timeout_names_the_missing_node_on_every_node(node):
    for process in node(1, "fournos-barrier"), node(0, "fournos-barrier", "--timeout", "6"):
        assert "missing: node 2" in process.communicate()[1]
        assert process.returncode == 1
