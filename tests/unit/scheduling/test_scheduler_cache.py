"""What the cache hands to a snapshot never changes afterwards, and is not worked out again without need."""

from dataclasses import MISSING, fields
from datetime import timedelta
from types import SimpleNamespace

import pytest

from fournos.controller.scheduling.scheduler_cache import SchedulerCache
from fournos.core.scheduling.shares import Shares
from fournos.core.snapshot import Snapshot
from hearth.inventory.nodes import Node
from hearth.objects import Key
from tests.unit.scheduling.test_placement import earlier
from tests.unit.snapshots import NOW, snapshot


@pytest.fixture
def nodes():
    return {"east": {"a": Node("a")}}


@pytest.fixture
def outside():
    return {"east": {}, "west": {}}


@pytest.fixture
def cache(nodes, outside):
    fleet = snapshot().fleet
    caches = SimpleNamespace(fleet=lambda: fleet, shares=Shares, jobs={})
    node_cache = SimpleNamespace(nodes=nodes.get, outside_use=outside.get)
    return SchedulerCache(caches, node_cache, [], timedelta(), lambda: NOW, lambda key: None, lambda: None)


def test_a_change_of_nodes_leaves_earlier_answers_as_they_were(cache, nodes):
    before = cache.capacities()
    assert cache.capacities() is before
    nodes["east"]["b"] = Node("b")
    cache.nodes_changed("east")
    assert list(cache.capacities()["east"].nodes.by_name) == ["a", "b"]
    assert list(before["east"].nodes.by_name) == ["a"]


def test_a_change_of_use_keeps_the_nodes(cache, outside):
    known, before = cache.nodes(), cache.capacities()
    outside["east"] = {"a": {"cpu": 2}}
    cache.use_changed("east")
    assert (before["east"].used_on("a", "cpu"), cache.capacity("east").used_on("a", "cpu")) == (0, 2)
    assert cache.nodes() is known


def test_clusters_come_and_go_as_their_nodes_are_known(cache, nodes):
    assert list(cache.capacities()) == ["east"]
    nodes["west"] = nodes.pop("east")
    cache.use_changed("east")
    assert (list(cache.nodes()), list(cache.capacities())) == (["west"], ["west"])


def test_a_waiting_jobs_quota_is_known_before_its_next_pass(cache):
    waiting = earlier()
    cache.pending_jobs.put(waiting.rank.job, waiting)
    for key in (waiting.rank.job, Key("fournos", "unknown")):
        cache.quota_reserved(key, "east")
    assert cache.pending_jobs.all() == (earlier(quota_reserved_on="east"),)


def test_no_part_of_a_snapshot_can_be_forgotten():
    assert [each.name for each in fields(Snapshot) if (each.default, each.default_factory) != (MISSING, MISSING)] == []
