"""Records every change on the hub and the targets.

A sandbox's API servers share one etcd, so resourceVersions put all changes into one true order.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from fournos.api import ATTEMPT_LABEL, JOB_NAME_LABEL, LEASE_ANNOTATION, Job
from fournos.core.workload import Workload
from fournos.sandbox.faults import NodeFault, node_fault
from hearth.api import Cluster
from hearth.objects import dig, true_condition
from tests import kinds as r


@dataclass(frozen=True)
class Member:
    """A pod or a PipelineRun. It is read here afresh, so that a mistake in the daemon's reading cannot hide itself."""

    name: str
    job: str
    attempt: str
    cluster: str
    node: str | None
    created: float
    began: bool
    finished: bool
    terminating: bool
    # Until when its guard would let it run, if it has one.
    guarded_until: float | None

    @classmethod
    def of(cls, cluster, obj):
        meta, status = obj["metadata"], obj.get("status", {})
        states = [state for each in status.get("containerStatuses", ()) for state in each["state"].values()]
        lease = dig(meta, "annotations", LEASE_ANNOTATION)
        return cls(
            name=meta["name"],
            job=meta["labels"][JOB_NAME_LABEL],
            attempt=meta["labels"][ATTEMPT_LABEL],
            cluster=cluster or meta["annotations"]["fournos.dev/cluster"],
            node=obj["spec"].get("nodeName"),
            created=datetime.fromisoformat(meta["creationTimestamp"]).timestamp(),
            began=cluster is None or any(state.get("startedAt") for state in states),
            finished=status.get("phase") in ("Succeeded", "Failed") or "completionTime" in status,
            terminating="deletionTimestamp" in meta,
            guarded_until=lease and int(lease) + obj["spec"]["terminationGracePeriodSeconds"],
        )


@dataclass(frozen=True)
class Node:
    cluster: str
    ready: bool
    fault: NodeFault | None

    @classmethod
    def of(cls, cluster, obj):
        return cls(cluster, bool(true_condition(obj, "Ready")), node_fault(obj))


@dataclass(frozen=True)
class Change:
    version: int
    name: str
    uid: str
    value: Job | Workload | Cluster | Member | Node
    deleted: bool


class History:
    """Jobs go by their names, which the storm keeps apart across the teams."""

    def __init__(self, sandbox):
        self._changes = []
        # The latest of each. None once it has been deleted.
        self.jobs, self.clusters = {}, {}
        # By UID, the members whose program runs now.
        self.running = {}
        hub = sandbox.hub.client
        self.streams = [
            (hub, r.JOBS, Job.of),
            (hub, r.WORKLOADS, Workload.of),
            (hub, r.CLUSTERS, Cluster.of),
            (hub, r.PIPELINE_RUNS, partial(Member.of, None)),
        ]
        for name, target in sandbox.targets.items():
            self.streams.append((target.client, r.PODS, partial(Member.of, name), ATTEMPT_LABEL))
            self.streams.append((target.client, r.NODES, partial(Node.of, name)))

    @property
    def changes(self):
        return sorted(self._changes, key=lambda change: change.version)

    async def begin(self, client, resource, parse, labels=""):
        """Takes in what exists, and returns the coroutine that records every later change."""
        async for page in client.pages(resource, labels=labels):
            for obj in page["items"]:
                self._take(resource, parse, obj, deleted=False)
        return self._record(client, resource, parse, labels, page["metadata"]["resourceVersion"])

    async def _record(self, client, resource, parse, labels, version):
        while True:
            query = {"watch": "true", "resourceVersion": version, "labelSelector": labels}
            async for line in client.lines(resource.path(), query):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    assert event["object"]["code"] != 410, "the history has a gap"
                    break
                version = event["object"]["metadata"]["resourceVersion"]
                self._take(resource, parse, event["object"], deleted=event["type"] == "DELETED")

    def _take(self, resource, parse, obj, deleted):
        meta, value = obj["metadata"], parse(obj)
        self._changes.append(Change(int(meta["resourceVersion"]), meta["name"], meta["uid"], value, deleted))
        {r.JOBS: self.jobs, r.CLUSTERS: self.clusters}.get(resource, {})[meta["name"]] = None if deleted else value
        self.running.pop(meta["uid"], None)
        if isinstance(value, Member) and value.began and not (value.finished or value.terminating or deleted):
            self.running[meta["uid"]] = value
