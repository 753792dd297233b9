"""The jobs of a sweep that are on the hub."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from fournos.api import JOBS, SWEEP_LABEL, SWEEP_SIZE_ANNOTATION, Job
from fournos.api.uploads import SECRET_PREFIX
from fournos.convert.sweeps import annotated, is_sweep_name
from fournos.sdk.connection import Hub, parse_or_explain
from fournos.sdk.failure import CommandError, Exit
from hearth.kube.errors import NotFound
from hearth.objects import Json, Unreadable, dig, listing

# A digest of the spec that a job was submitted with. The spec itself may have been edited since.
_DIGEST_ANNOTATION = "fournos.dev/submitted-spec"


@dataclass(frozen=True)
class Members:
    jobs: list[Job | Unreadable]
    # Says how many were deleted or never created, if any were. Such a sweep has not succeeded.
    missing: str | None


async def stored_jobs(hub: Hub, sweep: str) -> list[Json]:
    if not is_sweep_name(sweep):
        raise CommandError(f"{sweep!r} cannot name a sweep: use lower-case letters, digits, '-' and '.'", Exit.USAGE)
    return await hub.client.list(JOBS, hub.namespaces.jobs, labels=f"{SWEEP_LABEL}={sweep}")


async def members(hub: Hub, sweep: str) -> Members:
    """Those that have their turn come last: if they were stopped first, others would start in their place."""
    stored = await stored_jobs(hub, sweep)
    jobs, size = [parse_or_explain(obj, Job.of) for obj in stored], _size(stored)
    if not jobs:
        labelled = await hub.client.list(JOBS, hub.namespaces.jobs, labels=SWEEP_LABEL)
        others = {obj["metadata"]["labels"][SWEEP_LABEL] for obj in labelled}
        raise CommandError(
            f"there is no sweep {sweep} {hub.looked_in(JOBS)}" + f"; it has: {listing(others)}" * bool(others)
        )
    jobs.sort(key=lambda job: (job.status.holds_quota, bool(job.status.sweep_turn)) if isinstance(job, Job) else ())
    missing = f"sweep {sweep} is missing {size - len(jobs)} of its {size} jobs; submit it again to run what is missing"
    return Members(jobs, missing if size > len(jobs) else None)


def compare(
    sweep: str, wanted: Sequence[Json], stored: Sequence[Json], *, replacing: bool = False
) -> tuple[list[Json], list[Json]]:
    """The jobs that are still to be created or replaced, and the stored ones that stand for the rest."""
    by_name = {obj["metadata"]["name"]: obj for obj in stored}
    # Jobs that are added to a sweep keep to its bound, unless they bring one.
    limit = min(filter(None, (dig(obj, "spec", "maxRunning") for obj in _not_ended(stored) or stored)), default=None)
    size = {SWEEP_SIZE_ANNOTATION: str(_size([*stored, *wanted]))}
    missing, existing = [], []
    for job in wanted:
        name, digest = job["metadata"]["name"], _digest(job)
        if name not in by_name or replacing:
            spec = ({"maxRunning": limit} if limit else {}) | job["spec"]
            missing.append(annotated(job, size | {_DIGEST_ANNOTATION: digest}) | {"spec": spec})
        elif "deletionTimestamp" in by_name[name]["metadata"]:
            raise CommandError(f"job {name} of sweep {sweep} is still being deleted; submit again once it is gone")
        elif dig(by_name[name], "metadata", "annotations", _DIGEST_ANNOTATION) not in (digest, None):
            raise CommandError(
                f"job {name} was made from another manifest; change the name, "
                "or run the whole sweep again with --replace, which keeps its history and logs"
            )
        elif dig(by_name[name], "metadata", "labels", SWEEP_LABEL) != sweep:
            raise CommandError(f"job {name} exists and is not of sweep {sweep}; change metadata.name")
        else:
            existing.append(by_name[name])
    return missing, existing


async def update(hub: Hub, wanted: Sequence[Json], stored: Sequence[Json]) -> None:
    """Gives the stored jobs the sweep's new size, and those that have not ended its new bound."""
    size, limit = str(_size([*stored, *wanted])), wanted[0]["spec"].get("maxRunning")
    for obj in stored:
        patch: Json = {}
        if dig(obj, "metadata", "annotations", SWEEP_SIZE_ANNOTATION) != size:
            patch["metadata"] = {"annotations": {SWEEP_SIZE_ANNOTATION: size}}
        if limit and _not_ended([obj]) and obj["spec"].get("maxRunning") != limit:
            patch["spec"] = {"maxRunning": limit}
        if patch:
            with suppress(NotFound):
                await hub.client.patch(JOBS, obj["metadata"]["name"], hub.namespaces.jobs, patch)


def _size(jobs: Sequence[Json]) -> int:
    """How many jobs the sweep has had at most."""
    noted = (str(dig(job, "metadata", "annotations", SWEEP_SIZE_ANNOTATION)) for job in jobs)
    sizes = (int(each) for each in noted if re.fullmatch(r"[0-9]{1,9}", each))
    return max([len({job["metadata"]["name"] for job in jobs}), *sizes])


def _not_ended(stored: Iterable[Json]) -> list[Json]:
    return [obj for obj in stored if isinstance(job := parse_or_explain(obj, Job.of), Job) and not job.has_ended]


def _digest(job: Json) -> str:
    spec = {key: value for key, value in job["spec"].items() if key != "maxRunning"}
    # Each launch has a Secret of its own.
    text = re.sub(f"{SECRET_PREFIX}[0-9a-f]{{32}}", "", json.dumps(spec, sort_keys=True))
    return hashlib.sha256(text.encode()).hexdigest()[:16]
