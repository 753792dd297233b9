"""Jobs that start later or repeatedly, locks that end, and ended jobs that are deleted. NOW is a Tuesday's midnight."""

import re
from dataclasses import replace
from datetime import timedelta

import pytest

from fournos.api import JOBS, RECURRING_PARENT_LABEL, Job, JobSpec, JobStatus, Phase, crds, cron
from fournos.core.accounting.usage import JobCounts
from fournos.core.decide import decide
from fournos.core.queueing import validation
from fournos.core.timing import recurring
from hearth.objects import DNS_LABEL, timestamp
from hearth.teams import Team
from tests.builders import gpus, job_spec
from tests.unit.snapshots import NOW, RULES, ago, cases, kinds, launched, launcher, reserved, site, snapshot

PAST, FUTURE = timestamp(ago(5)), timestamp(ago(-60))
HOURLY, EACH_MINUTE = "0 * * * *", "* * * * *"
LOCK = {"run": None, "hardware": None}
HELD = {"status": JobStatus(phase=Phase.ADMITTED, cluster="east"), "workload": reserved()}


def schedule(expression=HOURLY, status=None, triggered=False, **more):
    s = snapshot(
        schedule=expression,
        status=JobStatus(**{"phase": Phase.RECURRING, "observed_generation": 1} | (status or {})),
        **more,
    )
    return replace(s, job=replace(s.job, triggered=triggered))


@pytest.mark.parametrize(
    ("spec", "says"),
    cases(
        words=({"schedule": "not a cron"}, "invalid cron expression: it needs five fields"),
        seconds=({"schedule": "0 0 2 * * *"}, "five fields"),
        out_of_range=({"schedule": "61 * * * *"}, "out of range"),
        no_such_day=({"schedule": "0 0 30 2 *"}, "no such day"),
        step_of_zero=({"schedule": "*/0 * * * *"}, "malformed"),
        unknown_name=({"schedule": "@reboot"}, "malformed"),
        hashed=({"schedule": "H * * * *"}, "malformed"),
        random=({"schedule": "R * * * *"}, "another time"),
        both=({"schedule": HOURLY, "scheduledStartTime": FUTURE}, "mutually exclusive"),
        recurring_end=({"schedule": HOURLY, "lockUntil": FUTURE} | LOCK, "mutually exclusive"),
        ttl_without_unit=({"ttl": "12"}, "invalid ttl '12'"),
        ttl_beyond_the_calendar=({"ttl": "99999999d"}, "invalid ttl"),
        lock_that_runs=({"lockUntil": PAST}, "run and lockUntil cannot be combined"),
        lock_of_nothing=({"lockUntil": FUTURE, "cluster": None} | LOCK, "lockUntil requires cluster"),
        no_lock=({"lockUntil": FUTURE, "lockOnly": False} | LOCK, "lockOnly: false"),
        end_before_start=({"lockUntil": FUTURE, "scheduledStartTime": FUTURE} | LOCK, "must be later"),
    ),
)
def test_a_mistake_fails_the_job_at_once(spec, says):
    status = decide(snapshot(**spec)).status
    assert status.phase is Phase.FAILED
    assert says in status.message


@pytest.mark.parametrize(
    "spec", cases(lock={"lockUntil": FUTURE} | LOCK, recurring={"schedule": HOURLY, "exclusive": True})
)
def test_no_new_field_gets_round_a_teams_permissions(spec):
    s = snapshot(**spec)
    s = replace(s, fleet=replace(s.fleet, queue=replace(RULES, team=Team("vision", "vision"))))
    assert "allow.locks" in decide(s).status.message


