"""Today's code opens whole what release 0.1.0 stored, and still offers all that it offered."""

import json
from pathlib import Path

import pytest
import yaml

from fournos.api import Job, Phase
from fournos.api.limits import MAX_NUMBER
from fournos.config.settings import FournosSettings
from fournos.config.tekton import TektonSettings
from fournos.core.workload import Workload
from hearth.api import Cluster
from hearth.kueue import Flavor, Queue, entries
from hearth.objects import dig
from hearth.quota.holds import true_groups
from hearth.settings import HearthSettings
from tests.release import CAPTURE, SURFACE, stored, surface
from tests.release.compare import lost, tightened

CHART = Path(__file__).parents[3] / "charts/fournos"


def named(kind):
    return [pytest.param(obj, id=obj["metadata"]["name"]) for obj in stored("hub", kind)]


def served(obj):
    return obj | {"metadata": obj["metadata"] | {"resourceVersion": "1"}}


def test_the_stored_jobs_are_in_every_released_phase():
    [version] = SURFACE["crds"]["fournosjobs.yaml"]["versions"]
    phases = dig(version, "schema", "openAPIV3Schema", "properties", "status", "properties", "phase", "enum")
    assert {Job.of(served(job)).status.phase for job in stored("hub", "FournosJob")} == set(map(Phase, phases))


@pytest.mark.parametrize("obj", named("FournosJob") + named("FournosCluster"))
def test_a_stored_object_opens_whole(obj):
    opened = (Job if obj["kind"] == "FournosJob" else Cluster).of(served(obj))
    # The engine's own field is never read or written. The upgrade test shows that it stays.
    status = {key: value for key, value in obj["status"].items() if key != "engineStatus"}
    assert lost(obj["spec"], opened.spec.to_json(), "spec") + lost(status, opened.status.to_json(), "status") == []


@pytest.mark.parametrize("obj", named("Workload"))
def test_a_stored_workload_is_admitted_where_its_job_is(obj):
    [job] = [job for job in stored("hub", "FournosJob") if job["metadata"]["name"] == obj["metadata"]["name"]]
    assert (Workload.of(served(obj)).flavor or None) == job["status"].get("cluster")


def test_the_stored_quarantine_and_its_saved_quota_are_understood():
    flavors = [Flavor.of(served(obj)) for obj in stored("hub", "ResourceFlavor")]
    assert [flavor.meta.name for flavor in flavors if flavor.quarantined] == ["north"]
    [queue] = stored("hub", "ClusterQueue")
    groups, unreadable = true_groups(Queue.of(served(queue)))
    north = dict(entries(groups))["north"]
    assert {name: quota.to_json() for name, quota in north.items()} == CAPTURE["quotaBeforeQuarantine"]
    assert not unreadable


def without_largest_number(schema):
    if not isinstance(schema, dict):
        return schema
    return {key: without_largest_number(value) for key, value in schema.items() if value != MAX_NUMBER}


@pytest.mark.parametrize("file", SURFACE["crds"])
def test_a_crd_takes_all_that_it_took(file):
    old, new = SURFACE["crds"][file], yaml.safe_load((CHART / "crds" / file).read_text())["spec"]
    [was], [now] = old["versions"], [version for version in new["versions"] if version["name"] == "v1"]
    # Larger numbers never worked. An object that has one stays readable.
    found = tightened(was["schema"]["openAPIV3Schema"], without_largest_number(now["schema"]["openAPIV3Schema"]))
    assert found == []
    assert lost({key: old[key] for key in ("group", "scope", "names")}, new) == []
    assert lost({key: was[key] for key in ("served", "storage", "subresources")}, now) == []
    columns = {column["name"]: column for column in now["additionalPrinterColumns"]}
    assert lost({column["name"]: column for column in was["additionalPrinterColumns"]}, columns) == []


def test_the_settings_keep_their_defaults_and_limits():
    today = surface.settings(FournosSettings, HearthSettings, TektonSettings)
    assert tightened({"properties": SURFACE["settings"]}, {"properties": today}) == []


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_keeps_its_arguments_and_flags(command):
    old, new = SURFACE["commands"][command], surface.commands()[command]
    assert tightened({"properties": old}, {"properties": new}) == []
    assert [word for word in new.keys() - old.keys() if new[word].get("mandatory")] == []


def test_the_chart_keeps_its_values_and_alerts():
    chart = SURFACE["chart"]
    assert lost(chart["values"], yaml.safe_load((CHART / "values.yaml").read_text())) == []
    assert tightened(chart["schema"], json.loads((CHART / "values.schema.json").read_text())) == []
    groups = yaml.safe_load((CHART / "alerts/fournos.yaml").read_text())["groups"]
    assert {rule.get("alert") for group in groups for rule in group["rules"]} >= set(chart["alerts"])


def test_the_barrier_is_called_as_before():
    old, new = SURFACE["barrier"], surface.barrier_surface()
    assert new["parameters"][: len(old["parameters"])] == old["parameters"]
    assert lost(old["errors"], new["errors"]) == []
    assert set(new["usage"]) >= set(old["usage"])


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        pytest.param({"properties": {"a": {}}}, {"properties": {"b": {}}}, [".a: gone"], id="a field is gone"),
        pytest.param({}, {"maxLength": 9}, [": maxLength"], id="a new limit"),
        pytest.param({"items": {"minimum": 0}}, {"items": {"minimum": 1}}, [".items: minimum"], id="a higher floor"),
        pytest.param({"enum": ["a", "b"]}, {"enum": ["a"]}, [": enum"], id="a choice is gone"),
        pytest.param({"type": "number"}, {"type": "integer"}, [": type"], id="another type"),
        pytest.param({}, {"required": ["a"]}, [": required"], id="newly required"),
        pytest.param({}, {"pattern": "a"}, [": pattern"], id="a new pattern"),
        pytest.param({"default": 1}, {"default": 2}, [": default"], id="another default"),
        pytest.param({}, {"additionalProperties": False}, [".additionalProperties: closed"], id="a closed object"),
        pytest.param(
            {"enum": ["a"], "maximum": 1, "pattern": "a", "required": ["a"]},
            {"enum": ["a", "b"], "maximum": 2, "properties": {"new": {"maximum": 1}}},
            [],
            id="looser all round",
        ),
    ],
)
def test_the_comparison_sees_what_got_tighter(old, new, found):
    assert tightened(old, new) == found
