"""Which jobs a change in the fleet concerns, so that the others are left asleep."""

from collections import defaultdict
from collections.abc import Iterator

from fournos.api import Job
from fournos.core.fleet import ClusterView, Fleet
from hearth.objects import Key

_ANY_CLUSTER = "any/"


class JobIndex:
    """Indexes each job of one team by its cluster and, while it may go elsewhere, by its GPU type."""

    def __init__(self) -> None:
        self._topics: dict[Key, tuple[str, ...]] = {}
        self._jobs: dict[str, set[Key]] = defaultdict(set)

    def update(self, key: Key, job: Job | None, fleet: Fleet) -> None:
        for topic in self._topics.pop(key, ()):
            self._jobs[topic].discard(key)
            if not self._jobs[topic]:
                del self._jobs[topic]
        if job and (job.status.open_attempt or not job.status.ended):
            self._topics[key] = tuple(set(_topics(job, fleet)))
            for topic in self._topics[key]:
                self._jobs[topic].add(key)

    def of_cluster(self, cluster: ClusterView, gpu_prefix: str) -> set[Key]:
        types = [resource.removeprefix(gpu_prefix) for resource, most in cluster.ceiling.items() if most]
        topics = (cluster.name, _ANY_CLUSTER, *(_ANY_CLUSTER + gpu_type for gpu_type in types))
        return {key for topic in topics for key in self._jobs.get(topic, ())}

    def of_change(self, old: Fleet, new: Fleet) -> set[Key]:
        if old.queue != new.queue or old.clusters.keys() != new.clusters.keys():
            return set(self._topics)
        pairs = ((old.clusters[name], cluster) for name, cluster in new.clusters.items())
        changed = [cluster for pair in pairs if pair[0] != pair[1] for cluster in pair]
        return set().union(*(self.of_cluster(cluster, new.queue.gpu_prefix) for cluster in changed))


def _topics(job: Job, fleet: Fleet) -> Iterator[str]:
    status, gpus = job.status, job.traits.gpus
    home = status.cluster or (None if status.redirected_from else job.spec.cluster)
    yield from filter(None, (home, status.redirected_from, status.awaits_proof and status.attempts[-1].cluster))
    is_blocked = (
        status.avoided_clusters or status.excluded_clusters or (status.attempt and status.attempt.blocked_since)
    )
    if not home or is_blocked or fleet.cluster(home).out_of_service or fleet.cluster(home).gpus_left(gpus) is not None:
        yield from (_ANY_CLUSTER + gpu_type for gpu_type in job.traits.gpu_types or ("",))
