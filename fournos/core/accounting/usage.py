"""Sums over all jobs. Each follows one change at a time, so that reading it costs the same for any number of jobs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime

from fournos.api import CLUSTERLESS, Attempt, Job, Phase
from fournos.core.accounting.team_queue import TeamQueue
from fournos.core.fleet import ClusterView, Fleet
from fournos.core.workload import Workload
from hearth.api import Cluster, Health
from hearth.objects import Key
from hearth.teams import default_team

Tally = Counter[tuple[str, str]]


class GpuUsage:
    """The GPUs that Workloads have reserved. Kueue's word counts, so a job that cannot be read still does."""

    def __init__(self, gpu_prefix: str, workloads: Iterable[Workload] = ()) -> None:
        # The team whose new job `free` speaks of.
        self.team = default_team()
        self.team_on_hold = False
        self._prefix = gpu_prefix
        self._reserved = Tally()
        # For each cluster that is taken whole, the job that has it. It is replaced and never changed.
        self.holders: Mapping[str, Key] = {}
        self._other_teams: dict[str, TeamQueue] = {}
        for workload in workloads:
            self.update(None, None, workload)

    def count_queue(self, queue: TeamQueue) -> None:
        """For a team whose Workloads we do not read. It replaces what that queue said before."""
        for each, step in ((self._other_teams.get(queue.name), -1), (queue, 1)):
            for offer, count in each.gpus(self._prefix).items() if each else ():
                _add(self._reserved, offer, step * count)
        self._other_teams[queue.name] = queue

    def update(self, _key: object, old: Workload | None, new: Workload | None) -> None:
        """An informer's handler."""
        if old and self.holders.get(old.flavor) == old.meta.key:
            self.holders = {cluster: job for cluster, job in self.holders.items() if cluster != old.flavor}
        for workload, step in ((old, -1), (new, 1)):
            if workload and workload.flavor and not workload.finished:
                for resource, count in workload.demand.requests.items():
                    if resource.startswith(self._prefix):
                        _add(self._reserved, (workload.flavor, resource.removeprefix(self._prefix)), step * count)
        if new and new.held_cluster:
            self.holders = {**self.holders, new.held_cluster: new.meta.key}

    def used(self, cluster: str, gpu_type: str) -> int:
        return self._reserved[cluster, gpu_type]

    def free_quota(self, fleet: Fleet) -> dict[tuple[str, str], float]:
        """By cluster and GPU type, what Kueue could hand out now."""
        prefix = fleet.queue.gpu_prefix
        return {
            (name, gpu_type): cluster.ceiling.get(prefix + gpu_type, 0) - self.used(name, gpu_type)
            for name, cluster in fleet.clusters.items()
            if cluster.takes_work and not cluster.lock_waits_for and name not in self.holders
            for gpu_type in gpu_types(cluster, prefix)
        }

    def used_by_other_teams(self, cluster: str, gpu_type: str) -> int:
        return sum(each.gpus(self._prefix).get((cluster, gpu_type), 0) for each in self._other_teams.values())

    def jobs_of_other_teams(self) -> dict[str, int]:
        queues = self._other_teams.values()
        return {"running": sum(each.admitted for each in queues), "waiting": sum(each.waiting for each in queues)}

    def total_used(self, cluster: str) -> int:
        return sum(count for (name, _), count in self._reserved.items() if name == cluster)

    def holder(self, cluster: str) -> str | None:
        """The job that has the whole cluster."""
        return self.holders[cluster].name if cluster in self.holders else None

    def holding_team(self, cluster: str) -> str | None:
        """The other team that has the whole cluster."""
        return next((queue.team for queue in self._other_teams.values() if queue.holds(cluster)), None)

    def free(self, cluster: Cluster, gpu_type: str) -> int:
        """The GPUs that a new job could have now. The daemon has counted the nodes and the quota in `status.room`."""
        name, status = cluster.meta.name, cluster.status
        gpus = status.hardware.of_type(gpu_type) if status.hardware else None
        is_locked = self.holder(name) or self.holding_team(name) or status.locked or cluster.lock_waits
        if gpus is None or is_locked or status.health is not Health.HEALTHY or cluster.meta.deleting:
            return 0
        room = next((room.free for room in status.room or () if room.gpu_type == gpu_type), gpus.count)
        return max(0, min(room, gpus.count - self.used(name, gpu_type), self._left_to_team(cluster, gpu_type, room)))

    def _left_to_team(self, cluster: Cluster, gpu_type: str, unlimited: int) -> int:
        name, team = cluster.meta.name, self.team
        if self.team_on_hold or any(each.team == team.name for each in cluster.status.closed_to):
            return 0
        limit = team.limits.get(name, {}).get(gpu_type)
        own = self.used(name, gpu_type) - self.used_by_other_teams(name, gpu_type)
        return unlimited if limit is None else limit - own

    def largest_pod(self, cluster: Cluster, gpu_type: str) -> int | None:
        """The most GPUs that one pod could have now. None while the nodes are unknown."""
        largest = next((room.largest_pod for room in cluster.status.room or () if room.gpu_type == gpu_type), None)
        return None if largest is None else min(largest, self.free(cluster, gpu_type))


