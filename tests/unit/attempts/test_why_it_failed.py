"""Crashes, on the real job controller in a simulated fleet: their causes, and what follows."""

from dataclasses import replace

import pytest

from fournos.api import SWEEP_LABEL, Attempt, Cause, Fence, Job, JobSpec, JobStatus, PodHost
from fournos.core.attempts import failure_policy
from fournos.core.decide import decide
from fournos.core.diagnosis.log_ends import LogEnds, summarize
from fournos.core.observation import Failure, State
from fournos.core.scheduling import failed_nodes
from fournos.core.snapshot import Timeouts
from fournos.core.workload import Workload
from hearth.inventory.nodes import Node
from hearth.objects import Meta
from tests.builders import gpus, job_spec, run
from tests.unit.simulation.hub import NAMESPACE
from tests.unit.simulation.world import World
from tests.unit.snapshots import NOW, ago, cases, launched, launcher, worker

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"
ECHO = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.1]:1234"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
BUG = "KeyError: 'label'"


def crashed(logs, codes=(1, 1), verdicts=(), timeouts=None, status=None, **more):
    """A launcher on n0 and a worker on n1. `logs` has the last line of each, or None if it cannot be read."""
    gang = run(workers=1, **{"framework": "Torch"} | more)
    members = [
        make(State.FAILED if code else State.RUNNING, node=f"n{index}", exit_code=code, finished_at=code and NOW)
        for index, (make, code) in enumerate(zip((launcher, worker), codes, strict=True))
    ]
    nodes = {name: Node(name, verdict="GpuMemWatch" if name in verdicts else None) for name in ("n0", "n1")}
    s = launched(*members, run=gang, attempt={"started_at": ago(5)}, status=status, observed={"nodes": nodes})
    ends = {each.name: summarize([(NOW, line)], s.spec.run) for each, line in zip(members, logs, strict=True) if line}
    s = replace(s, observation=replace(s.observation, logs=LogEnds(NOW, ends)))
    return replace(s, timeouts=timeouts or s.timeouts)


def outcome(s):
    status = decide(s).status
    spent = "disruption" if status.disruptions else "retry" if status.restarts else None
    return status.attempt.cause, status.attempt.node, "Failed" if status.ended else spent


RESTART_42 = {"failureRules": [{"exitCodes": [42], "action": "Restart"}], "disruptionLimit": 3}
FAIL_ECC = {"failureRules": [{"logPattern": "ECC", "action": "Fail"}], "disruptionLimit": 3}
BOTH = {"failureRules": [{"exitCodes": [42], "logPattern": "^stale", "action": "Restart"}], "disruptionLimit": 3}
BY_DEFAULT = {"timeouts": Timeouts(default_disruption_limit=5)}


@pytest.mark.parametrize(
    ("s", "expected"),
    cases(
        an_error_outranks_an_echo=(crashed([ECHO, ECC], disruptionLimit=1), ("HardwareFailed", "n1", "disruption")),
        without_a_limit=(crashed([ECHO, ECC]), ("HardwareFailed", "n1", "Failed")),
        then_a_retry=(crashed([ECHO, ECC], disruptionLimit=0, backoffLimit=1), ("HardwareFailed", "n1", "retry")),
        the_administrators_limit=(crashed([ECHO, ECC], **BY_DEFAULT), ("HardwareFailed", "n1", "disruption")),
        is_not_for_a_doubt=(crashed([ECHO, ILLEGAL], **BY_DEFAULT), ("DeviceError", "n1", "Failed")),
        but_the_owners_is=(crashed([ECHO, ILLEGAL], disruptionLimit=1), ("DeviceError", "n1", "disruption")),
        a_bug=(crashed([ECHO, BUG], disruptionLimit=1), ("ProgramFailed", "n1", "Failed")),
        no_log_can_be_read=(crashed([None, None], disruptionLimit=1), ("ProgramFailed", "n0", "Failed")),
        mpirun_shows_no_node=(crashed([ECC, "."], (1, None), framework="OpenMPI"), ("HardwareFailed", None, "Failed")),
        nor_a_bug_anywhere=(
            crashed([BUG, "."], (1, None), ["n1"], framework="OpenMPI"),
            ("ProgramFailed", None, "Failed"),
        ),
        a_nodes_verdict=(crashed([ECHO, ILLEGAL], verdicts=["n1"]), ("HardwareFailed", "n1", "Failed")),
        is_not_for_a_peers_bug=(crashed([BUG, ECHO], verdicts=["n1"]), ("ProgramFailed", "n0", "Failed")),
        nor_for_lack_of_memory=(crashed([ECHO, OOM], verdicts=["n1"]), ("ProgramFailed", "n1", "Failed")),
        a_rule_restarts=(crashed([ECHO, BUG], (1, 42), **RESTART_42), ("ProgramFailed", "n1", "disruption")),
        only_for_the_first_fault=(crashed([ECHO, BUG], (42, 1), **RESTART_42), ("ProgramFailed", "n1", "Failed")),
        a_rule_outranks_a_signature=(crashed([ECHO, ECC], **FAIL_ECC), ("ProgramFailed", "n1", "Failed")),
        all_its_fields_match=(crashed([ECHO, "stale handle"], (1, 42), **BOTH), ("ProgramFailed", "n1", "disruption")),
        or_it_does_not=(crashed([ECHO, BUG], (1, 42), **BOTH), ("ProgramFailed", "n1", "Failed")),
    ),
)
def test_the_cause_and_what_it_spends(s, expected):
    assert outcome(s) == expected


