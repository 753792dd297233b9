"""One run: fill the fleet, play the faults while it is kept busy, and let every job finish."""

import asyncio
import itertools
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import psutil

from benchmarks.replay.fleet import Fleet
from benchmarks.replay.observer import Observer, Pod, Status
from benchmarks.replay.scenario import Scale, manifest, supply
from benchmarks.replay.traces import Fault, FaultKind, Job
from benchmarks.returning import flavors_with_quota
from fournos.api import ATTEMPT_LABEL
from fournos.sandbox import Sandbox
from hearth.api import Cluster
from hearth.kube.informer import Informer, NameInformer
from hearth.objects import Json
from tests import kinds as r
from tests.integration.hub import CLUSTERS_NS

TICK_SECONDS = 0.25
FULL_ENOUGH = 0.8
# For the next job to start while the fleet fills.
FILL_SECONDS = 180
# For the next to end once everything is repaired: longer than the longest delay of a restart.
DRAIN_SECONDS = 400


async def replay(scale: Scale, faults: Sequence[Fault], jobs: Sequence[Job], log: Path) -> Json:
    """Returns the results, and copies the daemon's log to `log`."""
    async with Sandbox(scale.clusters, fair_sharing=True) as sandbox:
        fleet = Fleet(sandbox, scale)
        await fleet.install({job.team for job in jobs})
        try:
            return await Replay(fleet).run(faults, jobs)
        finally:
            shutil.copy(fleet.daemon.process.log, log)


