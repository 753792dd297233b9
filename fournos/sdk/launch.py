"""What `launch` takes from the user's machine: files, a folder and the values of secrets. It needs no hub."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from fournos.convert import ConversionError
from fournos.convert.launch import LaunchOptions
from fournos.convert.secret_variables import with_variables
from fournos.sdk.failure import CommandError, Exit
from fournos.sdk.upload import Upload
from hearth.documents import read_start
from hearth.objects import Json


def prepare(
    options: LaunchOptions,
    files: Iterable[Path],
    workdir: Path | None,
    secrets: Iterable[str] | Mapping[str, str],
    warn: Callable[[str], None],
) -> tuple[Json, list[Upload]]:
    """The job, and what is to be uploaded for it."""
    uploads = secret_uploads(secrets)
    try:
        job = replace(options, files=_read_files(files)).to_job()
        for upload in uploads:  # Here already, so that a clash is refused without a hub.
            job = with_variables(job, upload.variables, upload.name)
    except ConversionError as error:
        raise CommandError(str(error), Exit.USAGE) from None
    return job, [*uploads, Upload.of_folder(workdir, warn)] if workdir else uploads


def secret_uploads(secrets: Iterable[str] | Mapping[str, str]) -> list[Upload]:
    """One for them all, or none. A secret without a value takes that of the environment."""
    source = secrets if isinstance(secrets, Mapping) else os.environ
    values = {}
    for name in secrets:
        if not (name.isascii() and name.isidentifier()):  # It may be the secret itself, so it is not repeated.
            raise CommandError("--secret takes only the name of a variable, such as HF_TOKEN", Exit.USAGE)
        if not source.get(name):
            state = "is empty" if name in source else "is not set; export it first"
            raise CommandError(f"--secret {name}: the variable {state}", Exit.USAGE)
        values[name] = source[name]
    return [Upload.of_secrets(values)] if values else []


def _read_files(paths: Iterable[Path]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for path in paths:
        if path.name in files:
            raise CommandError(f"--file: two files are called {path.name}, and all go into one folder", Exit.USAGE)
        try:
            files[path.name] = read_start(path)
        except OSError as error:
            raise CommandError(f"{path}: {error.strerror}") from None
    return files
