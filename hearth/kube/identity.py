"""What tells one cluster from another, whatever address and credentials lead to it."""

from hearth.kube.client import Client
from hearth.kube.errors import Forbidden
from hearth.kube.resources import NAMESPACES


async def cluster_id(client: Client) -> str | None:
    """The UID of kube-system, which cannot be deleted. None without the right to read it."""
    try:
        return str((await client.get(NAMESPACES, "kube-system"))["metadata"]["uid"])
    except Forbidden:
        return None
