from collections import Counter
from dataclasses import replace
from itertools import combinations_with_replacement, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fournos.core.pods.shapes import MAX_RULES, REQUIRED, accepts, shape_of
from fournos.core.scheduling.filters import FILTERS, IDLE, ClusterState, Reason, ResourceFilter
from fournos.core.scheduling.fit import FitError, NodeSet, Placement, feasible_nodes, fit
from hearth.inventory.nodes import HOSTNAME_LABEL, Labels, Node, Taint

GPU = "nvidia.com/gpu"
MAINTENANCE = (Taint("maintenance"),)


def node(name="a", gpus=8, cpu=64, labels=None, has=None, **more):
    allocatable = {GPU: gpus, "cpu": cpu, "memory": 2**39, "pods": 110} | (has or {})
    return Node(name, labels=Labels(labels or {}, name), allocatable=allocatable, **more)


def pod(gpus=8, cpu=0, asks=None, **spec):
    return shape_of({"containers": [{"resources": {"limits": {GPU: gpus, "cpu": cpu} | (asks or {})}}]} | spec)


def affinity(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}}


def label(key, operator, *values, field="matchExpressions"):
    return {field: [{"key": key, "operator": operator, "values": list(values)}]}


def tolerating(**toleration):
    return {"tolerations": [toleration]}


SELECTIONS = {
    "selector": ({"nodeSelector": {"zone": "x", "rack": "7"}}, True),
    "selector with another value": ({"nodeSelector": {"zone": "y"}}, False),
    "selector with an empty value": ({"nodeSelector": {"absent": ""}}, False),
    "In": (affinity(label("zone", "In", "x", "y")), True),
    "In, absent": (affinity(label("absent", "In", "x")), False),
    "NotIn": (affinity(label("zone", "NotIn", "x")), False),
    "NotIn, absent": (affinity(label("absent", "NotIn", "x")), True),
    "Exists": (affinity(label("zone", "Exists")), True),
    "DoesNotExist": (affinity(label("zone", "DoesNotExist")), False),
    "Gt": (affinity(label("rack", "Gt", "6")), True),
    "Gt, equal": (affinity(label("rack", "Gt", "7")), False),
    "Lt compares numbers": (affinity(label("rack", "Lt", "10")), True),
    "Lt, no number": (affinity(label("zone", "Lt", "10")), False),
    "any term": (affinity(label("zone", "In", "y"), label("rack", "Exists")), True),
    "an empty term": (affinity({}), False),
    "a field": (affinity(label("metadata.name", "In", "a", field="matchFields")), True),
    "all of a term": (
        affinity(label("zone", "Exists") | label("metadata.name", "NotIn", "a", field="matchFields")),
        False,
    ),
    "selector and affinity": ({"nodeSelector": {"zone": "y"}} | affinity(label("zone", "Exists")), False),
    "host name": ({"nodeSelector": {HOSTNAME_LABEL: "a"}}, True),
    "nodeName": ({"nodeName": "b"}, False),
    "an unknown operator": (affinity(label("zone", "Like", "y")), True),
    "an unreadable selector": ({"nodeSelector": {"rack": 8}}, True),
    "too many rules": (affinity(*[label("zone", "In", "y")] * (MAX_RULES + 1)), True),
}


@pytest.mark.parametrize(("spec", "expected"), SELECTIONS.values(), ids=SELECTIONS)
def test_labels(spec, expected):
    assert accepts(pod(**spec), node(labels={"zone": "x", "rack": "7"})) is expected


TAINTS = {
    "none": ({}, Taint("sku", "gpu"), False),
    "equal": (tolerating(key="sku", value="gpu"), Taint("sku", "gpu"), True),
    "another value": (tolerating(key="sku", value="cpu"), Taint("sku", "gpu"), False),
    "exists": (tolerating(key="sku", operator="Exists"), Taint("sku", "gpu"), True),
    "everything": (tolerating(operator="Exists"), Taint("sku", "gpu", "NoExecute"), True),
    "another effect": (tolerating(operator="Exists", effect="NoSchedule"), Taint("sku", "", "NoExecute"), False),
    "only a preference": ({}, Taint("sku", "", "PreferNoSchedule"), True),
    "nodeName passes the scheduler": ({"nodeName": "a"}, Taint("sku"), True),
    "but not the kubelet": ({"nodeName": "a"}, Taint("sku", "", "NoExecute"), False),
    "added by admission": ({}, Taint("node.kubernetes.io/not-ready", "", "NoExecute"), True),
    "unreadable": ({"tolerations": "all"}, Taint("sku"), True),
}


@pytest.mark.parametrize(("spec", "taint", "expected"), TAINTS.values(), ids=TAINTS)
def test_taints(spec, taint, expected):
    assert accepts(pod(**spec), node(taints=(taint,))) is expected


