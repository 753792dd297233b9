"""What one ConfigMap keeps of the logs of a job's attempts."""

import gzip
import random

import pytest

from fournos.api import Attempt
from fournos.logs import tails
from fournos.logs.tails import ATTEMPT_BYTES, Tail
from tests.unit.logs.test_logs import NOON


@pytest.mark.parametrize(
    ("pods", "lines", "left_out"),
    [
        pytest.param(8, {200}, False, id="all fits"),
        pytest.param(100, {50}, False, id="the ends are shortened"),
        pytest.param(600, {20, 0}, True, id="pods are left out"),
    ],
)
def test_the_launcher_and_the_first_to_fail_come_first(pods, lines, left_out):
    noise = random.Random(0).randbytes
    ends = [Tail(str(pod), "main", NOON, "".join(f"{noise(40).hex()}\n" for _ in range(200))) for pod in range(pods)]
    packed = tails.pack(ends, {("0", "main"), (str(pods - 1), "main")})
    launcher, *others, failed = tails._unpack(packed)
    assert len(packed) <= ATTEMPT_BYTES
    assert (launcher, failed) == (ends[0], ends[-1])
    assert {each.text.count("\n") for each in others} == lines
    assert all(end.text.endswith(kept.text) for end, kept in zip(ends[1:-1], others, strict=True))
    assert (others[0].left_out, others[-1].left_out) == (False, left_out)


@pytest.mark.parametrize(
    ("size", "known", "dropped"),
    [
        pytest.param(1000, range(1, 6), [], id="small ones all stay"),
        pytest.param(ATTEMPT_BYTES, range(1, 6), [1, 2], id="three of the largest stay"),
        pytest.param(1000, range(2, 6), [1], id="the job has forgotten one"),
    ],
)
def test_the_oldest_attempts_make_room(size, known, dropped):
    entries = {f"{number:06}-uid.json.gz": "x" * (size * 4 // 3) for number in range(1, 6)}
    assert [int(key[:6]) for key in tails.surplus(entries, [Attempt("uid", each) for each in known])] == dropped


def test_what_the_last_release_kept_opens():
    stored = b'[{"pod":"a-launcher","container":"main","readAt":"2026-01-01T12:00:00Z","text":"bye\\n"}]'
    assert tails._unpack(gzip.compress(stored)) == (Tail("a-launcher", "main", NOON, "bye\n"),)
