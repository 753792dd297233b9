"""`cluster forgive`: let jobs use an avoided node again."""

from fournos.cli.terminal import say
from fournos.sdk.conflicts import retry_on_conflict
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError
from hearth.api import CLUSTERS, FORGIVE_ANNOTATION, Cluster
from hearth.objects import listing


@retry_on_conflict
async def forgive(hub: Hub, name: str, node: str) -> None:
    """By an annotation, so that it takes the same right as a cordon and only the daemon writes the status."""
    cluster = await hub.load(CLUSTERS, name, Cluster.of)
    avoided = {each.name for each in cluster.status.avoided_nodes} | {
        each.name for each in cluster.status.avoided_by_teams
    }
    if node not in avoided:
        raise CommandError(f"node {node} of cluster {name} is not avoided; its avoided nodes are: {listing(avoided)}")
    for each in cluster.status.avoided_nodes:
        if each.name == node and not each.until:
            raise CommandError(f"node {node} of cluster {name} is avoided until its own verdict ends. {each.message}")
    annotations = {FORGIVE_ANNOTATION: ",".join(sorted({*cluster.forgiven, node}))}
    patch = {"metadata": {"resourceVersion": cluster.meta.version, "annotations": annotations}}
    await hub.client.patch(CLUSTERS, name, hub.namespaces.clusters, patch)
    say(f"node {node} of cluster {name} forgiven: jobs may use it again")
