"""Installs a version of Fournos on the sandbox, and does to the simulated fleet what the faults say."""

import asyncio
import json
from collections.abc import Collection
from contextlib import suppress

import yaml

from benchmarks.replay.observer import Pod
from benchmarks.replay.scenario import DISCOVERY_SECONDS, SETTINGS, Scale
from benchmarks.replay.traces import NODE_GPUS, FaultKind
from benchmarks.replay.version import Version
from fournos.cli.clusters import access
from fournos.sandbox import Sandbox
from fournos.sandbox.faults import NODE_FAULT, NodeFault
from fournos.sandbox.nodes import add_nodes
from fournos.sandbox.pod_script import EXIT_CODE, RUN_SECONDS
from hearth.api import FORGIVE_ANNOTATION
from hearth.kube.errors import NotFound
from hearth.objects import dig
from hearth.teams import Team, default_team
from tests import kinds as r
from tests.integration.hub import CLUSTERS_NS, SECRETS_NS, SYSTEM, TARGET_NS, WORKLOAD, Daemon, token_for, tool
from tests.integration.world import eventually

# Of several faults of one node, the first of these shows.
NODE_FAULTS = {
    FaultKind.LOST: NodeFault.KILL,
    FaultKind.SHUTDOWN: NodeFault.SHUTDOWN,
    FaultKind.REJECTION: NodeFault.REJECT,
}


class Fleet:
    daemon: Daemon

    def __init__(self, sandbox: Sandbox, scale: Scale) -> None:
        self.sandbox, self.scale, self.hub = sandbox, scale, sandbox.hub.client
        self._clusters = scale.nodes

    async def install(self, version: Version, team_names: Collection[str]) -> None:
        """Returns once every cluster is healthy."""
        teams = [{"name": name, "namespace": name} for name in sorted(team_names) if version.has_teams]
        await self._install_chart(version, teams)
        rights = (version.tree / "deploy/target-access.yaml").read_text()
        if teams:
            everyone = [default_team(WORKLOAD), *(Team(team["name"], team["namespace"]) for team in teams)]
            rights = yaml.safe_dump_all(access.manifests(everyone, TARGET_NS))
        await asyncio.gather(*(self._add_cluster(name, rights) for name in self.scale.clusters))

        # -P keeps the working directory, and so the working tree, off the daemon's path.
        program = ("-P", "-m", "fournos", "run")
        self.daemon = await Daemon.create(self.sandbox, "daemon", self.sandbox.hub.url, program)
        env = {name: str(value) for name, value in SETTINGS.items()}
        env |= {"PYTHONPATH": str(version.tree), "FOURNOS_LOG_LEVEL": "info", "FOURNOS_TEAMS": json.dumps(teams)}
        await self.daemon.start(env)
        for name in self.scale.clusters:
            await eventually(
                lambda name=name: self.hub.find(r.CLUSTERS, name, CLUSTERS_NS),
                lambda found: dig(found, "status", "health") == "Healthy" and dig(found, "status", "gpuSummary"),
                timeout=120,
            )
            interval = {"spec": {"gpuDiscoveryInterval": f"{DISCOVERY_SECONDS}s"}}
            await self.hub.patch(r.CLUSTERS, name, CLUSTERS_NS, interval)

    async def show(self, where: str, kinds: Collection[FaultKind]) -> None:
        """Make a node or a cluster show these faults, and no others."""
        if link := self.sandbox.links.get(where):
            is_partition = where == self.scale.clusters[0]
            (link.heal if not kinds else link.silence if is_partition else link.refuse)()
            return
        fault = next((fault for kind, fault in NODE_FAULTS.items() if kind in kinds), None)
        patch = {
            "metadata": {"annotations": {NODE_FAULT: fault}},
            "status": {"allocatable": {"nvidia.com/gpu": NODE_GPUS - (FaultKind.FEWER_GPUS in kinds)}},
        }
        # A Node's status subresource takes annotations too.
        client = self.sandbox.targets[self._clusters[where]].client
        await client.patch(r.NODES, where, None, patch, subresource="status")

    async def exit(self, pod: Pod, code: int) -> None:
        """Have the pod's simulated program exit now."""
        patch = {"metadata": {"annotations": {RUN_SECONDS: "0", EXIT_CODE: str(code)}}}
        with suppress(NotFound):
            await self.sandbox.targets[pod.cluster].client.patch(r.PODS, pod.name, pod.namespace, patch)

    async def forgive_all_but(self, broken: Collection[str]) -> None:
        """As an administrator does with `fournos cluster forgive`, once a node is repaired."""
        for cluster in await self.hub.list(r.CLUSTERS, CLUSTERS_NS):
            avoided = [node["name"] for node in dig(cluster, "status", "avoidedNodes") or ()]
            if repaired := [name for name in avoided if name not in broken]:
                patch = {"metadata": {"annotations": {FORGIVE_ANNOTATION: ",".join(repaired)}}}
                await self.hub.patch(r.CLUSTERS, cluster["metadata"]["name"], CLUSTERS_NS, patch)

    async def _install_chart(self, version: Version, teams: list[dict[str, str]]) -> None:
        for name in (SYSTEM, WORKLOAD, SECRETS_NS, CLUSTERS_NS):
            await self.hub.apply(r.NAMESPACES, {"metadata": {"name": name}})
        await self.sandbox.install_crds(version.crds)
        values = {"namespaces": {"workload": WORKLOAD, "secrets": SECRETS_NS, "clusters": CLUSTERS_NS}}
        values |= {"teams": teams} if teams else {}
        arguments = ("install", "fournos", version.chart, f"--namespace={SYSTEM}", "--skip-crds", "--values=-")
        await tool("helm", self.sandbox.hub, *arguments, stdin=json.dumps(values))

    async def _add_cluster(self, name: str, rights: str) -> None:
        target = self.sandbox.targets[name]
        await tool("kubectl", target, "apply", "-f-", stdin=rights)
        await add_nodes(target.client, name, gpus=NODE_GPUS, count=self.scale.nodes_each)
        kubeconfig = target.kubeconfig_for(await token_for(target, "fournos-access"), self.sandbox.links[name].url)
        labels = {"fournos.dev/cluster-kubeconfig": "true"}
        metadata = {"name": f"kubeconfig-{name}", "namespace": SECRETS_NS, "labels": labels}
        secret = {"metadata": metadata, "stringData": {"kubeconfig": yaml.safe_dump(kubeconfig)}}
        await self.hub.create(r.SECRETS, secret)
