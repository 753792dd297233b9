"""Jobs of every kind arrive while everything that can fail does. The seed fixes the choices, not the timing."""

import asyncio
import json
import random
import signal
from contextlib import AsyncExitStack, suppress

from fournos.core.accounting.ledger import LEDGER_LABEL
from fournos.sandbox.control_plane.link import Link
from fournos.sandbox.nodes import add_nodes
from hearth.api import FORGIVE_ANNOTATION
from hearth.kube.errors import NotFound
from hearth.kube.informer import NameInformer
from tests import kinds as r
from tests.chaos.faults import BRIEF_FAULTS, SLOW_FAULTS, Faults
from tests.chaos.history import History
from tests.chaos.jobs import KINDS, random_spec
from tests.chaos.verdict import Verdict
from tests.integration.hub import CLUSTERS_NS, IMPATIENT, WORKLOAD, Daemon
from tests.integration.proxy import meddling_proxy
from tests.integration.teams import Teams
from tests.integration.tekton import SimulatedTekton
from tests.integration.world import eventually

BACKLOG = 40
_ALLOW = {"locks": True, "priorities": ["high"]}
TEAMS = [
    {"name": "vision", "namespace": "vision", "weight": 2, "allow": _ALLOW},
    {"name": "speech", "namespace": "speech", "limits": {"east": {"h100": 8}}, "allow": _ALLOW},
]


