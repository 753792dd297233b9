"""The Python client's thread ends with it, and never keeps a program from ending. The hub is a stand-in."""

import subprocess
import sys

PROGRAM = """
import asyncio, contextlib, gc, os, signal, sys, threading, traceback, types
from fournos import client

waiting, cancelled = threading.Event(), threading.Event()

async def for_ever():
    try:
        waiting.set()
        await asyncio.Future()
    finally:
        cancelled.set()

@contextlib.asynccontextmanager
async def connect(options, warn):
    if options.context:
        raise client.CommandError("no such context")
    yield types.SimpleNamespace(heartbeat=types.SimpleNamespace(check=for_ever))

client.connect = connect
signal.signal(signal.SIGINT, signal.default_int_handler)

with contextlib.suppress(client.Error):
    client.Client(context="absent")
assert threading.active_count() == 1, "a client that could not connect left its thread"

with client.Client() as hub:
    other = threading.Thread(target=hub.stale_since)
    other.start()
    waiting.wait()
other.join()
hub.close()
with contextlib.suppress(client.Error):
    hub.stale_since()
assert cancelled.is_set() and threading.active_count() == 1, "closing left another thread's call running"

def interrupt_once_it_blocks():
    waiting.wait()
    while "start_task_soon" in str(traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])):
        os.sched_yield()
    os.kill(os.getpid(), signal.SIGINT)

waiting.clear(), cancelled.clear()
with client.Client() as hub, contextlib.suppress(KeyboardInterrupt):
    try:
        threading.Thread(target=interrupt_once_it_blocks).start()
        hub.stale_since()
    finally:
        assert cancelled.wait(10), "an interrupted call goes on"

client.Client()
gc.collect()
never_closed = client.Client()
"""


def test_a_program_ends_whether_its_clients_fail_are_interrupted_or_stay_open():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