class JobCounts:
    def __init__(self) -> None:
        self._placed, self._waiting_or_running = Tally(), Tally()
        self._stopping: dict[Key, Attempt] = {}

    def update(self, key: Key, old: Job | None, new: Job | None) -> None:
        """An informer's handler."""
        self._stopping.pop(key, None)
        if new and (attempt := new.status.open_attempt) and attempt.ending:
            self._stopping[key] = attempt
        for job, step in ((old, -1), (new, 1)):
            if job and job.status.phase:
                status = job.status
                _add(self._placed, (job.status.phase, status.cluster or ""), step)
                home = status.cluster or ("" if status.redirected_from else job.spec.cluster)
                if home and not (status.ended or status.awaits_its_time or job.spec.suspend or job.traits.locks):
                    _add(self._waiting_or_running, (home, "running" if status.cluster else "waiting"), step)

    def by_phase_and_cluster(self, fleet: Fleet) -> Tally:
        """With every zero. A job that waits, or whose cluster has been removed, counts under no cluster."""
        counts = Tally({(str(phase), cluster): 0 for phase in Phase for cluster in ("", *fleet.clusters)})
        for (phase, cluster), count in self._placed.items():
            counts[phase, cluster if cluster in fleet.clusters or cluster == CLUSTERLESS else ""] += count
        return counts

    def longest_stops(self, fleet: Fleet, now: datetime) -> dict[str, float]:
        """For each cluster, the seconds that its slowest attempt has been stopping for."""
        longest = dict.fromkeys(fleet.clusters, 0.0)
        for attempt in self._stopping.values():
            seconds = (now - (attempt.ending_at or now)).total_seconds()
            longest[attempt.cluster] = max(seconds, longest.get(attempt.cluster, 0))
        return longest

    def stranded(self, cluster: ClusterView) -> int:
        """The jobs that wait for it while it is quarantined, or run on it while it is lost."""
        waiting, running = (self._waiting_or_running[cluster.name, state] for state in ("waiting", "running"))
        return waiting * cluster.out_of_service + running * cluster.lost


def gpu_types(cluster: ClusterView, gpu_prefix: str) -> set[str]:
    """Those that it has quota or nodes for."""
    quoted = [resource for resource, most in cluster.ceiling.items() if most and resource.startswith(gpu_prefix)]
    discovered = cluster.inventory.gpus if cluster.inventory else ()
    return {resource.removeprefix(gpu_prefix) for resource in quoted} | {gpus.short_name for gpus in discovered}


def _add(tally: Tally, key: tuple[str, str], step: int) -> None:
    tally[key] += step
    if not tally[key]:
        del tally[key]
