"""What must be true of the hub before the daemon can work. `fournos doctor` asks the same questions."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from fournos.api import JOBS, crds
from hearth.api import CLUSTERS
from hearth.kube.client import Client
from hearth.kube.errors import NotFound
from hearth.kueue import WORKLOADS
from hearth.objects import Json, Resource, listing

APPLY_CRDS = "kubectl apply --server-side --force-conflicts -f charts/fournos/crds/"


async def kueue_problem(hub: Client) -> str:
    served = await hub.served(WORKLOADS.api_version)
    if WORKLOADS.plural in served:
        return ""
    return f"Kueue is missing or too old: the hub does not serve {WORKLOADS.api_version}; install Kueue v0.17 or newer"


async def crd_problem(hub: Client) -> str:
    """Reads discovery and OpenAPI, which every client may, so no right to read CRDs is needed."""
    served, wanted = await hub.served(JOBS.api_version), crds.schemas()
    if missing := [f"{resource.plural}.{resource.group}" for resource in wanted if resource.plural not in served]:
        return f"the CRD {' and '.join(missing)} is not installed; run: {APPLY_CRDS}"
    schemas = await _schemas(hub)
    if schemas is None:
        return f"the hub publishes no OpenAPI schema for {JOBS.api_version}, so the CRDs cannot be checked"
    for resource, schema in wanted.items():
        lacking = list(_lacking(schema, schemas[resource], ""))
        if f"{resource.plural}/status" not in served:
            lacking.append("the status subresource")
        if lacking:
            return (
                f"the CRD {resource.plural}.{resource.group} is outdated: it lacks {listing(lacking, 3)}. "
                f"Helm never upgrades a CRD; run: {APPLY_CRDS}"
            )
    return ""


async def _schemas(hub: Client) -> dict[Resource, Json] | None:
    """A CRD's schema is published a moment after the CRD is served."""
    for _ in range(10):
        with suppress(NotFound, KeyError):
            published = (await hub.request("GET", f"/openapi/v3/apis/{JOBS.api_version}"))["components"]["schemas"]
            return {resource: published[f"dev.fournos.v1.{resource.kind}"] for resource in (JOBS, CLUSTERS)}
        await asyncio.sleep(0.5)
    return None


def _lacking(wanted: Json, served: Json, path: str) -> Iterator[str]:
    """The fields that the API server would silently drop."""
    properties = served.get("items", served).get("properties", {})
    for name, schema in wanted.get("items", wanted).get("properties", {}).items():
        if name in properties:
            yield from _lacking(schema, properties[name], f"{path}{name}.")
        else:
            yield path + name
