"""One supervised child process and its log."""

import asyncio
import os
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from signal import SIGTERM

from fournos.sandbox.errors import SandboxError

_POLL_SECONDS = 0.05


class Process:
    """A child in the process group `group`. `env` is added to this process's environment."""

    def __init__(self, argv: Sequence[str | Path], env: Mapping[str, str], log: Path, group: int) -> None:
        self.log = log
        with log.open("ab") as output:
            try:
                self._child = subprocess.Popen(
                    argv,
                    env={**os.environ, **env},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    process_group=group,
                )
            except OSError as error:
                raise SandboxError(f"cannot start {argv[0]}: {error.strerror}") from error
        self.pid = self._child.pid

    @property
    def name(self) -> str:
        return self.log.stem

    @property
    def returncode(self) -> int | None:
        return self._child.poll()

    async def wait(self) -> int:
        while (code := self.returncode) is None:  # noqa: ASYNC110 - Popen offers nothing to await.
            await asyncio.sleep(_POLL_SECONDS)
        return code

    async def stop(self, signal: int = SIGTERM, timeout: float = 30) -> int:
        """Send the signal and return the exit code. A process that outlasts the timeout is killed."""
        self._child.send_signal(signal)
        try:
            return await asyncio.wait_for(self.wait(), timeout)
        except TimeoutError:
            return self.kill()

    def kill(self) -> int:
        self._child.kill()
        return self._child.wait()

    async def until(self, ready: Callable[[], Awaitable[bool]], timeout: float = 120) -> None:
        """Wait for `ready`, and fail with the end of the log if the process exits or takes too long."""
        try:
            async with asyncio.timeout(timeout):
                while not await ready():
                    if self.returncode is not None:
                        raise self.failure(f"exited with code {self.returncode}")
                    await asyncio.sleep(2 * _POLL_SECONDS)
        except TimeoutError:
            raise self.failure(f"was not ready after {timeout:g} s") from None

    def failure(self, what: str) -> SandboxError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-10:])
        return SandboxError(f"{self.name} {what}. Its log ends:\n{tail}")
