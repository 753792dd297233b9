"""One log, pieced together from the archive, its pod and the end that the hub kept. All three are stand-ins."""

from datetime import UTC, datetime, timedelta

import pytest

from fournos.logs.sources import ArchivedLog
from fournos.logs.tails import Tail
from fournos.logs.timestamps import gap_line
from fournos.sdk.attempt_logs import AttemptLog, Choice
from fournos.sdk.failure import CommandError
from fournos.sdk.logs import time_of
from fournos.sdk.pods import ServedLogSource
from hearth.kube.errors import ServerError
from tests.builders import run
from tests.unit.logs.test_archive import at, lines
from tests.unit.logs.test_logs import NOON, exited, pod
from tests.unit.snapshots import launched

JOB, DOWN = launched(run=run(workers=1)).job, ServerError("it is down")
LAUNCHER, WORKER = "train-launcher", "train-worker-0"


class Hub(ServedLogSource):
    """Each origin has a list for each pod, of lines' numbers, gaps and errors."""

    def __init__(self, archive=None, live=None, kept=None):
        by_pod = [{LAUNCHER: each} if isinstance(each, list) else each or {} for each in (archive, live, kept)]
        vars(self).update(zip(("archive", "live", "kept"), by_pod, strict=True))

    async def pods(self, role=None, name=None):
        return [pod(each, main=exited(0)) for each in self.live]

    async def archived(self):
        if self.archive is DOWN:
            raise DOWN
        return [ArchivedLog(each, name, name == "main") for each in self.archive for name in ("main", "guard")]

    async def tails(self):
        return [Tail(name, "main", NOON, lines(*kept).decode(), not kept) for name, kept in self.kept.items()]

    async def lines(self, pod, options, idle=None):
        for each in (self.archive if "archived" in options else self.live)[pod]:
            if each is DOWN:
                raise DOWN
            yield gap_line(each) if isinstance(each, str) else lines(each)


@pytest.mark.parametrize(
    ("hub", "choice", "expected"),
    [
        pytest.param(Hub([1, 2], [DOWN], [2]), {}, [1, 2], id="the archive has it all"),
        pytest.param(Hub([1, 2, "no end"], [2, 3]), {}, [1, 2, 3], id="the pod has the rest"),
        pytest.param(Hub([1, "no end"], [3]), {}, [1, "no longer had", 3], id="neither has the middle"),
        pytest.param(Hub([1, "lost", 3]), {}, [1, "launcher: lost", 3], id="the archive has a gap"),
        pytest.param(Hub([1, "no end"], None, [1, 2]), {}, [1, "no end", "hub kept", 2], id="the hub has the end"),
        pytest.param(Hub([1], None, [1, 2]), {}, [1, "hub kept", 2], id="also where the archive seemed whole"),
        pytest.param(Hub(DOWN, [2]), {}, ["it is down", 2], id="the archive is down"),
        pytest.param(Hub([1, DOWN], [1, 2]), {}, [1, "it is down", 2], id="it goes down"),
        pytest.param(Hub([1, 2, 3, "no end"], [3, 4]), {"tail": 3}, [2, 3, 4], id="the last lines of both"),
        pytest.param(Hub([1, "lost", 2, 3, "no end"], [3, 4]), {"since": at(3)}, [3, 4], id="since a time"),
        pytest.param(Hub(None, None, [1, 2]), {"since": at(2)}, ["hub kept", 2], id="the same of a kept end"),
        pytest.param(
            Hub(None, {LAUNCHER: [1, 3]}, {WORKER: [2]}), {"all_pods": True}, [1, 2, 3, "Of worker-0"], id="merged"
        ),
        pytest.param(Hub(None, None, {LAUNCHER: [1], WORKER: []}), {"worker": 0}, ["no room"], id="left out"),
    ],
)
async def test_what_is_shown(hub, choice, expected):
    shown = []

    async def emit(line):
        shown.append(line.text if line.notice else int(line.text))

    log = AttemptLog(JOB, JOB.status.attempt, hub, Choice(**choice), emit)
    assert await log.copy() is None
    await log.name_missing_pods()
    assert len(shown) == len(expected), shown
    assert all(
        want in seen if isinstance(want, str) else want == seen for want, seen in zip(expected, shown, strict=True)
    )


@pytest.mark.parametrize(("tail", "expected"), [(None, ["1", "2", "3"]), (2, ["2", "3"])])
async def test_a_follower_starts_in_the_archive(tail, expected):
    shown = []

    async def emit(line):
        shown.append(line.text)

    await AttemptLog(JOB, JOB.status.attempt, Hub([1, 2, "no end"], [2, 3]), Choice(tail=tail), emit).follow()
    assert shown == expected


def test_since_is_a_duration_or_a_time():
    assert time_of("2026-01-01t14:00:00+02:00") == time_of(NOON) == NOON
    for since in ("1H30m", timedelta(minutes=90)):
        assert datetime.now(UTC) - timedelta(minutes=91) < time_of(since) <= datetime.now(UTC) - timedelta(minutes=90)
    for wrong in ("", "10", "-5m", "yesterday", "999999d"):
        with pytest.raises(CommandError, match="a duration such as"):
            time_of(wrong)
