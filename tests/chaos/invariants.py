"""What must hold at every moment. The history is replayed against it, one change at a time."""

import math
from collections import Counter, defaultdict

from fournos.api import Cause, Job, Policy
from fournos.core.workload import Workload
from hearth.api import Cluster, Health
from tests.chaos.history import Member, Node
from tests.chaos.jobs import NODE_FAULTS


class Replay:
    def __init__(self, changes):
        # For each check that failed, the jobs that failed it.
        self.found = defaultdict(set)
        self.jobs, self.workloads, self.clusters = {}, {}, {}
        # By UID: each attempt as it was last stored, with its job.
        self.attempts = {}
        # Versions: when an attempt was admitted, and since and until when a cluster was last out of service.
        self._admitted, self._quarantined_since, self._troubled_until = {}, {}, {}
        # By cluster and node, and then by fault: the version until which it had that.
        self._faulty_until = defaultdict(dict)
        # By attempt, the nodes of its members.
        self._nodes = defaultdict(set)
        # The attempts that ended in a way that spends no limit.
        self._ended_free = set()
        # By UID: the members that exist and have not finished, and of these the ones whose node has been down.
        self._live, self._stranded, self._dead_nodes = {}, set(), set()
        # By job, and then by UID: the members whose program began, and the fenced ones that nobody has seen stop.
        self._begun, self._unconfirmed = defaultdict(dict), defaultdict(dict)
        # By UID. A lease that is written after the next attempt has begun counts too.
        self._guarded_until = defaultdict(int)
        for change in changes:
            if isinstance(change.value, Member) and change.value.guarded_until:
                self._guarded_until[change.uid] = max(self._guarded_until[change.uid], change.value.guarded_until)

        take = {
            Job: self._job,
            Workload: self._workload,
            Cluster: self._cluster,
            Node: self._node,
            Member: self._member,
        }
        for change in changes:
            take[type(change.value)](change, change.value)
            self._check_live_members()
        for name, members in self._begun.items():
            if not self._may_run_so_often(self.jobs[name], list(members.values())):
                self.found["program ran twice without permission"].add(name)

    def gpu_seconds(self):
        """By namespace, owner and cluster. The GPUs are those that the job asked for."""
        used = Counter()
        for job, attempt in self.attempts.values():
            if job.traits.gpus and attempt.launched_at and attempt.finished_at:
                seconds = int((attempt.finished_at - attempt.launched_at).total_seconds())
                used[job.meta.namespace, job.spec.owner, attempt.cluster] += seconds * job.spec.hardware.gpu_count
        return +used

    def _job(self, change, job):
        old, self.jobs[change.name], status = self.jobs.get(change.name), job, job.status
        fell = old and old.status.redirect_count > status.redirect_count
        if fell or len(status.redirects or ()) != min(10, status.redirect_count):
            self.found["redirectCount differs from the history"].add(change.name)
        if attempt := status.attempt:
            self._admitted.setdefault(attempt.uid, change.version)
            self.attempts[attempt.uid] = job, attempt
            if attempt.ending and old and old.status.open_attempt and self._ends_free(job, attempt):
                self._ended_free.add(attempt.uid)
            if attempt.cause in NODE_FAULTS and not self._has_met_its_fault(attempt):
                self.found["crash or hang blamed on a sound node"].add(change.name)

    def _has_met_its_fault(self, attempt):
        nodes, fault = [attempt.node] if attempt.node else self._nodes[attempt.uid], NODE_FAULTS[attempt.cause]
        ends = (self._faulty_until[attempt.cluster, node].get(fault, 0) for node in nodes)
        return max(ends, default=0) > self._admitted[attempt.uid]

    def _workload(self, change, workload):
        self.workloads[change.name] = None if change.deleted else workload

    def _cluster(self, change, cluster):
        name, is_quarantined = change.name, cluster.status.health.in_quarantine
        self.clusters[name] = cluster
        self._quarantined_since[name] = (self._quarantined_since.get(name) or change.version) * is_quarantined
        if is_quarantined or cluster.spec.cordoned:
            self._troubled_until[name] = math.inf
        else:
            self._troubled_until[name] = min(self._troubled_until.get(name, 0), change.version)

    def _node(self, change, node):
        (self._dead_nodes.discard if node.ready else self._dead_nodes.add)((node.cluster, change.name))
        ends = self._faulty_until[node.cluster, change.name]
        ends |= {fault: min(until, change.version) for fault, until in ends.items()} | {node.fault: math.inf}

    def _member(self, change, member):
        uid, is_over = change.uid, member.finished or change.deleted
        if uid not in self._live and not is_over:
            self._check_launch(member)
        self._nodes[member.attempt].add(member.node)
        if member.began:
            self._begun[member.job][uid] = member
        if is_over:
            self._live.pop(uid, None)
        else:
            self._live[uid] = member
        # A pod that vanishes from a node may still run there.
        if member.finished or (member.terminating and not member.node) or (change.deleted and not member.node):
            self._unconfirmed[member.job].pop(uid, None)
        elif member.guarded_until or (member.node and self.jobs[member.job].spec.failover.fence is None):
            self._unconfirmed[member.job][uid] = member

    def _check_launch(self, member):
        if 0 < self._quarantined_since[member.cluster] < self._admitted[member.attempt]:
            self.found["launch on a quarantined cluster"].add(member.job)
        _, attempt = self.attempts[member.attempt]
        if not attempt.launched_at or member.created < attempt.launched_at.timestamp():
            self.found["GPU-hours do not add up"].add(member.job)
        for uid, other in self._unconfirmed[member.job].items():
            if other.attempt != member.attempt and not self._has_stopped(uid, other, member.created):
                self.found["two live attempts of a fenced job"].add(member.job)

    def _has_stopped(self, uid, member, now):
        """Without its kubelet's word: the lease is over, or by default also the pod is gone from a node that lives."""
        if member.guarded_until and now >= self._guarded_until[uid]:
            return True
        is_gone = uid not in self._live and (member.cluster, member.node) not in self._dead_nodes
        return is_gone and self.jobs[member.job].spec.failover.fence is None

    def _check_live_members(self):
        attempts = defaultdict(set)
        for uid, member in self._live.items():
            if (member.cluster, member.node) in self._dead_nodes:
                self._stranded.add(uid)
            is_written_off = member.terminating and uid in self._stranded
            if self.clusters[member.cluster].status.health is Health.HEALTHY and not is_written_off:
                attempts[member.job].add(member.attempt)
                workload = self.workloads.get(member.job)
                if not (workload and workload.flavor == member.cluster):
                    self.found["pod without quota on a healthy cluster"].add(member.job)
        for job in (job for job, live in attempts.items() if len(live) > 1):
            self.found["two live attempts"].add(job)

    def _ends_free(self, job, attempt):
        """Whether the world bears out a reason for which the manual runs a program again at no cost."""
        workload, policy = self.workloads.get(job.meta.name), job.spec.failover.policy
        if job.spec.suspend or not workload or workload.meta.deleting or workload.eviction:
            return True
        if attempt.cause is Cause.LEASE_EXPIRED and job.spec.failover.fence is None:
            return True
        if self._troubled_until[attempt.cluster] < self._admitted[attempt.uid]:
            return False
        if attempt.cause is Cause.DRAINED and policy is Policy.PENDING:
            return not job.spec.cluster and bool(job.traits.disruption_limit)
        return attempt.cause in (Cause.DRAINED, Cause.CLUSTER_LOST) and policy is Policy.ALWAYS

    def _may_run_so_often(self, job, begun):
        if len({member.name for member in begun}) < len(begun):
            return False
        if job.spec.failover.policy is Policy.NEVER and len({member.cluster for member in begun}) > 1:
            return False
        *repeated, _ = sorted({member.attempt for member in begun}, key=self._admitted.get)
        paid = [self.attempts[uid][1].cause for uid in repeated if uid not in self._ended_free]
        backoffs, disruptions = job.traits.backoff_limit, job.traits.disruption_limit or 0
        return paid.count(Cause.PROGRAM_FAILED) <= backoffs and len(paid) <= backoffs + disruptions
