"""Edits of a job that has been accepted, limits on its pods, and policies that raise."""

from dataclasses import replace

import pytest

from fournos.api import JobSpec, JobStatus, Phase
from fournos.convert import to_jobs
from fournos.core.decide import decide
from fournos.core.fleet import build_fleet
from fournos.core.queueing import exclusions, validation
from fournos.core.workload import Priority
from hearth.kueue import MAX_GRACE_ANNOTATION, LocalQueue, Queue
from hearth.objects import timestamp
from hearth.teams import Team
from tests.builders import gpus, run, template
from tests.unit.snapshots import NOW, RULES, ago, cases, kinds, launched, launcher, reserved, snapshot

WAITING = JobStatus(Phase.PENDING, observed_generation=1).with_condition("WorkloadAdmitted", False, "Pending", "", NOW)
BAD_EDITS = cases(
    ttl=({"ttl": "1 week"}, "invalid ttl"),
    priority=({"priority": "hihg"}, "'hihg' not found"),
    pin=({"cluster": "wset"}, "'wset' not found"),
    gpu_type=({"hardware": gpus(8, "h1000")}, "'h1000' not available"),
    clusters=({"clusters": ["west"]}, "not among clusters"),
    max_running=({"maxRunning": 2}, "bounds a sweep"),
    secret_refs=({"secretRefs": ["a"]}, "secretRefs"),
    env=({"env": {"A": "x" * 600_000}}, "KiB"),
    start_time=({"scheduledStartTime": timestamp(ago(-60)), "ttl": "soon"}, "invalid ttl"),
    lock_until=({"lockUntil": timestamp(ago(60))}, "cannot be combined"),
    grace=({"run": run(template(terminationGracePeriodSeconds=86400))}, "from 0 to 3600"),
)


def edited(s, **spec):
    """The same job and Workload after an edit. Without fields, after one that restores the first spec."""
    meta = replace(s.job.meta, generation=s.job.meta.generation + 1)
    return replace(s, job=replace(s.job, meta=meta, spec=snapshot(**spec).spec))


@pytest.mark.parametrize(("edit", "says"), BAD_EDITS)
def test_a_waiting_job_keeps_its_workload_until_a_bad_edit_is_corrected(edit, says):
    s = edited(snapshot(status=WAITING, workload={}), **edit)
    held = decide(s)
    assert (held.status.phase, kinds(held)) == (Phase.PENDING, ["PauseWorkload"])
    assert says in held.status.message

    s = replace(s.with_status(held.status), workload=replace(s.workload, active=False, paused=True))
    assert (decide(s).status, kinds(decide(s)), exclusions.as_pending_job(s)) == (held.status, [], None)

    corrected = decide(edited(s))
    assert kinds(corrected) == ["ReshapeWorkload"]
    assert corrected.status.message.startswith("Waiting for exclusive access")


@pytest.mark.parametrize(("edit", "says"), BAD_EDITS)
def test_the_same_mistakes_fail_a_new_job(edit, says):
    status = decide(snapshot(**edit)).status
    assert (status.phase, says in status.message) == (Phase.FAILED, True)


def test_a_job_that_is_edited_beyond_its_teams_rights_gives_its_quota_back_and_waits():
    s = snapshot(status=WAITING, workload=reserved(active=False, paused=True), cluster=None)
    s = replace(s, fleet=replace(s.fleet, queue=replace(RULES, team=Team("vision", "vision"))))
    decision = decide(edited(s, priority="high", cluster=None))
    assert (decision.status.phase, kinds(decision)) == (Phase.PENDING, ["ReleaseReservation"])


def test_a_held_lock_outlasts_a_bad_edit():
    s = snapshot(lockOnly=True, status=JobStatus(Phase.ADMITTED, "east", observed_generation=1), workload=reserved())
    assert decide(edited(s, lockOnly=True, ttl="1 week")).status.phase is Phase.ADMITTED


