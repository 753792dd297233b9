"""What a test does to the shared control plane, and how it is made clean again."""

import asyncio
import inspect
import json
from contextlib import suppress

import yaml

from fournos.sandbox import faults
from fournos.sandbox.nodes import add_nodes
from fournos.sandbox.pod_script import EXIT_CODE, RUN_SECONDS
from hearth.kube.errors import Conflict, NotFound
from hearth.objects import Resource, dig
from tests import kinds as r
from tests.builders import job_spec
from tests.integration.hub import CLUSTERS_NS, FAST, QUEUE, ROOT, SECRETS_NS, TARGET_NS, WORKLOAD, token_for, tool

HOLD = "example.com/hold"
CLUSTER_ROLE_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings")
ROLE_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")


async def eventually(look, holds=bool, timeout=40):
    """Call `look` until what it returns `holds`, and return that."""
    deadline, pause = asyncio.get_running_loop().time() + timeout, 0.03
    while True:
        seen = look()
        seen = await seen if inspect.isawaitable(seen) else seen
        if holds(seen):
            return seen
        assert asyncio.get_running_loop().time() < deadline, f"still: {json.dumps(seen, default=str)[:3000]}"
        await asyncio.sleep(pause)
        pause = min(1.3 * pause, 0.2)


def condition(status, kind):
    return next((each for each in status.get("conditions", ()) if each["type"] == kind), {})


def _matches(status, wanted):
    return all(want(status.get(key)) if callable(want) else status.get(key) == want for key, want in wanted.items())


