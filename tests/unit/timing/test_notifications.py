from dataclasses import replace
from datetime import timedelta

import pytest

from fournos.api import STALLED, Attempt, Cause, JobStatus, NextAction, Phase
from fournos.core import notifications
from fournos.core.timing import ttl
from hearth.objects import Key
from tests.unit.snapshots import NOW, ago, cases, kinds, snapshot

EVERYTHING = ["End", "Restart", "Stalled"]
OUTPUT = "token=hunter2"
LIVE = Attempt(uid="2", number=2, cluster="west", workload_uid="w", launched_at=ago(50))


def past(ending, cause, **more):
    fields = {"uid": "1", "number": 1, "ending": ending, "cause": cause, "ending_at": ago(60), "launched_at": ago(90)}
    return JobStatus(phase=Phase.PENDING, message=OUTPUT, past_attempts=(replace(LIVE, **fields | more),))


def ended(phase, at=NOW):
    return JobStatus(phase=phase, message=OUTPUT, completion_time=at)


def job(status, name="train", notify=EVERYTHING, **fields):
    found = snapshot(status=status, notify=notify).job
    return replace(found, meta=replace(found.meta, name=name), **fields)


def marked(each, notification):
    return replace(each, status=replace(each.status, notified=notification.marks[each.meta.key]))


CRASHED = past(NextAction.RESTART, Cause.HARDWARE_FAILED, node="gpu-7")
SILENT = JobStatus(phase=Phase.RUNNING, attempt=LIVE).with_condition(STALLED, True, "NoProgress", OUTPUT, NOW)


@pytest.mark.parametrize(
    ("status", "titles"),
    cases(
        running=(JobStatus(phase=Phase.RUNNING, attempt=LIVE), []),
        succeeded=(ended(Phase.SUCCEEDED), ["Job train succeeded"]),
        failed=(ended(Phase.FAILED), ["Job train failed"]),
        stopped=(ended(Phase.STOPPED), ["Job train stopped"]),
        restored_from_a_backup=(ended(Phase.SUCCEEDED, ago(86400)), []),
        crashed=(CRASHED, ["Job train restarts"]),
        moved_before_its_launch=(past(NextAction.REQUEUE, Cause.PREEMPTED, launched_at=None), []),
        suspended=(past(NextAction.REQUEUE, Cause.SUSPENDED), []),
        stalled=(SILENT, ["Job train has stalled"]),
    ),
)
def test_a_job_says_each_thing_once_if_asked_and_quotes_no_output(status, titles):
    found = notifications.of_job(job(status))
    assert [each.title for each in found] == titles
    assert not notifications.of_job(job(status, notify=[]))
    for each in found:
        assert OUTPUT not in each.body
        assert not notifications.of_job(marked(job(status), each))


def test_a_restart_names_the_cause_and_the_node():
    [found] = notifications.of_job(job(CRASHED))
    assert found.body.startswith("Attempt 1 on cluster west ended: HardwareFailed, on node gpu-7.")


def test_a_job_that_ends_again_is_news_again():
    first = job(ended(Phase.FAILED, ago(5)))
    told = marked(first, *notifications.of_job(first))
    assert notifications.of_job(replace(told, status=replace(told.status, completion_time=NOW)))


@pytest.mark.parametrize(
    ("statuses", "titles"),
    cases(
        one_still_runs=([ended(Phase.FAILED), JobStatus(phase=Phase.RUNNING)], []),
        all_ended=([ended(Phase.FAILED), ended(Phase.SUCCEEDED)], ["Sweep lr has ended: 1 failed, 1 succeeded"]),
        two_restart=([CRASHED, CRASHED, JobStatus()], ["Sweep lr: 2 of 3 jobs restarted"]),
        the_end_covers_a_restart=(
            [replace(CRASHED, phase=Phase.SUCCEEDED, completion_time=NOW)],
            ["Sweep lr has ended: 1 succeeded"],
        ),
    ),
)
def test_a_sweep_speaks_for_its_jobs(statuses, titles):
    jobs = [job(status, f"lr-{number}") for number, status in enumerate(statuses)]
    assert [each.title for each in notifications.of_sweep(Key("fournos", "lr"), jobs)] == titles


@pytest.mark.parametrize(("size", "wait"), [("1", 0), ("2", 60), (None, 60)])
def test_a_sweep_is_not_over_while_its_jobs_may_still_arrive(size, wait):
    only = job(ended(Phase.FAILED), sweep_size=size)
    assert notifications.whole_at([only]) == only.meta.created + timedelta(seconds=wait)


def test_a_job_outlives_its_ttl_until_its_end_is_in_the_outbox():
    s = snapshot(status=ended(Phase.SUCCEEDED), notify=["End"], ttlSecondsAfterFinished=0)
    assert kinds(ttl.delete_when_due(s)) == []
    assert kinds(ttl.delete_when_due(replace(s, job=marked(s.job, *notifications.of_job(s.job))))) == ["DeleteJob"]
