"""The pure policies in a simulated world, where the daemon may crash between any two writes."""

import itertools
from dataclasses import replace
from datetime import timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from fournos.api import FINALIZER, Job, JobSpec, JobStatus, Role, Shutdown
from fournos.core import effects, ending
from fournos.core.decide import decide, is_current
from fournos.core.fleet import Fleet
from fournos.core.observation import Observation, State
from fournos.core.snapshot import Snapshot
from fournos.core.workload import Workload
from hearth.api import Health
from hearth.objects import Meta
from tests.builders import job_spec, run
from tests.unit.snapshots import NOW, RULES, member, site

CLUSTERS = ("east", "west")
SPECS = st.builds(
    job_spec,
    cluster=st.sampled_from(["east", None]),
    failover=st.fixed_dictionaries(
        {"policy": st.sampled_from(["Never", "Pending", "Always"]), "lostAfterSeconds": st.just(1)}
    ),
    run=st.builds(
        run,
        workers=st.integers(0, 2),
        backoffLimit=st.integers(0, 1),
        launcherCreationPolicy=st.sampled_from(["AtStartup", "WaitForWorkersReady"]),
    ),
)
NEXT = {
    Health.HEALTHY: [Health.SUSPECT],
    Health.SUSPECT: [Health.QUARANTINED, Health.QUARANTINED, Health.HEALTHY],
    Health.QUARANTINED: [Health.RECOVERING],
    Health.RECOVERING: [Health.HEALTHY, Health.QUARANTINED],
}


