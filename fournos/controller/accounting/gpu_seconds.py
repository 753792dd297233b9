"""The counter of GPU time. It rises while attempts run, and only on the leader, so replicas can be summed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from fournos.core.accounting.ledger import Charge
from fournos.core.accounting.usage import gpu_types
from fournos.core.fleet import Fleet
from hearth.teams import Team


@dataclass(frozen=True, slots=True)
class Meter:
    read_at: datetime
    seconds: float = 0
    gpus: int = 0

    def at(self, now: datetime, more_gpus: int = 0) -> "Meter":
        passed = max(0, (now - self.read_at).total_seconds())
        return Meter(now, self.seconds + self.gpus * passed, self.gpus + more_gpus)


class GpuSeconds(Collector):
    def __init__(
        self,
        registry: CollectorRegistry,
        teams: Sequence[Team],
        fleet: Callable[[], Fleet],
        clock: Callable[[], datetime],
    ) -> None:
        self._teams, self._fleet, self._clock = teams, fleet, clock
        self._meters: dict[tuple[str, str, str], Meter] = {}
        registry.register(self)

    def add(self, team: Team, charge: Charge, step: int) -> None:
        """With 1 the attempt's GPUs begin to count, and with -1 they stop."""
        labels, now = (team.name, charge.cluster, charge.gpu_type), self._clock()
        self._meters[labels] = self._meters.get(labels, Meter(now)).at(now, step * charge.gpus)

    def describe(self) -> list[Metric]:
        return []  # Or registering would collect, before the caches are filled.

    def collect(self) -> Iterator[Metric]:
        fleet, now = self._fleet(), self._clock()
        self._meters = {
            labels: meter.at(now) for labels, meter in self._meters.items() if meter.gpus or labels[1] in fleet.clusters
        }
        zeros = {
            (team.name, name, gpu_type): Meter(now)
            for name, cluster in fleet.clusters.items()
            for gpu_type in gpu_types(cluster, fleet.queue.gpu_prefix)
            for team in self._teams
        }
        family = CounterMetricFamily(
            "fournos_gpu_seconds", "GPU time of launched attempts.", labels=["team", "cluster", "gpu_type"]
        )
        for labels, meter in (zeros | self._meters).items():
            family.add_metric(labels, meter.seconds)
        yield family
