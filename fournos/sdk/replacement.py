"""Running other code under a job's name. It is a retry with a new spec, so the job keeps its history and logs."""

from collections.abc import Callable, Sequence

from fournos.api import JOBS, Job
from fournos.sdk import changes, waiting
from fournos.sdk.conflicts import retry_on_conflict
from fournos.sdk.connection import Hub, parse_or_fail
from fournos.sdk.failure import CommandError
from fournos.views.cells import counted
from hearth.kube.errors import NotFound
from hearth.objects import Json, dig


def stand_in(manifest: Json) -> Json:
    """The job under a free name, for a dry run."""
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in ("name", "uid")}
    return manifest | {"metadata": metadata | {"generateName": f"{manifest['metadata']['name'][:56].rstrip('.-')}-"}}


def refuse_unless_replaceable(old: Job, manifest: Json) -> None:
    name, spec = old.meta.name, manifest.get("spec")
    if old.meta.deleting:
        raise CommandError(f"job {name} is still being deleted; submit again once it is gone")
    if not (old.spec.run and dig(spec, "run")) or old.spec.schedule or dig(spec, "schedule"):
        raise CommandError(f"--replace takes no pipeline, lock or schedule; first run: fournos delete {name}")
    if not old.has_ended and old.spec.owner not in ("", dig(spec, "owner")):
        raise CommandError(
            f"job {name} belongs to {old.spec.owner} and has not ended; choose another name, "
            f"or first run: fournos stop {name} --wait"
        )


async def stop(hub: Hub, jobs: Sequence[Job], on_progress: Callable[[str], None]) -> None:
    """Returns once nothing of them is left to stop, which is when the hub lets their shape change."""
    # Those of a sweep that wait go first, or they would start in the place of the others.
    busy = sorted((job for job in jobs if not _is_at_rest(job)), key=lambda job: job.status.holds_quota)
    if busy:
        on_progress(f"stopping {f'job {busy[0].meta.name}' if len(busy) == 1 else counted(len(busy), 'job')} first")
        stopping = [await changes.stop(hub, job) for job in busy]
        await waiting.wait_for(hub, stopping, until=_is_at_rest)


@retry_on_conflict
async def replace(hub: Hub, manifest: Json) -> Json:
    """Returns the stored job, or raises NotFound. It keeps the labels and annotations that the manifest lacks."""
    wanted = manifest["metadata"]
    stored = await hub.client.get(JOBS, wanted["name"], wanted["namespace"])
    if (old := parse_or_fail(JOBS, stored, Job.of)).meta.deleting:
        await waiting.wait_until_gone(hub, [old])
        raise NotFound(f"job {old.meta.name} has been deleted")
    if not _is_at_rest(old):
        raise CommandError(f"job {old.meta.name} has been started again meanwhile, and is not replaced")
    values = {
        "/metadata/resourceVersion": old.meta.version,
        "/spec": manifest["spec"] | {"retry": changes.next_retry(old)},
    }
    for field in ("labels", "annotations"):
        values[f"/metadata/{field}"] = stored["metadata"].get(field, {}) | (wanted.get(field) or {})
    return await hub.client.overwrite(JOBS, old.meta.name, old.meta.namespace, values)


def _is_at_rest(job: Job) -> bool:
    return job.has_ended and not job.status.open_attempt
