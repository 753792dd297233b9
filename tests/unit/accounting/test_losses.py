"""What faults cost, and that the ledger, `fournos faults` and a job's own view agree on it."""

import csv
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from fournos.api import AdmittedGpus, Attempt, Cause, Job, JobSpec, JobStatus, NextAction, Phase
from fournos.core.accounting.ledger import FaultAccount, FaultCost, Ledger, charges
from fournos.views import first_fault, time_spent
from fournos.views.faults import FaultReport
from fournos.views.grouping import FaultGrouping
from hearth.objects import Meta
from tests.builders import job_spec
from tests.unit.snapshots import cases

START = datetime(2026, 3, 2, tzinfo=UTC)
DAY = 24 * 60


def at(minute):
    return START + timedelta(minutes=minute)


def attempt(launched, ended=None, cause=None, **more):
    """It takes two minutes to start, and one to stop. Times are minutes."""
    times = {"admitted_at": launched, "launched_at": launched, "started_at": launched + 2}
    times |= {"ending_at": ended, "finished_at": ended + 1} if ended else {}
    fields = {
        "cluster": "east",
        "gpus": AdmittedGpus("h100", 8),
        "cause": cause,
        "ending": cause and NextAction.RESTART,
    }
    return Attempt(**{name: at(each) if type(each) is int else each for name, each in (fields | times | more).items()})


def job(*attempts, **status):
    attempts = [replace(each, uid=str(number), number=number) for number, each in enumerate(attempts, 1)]
    status = JobStatus(attempt=attempts[-1], past_attempts=tuple(attempts[:-1]), **status)
    return Job(Meta("train", created=at(-10)), JobSpec.parse(job_spec()), status)


ECC = attempt(0, 100, Cause.HARDWARE_FAILED, node="east-1", pod="train-worker-2", evidence="uncorrectable ECC error")
THIRD_DAY = attempt(0, 3 * DAY, Cause.NODE_LOST, last_progress_at=3 * DAY - 5)


@pytest.mark.parametrize(
    ("attempts", "faults", "minutes"),
    cases(
        a_node_on_the_third_day=([THIRD_DAY, attempt(3 * DAY + 10)], 1, 5 + 10 + 2),
        unknown_progress=([ECC, attempt(101)], 1, 1 + 2),
        a_hang=([attempt(0, 100, Cause.HUNG, last_progress_at=80), attempt(101)], 1, 20 + 1 + 2),
        it_then_failed=([replace(ECC, ending=NextAction.FINISH)], 1, 99),
        a_cluster=([attempt(0, 100, Cause.CLUSTER_LOST), attempt(130, cluster="west")], 1, 32),
        twice=([ECC, attempt(101, 200, Cause.DEVICE_ERROR), attempt(201)], 2, 6),
        a_false_start=([ECC, attempt(101, 110, Cause.IMAGE_PULL, started_at=None), attempt(120)], 1, 22),
        never_launched=([ECC, attempt(101, 110, Cause.MOUNT, launched_at=None, started_at=None), attempt(120)], 1, 22),
        still_starting=([ECC, attempt(4 * DAY - 5, started_at=None)], 1, 4 * DAY - 100),
        suspended_meanwhile=([replace(ECC, resumed_at=at(DAY)), attempt(DAY + 3)], 1, 1 + 5),
        a_later_preemption=([ECC, attempt(101, 200, Cause.PREEMPTED), attempt(300)], 1, 3),
        a_clock_ahead=([replace(ECC, last_progress_at=at(DAY))], 1, 1),
        a_clock_behind=([replace(ECC, last_progress_at=at(-DAY))], 1, 99),
        its_own_bug=([attempt(0, 100, Cause.PROGRAM_FAILED), attempt(120)], 0, 0),
    ),
)
def test_what_is_lost(attempts, faults, minutes):
    shown, now = job(*attempts), at(4 * DAY)
    book = Ledger.of({"data": Ledger().book(charges(shown), now).to_data()})
    costs, rows = book.faults_with(charges(shown), now).values(), book.rows_with(charges(shown), now).values()
    assert sum(each.faults for each in costs) == faults
    assert sum(each.lost for each in costs) == sum(each.lost for each in rows) == 8 * 60 * minutes
    if not any(each.resumed_at for each in attempts):
        assert time_spent.parts(shown, now)[-1].share * (4 * DAY + 10) == pytest.approx(minutes)


