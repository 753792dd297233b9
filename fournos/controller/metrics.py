"""Fournos's Prometheus series. Each exists from zero, vanishes with its cluster, and names no job."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fournos.api import STALLED, WORKLOAD_ADMITTED, Cause, Job, JobStatus
from fournos.controller.caches import JobCaches
from fournos.core.accounting.ledger import charges
from fournos.core.accounting.losses import FAULT_CAUSES
from fournos.core.accounting.usage import JobCounts, Tally, gpu_types
from fournos.core.failover import redirect
from fournos.core.fleet import Fleet

_WAITS = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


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
        self._redirects, self._landings, self._endings = Tally(), Tally(), Tally()
        self._lost = Tally()
        self._jobs = JobCounts()
        caches.jobs.on_change(self._jobs.update)
        caches.on_fleet_change(self._forget_clusters)
        registry.register(self)

    def committed(self, job: Job, new: JobStatus, now: datetime) -> None:
        old = job.status
        if new.redirect_count > old.redirect_count and new.redirects and job.traits.gpus:
            self._redirects[new.redirects[-1].origin, job.traits.gpus.gpu_type] += 1
        counted = old.attempt.uid if old.attempt and old.attempt.finished_at else None
        if (ended := new.attempt) and ended.finished_at and ended.cause and ended.uid != counted:
            self._endings[ended.cluster, ended.cause] += 1
            booked = (each for each in charges(replace(job, status=new)) if each.attempt_uid == ended.uid)
            for fault, cost in (row for charge in booked for row in charge.by_fault(now)):
                self._lost[fault.cluster, fault.cause] += cost.lost
        if new.holds_quota and not old.holds_quota:
            waiting = old.condition(WORKLOAD_ADMITTED)
            since = (waiting and waiting.last_transition_time) or job.due
            self._admission_wait.observe(max(0, (now - since).total_seconds()))
        if (move := redirect.unsettled(old)) and new.redirects and (landing := new.redirects[-1].to):
            self._landings[move.origin, landing] += 1
            self._redirect_duration.observe(max(0, (now - (move.when or now)).total_seconds()))

    def describe(self) -> list[Metric]:
        return []  # Or registering would collect, before the caches are filled.

    def collect(self) -> Iterator[Metric]:
        fleet = self._caches.fleet()
        types = {name: gpu_types(cluster, fleet.queue.gpu_prefix) for name, cluster in fleet.clusters.items()}
        offers = [(name, gpu_type) for name in types for gpu_type in types[name]]
        routes = [(a, b) for a in types for b in types if a != b and types[a] & types[b]]
        gpus = Tally({offer: self._caches.usage.used(*offer) for offer in offers})
        jobs = self._jobs.by_phase_and_cluster(fleet)
        labels = ["from_cluster", "gpu_type"]
        yield _fill(
            CounterMetricFamily("fournos_redirects", "Jobs redirected.", labels=labels), offers, self._redirects
        )
        labels = ["from_cluster", "to_cluster"]
        landings = CounterMetricFamily("fournos_redirect_admissions", "Redirected jobs admitted.", labels=labels)
        yield _fill(landings, routes, self._landings)
        yield _fill(GaugeMetricFamily("fournos_jobs", "Jobs that exist.", labels=["phase", "cluster"]), [], jobs)
        labels = ["cluster", "gpu_type"]
        yield _fill(
            GaugeMetricFamily("fournos_gpus_used", "GPUs that jobs have reserved.", labels=labels), offers, gpus
        )
        stranded = GaugeMetricFamily(
            "fournos_jobs_stranded",
            "Jobs that wait for a quarantined cluster or run on a lost one.",
            labels=["cluster"],
        )
        for name, cluster in fleet.clusters.items():
            stranded.add_metric([name], self._jobs.stranded(cluster))
        yield stranded
        awaiting = GaugeMetricFamily(
            "fournos_jobs_awaiting_proof", "Jobs whose last attempt may still run there.", labels=["cluster"]
        )
        held = (job for job in self._caches.jobs.values() if job.status.awaits_proof and not job.spec.suspend)
        waits = [job.status.attempts[-1].cluster for job in held]
        for name in {*fleet.clusters, *waits}:
            awaiting.add_metric([name], waits.count(name))
        yield awaiting
        stalled = GaugeMetricFamily("fournos_jobs_stalled", "Running jobs that make no progress.", labels=["cluster"])
        stalls = [job.status.cluster for job in self._caches.jobs.values() if job.status.condition(STALLED)]
        for name in fleet.clusters:
            stalled.add_metric([name], stalls.count(name))
        yield stalled
        endings = CounterMetricFamily(
            "fournos_attempts_ended", "Attempts that have ended.", labels=["cluster", "cause"]
        )
        yield _fill(endings, [(name, cause) for name in fleet.clusters for cause in Cause], self._endings)
        lost = CounterMetricFamily("fournos_lost_gpu_seconds", "GPU time lost to faults.", labels=["cluster", "cause"])
        yield _fill(lost, [(name, cause) for name in fleet.clusters for cause in FAULT_CAUSES], self._lost)
        stopping = GaugeMetricFamily(
            "fournos_longest_stop_seconds", "How long the slowest attempt has been stopping.", labels=["cluster"]
        )
        for name, seconds in self._jobs.longest_stops(fleet, datetime.now(UTC)).items():
            stopping.add_metric([name], seconds)
        yield stopping
        unreadable = GaugeMetricFamily("fournos_unreadable_objects", "Objects that are left alone.", labels=["kind"])
        counts: dict[str, int] = defaultdict(int)
        for informer in (*self._caches.informers, *self._caches.team_informers):
            counts[informer.resource.kind] += len(informer.unreadable)
        for kind, count in counts.items():
            unreadable.add_metric([kind], count)
        yield unreadable

    def _forget_clusters(self, old: Fleet, new: Fleet) -> None:
        gone = old.clusters.keys() - new.clusters.keys()
        for tally in (self._redirects, self._endings, self._lost):
            for key in [key for key in tally if key[0] in gone]:
                del tally[key]
        for key in [key for key in self._landings if gone.intersection(key)]:
            del self._landings[key]


def _fill(family: CounterMetricFamily | GaugeMetricFamily, zeros: list[tuple[str, str]], tally: Tally) -> Metric:
    for labels, value in (dict.fromkeys(zeros, 0) | tally).items():
        family.add_metric(labels, value)
    return family
