"""One copy at a time with no `fence` field, on the real job controller in a simulated fleet."""

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule, run_state_machine_as_test

from fournos.api import RELEASE_ANNOTATION, Attempt, Cause, Fence, FenceMode
from fournos.backends.native import creations
from fournos.core.decide import decide
from fournos.core.failover import fence, proof
from fournos.core.observation import Failure, State
from fournos.core.snapshot import Timeouts
from fournos.core.workload import Workload
from hearth.objects import dig
from tests.builders import gpus, job_spec, run, template
from tests.unit.failover import test_fence_over_time as fenced
from tests.unit.simulation.cluster import Outcome
from tests.unit.simulation.guarded_cluster import GuardedCluster
from tests.unit.snapshots import ago, cases, launched, launcher, site, snapshot

NAME = fenced.NAME
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


def job(guarded, workers=0, grace=30, **failover):
    pod = template(terminationGracePeriodSeconds=grace, shareProcessNamespace=guarded)
    failover = {"policy": "Always", "maxRedirects": 50} | failover
    return job_spec(cluster="east", hardware=gpus(6), failover=failover, run=run(pod, workers, pod, disruptionLimit=50))


class Machines(GuardedCluster):
    """A kubelet that is in touch also kills, within the grace period, a program whose pod has vanished."""

    def __init__(self, name, clock):
        super().__init__(name, clock)
        self.api.listeners["pods"].append(lambda *_: self._kill_orphans())

    def power_off(self, node):
        self.kill(node)
        for program in (each for each in self.running if each.node == node):
            program.outcome = Outcome.INTERRUPTED

    def taint(self, node, key):
        if self.api.find("nodes", node):
            self.api.patch("nodes", node, {"spec": {"taints": key and [{"key": key, "effect": "NoExecute"}]}})

    def heal(self, beyond_repair=()):
        for node in list(self._dead):
            self.power_off(node)
            self.taint(node, None)
        super().heal(beyond_repair)

    def reconnect(self, node):
        self.taint(node, None)
        super().reconnect(node)
        self._kill_orphans()

    def _kill_orphans(self):
        for program in self.running:
            if program.node not in self._dead and not self.api.find("pods", program.pod):
                self._clock.loop.call_later(30, lambda p=program: p.node in self._dead or self._kill_program(p))


class Fleet(fenced.Fleet):
    cluster_type = Machines

    def _check_start(self, pod):
        self.overlaps += [(each.pod, pod) for each in self.running if not pod.startswith(f"{NAME}-{each.attempt[:8]}")]

    @property
    def east(self):
        return self.clusters["east"]

    @property
    def number(self):
        """Of the attempt that runs."""
        return self.job.status.phase == "Running" and self.job.status.attempt.number


class JobOverTime(fenced.FencedJobOverTime):
    # Its owner could waive the promise by these.
    the_job_is_edited = the_job_is_deleted_and_made_again = None

    @initialize(guarded=st.booleans(), workers=st.integers(0, 2), skew=fenced.CLUSTER_SKEWS, pause=fenced.PAUSES)
    def submit(self, guarded, workers, skew, pause):
        self.world = Fleet(skew=skew)
        self.world.submit(job(guarded, workers, lostAfterSeconds=30))
        self.world.wait(pause)

    @rule(choice=fenced.ANY, pause=fenced.PAUSES)
    def a_machine_is_off_and_tainted(self, choice, pause):
        cluster, node, _ = self.somewhere(choice)
        cluster.power_off(node)
        cluster.taint(node, OUT_OF_SERVICE)
        self.world.wait(pause)


def test_no_program_starts_beside_another():
    run_state_machine_as_test(JobOverTime, settings=settings(max_examples=30, stateful_step_count=10))


def test_without_waiting_for_proof_one_does(monkeypatch):
    monkeypatch.setattr(proof, "nodes_in_doubt", lambda *_: {})
    search = settings(max_examples=30, stateful_step_count=10, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError, match="two copies run at once"):
        run_state_machine_as_test(JobOverTime, settings=search)


@pytest.fixture
def world():
    fleet = Fleet()
    yield fleet
    fleet.close()


def start(world, spec, /, **node):
    """Returns the node of its first pod."""
    for name in ("n1", "n2"):
        world.east.api.patch("nodes", name, node)
    world.submit(spec)
    world.wait(5)
    return world.running[0].node


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("how", [OUT_OF_SERVICE, "node.cloudprovider.kubernetes.io/shutdown", "deleted", "booted"])
def test_proof_ends_the_wait_within_seconds(world, guarded, how):
    described = {"spec": {"providerID": "aws:///i-1"}, "status": {"nodeInfo": {"bootID": "first"}}}
    node = start(world, job(guarded, workers=1), **described)
    world.east.power_off(node)
    world.wait(52)
    if how == "deleted":
        world.east.delete_node(node)
    elif how == "booted":
        world.east.api.patch("nodes", node, {"status": {"nodeInfo": {"bootID": "second"}}})
    else:
        world.east.taint(node, how)
    world.wait(10)
    assert (world.number, world.job.status.past_attempts[0].cause) == (2, "NodeLost")


