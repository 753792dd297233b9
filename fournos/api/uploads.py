"""Uploads: the workdirs and Secrets that a user stores on the hub for jobs, and the requests that store them.

Only the daemon writes them, and it checks each name against the content. So a user needs no right to a Secret or a
ConfigMap. An upload is first held, then its missing parts are sent, and the hold is released once its jobs exist.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from hearth.objects import Model

# On every object of an upload, on the hub and on a target: the upload's name.
UPLOAD_LABEL = "fournos.dev/upload"
WORKDIR_PREFIX, SECRET_PREFIX = "fournos-workdir-", "fournos-secret-"
UPLOAD_NAME = re.compile(r"fournos-(?:workdir|secret)-[0-9a-f]{32}")
# Each part of a workdir is a ConfigMap with this one key.
PART_KEY = "part"
PART_BYTES = 512 * 2**10
MAX_PARTS = 16
MAX_WORKDIR_BYTES = MAX_PARTS * PART_BYTES
MAX_SECRET_BYTES = 128 * 2**10

_Name = Annotated[str, Field(pattern=f"^{UPLOAD_NAME.pattern}$")]
_Holder = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


@dataclass(frozen=True, slots=True)
class Hold(Model):
    """Keeps an upload although no job names it yet. Without a size, the upload must be on the hub already."""

    name: _Name
    holder: _Holder
    size: Annotated[int, Field(ge=0, le=MAX_WORKDIR_BYTES)] = 0
    # Of a workdir's parts. A Secret has one part and no digest, which would let a reader try out guesses.
    digests: tuple[Annotated[str, Field(pattern="^[0-9a-f]{64}$")], ...] = ()
    dry_run: bool = False


@dataclass(frozen=True, slots=True)
class Part(Model):
    """A piece of a workdir's tar.gz, or a Secret's variables as a JSON object. The content is in base64."""

    name: _Name
    index: Annotated[int, Field(ge=0)]
    content: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Release(Model):
    name: _Name
    holder: _Holder


@dataclass(frozen=True, slots=True)
class UploadRequest(Model):
    """Has one of the three. The answer to a hold lists the indexes of the parts to send, as `missing`."""

    hold: Hold | None = None
    part: Part | None = None
    release: Release | None = None


def digest(part: bytes) -> str:
    return hashlib.sha256(part).hexdigest()


def workdir_name(size: int, digests: Sequence[str]) -> str:
    """A digest of digests, so that each part can be checked as it arrives."""
    return WORKDIR_PREFIX + digest(f"{size} {' '.join(digests)}".encode())[:32]


def is_workdir(name: str) -> bool:
    return name.startswith(WORKDIR_PREFIX)


def part_name(upload: str, index: int) -> str:
    return f"{upload}-{index}"


def named_in(spec: object) -> set[str]:
    """Wherever a job's spec names an upload, and also in a spec that cannot be parsed."""
    return set(UPLOAD_NAME.findall(repr(spec)))
