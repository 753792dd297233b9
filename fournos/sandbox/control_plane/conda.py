"""Installs conda-forge packages into the cache, with no conda on the machine."""

import asyncio
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import rattler
from rattler import exceptions

from fournos.sandbox.control_plane import cache
from fournos.sandbox.errors import SandboxError
from fournos.sandbox.progress import step

_FAILURES = (
    exceptions.GatewayError,
    exceptions.InstallerError,
    exceptions.InvalidMatchSpecError,
    exceptions.SolverError,
)


def bin_dir(specs: Sequence[str]) -> Path:
    """The bin folder of an environment with these packages, such as `["python 3.9.*"]`, installed on first use."""
    if isinstance(specs, str) or not specs:
        raise SandboxError(f"expected a list of conda-forge packages, such as ['python 3.9.*'], not {specs!r}")

    def fill(prefix: Path) -> None:
        # A thread of its own, because the caller's may already run an event loop.
        with ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(asyncio.run, _install(specs, prefix)).result()
            except _FAILURES as error:
                raise SandboxError(f"cannot install {', '.join(specs)} from conda-forge: {error}") from error

    name = re.split(r"[^\w-]", specs[0])[0]
    return cache.entry(name, "\n".join(sorted(specs)), fill) / "bin"


async def _install(specs: Sequence[str], prefix: Path) -> None:
    # Downloads live inside the entry, so those of an interrupted install go away with it.
    with TemporaryDirectory(dir=prefix) as downloads:
        gateway = rattler.Gateway(cache_dir=Path(downloads) / "index")
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=machine)
        megabytes = sum(record.size or 0 for record in records) / 1e6
        with step(f"Installing {', '.join(specs)} ({megabytes:.0f} MB)"):
            await rattler.install(records, prefix, cache_dir=Path(downloads) / "packages", show_progress=False)
