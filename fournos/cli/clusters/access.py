"""`fournos cluster access`: deploy/target-access.yaml, with a namespace for every team."""

import sys
from collections.abc import Iterator, Sequence
from copy import deepcopy

import yaml

from fournos.cli import rights
from fournos.sdk.connection import Hub
from hearth.objects import Json
from hearth.teams import Team

NETWORK_POLICY = "fournos-team"


async def access(hub: Hub) -> None:
    yaml.safe_dump_all(manifests(await hub.teams(), hub.settings.target_namespace), sys.stdout, sort_keys=False)


def manifests(teams: Sequence[Team], target_namespace: str) -> Iterator[Json]:
    objects = list(yaml.safe_load_all(rights.target_access()))
    [binding] = [obj for obj in objects if obj["kind"] == "RoleBinding"]
    [budget] = [obj for obj in objects if obj["kind"] == "PodDisruptionBudget"]
    [namespace] = [
        obj
        for obj in objects
        if obj["kind"] == "Namespace" and obj["metadata"]["name"] == binding["metadata"]["namespace"]
    ]
    yield from (obj for obj in objects if obj not in (namespace, binding, budget))
    for team in teams:
        name = team.qualify(target_namespace)
        yield _with_metadata(namespace, name=name)
        if len(teams) > 1:
            # Before the binding, so that no pod starts without it.
            yield _network_policy(name)
        yield _with_metadata(binding, namespace=name)
        yield _with_metadata(budget, namespace=name)


def _with_metadata(obj: Json, **metadata: str) -> Json:
    copy = deepcopy(obj)
    copy["metadata"] |= metadata
    return copy


def _network_policy(namespace: str) -> Json:
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": NETWORK_POLICY, "namespace": namespace},
        "spec": {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": {}}]}]},
    }
