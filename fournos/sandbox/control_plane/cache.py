"""The user's cache folder: each entry is filled once, whoever else is trying and however often it is interrupted."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from fournos.sandbox.errors import SandboxError
from fournos.sandbox.progress import step


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "fournos"


def entry(name: str, recipe: str, fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` has completed for this recipe; another recipe gets another folder."""
    folder = root() / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    # Conda packages have their final path written into them, so a marker stands in for an atomic rename.
    marker = folder / ".complete"
    if marker.exists():
        return folder
    lock = FileLock(f"{folder}.lock")
    try:
        root().mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        with step(f"Waiting for another process to install {name}"):
            lock.acquire()
    except OSError as error:
        raise SandboxError(f"cannot write to {root()}: {error.strerror}; set XDG_CACHE_HOME") from error
    try:
        if not marker.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            marker.touch()
    finally:
        lock.release()
    return folder
