"""The only writer of ResourceFlavors, ClusterQueues and Cohorts. One key, so no two of its writes race."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from hearth.api import Health
from hearth.caches import FleetCaches
from hearth.kube.errors import Conflict, KubeError, Refused
from hearth.kube.informer import NameInformer
from hearth.kueue import (
    CLUSTER_LABEL,
    COHORTS,
    HEALTHY_LABEL,
    HEARTH_LABEL,
    MANAGED_BY_LABEL,
    MANAGER,
    SLOTS,
    TEAM_LABEL,
    Queue,
    entries,
)
from hearth.objects import listing
from hearth.quota import handover
from hearth.quota.desired import DesiredQuota, Plan, plan
from hearth.quota.team_queues import TeamDemand, plan_team
from hearth.settings import SharedSettings

RETRY_SECONDS = 3
# Kueue rewrites a busy queue's status all the time, so a conflict is routine.
TRIES_ON_CONFLICT = 8


class QuotaReconciler:
    def __init__(
        self,
        caches: FleetCaches,
        queue_name: str,
        shared: SharedSettings,
        claims: Collection[TeamDemand],
        on_change: Callable[[str], None],
    ) -> None:
        self._caches = caches
        self._queue_name = queue_name
        self._gpu_prefix = shared.gpu_resource_prefix
        self._uses_cohort = shared.uses_cohort
        self._teams = {team.qualify(queue_name): team for team in shared.all_teams}
        self._claims = claims
        self._on_change = on_change
        # For each cluster of the last pass, what was refused. None when its quota is as it should be.
        self.refusals: dict[str, str | None] = {}
        self._problems: dict[str, str | None] = {}
        self._failed = False

    async def reconcile(self, _: str) -> float | None:
        """A flavor is labelled healthy before it gets quota, and loses its quota before it is labelled unhealthy."""
        caches, desired = self._caches, self._desired()
        names = list(caches.clusters)
        clusters = {name: caches.clusters[name] for name in names if not desired[name].untouched}
        self._problems, self._failed = {name: self._off_limits(name) for name in names}, False
        for name, cluster in clusters.items():
            if not cluster.meta.deleting:
                await self._ensure_flavor(name)
            if cluster.status.health is Health.HEALTHY:
                await self._label(name, "true")
        await self._write_queues(desired)
        for name, cluster in clusters.items():
            if cluster.status.health.in_quarantine:
                await self._label(name, "false")
            if cluster.drained:
                await self._remove_flavor(name)

        before, self.refusals = self.refusals, {name: self._problems.get(name) for name in names}
        for name, refusal in self.refusals.items():
            if name not in before or before[name] != refusal:
                self._on_change(name)
        return RETRY_SECONDS if self._failed else None

    @property
    def cohort(self) -> Queue | None:
        """The teams' Cohort. It outlasts the last team."""
        cohort = self._caches.cohorts.get(self._queue_name)
        return cohort if cohort and TEAM_LABEL in cohort.meta.labels else None

    def foreign(self, name: str) -> str | None:
        """Why this flavor is not ours to write, if it is not."""
        flavor, home = self._caches.flavors.get(name), self._caches.clusters.namespace
        owner = flavor.meta.labels.get(HEARTH_LABEL, home) if flavor else home
        fix = f"rename the cluster, or remove the flavor's label {HEARTH_LABEL}"
        return None if owner == home else f"ResourceFlavor {name} belongs to the installation in {owner}; {fix}"

    def _off_limits(self, name: str) -> str | None:
        if unreadable := self._caches.flavors.unreadable.get(name):
            return f"ResourceFlavor {name} cannot be read: {unreadable.reason}"
        return self.foreign(name)

    def _desired(self) -> dict[str, DesiredQuota]:
        flavors = self._caches.flavors
        desired = {
            name: DesiredQuota(flavors[name].quarantined, untouched=bool(self.foreign(name))) for name in flavors
        }
        desired |= dict.fromkeys((*flavors.unreadable, *self._caches.clusters.unreadable), DesiredQuota(untouched=True))
        for name, cluster in self._caches.clusters.items():
            if self._off_limits(name):
                continue
            health, inventory = cluster.status.health, cluster.status.hardware
            desired[name] = DesiredQuota(
                # Without a verdict either way, the label stands.
                quarantined=health.in_quarantine
                or (desired.get(name, DesiredQuota()).quarantined and health is not Health.HEALTHY),
                lock_waits=cluster.lock_waits,
                listed=not cluster.meta.deleting,
                managed=cluster.spec.manage_quota,
                gpus={gpus.short_name: gpus.count for gpus in inventory.gpus} if inventory else None,
                slots=cluster.status.slots.quota if cluster.status.slots else SLOTS,
                leaving=cluster.drained,
            )
        return desired

    async def _write_queues(self, desired: dict[str, DesiredQuota]) -> None:
        caches = self._caches
        # A queue that lists a missing flavor stops for everyone.
        ours = {
            name: quota if name in caches.flavors else replace(quota, listed=False) for name, quota in desired.items()
        }
        theirs = {name: replace(quota.holds_only, leaving=quota.leaving) for name, quota in desired.items()}
        other_queues, other_cohorts = caches.cluster_queues.keys() - {self._queue_name}, set(caches.cohorts)
        if self._queue_name in caches.cluster_queues:
            with self._noting(f"The quota of ClusterQueue and Cohort {self._queue_name}", *desired):
                await self._hand_over()
            other_queues -= await self._write_ours(ours)
            other_cohorts -= {self._queue_name} if self.cohort else set()
        elif unreadable := caches.cluster_queues.unreadable.get(self._queue_name):
            problem = f"ClusterQueue {self._queue_name} cannot be read: {unreadable.reason}"
            self._problems |= dict.fromkeys(desired, problem)
        else:
            missing = f"ClusterQueue {self._queue_name} not found; create it or set HEARTH_KUEUE_CLUSTER_QUEUE_NAME"
            self._problems |= dict.fromkeys(desired, missing)
        for name in other_queues:
            await self._write(caches.cluster_queues, name, theirs)
        for name in other_cohorts:
            await self._write(caches.cohorts, name, theirs)

    async def _hand_over(self) -> None:
        """Move the quota into the Cohort when there are teams, and back once the last team's jobs have ended."""
        queues, name, conflicts = self._caches.cluster_queues, self._queue_name, 0
        while (queue := queues.get(name)) and (cohort := self.cohort) and queue.cohort in (None, name):
            is_lent = queue.cohort == name and any(queues[each].in_use for each in self._team_queues())
            write = handover.next_write(queue, cohort, shared=self._uses_cohort or is_lent)
            if write is None:
                return
            informer = self._caches.cohorts if write.resource is COHORTS else queues
            try:
                await informer.patch(name, write.patch, version=informer[name].meta.version)
            except Conflict:
                if (conflicts := conflicts + 1) == TRIES_ON_CONFLICT:
                    raise
                await informer.refresh(name)

    async def _write_ours(self, desired: dict[str, DesiredQuota]) -> set[str]:
        """Write whichever holds the fleet's quota, and the teams' queues. Returns the names of those."""
        queues, name, members = self._caches.cluster_queues, self._queue_name, self._team_queues()
        queue, cohort = queues.get(name), self.cohort
        if queue and cohort and queue.cohort == name:
            # The queues first: when the Cohort's quota comes back, no team has a head start.
            groups = plan(handover.settled(queue, cohort), desired, self._gpu_prefix).groups
            claims = list(self._claims)

            def in_step(member: Queue) -> Plan:
                if member.meta.name == name and handover.has_quota(member):
                    return Plan(member.groups, dict(member.saved))  # Written just now. The next pass moves it.
                return plan_team(member, self._teams.get(member.meta.name), groups, desired, claims, self._gpu_prefix)

            await asyncio.gather(*(self._write_member(each, in_step, desired) for each in (name, *members)))
            if not queue.parcel and not cohort.parcel:
                await self._write(self._caches.cohorts, name, desired)
        elif queue and not cohort and self._uses_cohort and queue.cohort == name:
            members = set()  # An unreadable Cohort may hold the quota still. They get only what any queue gets.
        else:
            await self._write(queues, name, desired)
            await asyncio.gather(*(self._write_member(each, lambda _: Plan([], {}), desired) for each in members))
        if problem := self._teams_problem():
            self._problems |= dict.fromkeys(desired, problem)
        return members

    def _team_queues(self) -> set[str]:
        """Also those of removed teams."""
        return {
            name
            for name, queue in self._caches.cluster_queues.items()
            if TEAM_LABEL in queue.meta.labels and queue.cohort == self._queue_name != name
        }

    def _teams_problem(self) -> str | None:
        name, queue = self._queue_name, self._caches.cluster_queues.get(self._queue_name)
        if not self._uses_cohort:
            return None
        if unreadable := self._caches.cohorts.unreadable.get(name):
            return f"Cohort {name} cannot be read: {unreadable.reason}"
        if not self.cohort:
            return f"the teams have no quota without the chart's Cohort {name}; run `helm upgrade`"
        if queue and queue.cohort not in (None, name):
            return f"the teams have no quota while ClusterQueue {name} is in the cohort {queue.cohort}; take it out"
        return None

    async def _write_member(self, name: str, planner: Callable[[Queue], Plan], clusters: Collection[str]) -> None:
        with self._noting(f"ClusterQueue {name}", *clusters):
            await self._converge(self._caches.cluster_queues, name, planner)

    async def _write(self, queues: NameInformer[Queue], name: str, desired: dict[str, DesiredQuota]) -> None:
        what = f"{queues.resource.kind} {name}"
        listed = dict(entries(queues[name].groups)) if name in queues else {}
        concerned = [flavor for flavor, quota in desired.items() if quota.listed or flavor in listed]
        with self._noting(what, *concerned):
            try:
                await self._converge(queues, name, self._planner(desired))
            except Refused:
                # Find out whose change it is, quarantines first, so that it holds up no other.
                granted = {flavor: DesiredQuota(untouched=True, gpus=quota.gpus) for flavor, quota in desired.items()}
                steps = [(flavor, desired[flavor].holds_only) for flavor in concerned if desired[flavor].quarantined]
                for flavor, quota in [*steps, *((flavor, desired[flavor]) for flavor in concerned)]:
                    await asyncio.sleep(0)  # Planning a full queue this often must not starve the probes.
                    with self._noting(what, flavor):
                        await self._converge(queues, name, self._planner(granted | {flavor: quota}))
                        granted[flavor] = quota

    def _planner(self, desired: Mapping[str, DesiredQuota]) -> Callable[[Queue], Plan]:
        return lambda queue: plan(queue, desired, self._gpu_prefix)

    async def _converge(self, queues: NameInformer[Queue], name: str, planner: Callable[[Queue], Plan]) -> None:
        for tries_left in reversed(range(TRIES_ON_CONFLICT)):
            if name not in queues:
                return
            queue = queues[name]
            wanted = planner(queue)
            try:
                if patch := wanted.patch_for(queue):
                    await queues.patch(name, patch, version=queue.meta.version)
            except Conflict:
                if not tries_left:
                    raise
                await queues.refresh(name)
            else:
                for flavor, refusal in wanted.refusals.items():
                    self._problems[flavor] = f"{queues.resource.kind} {name}: {refusal}"
                return

    async def _ensure_flavor(self, name: str) -> None:
        flavors, home = self._caches.flavors, self._caches.clusters.namespace
        labels, spec = {HEARTH_LABEL: home}, {"nodeLabels": {CLUSTER_LABEL: name}}
        with self._noting(f"ResourceFlavor {name}", name):
            if name not in flavors:
                await flavors.create(
                    {"metadata": {"name": name, "labels": labels | {MANAGED_BY_LABEL: MANAGER}}, "spec": spec}
                )
            elif (flavors[name].node_label, flavors[name].meta.labels.get(HEARTH_LABEL)) != (name, home):
                await flavors.patch(name, {"metadata": {"labels": labels}, "spec": spec})

    async def _label(self, name: str, value: str) -> None:
        flavors = self._caches.flavors
        if name in flavors and flavors[name].meta.labels.get(HEALTHY_LABEL) != value:
            with self._noting(f"ResourceFlavor {name}", name):
                await flavors.patch(name, {"metadata": {"labels": {HEALTHY_LABEL: value}}})

    async def _remove_flavor(self, name: str) -> None:
        caches = self._caches
        queues = (*caches.cluster_queues.values(), *caches.cohorts.values())
        still_listed = any(name in group.flavors for queue in queues for group in queue.groups)
        flavor = caches.flavors.get(name)
        if unreadable := [*caches.cluster_queues.unreadable, *caches.cohorts.unreadable]:
            self._problems[name] = f"ResourceFlavor {name} stays while these cannot be read: {listing(unreadable)}"
        elif flavor and not flavor.meta.deleting and not still_listed:
            with self._noting(f"ResourceFlavor {name}", name):
                await caches.flavors.client.delete(caches.flavors.resource, name, uid=flavor.meta.uid)

    @contextmanager
    def _noting(self, what: str, *clusters: str) -> Iterator[None]:
        """A failed write is reported to the clusters that it concerns, and the pass goes on."""
        try:
            yield
        except KubeError as error:
            self._failed = True
            self._problems |= dict.fromkeys(clusters, f"{what} was not written: {error}")
