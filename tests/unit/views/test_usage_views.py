"""GPU-hours and teams as people see them."""

import csv
from datetime import date
from io import StringIO

import pytest

from fournos.core.accounting.ledger import Account, GpuTime
from fournos.core.accounting.team_queue import TeamQueue
from fournos.views.gpu_hours import Report
from fournos.views.grouping import Grouping
from tests.builders import SLOT

DAY = date(2026, 3, 2)
ROWS = {
    "vision": {
        Account(date(2026, 3, 1), "ada", "east", "h100"): GpuTime(36000),
        Account(DAY, "ada", "east", "h100"): GpuTime(7200, 1800),
        Account(DAY, None, "west", "a100"): GpuTime(1800),
    },
    "speech": {Account(DAY, "ada", "west", "h100"): GpuTime(3600)},
    "idle": {},
}
SUMS = {
    "team": [("vision", 2.5, 0.5), ("speech", 1, 0), ("idle", 0, 0)],
    "owner": [("ada", 3, 0.5), (None, 0.5, 0)],
    "cluster": [("east", 2, 0.5), ("west", 1.5, 0)],
    "gpu-type": [("h100", 3, 0.5), ("a100", 0.5, 0)],
}


@pytest.mark.parametrize(("by", "sums"), SUMS.items(), ids=SUMS)
def test_sums(by, sums):
    assert [tuple(row.values()) for row in Report.of(ROWS, Grouping(by), DAY).to_json()["rows"]] == sums


OWNERS = {
    "a formula": ("=1+1", "'=1+1", "=1+1"),
    "a sign": ("-2+3", "'-2+3", "-2+3"),
    "an at sign": ("@SUM(A1)", "'@SUM(A1)", "@SUM(A1)"),
    "a formula behind a tab": ("\t+1", "'\t+1", "+1"),
    "a formula behind control codes": ("\r\x1b[2J=1", "'=1", "=1"),
    "quotes, commas and lines": ('a "b",\n=c', 'a "b",\n=c', 'a "b", =c'),
    "other scripts": ("Zoë 李", "Zoë 李", "Zoë 李"),
    "none": ("", "", "(none)"),
}


@pytest.mark.parametrize(("owner", "in_csv", "in_table"), OWNERS.values(), ids=OWNERS)
def test_an_owner_stays_text(owner, in_csv, in_table):
    report = Report.of({"vision": {Account(DAY, owner, "east", "h100"): GpuTime(5400)}}, Grouping.OWNER, DAY)
    header = ["owner", "gpu_hours", "lost_gpu_hours"]
    assert list(csv.reader(StringIO(report.to_csv()))) == [header, [in_csv, "1.5", "0.0"]]
    assert report.rows()[0]["OWNER"].text == in_table


HOLDS = {
    "one job with every slot": ({"east": 100}, 1, True),
    "and many jobs elsewhere": ({"east": 100, "west": 150}, 151, True),
    "a job for every slot": ({"east": 100}, 100, False),
    "many jobs, and a lock elsewhere": ({"east": 120, "west": 100_000}, 121, False),
    "two locks": ({"east": 100, "west": 100_000}, 2, True),
    "another cluster": ({"east": 1, "west": 100}, 2, False),
}


@pytest.mark.parametrize(("slots", "admitted", "holds"), HOLDS.values(), ids=HOLDS)
def test_whether_a_team_has_taken_a_cluster(slots, admitted, holds):
    reserved = {(cluster, SLOT): count for cluster, count in slots.items()}
    assert TeamQueue("queue", reserved=reserved, admitted=admitted).holds("east") == holds
