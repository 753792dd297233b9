"""A cluster's room is unknown, and not free, while the pods from outside the queue are first being listed."""

from types import SimpleNamespace

import pytest

from hearth.kube.errors import Unreachable
from hearth.targets.outside_pods import OutsidePods

POD = {
    "metadata": {"uid": "1", "resourceVersion": "1"},
    "spec": {"nodeName": "east-0", "containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]},
}


@pytest.mark.parametrize("items", [[POD], []], ids=["some pods", "none"])
async def test_it_settles_and_tells_once_the_first_list_has_ended(items):
    told, settled_meanwhile = [], []
    pods = OutsidePods(SimpleNamespace(), "", lambda: told.append(pods.is_settled), lambda: None)

    async def pages():
        yield {"metadata": {"resourceVersion": "1"}, "items": items}
        settled_meanwhile.append(pods.is_settled)

    pods._pages = pages
    await pods._list()
    assert (settled_meanwhile, told, len(pods.use)) == ([False], [True], len(items))


async def test_a_list_that_fails_does_not_keep_the_room_unknown():
    pods = OutsidePods(SimpleNamespace(), "", lambda: None, lambda: None)

    async def pages():
        raise Unreachable("no answer")
        yield

    pods._pages = pages
    with pytest.raises(Unreachable):
        await pods._list()
    assert pods.is_settled
