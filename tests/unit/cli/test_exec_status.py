"""What `exec` reports of a command that reads stdin. The command is real, and the cluster is simulated."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from aiohttp import WSMessage, WSMsgType

from fournos.sdk.exec import Channel, capture
from fournos.sdk.sessions import Pod
from hearth.kube.errors import Unreachable


class Session:
    """An API server's end, which reports success if it has lost the node."""

    def __init__(self, command, loses_node):
        self.command, self.loses_node, self.stdin, self.answers = command, loses_node, b"", asyncio.Queue()

    async def receive(self, _):
        return await self.answers.get()

    async def send_bytes(self, data):
        if data[0] == Channel.STDIN:
            self.stdin += data[1:]
            return
        ran = await asyncio.to_thread(subprocess.run, self.command, input=self.stdin, capture_output=True)
        out, code = (ran.stdout[:1], 0) if self.loses_node else (ran.stdout, ran.returncode)
        exited = {"details": {"causes": [{"reason": "ExitCode", "message": str(code)}]}}
        status = json.dumps(exited if code else {"status": "Success"}).encode()
        for channel, content in ((Channel.STDOUT, out), (Channel.STATUS, status)):
            self.answers.put_nowait(WSMessage(WSMsgType.BINARY, bytes([channel]) + content, None))
        self.answers.put_nowait(WSMessage(WSMsgType.CLOSED, None, None))


@pytest.fixture
def run(monkeypatch):
    async def run(command, loses_node=False):
        @asynccontextmanager
        async def connect(kind, options, protocol):
            yield Session(options["command"], loses_node)

        monkeypatch.setattr(Pod, "find", AsyncMock(return_value=SimpleNamespace(name="launcher", connect=connect)))
        return await capture(AsyncMock(), "train", command, b"input", None, None)

    return run


@pytest.mark.parametrize(
    ("command", "code", "output"),
    [
        (["cat"], 0, b"input"),
        (["printf", "[%s]", "$HOME; *", "", "a  b"], 0, b"[$HOME; *][][a  b]"),
        (["sh", "-c", "cat; exit 42"], 42, b"input"),
        (["sh", "-c", "exit 197"], 1, b""),
        (["no-such-program"], 127, b""),
    ],
)
async def test_only_a_command_that_succeeded_exits_with_0(run, command, code, output):
    ran = await run(command)
    assert (ran.args, ran.returncode, ran.stdout) == (command, code, output)


async def test_output_that_was_cut_short_is_no_success(run):
    with pytest.raises(Unreachable, match="output may be missing"):
        await run(["cat"], loses_node=True)
