"""One cluster that does not tell never hides the claims on the others. The clusters are stand-ins."""

import asyncio
from types import SimpleNamespace

import pytest

from fournos.apiserver import volume_claims
from fournos.config.settings import FournosSettings
from hearth.kube.errors import Forbidden, NotFound, Unreachable

GOING = {"metadata": {"name": "data", "deletionTimestamp": "2030-01-01T00:00:00Z"}, "status": {"phase": "Bound"}}
ANSWERS = {
    "crowded": {"metadata": {"continue": "more"}, "items": [GOING]},
    "dead": Unreachable("it is quarantined"),
    "private": Forbidden("no"),
    "silent": None,
}


def target(name):
    async def request(*_, **__):
        if isinstance(answer := ANSWERS[name], Exception):
            raise answer
        return answer or await asyncio.Future()

    return SimpleNamespace(request=request)


async def test_each_cluster_says_why_claims_may_be_missing(monkeypatch):
    monkeypatch.setattr(volume_claims, "TIMEOUT_SECONDS", 0.01)
    lister = volume_claims.ClaimLister(ANSWERS, SimpleNamespace(target=target), FournosSettings())
    found = await lister.of_team("fournos")
    assert [(each.name, each.cluster, each.status) for each in found.items] == [("data", "crowded", "Terminating")]
    assert found.problems == {
        "crowded": "only its first 500 claims are shown",
        "dead": "it is quarantined",
        "private": "it does not let Fournos list the claims in namespace fournos-jobs",
        "silent": "it did not answer in time",
    }
    with pytest.raises(NotFound):
        await lister.of_team("kube-system")
