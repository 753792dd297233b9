"""The barrier, with a real process for each node."""

import asyncio
import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import fournos.barrier
from fournos.barrier import BarrierError, BarrierTimeout, barrier
from fournos.sandbox.ports import free_port

ENV = {
    "FOURNOS_NODE_INDEX": "1",
    "FOURNOS_NODE_COUNT": "2",
    "FOURNOS_NODE_0_ADDRESS": "127.0.0.1",
    "FOURNOS_NODE_ADDRESSES": "launcher,worker-1,worker-2,worker-3",
    "FOURNOS_BARRIER_TOKEN": "attempt-one",
}

# A resolver that knows no name until the file named by the first argument exists, and says when it was asked.
LATE_DNS = """
import os, socket, sys, threading
real = socket.getaddrinfo
def resolve(host, *args, **kwargs):
    if sys.argv[1] == "hang":
        threading.Event().wait()
    if not os.path.exists(sys.argv[1]):
        print("unknown", flush=True)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    return real("127.0.0.1", *args, **kwargs)
socket.getaddrinfo = resolve
from fournos.barrier import barrier
barrier(timeout=float(sys.argv[2]))
"""


class Relay:
    """Stands between one node and node 0, shows node 0's answers, and can lose a line."""

    def __init__(self, upstream, lose, silently):
        self.upstream, self.lose, self.silently = upstream, lose, silently
        self.answers = asyncio.Queue()
        self.called, self.lost = asyncio.Event(), asyncio.Event()
        self.open = asyncio.Event()
        self.open.set()

    async def serve(self, reader, writer):
        self.called.set()
        await self.open.wait()
        with suppress(OSError):
            host_reader, host_writer = await asyncio.open_connection("127.0.0.1", self.upstream)
            dead = asyncio.Event()
            await asyncio.gather(self.copy(reader, host_writer, dead), self.copy(host_reader, writer, dead))
        writer.close()

    async def copy(self, reader, writer, dead):
        with suppress(OSError):
            async for line in reader:
                message = json.loads(line)
                if self.lose and self.lose in message.values() and not self.lost.is_set():
                    self.lost.set()
                    self.open.clear()
                    dead.set()
                    if not self.silently:
                        break
                if not dead.is_set():
                    writer.write(line)
                    if "answer" in message:
                        self.answers.put_nowait(message)
        if not (self.silently and dead.is_set()):
            writer.close()

    async def until(self, **expected):
        while not expected.items() <= (await self.answers.get()).items():
            pass


class Job:
    """Starts nodes on the file as it is mounted in pods, with no site-packages."""

    def __init__(self, folder):
        self.folder, self.count, self.port = folder, 2, free_port()
        self.processes, self.servers = [], []
        self.command = shutil.copy(fournos.barrier.__file__, folder / "fournos-barrier")
        (folder / "fournos").mkdir()
        shutil.copy(fournos.barrier.__file__, folder / "fournos" / "barrier.py")

    async def start(self, index, *argv, via=None, **env):
        process = await asyncio.create_subprocess_exec(
            *map(str, argv),
            cwd=self.folder,
            env={
                **ENV,
                "PATH": f"{self.folder}:{Path(sys.executable).parent}:{os.defpath}",
                "FOURNOS_NODE_INDEX": str(index),
                "FOURNOS_NODE_COUNT": str(self.count),
                "FOURNOS_BARRIER_PORT": str(via.port if via else self.port),
                **env,
            },
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            process_group=0,
        )
        self.processes.append(process)
        return process

    async def node(self, index, *arguments, **options):
        return await self.start(index, sys.executable, "-S", self.command, *arguments, **options)

    async def python(self, index, code, *arguments, **options):
        return await self.start(index, sys.executable, "-S", "-c", code, *arguments, **options)

    async def relay(self, lose=None, silently=False):
        relay = Relay(self.port, lose, silently)
        self.servers.append(await asyncio.start_server(relay.serve, "127.0.0.1"))
        relay.port = self.servers[-1].sockets[0].getsockname()[1]
        return relay

    async def connect(self):
        while True:
            with suppress(ConnectionRefusedError):
                return await asyncio.open_connection("127.0.0.1", self.port)
            await asyncio.sleep(0.01)


@pytest.fixture
async def job(tmp_path):
    job = Job(tmp_path)
    yield job
    for process in job.processes:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()
    for server in job.servers:
        server.close()