class World:
    """A cluster called `west` is the sandbox's second target; any other is the first, behind a link of its own.

    So those others share east's nodes and their faults, and a pod runs there only if it fits beside east's.
    """

    def __init__(self, sandbox, daemon):
        self.sandbox, self.daemon, self.hub = sandbox, daemon, sandbox.hub.client
        self.links, self.tokens = {}, {}

    # Clusters

    def server(self, cluster):
        return self.sandbox.targets["west" if cluster == "west" else "east"]

    async def kubeconfig(self, cluster, token=None):
        if cluster not in self.links:
            self.links[cluster] = await self.sandbox.link(self.server(cluster))
        account = "fournos" if token or cluster in self.sandbox.targets else await self._unidentified_account(cluster)
        self.tokens[cluster] = token or await token_for(self.server(cluster), "fournos-access", account)
        return self.server(cluster).kubeconfig_for(self.tokens[cluster], self.links[cluster].url)

    async def _unidentified_account(self, cluster):
        """It may not read the cluster's ID, so that one server can stand for many clusters."""
        client, account = self.server(cluster).client, {"name": "unidentified", "namespace": "fournos-access"}
        await client.apply(r.SERVICE_ACCOUNTS, {"metadata": account})
        for role, namespace in {
            "fournos-discovery": None,
            "fournos-outside-pods": None,
            "fournos-jobs": TARGET_NS,
        }.items():
            binding = {
                "metadata": {"name": f"{role}-unidentified", "namespace": namespace},
                "roleRef": {"apiGroup": CLUSTER_ROLE_BINDINGS.group, "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount"} | account],
            }
            await client.apply(ROLE_BINDINGS if namespace else CLUSTER_ROLE_BINDINGS, binding)
        return account["name"]

    async def account(self, cluster, name):
        """The token of a ServiceAccount that may do nothing."""
        await self.server(cluster).client.apply(
            r.SERVICE_ACCOUNTS, {"metadata": {"name": name, "namespace": "default"}}
        )
        return await token_for(self.server(cluster), "default", name)

    async def put_secret(self, cluster, content=None, *, name=None, key="kubeconfig", labelled=True):
        content = content or await self.kubeconfig(cluster)
        labels = {"fournos.dev/cluster-kubeconfig": "true"} if labelled else {}
        metadata = {"name": name or f"kubeconfig-{cluster}", "namespace": SECRETS_NS, "labels": labels}
        text = content if isinstance(content, str) else yaml.safe_dump(content)
        await self.hub.apply(r.SECRETS, {"metadata": metadata, "stringData": {key: text}})

    async def add_clusters(self, *names):
        """Onboard them, and wait until each is healthy with quota for its 8 simulated H100s."""
        for name in names:
            await self.put_secret(name)
        for name in names:
            await self.cluster(name, health="Healthy", gpuSummary=bool)
            await eventually(
                lambda name=name: self.quota(name), lambda quota: quota.get("fournos/gpu-h100", "0") != "0"
            )

    async def cluster(self, name, **wanted):
        """The cluster's status, once its fields equal these values or satisfy these functions."""
        return await self._status(r.CLUSTERS, name, CLUSTERS_NS, lambda status: _matches(status, wanted))

    async def cluster_condition(self, name, kind, **wanted):
        status = await self._status(r.CLUSTERS, name, CLUSTERS_NS, lambda s: _matches(condition(s, kind), wanted))
        return condition(status, kind)

    async def room(self, name, free):
        """The daemon reports it up to a second after it has changed."""
        await self.cluster(name, room=lambda room: room and room[0]["free"] == free)

    async def edit_cluster(self, name, **spec):
        await self.hub.patch(r.CLUSTERS, name, CLUSTERS_NS, {"spec": spec})

    async def cut(self, name, how="refuse"):
        """Cut the link, and wait for the whole quarantine."""
        getattr(self.links[name], how)()
        await self.label(name, "false")

    async def heal(self, name):
        self.links[name].heal()
        await self.label(name, "true")

    async def label(self, name, value):
        path = ("metadata", "labels", "fournos.dev/healthy")
        await eventually(lambda: self.hub.find(r.FLAVORS, name), lambda flavor: dig(flavor, *path) == value)

    async def probes(self, name, count):
        """Wait until the cluster has been probed this many more times: the clock for "nothing happens"."""

        def probed():
            return self.daemon.metric("hearth_probe_duration_seconds_count", cluster=name)

        start = await eventually(probed, lambda seen: seen is not None)
        await eventually(probed, lambda seen: seen >= start + count)

    async def metric(self, name, value, **labels):
        """The daemon learns of its own write a moment after the hub has stored it."""
        await eventually(lambda: self.daemon.metric(name, **labels), lambda seen: seen == value)

    async def entry(self, flavor, queue=QUEUE, kind=r.CLUSTER_QUEUES):
        groups = dig(await self.hub.get(kind, queue), "spec", "resourceGroups") or ()
        entries = [entry for group in groups for entry in group["flavors"] if entry["name"] == flavor]
        return {quota.pop("name"): quota for entry in entries for quota in entry["resources"]}

    async def quota(self, flavor, queue=QUEUE):
        return {name: quota["nominalQuota"] for name, quota in (await self.entry(flavor, queue)).items()}

    async def active_queue(self):
        """Kueue finds it inactive for a moment if it sees a new flavor's quota before the flavor."""

        def is_active(queue):
            active = condition(queue.get("status", {}), "Active")
            return (active.get("status"), active.get("observedGeneration")) == ("True", queue["metadata"]["generation"])

        await eventually(lambda: self.hub.get(r.CLUSTER_QUEUES, QUEUE), is_active)

    async def priority_class(self, name, value):
        await self.hub.create(r.PRIORITY_CLASSES, {"metadata": {"name": name}, "value": value})

    # Nodes and images

    async def set_nodes(self, cluster, count=1, **node):
        """Replace the cluster's nodes with `<cluster>-0` and so on. The options are those of `add_nodes`."""
        client = self.server(cluster).client
        await client.request("DELETE", r.NODES.path())
        return await add_nodes(client, cluster, count=count, **node)

    async def node(self, cluster, node, action):
        """Kill, shutdown, reject or heal; returns the Node once it shows that."""
        client = self.server(cluster).client
        await faults.set_node_fault(client, node, None if action == "heal" else faults.NodeFault(action))
        ready, taints = {"kill": ("Unknown", 2), "shutdown": ("False", 2)}.get(action, ("True", 0))

        def shows_it(seen):
            keys = [taint["key"].removeprefix("node.kubernetes.io/") for taint in seen["spec"].get("taints", ())]
            return (
                condition(seen["status"], "Ready")["status"] == ready
                and keys.count("unreachable") + keys.count("not-ready") == taints
            )

        return await eventually(lambda: client.get(r.NODES, node), shows_it)

    async def break_image(self, cluster, image):
        await faults.break_image(self.server(cluster).client, image)

    async def heal_image(self, cluster, image):
        await faults.heal_image(self.server(cluster).client, image)

    # Jobs

    async def submit(self, name, **spec):
        return await self.hub.create(
            r.JOBS, {"metadata": {"name": name, "namespace": WORKLOAD}, "spec": job_spec(**spec)}
        )

    async def job(self, name, phase=None, says="", **wanted):
        """The job's status, once it has this phase, has `says` in its message, and matches the other fields."""
        wanted |= {"phase": phase or bool, "message": lambda message: says in (message or "")}
        return await self._status(r.JOBS, name, WORKLOAD, lambda status: _matches(status, wanted))

    async def edit_job(self, name, **spec):
        await self.hub.patch(r.JOBS, name, WORKLOAD, {"spec": spec})

    async def delete_job(self, name):
        await self.hub.delete(r.JOBS, name, WORKLOAD)
        await self.gone(r.JOBS, name)

    async def workload(self, name, holds=bool):
        return await eventually(lambda: self.hub.find(r.WORKLOADS, name, WORKLOAD), lambda seen: seen and holds(seen))

    async def gone(self, resource, name, namespace=WORKLOAD):
        await eventually(lambda: self.hub.find(resource, name, namespace), lambda seen: seen is None)

    async def events(self, obj):
        events = await self.hub.list(r.EVENTS, obj["metadata"]["namespace"])
        return {e["reason"]: e["message"] for e in events if e["involvedObject"].get("uid") == obj["metadata"]["uid"]}

    async def hold(self, resource, name, namespace=WORKLOAD, *, client=None, held=True):
        """Add or remove somebody else's finalizer."""
        client = client or self.hub
        while obj := await client.find(resource, name, namespace):
            meta = obj["metadata"]
            finalizers = [each for each in meta.get("finalizers", ()) if each != HOLD] + [HOLD] * held
            patch = {"metadata": {"finalizers": finalizers, "resourceVersion": meta["resourceVersion"]}}
            with suppress(Conflict, NotFound):
                return await client.patch(resource, name, namespace, patch)
        return None

    # Pods

    async def on_target(self, cluster, resource, job, role=None):
        labels = f"fournos.dev/job-name={job}" + (f",fournos.dev/role={role}" if role else "")
        return await self.server(cluster).client.list(resource, TARGET_NS, labels=labels)

    async def pods(self, cluster, job, count, role=None):
        return await eventually(lambda: self.on_target(cluster, r.PODS, job, role), lambda pods: len(pods) == count)

    async def patch_pod(self, cluster, pod, patch, subresource=None):
        name = pod["metadata"]["name"]
        return await self.server(cluster).client.patch(r.PODS, name, TARGET_NS, patch, subresource=subresource)

    async def finish(self, cluster, job, exit_code=0):
        """Have the simulated launcher exit now."""
        [launcher] = await self.pods(cluster, job, 1, "launcher")
        script = {RUN_SECONDS: "0", EXIT_CODE: str(exit_code)}
        await self.patch_pod(cluster, launcher, {"metadata": {"annotations": script}})

    # Between tests

    async def set_up(self, env=FAST):
        for name in self.sandbox.targets:
            await self.set_nodes(name)
        policy = {"namespaceSelector": {}, "preemption": {"withinClusterQueue": "LowerPriority"}}
        reset = dict.fromkeys(("resourceGroups", "cohortName", "stopPolicy")) | {"queueingStrategy": "BestEffortFIFO"}
        if await self.hub.find(r.CLUSTER_QUEUES, QUEUE):
            await self.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": policy | reset})
        else:
            await self.hub.create(r.CLUSTER_QUEUES, {"metadata": {"name": QUEUE}, "spec": policy})
        if not await self.hub.find(r.LOCAL_QUEUES, QUEUE, WORKLOAD):
            local_queue = {"metadata": {"name": QUEUE, "namespace": WORKLOAD}, "spec": {"clusterQueue": QUEUE}}
            await self.hub.create(r.LOCAL_QUEUES, local_queue)
        self.daemon.link.heal()
        if not self.daemon.running or self.daemon.env != env:
            await self.daemon.restart(env)

    async def tear_down(self):
        """By force, so that it is quick and needs no daemon."""
        for namespace in (SECRETS_NS, WORKLOAD):
            await self.hub.delete_all(r.SECRETS, namespace)
        for resource, namespace in ((r.CLUSTERS, CLUSTERS_NS), (r.JOBS, WORKLOAD), (r.WORKLOADS, WORKLOAD)):
            await purge(self.hub, resource, namespace)
        for target in self.sandbox.targets.values():
            await reset_target(target)
        for link in self.links.values():
            await link.close()
        with suppress(NotFound):
            await self.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"resourceGroups": None}})
        for resource in (r.CLUSTER_QUEUES, r.COHORTS, r.FLAVORS, r.PRIORITY_CLASSES):
            await purge(self.hub, resource, None, keep=QUEUE)

    async def _status(self, resource, name, namespace, holds):
        async def look():
            return dig(await self.hub.find(resource, name, namespace), "status") or {}

        return await eventually(look, lambda status: status and holds(status))


async def reset_target(target):
    client = target.client
    await faults.set_broken_images(client, set())
    for resource in (r.PODS, r.SERVICES, r.SECRETS, r.CONFIG_MAPS, RESOURCE_QUOTAS):
        await purge(client, resource, TARGET_NS)
    await client.delete_all(r.EVENTS, TARGET_NS)
    if dig(await client.find(r.NAMESPACES, TARGET_NS), "status", "phase") != "Active":
        with suppress(NotFound):
            await client.patch(r.NAMESPACES, TARGET_NS, None, {"metadata": {"finalizers": None}})
        await eventually(lambda: client.find(r.NAMESPACES, TARGET_NS), lambda seen: seen is None)
        await tool("kubectl", target, "apply", "-f", ROOT / "deploy/target-access.yaml")


async def purge(client, resource, namespace, keep=None):
    while names := {obj["metadata"]["name"] for obj in await client.list(resource, namespace)} - {keep}:
        for name in names:
            await client.delete(resource, name, namespace, grace_seconds=0)
            with suppress(NotFound):
                await client.patch(resource, name, namespace, {"metadata": {"finalizers": None}})
