"""Ties child processes to this one, so that they end however it ends."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def tether() -> Iterator[int]:
    """Yield a process group whose members are killed when the block is left or this process dies.

    The group's leader waits on a pipe that only this process holds. The kernel closes the pipe also after a SIGKILL,
    which no handler could see, and the kill reaches grandchildren, which PR_SET_PDEATHSIG would not.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", "read -r _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
    ) as leader:
        yield leader.pid
