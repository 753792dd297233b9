"""What `.gitignore` and `.fournosignore` leave out, by Git's rules."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pathspec import GitIgnoreSpec

OWN_FILE = ".fournosignore"
_FILES = (".gitignore", OWN_FILE)


class Rule:
    """One line. Unlike Git, pathspec also matches all that is below a match, so `!data/` would undo `*.ckpt`."""

    def __init__(self, file: Path, line: str) -> None:
        self.is_own = file.name == OWN_FILE
        self.excludes = not line.startswith("!")
        self._folder_depth = len(file.parent.parts)
        pattern = re.sub(r"(?<!\\) +$", "", line.removeprefix("!"))
        self._only_folders, pattern = pattern.endswith("/"), pattern.removesuffix("/")
        is_anchored, steps = "/" in pattern, pattern.removeprefix("/").split("/")
        self._name = GitIgnoreSpec.from_lines([f"/{steps[-1]}"]).patterns[0]
        self._path = GitIgnoreSpec.from_lines(["/" + "/".join(steps)]).patterns[0] if is_anchored else None
        self._depth = None if "**" in steps else len(steps)

    def matches(self, path: Path, is_folder: bool) -> bool:
        if (self._only_folders and not is_folder) or not self._name.match_file(path.name):
            return False
        steps = path.parts[self._folder_depth :]
        return not self._path or (self._depth in (None, len(steps)) and bool(self._path.match_file("/".join(steps))))


@dataclass(frozen=True)
class Rules:
    """Those that hold in one folder. The last that matches decides, and ours come after all of Git's."""

    rules: tuple[Rule, ...] = ()

    @classmethod
    def above(cls, folder: Path) -> Self:
        """Those of the repository around the folder, unless they leave out the very folder that was asked for."""
        chain = [folder, *folder.parents]
        top = next((index for index, each in enumerate(chain) if (each / ".git").exists()), 0)
        rules = cls()
        for index in range(top, 0, -1):
            rules = rules.entering(chain[index])
            if (rule := rules.deciding(chain[index - 1], is_folder=True)) and rule.excludes:
                return cls()
        return rules

    def entering(self, folder: Path) -> Self:
        added = (rule for name in _FILES for rule in _read(folder / name))
        return type(self)(tuple(sorted((*self.rules, *added), key=lambda rule: rule.is_own)))

    def deciding(self, path: Path, is_folder: bool) -> Rule | None:
        return next((rule for rule in reversed(self.rules) if rule.matches(path, is_folder)), None)


def _read(file: Path) -> Iterator[Rule]:
    content = file.read_bytes() if file.is_file() else b""
    # PowerShell's `>` writes UTF-16.
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16", "replace") if is_wide else content.decode("utf-8-sig", "surrogateescape")
    for line in text.splitlines():
        if line.strip(" !/") and not line.startswith("#"):
            with suppress(ValueError, re.error):  # For Git, too, a malformed pattern matches nothing.
                yield Rule(file, line)
