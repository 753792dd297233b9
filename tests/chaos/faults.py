"""What goes wrong in a storm. Each fault heals by itself, after a few seconds unless it says otherwise."""

import asyncio
import signal
from collections import Counter
from contextlib import suppress

from fournos.api import Phase
from fournos.sandbox.faults import NodeFault, set_broken_images, set_node_fault
from hearth.kube.errors import Conflict
from tests import kinds as r
from tests.builders import H100
from tests.chaos.jobs import FRAGILE_IMAGE
from tests.integration.hub import QUEUE
from tests.integration.proxy import LOSE_REPLY
from tests.integration.world import eventually

HUB_ANSWERS = (409, 429, 500, LOSE_REPLY)
# With their weights.
BRIEF_FAULTS = {
    "refuse": 5,
    "silence": 4,
    "cordon": 2,
    "drain": 4,
    "dead node": 5,
    "node shutdown": 3,
    NodeFault.GPU_FAULT: 4,
    NodeFault.DEVICE_ERROR: 3,
    NodeFault.HANG: 5,
    "failing pull": 4,
    "suspend": 9,
    "workload": 8,
    "quota": 6,
    409: 10,
    429: 8,
    500: 10,
    LOSE_REPLY: 15,
}
# These cost a watch's or a lease's whole length, which no setting shortens.
SLOW_FAULTS = {
    "rejecting node": 3,
    "silent target watches": 2,
    "silent hub watches": 1.5,
    "partition": 0.5,
    "lost node": 1.5,
}
OUTAGE_SECONDS = 40


class Faults:
    def __init__(self, storm, hub_link):
        self.storm, self.world, self.random, self.hub_link = storm, storm.world, storm.random, hub_link
        self.injected = Counter()
        # The hub's next writes get these answers.
        self.answers = []
        self._partitioned = set()

    def meddle(self, request):
        # With no leader, the Lease would use up all that have gathered.
        if request.method == "GET" or "/leases" in request.path or not self.answers:
            return None
        self.injected[self.answers[0]] += 1
        return self.answers.pop(0)

    async def inject(self, fault):
        if fault in HUB_ANSWERS:
            self.answers.append(fault)
            return
        world, later, (cluster, node, job) = self.world, self.storm.later, await self._aim()
        link, target = world.links[cluster], world.server(cluster).client
        match fault:
            case "refuse" | "silence":
                getattr(link, fault)()
                later(5 if fault == "refuse" else 15, self._heal_link, cluster)
            case "partition":
                link.silence()
                self._partitioned.add(cluster)
                self.storm.background(self._end_partition(cluster))
            case "silent target watches":
                link.drop_silently()
            case "silent hub watches":
                self.hub_link.drop_silently()
            case "cordon" | "drain":
                await world.edit_cluster(cluster, cordoned=True, drain=fault == "drain")
                later(4, world.edit_cluster, cluster, cordoned=False, drain=False)
            case "dead node":
                await self._break_node(target, node, NodeFault.KILL)
            case "lost node":
                await set_node_fault(target, node, NodeFault.KILL)
                self.storm.background(self._revive_node(target, node))
            case "node shutdown":
                await self._break_node(target, node, NodeFault.SHUTDOWN)
            case "rejecting node":
                await self._break_node(target, node, NodeFault.REJECT)
            case NodeFault():
                await self._break_node(target, node, fault)
            case "failing pull":
                await set_broken_images(target, {FRAGILE_IMAGE})
                later(8, set_broken_images, target, set())
            case "suspend" | "workload" if job is None:
                self.answers.append(500)  # There is nothing to hit, and another fault takes its place.
                return
            case "suspend":
                await self.storm.edit(job, suspend=True)
                later(4, self.storm.edit, job, suspend=False)
            case "workload":
                await world.hub.delete(r.WORKLOADS, job, self.storm.homes[job])
            case "quota":
                await self._edit_quota(cluster, self.random.randint(8, 32))
            case "leader":
                await self._kill_leader()
            case _:
                raise ValueError(fault)
        self.injected[str(fault)] += 1

    async def _aim(self):
        """A cluster, a node and a job. Three times in four they are those of a program that runs, if one soon does."""
        cluster, is_aimed = self.random.choice(list(self.storm.quota)), self.random.random() < 0.75
        place, history = self.random.random(), self.storm.history
        with suppress(AssertionError):
            if is_aimed and self.storm.unfinished():
                running = await eventually(
                    lambda: [each for each in history.running.values() if each.node], timeout=self.storm.aim_seconds
                )
                pod = running[int(place * len(running))]
                return pod.cluster, pod.node, pod.job
        waiting = [name for name, job in history.jobs.items() if job and job.status.phase is Phase.PENDING]
        return cluster, "more-0", waiting[int(place * len(waiting))] if waiting else None

    async def _heal_link(self, cluster):
        if cluster not in self._partitioned:
            self.world.links[cluster].heal()

    async def _end_partition(self, cluster):
        await asyncio.sleep(OUTAGE_SECONDS)
        self._partitioned.discard(cluster)
        await self._heal_link(cluster)

    async def _revive_node(self, target, node):
        await asyncio.sleep(OUTAGE_SECONDS)
        await set_node_fault(target, node, None)

    async def _break_node(self, target, node, fault):
        await set_node_fault(target, node, fault)
        self.storm.later(10, set_node_fault, target, node, None)

    async def _edit_quota(self, cluster, count):
        hub, kind = self.world.hub, self.storm.quota_kind
        while True:
            queue = await hub.get(kind, QUEUE)
            [entry] = [entry for entry in queue["spec"]["resourceGroups"][0]["flavors"] if entry["name"] == cluster]
            next(quota for quota in entry["resources"] if quota["name"] == H100)["nominalQuota"] = str(count)
            with suppress(Conflict):
                await hub.request("PUT", kind.path(name=QUEUE), queue)
                break
        if cluster == "west":
            self.storm.quota["west"] = count

    async def _kill_leader(self):
        async def leaders():
            return [
                each for each in self.storm.daemons if await each.is_ready() and await each.metric("fournos_leader")
            ]

        for daemon in await eventually(leaders, timeout=self.storm.patience):
            await daemon.stop(signal.SIGKILL)