def case(pods, *nodes, **more):
    return {"pods": pods if isinstance(pods, list) else [(pods, 1)], "nodes": NodeSet(nodes)} | more


FIT_ERRORS = {
    "no nodes": (case(pod()), Reason.NO_NODES, "the cluster has no nodes"),
    "larger than a node": (
        case(pod(), node("a", 4), node("b", 4)),
        Reason.TOO_LARGE,
        "no node has 8 nvidia.com/gpu; the largest has 4",
    ),
    "memory": (
        case(pod(asks={"memory": "1Ti"}), node()),
        Reason.TOO_LARGE,
        "no node has 1024Gi memory; the largest has 512Gi",
    ),
    "rdma": (case(pod(asks={"rdma/ib": 1}), node()), Reason.TOO_LARGE, "no node has 1 rdma/ib; the largest has 0"),
    "each on another node": (
        case(pod(cpu=100), node("a"), node("b", 0, cpu=128)),
        Reason.TOO_LARGE,
        "no node has 8 nvidia.com/gpu and 100 cpu; the largest has 64 cpu",
    ),
    "the large node does not match": (
        case(pod(nodeSelector={"zone": "x"}), node("a"), node("b", 4, labels={"zone": "x"})),
        Reason.TOO_LARGE,
        "no matching node has 8 nvidia.com/gpu; the largest has 4",
    ),
    "a label": (case(pod(nodeSelector={"zone": "x"}), node()), Reason.NO_MATCH, "no node has the label zone=x"),
    "a name": (case(pod(nodeName="b"), node()), Reason.NO_MATCH, "there is no node b"),
    "an affinity": (
        case(pod(**affinity(label("zone", "Exists"))), node()),
        Reason.NO_MATCH,
        "no node with its GPUs matches its node selector and affinity",
    ),
    "a taint": (
        case(pod(), node("a", taints=MAINTENANCE), node("b", 0)),
        Reason.TAINTED,
        "the nodes with its GPUs have the taint maintenance:NoSchedule, which it does not tolerate",
    ),
    "out of service": (
        case(pod(), node("a", ready=False), node("b", unschedulable=True), node("c"), avoided=["c"]),
        Reason.NODES_OUT,
        "the nodes with its GPUs are avoided after a fault or cordoned or not Ready",
    ),
    "avoided by the job alone": (
        case(replace(pod(), avoided_nodes=frozenset("a")), node("a"), node("b", 4)),
        Reason.AVOIDED,
        "the nodes with its GPUs are avoided by its team after a fault",
    ),
    "reserved": (
        case(pod(), node("a"), node("b"), used={"a": {GPU: 1}}, reserved=["b"]),
        Reason.RESERVED,
        "the nodes that have room for it are kept for another job",
    ),
    "reserved, and full anyway": (
        case(pod(), node(), used={"a": {GPU: 1}}, reserved=["a"]),
        Reason.NO_ROOM,
        "no node has 8 nvidia.com/gpu free",
    ),
    "fragments": (
        case(pod(), node("a"), node("b"), used={"a": {GPU: 1}, "b": {GPU: 1}}),
        Reason.NO_ROOM,
        "no node has 8 nvidia.com/gpu free",
    ),
    "too many pods": (
        case(pod(), node(), used={"a": {"pods": 110}}),
        Reason.NO_ROOM,
        "no node has a place for a pod free",
    ),
    "too few nodes": (case([(pod(), 4)], *map(node, "abc")), Reason.PARTLY, "only 3 of its 4 pods fit"),
    "workers leave the launcher no room": (
        case([(pod(0, cpu=8), 1), (pod(cpu=60), 2)], node("a"), node("b")),
        Reason.PARTLY,
        "only 2 of its 3 pods fit",
    ),
}


@pytest.mark.parametrize(("arguments", "reason", "message"), FIT_ERRORS.values(), ids=FIT_ERRORS)
def test_a_fit_error_says_why(arguments, reason, message):
    assert fit(**arguments) == FitError(reason, message)


PLACEMENTS = {
    "no pods": (case([(pod(), 0)]), {}),
    "the fullest first": (
        case([(pod(1), 3)], *map(node, "abc"), used={"b": {GPU: 2}, "c": {GPU: 6}}),
        {"c": 2, "b": 1},
    ),
    "the smallest whole node": (case(pod(4), node("a"), node("b", 4)), {"b": 1}),
    "a tolerated cordon": (case(pod(**tolerating(operator="Exists")), node(unschedulable=True)), {"a": 1}),
    "one host of a pool": (case(pod(nodeSelector={HOSTNAME_LABEL: "b"}), *map(node, "abc")), {"b": 1}),
    "around avoided nodes": (case(replace(pod(), avoided_nodes=frozenset("ab")), *map(node, "abc")), {"c": 1}),
    "tenths of a core": (case([(pod(0, cpu="100m"), 3)], node(cpu=0.3)), {"a": 3}),
    "a node that is only described": (case(pod(cpu=64), Node("a", allocatable={GPU: 8})), {"a": 1}),
    "overcommitted in what it does not ask for": (case(pod(), node(), used={"a": {"cpu": 99}}), {"a": 1}),
    "the launcher needs the node that workers like best": (
        case([(pod(4, nodeName="a"), 1), (pod(4), 2)], node("a", 4), node("b")),
        {"a": 1, "b": 2},
    ),
}


