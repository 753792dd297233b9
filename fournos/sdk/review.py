"""The checks before a job is created. The daemon makes them, since it can reach every cluster."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fournos.api import Job
from fournos.apiserver.api import job_reviews
from fournos.backends.needs import HubObjects
from fournos.backends.review import Review, Reviewer
from fournos.core.queueing import validation
from fournos.sdk.connection import Hub, target_client
from fournos.sdk.failure import CommandError
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, KubeconfigError, NotFound, Refused, TransientError
from hearth.objects import Json


async def review(hub: Hub, manifest: Json, job: Job, *, dry_run: bool) -> Review:
    """`job` is the manifest as the hub would store it. Without the daemon, the user's own rights have to do."""
    default_team, *_ = await hub.teams()
    body = {"metadata": {"namespace": job.meta.namespace}, "spec": {"job": manifest}}
    try:
        return Review.parse((await hub.client.create(job_reviews(default_team.namespace), body, retry=False))["status"])
    except Forbidden:
        why = "your role does not allow asking the daemon"
    except NotFound:
        why = "the daemon's API is not served here (the chart's logs.enabled)"
    except (Refused, TransientError):
        why = "the daemon does not answer"

    @asynccontextmanager
    async def connect(cluster: str) -> AsyncIterator[Client]:
        try:
            credentials = await hub.credentials(cluster)
        except CommandError:
            raise KubeconfigError(f"{why}, and you have no kubeconfig for that") from None
        async with target_client(credentials) as target:
            yield target

    settings = hub.settings
    reviewer = Reviewer(
        hub.client, HubObjects(hub.client, settings, {}), settings, settings.target_cluster_domain, connect
    )
    try:
        fleet = await hub.fleet()
        if not dry_run and (problem := validation.long_grace(job.spec, fleet.queue)):
            # Only the daemon knows the administrator's limit.
            return Review(warnings=(f"may fail, and has not been checked, since {why}. {problem.message}",))
        return await reviewer.review(job, fleet)
    except (Forbidden, TransientError) as error:
        return Review(warnings=(f"has not been checked against the clusters: {why}, and {error}",))
