import asyncio
import socket
import threading
from types import SimpleNamespace

from fournos.daemon.main import _until_signalled


def test_hanging_lookups_of_dead_clusters_leave_threads_for_a_live_one(monkeypatch):
    released, answers = threading.Event(), []

    def resolve(host, *_):
        if host == "dead":
            released.wait()
        return host

    async def run():
        loop = asyncio.get_running_loop()
        dead = [asyncio.ensure_future(loop.getaddrinfo("dead", 443)) for _ in range(4 * 64)]
        try:
            await asyncio.sleep(0)
            answers.append(await asyncio.wait_for(loop.getaddrinfo("live", 443), 30))
        finally:
            released.set()
            await asyncio.gather(*dead)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(_until_signalled(SimpleNamespace(run=run)))
    assert answers == ["live"]
