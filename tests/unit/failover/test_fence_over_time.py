"""The fence's promise, on the real job controller in a simulated fleet: no program starts beside a fenced one."""

from datetime import timedelta

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from fournos.api import Job, Policy, Role
from fournos.core.failover import fence
from tests.builders import gpus, job_spec, run, template
from tests.unit.simulation.cluster import NODES
from tests.unit.simulation.guarded_cluster import GuardedCluster
from tests.unit.simulation.hub import NAMESPACE
from tests.unit.simulation.link import Mishap
from tests.unit.simulation.world import CLUSTERS, World

NAME, GRACE = "train", 20
POD = template(terminationGracePeriodSeconds=GRACE)


def fenced(policy=Policy.ALWAYS, lease=30, workers=0, **more):
    failover = {"fence": True, "policy": policy, "lostAfterSeconds": lease, "maxRedirects": 50}
    return job_spec(cluster="east", hardware=gpus(6), failover=failover, run=run(POD, workers, POD, **more))


SPECS = st.builds(
    fenced,
    policy=st.sampled_from([Policy.ALWAYS, Policy.ALWAYS, Policy.PENDING]),
    lease=st.sampled_from([30, 90]),
    workers=st.integers(0, 2),
    launcherCreationPolicy=st.sampled_from(["AtStartup", "WaitForWorkersReady"]),
)
PAUSES = st.sampled_from([0, 0.1, 0.2, 1, 3, 8, 20, 45, 70, 150])
ANY = st.integers(0, 5)
# Two daemons differ by up to 2 s, and a daemon from a cluster by up to 8 s: together, all of the allowance.
DAEMON_SKEWS, CLUSTER_SKEWS = st.sampled_from([0, 2]), st.sampled_from([-6, -6, 0, 8])


class Fleet(World):
    cluster_type = GuardedCluster

    def __init__(self, watch_lag=0.005, skew=0):
        super().__init__(watch_lag, self.cluster_type)
        self.overlaps = []
        for cluster in self.clusters.values():
            cluster.api.clock.skew = skew
            cluster.before_start = self._check_start

    @property
    def job(self):
        return (obj := self.hub.find("fournosjobs", NAME)) and Job.of(obj)

    @property
    def running(self):
        return [program for program in self.programs if not program.outcome]

    def submit(self, spec):
        self.hub.create("fournosjobs", {"metadata": {"name": NAME, "namespace": NAMESPACE}, "spec": spec})

    def remove_by_force(self):
        self.hub.delete("fournosjobs", NAME)
        if self.job:
            self.hub.patch("fournosjobs", NAME, {"metadata": {"finalizers": None}})
        if self.hub.find("workloads", NAME):
            self.hub.delete("workloads", NAME)  # As Kubernetes' garbage collector does.

    def wait(self, seconds):
        super().wait(seconds)
        assert not self.overlaps, f"two copies run at once: {self.overlaps}"

    def _check_start(self, pod):
        for other in self.running:
            is_peer = other.pod != pod and pod.startswith(f"{NAME}-{other.attempt[:8]}")
            if other.pod in self.clusters[other.cluster].guards and not is_peer:
                self.overlaps.append((other.pod, pod))


