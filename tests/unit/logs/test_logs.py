"""Which containers hold a job's output, and how a reader resumes."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fournos.api import CONTAINERS_ANNOTATION, DEFAULT_CONTAINER_ANNOTATION
from fournos.logs import sources
from fournos.logs.sources import LoggedContainer
from fournos.logs.tail_keeper import _whole_lines
from fournos.logs.timestamps import NEVER, LogCursor, split_stamp

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
RUNNING, WAITING = {"running": {}}, {"waiting": {}}


def exited(code, at="12:00"):
    return {"terminated": {"exitCode": code, "startedAt": "11:00", "finishedAt": at}}


def pod(name, created="", notes=None, **states):
    return {
        "metadata": {"name": name, "creationTimestamp": created, "annotations": notes},
        "spec": {"containers": [{"name": each} for each in states]},
        "status": {"containerStatuses": [{"name": each, "state": state} for each, state in states.items()]},
    }


@pytest.mark.parametrize(
    ("notes", "asked", "chosen"),
    [
        pytest.param(None, None, ["proxy"], id="the first"),
        pytest.param({CONTAINERS_ANNOTATION: "main"}, None, ["main"], id="the main container"),
        pytest.param(
            {CONTAINERS_ANNOTATION: "main", DEFAULT_CONTAINER_ANNOTATION: "proxy"}, None, ["proxy"], id="kubectl's"
        ),
        pytest.param({DEFAULT_CONTAINER_ANNOTATION: "absent"}, None, ["proxy"], id="a wrong annotation"),
        pytest.param(None, "main", ["main"], id="the one asked for"),
        pytest.param(None, "late", [], id="not started"),
    ],
)
def test_a_gangs_container(notes, asked, chosen):
    launcher = pod("a-launcher", notes=notes, proxy=RUNNING, main=exited(0), late=WAITING)
    assert [each.container for each in sources.of_gang([launcher], asked)] == chosen


def test_a_pipeline_logs_each_started_step_in_order():
    pods = [pod("test", "12:01", one=RUNNING, two=WAITING), pod("prepare", "12:00", one=exited(0))]
    assert sources.of_pipeline(pods) == [LoggedContainer("prepare", "one"), LoggedContainer("test", "one")]


@pytest.mark.parametrize(("is_pipeline", "shown"), [(False, ["one"]), (True, ["one", "two"])])
def test_every_started_container_but_a_guard_is_archived(is_pipeline, shown):
    subject = pod("a", one=exited(0), two=RUNNING, three=WAITING)
    subject["spec"]["initContainers"] = [{"name": "fournos-guard"}]
    subject["status"]["initContainerStatuses"] = [{"name": "fournos-guard", "state": RUNNING}]
    logs = sources.to_archive([subject], is_pipeline)
    assert [each.container for each in logs] == ["one", "two"]
    assert [each.container for each in logs if each.is_default] == shown


@pytest.mark.parametrize(
    ("policy", "phase", "state"),
    [("Always", "Running", "waiting"), ("Always", "Failed", "terminated"), (None, "Running", "terminated")],
)
def test_a_sidecars_log_ends_only_with_its_pod(policy, phase, state):
    status = {"phase": phase, "initContainerStatuses": [{"name": "init", "state": exited(0)}]}
    subject = {"spec": {"initContainers": [{"name": "init", "restartPolicy": policy}]}, "status": status}
    assert list(sources.lasting_state(subject, "init")) == [state]


def test_the_first_failure_is_the_one_that_is_kept():
    pods = [pod("a", main=exited(0, "12:00")), pod("b", main=exited(1, "12:02")), pod("c", main=exited(9, "12:01"))]
    assert (sources.first_failed(pods), sources.first_failed(pods[:1])) == (LoggedContainer("c", "main"), None)


@pytest.mark.parametrize(
    ("line", "stamp", "rest"),
    [
        pytest.param(b"2026-01-01T12:00:00.000000000Z  a\n", NOON, b" a\n", id="UTC"),
        pytest.param(b"2026-01-01T14:00:00.000000999+02:00 \xff", NOON, b"\xff", id="a node's own time zone"),
        pytest.param(b"unable to retrieve container logs", NEVER, b"unable to retrieve container logs", id="none"),
    ],
)
def test_stamps(line, stamp, rest):
    assert split_stamp(line) == (stamp, rest)


@given(st.lists(st.integers(0, 3)), st.data())
def test_a_reader_resumes_without_a_gap_or_a_repeat(gaps, data):
    stamps = [NOON + timedelta(milliseconds=400 * sum(gaps[: index + 1])) for index in range(len(gaps))]
    read, position = data.draw(st.integers(0, len(stamps))), LogCursor()
    for stamp in stamps[:read]:
        position.advance(stamp)
    is_new, since = position.unread(), position.stamp.replace(microsecond=0)
    assert [index for index, stamp in enumerate(stamps) if stamp >= since and is_new(stamp)] == [
        *range(read, len(stamps))
    ]


@pytest.mark.parametrize(
    ("end", "is_cut", "kept"),
    [
        pytest.param(
            b"2026-01-01T12:00:00Z \x1b[1mfournos-token-x\n", False, "2026-01-01T12:00:00Z [redacted]\n", id="cleaned"
        ),
        pytest.param(b"half\nwhole\n", True, "whole\n", id="half a line is dropped"),
        pytest.param(b"of one long line\n", True, "of one long line\n", id="unless it is all"),
        pytest.param(b"unable to retrieve container logs", False, "", id="a kubelet's complaint"),
    ],
)
def test_what_is_kept(end, is_cut, kept):
    assert _whole_lines(end, is_cut) == kept
