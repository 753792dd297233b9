"""What a user may do to a job that exists."""

from fournos.api import JOBS, RELEASE_ANNOTATION, Job, Shutdown
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError
from hearth.api import LOCK_LABEL
from hearth.objects import Json


async def stop(hub: Hub, job: Job, now: bool = False) -> Job:
    """A job that has ended stays as it is, and one that is being terminated gets no grace period back."""
    _refuse_lock(job)
    if job.has_ended or job.spec.shutdown is Shutdown.TERMINATE:
        return job
    return await _patch(hub, job, {"shutdown": Shutdown.TERMINATE if now else Shutdown.STOP})


async def suspend(hub: Hub, job: Job, suspended: bool) -> Job:
    _refuse_lock(job)
    if job.has_ended:
        raise CommandError(f"job {job.meta.name} has already ended: {job.status.phase}")
    return job if job.spec.suspend == suspended else await _patch(hub, job, {"suspend": suspended})


async def retry(hub: Hub, job: Job) -> Job:
    """Two who retry the same end ask for the same number, so the job runs once."""
    _refuse_lock(job)
    if job.meta.deleting:
        raise CommandError(f"job {job.meta.name} is being deleted")
    if not job.has_ended:
        raise CommandError(f"job {job.meta.name} has not ended: it is {job.shown_status.phase or 'new'}")
    spec = {"retry": next_retry(job), "shutdown": None, "suspend": None}
    patch = {"metadata": {"uid": job.meta.uid}, "spec": spec}
    return Job.of(await hub.client.patch(JOBS, job.meta.name, job.meta.namespace, patch))


def next_retry(job: Job) -> int:
    return (job.status.observed_retry or 0) + 1


async def delete(hub: Hub, job: Job) -> None:
    """The job stays until the daemon has removed its pods."""
    _refuse_lock(job)
    await hub.client.delete(JOBS, job.meta.name, job.meta.namespace, uid=job.meta.uid)


def awaited_proof(job: Job) -> str:
    """Where its last attempt may still run."""
    if job.status.awaits_proof:
        return job.status.awaits_proof
    state = f"it is {job.status.phase}: {job.status.message}" if job.status.phase else "it is new"
    raise CommandError(
        f"job {job.meta.name} waits for no proof that its pods are off, so there is nothing to release; {state}"
    )


async def release(hub: Hub, job: Job) -> None:
    """The owner's word holds only for the attempt that they were shown, and for no later one."""
    awaited_proof(job)
    metadata = {"uid": job.meta.uid, "annotations": {RELEASE_ANNOTATION: job.status.attempts[-1].uid}}
    await hub.client.patch(JOBS, job.meta.name, job.meta.namespace, {"metadata": metadata})


async def _patch(hub: Hub, job: Job, spec: Json) -> Job:
    return Job.of(await hub.client.patch(JOBS, job.meta.name, job.meta.namespace, {"spec": spec}))


def _refuse_lock(job: Job) -> None:
    if cluster := job.meta.labels.get(LOCK_LABEL):
        raise CommandError(
            f"job {job.meta.name} is a cluster's lock, and would come back; run: fournos cluster unlock {cluster}"
        )
