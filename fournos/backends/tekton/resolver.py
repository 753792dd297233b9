"""The Resolving phase: a Job from the pipeline's own image may fill in the hardware and the secretRefs."""

import asyncio

from fournos.api import is_labelled_ours
from fournos.backends.tekton import manifests
from fournos.backends.tekton.manifests import PIPELINES
from fournos.backends.tekton.runs import Runs
from fournos.backends.tekton.secrets import SecretCopies
from fournos.config.tekton import TektonSettings
from fournos.core.observation import Resolution
from hearth.kube.errors import AlreadyExists, Refused, TransientError
from hearth.kube.resources import BATCH_JOBS
from hearth.objects import OBJECT_NAME, Json, Key, Meta, dig

RESOLVE_IMAGE_ANNOTATION = "fournos.dev/resolve-image"


class Resolver:
    def __init__(self, copies: SecretCopies, template: Json, settings: TektonSettings) -> None:
        self._copies = copies
        self._template = template
        self._settings = settings

    async def resolve(
        self, runs: Runs, job: Meta, pipeline: str, secret_refs: tuple[str, ...], retry: int
    ) -> Resolution:
        if absence := await runs.look():
            return Resolution(False, "TektonUnavailable", absence)
        try:
            async with asyncio.timeout(5):
                await runs.resolve_jobs.synced.wait()
        except TimeoutError:
            raise TransientError("the resolve Jobs have not been listed yet") from None
        name = manifests.resolve_job_name(job.name, retry)
        resolver = runs.resolve_jobs.get(Key(job.namespace, name))
        running = Resolution(None, "Resolving", f"Resolving the job's requirements in the Job {name}")
        if resolver is None:
            return await self._start(runs, name, job, pipeline) or running
        if resolver.meta.owners and job.uid not in resolver.meta.owners:
            if not (is_labelled_ours(resolver.meta) and resolver.job == job.key):
                return Resolution(False, "Failed", f"Resolution failed: the Job {name} belongs to something else")
            await runs.hub.delete(BATCH_JOBS, name, job.namespace, uid=resolver.meta.uid)
            return Resolution(None, "Resolving", f"Waiting for the Job {name} of an earlier job to go")
        if resolver.failure:
            return Resolution(False, "Failed", f"Resolution failed in the Job {name}: {resolver.failure}")
        return await self._check(secret_refs) if resolver.complete else running

    async def _start(self, runs: Runs, name: str, job: Meta, pipeline: str) -> Resolution | None:
        found = await runs.hub.find(PIPELINES, pipeline, job.namespace) if OBJECT_NAME.fullmatch(pipeline) else None
        if found is None and (absence := await runs.look(afresh=True)):
            return Resolution(False, "TektonUnavailable", absence)
        if found is None:
            return Resolution(
                False, "PipelineNotFound", f"Pipeline '{pipeline}' not found in namespace {job.namespace}"
            )
        image = dig(found, "metadata", "annotations", RESOLVE_IMAGE_ANNOTATION)
        if not image:
            message = f"Pipeline '{pipeline}' is missing the annotation {RESOLVE_IMAGE_ANNOTATION}"
            return Resolution(False, "MissingResolveImage", message)
        body = manifests.resolve_job(self._template, name, job.name, job.uid, job.namespace, image, self._settings)
        try:
            await runs.resolve_jobs.create(body)
        except AlreadyExists:
            await runs.resolve_jobs.refresh(Key(job.namespace, name))
        except Refused as error:
            return Resolution(False, "Failed", f"Resolution failed: the hub refused the resolve Job: {error}")
        return None

    async def _check(self, secret_refs: tuple[str, ...]) -> Resolution:
        try:
            for ref in secret_refs:
                await self._copies.vault_entry(ref)
        except Refused as error:
            return Resolution(False, "SecretRefNotFound", str(error))
        return Resolution(True, "Resolved", "The job's requirements are resolved")
