"""What follows from a silence, and which patterns are taken."""

from dataclasses import replace
from datetime import timedelta

import pytest

from fournos.api import STALLED, Cause, JobSpec, Shutdown, patterns
from fournos.core.attempts import hangs
from fournos.core.decide import decide
from fournos.core.observation import Silence
from fournos.core.queueing import validation
from fournos.views.jobs import job_row
from tests.builders import job_spec, run
from tests.unit.snapshots import NOW, ago, launched, launcher


def running(silent=None, last=None, confirmed=0, **more):
    silence = silent and Silence(timedelta(seconds=silent), ago(confirmed))
    observed = {"silence": silence, "last_progress_at": last and ago(last)}
    return launched(launcher(), attempt={"started_at": ago(9000)}, observed=observed, run=run(**more))


@pytest.mark.parametrize(
    ("s", "is_hung"),
    [
        (running(600, 601, hangTimeoutSeconds=600), True),
        (running(None, 5000, hangTimeoutSeconds=600), False),
        (running(600, 700, confirmed=99, hangTimeoutSeconds=600), False),
        (running(600, hangTimeoutSeconds=600), False),
        (running(1800, hangTimeoutSeconds=600), True),
        (running(8000, 8001), False),
    ],
    ids=["silent", "not confirmed", "confirmed long ago", "starting up", "never printed", "no timeout"],
)
def test_only_a_fresh_and_long_silence_ends_an_attempt(s, is_hung):
    assert (decide(s).status.attempt.cause is Cause.HUNG) == is_hung


def test_a_hang_blames_no_node():
    failure = hangs.hung(running(600, 601, hangTimeoutSeconds=600))
    assert (failure.node, failure.last_progress_at) == ("", ago(601))
    assert failure.message == "The job hung: no pod has printed a line for 600 s (hangTimeoutSeconds is 600)"


def test_stalled_lasts_until_progress_or_the_end():
    s = running(1800, 1801)
    first = decide(s)
    assert "Stalled" in [event.reason for event in first.events]
    assert first.status.message.startswith("Stalled: no pod has printed a line since 2029-12-31T23:29:59Z. Running")
    assert job_row(replace(s.job, status=first.status), NOW)["PHASE"].text == "Stalled"

    for unchanged in (s, running(), running(None, 1900)):  # The last two are a new leader's.
        again = decide(unchanged.with_status(first.status))
        assert (again.status, again.events) == (first.status, ())

    resumed = decide(running(None, 5).with_status(first.status))
    assert (resumed.status.condition(STALLED), resumed.status.message) == (None, decide(running()).status.message)
    stopped = replace(s.job, spec=replace(s.spec, shutdown=Shutdown.STOP), status=first.status)
    assert decide(replace(s, job=stopped)).status.condition(STALLED) is None


@pytest.mark.parametrize("pattern", ["(", r"(a)\1", "(?=a)", "*", "\ud800", r"\pL{1000}"])
def test_a_bad_pattern_is_refused(pattern):
    assert patterns.why_invalid(pattern)


def test_the_refusal_names_the_field():
    rules = [{"logPattern": "ok", "action": "Fail"}, {"logPattern": "[", "action": "Fail"}]
    message = validation.mistakes(JobSpec.parse(job_spec(run=run(progressPattern="(", failureRules=rules)))).message
    assert "run.progressPattern is no RE2 pattern: missing ): (" in message
    assert "run.failureRules[1].logPattern" in message
    assert "[0]" not in message


@pytest.mark.parametrize(
    ("pattern", "index"),
    [(r"step \d", 2), (r"\Astep 1\z", 0), ("^$", 1), (r"1\s+s", None), ("loss", 3), ("^(a+)+$", None), ("2$", 2)],
)
def test_the_last_line_that_matches(pattern, index):
    assert patterns.last_match(pattern, [b"step 1", b"", b"step 2", b"\xff\x00loss", b"a" * 9999 + b"!"]) == index
