"""How much of the fleet each team has, counted as Kueue's fair sharing counts it.

Kueue alone admits and preempts. We count along, so that what we know about nodes never stands in its way.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from hearth.kueue import SLOT_RESOURCE
from hearth.teams import Team, default_team

# By cluster and resource.
Reserved = Mapping[tuple[str, str], int]


@dataclass(frozen=True)
class Shares:
    """Teams go by their namespaces."""

    teams: Mapping[str, Team] = field(default_factory=dict)
    reserved: Mapping[str, Reserved] = field(default_factory=dict)
    # By resource, over all the clusters that are in service.
    capacity: Mapping[str, float] = field(default_factory=dict)
    gpu_prefix: str = "fournos/gpu-"

    @cached_property
    def current(self) -> Mapping[str, float]:
        return {namespace: self._share(namespace, {}) for namespace in self.teams}

    def with_gpus(self, namespace: str, gpu_type: str, count: int) -> float:
        """The team's share with one more job, which has these."""
        return self._share(namespace, self.requests(gpu_type, count))

    def requests(self, gpu_type: str, count: int) -> dict[str, int]:
        return {SLOT_RESOURCE: 1, self.gpu_prefix + gpu_type: count}

    def headroom(self, namespace: str, cluster: str, gpu_type: str) -> float:
        """How many more of these GPUs the team's limit allows."""
        limits = self._team(namespace).limits.get(cluster, {})
        used = self.reserved.get(namespace, {}).get((cluster, self.gpu_prefix + gpu_type), 0)
        return limits.get(gpu_type, math.inf) - used

    def yielding_to(self, namespace: str, cluster: str, gpu_type: str, count: int) -> frozenset[str]:
        """The teams whose jobs Kueue may preempt for these GPUs, whatever their priority."""
        if self.headroom(namespace, cluster, gpu_type) < count:
            return frozenset()
        own = self.with_gpus(namespace, gpu_type, count)
        return frozenset(other for other, share in self.current.items() if share > own)

    def plus(self, namespace: str, cluster: str, requests: Mapping[str, int]) -> Self:
        held = Counter(self.reserved.get(namespace, {}))
        held.update({(cluster, resource): count for resource, count in requests.items()})
        return replace(self, reserved={**self.reserved, namespace: held})

    def minus(self, namespace: str, cluster: str, requests: Mapping[str, int]) -> Self:
        return self.plus(namespace, cluster, {resource: -count for resource, count in requests.items()})

    def _team(self, namespace: str) -> Team:
        return self.teams.get(namespace) or default_team(namespace)

    def _share(self, namespace: str, more: Mapping[str, int]) -> float:
        """The largest part that it has of any one resource, for each unit of its weight."""
        held = Counter(more)
        for (_, resource), count in self.reserved.get(namespace, {}).items():
            held[resource] += count
        part = max((count / self.capacity[name] for name, count in held.items() if self.capacity.get(name)), default=0)
        weight = self._team(namespace).weight
        return part / weight if weight else math.inf if part else 0
