"""Records every change on the hub and the targets, and replays them against the invariants.

A sandbox's API servers share one etcd, so resourceVersions put all changes into one true order.
"""

import json
from collections import defaultdict

from fournos.api import Job
from fournos.core.workload import Workload
from hearth.api import Cluster, Health
from hearth.objects import dig
from tests import kinds as r
from tests.integration.hub import CLUSTERS_NS, TARGET_NS, WORKLOAD


def _member(cluster, obj):
    """A live pod or PipelineRun, as (job, attempt, cluster). None once it has finished."""
    meta = obj["metadata"]
    if dig(obj, "status", "phase") in ("Succeeded", "Failed") or dig(obj, "status", "completionTime"):
        return None
    labels = meta["labels"]
    return (
        labels["fournos.dev/job-name"],
        labels["fournos.dev/attempt-uid"],
        cluster or meta["annotations"]["fournos.dev/cluster"],
    )


class History:
    def __init__(self, sandbox):
        hub = sandbox.hub.client
        self.changes = []
        self.jobs = {}
        self.streams = [
            (hub, r.JOBS, WORKLOAD, Job.of),
            (hub, r.WORKLOADS, WORKLOAD, Workload.of),
            (hub, r.CLUSTERS, CLUSTERS_NS, Cluster.of),
            (hub, r.PIPELINE_RUNS, WORKLOAD, lambda obj: _member(None, obj)),
            *(
                (t.client, r.PODS, TARGET_NS, lambda obj, name=name: _member(name, obj))
                for name, t in sandbox.targets.items()
            ),
        ]

    async def record(self, client, resource, namespace, parse):
        version = ""
        while True:
            async for line in client.lines(resource.path(namespace), {"watch": "true", "resourceVersion": version}):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    assert event["object"]["code"] != 410, "the history has a gap"
                    break
                meta = event["object"]["metadata"]
                version, value = meta["resourceVersion"], None if event["type"] == "DELETED" else parse(event["object"])
                self.changes.append((int(version), resource, meta["name"], value))
                if resource is r.JOBS:
                    self.jobs[meta["name"]] = value

    def violations(self):
        replay = _Replay()
        for version, resource, name, value in sorted(self.changes, key=lambda change: change[0]):
            replay.take(version, resource, name, value)
        return replay.found


class _Replay:
    def __init__(self):
        self.found = defaultdict(set)
        self.jobs, self.workloads, self.clusters, self.members = {}, {}, {}, {}
        # Versions: since when a cluster has been in quarantine, and when an attempt was admitted.
        self.quarantined, self.admitted = {}, {}

    def take(self, version, resource, name, value):
        if resource is r.JOBS:
            self._job(version, name, value)
        elif resource is r.WORKLOADS:
            self.workloads[name] = value
        elif resource is r.CLUSTERS:
            self.clusters[name] = value.status.health
            self.quarantined[name] = (
                (self.quarantined.get(name) or version) if value.status.health.in_quarantine else None
            )
        elif value:
            if name not in self.members and 0 < (self.quarantined.get(value[2]) or 0) < self.admitted[value[1]]:
                self.found["launch on a quarantined cluster"].add(value[0])
            self.members[name] = value
        else:
            self.members.pop(name, None)
        self._check_members()

    def _job(self, version, name, job):
        old, self.jobs[name] = self.jobs.get(name), job
        if job:
            status = job.status
            fell = old and old.status.redirect_count > status.redirect_count
            if fell or len(status.redirects or ()) != min(10, status.redirect_count):
                self.found["redirectCount differs from the history"].add(name)
            if status.attempt:
                self.admitted.setdefault(status.attempt.uid, version)

    def _check_members(self):
        attempts = defaultdict(set)
        for job, attempt, cluster in set(self.members.values()):
            if self.clusters.get(cluster) is Health.HEALTHY:
                attempts[job].add(attempt)
                if not (self.workloads.get(job) and self.workloads[job].flavor == cluster):
                    self.found["pod without quota on a healthy cluster"].add(job)
        for job in (job for job, live in attempts.items() if len(live) > 1):
            self.found["two live attempts"].add(job)
