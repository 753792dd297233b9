"""A folder as a tar.gz. The same files give the same bytes, whoever packs them and whenever."""

import gzip
import io
import os
import stat
import tarfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fournos.api.uploads import MAX_WORKDIR_BYTES
from fournos.sdk.failure import CommandError
from fournos.sdk.workdir.credentials import looks_like_credential
from fournos.sdk.workdir.ignore import OWN_FILE, Rules
from hearth.objects import listing

# Past either, a folder is refused without being read to its end.
MAX_ENTRIES = 50_000
MAX_UNPACKED_BYTES = 256 * 2**20
# The start of 2020. A wheel cannot be built from files that are older than 1980.
_MODIFIED = 1577836800
_LEAVE_OUT = f"name what the job does not need in {OWN_FILE}, and put data on a volume"


@dataclass(frozen=True)
class Archive:
    content: bytes = field(repr=False)
    # A sentence for a refusal.
    largest_files: str


def pack(folder: Path, warn: Callable[[str], None]) -> Archive:
    """Raises CommandError. `warn` hears of what stays behind although no ignore file names it."""
    try:
        root = folder.expanduser().resolve(strict=True)
        contents = _Contents(root)
        if contents.credentials:
            warn(
                f"these look like credentials, and stay behind: {listing(contents.credentials)}. Pass a value with "
                f"--secret, or take a file along with a line such as !{contents.credentials[0]} in {OWN_FILE}"
            )
        if contents.special_files:
            warn(f"these are not regular files, and stay behind: {listing(contents.special_files)}")
        return _compress(root, contents.entries)
    except OSError as error:
        raise CommandError(f"workdir: {error.filename or folder}: {error.strerror or error}") from None
    except (CommandError, RuntimeError) as error:  # The second is a circle of links, or folders without end.
        raise CommandError(f"workdir {folder}: {error}") from None


class _Contents:
    def __init__(self, root: Path) -> None:
        self.entries: list[tarfile.TarInfo] = []
        self.credentials: list[str] = []
        self.special_files: list[str] = []
        self._root = root
        for entry in self._walk(root, Rules.above(root)):
            entry.mtime = _MODIFIED
            self.entries.append(entry)
            if len(self.entries) > MAX_ENTRIES:
                raise CommandError(f"it has more than {MAX_ENTRIES} files, such as {entry.name}; {_LEAVE_OUT}")

    def _walk(self, folder: Path, rules: Rules) -> Iterator[tarfile.TarInfo]:
        rules = rules.entering(folder)
        for path in sorted(folder.iterdir()):
            status = path.lstat()
            rule = rules.deciding(path, stat.S_ISDIR(status.st_mode))
            if path.name == ".git" or (rule and rule.excludes):
                continue
            entry = tarfile.TarInfo(path.relative_to(self._root).as_posix())
            if stat.S_ISDIR(status.st_mode):
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                yield entry
                yield from self._walk(path, rules)
            elif stat.S_ISLNK(status.st_mode):
                entry.type, entry.linkname = tarfile.SYMTYPE, self._link_target(path, entry.name)
                yield entry
            elif not stat.S_ISREG(status.st_mode):
                self.special_files.append(entry.name)
            elif not (rule and rule.is_own) and looks_like_credential(path):
                self.credentials.append(entry.name)
            else:
                entry.size, entry.mode = status.st_size, 0o755 if status.st_mode & stat.S_IXUSR else 0o644
                yield entry

    def _link_target(self, link: Path, name: str) -> str:
        written, target = link.readlink(), Path(os.path.realpath(link))
        if not target.is_relative_to(self._root):
            raise CommandError(
                f"the link {name} leads out of the folder, to {target}; put a copy there, or name it in {OWN_FILE}"
            )
        # The folder has another name and place in the pod.
        is_portable = not written.is_absolute() and ".." not in written.parts
        return (written if is_portable else Path(os.path.relpath(target, link.parent))).as_posix()


class _Full(Exception):
    pass


class _BoundedBuffer(io.BytesIO):
    def write(self, data: Any, /) -> int:
        written = super().write(data)
        if self.tell() > MAX_WORKDIR_BYTES:
            raise _Full
        return written


def _compress(root: Path, entries: list[tarfile.TarInfo]) -> Archive:
    files = sorted((each for each in entries if each.isfile()), key=lambda each: -each.size)
    if not files:
        raise CommandError("it holds no file, or its ignore files leave all of them out")
    largest = "The largest files are " + ", ".join(f"{each.name} ({_size(each.size)})" for each in files[:5])
    if (size := sum(each.size for each in files)) > MAX_UNPACKED_BYTES:
        limits = f"{_size(MAX_UNPACKED_BYTES)}, or {_size(MAX_WORKDIR_BYTES)} compressed"
        raise CommandError(f"it has {_size(size)}, and the limit is {limits}; {_LEAVE_OUT}. {largest}")
    buffer = _BoundedBuffer()
    try:
        with (
            gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as compressed,
            # This format stores a name as its bytes, whatever the locale of the image's tar.
            tarfile.open(fileobj=compressed, mode="w", format=tarfile.GNU_FORMAT) as archive,
        ):
            for entry in entries:
                with (root / entry.name).open("rb") if entry.isfile() else nullcontext() as content:
                    archive.addfile(entry, content)
    except _Full:
        limit = _size(MAX_WORKDIR_BYTES)
        raise CommandError(f"it has more than {limit} when compressed; {_LEAVE_OUT}. {largest}") from None
    return Archive(buffer.getvalue(), largest)


def _size(count: int) -> str:
    return f"{round(count / 2**20, 1):g} MiB" if count >= 2**20 else f"{round(count / 2**10, 1):g} KiB"
