"""Running an ended job again: in tables, and under the real job controller in a simulated fleet."""

from contextlib import closing
from dataclasses import replace

import pytest

from fournos.api import RELEASE_ANNOTATION, AdmittedGpus, Attempt, Cause, JobStatus, NextAction, Phase, Retry
from fournos.core.accounting.ledger import Ledger, charges
from fournos.core.accounting.losses import losses
from fournos.core.decide import decide
from fournos.core.scheduling import failed_nodes
from fournos.sdk.failure import CommandError
from fournos.sdk.phases import is_in, parse_phases
from fournos.views.timeline import timeline
from tests.builders import gpus, job_spec, run, template
from tests.unit.failover.test_default_fence import NAME, OUT_OF_SERVICE, Fleet
from tests.unit.snapshots import NOW, ago, cases, kinds, snapshot

JOBS = "fournosjobs"
CRASHED = Attempt(
    uid="first",
    cluster="east",
    launched_at=ago(100),
    started_at=ago(90),
    ending=NextAction.FINISH,
    cause=Cause.PROGRAM_FAILED,
    node="n1",
    finished_at=ago(50),
)
FAILED = JobStatus(phase=Phase.FAILED, message="It crashed", completion_time=ago(50), attempt=CRASHED)


@pytest.mark.parametrize(
    ("s", "phase", "effects"),
    cases(
        asked=(snapshot(status=FAILED, retry=1), Phase.PENDING, []),
        not_asked=(snapshot(status=FAILED), Phase.FAILED, []),
        answered=(snapshot(status=replace(FAILED, observed_retry=1), retry=1), Phase.FAILED, []),
        lowered=(snapshot(status=replace(FAILED, observed_retry=2), retry=1), Phase.FAILED, []),
        before_its_ttl=(snapshot(status=FAILED, retry=1, ttl="1s"), Phase.PENDING, []),
        being_deleted=(snapshot(status=FAILED, retry=1, deleting=True), Phase.FAILED, []),
        the_old_workload_goes_first=(snapshot(status=FAILED, retry=1, workload={}), Phase.FAILED, ["DeleteWorkload"]),
    ),
)
def test_when_a_retry_begins(s, phase, effects):
    decision = decide(s)
    assert (decision.status.phase, kinds(decision)) == (phase, effects)


def test_a_retry_keeps_the_history_and_starts_the_limits_afresh():
    spent = {"restarts": 2, "disruptions": 3, "redirect_count": 3, "redirected_from": "east", "first_ran_on": "east"}
    old = replace(FAILED, start_time=ago(100), sweep_turn=True, notified={"End": "x"}, **spent)
    new = decide(snapshot(status=old, retry=1)).status
    assert new.retries == (Retry(NOW, 1, Phase.FAILED, "It crashed", ago(50)),)
    assert (new.attempt.uid, new.notified, new.redirect_count, new.redirects_undone) == ("first", {"End": "x"}, 3, 3)
    afresh = (new.completion_time, new.start_time, new.restarts, new.disruptions, new.redirected_from, new.sweep_turn)
    assert not any(afresh)
    assert (new.ran_on, new.queued_at, new.observed_retry) == (None, NOW, 1)


@pytest.mark.parametrize(("cause", "avoided"), [(Cause.PROGRAM_FAILED, ()), (Cause.HARDWARE_FAILED, ("n1",))])
def test_only_a_bad_gpu_is_still_avoided(cause, avoided):
    status = decide(snapshot(status=replace(FAILED, attempt=replace(CRASHED, cause=cause)), retry=1)).status
    assert failed_nodes.on(status, "east") == avoided


def test_the_wait_after_a_retry_is_no_loss_of_the_earlier_fault():
    lost, later = replace(CRASHED, cause=Cause.NODE_LOST), Attempt("second", 2, launched_at=ago(5), started_at=ago(1))
    status = JobStatus(past_attempts=(lost,), attempt=later, retries=(Retry(ago(20), 1, Phase.FAILED),))
    assert [(each.start, each.end) for each in losses(status)] == [(ago(90), ago(50))]