class Storm:
    def __init__(
        self,
        world,
        seed,
        *,
        replicas,
        teams=TEAMS,
        weights=BRIEF_FAULTS | SLOW_FAULTS,
        kinds=KINDS,
        aim_seconds=1,
        patience=300,
        program=None,
    ):
        self.world, self.hub, self.random = world, world.hub, random.Random(seed)
        self.replicas, self.teams, self.weights, self.patience, self.program = (
            replicas,
            teams,
            weights,
            patience,
            program,
        )
        self.kinds = kinds
        # How long a fault waits for a running program to hit.
        self.aim_seconds = aim_seconds
        self.tekton, self.history, self.verdict = SimulatedTekton(world), History(world.sandbox), Verdict(self)
        self.namespaces = [WORKLOAD, *(team["namespace"] for team in teams)]
        # By job: its namespace, and the ends that it may come to.
        self.homes, self.expected = {}, {}
        self.daemons, self._tasks = [], []
        # East's quota is Hearth's, and west's is ours.
        self.quota, self.quota_kind = {"east": 24, "west": 24}, r.COHORTS if teams else r.CLUSTER_QUEUES

    async def run(self, jobs, faults, kills):
        """Returns, for each check that failed, the names that failed it."""
        plan = ["job"] * jobs + ["leader"] * kills
        plan += self.random.choices(list(self.weights), list(self.weights.values()), k=faults - kills)
        self.random.shuffle(plan)
        # Even a short storm's faults must find jobs running.
        backlog = min(BACKLOG, jobs // 3 + 1)
        async with AsyncExitStack() as stack:
            await self._start(stack)
            with suppress(AssertionError):  # What stopped the plan, and what it left undone, are reported below.
                for step in plan:
                    await (self._submit(backlog) if step == "job" else self.faults.inject(step))
            await self.verdict.reach()
            for task in self._tasks:
                if task.done():
                    task.result()
        self.verdict.found |= self._shortfall(jobs, faults)
        return self.verdict.found

    def background(self, coroutine):
        self._tasks.append(asyncio.create_task(coroutine))

    def later(self, longest, action, *args, **kwargs):
        async def later(seconds):
            await asyncio.sleep(seconds)
            await action(*args, **kwargs)

        self.background(later(self.random.uniform(0.2, longest)))

    # The fleet

    async def _start(self, stack):
        world = self.world
        await world.daemon.stop()
        await self.hub.delete_all(r.CONFIG_MAPS, CLUSTERS_NS, labels=LEDGER_LABEL)
        await self.tekton.install()
        await world.priority_class("high", 100)
        for name in self.quota:
            await add_nodes(world.server(name).client, "more", count=2)
        env = IMPATIENT | {
            # A refusal shows within a second, and a busy machine's slow answer is no outage.
            "HEARTH_PROBE_INTERVAL_SEC": "0.5",
            "HEARTH_PROBE_TIMEOUT_SEC": "5",
            "HEARTH_FAILURE_THRESHOLD": "2",
            "HEARTH_RECOVERY_THRESHOLD": "2",
            "FOURNOS_CLOCK_SKEW_SEC": "2",
            "FOURNOS_LEADER_ELECTION": str(self.replicas > 1),
            "FOURNOS_LOG_LEVEL": "info",
        }
        if self.teams:
            teams = Teams(world)
            stack.push_async_callback(teams.clean_up)
            await teams.upgrade(self.teams, restart=False)
            env["FOURNOS_TEAMS"] = json.dumps(self.teams)

        # The daemons reach the hub through a link that can fall silent, and a proxy that can answer in its place.
        proxy = meddling_proxy(world.sandbox.hub, lambda request: self.faults.meddle(request))
        link = Link(await stack.enter_async_context(proxy))
        stack.push_async_callback(link.close)
        stack.push_async_callback(self._stop)
        self.faults = Faults(self, link)
        for index in range(self.replicas):
            daemon = await Daemon.create(
                world.sandbox, f"replica-{index}", f"http://127.0.0.1:{link.port}", self.program
            )
            self.daemons.append(daemon)
            await daemon.start(env)

        for name in self.quota:
            await world.put_secret(name)
        for name in self.quota:
            await world.cluster(name, health="Healthy")
        await eventually(self.verdict.inexact_quota, lambda seen: not seen, 90)
        await world.edit_cluster("west", manageQuota=False)
        await add_nodes(world.server("west").client, "spare")  # For the most quota that a fault gives it.
        await world.cluster("west", gpuSummary="32x H100")  # So the daemon has seen both edits.
        for stream in self.history.streams:
            self.background(await self.history.begin(*stream))
        for resource, react in ((r.PODS, self._resolve), (r.PIPELINE_RUNS, self._run_pipeline)):
            informer = NameInformer(self.hub, resource, lambda obj: obj["metadata"]["uid"], WORKLOAD)
            informer.on_change(lambda name, old, new, react=react: new and self.background(react(name)))
            self.background(informer.run())
        self.background(self._look_after_fleet())

    async def _stop(self):
        for task in self._tasks:
            task.cancel()
        for daemon in self.daemons:
            await daemon.stop(signal.SIGKILL)
        await self.tekton.clean_up()

    async def _look_after_fleet(self):
        """As the Deployment and an administrator would: a node is otherwise avoided for ten minutes."""
        while True:
            await asyncio.sleep(2)
            for daemon in self.daemons:
                if not daemon.running:
                    daemon.spawn(daemon.env)
            for name, cluster in list(self.history.clusters.items()):
                suspects = (node for node in cluster.status.suspect_nodes if node.avoided_until)
                if nodes := ",".join(node.name for node in (*cluster.status.avoided_nodes, *suspects)):
                    patch = {"metadata": {"annotations": {FORGIVE_ANNOTATION: nodes}}}
                    await self.hub.patch(r.CLUSTERS, name, CLUSTERS_NS, patch)

    # Jobs

    def unfinished(self):
        jobs = self.history.jobs
        return [
            n
            for n in self.expected
            if n not in jobs or (jobs[n] and (not jobs[n].status.ended or jobs[n].meta.finalizers))
        ]

    async def edit(self, name, **spec):
        with suppress(NotFound):
            await self.hub.patch(r.JOBS, name, self.homes[name], {"spec": spec})

    async def delete(self, name):
        await self.hub.delete(r.JOBS, name, self.homes[name])

    async def _submit(self, backlog):
        await eventually(lambda: len(self.unfinished()) < backlog, timeout=self.patience)
        name, [kind] = f"job-{len(self.expected)}", self.random.choices(list(self.kinds), list(self.kinds.values()))
        self.homes[name] = WORKLOAD if kind == "pipeline" else self.random.choice(self.namespaces)
        self.expected[name] = {"Failed" if kind == "fails" else "Succeeded"}
        metadata = {"name": name, "namespace": self.homes[name]}
        await self.hub.create(r.JOBS, {"metadata": metadata, "spec": random_spec(self.random, kind)})
        if (fate := self.random.random()) < 0.05 or kind == "lock":
            self.expected[name].add("deleted")
            self.later(4, self.delete, name)
        elif fate < 0.1:
            self.expected[name].add("Stopped")
            self.later(4, self.edit, name, shutdown="Stop")

    async def _resolve(self, pod):
        with suppress(NotFound):
            await self.hub.patch(r.PODS, pod, WORKLOAD, {"status": {"phase": "Succeeded"}}, subresource="status")

    async def _run_pipeline(self, name):
        await asyncio.sleep(1)
        with suppress(NotFound, AssertionError):
            await self.tekton.report(name, "True")

    def _shortfall(self, jobs, faults):
        """A run that did less than was asked has not shown what it claims."""
        seen = self.expected.keys() & self.history.jobs.keys()
        counts = {"jobs": (len(seen), jobs), "faults": (self.faults.injected.total(), faults)}
        return {f"too few {what}": {f"{done} of {asked}"} for what, (done, asked) in counts.items() if done < asked}
