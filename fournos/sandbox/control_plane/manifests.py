"""The CRDs and webhook configurations that the hub starts with."""

import base64
from collections.abc import Collection
from pathlib import Path

import yaml

from fournos.sandbox.control_plane import kueue_build
from hearth.objects import Json


def chart() -> Path:
    """The Helm chart, which the wheel carries too."""
    here = Path(__file__).parents[1]
    # The repository's first: an editable install may hold a stale copy.
    source = here.parents[1] / "charts" / "fournos"
    return source if source.is_dir() else here / "chart"


def fournos_crds() -> list[Json]:
    return _read(*chart().glob("crds/*.yaml"))


def kueue_crds() -> list[Json]:
    crds = _read(*(kueue_build.prefix() / "crds").glob("*.yaml"))
    for crd in crds:
        # With only the stored version, no conversion webhook is needed.
        crd["spec"]["versions"] = [version for version in crd["spec"]["versions"] if version["storage"]]
    return crds


def kueue_webhooks(url: str, ca: str, groups: Collection[str]) -> list[Json]:
    """The webhooks for these API groups, served at `url`."""
    bundle = base64.b64encode(ca.encode()).decode()
    configurations = _read(kueue_build.prefix() / "webhooks.yaml")
    for configuration in configurations:
        configuration["metadata"] = {"name": "kueue"}
        configuration["webhooks"] = [
            webhook | {"clientConfig": {"url": url + webhook["clientConfig"]["service"]["path"], "caBundle": bundle}}
            for webhook in configuration["webhooks"]
            if webhook["rules"][0]["apiGroups"][0] in groups
        ]
    return configurations


def _read(*paths: Path) -> list[Json]:
    # The C loader, because the Workload CRD alone is 1.4 MB.
    return [document for path in paths for document in yaml.load_all(path.read_bytes(), yaml.CSafeLoader) if document]
