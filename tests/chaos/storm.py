"""Jobs of every kind arrive while everything that can fail does. The seed fixes the choices, not the timing."""

import asyncio
import random
import signal
from collections import Counter
from contextlib import AsyncExitStack, suppress

from fournos.sandbox.nodes import add_nodes
from hearth.kube.errors import Conflict, NotFound
from hearth.kube.informer import NameInformer
from hearth.objects import dig
from tests import kinds as r
from tests.builders import H100, SLOT, gpus, run, template
from tests.chaos.history import History
from tests.integration.hub import FAST, QUEUE, TARGET_NS, WORKLOAD, Daemon
from tests.integration.proxy import LOSE_REPLY, meddling_proxy
from tests.integration.tekton import SimulatedTekton
from tests.integration.world import eventually

BACKLOG = 40
FAULTS = {"refuse": 6, "silence": 6, "cordon": 3, 409: 15, 429: 12, 500: 15, LOSE_REPLY: 22, "workload": 12, "quota": 9}


class Storm:
    def __init__(self, world, seed, *, replicas, patience=300, program=("-m", "fournos", "run")):
        self.world, self.hub, self.random = world, world.hub, random.Random(seed)
        self.replicas, self.patience, self.program = replicas, patience, program
        self.tekton, self.history = SimulatedTekton(world), History(world.sandbox)
        self.faults, self.hub_faults = Counter(), []
        self.expected, self.daemons, self.tasks = {}, [], []
        # East's quota is Hearth's, and west's is ours.
        self.quota = {"east": 24, "west": 24}

    async def run(self, jobs, faults, kills):
        """Returns, for each check that failed, the names that failed it."""
        async with AsyncExitStack() as stack:
            port = await stack.enter_async_context(meddling_proxy(self.world.sandbox.hub, self._meddle))
            stack.push_async_callback(self._stop)
            await self._start(f"http://127.0.0.1:{port}")
            plan = (
                ["job"] * jobs
                + ["kill"] * kills
                + self.random.choices(list(FAULTS), list(FAULTS.values()), k=faults - kills)
            )
            self.random.shuffle(plan)
            with suppress(AssertionError):  # What stopped the plan, and what it left undone, are reported below.
                for step in plan:
                    await (self._submit() if step == "job" else self._inject(step))
            return await self._verdict() | self._shortfall(jobs, faults)

    async def _start(self, url):
        world = self.world
        await world.daemon.stop()
        await self.tekton.install()
        await world.priority_class("high", 100)
        for name in self.quota:
            await add_nodes(world.server(name).client, "more", count=2)
        env = FAST | {"FOURNOS_LEADER_ELECTION": str(self.replicas > 1), "FOURNOS_LOG_LEVEL": "info"}
        for index in range(self.replicas):
            self.daemons.append(await Daemon.create(world.sandbox, f"replica-{index}", url, self.program))
            await self.daemons[-1].start(env)
        await world.add_clusters(*self.quota)
        await world.edit_cluster("west", manageQuota=False)
        await add_nodes(world.server("west").client, "spare")  # For the most quota that a fault gives it.
        for stream in self.history.streams:
            self._background(self.history.record(*stream))
        for resource, react in ((r.PODS, self._resolve), (r.PIPELINE_RUNS, self._run_pipeline)):
            informer = NameInformer(self.hub, resource, lambda obj: obj["metadata"]["uid"], WORKLOAD)
            informer.on_change(lambda name, old, new, react=react: new and self._background(react(name)))
            self._background(informer.run())

    async def _stop(self):
        for task in self.tasks:
            task.cancel()
        for daemon in self.daemons:
            await daemon.stop(signal.SIGKILL)
        await self.tekton.clean_up()

    def _background(self, coroutine):
        self.tasks.append(asyncio.create_task(coroutine))

    def _later(self, longest, action):
        async def later(seconds):
            await asyncio.sleep(seconds)
            with suppress(NotFound):
                await action()

        self._background(later(self.random.uniform(0.2, longest)))

    # Jobs

    def _unfinished(self):
        jobs = self.history.jobs
        return [
            n
            for n in self.expected
            if n not in jobs or (jobs[n] and (not jobs[n].status.ended or jobs[n].meta.finalizers))
        ]

    async def _submit(self):
        await eventually(lambda: len(self._unfinished()) < BACKLOG, timeout=self.patience)
        pick, name = self.random.choice, f"job-{len(self.expected)}"
        cluster, kind = (
            pick(["east", "west", None]),
            self.random.choices(["pods", "fails", "pipeline", "lock"], [80, 8, 10, 2])[0],
        )
        spec = {
            "cluster": cluster,
            "exclusive": bool(cluster) and self.random.random() < 0.03,
            "hardware": pick([gpus(2), gpus(2), gpus(4), None]),
            "priority": pick(["high", *[None] * 9]),
            "failover": {"policy": pick(["Never", "Pending", "Pending", "Always"]), "lostAfterSeconds": 0},
        }
        if kind == "lock":
            spec = {"cluster": cluster or "east", "lockOnly": True}
        elif kind == "pipeline":
            spec["executionEngine"] = {}
        else:
            launcher = template(round(self.random.uniform(0, 1.5), 1), exit_code=int(kind == "fails"))
            policy = pick(["AtStartup", "WaitForWorkersReady"])
            spec["run"] = run(launcher, pick([0, 0, 2]), launcherCreationPolicy=policy, backoffLimit=pick([0, 1]))
        self.expected[name] = {"Failed" if kind == "fails" else "Succeeded"}
        await self.world.submit(name, **spec)
        if (fate := self.random.random()) < 0.05 or kind == "lock":
            self.expected[name].add("deleted")
            self._later(4, lambda: self.hub.delete(r.JOBS, name, WORKLOAD))
        elif fate < 0.1:
            self.expected[name].add("Stopped")
            self._later(4, lambda: self.world.edit_job(name, shutdown="Stop"))

    async def _resolve(self, pod):
        with suppress(NotFound):
            await self.hub.patch(r.PODS, pod, WORKLOAD, {"status": {"phase": "Succeeded"}}, subresource="status")

    async def _run_pipeline(self, name):
        await asyncio.sleep(1)
        with suppress(NotFound, AssertionError):
            await self.tekton.report(name, "True")

    # Faults

    def _meddle(self, request):
        if request.method == "GET" or not self.hub_faults:
            return None
        self.faults[self.hub_faults[0]] += 1
        return self.hub_faults.pop(0)

    async def _inject(self, fault):
        cluster = self.random.choice(list(self.quota))
        link = self.world.links[cluster]
        if fault in (409, 429, 500, LOSE_REPLY):
            self.hub_faults.append(fault)
            return
        if fault in ("refuse", "silence"):
            getattr(link, fault)()
            self._later(5, lambda: asyncio.sleep(0, link.heal()))
        elif fault == "cordon":
            await self.world.edit_cluster(cluster, cordoned=True)
            self._later(3, lambda: self.world.edit_cluster(cluster, cordoned=False))
        elif fault == "workload":
            name = self.random.choice(self._unfinished() or ["none"])
            if not await self.hub.find(r.WORKLOADS, name, WORKLOAD):
                self.hub_faults.append(500)  # Nothing to delete; another fault takes its place.
                return
            await self.hub.delete(r.WORKLOADS, name, WORKLOAD)
        elif fault == "quota":
            await self._edit_quota(cluster, self.random.randint(8, 32))
        else:
            await self._kill_leader()
        self.faults[fault] += 1

    async def _edit_quota(self, cluster, count):
        while True:
            queue = await self.hub.get(r.CLUSTER_QUEUES, QUEUE)
            [entry] = [entry for entry in queue["spec"]["resourceGroups"][0]["flavors"] if entry["name"] == cluster]
            next(quota for quota in entry["resources"] if quota["name"] == H100)["nominalQuota"] = str(count)
            with suppress(Conflict):
                await self.hub.request("PUT", r.CLUSTER_QUEUES.path(name=QUEUE), queue)
                break
        if cluster == "west":
            self.quota["west"] = count

    async def _kill_leader(self):
        async def leaders():
            return [daemon for daemon in self.daemons if daemon.running and await daemon.metric("fournos_leader")]

        for daemon in [*await eventually(leaders), *(daemon for daemon in self.daemons if not daemon.running)]:
            await daemon.restart(how=signal.SIGKILL)

    # The end

    def _shortfall(self, jobs, faults):
        """A run that did less than was asked has not shown what it claims."""
        seen = self.expected.keys() & self.history.jobs.keys()
        counts = {"jobs": (len(seen), jobs), "faults": (self.faults.total(), faults)}
        return {f"too few {what}": {f"{done} of {asked}"} for what, (done, asked) in counts.items() if done < asked}

    async def _verdict(self):
        found = {}

        async def settles(check, look):
            try:
                await eventually(look, lambda seen: not seen, self.patience)
            except AssertionError:
                found[check] = await look()

        async def stuck():
            return set(self._unfinished())

        async def inexact():
            return {
                name
                for name, count in self.quota.items()
                if await self.world.quota(name) != {SLOT: "100", H100: str(count)}
            }

        async def left_over():
            places = [(self.hub, kind, WORKLOAD) for kind in (r.JOBS, r.WORKLOADS, r.SECRETS, r.PIPELINE_RUNS)]
            kinds = (r.PODS, r.SERVICES, r.SECRETS, r.CONFIG_MAPS)
            places += [
                (target.client, kind, TARGET_NS) for target in self.world.sandbox.targets.values() for kind in kinds
            ]
            return {
                dig(obj, "metadata", "name")
                for client, kind, namespace in places
                for obj in await client.list(kind, namespace)
            }

        await settles("job lost or stuck", stuck)
        ends = {name: job.status.phase if job else "deleted" for name, job in self.history.jobs.items()}
        if wrong := {name for name in self.expected.keys() - await stuck() if ends[name] not in self.expected[name]}:
            found["job lost or stuck"] = found.get("job lost or stuck", set()) | wrong
        await settles("quota is not exact", inexact)
        self.redirects = sum(job.status.redirect_count for job in self.history.jobs.values() if job)
        self.ends = Counter(map(str, ends.values()))
        self.remarks = {name: job.status.message for name, job in self.history.jobs.items() if job}
        for name in self.expected:
            await self.hub.delete(r.JOBS, name, WORKLOAD)
        await settles("something is left over", left_over)
        for task in self.tasks:
            if task.done():
                task.result()
        if crashed := {daemon.name for daemon in self.daemons if "Traceback" in daemon.log}:
            found["the daemon raised"] = crashed
        return found | self.history.violations()
