"""Which jobs a change in the fleet concerns, so that the others are left asleep."""

from collections import defaultdict
from collections.abc import Iterator

from fournos.api import Job
from fournos.core.fleet import ClusterView, Fleet

_ANY_CLUSTER = "any/"


class JobIndex:
    """Files each job under its cluster and, while it may go elsewhere, under its GPU type."""

    def __init__(self) -> None:
        self._topics: dict[str, tuple[str, ...]] = {}
        self._jobs: dict[str, set[str]] = defaultdict(set)

    def file(self, name: str, job: Job | None, fleet: Fleet) -> None:
        for topic in self._topics.pop(name, ()):
            self._jobs[topic].discard(name)
            if not self._jobs[topic]:
                del self._jobs[topic]
        if job and (job.status.open_attempt or not job.status.ended):
            self._topics[name] = tuple(set(_topics(job, fleet)))
            for topic in self._topics[name]:
                self._jobs[topic].add(name)

    def of_site(self, site: ClusterView, gpu_prefix: str) -> set[str]:
        types = [resource.removeprefix(gpu_prefix) for resource, most in site.ceiling.items() if most]
        topics = (site.name, _ANY_CLUSTER, *(_ANY_CLUSTER + gpu_type for gpu_type in types))
        return {name for topic in topics for name in self._jobs.get(topic, ())}

    def of_change(self, old: Fleet, new: Fleet) -> set[str]:
        if old.queue != new.queue or old.clusters.keys() != new.clusters.keys():
            return set(self._topics)
        changed = [
            site
            for name in new.clusters
            if old.clusters[name] != new.clusters[name]
            for site in (old.clusters[name], new.clusters[name])
        ]
        return set().union(*(self.of_site(site, new.queue.gpu_prefix) for site in changed))


def _topics(job: Job, fleet: Fleet) -> Iterator[str]:
    spec, status = job.spec, job.status
    home = status.cluster or (None if status.redirected_from else spec.cluster)
    yield from filter(None, (home, status.redirected_from))
    if not home or fleet.cluster(home).out_of_service or fleet.cluster(home).gpus_left(spec.hardware) is not None:
        yield _ANY_CLUSTER + (spec.hardware.gpu_type if spec.hardware else "")
