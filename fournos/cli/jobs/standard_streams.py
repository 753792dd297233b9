"""This process's stdin, stdout, stderr and terminal, lent to a command in a pod. Every byte passes unchanged."""

import asyncio
import os
import signal
import sys
import termios
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from tty import setraw
from typing import BinaryIO

from fournos.cli.terminal import warn
from fournos.sdk.exec import Streams
from fournos.sdk.sessions import CHUNK_BYTES

_STDIN = 0


@contextmanager
def standard_streams(*, stdin: bool, tty: bool) -> Iterator[Streams]:
    if tty and not (stdin and os.isatty(_STDIN)):
        warn("the command gets no terminal: that takes -i, and a terminal as stdin")
        tty = False
    with ExitStack() as stack:
        out, err = (partial(_write, each.buffer) for each in (sys.stdout, sys.stderr))
        yield Streams(out, err, _input(stack, tty) if stdin else None, _sizes(stack) if tty else None)


def _write(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()


async def _input(stack: ExitStack, tty: bool) -> AsyncIterator[bytes]:
    """Read by a thread: the event loop cannot watch a file, and would leave a shared pipe or terminal non-blocking."""
    loop, chunks = asyncio.get_running_loop(), asyncio.Queue[bytes](1)

    def read() -> None:
        with suppress(RuntimeError, CancelledError):  # The loop has ended.
            for chunk in _chunks():
                asyncio.run_coroutine_threadsafe(chunks.put(chunk), loop).result()

    if tty:
        stack.enter_context(_raw_mode())
    threading.Thread(target=read, daemon=True).start()
    while chunk := await chunks.get():
        yield chunk


def _chunks() -> Iterator[bytes]:
    with suppress(OSError):  # A terminal that has hung up.
        yield from iter(partial(os.read, _STDIN, CHUNK_BYTES), b"")
    yield b""


async def _sizes(stack: ExitStack) -> AsyncIterator[os.terminal_size]:
    loop, resized = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGWINCH, resized.set)
    stack.callback(loop.remove_signal_handler, signal.SIGWINCH)
    while True:
        yield os.get_terminal_size(_STDIN)
        await resized.wait()
        resized.clear()


@contextmanager
def _raw_mode() -> Iterator[None]:
    """Ctrl-C then goes to the command, like any other key."""
    restore = partial(termios.tcsetattr, _STDIN, termios.TCSADRAIN, termios.tcgetattr(_STDIN))

    def terminate(number: int, _: object) -> None:
        restore()
        os._exit(128 + number)

    before = signal.signal(signal.SIGTERM, terminate)
    setraw(_STDIN, termios.TCSADRAIN)  # The default would drop what has been typed ahead.
    try:
        yield
    finally:
        restore()
        signal.signal(signal.SIGTERM, before)
