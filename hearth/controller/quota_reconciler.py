"""The only writer of ResourceFlavors, ClusterQueues and Cohorts. One key, so no two of its writes race."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from hearth.api import Health
from hearth.controller.caches import FleetCaches
from hearth.core.quota import DesiredQuota, plan
from hearth.kube.errors import Conflict, KubeError, Refused
from hearth.kube.informer import NameInformer
from hearth.kueue import CLUSTER_LABEL, HEALTHY_LABEL, HEARTH_LABEL, MANAGED_BY_LABEL, MANAGER, SLOTS, Queue, entries
from hearth.objects import listing

RETRY_SECONDS = 3
# Kueue rewrites a busy queue's status all the time, so a conflict is routine.
TRIES_ON_CONFLICT = 8


class QuotaReconciler:
    def __init__(self, caches: FleetCaches, queue_name: str, gpu_prefix: str, on_change: Callable[[str], None]) -> None:
        self._caches = caches
        self._queue_name = queue_name
        self._gpu_prefix = gpu_prefix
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
        if self._queue_name in caches.cluster_queues:
            await self._write(caches.cluster_queues, self._queue_name, ours)
        elif unreadable := caches.cluster_queues.unreadable.get(self._queue_name):
            problem = f"ClusterQueue {self._queue_name} cannot be read: {unreadable.reason}"
            self._problems |= dict.fromkeys(desired, problem)
        else:
            missing = f"ClusterQueue {self._queue_name} not found; create it or set HEARTH_KUEUE_CLUSTER_QUEUE_NAME"
            self._problems |= dict.fromkeys(desired, missing)
        for name in caches.cluster_queues.keys() - {self._queue_name}:
            await self._write(caches.cluster_queues, name, theirs)
        for name in list(caches.cohorts):
            await self._write(caches.cohorts, name, theirs)

    async def _write(self, queues: NameInformer[Queue], name: str, desired: dict[str, DesiredQuota]) -> None:
        what = f"{queues.resource.kind} {name}"
        listed = dict(entries(queues[name].groups)) if name in queues else {}
        concerned = [flavor for flavor, quota in desired.items() if quota.listed or flavor in listed]
        with self._noting(what, *concerned):
            try:
                await self._converge(queues, name, desired)
            except Refused:
                # Find out whose change it is, quarantines first, so that it holds up no other.
                granted = {flavor: DesiredQuota(untouched=True, gpus=quota.gpus) for flavor, quota in desired.items()}
                steps = [(flavor, desired[flavor].holds_only) for flavor in concerned if desired[flavor].quarantined]
                for flavor, quota in [*steps, *((flavor, desired[flavor]) for flavor in concerned)]:
                    await asyncio.sleep(0)  # Planning a full queue this often must not starve the probes.
                    with self._noting(what, flavor):
                        await self._converge(queues, name, granted | {flavor: quota})
                        granted[flavor] = quota

    async def _converge(self, queues: NameInformer[Queue], name: str, desired: Mapping[str, DesiredQuota]) -> None:
        for tries_left in reversed(range(TRIES_ON_CONFLICT)):
            if name not in queues:
                return
            queue = queues[name]
            wanted = plan(queue, desired, self._gpu_prefix)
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
