"""Faults of simulated nodes and images. Each is an annotation on the target, so that kubectl can set it too."""

from enum import StrEnum

from fournos.sandbox.errors import SandboxError
from hearth.kube.client import Client
from hearth.kube.resources import NAMESPACES, NODES
from hearth.objects import Json, dig, listing

NODE_FAULT = "sandbox.fournos.dev/fault"
BROKEN_IMAGES = "sandbox.fournos.dev/broken-images"
# It carries the list of broken images, because every cluster has it and it cannot be deleted.
_SYSTEM = "kube-system"


class NodeFault(StrEnum):
    KILL = "kill"
    SHUTDOWN = "shutdown"
    REJECT = "reject"
    GPU_FAULT = "gpu-fault"
    DEVICE_ERROR = "device-error"
    HANG = "hang"


def node_fault(node: Json) -> NodeFault | None:
    wanted = (dig(node, "metadata", "annotations", NODE_FAULT) or "").strip().lower()
    return next((fault for fault in NodeFault if fault == wanted), None)


async def set_node_fault(client: Client, node: str, fault: NodeFault | None) -> None:
    """None heals the node."""
    names = [each["metadata"]["name"] for each in await client.list(NODES)]
    if node not in names:
        raise SandboxError(f"that cluster has no node {node!r}; it has: {listing(names)}")
    await client.patch(NODES, node, None, {"metadata": {"annotations": {NODE_FAULT: fault}}})


async def broken_images(client: Client) -> set[str]:
    names: str = dig(await client.get(NAMESPACES, _SYSTEM), "metadata", "annotations", BROKEN_IMAGES) or ""
    return set(names.replace(",", " ").split())


async def set_broken_images(client: Client, images: set[str]) -> None:
    annotations = {BROKEN_IMAGES: ",".join(sorted(images)) or None}
    await client.patch(NAMESPACES, _SYSTEM, None, {"metadata": {"annotations": annotations}})


async def break_image(client: Client, image: str) -> None:
    if image.replace(",", " ").split() != [image]:
        raise SandboxError(f"{image!r} is not the name of one image")
    await set_broken_images(client, await broken_images(client) | {image})


async def heal_image(client: Client, image: str) -> None:
    broken = await broken_images(client)
    if image not in broken:
        raise SandboxError(f"the image {image!r} is not broken on that cluster; broken there: {listing(broken)}")
    await set_broken_images(client, broken - {image})