def test_an_attempt_without_gpus_is_not_charged_for_those_of_its_replacement():
    later = Attempt("second", 2, launched_at=ago(5), gpus=AdmittedGpus("h100", 8))
    job = snapshot(status=JobStatus(past_attempts=(CRASHED,), attempt=later), retry=1).job
    assert [each.attempt_uid for each in charges(job)] == ["second"]


@pytest.mark.parametrize(
    ("job", "names", "matches"),
    cases(
        any_case=(snapshot(status=FAILED).job, ["stopped", " FAILED"], True),
        another=(snapshot(status=FAILED).job, ["Running"], False),
        retried_is_not_failed=(snapshot(status=FAILED, retry=1).job, ["Failed"], False),
        retried_is_pending=(snapshot(status=FAILED, retry=1).job, ["Pending"], True),
        new=(snapshot().job, ["Pending"], True),
        stalled=(snapshot(status=JobStatus().with_condition("Stalled", True, "", "", NOW)).job, ["stalled"], True),
    ),
)
def test_phases(job, names, matches):
    assert is_in(job, parse_phases(names)) is matches


def test_an_unknown_phase_names_the_choices():
    with pytest.raises(CommandError, match=r"'done' is not a phase.*Succeeded"):
        parse_phases(["done"])


@pytest.fixture
def world():
    with closing(Fleet()) as world:
        yield world


def submit(world, **spec):
    world.submit(job_spec(cluster="east", hardware=gpus(6), **spec))
    world.wait(5)


def retry(world, seconds=5, **spec):
    world.hub.patch(JOBS, NAME, {"spec": {"retry": world.job.spec.retry + 1, "shutdown": None} | spec})
    world.wait(seconds)


def exit_with(world, code, seconds=8):
    [program] = world.running
    world.clusters[program.cluster].exit(program, code)
    world.wait(seconds)


def restore(world):
    exported = world.hub.get(JOBS, NAME)
    world.hub.delete(JOBS, NAME)
    world.wait(5)
    world.hub.create(JOBS, {"metadata": exported["metadata"], "spec": exported["spec"]})
    world.wait(5)


def test_attempts_go_on_counting_while_limits_deadline_and_ttl_start_afresh(world):
    submit(world, run=run(backoffLimit=1, activeDeadlineSeconds=100), ttl="200s")
    exit_with(world, 1)
    exit_with(world, 1, seconds=150)
    retry(world, 60)
    assert world.number == 3
    exit_with(world, 1)
    assert world.number == 4  # At once: the crashes before the retry are not in a row with this one.
    exit_with(world, 1, seconds=150)
    job = world.job
    assert job.status.message.startswith("Gave up after 2 attempts")
    told = [what.partition(":")[0] for _, what in timeline(job) if "Attempt" not in what or "launched" in what]
    launches = [f"Attempt {number} launched" for number in (1, 2, 3, 4)]
    assert told == ["Submitted", *launches[:2], "Failed", "Retried", *launches[2:], "Failed"]

    ledger = Ledger.of(world.hub.get("configmaps", "fournos-usage"))
    held = sum((each.finished_at - each.launched_at).total_seconds() for each in job.status.attempts)
    assert sum(each.seconds for each in ledger.rows.values()) == 6 * held
    world.wait(60)
    assert world.job is None


@pytest.mark.parametrize("writes", range(1, 9))
def test_a_retry_runs_once_wherever_the_daemon_crashes(world, writes):
    submit(world)
    world.hub.patch(JOBS, NAME, {"spec": {"shutdown": "Stop"}})
    world.wait(60)
    world.crash_after(writes, downtime=1)
    retry(world, 20)
    exit_with(world, 0, seconds=60)
    assert (world.job.status.phase, world.job.has_ended, len(world.programs)) == (Phase.SUCCEEDED, True, 2)


