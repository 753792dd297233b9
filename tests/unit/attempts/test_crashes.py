"""The real job controller in a simulated fleet, where anything may fail and the daemon may crash after any write."""

from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from fournos.api import ATTEMPT_LABEL, RELEASE_ANNOTATION, Job, JobStatus, Phase, Policy, Role
from fournos.core.pods.pod_status import has_finished
from fournos.core.workload import Workload
from hearth.api import Health
from tests.builders import gpus, job_spec, run
from tests.unit.simulation.cluster import NODES, OBSTACLES, Outcome
from tests.unit.simulation.hub import NAMESPACE
from tests.unit.simulation.world import CLUSTERS, World

NAME = "train"
SPECS = st.builds(
    job_spec,
    cluster=st.sampled_from(["east", None]),
    hardware=st.just(gpus(6)),
    failover=st.fixed_dictionaries({"policy": st.sampled_from(list(Policy)), "lostAfterSeconds": st.just(10)}),
    run=st.builds(
        run,
        workers=st.integers(0, 2),
        framework=st.sampled_from(["Plain", "Torch"]),
        backoffLimit=st.integers(0, 1),
        disruptionLimit=st.sampled_from([None, 1, 3]),
        launcherCreationPolicy=st.sampled_from(["AtStartup", "WaitForWorkersReady"]),
    ),
)
# From the middle of a pass to beyond the eviction of a dead node's pods.
PAUSES = st.sampled_from([0, 0.03, 0.2, 1, 2, 5, 5, 15, 40, 130, 400])
A_CLUSTER = st.sampled_from(("east", *CLUSTERS))
A_NODE = st.sampled_from(NODES)
ANY = st.integers(0, 5)


