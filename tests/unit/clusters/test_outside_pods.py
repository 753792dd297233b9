"""A cluster's room is unknown, and not free, while the pods from outside the queue are first being listed."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from hearth.kube.errors import Forbidden, Unreachable
from hearth.targets.outside_pods import OutsidePods

POD = {
    "metadata": {"uid": "1", "resourceVersion": "1"},
    "spec": {"nodeName": "east-0", "containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]},
}


class Server:
    """Stands in for a client."""

    def __init__(self, items=(POD,), list_error=None, watch_error=None):
        self.items, self.list_error, self.watch_error = items, list_error, watch_error
        self.lists, self.watches, self.told = 0, asyncio.Queue(), asyncio.Queue()
        self.pods = OutsidePods(self, "", lambda: self.told.put_nowait(set(self.pods.use)))

    async def pages(self, *_, **__):
        if self.list_error:
            raise self.list_error
        self.lists += 1
        yield {"metadata": {"resourceVersion": "1"}, "items": self.items}
        await asyncio.sleep(0)
        self.use_while_listing = self.pods.use

    async def lines(self, _, query):
        self.watches.put_nowait(query)
        if self.watch_error:
            raise self.watch_error
        if query["timeoutSeconds"] > 1:
            yield await asyncio.Future()

    @asynccontextmanager
    async def watched(self):
        task = asyncio.create_task(self.pods.informer.run())
        try:
            yield self
        finally:
            task.cancel()


@pytest.mark.parametrize(("items", "nodes"), [([POD], {"east-0"}), ([], set())], ids=["some pods", "none"])
async def test_it_tells_once_the_first_list_has_ended(items, nodes):
    async with Server(items).watched() as server:
        assert (await server.told.get(), server.use_while_listing) == (nodes, None)


@pytest.mark.parametrize("error", [Unreachable("no answer"), Forbidden("no right")], ids=str)
async def test_a_list_that_fails_does_not_keep_the_room_unknown(error):
    async with Server(list_error=error).watched() as server:
        assert await server.told.get() == set()


async def test_while_only_the_watch_is_refused_nothing_counts_and_nothing_is_listed():
    async with Server(watch_error=Forbidden("no right")).watched() as server:
        for _ in range(3):
            await server.watches.get()
        assert (server.lists, server.pods.use) == (1, {})
        assert [server.told.get_nowait() for _ in range(server.told.qsize())] == [{"east-0"}, set()]

        server.watch_error = None
        assert (await server.told.get(), server.lists) == ({"east-0"}, 2)