def test_a_number_that_a_job_gets_before_its_end_asks_for_nothing(world):
    submit(world, retry=3)
    retry(world)
    exit_with(world, 0, seconds=60)
    assert (world.job.has_ended, len(world.programs)) == (True, 1)


def test_a_restore_does_not_repeat_a_retry(world):
    submit(world)
    exit_with(world, 1)
    retry(world)
    exit_with(world, 0)
    restore(world)
    assert (world.job.status.phase, world.job.has_ended, len(world.programs)) == (Phase.SUCCEEDED, True, 2)
    retry(world)
    assert world.number == 3


def test_a_job_that_is_still_wrong_fails_again_and_a_corrected_one_runs(world):
    submit(world, priority="none")
    retry(world)
    assert (world.job.has_ended, len(world.job.status.retries)) == (True, 1)
    assert "'none' not found" in world.job.status.message
    retry(world, priority=None)
    assert world.number == 1


def test_a_gang_that_ended_in_order_is_retried_without_a_wait(world):
    submit(world, run=run(workers=2))
    world.east.exit(next(each for each in world.running if "launcher" in each.pod), 0)
    world.wait(1)
    retry(world, 40)
    assert world.number == 2


@pytest.mark.parametrize(("restored", "ends_by"), [(False, "taint"), (False, "release"), (True, "taint")])
def test_a_retry_waits_while_the_last_program_may_run_on_a_silent_node(world, restored, ends_by):
    submit(world)
    node = world.running[0].node
    world.east.kill(node)
    world.wait(400)
    assert (world.job.status.phase, world.job.status.awaits_proof, len(world.running)) == (Phase.FAILED, None, 1)
    if restored:
        restore(world)
    retry(world, 400)
    assert f"may still run on node {node}" in world.job.status.message
    world.east.power_off(node)
    if ends_by == "taint":
        world.east.taint(node, OUT_OF_SERVICE)
    else:
        world.hub.patch(JOBS, NAME, {"metadata": {"annotations": {RELEASE_ANNOTATION: world.job.status.attempt.uid}}})
    world.wait(10)
    assert world.number == 2


def as_0_1_stored_it(world):
    world.hub.patch(JOBS, NAME, {"status": {"attempt": {"fence": None}}})
    assert world.job.status.attempt.fence is None


def test_a_job_that_ended_under_0_1_waits_for_a_silent_node_too(world):
    submit(world)
    node = world.running[0].node
    world.east.kill(node)
    world.wait(400)
    as_0_1_stored_it(world)
    retry(world, 400)
    assert f"may still run on node {node}" in world.job.status.message
    world.east.power_off(node)
    world.east.taint(node, OUT_OF_SERVICE)
    world.wait(10)
    assert world.number == 2


def test_one_that_ended_in_order_under_0_1_does_not_wait(world):
    submit(world)
    world.hub.patch(JOBS, NAME, {"spec": {"shutdown": "Stop"}})
    world.wait(40)
    as_0_1_stored_it(world)
    retry(world)
    assert world.number == 2


def test_a_spec_that_is_replaced_behind_the_fence_is_still_checked(world):
    submit(world)
    node = world.running[0].node
    world.east.kill(node)
    world.wait(400)
    retry(world, run=run(template(resourceClaims=[{"name": "gpu"}])))
    world.east.power_off(node)
    world.east.taint(node, OUT_OF_SERVICE)
    world.wait(10)
    assert "resourceClaims" in world.job.status.message
    assert not world.running


def test_a_retry_waits_until_the_fence_of_a_guarded_attempt_has_run_out(world):
    submit(world, failover={"fence": True, "lostAfterSeconds": 300}, run=run(disruptionLimit=0))
    world.east.kill(world.running[0].node)
    world.wait(360)
    retry(world)
    assert (world.job.awaits_retry, len(world.programs)) == (True, 1)
    assert "once its last attempt has stopped" in world.job.shown_status.message
    world.wait(100)
    assert world.number == 2