async def result(process):
    _, errors = await process.communicate()
    return process.returncode, errors.decode()


async def assert_pass(*processes):
    assert [await result(process) for process in processes] == [(0, "")] * len(processes)


async def failure(process, code=1):
    returncode, message = await result(process)
    assert returncode == code, message
    return message


async def test_nobody_passes_before_the_last_node(job):
    job.count = 3
    relay = await job.relay()
    early = [await job.node(0), await job.node(1, via=relay)]
    await relay.until(answer="wait", missing=[2])
    await relay.until(answer="wait", missing=[2])
    assert [process.returncode for process in early] == [None, None]
    await assert_pass(await job.node(2), *early)


async def test_node_0_may_come_last_and_its_name_may_resolve_late(job):
    record = job.folder / "record"
    worker = await job.python(1, LATE_DNS, record, 60, FOURNOS_NODE_0_ADDRESS="launcher.invalid")
    for _ in range(3):
        assert await worker.stdout.readline() == b"unknown\n"
    launcher = await job.node(0)
    record.touch()
    await assert_pass(worker, launcher)


@pytest.mark.parametrize("resolver", ["never", "hang"])
async def test_a_name_that_never_resolves_is_named_at_the_deadline(job, resolver):
    worker = await job.python(1, LATE_DNS, resolver, 0.3, FOURNOS_NODE_0_ADDRESS="launcher.invalid")
    launcher = await job.node(0, "--timeout", 0.3)
    assert "missing: node 0 (launcher.invalid); cannot reach node 0: its name does not resolve" in await failure(worker)
    assert "missing: node 1 (worker-1)" in await failure(launcher)


@pytest.mark.parametrize("shell", [False, True], ids=["one process", "a process for each call"])
async def test_repeated_barriers_keep_the_nodes_in_step(job, shell):
    job.count, rounds = 3, 5 if shell else 30
    script = f"for i in $(seq 0 {rounds - 1}); do echo $i >> rounds; fournos-barrier --timeout 60 || exit; done"
    code = f"""
from fournos.barrier import barrier
for i in range({rounds}):
    print(i, file=open("rounds", "a"), flush=True)
    barrier("step", timeout=60)
"""
    await assert_pass(*[await (job.start(i, "sh", "-c", script) if shell else job.python(i, code)) for i in range(3)])
    assert (job.folder / "rounds").read_text().split() == [str(i) for i in range(rounds) for _ in range(3)]


@pytest.mark.parametrize(
    ("lose", "silently"),
    [
        pytest.param("wait", False, id="wait_is_lost"),
        pytest.param("go", False, id="go_is_lost"),
        pytest.param("leave", False, id="leave_is_lost"),
        pytest.param("go", True, id="go_is_lost_silently"),
    ],
)
async def test_a_lost_message_neither_strands_a_node_nor_counts_for_the_next_barrier(job, lose, silently):
    job.count = 3
    script = "for i in 1 2; do echo $i >> rounds; fournos-barrier --timeout 60 || exit; done"
    relay = await job.relay(lose, silently)
    nodes = [await job.start(0, "sh", "-c", script), await job.start(1, "sh", "-c", script, via=relay)]
    await (relay.lost.wait() if lose == "wait" else relay.until(answer="wait"))
    witness = await job.relay()
    nodes.append(await job.start(2, "sh", "-c", script, via=witness))
    await relay.lost.wait()
    if lose != "wait":
        await witness.until(detail="node 0 is still at the barrier before")
    relay.open.set()
    await assert_pass(*nodes)
    assert (job.folder / "rounds").read_text().split() == list("111222")


async def test_node_0_fails_rather_than_leave_a_node_unreleased(job):
    relay = await job.relay(lose="go")
    await job.node(1, via=relay)
    message = await failure(await job.node(0, "--timeout", 5))
    assert "missing: node 1 (worker-1); every node arrived, but these never confirmed" in message


async def test_when_node_0_times_out_every_node_names_the_missing_ones(job):
    job.count = 4
    relay = await job.relay()
    worker = await job.node(2, "--timeout", "inf", via=relay)
    await relay.called.wait()
    for process in await job.node(0, "--timeout", 2), worker:
        assert "missing: node 1 (worker-1), node 3 (worker-3)" in await failure(process)


