"""The watcher of progress and the policy for hangs together, on simulated logs and in simulated time."""

import asyncio
import random
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from fournos.api import CONTAINERS_ANNOTATION
from fournos.core.attempts import hangs
from fournos.logs import progress_reader
from fournos.logs.progress_watcher import ProgressWatcher
from hearth.kube.errors import Unreachable
from tests.builders import run
from tests.unit.simulation.clock import EPOCH, Clock, SimulatedLoop
from tests.unit.snapshots import NOW, launched

TIMEOUT, STARTUP = 600, 300
NEVER = None


@dataclass
class Log:
    """A pod's log as its kubelet serves it. Times are in seconds since the start."""

    lines: list = field(default_factory=list)
    skew: float = 0
    rotations: tuple = ()
    unreadable: tuple = (0, 0)
    complains: bool = False
    # When its clock jumps, and by how much.
    jump: tuple = (0, 0)

    def clock(self, at):
        return EPOCH + timedelta(seconds=at + self.skew + self.jump[1] * (at >= self.jump[0]))

    def serve(self, now, query):
        if self.unreadable[0] <= now < self.unreadable[1]:
            if self.complains:
                return b"unable to retrieve container logs for containerd://1"
            raise Unreachable("no answer")
        oldest = max((each for each in self.rotations if each <= now), default=0)
        lines = [line for line in sorted(self.lines) if oldest <= line[0] <= now][-query.get("tailLines", 0) :]
        since = datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z"))
        if "sinceSeconds" in query:
            since = self.clock(now) - timedelta(seconds=query["sinceSeconds"])
        text = "".join(
            f"{self.clock(at):%Y-%m-%dT%H:%M:%S.%f}Z {text}\n" for at, text in lines if self.clock(at) >= since
        )
        return text.encode()[: query.get("limitBytes")]


def every(seconds, until=7200, text="step 1", since=0):
    return [(at, text) for at in range(since, until + 1, seconds)]


class Pods:
    """Stands for the clients, the place and the client at once. Each pod has a sidecar that always prints."""

    def __init__(self, logs):
        self.logs, self.client, self.requests = logs, self, 0

    def of(self, *_):
        return self

    def log_path(self, pod):
        return pod

    async def pace(self, _):
        pass

    async def pods(self, role=None, cached=False):
        self.requests += 1
        return [self.pod(index) for index in range(1 if role else len(self.logs))]

    def pod(self, index):
        state = {"running": {"startedAt": self.logs[index].clock(0).isoformat()}}
        return {
            "metadata": {"name": str(index), "annotations": {CONTAINERS_ANNOTATION: "main"}},
            "status": {"containerStatuses": [{"name": name, "state": state} for name in ("proxy", "main")]},
        }

    @asynccontextmanager
    async def stream(self, path, query, idle):
        self.requests += 1
        log = self.logs[int(path)] if query["container"] == "main" else Log(every(1))
        body = log.serve(asyncio.get_running_loop().time(), query)

        async def chunks():
            for start in range(0, len(body), 1000):
                yield body[start : start + 1000]

        yield chunks()


@pytest.fixture(autouse=True)
def no_threads(monkeypatch):
    async def at_once(work, *arguments):
        return work(*arguments)

    monkeypatch.setattr(asyncio, "to_thread", at_once)


def watch(*logs, pattern="", timeout=TIMEOUT, leads_from=0, seconds=7200):
    """Returns when the job was found hung, if it was, and what the watcher did and knew."""
    loop, pods, woken = SimulatedLoop(), Pods(logs), asyncio.Event()
    spec = run(hangTimeoutSeconds=timeout, startupTimeoutSeconds=STARTUP, progressPattern=pattern)
    s, clock = launched(attempt={"launched_at": EPOCH, "started_at": NOW}, run=spec), Clock(loop)
    jobs = SimpleNamespace(on_change=lambda handler, replay: handler(s.job.meta.key, None, s.job))
    watcher = ProgressWatcher(jobs, pods, timedelta(seconds=1800), lambda _: woken.set(), clock.now)
    result = SimpleNamespace(hung_at=NEVER, wakes=0)

    async def judge():
        while result.hung_at is NEVER:
            await woken.wait()
            woken.clear()
            result.wakes += 1
            if hangs.hung(replace(s, now=clock.now(), observation=watcher.with_progress(s.observation))):
                result.hung_at = loop.time()

    async def main():
        await asyncio.sleep(leads_from)
        tasks = [asyncio.create_task(each) for each in (watcher.run(), judge())]
        await asyncio.wait(tasks, timeout=seconds - leads_from, return_when=asyncio.FIRST_COMPLETED)
        result.seen, result.requests = watcher.with_progress(s.observation), pods.requests
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    loop.run_until_complete(main())
    loop.close()
    return result


def table(names, **cases):
    return pytest.mark.parametrize(names, cases.values(), ids=cases)


NOISE = every(20, text="waiting")