class OneJobOverTime(RuleBasedStateMachine):
    @initialize(spec=SPECS, passes=st.integers(0, 10))
    def submit(self, spec, passes):
        self.now, self.uids = NOW, map(str, itertools.count())
        self.clusters = {name: site(name) for name in CLUSTERS}
        self.job = Job(Meta("train", uid="job", generation=1), JobSpec.parse(spec), JobStatus())
        self.workload = None
        # By (cluster, attempt, role, index).
        self.pods = {}
        # What the daemon knows only in memory.
        self.prepared, self.released = set(), set()
        self.go_on(passes)

    # The daemon

    @rule(writes=st.integers(0, 3))
    def reconcile_and_crash(self, writes):
        self.reconcile(writes)
        self.prepared, self.released = set(), set()

    @rule(passes=st.integers(1, 6))
    def go_on(self, passes):
        for _ in range(passes):
            self.kueue_admits()
            self.reconcile()

    def reconcile(self, writes=99):
        self.now += timedelta(seconds=1)
        stale = [key for key in self.pods if self.answers(key[0]) and not is_current(self.job, key[1])]
        leftovers = any(self.pods[key].live for key in stale)
        steps = [lambda key=key: self.delete_pod(key) for key in stale]
        if self.job:
            s = Snapshot(
                self.job,
                self.now,
                next(self.uids),
                Fleet(dict(self.clusters), RULES),
                self.workload,
                leftovers=leftovers,
            )
            decision = decide(replace(s, observation=self.observe()))
            steps += [lambda: self.commit(decision.status)] * (decision.status != self.job.status)
            steps += [lambda effect=effect: self.apply(effect, s.status.attempt) for effect in decision.effects]
        elif self.workload and not leftovers:
            steps += [lambda effect=effect: self.apply(effect, None) for effect in ending.drop(self.workload)]
        for step in steps[:writes]:
            step()

    def answers(self, cluster):
        return self.clusters[cluster].liveness in (Health.HEALTHY, Health.RECOVERING)

    def observe(self):
        attempt = self.job.status.attempt
        if not attempt or not self.answers(attempt.cluster):
            return Observation("", reachable=False, cut_off=True)
        members = tuple(pod for key, pod in self.pods.items() if key[1] == attempt.uid)
        return Observation(
            attempt.uid, members=members, prepared=attempt.uid in self.prepared, released=attempt.uid in self.released
        )

    def commit(self, status):
        assert status.redirect_count - self.job.status.redirect_count in (0, 1)
        assert status.phase == self.job.status.phase or not self.job.status.ended
        self.job = replace(self.job, status=status)

    def apply(self, effect, attempt):
        match effect:
            case effects.MarkJob(finalizer, holds):
                labels = {"fournos.dev/exclusive-cluster": holds} if holds else {}
                self.job = with_meta(self.job, finalizers=(FINALIZER,) * finalizer, labels=labels)
            case effects.CreateWorkload(demand, priority):
                meta = Meta("train", uid=next(self.uids), owners=("job",))
                self.workload = Workload(meta, demand, priority)
            case effects.ReshapeWorkload(demand, priority):
                assert not self.workload.flavor and not self.workload.meta.deleting
                self.workload = replace(self.workload, demand=demand, priority=priority)
            case effects.SetFinalizer(guarded):
                self.workload = with_meta(self.workload, finalizers=(FINALIZER,) * guarded)
            case effects.DeleteWorkload():
                self.delete_workload()
            case effects.SetPodsReady():
                self.workload = replace(self.workload, pods_ready=True)
            case effects.ReleaseReservation():
                self.workload = replace(self.workload, flavor="", admitted=False, reserved_at=None, pods_ready=False)
            case effects.Prepare() if self.answers(attempt.cluster):
                self.prepared.add(attempt.uid)
            case effects.Launch(roles):
                self.launch(attempt, roles)
            case effects.Stop() if self.answers(attempt.cluster):
                live = [key for key, pod in self.pods.items() if key[1] == attempt.uid and pod.live]
                self.released |= set() if live else {attempt.uid}
                for key in live:
                    self.delete_pod(key)

    def launch(self, attempt, roles):
        assert self.job.status.attempt.launched_at, "the launch is stored first"
        assert self.clusters[attempt.cluster].health is Health.HEALTHY
        for role in roles:
            for index in range(self.job.kind.workers if role is Role.WORKER else 1):
                self.pods.setdefault((attempt.cluster, attempt.uid, role, index), member(role))

    def delete_pod(self, key):
        if self.pods[key].live:
            self.pods[key] = replace(self.pods[key], terminating=True)
        else:
            del self.pods[key]

    # Everybody else

    @rule()
    def kueue_admits(self):
        workload = self.workload
        if workload and not workload.flavor:
            for name in (
                name for name in CLUSTERS if workload.demand.allows(name) and not self.clusters[name].labelled_unhealthy
            ):
                self.workload = replace(workload, flavor=name, admitted=True, reserved_at=self.now, eviction="")
                return

    @rule()
    def kueue_preempts(self):
        if self.workload and self.workload.flavor:
            self.workload = replace(self.workload, eviction="Preempted")

    @rule()
    def delete_workload(self):
        self.workload = self.workload and with_meta(self.workload, deleting=True)

    @rule(name=st.sampled_from(("east", *CLUSTERS)), choices=st.lists(st.integers(0, 5), min_size=1, max_size=2))
    def probes_come_in(self, name, choices):
        for choice in choices:
            now = self.clusters[name].health
            health = NEXT[now][choice % len(NEXT[now])]
            unswept = any(key[0] == name and not is_current(self.job, key[1]) for key in self.pods)
            if not (now is Health.RECOVERING and health is Health.HEALTHY and unswept):
                self.clusters[name] = site(name, health)

    @rule(choice=st.integers(0, 9), state=st.sampled_from([State.SUCCEEDED, State.FAILED]))
    def a_pod_exits(self, choice, state):
        if live := [key for key, pod in self.pods.items() if pod.live and not pod.terminating]:
            key = live[choice % len(live)]
            self.pods[key] = member(key[2], state, detail="exited")

    @rule()
    def terminating_pods_go(self):
        self.pods = {key: pod for key, pod in self.pods.items() if not pod.terminating}

    @rule(how=st.integers(0, 7))
    def the_user_may_give_up(self, how):
        if self.job and how == 7:
            self.job = with_meta(self.job, deleting=True)
        elif self.job and how == 6:
            self.job = replace(self.job, spec=replace(self.job.spec, shutdown=Shutdown.STOP))

    # What must hold

    @invariant()
    def no_pod_runs_on_a_healthy_cluster_without_quota(self):
        live = {
            key[:2] for key, pod in self.pods.items() if pod.live and self.clusters[key[0]].health is Health.HEALTHY
        }
        assert len(live) <= 1
        assert all(self.workload and self.workload.flavor == cluster for cluster, _ in live)

    @invariant()
    def the_count_matches_the_history(self):
        status = self.job.status if self.job else JobStatus()
        assert status.redirect_count == len(status.redirects or ())

    def teardown(self):
        """Once the faults stop, the job ends and leaves nothing."""
        for _ in range(40):
            for name in (name for name in CLUSTERS if self.clusters[name].health is not Health.HEALTHY):
                self.probes_come_in(name, [2 if self.clusters[name].health is Health.SUSPECT else 0])
            self.go_on(1)
            self.terminating_pods_go()
            for key in (key for key, pod in self.pods.items() if key[2] is Role.LAUNCHER and pod.live):
                self.pods[key] = member(Role.LAUNCHER, State.SUCCEEDED)
        assert self.job is None or (self.job.status.ended and not self.job.meta.finalizers)
        assert self.workload is None
        assert not any(pod.live for pod in self.pods.values())


def with_meta(obj, **changes):
    """As the API server does it: an object that is being deleted goes with its last finalizer."""
    meta = replace(obj.meta, **changes)
    return None if meta.deleting and not meta.finalizers else replace(obj, meta=meta)


TestOneJobOverTime = OneJobOverTime.TestCase
TestOneJobOverTime.settings = settings(max_examples=100, stateful_step_count=40)
