"""A workdir or a Secret on the user's machine, ready to be sent."""

import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from fournos.api import uploads
from fournos.api.uploads import MAX_SECRET_BYTES, PART_BYTES, Hold
from fournos.convert import ConversionError, secret_variables
from fournos.sdk.failure import CommandError
from fournos.sdk.workdir.archive import pack
from hearth.objects import Json, dig


@dataclass(frozen=True)
class Upload:
    name: str
    # Empty for one that a job names and that must be on the hub already.
    parts: tuple[bytes, ...] = field(default=(), repr=False)
    # What a refusal adds.
    largest_files: str = ""
    # A Secret's keys.
    variables: tuple[str, ...] = ()

    @classmethod
    def of_folder(cls, folder: Path, warn: Callable[[str], None]) -> Self:
        archive = pack(folder, warn)
        size = len(archive.content)
        parts = tuple(archive.content[start : start + PART_BYTES] for start in range(0, size, PART_BYTES))
        return cls(uploads.workdir_name(size, [*map(uploads.digest, parts)]), parts, archive.largest_files)

    @classmethod
    def of_secrets(cls, variables: Mapping[str, str]) -> Self:
        """Its name is random, because all who may view the job see it."""
        try:
            content = json.dumps(variables, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise CommandError("--secret takes only values that are UTF-8 text") from None
        if len(content) > MAX_SECRET_BYTES:
            raise CommandError(f"--secret takes {MAX_SECRET_BYTES // 2**10} KiB in all")
        return cls(uploads.SECRET_PREFIX + secrets.token_hex(16), (content,), variables=tuple(variables))

    @property
    def is_workdir(self) -> bool:
        return uploads.is_workdir(self.name)

    def __str__(self) -> str:
        return f"the {'workdir' if self.is_workdir else 'Secret'}" + ("" if self.parts else f" {self.name}")

    def hold(self, holder: str, *, dry_run: bool) -> Hold:
        digests = tuple(map(uploads.digest, self.parts)) if self.is_workdir else ()
        return Hold(self.name, holder, sum(map(len, self.parts)), digests, dry_run)

    def attach(self, job: Json) -> Json:
        if not self.is_workdir:
            try:
                return secret_variables.with_variables(job, self.variables, self.name)
            except ConversionError as error:
                raise CommandError(str(error)) from None
        if not isinstance(run := dig(job, "spec", "run"), dict):
            raise CommandError("a workdir is for a job with spec.run, and this one has none")
        return job | {"spec": job["spec"] | {"run": run | {"workdir": {"name": self.name, "parts": len(self.parts)}}}}