@table(
    ("logs", "options", "due"),
    the_launcher_falls_silent=([Log(every(10, 1000)), Log()], {}, 1600),
    only_a_worker_ever_printed=([Log(), Log(), Log(every(10, 100))], {}, 700),
    a_worker_printed_last=([Log(every(10, 1000)), Log(every(10, 1300))], {}, 1900),
    no_first_line=([Log(), Log()], {}, 900),
    a_late_first_line=([Log(), Log([(800, "step 1")])], {}, 1400),
    noise_is_no_progress=([Log(every(10, 1000) + NOISE), Log(NOISE)], {"pattern": r"^step \d+$"}, 1600),
    a_new_leader_counts_anew=([Log(every(10, 100))], {"leads_from": 3000}, 3600),
    a_clock_a_little_behind=([Log(every(10, 1000), skew=-1.5)], {}, 1600),
    longer_than_stalling_takes=([Log(every(10, 1000))], {"timeout": 4000}, 5000),
)
def test_a_hung_job_is_found_on_time(logs, options, due):
    assert due <= watch(*logs, **options).hung_at <= due + 5


@table(
    ("log", "earliest", "latest"),
    a_clock_far_behind=(Log(every(10, 1000), skew=-86400), 1600, 1665),
    a_clock_far_ahead=(Log(every(10, 1000), skew=86400), 1600, 1665),
    unreadable_for_a_while=(Log(every(10, 1000), unreadable=(1200, 3000)), 3340, 3465),
    a_complaint_is_no_log=(Log(every(10, 1000), unreadable=(1200, 3000), complains=True), 3340, 3465),
    a_clock_jumps_ahead=(Log(every(10, 1000), jump=(1200, 3600)), 1600, 1665),
    rotated_to_nothing=(Log(every(10, 1000), rotations=(1300,)), 1900, 1965),
)
def test_doubt_only_delays_the_verdict(log, earliest, latest):
    assert earliest <= watch(log).hung_at <= latest


@table(
    ("logs", "pattern"),
    slow_steps=([Log(every(TIMEOUT - 1))], ""),
    pods_take_turns=([Log(every(1500, since=start)) for start in (0, 500, 1000)], ""),
    one_log_cannot_be_read=([Log(every(10, 100)), Log(unreadable=(0, 9999))], ""),
    a_match_among_many_lines=([Log(every(500) + every(3, text="waiting"))], "step"),
    matches_are_rotated_away=([Log(), Log(every(500) + NOISE, rotations=range(1, 7200, 500))], "step"),
    a_clock_jumps_past_a_match=([Log(every(400) + 60 * every(400, text="waiting"), jump=(1300, 3600))], "step"),
    a_right_clock_jumps=([Log(every(10, 100) + every(10, since=900)), Log([(500, "step 1")], jump=(600, 3600))], ""),
    a_slow_clock_is_set=(
        [Log(every(10, 100) + every(10, since=900)), Log([(500, "step 1")], skew=-3600, jump=(600, 3600))],
        "",
    ),
    a_workers_last_line_is_rotated_away=(
        [
            Log([(0, "a"), (1500, "b"), *every(10, since=2400)]),
            Log([(500, "a"), (1000, "b"), (2000, "c")], rotations=(2005,)),
        ],
        "",
    ),
    a_bar_with_carriage_returns=([Log(every(500, text="\rstep 1\rstep 2\rsaving"))], r"^step \d$"),
)
def test_a_healthy_job_is_never_stopped(logs, pattern):
    assert watch(*logs, pattern=pattern, seconds=4000).hung_at is NEVER


def test_too_much_to_read_is_no_silence(monkeypatch):
    monkeypatch.setattr(progress_reader, "_SEARCH_BYTES", 500)
    assert watch(Log(NOISE), pattern="step").hung_at is NEVER


@pytest.mark.parametrize("seed", range(12))
def test_no_clock_or_outage_gets_a_job_stopped_early(seed):
    draw = random.Random(seed)
    skews = (0, -20, 40, -300, 5000, -5000)
    logs = [Log(skew=draw.choice(skews), unreadable=(at := draw.uniform(0, 3000), at + 200)) for _ in range(4)]
    last = 0
    while last < 3000:
        last += draw.uniform(0, TIMEOUT)
        draw.choice(logs).lines.append((last, "step 1"))
    assert last + TIMEOUT <= watch(*logs, pattern=draw.choice(["", "step"])).hung_at <= last + 2 * TIMEOUT + 300


def test_a_large_job_that_progresses_costs_a_read_a_minute_and_wakes_nothing():
    result = watch(*[Log(every(30))] * 512, seconds=3600)
    assert result.requests <= 62
    assert result.wakes == 0
    assert result.seen.last_progress_at >= EPOCH + timedelta(seconds=3500)


def test_without_a_timeout_a_silence_is_only_reported():
    result = watch(Log(every(10, 1000)), timeout=None)
    assert (result.hung_at, result.seen.silence.length) == (NEVER, timedelta(seconds=1800))
    assert result.seen.last_progress_at == EPOCH + timedelta(seconds=1000)
    assert watch(Log(every(10, 1000)), Log(every(10, since=6000)), timeout=None).seen.silence is None
