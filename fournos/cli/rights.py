"""The rights that the daemon needs, read from the files that grant them, and whether someone has them."""

import asyncio
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from fournos.sdk.connection import Namespaces
from hearth.kube.client import Client
from hearth.kube.resources import ACCESS_REVIEWS, SELF_ACCESS_REVIEWS
from hearth.objects import Json

TARGET_FIX = "apply deploy/target-access.yaml there, and use the token that it makes"


@dataclass(frozen=True)
class Right:
    group: str
    resource: str
    verbs: tuple[str, ...]
    namespace: str = ""
    name: str = ""
    # Of an optional right: what is lost without it.
    without_it: str | None = None

    def __str__(self) -> str:
        return f"{', '.join(self.verbs)} {self.resource}" + (f" in {self.namespace}" if self.namespace else "")


def on_hub(namespaces: Namespaces) -> list[Right]:
    parts = {"clusterWide": "", "workload": namespaces.jobs, "secrets": namespaces.secrets}
    parts |= {"clusters": namespaces.clusters}
    return list(dict.fromkeys(right for part, namespace in parts.items() for right in of_chart(part, namespace)))


def for_ledgers(namespaces: Namespaces, names: Iterable[str]) -> list[Right]:
    rules = of_chart("usage", namespaces.clusters)
    each = (replace(rule, name=rule.name.replace("$LEDGERS", name)) for name in names for rule in rules)
    return list(dict.fromkeys(each))


def of_chart(part: str, namespace: str) -> list[Right]:
    return list(_rights(yaml.safe_load(_packaged("charts/fournos/rights.yaml"))[part], namespace))


def on_target(namespace: str) -> list[Right]:
    return parse_target_access(target_access(), namespace)


def target_access() -> str:
    return _packaged("deploy/target-access.yaml")


def parse_target_access(text: str, namespace: str) -> list[Right]:
    # RBAC has no field for it, so a comment after a rule marks it as optional.
    text = re.sub(r"\} +# optional: (.+)", lambda match: f", optional: {json.dumps(match[1])}}}", text)
    objects = list(yaml.safe_load_all(text))
    rules = {obj["metadata"]["name"]: obj["rules"] for obj in objects if "rules" in obj}
    return [
        right
        for binding in objects
        if "roleRef" in binding
        for right in _rights(rules[binding["roleRef"]["name"]], namespace if binding["kind"] == "RoleBinding" else "")
    ]


async def missing(client: Client, rights: Iterable[Right], account: str | None = None) -> list[Right]:
    """What the ServiceAccount `namespace:name`, by default the client's own user, may not do."""
    subject = {}
    if account:
        groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{account.split(':')[0]}"]
        subject = {"user": f"system:serviceaccount:{account}", "groups": groups}

    async def is_allowed(right: Right, verb: str) -> bool:
        resource, _, subresource = right.resource.partition("/")
        what = {"verb": verb, "group": right.group, "resource": resource, "subresource": subresource}
        spec = {"resourceAttributes": what | {"namespace": right.namespace, "name": right.name}} | subject
        return bool(
            (await client.create(ACCESS_REVIEWS if account else SELF_ACCESS_REVIEWS, {"spec": spec}))["status"][
                "allowed"
            ]
        )

    async def refused(right: Right) -> Right:
        return replace(right, verbs=tuple([verb for verb in right.verbs if not await is_allowed(right, verb)]))

    return [right for right in await asyncio.gather(*map(refused, rights)) if right.verbs]


def may_not(who: str, rights: Iterable[Right]) -> str:
    return f"{who} may not {'; '.join(map(str, rights))}"


def _rights(rules: list[Json], namespace: str) -> Iterator[Right]:
    # A rule for a URL has no resources. The probe tries that one.
    for rule in rules:
        for resource in rule.get("resources", ()):
            for name in rule.get("resourceNames", [""]):
                name = name.replace("$NAMESPACE", namespace)
                yield Right(rule["apiGroups"][0], resource, tuple(rule["verbs"]), namespace, name, rule.get("optional"))


def _packaged(path: str) -> str:
    """A file of the repository. A wheel carries a copy beside this module."""
    here = Path(__file__).parent
    copy = here / Path(path).name
    return (copy if copy.exists() else here.parents[1] / path).read_text("utf-8")
