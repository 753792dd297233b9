"""The jobs of a sweep that are on the hub."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress

from fournos.api import JOBS, SWEEP_LABEL, Job
from fournos.convert.sweeps import is_sweep_name
from fournos.hub.connection import Hub, parse_or_explain
from fournos.hub.failure import Exit, Failure
from hearth.kube.errors import NotFound
from hearth.objects import Json, Unreadable, dig, listing

# A digest of the spec that a job was submitted with. The spec itself may have been edited since.
_DIGEST_ANNOTATION = "fournos.dev/submitted-spec"


async def stored_jobs(hub: Hub, sweep: str) -> list[Json]:
    if not is_sweep_name(sweep):
        raise Failure(f"{sweep!r} cannot name a sweep: use lower-case letters, digits, '-' and '.'", Exit.USAGE)
    return await hub.client.list(JOBS, hub.namespaces.jobs, labels=f"{SWEEP_LABEL}={sweep}")


async def jobs_of(hub: Hub, sweep: str) -> list[Job | Unreadable]:
    """Those that have their turn come last: if they were stopped first, others would start in their place."""
    jobs = [parse_or_explain(obj, Job.of) for obj in await stored_jobs(hub, sweep)]
    if not jobs:
        labelled = await hub.client.list(JOBS, hub.namespaces.jobs, labels=SWEEP_LABEL)
        others = {obj["metadata"]["labels"][SWEEP_LABEL] for obj in labelled}
        raise Failure(
            f"there is no sweep {sweep} {hub.looked_in(JOBS)}" + f"; it has: {listing(others)}" * bool(others)
        )
    return sorted(
        jobs, key=lambda job: (job.status.holds_quota, bool(job.status.sweep_turn)) if isinstance(job, Job) else ()
    )


def compare(sweep: str, wanted: Sequence[Json], stored: Sequence[Json]) -> tuple[list[Json], list[Json]]:
    """The jobs that are still to be created, and the stored ones that stand for the rest."""
    by_name = {obj["metadata"]["name"]: obj for obj in stored}
    # Jobs that are added to a sweep keep to its bound, unless they bring one.
    limit = min(filter(None, (dig(obj, "spec", "maxRunning") for obj in _not_ended(stored) or stored)), default=None)
    missing, existing = [], []
    for job in wanted:
        name, digest = job["metadata"]["name"], _digest(job)
        if name not in by_name:
            annotations = (job["metadata"].get("annotations") or {}) | {_DIGEST_ANNOTATION: digest}
            spec = ({"maxRunning": limit} if limit else {}) | job["spec"]
            missing.append(job | {"metadata": job["metadata"] | {"annotations": annotations}, "spec": spec})
        elif "deletionTimestamp" in by_name[name]["metadata"]:
            raise Failure(f"job {name} of sweep {sweep} is still being deleted; submit again once it is gone")
        elif dig(by_name[name], "metadata", "annotations", _DIGEST_ANNOTATION) not in (digest, None):
            raise Failure(
                f"job {name} was made from another manifest; change metadata.name, "
                f"or first run: fournos delete --sweep {sweep}"
            )
        elif dig(by_name[name], "metadata", "labels", SWEEP_LABEL) != sweep:
            raise Failure(f"job {name} exists and is not of sweep {sweep}; change metadata.name")
        else:
            existing.append(by_name[name])
    return missing, existing


async def set_max_running(hub: Hub, stored: Iterable[Json], limit: int) -> None:
    for obj in _not_ended(stored):
        if obj["spec"].get("maxRunning") != limit:
            with suppress(NotFound):
                await hub.client.patch(
                    JOBS, obj["metadata"]["name"], hub.namespaces.jobs, {"spec": {"maxRunning": limit}}
                )


def _not_ended(stored: Iterable[Json]) -> list[Json]:
    return [obj for obj in stored if isinstance(job := parse_or_explain(obj, Job.of), Job) and not job.status.ended]


def _digest(job: Json) -> str:
    spec = {key: value for key, value in job["spec"].items() if key != "maxRunning"}
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:16]