class OneJobOverTime(RuleBasedStateMachine):
    world = None

    @initialize(spec=SPECS, watch_lag=st.sampled_from([0.005, 0.5]), beyond_repair=st.sets(st.just("n1")), pause=PAUSES)
    def submit(self, spec, watch_lag, beyond_repair, pause):
        world = self.world = World(watch_lag)
        self.beyond_repair = beyond_repair
        self.submitted = Job.of(
            world.hub.create("fournosjobs", {"metadata": {"name": NAME, "namespace": NAMESPACE}, "spec": spec})
        )
        self.status, self.pods = JobStatus(), set()
        self.preemptions, self.was_harmed = 0, False
        world.after_each_change(world.hub, "fournosjobs", self.check_status)
        for plural in ("workloads", "fournosclusters"):
            world.after_each_change(world.hub, plural, self.check_programs)
        for cluster in world.clusters.values():
            world.after_each_change(cluster.api, "pods", self.check_launch)
            world.after_each_change(cluster.api, "pods", self.check_programs)
        self.wait(pause)

    @property
    def job(self):
        return (obj := self.world.hub.find("fournosjobs", NAME)) and Job.of(obj)

    @property
    def workload(self):
        return (obj := self.world.hub.find("workloads", NAME)) and Workload.of(obj)

    def wait(self, seconds):
        daemon, before = self.world.daemon, self.world.daemon.requests
        self.world.wait(seconds)
        assert daemon.requests - before < 150 + seconds, "the daemon spins"

    # What may happen

    @rule(writes=st.integers(0, 8), downtime=st.sampled_from([0, 3, 60]), pause=PAUSES)
    def the_daemon_crashes(self, writes, downtime, pause):
        self.world.crash_after(writes, downtime)
        self.wait(pause)

    @rule(name=A_CLUSTER, pause=PAUSES)
    def a_cluster_is_cut_off_or_returns(self, name, pause):
        self.world.set_reachable(name, not self.world.clusters[name].api.reachable)
        self.wait(pause)

    @rule(name=A_CLUSTER, node=A_NODE, fault=st.sampled_from(["kill", "shut_down", "delete_node"]), pause=PAUSES)
    def a_node_fails(self, name, node, fault, pause):
        self.was_harmed = True
        getattr(self.world.clusters[name], fault)(node)
        self.wait(pause)

    @rule(name=A_CLUSTER, node=A_NODE, pause=PAUSES)
    def a_node_rejects_pods(self, name, node, pause):
        self.was_harmed |= self.submitted.traits.workers > 0  # The rest of the gang may start.
        self.world.clusters[name].reject_pods(node)
        self.wait(pause)

    @rule(name=A_CLUSTER, obstacle=st.sampled_from(OBSTACLES), pause=PAUSES)
    def pods_cannot_start(self, name, obstacle, pause):
        self.was_harmed |= self.submitted.traits.workers > 0 or obstacle in ("failing pull", "missing Secret")
        self.world.clusters[name].obstruct(obstacle)
        self.wait(pause)

    @rule(name=A_CLUSTER, pause=PAUSES)
    def a_cluster_is_repaired(self, name, pause):
        self.world.clusters[name].heal(self.beyond_repair)
        self.wait(pause)

    @rule(deleted=st.booleans(), pause=PAUSES)
    def the_quota_is_taken_back(self, deleted, pause):
        if workload := self.workload:
            self.preemptions += bool(workload.flavor)
            if deleted:
                self.world.hub.delete("workloads", NAME)
            elif workload.flavor:
                self.world.kueue.evict(NAME, "Preempted")
        self.wait(pause)

    @rule(choice=ANY, how=st.sampled_from(["is evicted", "fails", "finishes"]), pause=PAUSES)
    def a_program_ends(self, choice, how, pause):
        if running := [program for program in self.world.programs if not program.outcome]:
            program = running[choice % len(running)]
            cluster = self.world.clusters[program.cluster]
            self.was_harmed |= how != "finishes" or program.role == Role.WORKER
            cluster.evict(program) if how == "is evicted" else cluster.exit(program, int(how == "fails"))
        self.wait(pause)

    @rule(how=st.integers(0, 7), pause=PAUSES)
    def the_user_may_give_up(self, how, pause):
        if self.job and how == 7:
            self.world.hub.delete("fournosjobs", NAME)
        elif self.job and how == 6:
            self.world.hub.patch("fournosjobs", NAME, {"spec": {"shutdown": "Stop"}})
        self.wait(pause)

    # What must hold after every write

    def check_status(self, _, obj):
        before, status = self.status, Job.of(obj).status if obj else self.status
        self.status = status
        assert status.phase == before.phase or not before.ended, "a job's end is final"
        assert status.redirect_count - before.redirect_count in (0, 1)
        assert min(status.redirect_count, 10) == len(status.redirects or ())
        assert status.phase is not Phase.FAILED or self.was_harmed, f"it failed for no reason: {status.message}"
        if status.phase is Phase.SUCCEEDED:
            ends = [(each.attempt, each.role, each.outcome) for each in self.world.programs]
            assert (status.attempt.uid, Role.LAUNCHER, Outcome.FINISHED) in ends, "interrupted work counts as done"

    def check_launch(self, old, pod):
        if old is None:
            labels, launched = pod["metadata"]["labels"], {e.uid: e for e in self.status.attempts if e.launched_at}
            assert labels[ATTEMPT_LABEL] in launched, "the launch is stored first"
            assert pod["metadata"]["name"] not in self.pods, "a lost pod was made again"
            self.pods.add(pod["metadata"]["name"])

    def check_programs(self, *_):
        world, kind = self.world, self.submitted.traits
        healthy = [name for name in CLUSTERS if world.hearths[name].health is Health.HEALTHY]
        live = {(each.cluster, each.attempt) for name in healthy for each in world.clusters[name].running}
        assert len(live) <= 1, "two attempts run at once"
        assert all(self.workload and self.workload.flavor == name for name, _ in live), "it runs without quota"

        # The ranks of Torch do no work before all of them have started.
        starts = Counter(each.attempt for each in world.programs)
        runs = sum(count > kind.workers * kind.starts_together for count in starts.values())
        may_move = self.submitted.spec.failover.policy is Policy.ALWAYS
        moves = may_move * sum(hearth.quarantines for hearth in world.hearths.values())
        allowed = 1 + kind.backoff_limit + (kind.disruption_limit or 0) + self.preemptions + moves
        assert runs <= allowed, "the program ran more often than its owner allowed"

    def teardown(self):
        if self.world:
            try:
                self.check_that_it_ends_and_leaves_nothing()
            finally:
                self.world.close()

    def check_that_it_ends_and_leaves_nothing(self):
        world = self.world
        world.crash_after(None, 0)
        for name, cluster in world.clusters.items():
            world.set_reachable(name, True)
            cluster.heal(self.beyond_repair)
        self.wait(200)
        assert all(hearth.health is Health.HEALTHY for hearth in world.hearths.values()), "a cluster is never swept"
        # Longer than any cluster is avoided.
        for _ in range(120):
            if self.job is None or self.status.ended:
                break
            if self.status.awaits_proof and self.beyond_repair:
                released = {RELEASE_ANNOTATION: self.status.attempt.uid}
                world.hub.patch("fournosjobs", NAME, {"metadata": {"annotations": released}})
            self.wait(100)
            for program in (each for each in world.programs if each.role == Role.LAUNCHER and not each.outcome):
                world.clusters[program.cluster].exit(program, 0)
        self.wait(70)
        assert self.job is None or (self.status.ended and not self.job.meta.finalizers), self.status.message
        assert self.workload is None
        for cluster in world.clusters.values():
            # The finished pods of its last attempt stay with the job, for their logs.
            assert all((self.job and has_finished(pod)) or cluster.is_stuck(pod) for pod in cluster.api.list("pods"))
            assert not any(map(cluster.api.list, ("configmaps", "secrets", "services")))


