"""The Fournos under test, which is the working tree or a commit, and the nearest job that it understands."""

import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import yaml

from benchmarks.replay.scenario import EVICTION_SECONDS, GRACE_SECONDS, RESTARTS, Scale
from benchmarks.replay.traces import Job
from hearth.objects import Json, dig
from tests.builders import gpus, run, template
from tests.integration.hub import ROOT, WORKLOAD


@dataclass(frozen=True)
class Version:
    name: str
    tree: Path

    @classmethod
    def working_tree(cls) -> Self:
        return cls("current", ROOT)

    @classmethod
    def of_commit(cls, commit: str, folder: Path) -> Self:
        found = subprocess.run(
            ["git", "rev-parse", "--verify", "--quiet", "--short", "--end-of-options", f"{commit}^{{commit}}"],
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        if found.returncode:
            raise ValueError(f"this repository has no commit {commit!r}")
        name = found.stdout.strip()
        archive = subprocess.run(["git", "archive", name], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        return cls(name, folder)

    @property
    def chart(self) -> Path:
        return self.tree / "charts/fournos"

    @cached_property
    def crds(self) -> list[Json]:
        return [yaml.safe_load(path.read_bytes()) for path in self.chart.glob("crds/*.yaml")]

    @cached_property
    def has_teams(self) -> bool:
        return "teams" in yaml.safe_load((self.chart / "values.yaml").read_bytes())

    def has_field(self, section: str, name: str) -> bool:
        [crd] = [each for each in self.crds if each["spec"]["names"]["kind"] == "FournosJob"]
        spec = dig(crd["spec"]["versions"][0], "schema", "openAPIV3Schema", "properties", "spec")
        return name in spec["properties"][section]["properties"]

    def manifest(self, job: Job, scale: Scale) -> Json:
        tolerations = [
            {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute"}
            | {"tolerationSeconds": EVICTION_SECONDS}
            for state in ("unreachable", "not-ready")
        ]
        pod = template("forever", terminationGracePeriodSeconds=GRACE_SECONDS, tolerations=tolerations)
        limits = {"backoffLimit": 2 * RESTARTS}
        if self.has_field("run", "disruptionLimit"):
            limits = {"backoffLimit": RESTARTS, "disruptionLimit": RESTARTS}
        failover = {"policy": "Always", "lostAfterSeconds": scale.lost_after}
        if self.has_field("failover", "fence"):
            # Stated for every job, since the releases that are compared differ in their default.
            failover["fence"] = job.fenced
        return {
            "metadata": {"name": job.name, "namespace": job.team if self.has_teams else WORKLOAD},
            "spec": {
                "owner": job.team,
                "hardware": gpus(job.gpus),
                "failover": failover,
                "run": run(pod, job.pods - 1, pod, framework="Torch", **limits),
            },
        }
