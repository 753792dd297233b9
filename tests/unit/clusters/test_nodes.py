from datetime import datetime

import pytest

from hearth.inventory.nodes import Node, NodeParser, Taint

CREATED, CHANGED = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"


def manifest(name="a", ready="True", heartbeat=CREATED, **spec):
    condition = {"type": "Ready", "status": ready, "lastTransitionTime": CHANGED, "lastHeartbeatTime": heartbeat}
    labels = {"kubernetes.io/hostname": name, "pool": "gpu"}
    return {
        "metadata": {"name": name, "uid": f"uid-{name}", "creationTimestamp": CREATED, "labels": labels},
        "spec": spec,
        "status": {"allocatable": {"cpu": "1500m", "memory": "1Ki"}, "conditions": [condition] if ready else None},
    }


def test_what_is_kept():
    node = NodeParser()(manifest(unschedulable=True, taints=[{"key": "sku", "effect": "NoExecute"}]))
    assert (node.unschedulable, node.taints) == (True, (Taint("sku", "", "NoExecute"),))
    assert dict(node.labels) == {"kubernetes.io/hostname": "a", "pool": "gpu"}
    assert node.allocatable == {"cpu": 1.5, "memory": 1024}


@pytest.mark.parametrize(
    ("ready", "since"),
    [("True", None), ("False", CHANGED), ("Unknown", CHANGED), (None, CREATED)],
    ids=["ready", "not ready", "silent", "never reported"],
)
def test_readiness(ready, since):
    node = NodeParser()(manifest(ready=ready))
    assert (node.ready, node.not_ready_since) == (since is None, since and datetime.fromisoformat(since))


def test_a_node_with_nothing_but_a_name_is_read():
    node = NodeParser()({"metadata": {"name": "a", "uid": "u", "creationTimestamp": CREATED}})
    created = datetime.fromisoformat(CREATED)
    assert node == Node("a", "u", ready=False, not_ready_since=created, created=created)


def test_a_heartbeat_changes_nothing_and_the_nodes_of_a_pool_share_their_values():
    parse = NodeParser()
    a, b = parse(manifest("a")), parse(manifest("b"))
    assert parse(manifest("a", heartbeat=CHANGED)) == a
    assert a.labels.shared is b.labels.shared
    assert a.allocatable is b.allocatable
