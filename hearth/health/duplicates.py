"""Two names for one cluster would count its GPUs twice. The older name keeps them."""

from collections.abc import Iterable

from hearth.api import Cluster


def original_of(cluster: Cluster, cluster_id: str | None, fleet: Iterable[Cluster]) -> str | None:
    """The older name of the cluster with this ID, if it has one."""
    same = [other for other in fleet if cluster_id and other.status.cluster_id == cluster_id]
    oldest = min([cluster, *same], key=lambda each: (each.meta.created, each.meta.name))
    return None if oldest.meta.name == cluster.meta.name else oldest.meta.name
