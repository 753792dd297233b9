"""The ends of finished attempts' logs, as they are stored: in one ConfigMap beside the job, which goes with it."""

import base64
import gzip
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import TypeAdapter

from fournos.api import Attempt, Job, child_metadata
from hearth.kube.client import Client
from hearth.kube.resources import CONFIG_MAPS
from hearth.objects import Doc, Model, dig

KEPT_LINES = 200
KEPT_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class Tail(Model):
    pod: str
    container: str
    read_at: datetime
    text: Annotated[str, Doc("Each line has the kubelet's timestamp.")]


_TAILS = TypeAdapter(tuple[Tail, ...])


async def load(hub: Client, job: Job, attempt: Attempt) -> tuple[Tail, ...]:
    stored = dig(await hub.find(CONFIG_MAPS, _name(job), job.meta.namespace), "binaryData", _key(attempt))
    return _TAILS.validate_json(gzip.decompress(base64.b64decode(stored))) if stored else ()


async def store(hub: Client, job: Job, attempt: Attempt, tails: Sequence[Tail]) -> None:
    """Also drops the oldest attempts' beyond KEPT_ATTEMPTS. Raises Conflict if it has to be tried again."""
    meta = job.meta
    added = {_key(attempt): base64.b64encode(gzip.compress(_TAILS.dump_json(tuple(tails), by_alias=True))).decode()}
    stored = await hub.find(CONFIG_MAPS, _name(job), meta.namespace)
    if stored is None:
        metadata = child_metadata(_name(job), meta.namespace, meta.name, meta.uid)
        await hub.create(CONFIG_MAPS, {"metadata": metadata, "binaryData": added})
        return
    dropped = dict.fromkeys(sorted({*stored.get("binaryData", ()), *added})[:-KEPT_ATTEMPTS])
    patch = {"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}, "binaryData": added | dropped}
    await hub.patch(CONFIG_MAPS, _name(job), meta.namespace, patch)


def _name(job: Job) -> str:
    return f"fournos-logs-{job.meta.uid}"


def _key(attempt: Attempt) -> str:
    """Sorts by age."""
    return f"{attempt.number:06}-{attempt.uid}.json.gz"
