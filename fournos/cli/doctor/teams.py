"""Checks of the teams: their queues and Kueue's fair sharing, the daemon's rights, and what voids their isolation."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fournos.cli import rights
from fournos.cli.clusters.access import NETWORK_POLICY
from fournos.cli.doctor.finding import UPGRADE_CHART, Finding, Level
from fournos.sdk.connection import Hub
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, NotFound, Refused
from hearth.kube.resources import PODS
from hearth.kueue import CLUSTER_QUEUES, COHORTS, LOCAL_QUEUES, TEAM_LABEL, Queue, entries
from hearth.objects import Json, Resource, dig, listing
from hearth.quota.holds import true_groups
from hearth.teams import Team

_NETWORK_POLICIES = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
_APPLY_ACCESS = "fournos cluster access | kubectl --context TARGET apply -f -"
_NO_FAIR_SHARING = Finding(
    Level.WARNING,
    "Kueue's configuration lacks fairSharing, so weights count for nothing: GPUs go to the jobs that come first, "
    "and a team that arrives at a full fleet waits until jobs end",
    "add `fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]}` to it, "
    "and restart Kueue",
)


async def on_hub(hub: Hub, account: str | None) -> list[Finding]:
    default, *teams = await hub.teams()
    local = await hub.client.find(LOCAL_QUEUES, hub.settings.kueue_local_queue_name, default.namespace)
    name = dig(local, "spec", "clusterQueue")
    queues = {
        obj["metadata"]["labels"][TEAM_LABEL]: obj
        for obj in await hub.client.list(CLUSTER_QUEUES, labels=TEAM_LABEL)
        if dig(obj, "spec", "cohortName") == name
    }
    found = list(queue_faults(teams, queues))
    if not teams or not name:
        return found
    if cohort := await hub.client.find(COHORTS, name):
        found += idle_limits(teams, Queue.of(cohort), hub.settings.gpu_resource_prefix)
    else:
        found.append(Finding(Level.PROBLEM, f"the teams have no Cohort {name}", UPGRADE_CHART))
    for team in teams:
        if team.allow.pipelines:
            message = (
                f"team {team.name} may run pipelines, which voids the isolation: "
                "they get a cluster's kubeconfig, and with it every team's pods and Secrets there"
            )
            found.append(Finding(Level.WARNING, message, "allow them only to a team that you trust with the clusters"))
        if not await hub.client.find(LOCAL_QUEUES, hub.settings.kueue_local_queue_name, team.namespace):
            found.append(
                Finding(Level.PROBLEM, f"team {team.name} has no LocalQueue in {team.namespace}", UPGRADE_CHART)
            )
        if account and (missing := await rights.missing(hub.client, _daemon_rights(team), account)):
            found.append(Finding(Level.PROBLEM, f"team {team.name}: {rights.may_not(account, missing)}", UPGRADE_CHART))
    return found or [Finding(Level.OK, f"{listing(team.name for team in teams)} share the fleet by weight")]


def _daemon_rights(team: Team) -> list[rights.Right]:
    parts = ("workload", "tekton") if team.allow.pipelines else ("workload",)
    return [right for part in parts for right in rights.of_chart(part, team.namespace)]


def queue_faults(teams: Sequence[Team], queues: Mapping[str, Json]) -> Iterator[Finding]:
    """`queues` are by team, also those of removed teams."""
    names = [team.name for team in teams]
    # Kueue writes a share into the status of every active queue, if it keeps shares at all.
    active = [queues[name] for name in names if dig(queues.get(name), "status") and not Queue.of(queues[name]).inactive]
    if active and all(dig(queue, "status", "fairSharing") is None for queue in active):
        yield _NO_FAIR_SHARING
    for name in names:
        if name not in queues:
            yield Finding(Level.PROBLEM, f"team {name} has no ClusterQueue in the Cohort", UPGRADE_CHART)
        elif (queue := Queue.of(queues[name])).inactive:
            message = f"the ClusterQueue of team {name} is inactive: {queue.inactive}"
            yield Finding(Level.PROBLEM, message, f"kubectl edit clusterqueue {queue.meta.name}")
    for name in sorted(queues.keys() - names):
        status = queues[name].get("status") or {}
        running, waiting = status.get("reservingWorkloads", 0), status.get("pendingWorkloads", 0)
        if running or waiting:
            message = f"team {name} was removed, and nobody looks after its jobs: {running} hold quota, {waiting} wait"
            yield Finding(Level.PROBLEM, message, "put the team back into the chart's `teams` until its jobs are gone")


def idle_limits(teams: Sequence[Team], cohort: Queue, gpu_prefix: str) -> Iterator[Finding]:
    """A misspelt cluster or type would leave the team without its limit."""
    quotas = dict(entries(true_groups(cohort)[0]))
    for team in teams:
        limited = ((cluster, gpu_type) for cluster, gpus in team.limits.items() for gpu_type in gpus)
        if unknown := [f"{g} on {c}" for c, g in limited if gpu_prefix + g not in quotas.get(c, {})]:
            message = f"team {team.name} has limits on what the fleet does not have: {listing(unknown)}"
            yield Finding(Level.WARNING, message, "spell clusters and GPU types as `fournos clusters` does")


async def on_target(client: Client, teams: Sequence[Team], target_namespace: str) -> list[Finding]:
    async def check(team: Team) -> Finding | None:
        namespace = team.qualify(target_namespace)
        needed = [right for right in rights.on_target(namespace) if right.namespace and not right.without_it]
        if not team.is_default and (missing := await rights.missing(client, needed)):
            refusal = rights.may_not("its credentials", [replace(right, namespace="") for right in missing])
            return Finding(
                Level.PROBLEM, f"it takes no job of team {team.name}: in {namespace}, {refusal}", _APPLY_ACCESS
            )
        if await _admits_host_access(client, namespace):
            message = (
                f"{namespace} has a Pod Security level above baseline, which voids the isolation: "
                f"a job of team {team.name} can take over a node"
            )
            label = f"kubectl label --overwrite namespace {namespace} pod-security.kubernetes.io/enforce=baseline"
            return Finding(Level.WARNING, message, f"unless you trust that team with the cluster: {label}")
        return None

    return list(filter(None, await asyncio.gather(*map(check, teams)))) if len(teams) > 1 else []


async def network_policies(client: Client, teams: Sequence[Team], target_namespace: str) -> list[Finding]:
    """Whether the network plugin enforces them, only running pods could show."""
    if len(teams) == 1:
        return []
    unprotected = []
    for namespace in (team.qualify(target_namespace) for team in teams):
        with suppress(Forbidden):  # The missing right has a finding of its own.
            if not await client.find(_NETWORK_POLICIES, NETWORK_POLICY, namespace):
                unprotected.append(namespace)
    message = f"other teams can reach the pods in {listing(unprotected)}: there is no NetworkPolicy {NETWORK_POLICY}"
    return [Finding(Level.PROBLEM, message, _APPLY_ACCESS)] if unprotected else []


async def _admits_host_access(client: Client, namespace: str) -> bool:
    """A dry run, because the credentials may not read the namespace's labels."""
    spec = {"hostNetwork": True, "containers": [{"name": "check", "image": "none"}]}
    pod = {"metadata": {"generateName": "fournos-doctor-", "namespace": namespace}, "spec": spec}
    try:
        await client.create(PODS, pod, dry_run=True)
    except (Refused, NotFound) as error:
        # A ResourceQuota is asked last, when every policy has let the pod through.
        return "failed quota:" in str(error) or "exceeded quota:" in str(error)
    return True
