"""The ends of finished attempts' logs, as they are stored: in one ConfigMap beside the job, which goes with it."""

import asyncio
import base64
import gzip
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from io import StringIO
from itertools import accumulate
from typing import Annotated

from pydantic import TypeAdapter

from fournos.api import Attempt, Job, child_metadata
from hearth.kube.client import Client
from hearth.kube.resources import CONFIG_MAPS
from hearth.objects import Doc, Model, dig

KEPT_LINES = 200
# A ConfigMap holds 1 MiB, and always has room for three attempts.
MOST_BYTES = 2**20 - 4096
ATTEMPT_BYTES = MOST_BYTES // 3
# Before compression. Every reader gets all of it in one answer.
_MOST_TEXT = 4 * 2**20
_SHORTER_ENDS = (KEPT_LINES, 100, 50, 20)


@dataclass(frozen=True, slots=True)
class Tail(Model):
    pod: str
    container: str
    read_at: datetime
    text: Annotated[str, Doc("Each line has the kubelet's timestamp.")]
    left_out: Annotated[bool, Doc("There was no room for its text.")] = False


_TAILS = TypeAdapter(tuple[Tail, ...])


async def load(hub: Client, job: Job, attempt: Attempt) -> tuple[Tail, ...]:
    stored = dig(await hub.find(CONFIG_MAPS, _name(job), job.meta.namespace), "binaryData", _key(attempt))
    return await asyncio.to_thread(_unpack, base64.b64decode(stored)) if stored else ()


async def store(hub: Client, job: Job, attempt: Attempt, packed: bytes) -> None:
    """Also drops the oldest attempts' for which no room is left. Raises Conflict if it has to be tried again."""
    meta, added = job.meta, {_key(attempt): base64.b64encode(packed).decode()}
    stored = await hub.find(CONFIG_MAPS, _name(job), meta.namespace)
    if stored is None:
        metadata = child_metadata(_name(job), meta.namespace, meta.name, meta.uid)
        await hub.create(CONFIG_MAPS, {"metadata": metadata, "binaryData": added})
        return
    dropped = dict.fromkeys(surplus(stored.get("binaryData", {}) | added, job.status.attempts))
    patch = {"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}, "binaryData": added | dropped}
    await hub.patch(CONFIG_MAPS, _name(job), meta.namespace, patch)


def surplus(entries: dict[str, str], attempts: Sequence[Attempt]) -> list[str]:
    """The keys of the attempts that the job has forgotten, and of the oldest beyond what a ConfigMap holds."""
    known = sorted(entries.keys() & set(map(_key, attempts)), reverse=True)
    sizes = accumulate(len(entries[key]) * 3 // 4 for key in known)
    return sorted(entries.keys() - {key for key, size in zip(known, sizes, strict=True) if size <= MOST_BYTES})


def pack(tails: Sequence[Tail], first: Collection[tuple[str, str]]) -> bytes:
    """`first` are the pods and containers that matter most. The others' ends are shortened, and then left out."""
    others = [each for each in tails if (each.pod, each.container) not in first]
    ranked = [each for each in tails if (each.pod, each.container) in first] + others
    count, lengths = len(ranked), iter(_SHORTER_ENDS)
    lines = next(lengths)
    while True:
        changed = {each: replace(each, text=_last_lines(each.text, lines)) for each in others}
        changed |= {each: replace(each, text="", left_out=True) for each in ranked[count:]}
        text = _TAILS.dump_json(tuple(changed.get(each, each) for each in tails), by_alias=True, exclude_defaults=True)
        if not count or len(text) <= _MOST_TEXT:
            packed = gzip.compress(text, 6)
            if not count or len(packed) <= ATTEMPT_BYTES:
                return packed
        if shorter := next(lengths, None):
            lines = shorter
        else:
            count = count * 4 // 5


def _unpack(packed: bytes) -> tuple[Tail, ...]:
    return _TAILS.validate_json(gzip.decompress(packed))


def _last_lines(text: str, count: int) -> str:
    return "".join(StringIO(text).readlines()[-count:])


def _name(job: Job) -> str:
    return f"fournos-logs-{job.meta.uid}"


def _key(attempt: Attempt) -> str:
    """Sorts by age."""
    return f"{attempt.number:06}-{attempt.uid}.json.gz"
