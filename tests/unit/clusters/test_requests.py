import pytest

from hearth.inventory.requests import pod_requests


def asks(limits=None, **requests):
    return {"resources": {"requests": requests, "limits": limits}}


def sidecar(**requests):
    return asks(**requests) | {"restartPolicy": "Always"}


CASES = {
    "nothing": ({"containers": [{}]}, {}),
    "containers add up": ({"containers": [asks(cpu="500m", memory="1Ki"), asks(cpu=2)]}, {"cpu": 2.5, "memory": 1024}),
    "a limit is the request": ({"containers": [asks({"rdma/ib": 1, "cpu": 8}, cpu=1)]}, {"rdma/ib": 1, "cpu": 1}),
    "a request of zero stands": ({"containers": [asks({"cpu": 8}, cpu="0")]}, {}),
    "the largest init container": (
        {"initContainers": [asks(cpu=4), asks(cpu=3, memory=1)], "containers": [asks(cpu=1, memory=5)]},
        {"cpu": 4, "memory": 5},
    ),
    "a sidecar stays": ({"initContainers": [sidecar(cpu=2)], "containers": [asks(cpu=1)]}, {"cpu": 3}),
    "init after a sidecar": ({"initContainers": [sidecar(cpu=2), asks(cpu=4)], "containers": [{}]}, {"cpu": 6}),
    "init before a sidecar": ({"initContainers": [asks(cpu=4), sidecar(cpu=2)], "containers": [{}]}, {"cpu": 4}),
    "overhead": ({"containers": [asks(cpu=1)], "overhead": {"cpu": "250m"}}, {"cpu": 1.25}),
    "the pod's own request": (asks(cpu=4) | {"containers": [asks(cpu=1, memory=5)]}, {"cpu": 4, "memory": 5}),
    "the pod's own limit": (asks({"cpu": 4, "memory": 9}) | {"containers": [asks(cpu=1)]}, {"cpu": 1, "memory": 9}),
    "unreadable amounts": (
        {"containers": [asks(a="lots", b=None, c="NaN", d="1e999999999", e=-1, f=[], g="sNaN")]},
        {},
    ),
    "unreadable containers": ({"containers": [7, {"resources": {"limits": []}}], "initContainers": "x"}, {}),
}


@pytest.mark.parametrize(("spec", "expected"), CASES.values(), ids=CASES)
def test_what_a_pod_takes(spec, expected):
    assert pod_requests(spec) == expected | {"pods": 1}