class Replay:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self.scale, self.observer = fleet, fleet.scale, Observer(fleet.scale)
        self.injected: list[Fault] = []
        self._submitting, self._bugs_until = True, float("inf")
        self._quarantines, self._daemon_exits = Counter(), 0
        self._jobs = NameInformer(fleet.hub, r.JOBS, Status.of)
        self._jobs.on_change(lambda name, _, new: self.observer.job_changed(name, new))
        self._clusters = NameInformer(fleet.hub, r.CLUSTERS, Cluster.of, CLUSTERS_NS)
        self._clusters.on_change(self._cluster_changed)
        self._quota = NameInformer(fleet.hub, r.COHORTS, flavors_with_quota)
        self._quota.on_change(self._quota_changed)

    async def run(self, faults: Sequence[Fault], jobs: Sequence[Job]) -> Json:
        async with asyncio.TaskGroup() as self._group:
            loops = [self._jobs.run(), self._clusters.run(), self._quota.run(), self._observe(), self._look_after()]
            background = list(map(self._group.create_task, [*loops, *map(self._watch_pods, self.scale.clusters)]))
            submitting = self._group.create_task(self._submit(jobs))
            await self._fill()

            began = time.time()
            # A later deadlock would only keep the run from ending.
            self._bugs_until = began + self.scale.span - 3 * self.scale.hang_timeout
            psutil.cpu_percent()
            await self._inject(faults, began)
            ended, busy = time.time(), psutil.cpu_percent()

            self._submitting = False
            await submitting
            await self._drain()
            for task in background:
                task.cancel()
        return await self._results(began, ended) | {"cpu_percent": busy}

    async def _watch_pods(self, cluster: str) -> None:
        client = self.fleet.sandbox.targets[cluster].client
        pods = Informer(client, r.PODS, partial(Pod.of, cluster), labels=ATTEMPT_LABEL)
        pods.on_change(lambda _, old, new: self.observer.pod_changed(old, new, time.time()))
        await pods.run()

    def _cluster_changed(self, name: str, old: Cluster | None, new: Cluster) -> None:
        self.observer.avoided(_avoided(new))
        self._quarantines[name] += new.status.health.in_quarantine and not (old and old.status.health.in_quarantine)

    def _quota_changed(self, _: str, old: frozenset[str] | None, new: frozenset[str]) -> None:
        for cluster in new - (old or frozenset()):
            self.observer.got_quota(cluster, time.time())

    async def _observe(self) -> None:
        told, last = set(), time.time()
        for tick in itertools.count(1):
            await asyncio.sleep(TICK_SECONDS)
            now = time.time()
            # No work counts while the fleet fills, or on a slow machine it never would.
            for pod in self.observer.advance(now, now - last if self.injected else 0):
                if pod.uid not in told:
                    told.add(pod.uid)
                    self._group.create_task(self.fleet.finish(pod))
            last = now
            if tick % 60 == 0:
                self._tell_progress()

    async def _submit(self, trace: Sequence[Job]) -> None:
        jobs = supply(trace, self.scale)
        while self._submitting:
            if self._is_short_of_jobs():
                job = next(jobs) if time.time() < self._bugs_until else replace(next(jobs), bug=None)
                self.observer.submitted(job)
                await self.fleet.hub.create(r.JOBS, manifest(job, self.scale), strict=True)
            else:
                await asyncio.sleep(TICK_SECONDS)

    def _is_short_of_jobs(self) -> bool:
        """Once faults come, there are jobs for every free node: GPUs that nobody wants would not count as idle."""
        waiting = self.observer.waiting(time.time())
        if self.injected and sum(each.job.pods for each in waiting) < self.observer.free_nodes().total():
            return True
        return sum(not each.recovery for each in waiting) < self.scale.backlog

    async def _look_after(self) -> None:
        """As the Deployment does for a daemon that exits, and an administrator for a node that is repaired."""
        seen, daemon = self.observer, self.fleet.daemon
        while True:
            await asyncio.sleep(1)
            if not daemon.running:
                self._daemon_exits += 1
                await daemon.start(daemon.env)
            for name, cluster in list(self._clusters.items()):
                if repaired := [node for node in _avoided(cluster) if seen.faults.get(node) == []]:
                    await self.fleet.forgive(name, repaired)

    async def _fill(self) -> None:
        samples = self.observer.samples
        await _wait_for(lambda: bool(samples), FILL_SECONDS)
        while (last := samples[-1]).working < FULL_ENOUGH * last.usable:
            if not await _wait_for(lambda: samples[-1].working != last.working, FILL_SECONDS):
                raise self.fleet.daemon.process.failure("did not fill the fleet")
        # They all begin their work now, and must not all end together.
        for index, progress in enumerate(self.observer.open.values()):
            progress.work_left += self.scale.span * index / len(self.observer.open)

    async def _inject(self, faults: Sequence[Fault], began: float) -> None:
        events = [(fault.start, True, fault) for fault in faults] + [(fault.end, False, fault) for fault in faults]
        for at, begins, fault in sorted(events, key=lambda event: event[0]):
            await asyncio.sleep(began + at - time.time())
            struck = self.observer.fault_changed(fault, begins, time.time())
            self.injected += [fault] * begins
            await self.fleet.show(fault.where, kind := self.observer.shown.get(fault.where))
            # A kubelet that rejects pods leaves those that run alone.
            for pod in struck if kind is FaultKind.REJECTION else ():
                await self.fleet.crash(pod)

    async def _drain(self) -> None:
        """The rest of each sound job's work is waived, so it only has to run once more."""
        for progress in (each for each in self.observer.open.values() if not each.job.bug):
            progress.work_left = min(progress.work_left, TICK_SECONDS)
        while left := len(self.observer.open):
            if not await _wait_for(lambda: len(self.observer.open) < left, DRAIN_SECONDS):
                return

    def _tell_progress(self) -> None:
        seen, last = self.observer, self.observer.samples[-1]
        print(
            f"{len(self.injected)} faults; {last.working} of {last.usable} GPUs work; "
            f"{len(seen.waiting(last.at))} jobs wait; ended: {dict(Counter(seen.outcomes.values()))}",
            file=sys.stderr,
        )

    async def _results(self, began: float, ended: float) -> Json:
        """Times count from the first fault."""
        seen = self.observer
        statuses = {job["metadata"]["name"]: job.get("status") for job in await self.fleet.hub.list(r.JOBS)}
        jobs = [
            asdict(job)
            | {"outcome": seen.outcomes.get(name, "stuck"), "status": statuses.get(name), "struck": seen.struck[name]}
            | {"undisturbed_attempts": len(seen.attempts(name) - seen.struck[name].keys())}
            for name, job in seen.jobs.items()
        ]
        return {
            "began": began,
            "faults": list(map(asdict, self.injected)),
            "jobs": jobs,
            "overlapping": seen.overlapping(),
            "wrongly_avoided": sorted(seen.wrongly_avoided),
            "quota_back": seen.quota_back,
            "recoveries": [asdict(each) | {"at": each.at - began} for each in seen.recoveries],
            "samples": [asdict(each) | {"at": each.at - began} for each in seen.samples if began <= each.at <= ended],
            "quarantines": self._quarantines.total(),
            "daemon_exits": self._daemon_exits,
            "tracebacks": self.fleet.daemon.log.count("Traceback"),
        }


def _avoided(cluster: Cluster) -> set[str]:
    by_a_team = (each for each in cluster.status.suspect_nodes if each.avoided_until)
    return {each.name for each in (*cluster.status.avoided_nodes, *by_a_team)}


async def _wait_for(holds: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not holds() and time.monotonic() < deadline:  # noqa: ASYNC110 - The observer has nothing to await.
        await asyncio.sleep(TICK_SECONDS)
    return holds()
