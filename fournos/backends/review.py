"""Would a job run? The daemon's own rules are asked, and then each cluster. Nothing is created."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from fournos.api import Attempt, Job
from fournos.backends.base import Request
from fournos.backends.native import trial
from fournos.backends.native.gang import Gang
from fournos.backends.needs import HubObjects
from fournos.backends.tekton.manifests import PIPELINE_RUNS
from fournos.core import feasibility
from fournos.core.failover import redirect
from fournos.core.fleet import ClusterView, Fleet
from fournos.core.queueing import exclusions, permissions, validation
from fournos.core.scheduling.capacity import Nodes
from fournos.core.snapshot import JobInFleet
from hearth.inventory.nodes import Node, NodeParser
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, KubeError
from hearth.kube.resources import NODES
from hearth.objects import Model, listing
from hearth.settings import SharedSettings

# For each cluster. A person is waiting.
TIMEOUT_SECONDS = 3


@dataclass(frozen=True, slots=True)
class Review(Model):
    """Each sentence lacks its subject, the job."""

    problem: str | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class _Answer:
    cluster: str
    refusal: str | None = None
    # What keeps the job out only for now.
    delay: str | None = None
    unchecked_because: str | None = None


@dataclass(frozen=True)
class Reviewer:
    hub: Client
    hub_objects: HubObjects
    settings: SharedSettings
    cluster_domain: str
    # Raises a KubeError for a cluster that cannot be asked.
    connect: Callable[[str], AbstractAsyncContextManager[Client]]
    cached_nodes: Callable[[str], Mapping[str, Node] | None] = lambda cluster: None

    async def review(self, job: Job, fleet: Fleet) -> Review:
        job = replace(job, status=permissions.with_sharing(job, fleet.queue.team))
        if problem := validation.check(job, fleet):
            return Review(f"would fail: {problem.message}")
        if job.traits.resolves and (absence := await tekton_problem(self.hub)):
            return Review(f"would fail: {absence}")
        if job.traits.locks or job.spec.clusterless:
            return Review()
        as_given = JobInFleet(job=job, now=datetime.now(UTC), fleet=fleet, nodes={}, timeouts=None)
        variants = feasibility.with_each_type(as_given)
        answers = await asyncio.gather(
            *(self._ask(s, each) for s in variants for each in exclusions.candidate_clusters(s))
        )
        if not answers and job.traits.gpus:
            return Review(warnings=(f"would wait until quota grows: none holds {job.spec.hardware}",))
        pin = fleet.cluster(job.spec.cluster)
        if job.spec.cluster and all(each.refusal for each in answers) and not redirect.why_it_stays(as_given, pin):
            others = redirect.destinations(as_given, pin)
            answers += await asyncio.gather(
                *(self._ask(s, each) for s in variants for each in others if _could_hold(s, each))
            )
        return _summary(answers, may_grow=fleet.queue.discovering)

    async def _ask(self, s: JobInFleet, cluster: ClusterView) -> _Answer:
        if s.traits.pods is None:
            return _fit(s, cluster)
        if not cluster.answers:
            return replace(_fit(s, cluster), unchecked_because="no answer to the probes")
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), self.connect(cluster.name) as target:
                if refusal := await self._try_out(s, cluster, target):
                    return _Answer(cluster.name, refusal)
                with suppress(Forbidden):
                    nodes = dict(self.cached_nodes(cluster.name) or await list_nodes(target))
                    s = replace(s, nodes={cluster.name: Nodes(nodes, frozenset(cluster.avoided_nodes))})
        except (KubeError, TimeoutError) as error:
            return replace(_fit(s, cluster), unchecked_because=str(error) or "no answer in time")
        return _fit(s, cluster)

    async def _try_out(self, s: JobInFleet, cluster: ClusterView, target: Client) -> str | None:
        assert s.traits.pods
        team, request = s.fleet.queue.team, Request.of(s.job, Attempt(str(uuid.uuid4()), cluster=cluster.name), cluster)
        namespace = self.settings.target_namespace_of(team)
        gang = Gang(request, s.traits.pods, namespace, "dry-run", self.cluster_domain)
        return await trial.try_out(target, gang, self.hub_objects)


async def list_nodes(target: Client) -> dict[str, Node]:
    parse = NodeParser()
    return {node.name: node async for page in target.pages(NODES, size=100) for node in map(parse, page["items"])}


async def tekton_problem(hub: Client) -> str | None:
    """Only pipeline jobs need it."""
    if PIPELINE_RUNS.plural in await hub.served(PIPELINE_RUNS.api_version):
        return None
    return f"Tekton is not installed: the hub does not serve {PIPELINE_RUNS.api_version}; install Tekton Pipelines"


def _could_hold(s: JobInFleet, cluster: ClusterView) -> bool:
    return s.traits.gpus is not None and cluster.could_ever_hold({s.gpu_resource: s.traits.gpus.gpu_count})


def _fit(s: JobInFleet, cluster: ClusterView) -> _Answer:
    why, nodes, pods = feasibility.why_never(s, cluster), s.nodes.get(cluster.name), feasibility.pods_on(s, cluster)
    fit_error = nodes.fit_error(pods) if nodes and pods else None
    if fit_error and fit_error.is_outage:
        return _Answer(cluster.name, delay=why)
    return _Answer(cluster.name, why)


def _summary(answers: list[_Answer], *, may_grow: bool) -> Review:
    refusals = [f"on {each.cluster}: {each.refusal}" for each in answers if each.refusal]
    if answers and len(refusals) == len(answers) and not may_grow:
        return Review(f"could not run {'; '.join(refusals)}")
    warnings = [f"could not run {each}" for each in refusals]
    warnings += [f"could not run on {each.cluster} for now: {each.delay}" for each in answers if each.delay]
    unchecked = defaultdict[str, set[str]](set)
    for each in answers:
        if each.unchecked_because and not each.refusal:
            unchecked[each.unchecked_because].add(each.cluster)
    warnings += [f"has not had its pods checked on {listing(names)}: {why}" for why, names in unchecked.items()]
    return Review(warnings=tuple(warnings))
