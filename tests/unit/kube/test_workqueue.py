import asyncio

from prometheus_client import CollectorRegistry

from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kube.workqueue import WorkQueue


async def test_keys_come_once_each_by_rank_then_by_arrival():
    queue = WorkQueue()
    for key, rank in (("late", (2,)), ("raised", (3,)), ("soon", (1,)), ("new", ()), ("raised", ()), ("new", (9,))):
        queue.add(key, rank)
    assert [await queue.get() for _ in range(len(queue))] == ["new", "raised", "soon", "late"]


async def test_a_key_has_one_worker_and_news_during_its_pass_is_not_lost():
    queue = WorkQueue()
    queue.add("a")
    assert await queue.get() == "a"
    queue.add("a")
    queue.add("b")
    assert await queue.get() == "b"
    queue.done("a")
    assert await queue.get() == "a"


async def test_the_earliest_timer_wins():
    queue = WorkQueue()
    for seconds in (3600, 0, 3600):
        queue.add_after("a", seconds)
    assert await queue.get() == "a"


async def test_a_key_that_raises_is_retried_and_stops_no_other():
    calls, mended, registry = [], asyncio.Event(), CollectorRegistry()

    async def reconcile(key):
        calls.append(key)
        if key == "bad" and calls.count("bad") < 3:
            raise ZeroDivisionError
        if key == "bad":
            mended.set()

    controller = Controller("test", reconcile, ControllerMetrics(registry))
    controller.queue.add("bad")
    controller.queue.add("good")
    task = asyncio.create_task(controller.run())
    await mended.wait()
    task.cancel()
    assert sorted(calls) == ["bad", "bad", "bad", "good"]
    assert registry.get_sample_value("fournos_reconcile_errors_total", {"controller": "test"}) == 2
