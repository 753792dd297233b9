"""`--replace`, against a stand-in for the hub."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from fournos.sdk import submission, waiting
from hearth.kube.errors import NotFound

MANIFEST = {"metadata": {"name": "train", "namespace": "fournos"}, "spec": {}}
TIME = "2026-01-01T00:00:00Z"
DELETING = MANIFEST | {"status": {"phase": "Stopped"}}
DELETING["metadata"] = MANIFEST["metadata"] | {"uid": "old", "creationTimestamp": TIME, "deletionTimestamp": TIME}
DELETING["metadata"]["resourceVersion"] = "1"


@pytest.mark.parametrize("found", [NotFound("train"), DELETING], ids=["gone", "going"])
async def test_a_job_that_its_ttl_deletes_once_it_has_stopped_is_made_anew(found, monkeypatch):
    monkeypatch.setattr(waiting, "wait_until_gone", AsyncMock())
    created = {"metadata": {"uid": "new"}}
    client = SimpleNamespace(get=AsyncMock(side_effect=[found]), create=AsyncMock(return_value=created))
    client.overwrite = AsyncMock(return_value=DELETING)
    hub = SimpleNamespace(client=client, namespaces=SimpleNamespace(jobs=""), options=SimpleNamespace(namespace=""))
    assert await submission._store(hub, MANIFEST, ["train"], dry_run=False) is created
    assert waiting.wait_until_gone.await_count == (found is DELETING)
