"""Fournos's Prometheus series. Each exists from zero, vanishes with its cluster, and names no job."""

import collections
from collections.abc import Iterator
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fournos.api import CLUSTERLESS, WORKLOAD_ADMITTED, Job, JobStatus, Phase
from fournos.controller.caches import JobCaches
from fournos.core import redirect
from fournos.core.fleet import ClusterView, Fleet
from fournos.core.workload import Workload

_WAITS = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
Tally = collections.Counter[tuple[str, str]]


class FournosMetrics(Collector):
    def __init__(self, registry: CollectorRegistry, caches: JobCaches) -> None:
        self.conflicts = Counter(
            "fournos_redirect_conflicts", "Old Workloads that a redirect had to wait for.", registry=registry
        )
        self.stale_observations = Counter(
            "fournos_stale_observations", "Attempts that were seen after they had been given up.", registry=registry
        )
        self._redirect_duration = Histogram(
            "fournos_redirect_duration_seconds", "From a redirect to its admission.", buckets=_WAITS, registry=registry
        )
        self._admission_wait = Histogram(
            "fournos_admission_wait_seconds", "From queueing to admission.", buckets=_WAITS, registry=registry
        )
        self._caches = caches
        self._redirects, self._landings, self._jobs, self._gpus, self._bound = (Tally() for _ in range(5))
        caches.jobs.on_change(self._count_job)
        caches.workloads.on_change(self._count_gpus)
        caches.on_fleet_change(self._forget_clusters)
        registry.register(self)

    def committed(self, job: Job, new: JobStatus, now: datetime) -> None:
        old = job.status
        if new.redirect_count > old.redirect_count and new.redirects and job.spec.hardware:
            self._redirects[new.redirects[-1].origin, job.spec.hardware.gpu_type] += 1
        if new.holds_quota and not old.holds_quota:
            waiting = old.condition(WORKLOAD_ADMITTED)
            since = (waiting and waiting.last_transition_time) or job.meta.created
            self._admission_wait.observe(max(0, (now - since).total_seconds()))
        if (move := redirect.unsettled(old)) and new.redirects and (landing := new.redirects[-1].to):
            self._landings[move.origin, landing] += 1
            self._redirect_duration.observe(max(0, (now - (move.when or now)).total_seconds()))

    def describe(self) -> list[Metric]:
        return []  # Or registering would collect, before the caches are filled.

    def collect(self) -> Iterator[Metric]:
        fleet = self._caches.fleet()
        types = {name: _gpu_types(site, fleet) for name, site in fleet.clusters.items()}
        offers = [(name, gpu_type) for name in types for gpu_type in types[name]]
        routes = [(a, b) for a in types for b in types if a != b and types[a] & types[b]]
        places = [(str(phase), cluster) for phase in Phase for cluster in ("", *types)]
        prefix = fleet.queue.gpu_prefix
        gpus = Tally({(name, gpu_type): self._gpus[name, prefix + gpu_type] for name, gpu_type in offers})
        jobs = Tally()
        for (phase, cluster), count in self._jobs.items():
            jobs[phase, cluster if cluster in types or cluster == CLUSTERLESS else ""] += count
        labels = ["from_cluster", "gpu_type"]
        yield _fill(
            CounterMetricFamily("fournos_redirects", "Jobs redirected.", labels=labels), offers, self._redirects
        )
        labels = ["from_cluster", "to_cluster"]
        landings = CounterMetricFamily("fournos_redirect_admissions", "Redirected jobs admitted.", labels=labels)
        yield _fill(landings, routes, self._landings)
        yield _fill(GaugeMetricFamily("fournos_jobs", "Jobs that exist.", labels=["phase", "cluster"]), places, jobs)
        labels = ["cluster", "gpu_type"]
        yield _fill(
            GaugeMetricFamily("fournos_gpus_used", "GPUs that jobs have reserved.", labels=labels), offers, gpus
        )
        stranded = GaugeMetricFamily(
            "fournos_jobs_stranded",
            "Jobs that wait for a quarantined cluster or run on a lost one.",
            labels=["cluster"],
        )
        for name, site in fleet.clusters.items():
            waiting, running = self._bound[name, "waiting"], self._bound[name, "running"]
            stranded.add_metric([name], waiting * site.out_of_service + running * site.lost)
        yield stranded

    def _count_job(self, _: str, old: Job | None, new: Job | None) -> None:
        for job, step in ((old, -1), (new, 1)):
            if job and job.status.phase:
                status = job.status
                _add(self._jobs, (job.status.phase, status.cluster or ""), step)
                home = status.cluster or ("" if status.redirected_from else job.spec.cluster)
                if home and not status.ended and not job.spec.lock_only:
                    _add(self._bound, (home, "running" if status.cluster else "waiting"), step)

    def _count_gpus(self, _: str, old: Workload | None, new: Workload | None) -> None:
        for workload, step in ((old, -1), (new, 1)):
            if workload and workload.flavor and not workload.finished:
                for resource, count in workload.demand.requests.items():
                    _add(self._gpus, (workload.flavor, resource), step * count)

    def _forget_clusters(self, old: Fleet, new: Fleet) -> None:
        gone = old.clusters.keys() - new.clusters.keys()
        for key in [key for key in self._redirects if key[0] in gone]:
            del self._redirects[key]
        for key in [key for key in self._landings if gone.intersection(key)]:
            del self._landings[key]


def _gpu_types(site: ClusterView, fleet: Fleet) -> set[str]:
    prefix = fleet.queue.gpu_prefix
    quoted = {name.removeprefix(prefix) for name, most in site.ceiling.items() if most and name.startswith(prefix)}
    return quoted | {gpus.short_name for gpus in (site.inventory.gpus if site.inventory else ())}


def _add(tally: Tally, key: tuple[str, str], step: int) -> None:
    tally[key] += step
    if not tally[key]:
        del tally[key]


def _fill(family: CounterMetricFamily | GaugeMetricFamily, zeros: list[tuple[str, str]], tally: Tally) -> Metric:
    for labels, value in (dict.fromkeys(zeros, 0) | tally).items():
        family.add_metric(labels, value)
    return family
