"""Turns teams on in the shared control plane as an administrator would, and off again."""

import asyncio
import signal

import yaml

from fournos.cli.clusters import access
from fournos.core.accounting.ledger import LEDGER_LABEL
from hearth.kube.client import Client
from hearth.kube.kubeconfig import from_file
from hearth.objects import Resource, dig
from hearth.teams import Team, default_team
from tests import kinds as r
from tests.builders import job_spec
from tests.integration.hub import CLUSTERS_NS, QUEUE, SYSTEM, TARGET_NS, WORKLOAD, install_chart, token_for, tool
from tests.integration.world import _matches, eventually, purge

DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
NETWORK_POLICIES = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
ROLE_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")


class Member:
    """Somebody with only the rights that the chart gives to one team."""

    def __init__(self, world, team, namespace, kubeconfig):
        self.world, self.namespace, self.kubeconfig = world, namespace, kubeconfig
        self.queue, self.target_namespace = f"{QUEUE}-{team}", f"{TARGET_NS}-{team}"
        self.client = Client(from_file(kubeconfig))

    async def submit(self, name, **spec):
        job = {"metadata": {"name": name, "namespace": self.namespace}, "spec": job_spec(**spec)}
        return await self.client.create(r.JOBS, job)

    async def job(self, name, phase=None, says="", **wanted):
        """As `World.job`."""
        wanted |= {"phase": phase or bool, "message": lambda message: says in (message or "")}
        return await self.world._status(r.JOBS, name, self.namespace, lambda status: _matches(status, wanted))

    async def pods(self, cluster, job, count):
        client, labels = self.world.server(cluster).client, f"fournos.dev/job-name={job}"
        return await eventually(
            lambda: client.list(r.PODS, self.target_namespace, labels=labels), lambda pods: len(pods) == count
        )


class Teams(dict):
    """A member of each team, by the team's name. Those of removed teams stay."""

    def __init__(self, world):
        super().__init__()
        self.world, self.hub = world, world.hub

    async def upgrade(self, values, *, targets=("east", "west"), restart=True):
        """`helm upgrade` with these `teams`, their access on these targets, and the daemon's rollout."""
        sandbox = self.world.sandbox
        entries = [
            {"members": [{"kind": "ServiceAccount", "name": "member", "namespace": each["namespace"]}]} | each
            for each in values
        ]
        teams = [default_team(WORKLOAD), *(Team(each["name"], each["namespace"]) for each in values)]
        text = yaml.safe_dump_all(access.manifests(teams, TARGET_NS))
        apply = ("apply", "--server-side", "--force-conflicts", "-f-")  # That takes kubectl a fifth of the time.
        applied = [tool("kubectl", sandbox.targets[name], *apply, stdin=text) for name in targets if values]
        await asyncio.gather(install_chart(sandbox, teams=entries), *applied)
        for team in teams[1:]:
            if team.name not in self:
                self[team.name] = await self._member(team)
        if restart:
            await self.roll_out()
            for team in teams[1:]:
                await eventually(lambda team=team: self.world.quota("east", team.qualify(QUEUE)))

    async def roll_out(self):
        """Restart the daemon with the teams of the chart's Deployment."""
        deployment = await self.hub.get(DEPLOYMENTS, "fournos", SYSTEM)
        [container] = dig(deployment, "spec", "template", "spec", "containers")
        env = {name: value for name, value in self.world.daemon.env.items() if name != "FOURNOS_TEAMS"}
        env |= {each["name"]: each["value"] for each in container["env"] if each["name"] == "FOURNOS_TEAMS"}
        await self.world.daemon.restart(env, signal.SIGTERM)

    async def _member(self, team):
        server = self.world.sandbox.hub
        await self.hub.apply(r.SERVICE_ACCOUNTS, {"metadata": {"name": "member", "namespace": team.namespace}})
        config = server.kubeconfig_for(await token_for(server, team.namespace, "member"))
        config["contexts"][0]["context"]["namespace"] = team.namespace
        path = self.world.sandbox.directory / f"{team.name}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return Member(self.world, team.name, team.namespace, path)

    async def clean_up(self):
        """The namespaces stay, empty: deleting one takes several seconds."""
        await self.world.daemon.stop()
        await install_chart(self.world.sandbox)
        await self.hub.delete_all(r.CONFIG_MAPS, CLUSTERS_NS, labels=LEDGER_LABEL)
        for member in self.values():
            await member.client.close()
            for resource in (r.JOBS, r.WORKLOADS, r.LOCAL_QUEUES, r.SECRETS, r.CONFIG_MAPS, ROLE_BINDINGS):
                await purge(self.hub, resource, member.namespace)
            await self.hub.delete_all(r.EVENTS, member.namespace)
        for target in self.world.sandbox.targets.values():
            await target.client.delete(NETWORK_POLICIES, access.NETWORK_POLICY, TARGET_NS)
            for member in self.values():
                for resource in (r.PODS, r.SERVICES, r.SECRETS, r.CONFIG_MAPS, ROLE_BINDINGS, NETWORK_POLICIES):
                    await purge(target.client, resource, member.target_namespace)
        queue = await self.hub.get(r.CLUSTER_QUEUES, QUEUE)
        ours = [key for key in queue["metadata"].get("annotations", ()) if "fournos.dev/" in key]
        reset = {"metadata": {"annotations": dict.fromkeys(ours)}, "spec": {"resourceGroups": None, "cohortName": None}}
        await self.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, reset)
        await purge(self.hub, r.COHORTS, None)
