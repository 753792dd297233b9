"""`fit` and the packing of small pods, beside the real kube-scheduler."""

import asyncio
import random
from collections import Counter, defaultdict

from fournos.core.pods.shapes import REQUIRED, accepts, shape_of
from fournos.core.scheduling.fit import NodeSet, Placement, fit
from hearth.inventory.nodes import HOSTNAME_LABEL, NodeParser
from hearth.inventory.requests import pod_requests
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import TARGET_NS
from tests.integration.world import condition, eventually

GPU, CASES = "nvidia.com/gpu", 32
TAINTS = [{"key": "sku", "value": "gpu", "effect": each} for each in ("NoSchedule", "NoExecute", "PreferNoSchedule")]
TOLERATIONS = [
    {"operator": "Exists"},
    {"key": "sku", "value": "gpu"},
    {"key": "sku", "value": "cpu"},
    {"key": "sku", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
]


def random_node(chance, case, index):
    name = f"case-{case}-{index}"
    labels = {"case": str(case), HOSTNAME_LABEL: name, "rack": str(chance.randint(8, 11))}
    size = {GPU: chance.choice([4, 8]), "cpu": chance.choice([4, 8]), "memory": "8Gi", "pods": chance.choice([2, 9, 9])}
    size |= chance.choice([{}, {"rdma/ib": 2}, {"rdma/ib": 1}])
    return {
        "metadata": {"name": name, "labels": labels | chance.choice([{}, {"zone": "x"}, {"zone": "y"}])},
        "spec": {"taints": chance.sample(TAINTS, chance.random() < 0.4), "unschedulable": chance.random() < 0.15},
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def random_term(chance, case):
    node = f"case-{case}-{chance.randrange(3)}"
    key, operator, values = chance.choice(
        [
            ("zone", chance.choice(["In", "NotIn"]), ["x"]),
            ("zone", chance.choice(["Exists", "DoesNotExist"]), []),
            ("rack", chance.choice(["Gt", "Lt"]), [chance.choice(["9", "10"])]),
            (chance.choice([HOSTNAME_LABEL, "metadata.name"]), chance.choice(["In", "NotIn"]), [node]),
        ]
    )
    field = "matchFields" if key == "metadata.name" else "matchExpressions"
    return {field: [{"key": key, "operator": operator, "values": values}]}


def random_spec(chance, case):
    def container(name, **limits):
        asked = {"cpu": chance.choice(["100m", "700m", "2"]), "memory": chance.choice(["512Mi", "1Gi", "3Gi"])}
        field = chance.choice(["limits", "requests"])
        return {"name": name, "image": "busybox", "resources": {"limits": limits} | {field: asked | limits}}

    devices = {GPU: chance.choice([0, 1, 2, 4, 8])} | chance.choice([{}, {}, {}, {"rdma/ib": 1}])
    starters = [container("init"), container("sidecar") | {"restartPolicy": "Always"}]
    terms = [random_term(chance, case) for _ in range(chance.randrange(3))]
    return {
        "containers": [container("main", **devices)],
        "initContainers": chance.sample(starters, chance.randrange(3)),
        "nodeSelector": {"case": str(case)},
        "tolerations": chance.sample(TOLERATIONS, chance.randrange(2)),
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}} if terms else None,
    }


async def schedule(client, name, spec):
    """The node that the scheduler chooses, or None if it finds none."""
    pod = template(manual=True, **spec)
    await client.create(r.PODS, pod | {"metadata": pod["metadata"] | {"name": name, "namespace": TARGET_NS}})
    pod = await eventually(
        lambda: client.get(r.PODS, name, TARGET_NS), lambda seen: condition(seen["status"], "PodScheduled")
    )
    return pod["spec"].get("nodeName")


async def test_fit_agrees_with_the_scheduler_on_random_cases(world):
    client, parse, verdicts = world.server("west").client, NodeParser(), Counter()

    async def add_node(node):
        return parse(await client.create(r.NODES, node))

    async def try_case(case, chance, nodes):
        """Two kinds of pod, one after the other, so that the second meets nodes that are in use."""
        used = defaultdict(Counter)
        for kind in range(2):
            spec, count = random_spec(chance, case), chance.randint(1, 3)
            verdict = fit([(shape_of(spec), count)], NodeSet(nodes), used)
            chosen = [await schedule(client, f"case-{case}-{kind}-{index}", spec) for index in range(count)]
            assert isinstance(verdict, Placement) == all(chosen), (spec, nodes, used, verdict, chosen)
            assert all(accepts(shape_of(spec), node) for node in nodes if node.name in chosen)
            for name in filter(None, chosen):
                used[name].update(pod_requests(spec))
            verdicts[getattr(verdict, "reason", "fits")] += 1

    chances = [random.Random(case) for case in range(CASES)]
    pools = [
        await asyncio.gather(*(add_node(random_node(chance, case, index)) for index in range(3)))
        for case, chance in enumerate(chances)
    ]
    try:
        # The scheduler hears of nodes in order, so once it knows a last one, it knows them all.
        await add_node(random_node(random.Random(0), CASES, 0) | {"spec": {"taints": []}})
        await schedule(client, "last", {"nodeSelector": {"case": str(CASES)}})
        await eventually(lambda: client.get(r.PODS, "last", TARGET_NS), lambda seen: "nodeName" in seen["spec"])
        await asyncio.gather(*map(try_case, range(CASES), chances, pools))
    finally:
        await client.request("DELETE", r.PODS.path(TARGET_NS))
    print(verdicts)
    assert verdicts.keys() >= {"fits", "NoMatch", "TooLarge", "Tainted", "NoRoom", "Partly"}


async def test_small_pods_share_a_node_and_leave_the_others_whole(world):
    await world.set_nodes("east", count=3)
    await world.add_clusters("east")
    # Left alone, the scheduler would spread these for their CPU and memory, and a gang for its Service too.
    hungry = [{"name": "main", "image": "busybox", "resources": {"requests": {"cpu": 11, "memory": "120Gi"}}}]
    pod = template("forever", containers=hungry)
    jobs = {"one": 1, "gang": 6, "another": 1}
    for name, count in jobs.items():
        await world.submit(name, hardware=gpus(count), run=run(pod, count - 1, pod, framework="Torch"))
        await world.job(name, "Running")

    pods = [pod for name, count in jobs.items() for pod in await world.pods("east", name, count)]
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 1