def test_a_rule_about_exit_codes_waits_a_moment_for_the_first_fault_to_exit():
    decision = decide(crashed([ECHO, BUG], (1, None), **RESTART_42))
    assert (decision.status.attempt.ending, decision.requeue_at) == (None, ago(-5))


def test_without_a_log_the_pods_status_may_have_the_line():
    s = crashed([None, None], (None, 1))
    members = (s.observation.launcher, replace(s.observation.workers[0], detail=f"exit code 1\n{ECC}"))
    assert outcome(replace(s, observation=replace(s.observation, members=members)))[:2] == ("HardwareFailed", "n1")


def test_without_any_log_an_echo_in_a_pods_status_does_not_outrank_a_device_error():
    s = crashed([None, None], disruptionLimit=1)
    members = tuple(replace(pod, detail=line) for pod, line in zip(s.observation.members, (ILLEGAL, ECHO), strict=True))
    assert outcome(replace(s, observation=replace(s.observation, members=members)))[:2] == ("DeviceError", "n0")


def test_a_rule_does_not_see_a_line_that_the_program_has_long_outlived():
    gang = crashed([None, None], **FAIL_ECC).spec.run
    assert [bool(summarize([(ago(age), ECC)], gang, NOW).matches) for age in (120, 121)] == [True, False]


def test_progress_that_is_beyond_the_end_of_the_log_still_counts():
    s = crashed([ECHO, ILLEGAL], progressPattern="^saved", disruptionLimit=1)
    s = replace(s, observation=replace(s.observation, last_progress_at=ago(2)))
    assert decide(s).status.attempt.last_progress_at == ago(2)


def earlier(cause, lasted=60, node="n1"):
    return Attempt(cluster="east", cause=Cause(cause), node=node, started_at=ago(9000), ending_at=ago(9000 - lasted))


ELSEWHERE = earlier("DeviceError", node="n0")
FURTHER = replace(earlier("Preempted"), last_progress_at=ago(8950))


@pytest.mark.parametrize(
    ("past", "cause", "delay"),
    cases(
        the_first=([], "DeviceError", None),
        the_second=([earlier("Hung")], "DeviceError", 10),
        the_third_is_the_programs=([ELSEWHERE, earlier("DeviceError")], "ProgramFailed", 20),
        and_so_is_the_fourth=([ELSEWHERE] * 2 + [earlier("ProgramFailed")], "ProgramFailed", 40),
        a_preemption_changes_nothing=([ELSEWHERE, ELSEWHERE, earlier("Preempted")], "ProgramFailed", None),
        unless_it_had_got_further=([ELSEWHERE, ELSEWHERE, FURTHER], "DeviceError", None),
        a_hang_is_another_fault=([ELSEWHERE, earlier("Hung", node=None)], "DeviceError", 20),
        unless_all_were_on_one_node=([earlier("DeviceError")] * 2, "DeviceError", 20),
        or_it_ran_for_long=([ELSEWHERE, earlier("DeviceError", 601)], "DeviceError", None),
        a_hang_that_began_early=([replace(earlier("Hung", 5000), last_progress_at=ago(8990))], "DeviceError", 10),
        six_minutes_at_most=([earlier("ProgramFailed")] * 10, "DeviceError", 360),
    ),
)
def test_quick_failures_in_a_row(past, cause, delay):
    s = crashed([ECHO, ILLEGAL], status={"past_attempts": tuple(past)}, disruptionLimit=50, backoffLimit=50)
    attempt = failure_policy.apply(s, Failure(Cause.DEVICE_ERROR, ILLEGAL, "n1")).status.attempt
    assert (attempt.cause, attempt.restart_at) == (cause, delay and ago(-delay))


def other(*attempts, namespace="fournos", sweep=None):
    meta = Meta("other", namespace, repr(attempts), labels={SWEEP_LABEL: sweep} if sweep else {})
    return Job(meta, JobSpec.parse(job_spec()), JobStatus(past_attempts=attempts))


