"""The two systems behind one interface. They share the hub's Kueue and the targets, and take turns."""

import yaml

from benchmarks.rig import DEFAULTS
from fournos.sandbox.control_plane import manifests
from hearth.objects import Resource, true_condition
from tests import kinds as r
from tests.builders import H100, gpus, group, run, template
from tests.integration.hub import TARGET_NS, WORKLOAD
from tests.integration.world import eventually

# Each is one simulated node. A job for all of west's GPUs can go nowhere else, and leaves only east to the next ones.
GPUS = {"east": 32, "west": 64}
JOB_LABEL = "example.com/job"
GPU, KUEUE_NS, NAME = "nvidia.com/gpu", "kueue-system", "multikueue"
CONTROLLER = "kueue.x-k8s.io/multikueue"
CHECKS = Resource(r.WORKLOADS.api_version, "AdmissionCheck", "admissionchecks")
CONFIGS = Resource(r.WORKLOADS.api_version, "MultiKueueConfig", "multikueueconfigs")
WORKERS = Resource(r.WORKLOADS.api_version, "MultiKueueCluster", "multikueueclusters")


def _pod(name, seconds):
    pod = template(seconds)
    pod["metadata"]["labels"] = {JOB_LABEL: name}
    return pod


class Fournos:
    name, kind, namespace = "Fournos", r.JOBS, WORKLOAD

    def __init__(self, rig):
        self.rig = rig

    async def start(self):
        await self.rig.daemon.start(DEFAULTS)
        await self.connected()

    async def connected(self):
        for cluster, count in GPUS.items():
            await eventually(
                lambda cluster=cluster: self.rig.quota(cluster), lambda quota, n=count: quota[H100] == str(n), 120
            )

    async def submit(self, name, count, seconds, **spec):
        await self.rig.submit(name, hardware=gpus(count), run=run(_pod(name, seconds)), **spec)


class MultiKueue:
    # A Job has the same namespace on the hub and on its worker.
    name, kind, namespace = "MultiKueue", r.BATCH_JOBS, TARGET_NS

    def __init__(self, rig, program):
        self.rig, self.program, self.sandbox = rig, program, rig.sandbox

    async def install(self):
        rig, crds = self.rig, manifests.kueue_crds()
        for cluster, server in self.sandbox.targets.items():
            for crd in crds:
                await server.client.create(r.CRDS, crd)
            await eventually(
                lambda server=server: server.client.list(r.CRDS),
                lambda seen: all(true_condition(crd, "Established") for crd in seen),
            )
            controllers = "--controllers=job,garbagecollector"
            self.sandbox.start_component(f"controller-jobs-{cluster}", "kube-controller-manager", server, controllers)
            await self._start_kueue(f"kueue-{cluster}", server)
            await _create_queue(server.client, GPUS[cluster])

        await self.restart()
        for namespace in (KUEUE_NS, self.namespace):
            await rig.hub.apply(r.NAMESPACES, {"metadata": {"name": namespace}})
        for cluster, server in self.sandbox.targets.items():
            data = {"kubeconfig": yaml.safe_dump(server.kubeconfig_for(url=rig.links[cluster].url))}
            await rig.hub.create(r.SECRETS, {"metadata": {"name": cluster, "namespace": KUEUE_NS}, "stringData": data})
            source = {"kubeConfig": {"locationType": "Secret", "location": cluster}}
            await rig.hub.create(WORKERS, {"metadata": {"name": cluster}, "spec": {"clusterSource": source}})
        await rig.hub.create(CONFIGS, {"metadata": {"name": NAME}, "spec": {"clusters": list(GPUS)}})
        parameters = {"apiGroup": CONFIGS.group, "kind": CONFIGS.kind, "name": NAME}
        check = {"controllerName": CONTROLLER, "parameters": parameters}
        await rig.hub.create(CHECKS, {"metadata": {"name": NAME}, "spec": check})
        await _create_queue(rig.hub, sum(GPUS.values()), admissionChecksStrategy={"admissionChecks": [{"name": NAME}]})
        await self.connected()
        rig.watches.append(
            rig.watch(rig.hub, self.kind, self.namespace, lambda job: true_condition(job, "Complete") and "Succeeded")
        )

    async def restart(self, *flags):
        """Replace the hub's Kueue."""
        self.sandbox.processes["kueue"].kill()
        await self._start_kueue("kueue", self.sandbox.hub, *flags)

    async def connected(self):
        await eventually(
            lambda: self.rig.hub.list(WORKERS), lambda seen: all(true_condition(each, "Active") for each in seen), 120
        )

    async def submit(self, name, count, seconds):
        pod = _pod(name, seconds)
        pod["spec"]["restartPolicy"] = "Never"
        pod["spec"]["containers"][0]["resources"] = {"limits": {GPU: count}}
        metadata = {"name": name, "namespace": self.namespace, "labels": {"kueue.x-k8s.io/queue-name": NAME}}
        await self.rig.hub.create(self.kind, {"metadata": metadata, "spec": {"managedBy": CONTROLLER, "template": pod}})

    async def _start_kueue(self, name, server, *flags):
        await self.sandbox.start_kueue(name, server, [self.program, *flags], (CONFIGS.group, self.kind.group))


async def _create_queue(client, count, **spec):
    spec |= {"namespaceSelector": {}, "resourceGroups": [group(**{NAME: {GPU: count}})]}
    await client.create(r.FLAVORS, {"metadata": {"name": NAME}})
    await client.create(r.CLUSTER_QUEUES, {"metadata": {"name": NAME}, "spec": spec})
    local = {"metadata": {"name": NAME, "namespace": TARGET_NS}, "spec": {"clusterQueue": NAME}}
    await client.create(r.LOCAL_QUEUES, local)