@pytest.mark.parametrize(
    ("described", "silent_for"),
    cases(without_a_provider=({}, 60), while_it_is_ready=({"spec": {"providerID": "aws:///i-1"}}, 0)),
)
def test_a_nodes_deletion_alone_proves_nothing(world, described, silent_for):
    node = start(world, job(guarded=False), **described)
    world.east.kill(node)
    world.wait(silent_for)
    world.east.delete_node(node)
    world.wait(3600)
    assert world.job.status.awaits_proof == f"node {node} of cluster east"


def test_a_silent_node_costs_a_guarded_job_its_lease(world):
    world.east.kill(start(world, job(guarded=True)))
    world.wait(50 + 30 + 300)
    assert "the fence holds the job until" in world.job.status.message
    world.wait(50)
    assert world.number == 2


@pytest.mark.parametrize("way_out", ["the node returns", "the taint", "the owner's word"])
def test_a_job_without_a_guard_waits_without_quota(world, way_out):
    node = start(world, job(guarded=False, workers=1))
    queued = Workload.of(world.hub.get("workloads", NAME)).meta.uid
    world.east.kill(node)
    world.wait(200)
    world.crash_after(0, 5)
    world.wait(3600)
    status, workload = world.job.status, Workload.of(world.hub.get("workloads", NAME))
    assert (status.phase, workload.flavor, workload.meta.uid) == ("Pending", "", queued)
    assert all(words in status.message for words in (f"node {node} of cluster east", OUT_OF_SERVICE, "fournos release"))
    if way_out == "the node returns":
        world.east.reconnect(node)
    else:
        world.east.power_off(node)
    if way_out == "the taint":
        world.east.taint(node, OUT_OF_SERVICE)
    if way_out == "the owner's word":
        world.hub.patch("fournosjobs", NAME, {"metadata": {"annotations": {RELEASE_ANNOTATION: status.attempt.uid}}})
    world.wait(10)
    assert world.number == 2


@pytest.mark.parametrize("is_deleted", [True, False])
def test_stopping_and_deleting_wait_for_no_proof(world, is_deleted):
    world.east.kill(start(world, job(guarded=False)))
    world.wait(100)
    if is_deleted:
        world.hub.delete("fournosjobs", NAME)
    else:
        world.hub.patch("fournosjobs", NAME, {"spec": {"shutdown": "Stop"}})
    world.wait(5)
    assert (world.job and world.job.status.phase) == (None if is_deleted else "Stopped")
    assert not world.hub.find("workloads", NAME)


@pytest.mark.parametrize("guarded", [True, False])
def test_an_absent_pod_has_stopped_a_minute_after_its_grace_period(world, guarded):
    start(world, job(guarded))
    world.east.force_deletion(world.running[0].pod)
    world.wait(88)
    assert not world.number
    world.wait(18)
    assert world.number == 2


def test_a_job_without_a_guard_leaves_a_lost_cluster_only_at_its_owners_word(world):
    node = start(world, job(guarded=False))
    assert "fournos release" in fence.warning(world.job)
    world.set_reachable("east", False)
    world.wait(3600)
    status = world.job.status
    assert (status.cluster, status.awaits_proof, "fournos release" in status.message) == ("east", "cluster east", True)
    world.east.power_off(node)
    world.hub.patch("fournosjobs", NAME, {"metadata": {"annotations": {RELEASE_ANNOTATION: status.attempt.uid}}})
    world.wait(10)
    assert [each.cluster for each in world.running] == ["west"]


def test_with_the_fence_off_no_grace_period_is_waited_out_on_a_dead_node(world):
    world.east.power_off(start(world, job(guarded=True, workers=1, fence=False)))
    world.wait(50 + 37)
    assert world.number == 2


def test_outages_of_the_hub_are_free_up_to_three_quick_ones_in_a_row(world):
    start(world, job(guarded=True, lostAfterSeconds=30))
    spent = []
    for runs_for in (5, 5, 5, 5, 700, 5):
        world.wait(runs_for)
        world.hub.reachable = False
        world.wait(70)
        world.hub.reachable = True
        world.wait(20)
        spent.append(world.job.status.disruptions or 0)
    assert (spent, world.number) == ([0, 0, 0, 1, 1, 1], 7)


def until(world, holds):
    while not holds():
        world.wait(0.01)


def test_a_clouds_deletion_of_a_node_counts_although_no_daemon_saw_it(world):
    node = start(world, job(guarded=False), spec={"providerID": "aws:///i-1"})
    world.east.power_off(node)
    world.wait(100)
    world.crash_after(0, 15)
    world.east.delete_node(node)
    world.wait(30)
    assert world.number == 2


def test_a_suspended_job_collects_its_proof(world):
    node = start(world, job(guarded=False))
    world.hub.patch("fournosjobs", NAME, {"spec": {"suspend": True}})
    until(world, lambda: "deletionTimestamp" in world.east.api.list("pods")[0]["metadata"])
    world.crash_after(0, 10)
    world.wait(200)
    world.east.delete_node(node)
    world.hub.patch("fournosjobs", NAME, {"spec": {"suspend": False}})
    world.wait(10)
    assert world.number == 2