VICTIM = earlier("DeviceError", 5)
SOUND_LATER = replace(earlier("Succeeded", 70, None), fence=Fence(0, 0, hosts=(PodHost("n1"),)))
RUNNING = Attempt(cluster="east", started_at=ago(200))


@pytest.mark.parametrize(
    ("others", "cause"),
    cases(
        another_teams_job_failed_there=([other(VICTIM, namespace="speech")], "DeviceError"),
        or_found_broken_hardware=([other(earlier("HardwareFailed"), namespace="speech")], "DeviceError"),
        on_another_node=([other(earlier("DeviceError", node="n7"), namespace="speech")], "ProgramFailed"),
        of_another_cluster=([other(replace(VICTIM, cluster="west"), namespace="speech")], "ProgramFailed"),
        of_its_own_bug=([other(earlier("ProgramFailed"), namespace="speech")], "ProgramFailed"),
        a_job_has_since_ended_well_there=([other(VICTIM, namespace="speech"), other(SOUND_LATER)], "ProgramFailed"),
        its_owners_jobs_may_share_the_bug=([other(VICTIM)], "ProgramFailed"),
        but_not_one_that_had_run_for_long=([other(earlier("DeviceError", 3600))], "DeviceError"),
        nor_one_that_now_runs_elsewhere=([other(VICTIM, RUNNING)], "DeviceError"),
        nor_a_sweep_that_runs_elsewhere=([other(VICTIM, sweep="a"), other(RUNNING, sweep="a")], "DeviceError"),
        another_sweep_says_nothing=([other(VICTIM, sweep="a"), other(RUNNING, sweep="b")], "ProgramFailed"),
    ),
)
def test_a_node_that_fails_sound_jobs_is_no_evidence_of_a_bug(others, cause):
    s = crashed([ECHO, ILLEGAL], status={"past_attempts": (ELSEWHERE, ELSEWHERE)}, disruptionLimit=50)
    decision = failure_policy.apply(replace(s, other_jobs=others), Failure(Cause.DEVICE_ERROR, ILLEGAL, "n1"))
    assert decision.status.attempt.cause == cause


HUNG = replace(earlier("Hung", node=None), fence=Fence(0, 0, hosts=(PodHost("n0"), PodHost("n1"))))


@pytest.mark.parametrize(
    ("past", "doubted"),
    cases(
        one_hang=([HUNG], ()),
        two=([HUNG, HUNG], ("n0", "n1")),
        after_a_device_error=([earlier("DeviceError"), HUNG], ("n0", "n1")),
        not_after_a_lost_node=([earlier("NodeLost"), HUNG], ()),
        a_rejected_pod_changes_nothing=([HUNG, HUNG, earlier("NodeRejected")], ("n0", "n1")),
        the_second_ran_for_long=([HUNG, replace(HUNG, ending_at=ago(0))], ()),
        it_names_a_node=([HUNG, replace(HUNG, cause=Cause.DEVICE_ERROR, node="n1")], ()),
        on_another_cluster=([HUNG, replace(HUNG, cluster="west")], ()),
    ),
)
def test_when_all_of_an_attempts_nodes_are_in_doubt(past, doubted):
    assert failed_nodes.in_doubt(JobStatus(past_attempts=tuple(past), attempt=Attempt()), "east", NOW) == doubted


class Fleet(World):
    @property
    def status(self) -> JobStatus:
        return Job.of(self.hub.get("fournosjobs", "train")).status

    @property
    def running(self):
        return [each for each in self.programs if not each.outcome]

    def submit(self, **spec):
        self.hub.create(
            "fournosjobs", {"metadata": {"name": "train", "namespace": NAMESPACE}, "spec": job_spec(**spec)}
        )
        self.wait(5)

    def crash(self, program, *lines):
        self.clusters[program.cluster].print(program, *lines)
        self.clusters[program.cluster].exit(program, 1)


@pytest.fixture
def world():
    fleet = Fleet(0.005)
    hardware = {"gpus": [{"shortName": "h100", "count": 16, "peak": 16, "nodeCount": 2, "perNode": 8}]}
    for name in fleet.clusters:
        fleet.hub.patch("fournosclusters", name, {"status": {"hardware": hardware}})
    yield fleet
    fleet.close()


def test_a_gang_restarts_off_the_node_of_the_rank_that_failed_first(world):
    world.submit(cluster="east", hardware=gpus(4), run=run(workers=1, framework="Torch", disruptionLimit=10))
    rank, peer = sorted(world.running, key=lambda each: each.role != "worker")
    world.clusters["east"].print(rank, "\x00\xff binary", ECC, *["frame #1: c10::Error"] * 600)
    world.crash(peer, ECHO)
    world.wait(8)
    [first] = world.status.past_attempts
    assert (first.cause, first.node, first.pod, first.evidence) == ("HardwareFailed", rank.node, rank.pod, ECC)
    assert first.reason == f"The worker {rank.pod} failed: {ECC}"
    assert [each.node for each in world.running] == [peer.node] * 2


