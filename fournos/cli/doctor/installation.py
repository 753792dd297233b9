"""Checks of what is installed on the hub: Kueue, the CRDs, the daemon and its rights."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from fournos.backends.review import tekton_problem
from fournos.cli import rights
from fournos.cli.doctor.finding import UPGRADE_CHART, Finding, Level
from fournos.config import preflight
from fournos.config.environment import LEASE, Settings
from fournos.core.accounting.ledger import ledger_name
from fournos.sdk.connection import Hub
from fournos.views.cells import span
from fournos.views.liveness import silent_since
from hearth.api import CLUSTERS
from hearth.kube.errors import Forbidden, NotFound
from hearth.kube.resources import LEASES
from hearth.kueue import WORKLOADS
from hearth.objects import Json, Resource, dig

_DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
_UPGRADE_KUEUE = "install Kueue v0.18 or newer"
# What is wrong with the versions before each of these.
_KUEUE_FAULTS = {
    (0, 17, 0): "is older than any that Fournos supports",
    (0, 17, 4): "has a race in preemption that can block a ClusterQueue for good",
    (0, 17, 5): "cannot write a LocalQueue's status with more than 16 clusters",
    # From then on, the feature gate SchedulingEquivalenceHashing is on by default.
    (0, 18, 0): "looks at every waiting job when one ends, which holds up admissions by 10 s if 1,000 wait",
}
_NO_ACCOUNT = Finding(
    Level.SKIPPED,
    "you can see no single Deployment of Fournos",
    "name the daemon's ServiceAccount with --service-account NAMESPACE:NAME",
)


async def kueue(hub: Hub) -> list[Finding]:
    if problem := await preflight.kueue_problem(hub.client):
        return [_problem(problem)]
    return [kueue_version([_container(each)["image"] for each in await _deployments(hub, "kueue")])]


def kueue_version(images: list[str]) -> Finding:
    version = next(filter(None, (re.search(r":v?(\d+\.\d+\.\d+)", image) for image in images)), None)
    if version is None:
        return Finding(Level.OK, f"serves {WORKLOADS.api_version}; no Deployment that you can see tells its version")
    number = tuple(map(int, version[1].split(".")))
    if faults := [fault for fixed_in, fault in _KUEUE_FAULTS.items() if number < fixed_in]:
        return Finding(Level.WARNING, f"v{version[1]} {', and '.join(faults)}", _UPGRADE_KUEUE)
    return Finding(Level.OK, f"v{version[1]}")


async def crds(hub: Hub) -> list[Finding]:
    problem = await preflight.crd_problem(hub.client)
    return [_problem(problem) if problem else Finding(Level.OK, "installed, with every field that this version uses")]


async def namespaces(hub: Hub) -> list[Finding]:
    """The Deployment only advises: were it believed, whoever can create one could choose where credentials go."""
    own = hub.namespaces
    ours = {"FOURNOS_WORKLOAD_NAMESPACE": own.jobs, "HEARTH_NAMESPACE": own.clusters}
    ours |= {"FOURNOS_SECRETS_NAMESPACE": own.secrets, "FOURNOS_TARGET_NAMESPACE": hub.settings.target_namespace}
    used = f"jobs in {own.jobs}, clusters in {own.clusters}, Secrets in {own.secrets}"
    daemon = await _daemon(hub)
    theirs = _environment(daemon)
    if daemon and (
        exports := [f"{name}={theirs[name]}" for name in ours if theirs.get(name) not in (None, "", ours[name])]
    ):
        where = f"{daemon['metadata']['namespace']}/{daemon['metadata']['name']}"
        return [
            Finding(Level.PROBLEM, f"you look for {used}, unlike the Deployment {where}", f"export {' '.join(exports)}")
        ]
    return [Finding(Level.OK, used)]


async def leader(hub: Hub) -> list[Finding]:
    lease = await hub.client.find(LEASES, LEASE, hub.namespaces.clusters)
    fix = "see why the daemon's pods do not run: kubectl get pods -A -l app.kubernetes.io/name=fournos"
    if lease is None:
        return [Finding(Level.WARNING, f"no Lease {LEASE} {hub.looked_in(CLUSTERS)}", fix)]
    holder, now = dig(lease, "spec", "holderIdentity"), datetime.now(UTC)
    if holder == "" or not dig(lease, "spec", "renewTime"):
        return [Finding(Level.PROBLEM, "no replica leads", fix)]
    if since := silent_since(lease, now):
        return [Finding(Level.PROBLEM, f"{holder or 'it'} last renewed its Lease {span(now - since)} ago", fix)]
    return [Finding(Level.OK, f"{holder} leads" if holder else "it runs, without an election")]


async def daemon_account(hub: Hub) -> str | None:
    daemon = await _daemon(hub)
    name = dig(daemon, "spec", "template", "spec", "serviceAccountName") or "default"
    return f"{daemon['metadata']['namespace']}:{name}" if daemon else None


async def rbac(hub: Hub, account: str | None) -> list[Finding]:
    if account is None:
        return [_NO_ACCOUNT]
    if missing := await rights.missing(hub.client, rights.on_hub(hub.namespaces), account):
        fix = f"{UPGRADE_CHART}, and with namespaces.* set to those above"
        return [Finding(Level.PROBLEM, rights.may_not(account, missing), fix)]
    names = [ledger_name(team) for team in await hub.teams()]
    if missing := await rights.missing(hub.client, rights.for_ledgers(hub.namespaces, names), account):
        message = f"{rights.may_not(account, missing)}, so GPU-hours are not kept"
        return [Finding(Level.WARNING, message, UPGRADE_CHART)]
    return [Finding(Level.OK, f"{account} has the rights that the daemon needs")]


async def tekton(hub: Hub, account: str | None) -> list[Finding]:
    """Tekton is optional. The chart has enabled it if the daemon has any right to its kinds."""
    absence = await tekton_problem(hub.client)
    if account is None:
        return [] if absence else [_NO_ACCOUNT]
    needed = rights.of_chart("tekton", hub.namespaces.jobs)
    missing = await rights.missing(hub.client, needed, account)
    is_enabled = any(right not in missing for right in needed if right.group == "tekton.dev")
    if absence:
        return [replace(_problem(absence), level=Level.WARNING)] if is_enabled else []
    if missing:
        message = f"pipeline jobs cannot run: {rights.may_not(account, missing)}"
        fix = "run `helm upgrade` with tekton.enabled=true"
        return [Finding(Level.PROBLEM if is_enabled else Level.WARNING, message, fix)]
    resolver = f"{hub.namespaces.jobs}:{await _resolve_account(hub)}"
    if missing := await rights.missing(hub.client, rights.of_chart("resolve", hub.namespaces.jobs), resolver):
        fix = "let the chart bind it: set tekton.resolveServiceAccount, not FOURNOS_RESOLVE_SERVICE_ACCOUNT"
        return [Finding(Level.PROBLEM, f"resolve Jobs cannot finish: {rights.may_not(resolver, missing)}", fix)]
    return [Finding(Level.OK, f"installed, and {account} and {resolver} have the rights that pipelines need")]


async def _resolve_account(hub: Hub) -> str:
    theirs = _environment(await _daemon(hub)).get("FOURNOS_RESOLVE_SERVICE_ACCOUNT")
    return theirs or Settings.from_environment().tekton.resolve_service_account


def _environment(daemon: Json | None) -> dict[str, str | None]:
    return {each["name"]: each.get("value") for each in _container(daemon).get("env", ())} if daemon else {}


def _problem(line: str) -> Finding:
    """The daemon's own complaints end with their fix."""
    message, _, fix = line.rpartition("; ")
    return Finding(Level.PROBLEM, message, fix.removeprefix("run: "))


async def _deployments(hub: Hub, name: str) -> list[Json]:
    with suppress(Forbidden, NotFound):
        return await hub.client.list(_DEPLOYMENTS, labels=f"app.kubernetes.io/name={name}")
    return []


async def _daemon(hub: Hub) -> Json | None:
    found = await _deployments(hub, "fournos")
    return found[0] if len(found) == 1 else None


def _container(deployment: Json) -> Json:
    container: Json = deployment["spec"]["template"]["spec"]["containers"][0]
    return container