async def test_a_node_that_gave_up_is_neither_blamed_nor_counted(job):
    job.count = 3
    launcher = await job.node(0)
    (await job.connect())[1].close()
    assert (await failure(await job.node(1, "--timeout", 1))).endswith("missing: node 2 (worker-2)\n")
    assert "missing: node 1 (worker-1); came and went: node 1" in await failure(await job.node(2, "--timeout", 1))
    await assert_pass(await job.node(1), await job.node(2), launcher)


@pytest.mark.parametrize(
    ("name", "env", "reason"),
    [
        pytest.param("train", {}, "node 0 is at barrier 'load'", id="another_name"),
        pytest.param(
            "load", {"FOURNOS_BARRIER_TOKEN": "attempt-twö"}, "belongs to another job or attempt", id="another_token"
        ),
        pytest.param("load", {"FOURNOS_NODE_COUNT": "3"}, "its job has 2 nodes", id="another_size"),
    ],
)
async def test_a_node_of_another_barrier_is_told_why_and_does_not_count(job, name, env, reason):
    launcher = await job.node(0, "load")
    (await job.connect())[1].close()
    message = await failure(await job.node(1, name, "--timeout", 1, **env))
    assert reason in message
    assert "attempt-" not in message
    await assert_pass(await job.node(1, "load"), launcher)


async def test_garbage_and_stalled_clients_disturb_nobody(job):
    launcher = await job.node(0)
    wrong_index = json.dumps({"token": "attempt-one", "count": 2, "index": [1]}).encode()
    for junk in b"GET / HTTP/1.1\r\n", b"\xff\xfe\n", b"7\n", b"[" * 9999 + b"\n", b"x" * 10**6, wrong_index + b"\n":
        reader, writer = await job.connect()
        writer.write(junk)
        with suppress(ConnectionError):
            assert b'"go"' not in await reader.read()
        writer.close()
    stalled = [(await job.connect())[1] for _ in range(300)]
    stalled[-1].write(b'{"token": "attem')
    await assert_pass(await job.node(1), launcher)
    for writer in stalled:
        writer.close()


async def test_two_processes_of_one_node_get_a_clear_error(job):
    job.count = 3
    relay = await job.relay()
    launcher, first = await job.node(0), await job.node(1, via=relay)
    await relay.until(answer="wait")
    assert "only one process on a node" in await failure(await job.node(0), code=2)
    second = await job.node(1)
    assert "another process on node 1" in await failure(first, code=2)
    await assert_pass(await job.node(2), second, launcher)


async def test_a_single_node_passes_at_once(job):
    job.count = 1
    await assert_pass(await job.node(0, FOURNOS_NODE_0_ADDRESS="", FOURNOS_BARRIER_TOKEN=""))


@pytest.fixture
def pod_env(monkeypatch):
    for key, value in {**ENV, "FOURNOS_BARRIER_PORT": str(free_port())}.items():
        monkeypatch.setenv(key, value)


def test_the_timeout_carries_the_missing_indexes(pod_env):
    with pytest.raises(BarrierTimeout) as raised:
        barrier(timeout=0.05)
    assert raised.value.missing == (0,)


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        pytest.param({"FOURNOS_NODE_COUNT": ""}, {}, "FOURNOS_NODE_COUNT is not set", id="no_count"),
        pytest.param(
            {"FOURNOS_NODE_INDEX": "2"},
            {},
            "FOURNOS_NODE_INDEX must be a whole number from 0 to 1, not '2'",
            id="index_out_of_range",
        ),
        pytest.param(
            {"FOURNOS_BARRIER_PORT": "http"}, {}, "FOURNOS_BARRIER_PORT must be a whole number", id="port_is_a_word"
        ),
        pytest.param({"FOURNOS_BARRIER_TOKEN": ""}, {}, "FOURNOS_BARRIER_TOKEN is not set", id="no_token"),
        pytest.param({}, {"name": ""}, "the name must be", id="empty_name"),
        pytest.param({}, {"name": 30}, "the name must be", id="name_is_a_number"),
        pytest.param({}, {"timeout": 0}, "the timeout must be", id="zero_timeout"),
        pytest.param({}, {"timeout": float("nan")}, "the timeout must be", id="nan_timeout"),
    ],
)
def test_bad_input_is_named(pod_env, monkeypatch, env, arguments, message):
    for key, value in env.items():
        monkeypatch.setenv(key, value)
    with pytest.raises(BarrierError, match=message):
        barrier(**arguments)