@pytest.mark.parametrize(
    ("s", "phase", "effects"),
    cases(
        early=(snapshot(scheduledStartTime=FUTURE), Phase.SCHEDULED, []),
        in_another_zone=(snapshot(scheduledStartTime="2029-12-31T23:01:00-01:00"), Phase.SCHEDULED, []),
        for_a_cluster_to_come=(snapshot(scheduledStartTime=FUTURE, cluster="north"), Phase.SCHEDULED, []),
        due=(snapshot(scheduledStartTime=PAST, status=JobStatus(Phase.SCHEDULED)), Phase.PENDING, ["CreateWorkload"]),
        due_pipeline=(
            snapshot(scheduledStartTime=PAST, executionEngine={}, status=JobStatus(Phase.SCHEDULED)),
            Phase.SCHEDULED,
            ["Resolve"],
        ),
        put_off_while_waiting=(snapshot(scheduledStartTime=FUTURE, workload={}), Phase.SCHEDULED, ["DeleteWorkload"]),
        after_the_calendar=(snapshot(scheduledStartTime="9999-12-31T23:59:59-12:00"), Phase.SCHEDULED, []),
        stopped=(snapshot(scheduledStartTime=FUTURE, shutdown="Stop"), Phase.STOPPED, []),
        lock_at_its_end=(snapshot(lockUntil=PAST, **LOCK, **HELD), Phase.STOPPED, []),
        lock_that_never_got_in=(snapshot(lockUntil=PAST, workload={}, **LOCK), Phase.STOPPED, []),
    ),
)
def test_start_and_end_times(s, phase, effects):
    decision = decide(s)
    assert (decision.status.phase, kinds(decision)) == (phase, effects)


@pytest.mark.parametrize(
    "s", cases(start=snapshot(scheduledStartTime=FUTURE), end=snapshot(lockUntil=FUTURE, **LOCK, **HELD))
)
def test_the_job_is_woken_at_its_time_and_says_so(s):
    decision = decide(s)
    assert decision.requeue_at == ago(-60)
    assert FUTURE in decision.status.message


@pytest.mark.parametrize("field", ["scheduledStartTime", "lockUntil"])
@pytest.mark.parametrize(
    ("text", "is_taken"),
    cases(
        plain=("2031-03-02T22:00:00Z", True),
        lower_case=("2031-03-02t22:00:00z", True),
        long_fraction=("2031-03-02T22:00:00.123456789012+05:30", True),
        earliest=("1000-01-01T00:00:00+23:59", True),
        latest=("9999-12-31T23:59:59-23:59", True),
        year_zero=("0000-01-01T00:00:00Z", False),
        before_the_calendar=("0001-01-01T00:00:00+01:00", False),
        no_such_zone=("2031-03-02T22:00:00+25:00", False),
        colon_before_the_fraction=("2031-03-02T22:00:00:500Z", False),
        more_after_it=("2031-03-02T22:00:00Ztoday", False),
    ),
)
def test_the_hub_takes_no_time_that_would_make_a_job_unreadable(field, text, is_taken):
    """Kubernetes' own date-time format lets all of these through."""
    pattern = crds.schemas()[JOBS]["properties"]["spec"]["properties"][field]["pattern"]
    assert bool(re.search(pattern, text)) is is_taken
    if is_taken:
        assert JobSpec.parse({field: text}).to_json()[field].endswith("Z")


def test_a_later_start_time_does_not_stop_a_running_job():
    assert decide(launched(launcher(), scheduledStartTime=FUTURE)).status.phase is Phase.RUNNING


def test_a_job_that_is_put_off_gives_up_its_sweeps_turn():
    assert decide(snapshot(scheduledStartTime=FUTURE, status=JobStatus(sweep_turn=True))).status.sweep_turn is None


def test_a_run_stays_in_its_schedules_sweep_and_takes_no_other_label():
    job = schedule().job
    job = replace(job, meta=replace(job.meta, labels={"fournos.dev/sweep": "lr", "app": "gitops"}))
    labels = recurring.run_manifest(job, {}, "run")["metadata"]["labels"]
    assert labels == {"fournos.dev/sweep": "lr", "fournos.dev/recurring-parent": "train"}


def test_a_job_does_not_grow_old_before_its_start_time():
    assert snapshot().rank < snapshot(scheduledStartTime=PAST).rank


@pytest.mark.parametrize("phase", [Phase.SCHEDULED, Phase.RECURRING])
def test_a_job_that_awaits_its_time_is_not_stranded_and_claims_no_cluster(phase):
    counts = JobCounts()
    counts.update("train", None, snapshot(status=JobStatus(phase)).job)
    assert counts.stranded(site("east", "Quarantined")) == 0
    assert not snapshot(status=JobStatus(phase), lockOnly=True).job.summary.locks


