"""An upload's record: a small ConfigMap beside its parts, which is its first object and its last."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from fournos.api.uploads import UPLOAD_LABEL, Hold
from hearth.objects import Json, Meta, timestamp

RECORD_LABEL = "fournos.dev/upload-record"
# Enough for the slowest upload. What a killed command leaves behind stays for this long.
HOLD_TIME = timedelta(minutes=20)
# What an upload counts for beyond its content, so that the bounds also limit the number of objects.
OVERHEAD_BYTES = 16 * 2**10
REMOVAL: Json = {"data": {"removing": "true"}}
_MAX_HOLDS = 64
_HOLD = "hold."


@dataclass(frozen=True, slots=True)
class Record:
    meta: Meta
    size: int
    digests: tuple[str, ...]
    # When each holder's hold ends.
    holds: Mapping[str, datetime]
    # False until its first release, and again after a restore from a backup, whose jobs may come later.
    was_released: bool
    removing: bool

    @classmethod
    def of(cls, obj: Json) -> Self:
        meta, data = Meta.of(obj), obj["data"]
        holds = {key.removeprefix(_HOLD): datetime.fromisoformat(data[key]) for key in data if key.startswith(_HOLD)}
        digests = tuple(data["digests"].split())
        return cls(meta, int(data["size"]), digests, holds, data.get("released") == meta.uid, "removing" in data)

    @property
    def part_count(self) -> int:
        return len(self.digests) or 1

    @property
    def held_until(self) -> datetime:
        return max([*self.holds.values(), self.meta.created + (timedelta() if self.was_released else HOLD_TIME)])

    def hold(self, holder: str, now: datetime) -> Json:
        """A patch. It also drops the oldest holds, which killed commands have left."""
        dropped = sorted(self.holds, key=self.holds.__getitem__)[:-_MAX_HOLDS]
        return {"data": {_HOLD + each: None for each in dropped} | {_HOLD + holder: timestamp(now + HOLD_TIME)}}

    def release(self, holder: str) -> Json:
        return {"data": {_HOLD + holder: None, "released": self.meta.uid}}


def manifest(namespace: str, hold: Hold, now: datetime) -> Json:
    labels = {UPLOAD_LABEL: hold.name, RECORD_LABEL: "true"}
    data = {"size": str(hold.size), "digests": " ".join(hold.digests), _HOLD + hold.holder: timestamp(now + HOLD_TIME)}
    return {"metadata": {"name": hold.name, "namespace": namespace, "labels": labels}, "data": data}
