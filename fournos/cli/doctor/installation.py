"""Checks of what is installed on the hub: Kueue, the CRDs, the daemon and its rights."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from fournos.cli import access
from fournos.cli.doctor.finding import Finding, Level
from fournos.cli.hub import Hub
from fournos.cli.terminal import span
from fournos.daemon import preflight
from fournos.daemon.main import LEASE
from hearth.api import CLUSTERS
from hearth.kube.errors import Forbidden
from hearth.kube.resources import LEASES
from hearth.kueue import WORKLOADS
from hearth.objects import Json, Resource, dig

_DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
_OLDEST_KUEUE = (0, 17)
_UPGRADE_KUEUE = "install Kueue v0.17 or newer"
# Far beyond a renewal, so that this machine's clock may be a little off.
_STALE = timedelta(seconds=60)


async def kueue(hub: Hub) -> list[Finding]:
    if problem := await preflight.kueue_problem(hub.client):
        return [_problem(problem)]
    return [kueue_version([_container(each)["image"] for each in await _deployments(hub, "kueue")])]


def kueue_version(images: list[str]) -> Finding:
    version = next(filter(None, (re.search(r":v?((\d+)\.(\d+)\.\d+)", image) for image in images)), None)
    if version is None:
        return Finding(Level.OK, f"serves {WORKLOADS.api_version}; no Deployment that you can see tells its version")
    if (int(version[2]), int(version[3])) < _OLDEST_KUEUE:
        return Finding(Level.WARNING, f"v{version[1]} is older than any that Fournos is tested with", _UPGRADE_KUEUE)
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
    theirs = {each["name"]: each.get("value") for each in _container(daemon).get("env", ())} if daemon else {}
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
        message = f"no Lease {LEASE} {hub.looked_in(CLUSTERS)}"
        return [Finding(Level.WARNING, message, f"unless FOURNOS_LEADER_ELECTION is false, {fix}")]
    holder, renewed = dig(lease, "spec", "holderIdentity"), dig(lease, "spec", "renewTime")
    if not holder or not renewed:
        return [Finding(Level.PROBLEM, "no replica leads", fix)]
    if (age := datetime.now(UTC) - datetime.fromisoformat(renewed)) > _STALE:
        return [Finding(Level.PROBLEM, f"{holder} last renewed its Lease {span(age)} ago", fix)]
    return [Finding(Level.OK, f"{holder} leads")]


async def rights(hub: Hub, account: str | None) -> list[Finding]:
    if account is None and (daemon := await _daemon(hub)):
        name = dig(daemon, "spec", "template", "spec", "serviceAccountName") or "default"
        account = f"{daemon['metadata']['namespace']}:{name}"
    if account is None:
        fix = "name the daemon's ServiceAccount with --service-account NAMESPACE:NAME"
        return [Finding(Level.SKIPPED, "you can see no single Deployment of Fournos", fix)]
    subject = access.service_account(*account.split(":"))
    if missing := await access.lacking(hub.client, access.on_hub(hub.namespaces, LEASE), subject):
        fix = "run `helm upgrade` with the chart of this version, and with namespaces.* set to those above"
        return [Finding(Level.PROBLEM, f"{account} may not {'; '.join(missing)}", fix)]
    return [Finding(Level.OK, f"{account} has the rights that the daemon needs")]


def _problem(line: str) -> Finding:
    """The daemon's own complaints end with their fix."""
    message, _, fix = line.rpartition("; ")
    return Finding(Level.PROBLEM, message, fix.removeprefix("run: "))


async def _deployments(hub: Hub, name: str) -> list[Json]:
    with suppress(Forbidden):
        return await hub.client.list(_DEPLOYMENTS, labels=f"app.kubernetes.io/name={name}")
    return []


async def _daemon(hub: Hub) -> Json | None:
    found = await _deployments(hub, "fournos")
    return found[0] if len(found) == 1 else None


def _container(deployment: Json) -> Json:
    container: Json = deployment["spec"]["template"]["spec"]["containers"][0]
    return container
