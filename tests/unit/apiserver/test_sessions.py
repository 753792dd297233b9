"""Who may be reached by `exec` and `port-forward`, and how their arguments and answers are read."""

import json
from dataclasses import replace

import pytest

from fournos.api import CONTAINERS_ANNOTATION, DEFAULT_CONTAINER_ANNOTATION, Fence, JobStatus, Phase
from fournos.apiserver import session_policy
from fournos.apiserver.session_policy import NotRunning
from fournos.sdk.exec import Streams, execute, exit_code
from fournos.sdk.failure import CommandError
from fournos.sdk.port_forward import Ports
from hearth.kube.errors import Refused
from tests.unit.snapshots import NOW, cases, launched, snapshot

FENCE = Fence(lease_seconds=30, grace_seconds=5)
REVOKED = launched(attempt={"fence": replace(FENCE, revoked=True)})
PIPELINE = {"executionEngine": {"forge": {"project": "demo"}}, "pipeline": "demo"}


@pytest.mark.parametrize(
    ("state", "error", "says"),
    cases(
        pipeline=(launched(**PIPELINE), Refused, "is a pipeline"),
        lock=(snapshot(lockOnly=True), Refused, "is a lock"),
        schedule=(snapshot(schedule="0 * * * *"), Refused, "is a schedule"),
        waiting=(snapshot(status=JobStatus(message="No room.")), NotRunning, "is not running. No room."),
        admitted=(launched(attempt={"launched_at": None}), NotRunning, "is not running"),
        between_attempts=(launched(attempt={"finished_at": NOW}), NotRunning, "is not running"),
        ended=(snapshot(status=JobStatus(phase=Phase.FAILED)), NotRunning, "has ended"),
        revoked=(REVOKED, NotRunning, "is revoked"),
    ),
)
def test_jobs_that_take_no_session(state, error, says):
    with pytest.raises(error, match=says):
        session_policy.current_attempt(state.job)


@pytest.mark.parametrize("fence", [None, FENCE])
def test_a_launched_attempt_takes_one(fence):
    assert session_policy.current_attempt(launched(attempt={"fence": fence}).job).uid == "attempt-uid"


def test_an_open_session_lasts_until_its_attempt_is_closed():
    assert session_policy.is_open(REVOKED.job, "attempt-uid")
    assert not session_policy.is_open(REVOKED.job, "an-earlier-one")
    assert not session_policy.is_open(launched(attempt={"finished_at": NOW}).job, "attempt-uid")
    assert not session_policy.is_open(None, "attempt-uid")


def pod(default=None, **changed):
    states = dict.fromkeys(("proxy", "main", "fournos-guard", "fournos-spare"), "running") | {"setup": "terminated"}
    notes = {CONTAINERS_ANNOTATION: "main", DEFAULT_CONTAINER_ANNOTATION: default}
    statuses = [{"name": name, "state": {state: {}}} for name, state in (states | changed).items()]
    return {
        "metadata": {"name": "train-launcher", "annotations": notes},
        "spec": {"containers": statuses[:2], "initContainers": statuses[2:]},
        "status": {"containerStatuses": statuses[:2], "initContainerStatuses": statuses[2:]},
    }


@pytest.mark.parametrize(
    ("seen", "wanted", "chosen"),
    [(pod(), None, "main"), (pod(), "proxy", "proxy"), (pod(main="waiting", setup="running"), "setup", "setup")],
)
def test_the_container_is_the_main_one_unless_another_is_named(seen, wanted, chosen):
    assert session_policy.container_of(seen, wanted) == chosen


@pytest.mark.parametrize(
    ("seen", "wanted", "error", "says"),
    cases(
        guard=(pod(), "fournos-guard", Refused, "belongs to the guard"),
        spare=(pod(), "fournos-spare", Refused, "belongs to the guard"),
        guard_by_annotation=(pod("fournos-guard"), None, Refused, "belongs to the guard"),
        unknown=(pod(), "mian", Refused, "it has: main, proxy, setup$"),
        ended=(pod(), "setup", NotRunning, "container setup of"),
        not_started=(pod(main="waiting"), None, NotRunning, "the main container of"),
    ),
)
def test_containers_that_take_no_session(seen, wanted, error, says):
    with pytest.raises(error, match=says):
        session_policy.container_of(seen, wanted)


@pytest.mark.parametrize(("text", "local"), [("6006", 6006), ("80:6006", 80), (":6006", 0), ("0:6006", 0)])
def test_ports(text, local):
    assert Ports.parse(text) == Ports(local, 6006)


@pytest.mark.parametrize("text", ["", "0", "80:", "65536", "65536:80", "http", "0.0.0.0:80:80", "-1", "٨٠", "80\n"])
def test_what_is_no_port(text):
    with pytest.raises(CommandError):
        Ports.parse(text)


@pytest.mark.parametrize("command", [[], [""], "ls -l", ["echo", "\udcff"], ["echo", "x" * 2**14], ["x"] * 2**11])
async def test_a_bad_command_is_refused_before_the_hub_is_asked(command):
    with pytest.raises(CommandError, match="command"):
        await execute(None, "train", command, Streams(print, print), None, None)


def test_the_exit_code_is_the_commands_own_or_else_an_error():
    failure = {"status": "Failure", "message": "executable file not found"}
    exited = failure | {"details": {"causes": [{"reason": "ExitCode", "message": "42"}]}}
    assert [exit_code(json.dumps(each)) for each in ({"status": "Success"}, exited)] == [0, 42]
    with pytest.raises(CommandError, match="not found"):
        exit_code(json.dumps(failure))
