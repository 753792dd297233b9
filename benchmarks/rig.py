"""What all benchmarks share: a sandbox, the daemon at its default settings, and clocks that watch events stop."""

import asyncio
import time
from collections import defaultdict
from contextlib import asynccontextmanager

import psutil

from fournos.sandbox import Sandbox
from hearth.kube.informer import NameInformer
from hearth.objects import dig, true_condition
from tests import kinds as r
from tests.integration import hub
from tests.integration.hub import CLUSTERS_NS, WORKLOAD
from tests.integration.world import World, eventually

DEFAULTS = {"FOURNOS_LEADER_ELECTION": "true", "FOURNOS_LOG_LEVEL": "info"}
CONNECTIONS = 16


def report(what, measured, target, met, floor=""):
    print(f"| {what} | {measured} | {floor} | {target} | {'met' if met else 'MISSED'} |", flush=True)


async def in_parallel(action, items):
    pending = iter(items)

    async def work():
        for item in pending:
            await action(item)

    await asyncio.gather(*(work() for _ in range(CONNECTIONS)))


def _job_state(job):
    return dig(job, "status", "phase")


def _workload_state(workload):
    if true_condition(workload, "Admitted"):
        return "admitted"
    return "pinned" if dig(workload["spec"]["podSets"][0], "template", "spec", "nodeSelector") else "unpinned"


class Rig(World):
    def __init__(self, sandbox, daemon):
        super().__init__(sandbox, daemon)
        # For each kind and state, when each name first reached it.
        self.seen = defaultdict(dict)
        self.watches = [
            self.watch(self.hub, r.JOBS, WORKLOAD, _job_state),
            self.watch(self.hub, r.WORKLOADS, WORKLOAD, _workload_state),
            self.watch(self.hub, r.CLUSTERS, CLUSTERS_NS, lambda cluster: dig(cluster, "status", "health")),
            self.watch(
                self.hub, r.FLAVORS, None, lambda flavor: dig(flavor, "metadata", "labels", "fournos.dev/healthy")
            ),
        ]

    def watch(self, client, resource, namespace, state):
        informer = NameInformer(client, resource, state, namespace)
        informer.on_change(lambda name, _, new: self.seen[resource, new].setdefault(name, time.monotonic()))
        return asyncio.create_task(informer.run())

    async def reached(self, resource, state, *names):
        """When the last of them reached the state."""
        times = self.seen[resource, state]
        await eventually(lambda: all(name in times for name in reversed(names)), timeout=1800)
        return max(times[name] for name in names)

    async def lock(self, cluster):
        await self.submit(f"lock-{cluster}", cluster=cluster, lockOnly=True)
        await self.job(f"lock-{cluster}", "Admitted")

    async def settle(self):
        """Until Kueue and the hub have worked off what we gave them."""
        processes = [psutil.Process(self.sandbox.processes[name].pid) for name in ("kueue", "apiserver-hub")]
        while True:
            for process in processes:
                process.cpu_percent()
            await asyncio.sleep(2)
            if sum(process.cpu_percent() for process in processes) < 25:
                return

    @property
    def mebibytes(self):
        return psutil.Process(self.daemon.process.pid).memory_info().rss / 2**20


@asynccontextmanager
async def rig(fair_sharing=False):
    """The daemon reaches the hub directly, as the bare clients do."""
    async with Sandbox(fair_sharing=fair_sharing) as sandbox:
        await hub.install(sandbox)
        rigged = Rig(sandbox, await hub.Daemon.create(sandbox, "daemon", sandbox.hub.url, hub.UNFORKED))
        await rigged.set_up(DEFAULTS)
        await rigged.add_clusters("east", "west")
        try:
            yield rigged
        finally:
            for watch in rigged.watches:
                watch.cancel()