def test_a_peer_whose_last_words_were_missed_does_not_come_first_in_the_same_second():
    s = crashed([".", "."], disruptionLimit=1)
    ends = {
        "launcher": summarize([(ago(-0.6), ILLEGAL)], s.spec.run),
        "worker": replace(s.observation.logs.by_pod["worker"], was_running=True),
    }
    s = replace(s, observation=replace(s.observation, logs=LogEnds(NOW, ends)))
    assert outcome(s) == ("DeviceError", "n0", "disruption")


def test_a_log_that_never_comes_delays_the_verdict_by_seconds(world):
    world.submit(cluster="east", hardware=gpus(4), run=run(workers=1))
    one, other = world.running
    world.clusters["east"].api.log_delays[other.pod] = 3600
    world.crash(one, ECC)
    world.wait(4)
    assert (world.status.phase, world.status.attempt.cause) == ("Failed", "HardwareFailed")


@pytest.mark.parametrize(("policy", "third"), [("Always", "west"), ("Pending", "east")])
def test_a_job_tries_every_node_and_then_another_cluster_if_it_may(world, policy, third):
    world.submit(cluster="east", failover={"policy": policy}, run=run(backoffLimit=4))
    for _ in range(2):
        world.crash(world.running[0])
        world.wait(20)
    assert [each.cluster for each in world.programs] == ["east", "east", third]
    assert {each.node for each in world.programs[:2]} == {"n1", "n2"}


TIMED_OUT = "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE)"


def hang_twice(world):
    """Returns the attempts' clusters and nodes."""
    for seconds in (700, 0):
        world.wait(seconds)
        for program in world.running:
            world.clusters[program.cluster].print(program, "step 1")
            world.crash(program, TIMED_OUT)
        world.wait(20)
    assert [each.cause for each in world.status.past_attempts or ()][:1] == ["Hung"]
    return list({each.attempt: (each.cluster, each.node) for each in world.programs}.values())


def test_a_hang_that_comes_back_at_once_is_tried_on_other_nodes(world):
    world.submit(cluster="east", run=run(disruptionLimit=10))
    first, second, third = hang_twice(world)
    assert first == second != third


@pytest.mark.parametrize(("policy", "third"), [("Always", "west"), ("Pending", "east")])
def test_a_gang_that_hangs_again_on_all_of_a_clusters_nodes_moves_if_it_may(world, policy, third):
    gang = run(workers=1, framework="Torch", disruptionLimit=10)
    world.submit(cluster="east", hardware=gpus(16), failover={"policy": policy}, run=gang)
    assert [cluster for cluster, _ in hang_twice(world)] == ["east", "east", third]


def test_a_crash_loop_slows_down_and_holds_no_quota_through_a_long_wait(world):
    world.submit(cluster="east", run=run(backoffLimit=1_000_000))
    held = {}
    for _ in range(600):
        for program in world.running:
            world.crash(program)
        world.wait(1)
        attempt = world.status.attempt
        if attempt.restart_at and "restarts at" in world.status.message:
            delay = (attempt.restart_at - attempt.ending_at).total_seconds()
            held.setdefault(delay, []).append(bool(Workload.of(world.hub.get("workloads", "train")).flavor))
    middles = {delay: seen[len(seen) // 2] for delay, seen in held.items()}
    assert middles == {10: True, 20: True, 40: True, 80: False, 160: False, 320: False}


def test_a_suspension_does_not_erase_a_crash(world):
    world.submit(cluster="east", hardware=gpus(4), run=run(workers=1))
    rank, peer = sorted(world.running, key=lambda each: each.role != "worker")
    world.clusters["east"].api.log_delays[peer.pod] = 3600
    world.crash(rank, BUG)
    world.hub.patch("fournosjobs", "train", {"spec": {"suspend": True}})
    world.wait(10)
    assert world.status.phase == "Failed"


@pytest.mark.parametrize(("is_suspended", "phase"), [(True, "Running"), (False, "Failed")])
def test_the_deadline_counts_the_delay_but_no_suspension(world, is_suspended, phase):
    world.submit(cluster="east", run=run(backoffLimit=9, activeDeadlineSeconds=35))
    for _ in range(2):
        world.crash(world.running[0])
        world.wait(5)
    if is_suspended:
        for suspend, seconds in ((True, 400), (False, 5)):
            world.hub.patch("fournosjobs", "train", {"spec": {"suspend": suspend}})
            world.wait(seconds)
    else:
        world.wait(10)
        world.crash(world.running[0])
        world.wait(2)
    assert world.status.phase == phase
