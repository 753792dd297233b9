"""Fills an empty sandbox with what an administrator would set up before the daemon starts."""

from collections.abc import Sequence

import yaml

from fournos.sandbox import teams
from fournos.sandbox.names import NAMESPACE, QUEUE
from fournos.sandbox.nodes import add_nodes
from fournos.sandbox.pod_script import RUN_SECONDS
from fournos.sandbox.sandbox import Sandbox
from hearth.api import KUBECONFIG_KEY, KUBECONFIG_LABEL
from hearth.kube.client import Client
from hearth.kube.resources import NAMESPACES, SECRETS
from hearth.kueue import CLUSTER_QUEUES, LOCAL_QUEUES
from hearth.objects import Json


async def seed(sandbox: Sandbox, nodes: int = 1, team_names: Sequence[str] = ()) -> None:
    """A namespace, the queues, and for each target simulated 8xH100 nodes and a Secret that leads through its link."""
    hub = sandbox.hub.client
    await hub.apply(NAMESPACES, {"metadata": {"name": NAMESPACE}})
    await (teams.install(sandbox, team_names) if team_names else _create_queues(hub))
    for name, target in sandbox.targets.items():
        await add_nodes(target.client, name, count=nodes)
        labels = {KUBECONFIG_LABEL: "true"}
        secret = {
            "metadata": {"name": f"kubeconfig-{name}", "namespace": NAMESPACE, "labels": labels},
            "stringData": {KUBECONFIG_KEY: yaml.safe_dump(target.kubeconfig_for(url=sandbox.links[name].url))},
        }
        await hub.create(SECRETS, secret)


async def _create_queues(hub: Client) -> None:
    # No resource groups: the daemon fills them in from the nodes that it finds.
    policy = {
        "namespaceSelector": {},
        "queueingStrategy": "BestEffortFIFO",
        "preemption": {"withinClusterQueue": "LowerPriority"},
    }
    await hub.create(CLUSTER_QUEUES, {"metadata": {"name": QUEUE}, "spec": policy})
    await hub.create(
        LOCAL_QUEUES, {"metadata": {"name": QUEUE, "namespace": NAMESPACE}, "spec": {"clusterQueue": QUEUE}}
    )


def sample_job(cluster: str) -> Json:
    """A job that is pinned to the cluster, fits its seeded node and runs for 20 simulated seconds."""
    template = {
        "metadata": {"annotations": {RUN_SECONDS: "20"}},
        "spec": {"containers": [{"name": "main", "image": "busybox", "command": ["sleep", "20"]}]},
    }
    return {
        "apiVersion": "fournos.dev/v1",
        "kind": "FournosJob",
        "metadata": {"generateName": "hello-"},
        "spec": {
            "owner": "me",
            "cluster": cluster,
            "hardware": {"gpuType": "h100", "gpuCount": 8},
            "run": {"launcher": {"template": template}},
        },
    }