TestOneJobOverTime = OneJobOverTime.TestCase
TestOneJobOverTime.settings = settings(max_examples=70, stateful_step_count=12)


@pytest.fixture
def story():
    """One course of events that is too rare to be left to chance. It ends with the same checks."""
    machine = OneJobOverTime()
    yield machine
    machine.teardown()


def test_a_cluster_that_returns_with_a_dead_node_takes_work_again(story):
    spec = job_spec(cluster="east", failover={"policy": "Always", "lostAfterSeconds": 10})
    story.submit(spec, watch_lag=0.005, beyond_repair={"n1"}, pause=15)
    story.a_cluster_is_cut_off_or_returns("east", pause=0)
    story.a_node_fails("east", "n1", "kill", pause=130)
    story.a_cluster_is_cut_off_or_returns("east", pause=60)
    assert (story.status.cluster, story.world.hearths["east"].health) == ("west", Health.HEALTHY)


def test_a_job_succeeds_beside_a_sidecar_where_nodes_cannot_be_listed(story):
    story.submit(job_spec(cluster="east"), watch_lag=0.005, beyond_repair=(), pause=0)
    east = story.world.clusters["east"]
    east.api.forbidden.add("nodes")
    story.wait(15)
    [program] = east.running
    program.outcome = Outcome.FINISHED
    states = {"main": {"terminated": {"exitCode": 0}}, "injected": {"running": {}}}
    statuses = [{"name": name, "state": state} for name, state in states.items()]
    east.api.patch("pods", program.pod, {"status": {"containerStatuses": statuses}})
    story.wait(5)
    assert story.status.phase is Phase.SUCCEEDED


@pytest.mark.parametrize("fence", [None, False])
def test_a_pod_that_came_and_went_while_the_daemon_was_dead_is_not_made_again(story, fence):
    story.submit(job_spec(cluster="east", failover={"fence": fence}), watch_lag=0.005, beyond_repair=(), pause=0)
    east, story.was_harmed = story.world.clusters["east"], True
    east.api.listeners["pods"].append(lambda old, _: old or story.world.crash_after(0, 30))
    story.wait(10)
    east.evict(east.running[0])
    story.wait(60)
    assert (story.status.phase, story.status.attempt.cause, len(east.programs)) == (Phase.FAILED, "Evicted", 1)


def test_a_pod_that_a_dead_daemon_never_made_is_made_by_the_next(story):
    def crash_at_the_launch(old, new):
        if Job.of(new).status.start_time and not Job.of(old).status.start_time:
            story.world.crash_after(0, 30)

    story.submit(job_spec(cluster="east"), watch_lag=0.005, beyond_repair=(), pause=0)
    story.world.hub.listeners["fournosjobs"].append(crash_at_the_launch)
    story.wait(20)
    assert not story.pods
    story.wait(20)
    assert (story.status.phase, story.status.attempt.number) == (Phase.RUNNING, 1)