@pytest.mark.parametrize(
    ("s", "run_for", "next_in"),
    cases(
        due=(schedule(status={"next_scheduled_time": NOW}), NOW, 3600),
        not_due=(schedule("30 * * * *", {"next_scheduled_time": ago(-1800)}), None, 1800),
        by_name=(schedule("@daily", {"next_scheduled_time": NOW}), NOW, 86400),
        sloppy=(schedule(" 0  0 * JAN tue\n", {"next_scheduled_time": NOW}), NOW, 7 * 86400),
        short_outage=(schedule(EACH_MINUTE, {"next_scheduled_time": ago(120)}), ago(120), -60),
        long_outage=(schedule(EACH_MINUTE, {"next_scheduled_time": ago(86400)}), NOW, 60),
        long_outage_over_one_time=(schedule("0 2 * * *", {"next_scheduled_time": ago(79200)}), ago(79200), 7200),
        edited=(schedule("0 23 * * *", {"next_scheduled_time": ago(-7200)}), None, 82800),
        resumed=(schedule("30 * * * *", {"phase": Phase.SUSPENDED, "last_scheduled_time": ago(9000)}), None, 1800),
        adopted=(schedule("30 * * * *", {"observed_generation": None, "last_scheduled_time": ago(1797)}), None, 1800),
        adopted_late=(schedule(HOURLY, {"observed_generation": None, "last_scheduled_time": ago(3597)}), NOW, 3600),
        clock_behind=(schedule("1 * * * *", {"last_scheduled_time": ago(-60)}), None, 3660),
        triggered=(schedule("30 * * * *", triggered=True), NOW, 1800),
        triggered_twice_in_a_second=(schedule(status={"last_scheduled_time": NOW}, triggered=True), None, 3600),
    ),
)
def test_which_time_gets_a_run(s, run_for, next_in):
    decision = decide(s)
    assert decision.status.phase is Phase.RECURRING
    assert decision.status.starting_run == (run_for and recurring.run_name("train", run_for))
    assert decision.status.next_scheduled_time == ago(-next_in)
    assert kinds(decision) == []


@pytest.mark.parametrize(
    ("expression", "times"),
    cases(
        range_of_one=("0 9-9 * * *", ["01 09:00", "02 09:00"]),
        range_of_one_name=("0 0 * * fri-fri", ["04 00:00", "11 00:00"]),
        step_from_the_last=("59/5 0 * * *", ["01 00:59", "02 00:59"]),
        step_of_one_is_a_star=("0 2 */1 * 1", ["07 02:00", "14 02:00"]),
        the_same_for_weekdays=("0 2 5 * */1", ["05 02:00", "05 02:00"]),
        question_mark=("0 2 ? * 1", ["07 02:00", "14 02:00"]),
        either_day=("0 2 */5 * 1", ["01 02:00", "06 02:00", "07 02:00"]),
        all_days_spelled_out_is_no_star=("0 2 1-31 * 1", ["01 02:00", "02 02:00"]),
        one_of_the_days_never_comes=("0 2 30 2 1", ["04 02:00", "11 02:00"]),
        sunday_as_seven=("0 0 * * 6-7", ["05 00:00", "06 00:00", "12 00:00"]),
        last_day=("0 0 L * *", ["31 00:00", "28 00:00"]),
    ),
)
def test_a_schedule_means_what_it_does_in_a_cronjob(expression, times):
    moment = NOW
    for expected in times:
        moment = cron.first_after(expression, moment)
        assert f"{moment:%d %H:%M}" == expected
        assert cron.last_until(expression, moment + timedelta(seconds=30)) == moment


def test_a_schedule_skips_its_times_while_too_many_runs_have_not_ended():
    def decided(open_runs, **more):
        return decide(schedule(status={"next_scheduled_time": NOW}, more={"open_runs": open_runs}, **more))

    full = decided(10)
    assert (full.status.starting_run, full.status.next_scheduled_time) == (None, ago(-3600))
    assert "10 of its runs have not ended" in full.status.message
    assert [event.reason for event in full.events] == ["RunSkipped"]
    assert decided(9).status.starting_run
    assert decided(10, triggered=True).status.starting_run


