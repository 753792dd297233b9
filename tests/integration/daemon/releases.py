"""An earlier release, taken from Git."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.integration.hub import ROOT


@dataclass(frozen=True)
class Version:
    tree: Path

    @classmethod
    def of_commit(cls, commit, folder):
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        return cls(folder)

    @property
    def chart(self):
        return self.tree / "charts/fournos"

    @property
    def crds(self):
        return [yaml.safe_load(path.read_bytes()) for path in self.chart.glob("crds/*.yaml")]
