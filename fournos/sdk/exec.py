"""Runs a command in a job's container, over the channels that `kubectl exec` uses."""

import asyncio
import json
import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from subprocess import CompletedProcess

from aiohttp import ClientWebSocketResponse

from fournos.api import JOBS, Job
from fournos.apiserver.api import CHANNELS, CLOSABLE_CHANNELS, MOST_COMMAND_BYTES, SessionKind
from fournos.apiserver.relay import first_of
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError, Exit
from fournos.sdk.sessions import Pod, channels, send
from hearth.kube.errors import Unreachable
from hearth.objects import dig

# Under CLOSABLE_CHANNELS an API server makes up a success when it loses the node, but never another exit code.
# So a shell turns the command's 0 into this code, which the node sends after the last byte of output.
_SUCCEEDED = 197
_PROVE_SUCCESS = f'(exec "$@"); set -- $?; case $1 in 0) exit {_SUCCEEDED};; {_SUCCEEDED}) exit 1;; esac; exit $1'


class Channel(IntEnum):
    STDIN = 0
    STDOUT = 1
    STDERR = 2
    STATUS = 3
    RESIZE = 4
    CLOSE = 255


@dataclass(frozen=True)
class Streams:
    stdout: Callable[[bytes], object]
    stderr: Callable[[bytes], object]
    stdin: AsyncIterable[bytes] | None = None
    # With these, the command gets a terminal. Both are read only once it has been accepted.
    sizes: AsyncIterable[os.terminal_size] | None = None


async def execute(
    hub: Hub, name: str, command: Sequence[str], streams: Streams, worker: int | None, container: str | None
) -> int:
    """Returns the command's exit code."""
    _check(command)
    pod = await Pod.find(hub, await hub.load(JOBS, name, Job.of), worker)
    closes_stdin = bool(streams.stdin and not streams.sizes)  # A terminal has Ctrl-D to end its input.
    shell = ["sh", "-c", _PROVE_SUCCESS, "sh"] if closes_stdin else []
    options = {"command": [*shell, *command], "container": container}
    options |= {"stdin": "true" if streams.stdin else None, "tty": "true" if streams.sizes else None}
    protocol, status = CLOSABLE_CHANNELS if closes_stdin else CHANNELS, bytearray()
    async with pod.connect(SessionKind.EXEC, options, protocol) as socket:
        sinks = {Channel.STDOUT: streams.stdout, Channel.STDERR: streams.stderr, Channel.STATUS: status.extend}

        async def receive() -> None:
            async for channel, data in channels(socket):
                if data:
                    sinks[Channel(channel)](data)

        await first_of(receive(), _send_stdin(socket, streams.stdin), _send_sizes(socket, streams.sizes))
    code = exit_code(bytes(status)) if status else None
    if code is None or (closes_stdin and code == 0):
        raise Unreachable(
            f"the connection to pod {pod.name} was lost; output may be missing, and the command may still run"
        )
    return 0 if closes_stdin and code == _SUCCEEDED else code


async def capture(
    hub: Hub, name: str, command: Sequence[str], stdin: bytes | None, worker: int | None, container: str | None
) -> CompletedProcess[bytes]:
    async def once(data: bytes) -> AsyncIterator[bytes]:
        yield data

    out, err = bytearray(), bytearray()
    streams = Streams(out.extend, err.extend, once(stdin) if stdin else None)
    code = await execute(hub, name, command, streams, worker, container)
    return CompletedProcess(command, code, bytes(out), bytes(err))


def exit_code(status: bytes) -> int:
    """Of the Status that ends a session. It has none if the command did not start."""
    parsed = json.loads(status)
    if parsed.get("status") == "Success":
        return 0
    for cause in dig(parsed, "details", "causes") or ():
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise CommandError(parsed["message"])


def _check(command: Sequence[str]) -> None:
    if isinstance(command, str) or not command or not command[0]:
        raise CommandError("name a command, word by word", Exit.USAGE)
    try:
        size = sum(len(word.encode()) + len("&command=") for word in command)
    except UnicodeEncodeError:
        raise CommandError("the command is not valid UTF-8", Exit.USAGE) from None
    if size > MOST_COMMAND_BYTES:
        raise CommandError(f"a command may have {MOST_COMMAND_BYTES // 2**10} KiB; send more on stdin", Exit.USAGE)


async def _send_stdin(socket: ClientWebSocketResponse, stdin: AsyncIterable[bytes] | None) -> None:
    if stdin:
        with suppress(ConnectionError):
            async for chunk in stdin:
                await send(socket, Channel.STDIN, chunk)
            await send(socket, Channel.CLOSE, bytes([Channel.STDIN]))
    await asyncio.Future()  # Only the command's end ends the session.


async def _send_sizes(socket: ClientWebSocketResponse, sizes: AsyncIterable[os.terminal_size] | None) -> None:
    if sizes:
        with suppress(ConnectionError):
            async for size in sizes:
                await send(socket, Channel.RESIZE, json.dumps({"Width": size.columns, "Height": size.lines}).encode())
    await asyncio.Future()