def test_only_a_schedules_own_runs_that_have_not_ended_count():
    def run_of(parent, phase=None, namespace="fournos"):
        job = snapshot(status=JobStatus(phase)).job
        return replace(job, meta=replace(job.meta, namespace=namespace, labels={RECURRING_PARENT_LABEL: parent}))

    runs = [run_of("train"), run_of("train", Phase.FAILED), run_of("other"), run_of("train", namespace="vision")]
    assert recurring.open_runs(schedule().job, runs) == 1


def test_runs_that_a_long_outage_has_cost_are_reported():
    [event] = decide(schedule(EACH_MINUTE, {"next_scheduled_time": ago(86400)})).events
    assert (event.reason, event.warning) == ("MissedRuns", True)


@pytest.mark.parametrize(
    ("more", "phase", "says"),
    cases(
        suspended=({"suspend": True}, Phase.SUSPENDED, "Suspended"),
        stopped=({"shutdown": "Stop"}, Phase.STOPPED, "stopped"),
        bad_edit=({"ttl": "soon"}, Phase.RECURRING, "It starts no runs"),
    ),
)
def test_what_pauses_or_ends_a_schedule(more, phase, says):
    decision = decide(schedule(status={"next_scheduled_time": NOW, "starting_run": "run"}, triggered=True, **more))
    status = decision.status
    assert (status.phase, status.next_scheduled_time, status.starting_run, kinds(decision)) == (phase, None, None, [])
    assert says in status.message


def test_a_resumed_schedule_no_longer_says_that_it_is_suspended():
    suspended = decide(schedule(suspend=True)).status
    resumed = decide(schedule().with_status(suspended)).status
    assert ([each.reason for each in suspended.conditions], resumed.conditions) == (["Suspended"], ())


def test_a_refused_run_is_tried_again_and_explained():
    decision = decide(schedule(status={"starting_run": "run"}, more={"write_error": "exceeded quota"}))
    assert kinds(decision) == ["CreateRun"]
    assert "exceeded quota" in decision.status.message


def test_the_longest_names_give_distinct_valid_runs():
    names = {recurring.run_name("n" * 252 + last, NOW) for last in "ab"}
    assert len(names) == 2
    assert all(map(DNS_LABEL.fullmatch, names))


@pytest.mark.parametrize(
    ("spec", "seconds"),
    cases(
        days=({"ttl": "7d"}, 7 * 86400),
        parts=({"ttl": "1h30m"}, 5400),
        sloppy=({"ttl": "1H 30M"}, 5400),
        ttl_is_shorter=({"ttl": "90s", "ttlSecondsAfterFinished": 100}, 90),
        seconds_are_shorter=({"ttl": "90s", "ttlSecondsAfterFinished": 80}, 80),
    ),
)
def test_an_ended_job_is_deleted_after_its_ttl(spec, seconds):
    s = snapshot(status=JobStatus(Phase.FAILED, completion_time=NOW), **spec)
    expiry = NOW + timedelta(seconds=seconds)
    assert (decide(s).requeue_at, kinds(decide(s))) == (expiry, [])
    assert kinds(decide(replace(s, now=expiry))) == ["DeleteJob"]


def test_a_ttl_that_cannot_be_read_deletes_nothing():
    assert kinds(decide(snapshot(status=JobStatus(Phase.FAILED, completion_time=ago(99999)), ttl="12"))) == []


@pytest.mark.parametrize(
    ("old", "says"),
    [("teslat4", "'t4'?"), ("b200sxm", "'b200'?"), ("gh200480gb", "'gh200'?"), ("nvidia", "nvidia.com/gpu.product")],
)
def test_another_operators_gpu_type_gets_its_new_name(old, says):
    s = snapshot()
    fleet = replace(s.fleet, queue=replace(RULES, gpu_types=frozenset({"t4", "b200", "h200", "gh200"})))
    job = Job(s.job.meta, JobSpec.parse(job_spec(hardware=gpus(1, old))), JobStatus())
    assert validation.unknown_gpu_type(job, fleet).message.endswith(says)
