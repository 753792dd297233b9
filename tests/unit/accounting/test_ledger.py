"""What an attempt costs, that it is booked once, and that a ledger stays within its bounds."""

import json
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fournos.api import AdmittedGpus, Attempt, Cause, Job, JobSpec, JobStatus
from fournos.core.accounting import ledger
from fournos.core.accounting.ledger import DATA_KEY, Account, Charge, GpuTime, Ledger, charges
from fournos.core.accounting.losses import Loss
from hearth.objects import Meta
from tests.builders import gpus, job_spec

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
HOUR, SECOND = timedelta(hours=1), timedelta(seconds=1)
ATTEMPT = Attempt("a", cluster="east", launched_at=NOON - HOUR, finished_at=NOON, gpus=AdmittedGpus("h100", 2))
CHARGE = Charge("a", "ada", "east", "h100", 2, NOON - HOUR, NOON)


def job(*attempts, **spec):
    status = JobStatus(attempt=attempts[-1], past_attempts=attempts[:-1])
    return Job(Meta("train"), JobSpec.parse(job_spec(**spec)), status)


def total(rows):
    return GpuTime(sum(each.seconds for each in rows.values()), sum(each.lost for each in rows.values()))


def stored(book):
    return Ledger.of({"data": book.to_data()})


COSTS = {
    "its GPUs for its time": ({"cause": Cause.SUCCEEDED}, {}, (7200, 0)),
    "until now while it runs": ({"finished_at": None}, {}, (14400, 0)),
    "nothing if it never launched": ({"launched_at": None}, {}, (0, 0)),
    "what it had, whatever the spec says now": ({}, {"hardware": gpus(1)}, (7200, 0)),
    "the spec's GPUs, if a release stored none": ({"gpus": None}, {"hardware": gpus(1)}, (3600, 0)),
    "nothing without GPUs": ({"gpus": None}, {"hardware": None}, (0, 0)),
    "nothing if the clock went back": ({"finished_at": NOON - 2 * HOUR}, {}, (0, 0)),
    "lost if only a part of the gang started": ({"cause": Cause.IMAGE_PULL, "began": True}, {}, (7200, 7200)),
    "not lost if nothing started": ({"cause": Cause.IMAGE_PULL}, {}, (7200, 0)),
    "not lost to its own failure": ({"cause": Cause.PROGRAM_FAILED}, {}, (7200, 0)),
    "not lost to a preemption": ({"cause": Cause.PREEMPTED}, {}, (7200, 0)),
}


@pytest.mark.parametrize(("attempt", "spec", "cost"), COSTS.values(), ids=COSTS)
def test_what_an_attempt_costs(attempt, spec, cost):
    assert total(Ledger().rows_with(charges(job(replace(ATTEMPT, **attempt), **spec)), NOON + HOUR)) == cost


def test_an_attempt_is_split_at_midnight():
    rows = Ledger().book([replace(CHARGE, start=NOON - 13 * HOUR)], NOON).rows
    assert {account.day.day: used.seconds for account, used in rows.items()} == {1: 2 * 3600, 2: 2 * 12 * 3600}


def test_a_job_that_was_read_just_before_it_was_booked_counts_once():
    assert total(Ledger().book([CHARGE], NOON).rows_with([replace(CHARGE, end=None)], NOON + SECOND)) == (7200, 0)


def test_old_days_go():
    later = NOON + ledger.RETENTION + 24 * HOUR
    book = Ledger().book([CHARGE], NOON).book([replace(CHARGE, attempt_uid="b", start=later - HOUR, end=later)], later)
    assert [account.day for account in book.rows] == [later.date()]
    assert list(book.recent) == ["b"]


def test_the_first_version_opens():
    text = """{"version": 1, "bookedUntil": "2026-03-02T09:00:00Z", "recent": {"a": "2026-03-02T12:00:00Z"},
        "rows": [["2026-03-02", "ada", "east", "h100", 57600, 7200], ["2026-03-02", null, "east", "h100", 1, 0]]}"""
    book = Ledger.of({"data": {DATA_KEY: text}})
    assert book.rows[Account(date(2026, 3, 2), "ada", "east", "h100")] == (57600, 7200)
    assert book.has(CHARGE)
    assert json.loads(book.to_data()[DATA_KEY]) == json.loads(text)


