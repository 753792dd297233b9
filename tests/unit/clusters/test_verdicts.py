from datetime import timedelta

import pytest
from pydantic import ValidationError

from fournos.views.clusters import node_notes
from hearth.api import ClusterStatus, NodeIncident
from hearth.health import avoidance
from hearth.inventory import discovery
from hearth.inventory.nodes import NodeParser
from hearth.settings import HearthSettings
from tests.unit.snapshots import NOW

XID = {"type": "AcceleratedHardwareReady", "status": "False", "reason": "NvidiaXID79Error"}


def manifest(*conditions, name="a", allocatable=8, capacity=8):
    labels = {"nvidia.com/gpu.product": "NVIDIA-H100"}
    return {
        "metadata": {"name": name, "uid": name, "creationTimestamp": "2026-01-01T00:00:00Z", "labels": labels},
        "status": {
            "allocatable": {"nvidia.com/gpu": str(allocatable)},
            "capacity": {"nvidia.com/gpu": str(capacity)},
            "conditions": [{"type": "Ready", "status": "True"}, *conditions],
        },
    }


@pytest.mark.parametrize(
    ("setting", "condition", "verdict"),
    [
        ("", XID, "its condition AcceleratedHardwareReady is False (NvidiaXID79Error)"),
        ("", XID | {"reason": "NvidiaXID31Error"}, None),
        ("", {"type": "Ours", "status": "True"}, None),
        ('[{"type": "Ours"}]', {"type": "Ours", "status": "True"}, "its condition Ours is True"),
        ('[{"type": "Ours", "status": "False"}]', {"type": "Ours", "status": "True"}, None),
        ('[{"type": "Ours"}]', {"type": "GpuMemWatch", "status": "True"}, "its condition GpuMemWatch is True"),
        ('[{"type": "AcceleratedHardwareReady", "status": "False", "exceptReasons": ["NvidiaXID79Error"]}]', XID, None),
    ],
)
def test_conditions_known_and_added(monkeypatch, setting, condition, verdict):
    monkeypatch.setenv("HEARTH_BROKEN_NODE_CONDITIONS", setting)
    assert NodeParser(HearthSettings().broken_node_conditions)(manifest(condition)).verdict == verdict


@pytest.mark.parametrize("setting", ["Ours", "[{}]", '[{"type": "A", "status": "true"}]', '[{"type": "A", "x": 1}]'])
def test_a_bad_list_of_conditions_is_refused(monkeypatch, setting):
    monkeypatch.setenv("HEARTH_BROKEN_NODE_CONDITIONS", setting)
    with pytest.raises(ValidationError, match="broken_node_conditions"):
        HearthSettings()


@pytest.mark.parametrize(
    ("readings", "verdicts"),
    [
        pytest.param("8/8 7/8 7/8 7/8 7/8", "-xx--", id="a GPU turns unhealthy, and the verdict ends"),
        pytest.param("8/8 7/8 8/8", "-x-", id="it is repaired"),
        pytest.param("8/8 7/8 7/8 6/8 6/8", "-xxxx", id="a second one follows"),
        pytest.param("7/8 7/8", "--", id="it fell before we looked"),
        pytest.param("8/8 0/8 0/0 8/8", "----", id="the device plugin restarts"),
        pytest.param("7/8 0/8 7/8", "---", id="it restarts beside an old fault"),
        pytest.param("8/8 6/6", "--", id="two cards go over to MIG"),
        pytest.param("32/32 8/8", "--", id="sharing is turned off"),
    ],
)
def test_a_fall_in_allocatable_gpus(readings, verdicts):
    """Each reading is allocatable/capacity, and they are six minutes apart."""
    seen = []
    parse = NodeParser((), lambda _: seen[-1] if seen else None, lambda: NOW + timedelta(minutes=6 * len(seen)))
    for allocatable, capacity in (each.split("/") for each in readings.split()):
        seen.append(parse(manifest(allocatable=allocatable, capacity=capacity)))
    assert "".join("x" if node.verdict else "-" for node in seen) == verdicts


def step(status, *conditions, minute=0, faults=(), forgiven=()):
    now, nodes = NOW + timedelta(minutes=minute), [*map(NodeParser(), (manifest(*conditions), manifest(name="b")))]
    status = avoidance.report_verdicts(avoidance.report(status, faults, forgiven, now), nodes, now)
    return ClusterStatus.parse(discovery.report(status, nodes, (), now).to_json())


def test_a_node_is_avoided_and_out_of_the_quota_for_as_long_as_its_verdict_lasts():
    broken = step(ClusterStatus(), XID)
    assert (broken.avoided(NOW), broken.hardware.total_gpus) == ({"a"}, 8)
    assert node_notes(broken, NOW) == [
        "1 node avoided: a (Its condition AcceleratedHardwareReady is False (NvidiaXID79Error))"
    ]
    assert step(broken, XID, minute=10_000, forgiven=["a"]) == broken
    repaired = step(broken, minute=1)
    assert (repaired.avoided_nodes, repaired.hardware.total_gpus) == ((), 16)


def test_a_verdict_outlasts_an_avoidance_for_faults_and_does_not_shorten_it():
    rejected = step(ClusterStatus(), faults=[(NodeIncident("east", "a", "NodeRejected", NOW), "job")])
    both = step(rejected, XID, minute=1)
    assert step(both, minute=2).avoided_nodes == rejected.avoided_nodes
    assert [(node.name, node.until) for node in step(both, XID, minute=11).avoided_nodes] == [("a", None)]
