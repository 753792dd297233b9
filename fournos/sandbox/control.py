"""Starts the background sandbox and talks to it: one JSON line each way, over a socket in its private folder."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fournos.sandbox.errors import SandboxError

# Relative to `home()`, because the path of a Unix socket may have only about 100 bytes.
SOCKET = "control.sock"
_PATIENCE_SECONDS = 30


class NotRunning(SandboxError):
    def __init__(self) -> None:
        super().__init__("no sandbox is running; start one with `fournos sandbox up`")


def home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state").absolute() / "fournos" / "sandbox"


def lock() -> FileLock:
    """The supervisor holds this for as long as it or any of its children runs."""
    return FileLock(home() / "supervisor.lock")


def start(
    clusters: Sequence[str], *, daemon: bool, prometheus: bool, teams: Sequence[str], archive: bool
) -> dict[str, Any]:
    """Start the supervisor, and return its status once everything is ready."""
    log = home() / "supervisor.log"
    try:
        home().mkdir(parents=True, exist_ok=True, mode=0o700)
        errors = log.open("ab")
    except OSError as error:
        raise SandboxError(f"cannot write to {home()}: {error.strerror}; set XDG_STATE_HOME") from error
    arguments = json.dumps([clusters, daemon, prometheus, teams, archive])
    with errors:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "fournos.sandbox.supervisor", arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
    assert supervisor.stdout
    try:
        with supervisor.stdout:
            return _answer(supervisor.stdout.readline())
    except BaseException:
        supervisor.terminate()
        supervisor.wait()
        raise


def ask(command: str, *arguments: str) -> dict[str, Any]:
    """Have the supervisor carry out a command, and return its status afterwards."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_PATIENCE_SECONDS)
        try:
            with chdir(home()):
                connection.connect(SOCKET)
            connection.sendall(json.dumps([command, *arguments]).encode() + b"\n")
            with connection.makefile("rb") as answers:
                return _answer(answers.readline())
        except (FileNotFoundError, ConnectionError):
            raise NotRunning from None
        except OSError as error:
            raise SandboxError(f"cannot reach the sandbox in {home()}: {error}") from error


def stop() -> None:
    """Return when every process of the sandbox has ended."""
    pid = ask("down")["pid"]
    try:
        with lock().acquire(_PATIENCE_SECONDS):
            pass
    except Timeout:
        raise SandboxError(f"the sandbox has not stopped; `kill -9 {pid}` ends all of it") from None


def _answer(line: bytes) -> dict[str, Any]:
    if not line:
        raise SandboxError(f"the sandbox stopped unexpectedly; see {home() / 'supervisor.log'}")
    answer: dict[str, Any] = json.loads(line)
    if "error" in answer:
        raise SandboxError(answer["error"])
    return answer
