"""The job controller's simulated neighbours on the hub: Kueue and Hearth."""

from fournos.core.workload import Workload
from hearth.api import SWEPT, Health
from hearth.kube.errors import Forbidden
from hearth.kueue import CLUSTER_LABEL, HEALTHY_LABEL
from hearth.objects import dig, true_condition
from tests.builders import H100, SLOT, group
from tests.unit.simulation.api_server import with_condition
from tests.unit.simulation.clock import Soon

NAMESPACE, QUEUE = "fournos", "fournos-queue"
PROBE_SECONDS = 3


class Kueue:
    """Admits a Workload to the first cluster that it allows and that is not quarantined."""

    def __init__(self, hub, clusters):
        self._hub = hub
        quota = group(**{name: {SLOT: 100, H100: 16} for name in clusters})
        hub.create("clusterqueues", {"metadata": {"name": QUEUE}, "spec": {"resourceGroups": [quota]}})
        hub.create(
            "localqueues", {"metadata": {"name": QUEUE, "namespace": NAMESPACE}, "spec": {"clusterQueue": QUEUE}}
        )
        for name in clusters:
            hub.create("resourceflavors", {"metadata": {"name": name}, "spec": {"nodeLabels": {CLUSTER_LABEL: name}}})
        hub.webhooks["workloads"] = self._validate
        schedule = Soon(hub.clock.loop, 0.05, self._schedule)
        for plural in ("workloads", "resourceflavors"):
            hub.listeners[plural].append(schedule)

    def evict(self, name, reason):
        self._set(name, {}, reason, Evicted=True)

    def _validate(self, old, new):
        if dig(old, "status", "admission") and old["spec"]["podSets"] != new["spec"]["podSets"]:
            raise Forbidden("spec.podSets: field is immutable")

    def _schedule(self):
        flavors = [each["metadata"] for each in self._hub.list("resourceflavors")]
        usable = [each["name"] for each in flavors if dig(each, "labels", HEALTHY_LABEL) != "false"]
        for workload in map(Workload.of, self._hub.list("workloads")):
            name, flavor = workload.meta.name, next(filter(workload.demand.allows, usable), None)
            if not workload.active and not workload.eviction:
                self.evict(name, "Deactivated")
            elif workload.active and flavor and not workload.flavor:
                admission = {"podSetAssignments": [{"flavors": dict.fromkeys(workload.demand.requests, flavor)}]}
                self._set(name, {"admission": admission}, "Admitted", QuotaReserved=True, Admitted=True, Evicted=False)

    def _set(self, name, status, reason, **conditions):
        obj = self._hub.get("workloads", name)
        for kind, holds in conditions.items():
            obj = {"status": {"conditions": with_condition(obj, kind, holds, reason, self._hub.clock.stamp())}}
        self._hub.patch("workloads", name, {"status": status | obj["status"]})


class Hearth:
    """One cluster's health. It follows whether the cluster can be reached, a step at each probe."""

    def __init__(self, hub, target):
        self.health, self.quarantines = Health.HEALTHY, 0
        self.probe_soon = Soon(hub.clock.loop, PROBE_SECONDS, self._probe)
        self._hub, self._target = hub, target
        meta, spec = {"name": target.name, "namespace": NAMESPACE}, {"gpuDiscoveryInterval": "1d"}
        status = {"health": self.health, "liveness": self.health}
        hub.create("fournosclusters", {"metadata": meta, "spec": spec, "status": status})
        hub.listeners["fournosclusters"].append(self.probe_soon)

    def _probe(self):
        name, now, before = self._target.name, self._hub.clock.stamp(), self.health
        cluster = self._hub.get("fournosclusters", name)
        if not self._target.reachable:
            self.health = Health.SUSPECT if before is Health.HEALTHY else Health.QUARANTINED
        elif before is Health.QUARANTINED:
            self.health = Health.RECOVERING
        elif before is Health.SUSPECT or true_condition(cluster, SWEPT):
            self.health = Health.HEALTHY
        if self.health is before:
            return
        status = {"health": self.health, "liveness": self.health}
        if self.health is Health.QUARANTINED:
            self.quarantines += 1
            status |= {"quarantinedAt": now, "conditions": with_condition(cluster, SWEPT, False, "Quarantined", now)}
        elif before is Health.RECOVERING:
            status |= {"quarantinedAt": None, "recoveredAt": now}
        self._hub.patch("fournosclusters", name, {"status": status})
        labels = {HEALTHY_LABEL: "false" if self.health.in_quarantine else None}
        self._hub.patch("resourceflavors", name, {"metadata": {"labels": labels}})
