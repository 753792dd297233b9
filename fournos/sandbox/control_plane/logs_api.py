"""Registers a daemon that runs beside the hub, and not in a pod, as the server of the logs API."""

from collections.abc import Awaitable, Callable

from fournos.apiserver.api import api_service, served_jobs
from fournos.sandbox.control_plane.server import Server
from fournos.sandbox.names import NAMESPACE
from hearth.kube.errors import KubeError
from hearth.kube.resources import API_SERVICES, SERVICES

SERVED = served_jobs(NAMESPACE)
API_SERVICE = api_service(NAMESPACE)


async def register(hub: Server, port: int) -> Callable[[], Awaitable[bool]]:
    """Returns a check of whether the hub passes requests on to that port yet."""
    service = {"name": "fournos-logs-on-host", "namespace": NAMESPACE}
    external = {"type": "ExternalName", "externalName": "localhost"}
    await hub.client.apply(SERVICES, {"metadata": service, "spec": external})
    spec = {"group": SERVED.group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100}
    spec |= {"service": service | {"port": port}}
    await hub.client.apply(API_SERVICES, {"metadata": {"name": API_SERVICE}, "spec": spec})

    async def is_served() -> bool:
        try:
            await hub.client.request("GET", f"/apis/{SERVED.api_version}", retry=False)
        except KubeError:
            return False
        return True

    return is_served