DAMAGED = {
    "no JSON": "{",
    "a later version": '{"version": 2, "bookedUntil": "2026-03-02T09:00:00Z", "recent": {}, "rows": []}',
    "a short row": '{"version": 1, "bookedUntil": "2026-03-02T09:00:00Z", "recent": {}, "rows": [["2026-03-02"]]}',
}


@pytest.mark.parametrize("text", DAMAGED.values(), ids=DAMAGED)
def test_a_ledger_that_cannot_be_read_is_not_taken_for_an_empty_one(text):
    with pytest.raises(ValueError, match="validation error"):
        Ledger.of({"data": {DATA_KEY: text}})


@pytest.mark.parametrize("letter", ["x", "\x01", "\U0001f600"], ids=["letters", "control codes", "emoji"])
def test_a_flood_of_owners_costs_neither_the_totals_nor_the_large_users(letter):
    flood = []
    for number in range(5000):
        attempt = replace(
            ATTEMPT, uid=f"{number:036}", launched_at=NOON - SECOND, finished_at=NOON + number // 9 * SECOND
        )
        flood += charges(job(attempt, owner=f"{number}{letter * 300}"))
    book = stored(Ledger().book([CHARGE, *flood], NOON + HOUR / 4))
    assert len(book.to_data()[DATA_KEY].encode()) < 800 * 1024
    assert total(book.rows).seconds == sum(2 * (each.end - each.start).seconds for each in (CHARGE, *flood))
    assert book.rows[Account(NOON.date(), "ada", "east", "h100")] == (7200, 0)
    assert book.book([CHARGE, *flood], NOON + HOUR / 4) is book


def test_a_flood_of_faults_costs_neither_the_totals_nor_the_worst_node():
    nodes = ["worst"] * 3 + [f"{number}{'n' * 240}" for number in range(3000)]
    faults = (replace(ATTEMPT, uid=str(uid), cause=Cause.HARDWARE_FAILED, node=node) for uid, node in enumerate(nodes))
    book = stored(Ledger().book([charge for each in faults for charge in charges(job(each))], NOON))
    assert len(book.to_data()[ledger.FAULTS_KEY].encode()) <= ledger.MAX_FAULT_BYTES
    assert sum(each.faults for each in book.faults.values()) == len(nodes)
    assert book.faults[NOON.date(), "worst", "east", "HardwareFailed"].faults == 3


def test_the_oldest_days_go_when_no_owner_is_left_to_merge(monkeypatch):
    monkeypatch.setattr(ledger, "MAX_ROW_BYTES", 100)
    rows = Ledger().book([replace(CHARGE, start=NOON - 240 * HOUR)], NOON).rows
    assert sorted((account.day.day, account.owner) for account in rows) == [(1, None), (2, None)]


STEPS = st.tuples(
    st.sampled_from([0, 1, 600, 3599, 3601, 90_000]),
    st.lists(st.tuples(st.integers(0, 3000), st.integers(1, 200_000), st.booleans()), max_size=3),
    st.sampled_from(["written", "crashed before the write", "crashed after it"]),
)


@given(st.lists(STEPS, max_size=12))
def test_every_attempt_is_booked_once_whenever_the_daemon_crashes(steps):
    book, now, ended, backlog = Ledger(), NOON, [], []
    for pause, attempts, outcome in [*steps, (0, [], "written")]:
        now += pause * SECOND
        for late, length, lost in attempts:
            end = now - late * SECOND
            ended.append(replace(CHARGE, attempt_uid=str(len(ended)), start=end - length * SECOND, end=end))
            if lost:
                fault = replace(ATTEMPT, cause=Cause.HUNG, ending_at=end)
                ended[-1] = replace(ended[-1], losses=((Loss(fault, fault, end - SECOND, end), "h100", 2),))
            backlog.append(ended[-1])
        if outcome != "crashed before the write":
            book = stored(book.book(backlog, now))
        # A new leader finds every job again.
        backlog = [] if outcome == "written" else list(ended)
        assert book.rows_with(ended, now) == Ledger().rows_with(ended, now)
        assert book.faults_with(ended, now) == Ledger().faults_with(ended, now)
    assert sum(each.faults for each in book.faults.values()) == sum(len(each.losses) for each in ended)
    assert total(book.rows).seconds == sum(2 * (each.end - each.start).total_seconds() for each in ended)
