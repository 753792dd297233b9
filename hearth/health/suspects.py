"""Which nodes one team keeps off, because its own jobs' output blames them.

Output can be forged. So each team has records and limits of its own, and nothing here reads another team's.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from hearth.api import Cluster, ClusterStatus, SummarizedJob, SuspectNode, Suspicion
from hearth.objects import Key
from hearth.teams import Team

FIRST_AVOIDANCE = timedelta(hours=1)
LONGEST_AVOIDANCE = timedelta(hours=24)
# An older fault counts no more, and a node that has behaved for this long starts afresh.
MEMORY = timedelta(hours=24)
# For each team and cluster.
MAX_AVOIDED = 16
MAX_RECORDS = 64

# A fault, and the UID of the job that it struck.
Report = tuple[Suspicion, str]


class SuspicionIndex:
    """What the jobs that exist say of nodes."""

    def __init__(self, team_of: Callable[[str], Team | None]) -> None:
        self._team_of = team_of
        self._by_job: dict[Key, tuple[str, str, tuple[Suspicion, ...]]] = {}

    def update(self, key: Key, job: SummarizedJob | None) -> set[str]:
        """Returns the clusters that there is news of."""
        _, _, old = self._by_job.pop(key, ("", "", ()))
        new = job.summary.suspicions if job else ()
        if job and new and (team := self._team_of(key.namespace)):
            self._by_job[key] = team.name, job.meta.uid, new
        return {each.cluster for each in {*new} - {*old}}

    def apply(self, cluster: Cluster, status: ClusterStatus, now: datetime) -> ClusterStatus:
        """The status with the avoidances that are over ended, and these jobs' faults counted."""
        reports, records = defaultdict[str, list[Report]](list), defaultdict[str, list[SuspectNode]](list)
        for team, report in self._reports(cluster):
            reports[team].append(report)
        for record in status.suspect_nodes:
            records[record.team].append(record)
        gpu_nodes = sum(gpus.node_count for gpus in status.gpus)
        limit, now = min(max(1, gpu_nodes // 2), MAX_AVOIDED), now.replace(microsecond=0)
        found: list[SuspectNode] = []
        for team in sorted({*reports, *records}):
            current = _expire(records[team], cluster.forgiven, now)
            found += _count(team, current, reports[team], limit, now)
        return replace(status, suspect_nodes=tuple(found))

    def deadlines(self, cluster: Cluster, now: datetime) -> Iterator[datetime]:
        """When `apply` may give another answer, although nothing has changed."""
        yield from (each.avoided_until for each in cluster.status.suspect_nodes if each.avoided_until)
        yield from (fault.counts_from for _, (fault, _) in self._reports(cluster) if fault.counts_from > now)

    def _reports(self, cluster: Cluster) -> Iterator[tuple[str, Report]]:
        """Without those of an earlier cluster of the same name."""
        for team, job, faults in self._by_job.values():
            for fault in faults:
                if fault.cluster == cluster.meta.name and fault.at >= cluster.meta.created:
                    yield team, (fault, job)


def _expire(records: Iterable[SuspectNode], forgiven: frozenset[str], now: datetime) -> Iterator[SuspectNode]:
    for each in records:
        if each.avoided_until and (each.avoided_until <= now or each.name in forgiven):
            times = 0 if each.name in forgiven else each.times_avoided
            # Whatever happened until now belongs to the incident that has just ended.
            yield SuspectNode(each.name, each.team, now, times, counted_until=now)
        elif each.avoided_until or now - each.at <= MEMORY:
            yield each


def _count(
    team: str, known: Iterable[SuspectNode], reports: Iterable[Report], limit: int, now: datetime
) -> list[SuspectNode]:
    records = {each.name: each for each in known}
    due = (each for each in reports if each[0].counts_from <= now and now - each[0].at <= MEMORY)
    for fault, job in sorted(due, key=lambda each: (each[0].at, each[0].node, each[1])):
        record = records.get(fault.node) or SuspectNode(fault.node, team, fault.at)
        if record.avoided_until or (record.counted_until and fault.at <= record.counted_until):
            continue
        if record.job in (None, job) and not record.times_avoided:
            records[fault.node] = replace(record, at=max(record.at, fault.at), job=job)
        elif _may_avoid(record, records.values(), limit):
            length = min(FIRST_AVOIDANCE * 2 ** min(record.times_avoided, 10), LONGEST_AVOIDANCE)
            records[fault.node] = SuspectNode(fault.node, team, now, record.times_avoided + 1, now + length)
    return sorted(records.values(), key=lambda each: (_must_stay(each), each.at, each.name))[-MAX_RECORDS:]


def _may_avoid(record: SuspectNode, records: Iterable[SuspectNode], limit: int) -> bool:
    staying = [each for each in records if _must_stay(each) and each is not record]
    return len(staying) < MAX_RECORDS and sum(bool(each.avoided_until) for each in staying) < limit


def _must_stay(record: SuspectNode) -> bool:
    """Without such a record, the jobs that still report its faults would have the node avoided again."""
    return bool(record.avoided_until or record.counted_until)
