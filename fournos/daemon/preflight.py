"""What must be true of the hub before the daemon can work. `fournos doctor` asks the same questions."""

import asyncio
import typing
from collections.abc import Iterator
from contextlib import suppress

from pydantic import BaseModel

from fournos.api import JOBS, JobSpec, JobStatus
from hearth.api import CLUSTERS, ClusterSpec, ClusterStatus
from hearth.kube.client import Client
from hearth.kube.errors import NotFound
from hearth.kueue import WORKLOADS
from hearth.objects import Json, Resource, listing

APPLY_CRDS = "kubectl apply --server-side --force-conflicts -f charts/fournos/crds/"
_MODELS: dict[Resource, dict[str, type[BaseModel]]] = {
    JOBS: {"spec": JobSpec, "status": JobStatus},
    CLUSTERS: {"spec": ClusterSpec, "status": ClusterStatus},
}


async def kueue_problem(hub: Client) -> str:
    served = await _served(hub, WORKLOADS.api_version)
    if WORKLOADS.plural in served:
        return ""
    return f"Kueue is missing or too old: the hub does not serve {WORKLOADS.api_version}; install Kueue v0.17 or newer"


async def crd_problem(hub: Client) -> str:
    """Reads discovery and OpenAPI, which every client may, so no right to read CRDs is needed."""
    served = await _served(hub, JOBS.api_version)
    if missing := [f"{resource.plural}.{resource.group}" for resource in _MODELS if resource.plural not in served]:
        return f"the CRD {' and '.join(missing)} is not installed; run: {APPLY_CRDS}"
    schemas = await _schemas(hub)
    if schemas is None:
        return f"the hub publishes no OpenAPI schema for {JOBS.api_version}, so the CRDs cannot be checked"
    for resource, parts in _MODELS.items():
        properties = schemas[resource].get("properties", {})
        lacking = [path for part, model in parts.items() for path in _lacking(model, properties.get(part), part)]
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
            return {resource: published[f"dev.fournos.v1.{resource.kind}"] for resource in _MODELS}
        await asyncio.sleep(0.5)
    return None


async def _served(hub: Client, api_version: str) -> set[str]:
    try:
        return {resource["name"] for resource in (await hub.request("GET", f"/apis/{api_version}"))["resources"]}
    except NotFound:
        return set()


def _lacking(model: type[BaseModel], schema: Json | None, path: str) -> Iterator[str]:
    """The model's fields that the API server would silently drop."""
    if schema is None:
        yield path
        return
    properties = schema.get("items", schema).get("properties", {})
    for name, field in model.model_fields.items():
        key = field.alias or name
        if nested := _model_in(field.annotation):
            yield from _lacking(nested, properties.get(key), f"{path}.{key}")
        elif key not in properties:
            yield f"{path}.{key}"


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