class FencedJobOverTime(RuleBasedStateMachine):
    world = None

    @initialize(spec=SPECS, watch_lag=st.sampled_from([0.005, 0.5]), skew=CLUSTER_SKEWS, pause=PAUSES)
    def submit(self, spec, watch_lag, skew, pause):
        self.world = Fleet(watch_lag, skew)
        self.world.submit(spec)
        self.world.wait(pause)

    def somewhere(self, choice):
        """A cluster, a node and a pod, where a program runs if any does."""
        if running := self.world.running:
            program = running[choice % len(running)]
            return self.world.clusters[program.cluster], program.node, program.pod
        cluster = self.world.clusters[CLUSTERS[choice % 2]]
        return cluster, NODES[0], next((pod["metadata"]["name"] for pod in cluster.api.list("pods")), "")

    @rule(choice=ANY, pause=PAUSES)
    def a_cluster_is_cut_off(self, choice, pause):
        self.world.set_reachable(self.somewhere(choice)[0].name, False)
        self.world.wait(pause)

    @rule(choice=ANY, how=st.sampled_from(["kill", "delete_node"]), pause=PAUSES)
    def a_node_is_cut_off(self, choice, how, pause):
        cluster, node, _ = self.somewhere(choice)
        getattr(cluster, how)(node)
        self.world.wait(pause)

    @rule(choice=ANY, pause=PAUSES)
    def a_deletion_is_forced(self, choice, pause):
        cluster, _, pod = self.somewhere(choice)
        cluster.force_deletion(pod)
        self.world.wait(pause)

    @rule(reboots=st.booleans(), pause=PAUSES)
    def the_network_heals(self, reboots, pause):
        for name, cluster in self.world.clusters.items():
            self.world.set_reachable(name, True)
            for node in NODES:
                cluster.heal() if reboots else cluster.reconnect(node)
        self.world.wait(pause)

    @rule(writes=st.integers(0, 8), downtime=st.sampled_from([0, 3, 60]), skew=DAEMON_SKEWS, pause=PAUSES)
    def the_daemon_crashes(self, writes, downtime, skew, pause):
        self.world.next_daemons_skew = skew
        self.world.crash_after(writes, downtime)
        self.world.wait(pause)

    @rule(seconds=st.sampled_from([15, 40, 100]), skew=DAEMON_SKEWS, pause=PAUSES)
    def the_daemon_freezes_and_another_leads(self, seconds, skew, pause):
        self.world.next_daemons_skew = skew
        self.world.freeze(seconds)
        self.world.wait(pause)

    @rule(mishaps=st.lists(st.sampled_from([None, *Mishap]), min_size=1, max_size=8), pause=PAUSES)
    def writes_go_astray(self, mishaps, pause):
        self.world.daemon.mishaps = list(mishaps)
        self.world.wait(pause)

    @rule(failover=st.sampled_from([{"lostAfterSeconds": 0}, {"lostAfterSeconds": 90}, {"fence": False}]), pause=PAUSES)
    def the_job_is_edited(self, failover, pause):
        if self.world.job:
            self.world.hub.patch("fournosjobs", NAME, {"spec": {"failover": failover}})
        self.world.wait(pause)

    @rule(pause=PAUSES)
    def the_job_is_preempted(self, pause):
        if (workload := self.world.hub.find("workloads", NAME)) and workload.get("status", {}).get("admission"):
            self.world.kueue.evict(NAME, "Preempted")
        self.world.wait(pause)

    @rule(pause=PAUSES)
    def the_job_is_suspended_and_resumed(self, pause):
        for suspend in (True, False):
            if self.world.job:
                self.world.hub.patch("fournosjobs", NAME, {"spec": {"suspend": suspend}})
            self.world.wait(pause)

    @rule(by_force=st.booleans(), spec=SPECS, pause=PAUSES)
    def the_job_is_deleted_and_made_again(self, by_force, spec, pause):
        world = self.world
        if world.job:
            world.remove_by_force() if by_force else world.hub.delete("fournosjobs", NAME)
        for _ in range(30):
            if not world.job:
                world.submit(spec)
                break
            world.wait(2)
        world.wait(pause)

    def teardown(self):
        if self.world:
            try:
                self.world.wait(150)
                self.check_that_the_fence_lets_go()
            finally:
                self.world.close()

    def check_that_the_fence_lets_go(self):
        world = self.world
        world.crash_after(None, 0)
        world.daemon.mishaps = []
        self.the_network_heals(reboots=True, pause=250)
        if world.job and not world.job.status.ended:
            assert any(each.role == Role.LAUNCHER for each in world.running), world.job.status.message
            world.hub.delete("fournosjobs", NAME)
            world.wait(150)
            assert not world.job
        assert not world.hub.find("workloads", NAME)


def test_no_program_starts_beside_a_fenced_one():
    run_state_machine_as_test(FencedJobOverTime, settings=settings(max_examples=30, stateful_step_count=10))


def test_with_a_shorter_wait_one_does(monkeypatch):
    stopped_by = fence.stopped_by
    monkeypatch.setattr(fence, "stopped_by", lambda s: (end := stopped_by(s)) and end - timedelta(seconds=GRACE))
    with pytest.raises(AssertionError, match="two copies run at once"):
        search = settings(max_examples=30, stateful_step_count=10, phases=[Phase.generate], report_multiple_bugs=False)
        run_state_machine_as_test(FencedJobOverTime, settings=search)


