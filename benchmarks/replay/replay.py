"""One run: fill the fleet, play the faults while it is kept busy, and let every job finish."""

import asyncio
import itertools
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.replay.fleet import Fleet
from benchmarks.replay.observer import Observer, Pod
from benchmarks.replay.scenario import Scale, supply
from benchmarks.replay.traces import Fault, FaultKind, Job
from benchmarks.replay.version import Version
from fournos.api import ATTEMPT_LABEL
from fournos.sandbox import Sandbox
from hearth.kube.informer import Informer, NameInformer
from hearth.objects import Json, dig
from tests import kinds as r

TICK_SECONDS = 0.25
FULL_ENOUGH = 0.85
# For the next job to start while the fleet fills, and for the next to end once everything is repaired.
PATIENCE_SECONDS = 180


async def replay(version: Version, scale: Scale, faults: Sequence[Fault], jobs: Sequence[Job], log: Path) -> Json:
    """Returns the results, and copies the daemon's log to `log`."""
    async with Sandbox(scale.clusters, fair_sharing=True) as sandbox:
        fleet = Fleet(sandbox, scale)
        await fleet.install(version, {job.team for job in jobs})
        try:
            return await Replay(fleet, version).run(faults, jobs)
        finally:
            shutil.copy(fleet.daemon.process.log, log)


