"""Checks a job for a user who cannot reach the clusters. It tells what the job's own status would, only sooner."""

from contextlib import nullcontext
from dataclasses import replace

from fournos.api import JOBS, Job
from fournos.backends.needs import HubObjects
from fournos.backends.review import Review, Reviewer
from fournos.config.settings import FournosSettings
from fournos.controller.caches import JobCaches
from fournos.logs.log_clients import LogClients
from fournos.notifications.addresses import Addresses
from hearth.caches import FleetCaches
from hearth.kube.errors import NotFound, Refused
from hearth.objects import dig
from hearth.targets.node_cache import NodeCache


class Reviews:
    def __init__(
        self,
        fleet: FleetCaches,
        caches: JobCaches,
        node_cache: NodeCache,
        log_clients: LogClients,
        addresses: Addresses,
        settings: FournosSettings,
    ) -> None:
        self._caches, self._hub, self._addresses, self._settings = caches, log_clients.hub, addresses, settings
        self._reviewer = Reviewer(
            log_clients.hub,
            HubObjects(log_clients.hub, settings, fleet.clusters),
            settings,
            settings.target_cluster_domain,
            lambda cluster: nullcontext(log_clients.target(cluster)),
            node_cache.nodes,
        )

    async def review(self, namespace: str, manifest: object) -> Review:
        if not self._caches.jobs.is_listed(namespace):
            raise NotFound(f"Fournos runs no jobs from namespace {namespace}")
        if not isinstance(metadata := dig(manifest, "metadata"), dict):
            raise Refused("spec.job must be a FournosJob")
        # The hub holds it to the CRD first, as it does every job that the daemon sees.
        body = {"metadata": metadata | {"namespace": namespace}, "spec": dig(manifest, "spec")}
        stored = await self._hub.create(JOBS, body, dry_run=True, strict=True)
        stored["metadata"].setdefault("resourceVersion", "")
        try:
            job = Job.of(stored)
        except ValueError:
            raise Refused("the job cannot be read") from None
        review = await self._reviewer.review(job, self._caches.fleet(namespace))
        team = self._settings.team_of(namespace)
        if job.spec.notify and team and not self._addresses.of(team.name):
            unheard = f"will notify nobody until an administrator gives team {team.name} an address"
            return replace(review, warnings=(*review.warnings, unheard))
        return review
