"""The flags of `launch` as a Python program gives them."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypedDict

from fournos.convert.launch import LaunchOptions
from fournos.sdk import launch
from fournos.sdk.failure import CommandError
from fournos.sdk.upload import Upload
from hearth.api import duration
from hearth.objects import Json

StrPath = str | os.PathLike[str]
# Text is written as on the command line: 90s, 20m, 4h or 2d.
Duration = timedelta | str


class LaunchKeywords(TypedDict, total=False):
    gpus: str
    nodes: int
    cpus: str | float
    memory: str
    env: Mapping[str, object]
    name: str
    cluster: str
    priority: str
    owner: str
    workdir: StrPath
    setup: str
    # The names of environment variables, or names with their values.
    secrets: Iterable[str] | Mapping[str, str]
    files: Iterable[StrPath]
    volumes: Iterable[str]
    notify: Iterable[str]
    restarts: int
    lease: Duration
    retries: int
    hang_timeout: Duration
    time: Duration
    grace: Duration


def prepare(
    image: str, command: str | Sequence[str], keywords: LaunchKeywords, warn: Callable[[str], None]
) -> tuple[Json, list[Upload]]:
    if unknown := keywords.keys() - LaunchKeywords.__annotations__:
        raise TypeError(f"launch() got an unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    if given.get("nodes", 1) < 1:
        raise CommandError("nodes must be 1 or more")
    for name in given.keys() & {"secrets", "files", "volumes", "notify"}:
        if not isinstance(value := given[name], Mapping):
            given[name] = [value] if isinstance(value, str | os.PathLike) else list(value)
    given |= {name: _duration(name, given[name]) for name in given.keys() & {"lease", "hang_timeout", "time", "grace"}}
    given |= {name: str(given[name]) for name in given.keys() & {"cpus", "memory"}}
    given["env"] = [f"{name}={value}" for name, value in given.get("env", {}).items()]
    files, workdir, secrets = given.pop("files", ()), given.pop("workdir", None), given.pop("secrets", ())
    options = LaunchOptions(image, _words(command), **given)
    return launch.prepare(
        options, [Path(each).expanduser() for each in files], workdir and Path(workdir), secrets, warn
    )


def _words(command: str | Sequence[str]) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else list(map(str, command))
    except ValueError as error:
        raise CommandError(f"the command cannot be split into words: {error}") from None


def _duration(name: str, value: Duration) -> timedelta:
    if isinstance(value, timedelta) and value >= timedelta(seconds=1):
        return value
    if isinstance(value, str) and re.fullmatch(r"[1-9][0-9]{0,5}[smhd]", value):
        return duration(value)
    raise CommandError(f"{name} takes a timedelta of a second or more, or text such as 90s, 30m, 4h or 2d")
