"""docs/reference.md lists exactly the fields, settings and metrics that exist."""

import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from fournos.config.settings import FournosSettings
from fournos.config.tekton import TektonSettings
from hearth.settings import HearthSettings
from tests.integration.hub import ROOT


def rows(title):
    section = (ROOT / "docs/reference.md").read_text().split(f"## {title}\n")[1].split("\n## ")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line.startswith("| `")]


def leaves(schema, path):
    if "properties" not in schema:
        return {path}
    return {leaf for name, child in schema["properties"].items() for leaf in leaves(child, f"{path}.{name}")}


@pytest.mark.parametrize("kind", ["FournosJob", "FournosCluster"])
def test_fields(kind):
    crd = yaml.safe_load((ROOT / f"charts/fournos/crds/{kind.lower()}s.yaml").read_text())
    top = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    fields = leaves(top["spec"], "spec") | {f"status.{name}" for name in top["status"]["properties"]}
    assert {name for row in rows(kind) for name in re.findall(r"`(.+?)`", row[0])} == fields


def test_settings():
    defaults = {}
    for settings in (FournosSettings, HearthSettings, TektonSettings):
        for name, field in settings.model_fields.items():
            is_literal = field.default and not field.default_factory
            defaults[f"`{settings.model_config['env_prefix']}{name.upper()}`"] = (
                f"`{field.default}`".lower() if is_literal else None
            )
    assert {row[0]: row[1].lower() if row[1].startswith("`") else None for row in rows("Settings")} == defaults


async def test_metrics_exist_from_zero(fleet):
    served = {
        f"`{family.name}{'_total' * (family.type == 'counter')}`": family.samples[0].labels.keys() - {"le"}
        for family in text_string_to_metric_families((await fleet.daemon.get("/metrics")).text)
        if not family.name.startswith("process_")
    }
    assert {row[0]: set(filter(None, row[1].split(", "))) for row in rows("Metrics")} == served