def test_a_node_that_looks_ready_after_an_outage_of_its_control_plane_proves_nothing(world):
    world.east.kill(start(world, job(guarded=False)))
    world.east.force_deletion(world.running[0].pod)
    world.wait(5)
    world.east._set_ready = lambda *_: None
    world.set_reachable("east", False)
    world.wait(200)
    world.set_reachable("east", True)
    world.wait(60)
    assert world.job.status.awaits_proof


def test_a_pod_whose_node_was_unknown_stays_in_doubt_once_it_is_seen(world):
    def blind_the_daemon(_, obj):
        if dig(obj, "status", "attempt", "ending") and not world.east.api.forbidden:
            world.east.api.forbidden.add("configmaps")
            world.crash_after(0, 1)

    world.submit(job(guarded=False))
    until(world, lambda: world.east.api.list("pods"))
    world.crash_after(0, 400)
    world.wait(5)
    world.east.kill(world.running[0].node)
    world.hub.listeners["fournosjobs"].append(blind_the_daemon)
    world.wait(420)
    assert "an unknown node" in world.job.status.awaits_proof
    world.hub.listeners["fournosjobs"].remove(blind_the_daemon)
    world.east.api.forbidden.clear()
    world.wait(200)
    assert "node n1" in world.job.status.awaits_proof


def test_a_new_daemon_creates_a_launcher_that_nobody_had_asked_for(world, monkeypatch):
    async def forgotten(*_):
        return None

    monkeypatch.setattr(creations, "_removed", forgotten)
    world.east.obstruct("failing pull")
    world.submit(job_spec(cluster="east", run=run(workers=1, launcherCreationPolicy="WaitForWorkersReady")))
    world.wait(8)
    world.crash_after(0, 2)
    world.wait(8)
    world.east.obstruct(None)
    world.wait(10)
    assert world.number == 1


ALLOWED = {"run": run(disruptionLimit=1)}


@pytest.mark.parametrize(
    ("case", "mode", "why"),
    cases(
        no_restarts=({}, "Proof", None),
        only_a_backoff_limit=({"run": run(backoffLimit=3)}, "Proof", None),
        a_limit_of_zero=({"run": run(disruptionLimit=0)}, "Proof", None),
        a_limit=(ALLOWED, "LeaseOrProof", None),
        always=({"failover": {"policy": "Always"}}, "LeaseOrProof", None),
        declined=(ALLOWED | {"failover": {"fence": False}}, "Off", None),
        insisted=({"failover": {"fence": True}}, "Strict", None),
        the_template=({"run": run(template(hostPID=True), disruptionLimit=1)}, "Proof", "hostPID"),
        the_clusters_patch=(ALLOWED | {"east": site("east", pod_patch={"hostPID": True})}, "Proof", "hostPID"),
        the_clock=(ALLOWED | {"east": site("east", cannot_fence="its clock is off")}, "Proof", "its clock"),
        a_policy=(ALLOWED | {"observed": {"prepared": True, "guard_refusal": "an SCC"}}, "Proof", "an SCC"),
        the_administrator=(ALLOWED | {"more": {"timeouts": Timeouts(default_guard=False)}}, "Proof", "DEFAULT_GUARD"),
    ),
)
def test_who_gets_a_guard(case, mode, why):
    s = launched(attempt={"launched_at": None}, **{"observed": {"prepared": True}} | case)
    stored = decide(s).status.attempt.fence
    assert stored.mode == mode
    assert why in stored.no_guard_reason if why else stored.no_guard_reason is None


def test_the_default_guard_implies_no_disruption_limit():
    assert snapshot(failover={"policy": "Always"}).traits.disruption_limit is None


def test_a_default_guard_that_cannot_start_is_left_out_and_costs_nothing():
    stuck = launcher(State.STARTING, failure=Failure(Cause.IMAGE_PULL, "ErrImagePull: busybox", of_guard=True))
    attempt = {"fence": Fence(300, 30, FenceMode.LEASE_OR_PROOF), "blocked_since": ago(40)}
    status = decide(launched(stuck, attempt=attempt, **ALLOWED)).status
    assert (status.attempt.ending, status.disruptions, status.avoided_clusters) == ("Restart", None, None)
    past = {"past_attempts": (status.attempt,)}
    again = launched(attempt={"launched_at": None}, status=past, observed={"prepared": True}, **ALLOWED)
    assert decide(again).status.attempt.fence.no_guard_reason == "ErrImagePull: busybox"


def test_an_attempt_of_an_earlier_release_keeps_its_fence():
    stored = Attempt.parse({"uid": "a", "fence": {"leaseSeconds": 60, "graceSeconds": 30, "requested": ["launcher"]}})
    assert stored.lease.mode is FenceMode.STRICT
    s = launched(launcher(), failover={"policy": "Always"})
    assert decide(s).status.attempt.fence is None
