"""Installs Fournos on the sandbox, and does to the simulated fleet what the faults say."""

import asyncio
import json
from collections.abc import Collection
from contextlib import suppress

import yaml

from benchmarks.replay.observer import Pod
from benchmarks.replay.scenario import Scale
from benchmarks.replay.traces import NODE_GPUS, FaultKind
from benchmarks.rig import DEFAULTS
from fournos.cli.clusters import access
from fournos.sandbox import Sandbox
from fournos.sandbox.faults import NODE_FAULT, NodeFault
from fournos.sandbox.nodes import add_nodes
from fournos.sandbox.pod_script import CRASH, RUN_SECONDS
from hearth.api import FORGIVE_ANNOTATION
from hearth.kube.errors import NotFound
from hearth.objects import Json, dig
from hearth.teams import Team, default_team
from tests import kinds as r
from tests.integration import hub
from tests.integration.hub import CLUSTERS_NS, SECRETS_NS, SYSTEM, TARGET_NS, WORKLOAD, Daemon
from tests.integration.world import eventually

NODE_FAULTS = {
    FaultKind.LOST: NodeFault.KILL,
    FaultKind.SHUTDOWN: NodeFault.SHUTDOWN,
    FaultKind.REJECTION: NodeFault.REJECT,
    FaultKind.BAD_GPU: NodeFault.GPU_FAULT,
    FaultKind.DEVICE_ERROR: NodeFault.DEVICE_ERROR,
    FaultKind.HANG: NodeFault.HANG,
}


class Fleet:
    daemon: Daemon

    def __init__(self, sandbox: Sandbox, scale: Scale) -> None:
        self.sandbox, self.scale, self.hub = sandbox, scale, sandbox.hub.client
        self._clusters = scale.nodes

    async def install(self, team_names: Collection[str]) -> None:
        """Returns once every cluster is healthy."""
        teams = [{"name": name, "namespace": name} for name in sorted(team_names)]
        for name in (SYSTEM, WORKLOAD, SECRETS_NS, CLUSTERS_NS):
            await self.hub.apply(r.NAMESPACES, {"metadata": {"name": name}})
        await hub.install_chart(self.sandbox, teams=teams)
        everyone = [default_team(WORKLOAD), *(Team(name, name) for name in team_names)]
        rights = yaml.safe_dump_all(access.manifests(everyone, TARGET_NS))
        await asyncio.gather(*(self._add_cluster(name, rights) for name in self.scale.clusters))

        self.daemon = await Daemon.create(self.sandbox, "daemon", self.sandbox.hub.url, hub.UNFORKED)
        await self.daemon.start(DEFAULTS | {"FOURNOS_TEAMS": json.dumps(teams)})
        for name in self.scale.clusters:
            await eventually(
                lambda name=name: self.hub.find(r.CLUSTERS, name, CLUSTERS_NS),
                lambda found: dig(found, "status", "health") == "Healthy" and dig(found, "status", "gpuSummary"),
                timeout=120,
            )

    async def show(self, where: str, kind: FaultKind | None) -> None:
        """Make a node or a cluster show this fault, or none."""
        if link := self.sandbox.links.get(where):
            is_partition = where == self.scale.clusters[0]
            (link.heal if not kind else link.silence if is_partition else link.refuse)()
            return
        patch = {
            "metadata": {"annotations": {NODE_FAULT: NODE_FAULTS.get(kind)}},
            "status": {"allocatable": {"nvidia.com/gpu": NODE_GPUS - (kind is FaultKind.BAD_GPU)}},
        }
        # A Node's status subresource takes annotations too.
        client = self.sandbox.targets[self._clusters[where]].client
        await client.patch(r.NODES, where, None, patch, subresource="status")

    async def finish(self, pod: Pod) -> None:
        await self._annotate(pod, {RUN_SECONDS: "0"})

    async def crash(self, pod: Pod) -> None:
        await self._annotate(pod, {CRASH: "RuntimeError: CUDA error: uncorrectable NVLink error detected"})

    async def forgive(self, cluster: str, nodes: Collection[str]) -> None:
        """As `fournos cluster forgive` does."""
        patch = {"metadata": {"annotations": {FORGIVE_ANNOTATION: ",".join(nodes)}}}
        await self.hub.patch(r.CLUSTERS, cluster, CLUSTERS_NS, patch)

    async def _annotate(self, pod: Pod, annotations: Json) -> None:
        client = self.sandbox.targets[pod.cluster].client
        with suppress(NotFound):
            await client.patch(r.PODS, pod.name, pod.namespace, {"metadata": {"annotations": annotations}})

    async def _add_cluster(self, name: str, rights: str) -> None:
        target = self.sandbox.targets[name]
        await hub.tool("kubectl", target, "apply", "-f-", stdin=rights)
        await add_nodes(target.client, name, gpus=NODE_GPUS, count=self.scale.nodes_each)
        kubeconfig = target.kubeconfig_for(await hub.token_for(target, "fournos-access"), self.sandbox.links[name].url)
        labels = {"fournos.dev/cluster-kubeconfig": "true"}
        metadata = {"name": f"kubeconfig-{name}", "namespace": SECRETS_NS, "labels": labels}
        secret = {"metadata": metadata, "stringData": {"kubeconfig": yaml.safe_dump(kubeconfig)}}
        await self.hub.create(r.SECRETS, secret)
