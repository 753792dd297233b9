"""Creating a job from a document that someone wrote."""

import json
import re

from fournos.api import JOBS
from fournos.hub.connection import Hub
from fournos.hub.failure import Failure
from hearth.kube.errors import Conflict, NotFound, Refused, ServerError
from hearth.objects import Json, dig

# What the API server says around the cause.
_NOISE = re.compile(r'^.*strict decoding error: |, <nil>: Invalid value: "?null"?: some validation rules[^,\]]*')


async def create(hub: Hub, document: Json, *, dry_run: bool = False) -> Json:
    """The stored job. A document that is wrong raises Failure; the hub's refusals keep their type."""
    body = as_job(document, hub.namespaces.jobs, insist=bool(hub.options.namespace))
    try:
        # One try only: a create that is repeated under a generateName makes a second job.
        stored = await hub.client.create(JOBS, body, dry_run=dry_run, strict=True, retry=False)
    except (Refused, Conflict, ServerError) as error:
        raise type(error)(_NOISE.sub("", str(error))) from None
    except NotFound as error:
        if "namespaces" not in str(error):
            raise
        raise Failure(f"{error}; see -n and FOURNOS_WORKLOAD_NAMESPACE") from None
    # A dry run stores nothing, and so gets no version.
    stored["metadata"].setdefault("resourceVersion", "")
    return stored


def as_job(document: Json, namespace: str, *, insist: bool) -> Json:
    """The document, ready to be created. With `insist`, it may not name another namespace."""
    for field, wanted in (("kind", JOBS.kind), ("apiVersion", JOBS.api_version)):
        if document.get(field) != wanted:
            found = f"not {document[field]!r}" if isinstance(document.get(field), str) else "and is missing"
            raise Failure(f"{field} must be {wanted}, {found}")
    if not (dig(document, "metadata", "name") or dig(document, "metadata", "generateName")):
        raise Failure("metadata needs a name or a generateName")
    try:
        json.dumps(document, allow_nan=False)
    except (TypeError, ValueError):
        raise Failure("it holds a value that JSON cannot, such as .inf or !!binary; put that in quotes") from None
    own = document["metadata"].get("namespace") or namespace
    if not isinstance(own, str):
        raise Failure("metadata.namespace must be a string; put it in quotes")
    if insist and own != namespace:
        raise Failure(f"metadata.namespace is {own}, but -n says {namespace}; drop one")
    # As with kubectl, an exported job can be submitted again.
    metadata = {key: value for key, value in document["metadata"].items() if key != "resourceVersion"}
    return document | {"metadata": metadata | {"namespace": own}}