@pytest.mark.parametrize(
    ("fault", "accounts"),
    cases(
        a_bad_gpu=(ECC, [("east-1", "HardwareFailed")]),
        an_eviction_blames_no_node=(replace(ECC, cause=Cause.EVICTED), [("", "Evicted")]),
        a_bug_blames_no_node=(replace(ECC, cause=Cause.PROGRAM_FAILED), []),
        without_gpus=(replace(ECC, gpus=None), [("east-1", "HardwareFailed")]),
        booked_before_a_restore=(replace(ECC, gpus=AdmittedGpus("", 0)), []),
    ),
)
def test_where_a_fault_is_booked(fault, accounts):
    shown = replace(job(fault), spec=JobSpec.parse(job_spec(hardware=None)))
    assert [(each.node, each.cause) for each in Ledger().book(charges(shown), at(DAY)).faults] == accounts


def test_where_the_time_went():
    parts = time_spent.parts(job(replace(ECC, last_progress_at=at(90)), attempt(110)), at(130))
    assert {each.name: each.text for each in parts} == {
        "Queued": "10m",
        "Starting": "2m",
        "Running": "106m",
        "Lost": "22m",
    }


def test_the_sentence():
    assert first_fault.sentence(job(attempt(0))) is None
    assert first_fault.sentence(job(ECC, attempt(101, cluster="west"))) == (
        "In attempt 1 hardware failed (pod train-worker-2, node east-1, cluster east): "
        '"uncorrectable ECC error"; the job was restarted on west.'
    )


@pytest.mark.parametrize(
    ("shown", "says"),
    cases(
        restarting=(job(ECC), "; the job is being restarted."),
        delayed=(job(replace(ECC, restart_at=at(105))), "no sooner than 01:45:00 UTC."),
        failed=(job(ECC, phase=Phase.FAILED), "; the job was not restarted."),
        without_evidence=(job(attempt(0, 9, Cause.EVICTED, reason="Out of disk.\nmore")), "east): Out of disk; the"),
        escape_codes=(job(replace(ECC, evidence="\x1b[2Ja\nb")), 'a b"'),
    ),
)
def test_what_the_sentence_says(shown, says):
    assert says in first_fault.sentence(shown)
    assert first_fault.sentence(shown).isprintable()


def report(by):
    day = START.date()
    vision = {
        FaultAccount(day, "n1", "east", "HardwareFailed"): FaultCost(2, 3600),
        FaultAccount(day, "", "east", "Evicted"): FaultCost(4, 0),
        FaultAccount(day - timedelta(days=1), "n9", "east", "Hung"): FaultCost(9, 9),
    }
    speech = {
        FaultAccount(day, "n1", "east", "NodeLost"): FaultCost(1, 1800),
        FaultAccount(day, "n1", "west", "NodeLost"): FaultCost(1, 7200),
    }
    return FaultReport.of({"vision": Ledger(faults=vision), "speech": Ledger(faults=speech)}, FaultGrouping(by), day)


@pytest.mark.parametrize(
    ("by", "rows"),
    cases(
        node=("node", [("", 4, 0), ("n1", 3, 1.5), ("n1", 1, 2)]),
        cause=("cause", [("Evicted", 4, 0), ("NodeLost", 2, 2.5), ("HardwareFailed", 2, 1)]),
        cluster=("cluster", [("east", 7, 1.5), ("west", 1, 2)]),
        team=("team", [("vision", 6, 1), ("speech", 2, 2.5)]),
    ),
)
def test_faults_are_summed(by, rows):
    assert [(each[by], each["faults"], each["lostGpuHours"]) for each in report(by).to_json()["rows"]] == rows
    written = csv.DictReader(report(by).to_csv().splitlines())
    assert [(each[by], int(each["faults"]), float(each["lost_gpu_hours"])) for each in written] == rows


def test_the_worst_node_comes_first():
    worst = report("node").of_nodes().rows()[0]
    assert [each.text for each in worst.values()] == ["n1", "east", "3", "1.50", "2 HardwareFailed, 1 NodeLost"]