class Replay:
    def __init__(self, fleet: Fleet, version: Version) -> None:
        self.fleet, self.version, self.scale = fleet, version, fleet.scale
        self.observer = Observer(self.scale.nodes)
        self.injected: list[Fault] = []
        self._submitting = True
        self._jobs = NameInformer(fleet.hub, r.JOBS, _phase_and_message)
        self._jobs.on_change(self._job_changed)

    async def run(self, faults: Sequence[Fault], jobs: Sequence[Job]) -> Json:
        async with asyncio.TaskGroup() as self._group:
            loops = [self._jobs.run(), *map(self._watch_pods, self.scale.clusters), self._observe(), self._forgive()]
            background = list(map(self._group.create_task, loops))
            submitting = self._group.create_task(self._submit(jobs))
            await self._fill()

            began, cpu_before = time.monotonic(), self._cpu_seconds()
            await self._inject(faults, began)
            ended, cpu = time.monotonic(), self._cpu_seconds() - cpu_before

            self._submitting = False
            await submitting
            await self._drain()
            for task in background:
                task.cancel()
        return self._results(began, ended) | {
            "cpu_seconds": cpu,
            "causes": await self._counted("fournos_attempts_ended_total", "cause"),
            "quarantines": await self._counted("hearth_quarantines_total", "cluster"),
        }

    async def _watch_pods(self, cluster: str) -> None:
        client = self.fleet.sandbox.targets[cluster].client
        pods = Informer(client, r.PODS, partial(Pod.of, cluster), labels=ATTEMPT_LABEL)
        pods.on_change(lambda _, old, new: self.observer.pod_changed(old, new, time.time()))
        await pods.run()

    def _job_changed(self, name: str, _: object, new: tuple[str, str] | None) -> None:
        if new is None or new[0] in ("Succeeded", "Failed", "Stopped"):
            self.observer.ended(name, new and new[0])

    async def _observe(self) -> None:
        told, last, daemon = set(), time.monotonic(), self.fleet.daemon.process
        for tick in itertools.count(1):
            await asyncio.sleep(TICK_SECONDS)
            if daemon.returncode is not None:
                raise daemon.failure(f"exited with code {daemon.returncode}")
            now = time.monotonic()
            # No work counts while the fleet fills, or on a slow machine it never would.
            for launcher in self.observer.advance(now, now - last if self.injected else 0):
                if launcher.uid not in told:
                    told.add(launcher.uid)
                    self._group.create_task(self.fleet.exit(launcher, 0))
            last = now
            if tick % 60 == 0:
                self._tell_progress()

    async def _submit(self, trace: Sequence[Job]) -> None:
        jobs = supply(trace, self.scale)
        while self._submitting:
            if self._is_short_of_jobs():
                self.observer.submitted(job := next(jobs))
                await self.fleet.hub.create(r.JOBS, self.version.manifest(job, self.scale), strict=True)
            else:
                await asyncio.sleep(TICK_SECONDS)

    def _is_short_of_jobs(self) -> bool:
        """Once faults come, there are jobs for every free node: GPUs that nobody wants would not count as idle."""
        waiting = self.observer.waiting()
        if self.injected and sum(each.job.pods for each in waiting) < self.observer.free_nodes().total():
            return True
        return sum(not each.recovery for each in waiting) < self.scale.backlog

    async def _forgive(self) -> None:
        while True:
            await self.fleet.forgive_all_but({where for where, kinds in self.observer.faults.items() if kinds})
            await asyncio.sleep(1)

    async def _fill(self) -> None:
        await self._wait_for(lambda: bool(self.observer.samples))
        while (last := self.observer.samples[-1]).working < FULL_ENOUGH * last.usable:
            if not await self._wait_for(lambda: self.observer.samples[-1].working > last.working):
                raise self.fleet.daemon.process.failure("did not fill the fleet")
        # They all begin their work now, and must not all end together.
        for index, progress in enumerate(self.observer.open.values()):
            progress.work_left += self.scale.span * index / len(self.observer.open)

    async def _inject(self, faults: Sequence[Fault], began: float) -> None:
        events = [(fault.start, True, fault) for fault in faults] + [(fault.end, False, fault) for fault in faults]
        for at, is_start, fault in sorted(events, key=lambda event: event[0]):
            await asyncio.sleep(began + at - time.monotonic())
            killed = []
            if is_start:
                killed = self.observer.fault_began(fault, time.monotonic())
                self.injected.append(fault)
            else:
                self.observer.fault_ended(fault)
            await self.fleet.show(fault.where, self.observer.faults[fault.where])
            # At a shutdown it is the kubelet that ends them.
            for pod in killed if fault.kind is not FaultKind.SHUTDOWN else ():
                await self.fleet.exit(pod, 1)

    async def _drain(self) -> None:
        """The rest of each job's work is waived, so it only has to run once more."""
        for progress in self.observer.open.values():
            progress.work_left = min(progress.work_left, TICK_SECONDS)
        while left := len(self.observer.open):
            if not await self._wait_for(lambda: len(self.observer.open) < left):
                return

    async def _wait_for(self, holds: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not holds() and time.monotonic() < deadline:  # noqa: ASYNC110 - The observer has nothing to await.
            await asyncio.sleep(TICK_SECONDS)
        return holds()

    def _tell_progress(self) -> None:
        seen, last = self.observer, self.observer.samples[-1]
        print(
            f"{len(self.injected)} faults; {last.working} of {last.usable} GPUs work; "
            f"{len(seen.waiting())} jobs wait; ended: {dict(Counter(seen.outcomes.values()))}",
            file=sys.stderr,
        )

    def _cpu_seconds(self) -> Counter[str]:
        pids = {name: process.pid for name, process in self.fleet.sandbox.processes.items()} | {"replay": None}
        return Counter({name: sum(psutil.Process(pid).cpu_times()[:2]) for name, pid in pids.items()})

    async def _counted(self, metric: str, label: str) -> Counter[str] | None:
        """One of the daemon's own counters. No measure rests on these, so its silence must not cost the results."""
        try:
            page = await self.fleet.daemon.get("/metrics")
        except httpx.TransportError:
            return None
        counts = Counter()
        for family in text_string_to_metric_families(page.text):
            for sample in family.samples:
                if sample.name == metric:
                    counts[sample.labels[label]] += int(sample.value)
        return +counts

    def _results(self, began: float, ended: float) -> Json:
        """Times count from the first fault."""
        seen, overlapping = self.observer, self.observer.overlapping()
        outcomes = seen.outcomes | dict.fromkeys(seen.open, "stuck")
        return {
            "version": self.version.name,
            "has_fence": self.version.has_field("failover", "fence"),
            "scale": asdict(self.scale),
            "faults": list(map(asdict, self.injected)),
            "outcomes": Counter(outcomes.values()),
            "unsuccessful": {
                name: [outcome, *self._jobs.get(name, ())]
                for name, outcome in outcomes.items()
                if outcome != "succeeded"
            },
            "fenced": sum(job.fenced for job in seen.jobs.values()),
            "fenced_overlapping": [job.name for job in overlapping if job.fenced],
            "others_overlapping": [job.name for job in overlapping if not job.fenced],
            "recoveries": [asdict(each) | {"at": each.at - began} for each in seen.recoveries],
            "ridden_out": seen.ridden_out,
            "samples": [asdict(each) | {"at": each.at - began} for each in seen.samples if began <= each.at <= ended],
            "tracebacks": self.fleet.daemon.log.count("Traceback"),
        }


def _phase_and_message(job: Json) -> tuple[str, str]:
    return dig(job, "status", "phase"), dig(job, "status", "message")
