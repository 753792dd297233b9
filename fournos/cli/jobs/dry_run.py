"""`submit --dry-run`: asks the daemon's own rules, and each cluster that the user may reach."""

import asyncio
import uuid
from contextlib import suppress
from datetime import UTC, datetime

from fournos.api import Attempt, Job
from fournos.backends.base import Request
from fournos.backends.needs import HubObjects
from fournos.cli.terminal import warn
from fournos.core import exclusions, fitting, permissions, validation
from fournos.core.fleet import ClusterView, Fleet
from fournos.core.room import Nodes, Room
from fournos.core.snapshot import Snapshot
from fournos.daemon import preflight
from fournos.daemon.backends import try_out
from fournos.hub.connection import Hub, target_client
from fournos.hub.failure import Failure
from hearth.core.nodes import NodeParser
from hearth.kube.errors import Forbidden, KubeError
from hearth.kube.resources import NODES


class DryRun:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._fleets: dict[str, Fleet | None] = {}
        self._rooms: dict[str, Room] = {}
        self._out_of_reach: set[str] = set()

    async def check(self, job: Job) -> None:
        """Raises Failure if the job could not run."""
        name, fleet = job.meta.name, await self._fleet(job.meta.namespace)
        if problem := validation.check(job, fleet):
            raise Failure(f"job {name} would fail: {problem.message}")
        if job.kind.resolves and (absence := await preflight.tekton_problem(self._hub.client)):
            raise Failure(f"job {name} would fail: {absence}")
        if fleet is None or job.kind.locks or job.spec.clusterless:
            return
        snapshot = Snapshot(job, datetime.now(UTC), "", fleet, rooms=self._rooms)
        snapshot = snapshot.with_status(permissions.with_sharing(job, fleet.queue.team))
        options = [(s, cluster) for s in fitting.with_each_type(snapshot) for cluster in exclusions.candidates(s)]
        if not options and job.kind.gpus:
            warn(f"job {name} would wait until quota grows: none holds {job.spec.hardware}")
        answers = await asyncio.gather(*(self._why_not(s, cluster) for s, cluster in options))
        refusals = [f"on {cluster.name}: {why}" for (_, cluster), why in zip(options, answers, strict=True) if why]
        if options and all(answers):
            raise Failure(f"job {name} could not run {'; '.join(refusals)}")
        for refusal in refusals:
            warn(f"job {name} could not run {refusal}")

    async def _why_not(self, s: Snapshot, cluster: ClusterView) -> str | None:
        if s.kind.pods is None or cluster.lost or cluster.name in self._out_of_reach:
            return fitting.why_never(s, cluster)
        attempt = Attempt(uid=str(uuid.uuid4()), cluster=cluster.name)
        hub_objects = HubObjects(self._hub.client, self._hub.settings, {})
        try:
            async with target_client(await self._hub.credentials(cluster.name)) as target:
                if cluster.name not in self._rooms:
                    with suppress(Forbidden):
                        nodes = {node.name: node for node in map(NodeParser(), await target.list(NODES))}
                        self._rooms[cluster.name] = Room(Nodes(nodes, frozenset(cluster.avoided_nodes)))
                request = Request.of(s.job, attempt, cluster)
                refusal = await try_out(self._hub.settings, s.fleet.queue.team, target, request, hub_objects)
                return refusal or fitting.why_never(s, cluster)
        except (Failure, KubeError) as error:
            self._out_of_reach.add(cluster.name)
            warn(f"cluster {cluster.name} has not checked the pods: {error}")
            return fitting.why_never(s, cluster)

    async def _fleet(self, namespace: str) -> Fleet | None:
        if namespace not in self._fleets:
            try:
                self._fleets[namespace] = await self._hub.in_namespace(namespace).fleet()
            except Forbidden as error:
                self._fleets[namespace] = None
                warn(f"clusters, GPU types and priorities are not checked: {error}")
        return self._fleets[namespace]