@pytest.fixture
def world():
    fleet = Fleet()
    yield fleet
    fleet.close()


def test_a_lease_is_renewed_three_times_and_never_through_a_write_to_the_hub(world):
    world.submit(fenced(workers=1))
    world.wait(5)
    on_hub, on_east = len(world.hub.changes), len(world.clusters["east"].api.changes)
    world.wait(300)
    assert len(world.hub.changes) == on_hub
    assert len(world.clusters["east"].api.changes) - on_east == 2 * 30
    assert len(world.running) == 2


def test_an_outage_of_the_hub_is_a_disruption(world):
    world.submit(fenced(Policy.NEVER))
    world.wait(5)
    world.hub.reachable = False
    world.wait(30 + GRACE)
    assert not world.running
    world.hub.reachable = True
    world.wait(15)
    status = world.job.status
    assert (status.past_attempts[0].cause, status.disruptions, len(world.running)) == ("LeaseExpired", 1, 1)


def test_a_short_outage_of_the_cluster_costs_nothing(world):
    world.submit(fenced(lease=90))
    world.wait(5)
    world.set_reachable("east", False)
    world.wait(20)
    assert world.job.status.attempt.fence.revoked
    world.set_reachable("east", True)
    world.wait(300)
    assert (world.job.status.attempt.number, len(world.running)) == (1, 1)


def test_pods_that_were_seen_to_stop_need_no_wait(world):
    world.submit(fenced(workers=2))
    world.wait(5)
    world.kueue.evict(NAME, "Preempted")
    world.wait(6)
    assert (world.job.status.attempt.number, len(world.running)) == (2, 3)


def test_a_suspension_waits_for_a_pod_that_was_not_seen_to_stop(world):
    world.submit(fenced(lease=90))
    world.wait(5)
    world.clusters["east"].force_deletion(world.running[0].pod)
    world.hub.patch("fournosjobs", NAME, {"spec": {"suspend": True}})
    world.wait(60)
    assert world.job.status.phase == "Stopping"
    world.hub.patch("fournosjobs", NAME, {"spec": {"suspend": False}})
    world.wait(90)
    assert (world.job.status.attempt.number, len(world.running)) == (2, 1)


@pytest.mark.parametrize("is_seen_to_stop", [True, False], ids=["seen to stop", "cut off meanwhile"])
def test_a_drain_moves_a_fenced_job_once_it_has_stopped(world, is_seen_to_stop):
    def cut_off(_, job):
        if not is_seen_to_stop and Job.of(job).status.attempt.cause == "Drained":
            world.set_reachable("east", False)

    world.submit(fenced())
    world.wait(5)
    world.hub.listeners["fournosjobs"].append(cut_off)
    drained = {"spec": {"cordoned": True, "drain": True}, "status": {"health": "Quarantined"}}
    world.hub.patch("fournosclusters", "east", drained)
    world.hub.patch("resourceflavors", "east", {"metadata": {"labels": {"fournos.dev/healthy": "false"}}})
    world.wait(GRACE + 10)
    assert world.job.status.cluster == ("west" if is_seen_to_stop else "east")
    world.wait(90)
    assert [program.cluster for program in world.running] == ["west"]


def test_pods_that_were_never_bound_need_no_wait(world):
    world.clusters["east"].obstruct("no room")
    world.submit(fenced(lease=300))
    world.wait(40)
    assert [program.cluster for program in world.running] == ["west"]


def test_a_pod_that_was_never_seen_is_not_created_again(world):
    east = world.clusters["east"]
    east.api.listeners["pods"].append(lambda old, _: old or len(east.programs) or world.crash_after(0, 10))
    world.submit(fenced())
    world.wait(5)
    east.force_deletion(world.running[0].pod)
    world.wait(90)
    assert (world.job.status.attempt.number, len(world.running)) == (2, 1)


def test_a_job_that_is_removed_by_force_holds_its_namesake_back(world):
    world.submit(fenced(lease=90))
    world.wait(5)
    world.set_reachable("east", False)
    world.remove_by_force()
    world.crash_after(0, 0)
    world.submit(fenced() | {"cluster": "west"})
    world.wait(100)
    assert "An earlier job of this name may still run" in world.job.status.message
    world.wait(30)
    assert [program.cluster for program in world.running] == ["west"]