@pytest.mark.parametrize(("arguments", "expected"), PLACEMENTS.values(), ids=PLACEMENTS)
def test_where_pods_go(arguments, expected):
    assert {name: taken["pods"] for name, taken in fit(**arguments).taken.items()} == expected


RULES = [{}, {}, {"nodeSelector": {"zone": "x"}}, tolerating(operator="Exists"), {"nodeName": "a"}]
SHAPES = st.builds(
    lambda gpus, cpu, rule: pod(gpus, cpu, **rule), st.integers(0, 4), st.integers(0, 4), st.sampled_from(RULES)
)
NODES = st.tuples(
    *(
        st.builds(
            node,
            st.just(name),
            st.integers(2, 8),
            st.integers(2, 8),
            st.sampled_from([{}, {"zone": "x"}]),
            taints=st.sampled_from([(), (), MAINTENANCE]),
        )
        for name in "abc"
    )
)
USED = st.dictionaries(st.sampled_from("abc"), st.fixed_dictionaries({GPU: st.integers(0, 2)}))


def holds(each, *loads):
    total = sum(map(Counter, loads), Counter())
    return all(amount <= each.allocatable[resource] for resource, amount in total.items())


@settings(max_examples=400)
@given(SHAPES, SHAPES, st.integers(0, 4), NODES, USED)
def test_it_agrees_with_trying_every_assignment(launcher, worker, workers, nodes, used):
    def works(chosen):
        pairs = list(zip([launcher, *[worker] * workers], chosen, strict=True))
        return all(accepts(*pair) for pair in pairs) and all(
            holds(each, used.get(each.name), *(dict(shape.requests) for shape, on in pairs if on is each))
            for each in nodes
        )

    possible = any(works((one, *rest)) for one, rest in product(nodes, combinations_with_replacement(nodes, workers)))
    result = fit([(launcher, 1), (worker, workers)], NodeSet(nodes), used)
    assert isinstance(result, Placement) == possible
    if possible:
        assert sum(taken["pods"] for taken in result.taken.values()) == workers + 1
        assert all(holds(each, used.get(each.name), result.taken.get(each.name)) for each in nodes)


NAMES = st.frozensets(st.sampled_from("abc"), max_size=1)


@given(SHAPES, NODES, NAMES, NAMES, NAMES, NAMES, NAMES)
def test_every_filter_declares_what_it_reads(shape, nodes, dead, cordoned, avoided, reserved, own):
    """Or one node would answer for others that it is not like."""
    nodes = [replace(each, ready=each.name not in dead, unschedulable=each.name in cordoned) for each in nodes]
    shape, state = replace(shape, avoided_nodes=own), ClusterState(IDLE, avoided, reserved)
    filters = [each(shape, state) for each in FILTERS if not issubclass(each, ResourceFilter)]
    one_by_one = {each.name for each in nodes if all(test.passes(each) for test in filters)}
    assert {each.name for each in feasible_nodes(shape, NodeSet(nodes), state)} == one_by_one


FIELDS = [
    "containers",
    "initContainers",
    "resources",
    "limits",
    "cpu",
    "nodeSelector",
    "tolerations",
    "nodeName",
    "key",
    "operator",
    "values",
]
JUNK = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from(["", "In", "Gt", "8", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4),
)


@given(st.dictionaries(st.sampled_from(FIELDS), JUNK), JUNK)
def test_a_malformed_template_gets_an_answer(spec, expression):
    shape = shape_of(spec | affinity({"matchExpressions": [expression]}))
    assert isinstance(fit([(shape, 2)], NodeSet([node()])), Placement | FitError)


def test_a_runtime_class_may_bring_the_toleration_that_a_template_lacks():
    tainted = [node(taints=MAINTENANCE)]
    assert isinstance(fit([(pod(), 1)], NodeSet(tainted)), FitError)
    assert isinstance(fit([(pod(runtimeClassName="kata"), 1)], NodeSet(tainted)), Placement)
    assert isinstance(fit([(pod(runtimeClassName="kata"), 1)], NodeSet([node(unschedulable=True)])), FitError)