def test_a_priority_that_is_edited_just_as_kueue_admits_the_job_is_applied_first():
    s = snapshot(status=WAITING, workload=reserved(priority=Priority()))
    assert kinds(decide(edited(s, priority="high"))) == ["PauseWorkload"]


@pytest.mark.parametrize(
    ("pod", "says"),
    cases(
        an_hour=({"terminationGracePeriodSeconds": 3600}, None),
        no_claims=({"resourceClaims": []}, None),
        longer=({"terminationGracePeriodSeconds": 3601}, "from 0 to 3600"),
        huge=({"terminationGracePeriodSeconds": 999_999_999_999}, "from 0 to 3600"),
        text=({"terminationGracePeriodSeconds": "86400"}, "whole number"),
        deadline=({"activeDeadlineSeconds": 999_999_999_999}, "activeDeadlineSeconds"),
        claim=({"resourceClaims": [{"name": "card", "resourceClaimTemplateName": "one-card"}]}, "no quota would count"),
    ),
)
@pytest.mark.parametrize("place", ["launcher", "worker", "override", "bare override"])
def test_what_a_pod_may_not_ask_for(place, pod, says):
    runs = {
        "launcher": run(template(**pod)),
        "worker": run(workers=1, worker=template(**pod)),
        "override": run(overrides={"west": {"spec": pod}}),
        "bare override": run(overrides={"west": pod}),
    }
    status = decide(snapshot(run=runs[place])).status
    assert (status.phase is Phase.FAILED, (says or "") in status.message) == (bool(says), True)


@pytest.mark.parametrize(("noted", "limit"), [("86400", 86400), ("a day", 3600)])
def test_the_administrators_longest_grace_period_holds_for_every_team(noted, limit):
    def stored(name, spec, **annotations):
        meta = {"name": name, "uid": name, "resourceVersion": "1", "creationTimestamp": timestamp(NOW)}
        return {"metadata": meta | {"annotations": annotations}, "spec": spec}

    queues = {
        "main": Queue.of(stored("main", {"cohortName": "main"}, **{MAX_GRACE_ANNOTATION: noted})),
        "vision": Queue.of(stored("vision", {"cohortName": "main"})),
    }
    local = LocalQueue.of(stored("local", {"clusterQueue": "vision"}))
    nothing = {"flavors": {}, "clusters": {}, "priorities": {}, "cohorts": {}, "team": RULES.team}
    fleet = build_fleet(queue_name="local", local_queue=local, queues=queues, gpu_prefix="gpu-", **nothing)
    assert fleet.queue.max_grace_seconds == limit


def test_a_waiting_job_whose_grace_period_is_past_a_new_limit_is_held():
    decision = decide(snapshot(status=WAITING, workload={}, run=run(template(terminationGracePeriodSeconds=7200))))
    assert (decision.status.phase, kinds(decision)) == (Phase.PENDING, ["PauseWorkload"])


def test_a_running_job_goes_on_after_a_bad_edit_and_waits_before_its_next_attempt():
    s = edited(launched(launcher(), status={"observed_generation": 1}), ttl="1 week")
    decision = decide(s)
    assert (decision.status.phase, decision.status.condition("SpecValid").status) == (Phase.RUNNING, "False")
    s = s.with_status(decision.status)
    assert decide(s).events == ()
    assert decide(edited(s)).status.condition("SpecValid") is None

    for _ in range(2):
        s = s.with_status(replace(s.status, attempt=replace(s.attempt, finished_at=NOW)))
        s = s.with_status(decide(s).status)
        assert (s.status.phase, "invalid ttl" in s.status.message) == (Phase.PENDING, True)


def test_a_converted_job_with_a_resource_claim_is_refused_too():
    pod = template(restartPolicy="Never", resourceClaims=[{"name": "card", "resourceClaimTemplateName": "one-card"}])
    document = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "claimed"}, "spec": {"template": pod}}
    [job] = to_jobs(document).jobs
    assert "resourceClaims" in validation.mistakes(JobSpec.parse(job["spec"])).message
