"""An object that Hearth cannot read is not an absent one. The hub here is a recorder of writes."""

import base64
import json
from unittest.mock import AsyncMock

import pytest
from prometheus_client import CollectorRegistry

from hearth.caches import FleetCaches
from hearth.clusters.secret_reconciler import SecretReconciler
from hearth.health.metrics import HearthMetrics
from hearth.quota.reconciler import QuotaReconciler
from hearth.settings import SharedSettings
from hearth.targets.credential_store import CredentialStore
from tests.builders import H100, SLOT, group

SAVED = {"saved-quota.fournos.dev/east": '{"version":1,"resources":{"fournos/gpu-h100":{"nominalQuota":"8"}}}'}
DRAINED = {"conditions": [{"type": "Offboarding", "status": "True", "reason": "Drained"}]}


def manifest(name, version=1, metadata=None, **body):
    meta = {"name": name, "uid": name, "resourceVersion": str(version), "creationTimestamp": "2026-01-01T00:00:00Z"}
    return {"metadata": meta | (metadata or {})} | body


def secret(version=1, encoded=None):
    config = {
        "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    }
    data = {"kubeconfig": encoded or base64.b64encode(json.dumps(config).encode()).decode()}
    return manifest("kubeconfig-east", version, {"labels": {"fournos.dev/cluster-kubeconfig": "true"}}, data=data)


@pytest.fixture
def caches():
    """East's GPUs are held back for a lock that waits, and nothing needs writing."""
    caches = FleetCaches(AsyncMock(), "fournos", "fournos")
    caches.secrets.remember(secret())
    caches.clusters.remember(manifest("east", spec={"owner": "team-a"}))
    ours, node_labels = {"labels": {"fournos.dev/hearth": "fournos"}}, {"fournos.dev/cluster": "east"}
    caches.flavors.remember(manifest("east", 1, ours, spec={"nodeLabels": node_labels}))
    groups = [group(east={SLOT: 100, H100: 0})]
    caches.cluster_queues.remember(manifest("q", 1, {"annotations": SAVED}, spec={"resourceGroups": groups}))
    return caches


async def reconciled(caches):
    quota = QuotaReconciler(caches, "q", SharedSettings(), (), lambda _: None)
    await quota.reconcile("fleet")
    await SecretReconciler(caches, SharedSettings(), AsyncMock()).reconcile("kubeconfig-east")
    return caches.clusters.client.method_calls, quota.refusals


async def test_a_cluster_keeps_its_held_quota_and_is_not_made_again(caches):
    HearthMetrics(registry := CollectorRegistry(), caches.clusters, ())
    caches.clusters.remember(manifest("east", 2, status={"health": "Splendid"}))
    assert await reconciled(caches) == ([], {})
    assert registry.get_sample_value("hearth_quota_synced", {"cluster": "east"}) == 0


async def test_a_flavor_is_not_made_again(caches):
    def refuse(_):
        raise ValueError

    caches.flavors._parse = refuse
    caches.flavors.remember(manifest("east", 2))
    writes, refusals = await reconciled(caches)
    assert (writes, "ResourceFlavor east cannot be read" in refusals["east"]) == ([], True)


@pytest.mark.parametrize(
    ("metadata", "status", "says"),
    [({}, {}, "ClusterQueue q cannot be read"), ({"deletionTimestamp": "now"}, DRAINED, "cannot be read: q")],
    ids=["in service", "being removed"],
)
async def test_a_queue_is_named_and_keeps_the_flavors_that_it_may_list(caches, metadata, status, says):
    caches.clusters.remember(manifest("east", 2, metadata, status=status))
    caches.cluster_queues.remember(manifest("q", 2, spec={"resourceGroups": [group(east={H100: "many"})]}))
    writes, refusals = await reconciled(caches)
    assert (writes, says in refusals["east"]) == ([], True)


def test_a_secrets_last_credentials_stay_in_use(caches):
    store = CredentialStore(caches, SharedSettings(), ())
    before = store.credentials("east")
    caches.secrets.remember(secret(2, encoded="x"))
    assert "kubeconfig-east" in caches.secrets.unreadable
    assert store.credentials("east") is before


def test_a_quarantine_that_is_stored_after_its_cluster_has_gone_leaves_no_series(caches):
    metrics = HearthMetrics(registry := CollectorRegistry(), caches.clusters, ())
    for name in ("east", "gone"):
        metrics.count_quarantine(name, "Offboarding")
    counts = [
        registry.get_sample_value("hearth_quarantines_total", {"cluster": name, "reason": "Offboarding"})
        for name in ("east", "gone")
    ]
    assert counts == [1, None]
