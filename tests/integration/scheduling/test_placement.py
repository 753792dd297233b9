"""Jobs go only where their pods fit. The scheduler is real; the nodes are simulated."""

import json
from datetime import UTC, datetime

import pytest

from fournos.sandbox.nodes import add_nodes
from hearth.objects import dig, timestamp, true_condition
from tests import kinds as r
from tests.builders import H100, SLOT, gpus, group, job_spec, run, template
from tests.integration.hub import IMPATIENT, QUEUE, WORKLOAD
from tests.integration.world import eventually, purge

MAINTENANCE = {"key": "maintenance", "effect": "NoSchedule"}


@pytest.fixture
def settings():
    return IMPATIENT | {"FOURNOS_RESERVE_AFTER_SEC": "3"}


async def fleet_of(world, **nodes):
    for cluster, options in nodes.items():
        await world.set_nodes(cluster, **options)
    for cluster in nodes:
        await world.put_secret(cluster)
    for cluster in nodes:
        await world.cluster(cluster, health="Healthy", room=bool)
        await eventually(
            lambda cluster=cluster: world.quota(cluster),
            lambda quota: any(name != SLOT and count != "0" for name, count in quota.items()),
        )


async def room(world, cluster, free, largest):
    await world.cluster(cluster, room=lambda seen: seen and (seen[0]["free"], seen[0]["largestPod"]) == (free, largest))


async def small(world, name, node=None, count=1, **more):
    pod = template("forever", **{"nodeSelector": {"kubernetes.io/hostname": node}} if node else {})
    await world.submit(name, cluster="east", exclusive=False, hardware=gpus(count), run=run(pod), **more)


async def runs_at_first_try(world, name, cluster):
    await world.job(name, "Running", cluster=cluster, pastAttempts=None)


async def versions(world, names):
    jobs = [await world.hub.get(r.JOBS, name, WORKLOAD) for name in names]
    return [job["metadata"]["resourceVersion"] for job in jobs]


async def test_scattered_gpus_send_a_job_elsewhere_and_new_room_lets_in_only_the_first(world):
    await fleet_of(world, east={"count": 2}, west={})
    for node in ("east-0", "east-1"):
        await small(world, f"on-{node}", node)
        await world.job(f"on-{node}", "Running")
    await room(world, "east", free=14, largest=7)
    await world.submit("train")
    await runs_at_first_try(world, "train", "west")

    names = [f"waits-{number}" for number in range(4)]
    for name in names:
        await world.submit(name, clusters=["east"])
        await world.job(name, "Pending", "no node has 8 nvidia.com/gpu free")
    before = await versions(world, names[1:])
    await world.finish("east", "on-east-0")
    await runs_at_first_try(world, names[0], "east")
    assert await versions(world, names[1:]) == before


async def test_a_pod_larger_than_the_nodes_goes_elsewhere_or_takes_no_quota(world):
    await fleet_of(world, east={"count": 4, "gpus": 4}, west={})
    await world.submit("train")
    await runs_at_first_try(world, "train", "west")
    await world.submit("huge", hardware=gpus(16))
    status = await world.job("huge", "Pending", "no node has 16 nvidia.com/gpu; the largest has 4", attempt=None)
    assert status["conditions"][0]["reason"] == "NeverFits"
    await world.set_nodes("east", gpus=16)
    await runs_at_first_try(world, "huge", "east")


async def test_a_taint_keeps_off_only_those_that_do_not_tolerate_it(world):
    await fleet_of(world, east={"taints": [MAINTENANCE]}, west={})
    await room(world, "east", free=0, largest=0)
    await world.submit("train")
    await runs_at_first_try(world, "train", "west")
    await world.submit("tolerant", run=run(template("forever", tolerations=[MAINTENANCE | {"operator": "Exists"}])))
    await runs_at_first_try(world, "tolerant", "east")


async def test_pods_from_outside_the_queue_count(world):
    east = world.server("east").client
    await fleet_of(world, east={}, west={})
    container = {"name": "main", "image": "busybox", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    await east.create(
        r.PODS, {"metadata": {"name": "squatter", "namespace": "default"}, "spec": {"containers": [container]}}
    )
    try:
        await room(world, "east", free=0, largest=0)
        await world.submit("train", hardware=gpus(4))
        await runs_at_first_try(world, "train", "west")
        await world.submit("stays", cluster="east", failover={"policy": "Never"})
        await world.job("stays", "Pending", "pods from outside the queue")
    finally:
        await purge(east, r.PODS, "default")
    await runs_at_first_try(world, "stays", "east")


@pytest.mark.parametrize(("first", "second"), [("a", "b"), ("b", "a")])
async def test_two_gangs_never_hold_half_a_cluster_each(world, first, second):
    # The quota is enough for both, and the nodes for three of their four pods.
    await fleet_of(world, east={"count": 3})
    for name in (first, second):
        await world.submit(name, hardware=gpus(10), run=run(workers=2))
    await world.job(first, "Running", workers={"ready": 2, "desired": 2})
    await world.job(second, "Pending", "only")
    assert await world.on_target("east", r.PODS, second) == []
    await world.finish("east", first)
    await runs_at_first_try(world, second, "east")


def offers(free):
    return [{"gpuType": "h100", "free": free, "largestPod": free}]


async def test_only_gpus_that_the_queue_would_give_are_reported_as_free(world):
    await fleet_of(world, east={})
    await world.edit_cluster("east", manageQuota=False)
    for policy, free in (("Hold", 0), ("None", 8)):
        await world.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"stopPolicy": policy}})
        await world.cluster("east", room=offers(free))
    cut = {"spec": {"resourceGroups": [group(east={SLOT: 100, H100: 3})]}}
    await world.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, cut)
    await world.cluster("east", room=offers(3))


async def test_room_is_kept_for_a_large_job_that_small_ones_overtake(world):
    await fleet_of(world, east={})
    await world.priority_class("urgent", 100)
    await small(world, "first")
    await world.job("first", "Running")
    await world.submit("large")
    await world.job("large", "Pending")
    await small(world, "second")
    await world.job("second", "Running")
    await world.job("large", "Pending", roomKeptOn="east")
    await world.cluster("east", room=offers(0))

    await small(world, "third")
    await world.job("third", "Pending", "room is kept there for the job large")
    await small(world, "hurried", priority="urgent")
    for name in ("hurried", "first", "second"):
        await world.job(name, "Running")
        await world.finish("east", name)
    await runs_at_first_try(world, "large", "east")
    await world.finish("east", "large")
    await runs_at_first_try(world, "third", "east")


async def test_an_urgent_job_whose_victims_were_the_wrong_ones_evicts_nobody_twice(world):
    await fleet_of(world, east={"count": 2, "gpus": 2})
    await world.priority_class("urgent", 100)
    # Kueue evicts the newest, which are on different nodes.
    names = {"a": "east-0", "b": "east-1", "c": "east-0", "d": "east-1"}
    for name, node in names.items():
        await small(world, name, node)
        await world.job(name, "Running")
        admitted = dig(await world.job(name), "attempt", "admittedAt")
        if name == "b":  # Kueue tells their ages apart only by whole seconds.
            await eventually(lambda at=admitted: timestamp(datetime.now(UTC)) > at)
    await world.submit("urgent", hardware=gpus(2), priority="urgent")
    await world.job("urgent", "Pending", roomKeptOn="east")
    await world.job("d", "Running", attempt=lambda attempt: attempt["number"] == 2)
    await world.job("c", "Pending")
    await world.finish("east", "a")
    await runs_at_first_try(world, "urgent", "east")
    await runs_at_first_try(world, "b", "east")
    await world.job("d", "Running", attempt=lambda attempt: attempt["number"] == 2)


async def test_a_redirect_never_lowers_the_gpu_memory(world):
    await fleet_of(world, east={"product": "NVIDIA-A100-SXM4-80GB"}, west={"product": "NVIDIA-A100-SXM4-40GB"})
    await world.cut("east")
    await world.submit("stays", cluster="east", hardware=gpus(8, "a100"))
    await world.job("stays", "Pending", "with at least 80 GB", redirectedFrom=None)
    await world.submit("modest", cluster="east", hardware=gpus(8, "a100") | {"minGpuMemoryGB": 40})
    await runs_at_first_try(world, "modest", "west")


async def test_a_job_takes_the_first_of_its_gpu_types_that_has_room(world):
    await fleet_of(world, east={"product": "NVIDIA-A100-SXM4-80GB"}, west={})
    either = {"gpuTypes": ["h100", "a100"], "gpuCount": 8}
    for name, gpu_type in {"first": "h100", "second": "a100"}.items():
        await world.submit(name, hardware=either)
        await world.job(name, "Running", gpuType=gpu_type)
    await world.submit("third", hardware=either)
    await world.job("third", "Pending", "h100 or a100")
    await world.finish("east", "second")
    await world.job("third", "Running", cluster="east", gpuType="a100")
    [pod] = await world.pods("east", "third", 1)
    assert {"name": "FOURNOS_GPU_TYPE", "value": "a100"} in pod["spec"]["containers"][0]["env"]


async def test_a_job_runs_only_where_it_said_and_under_never_stays_where_it_ran(fleet):
    await fleet.priority_class("urgent", 100)
    await fleet.submit("only-west", failover={"clusters": ["west"]})
    await runs_at_first_try(fleet, "only-west", "west")
    await fleet.submit("never", failover={"policy": "Never"})
    await runs_at_first_try(fleet, "never", "east")
    await fleet.delete_job("only-west")

    await fleet.submit("urgent", clusters=["east"], priority="urgent")
    await fleet.job("urgent", "Running", cluster="east")
    await fleet.job("never", "Pending", "on cluster east")
    await fleet.finish("east", "urgent")
    await fleet.job("never", "Running", cluster="east")


async def test_a_pool_that_scales_from_zero_gets_time_to_boot_and_is_left_when_no_node_comes(world):
    await world.add_clusters("east", "west")
    await world.set_nodes("east", count=0)
    pool = {"gpuType": "h100", "gpusPerNode": 8, "maxNodes": 2, "nodeSelector": {"pool": "gpu"}}
    await world.edit_cluster("east", autoscaled=[pool])
    await world.cluster("east", gpuSummary="16x H100")
    await world.submit("boots", cluster="east", exclusive=False)
    await world.job("boots", "Admitted", "Unschedulable")
    await world.probes("east", 15)
    await add_nodes(world.server("east").client, "booted", labels={"pool": "gpu"})
    await runs_at_first_try(world, "boots", "east")
    assert true_condition(await world.workload("boots"), "Admitted")

    await world.submit("gives-up", cluster="east", exclusive=False, run=run(startupTimeoutSeconds=3))
    status = await world.job("gives-up", "Running", cluster="west")
    assert status["pastAttempts"][0]["cause"] == "Unschedulable"


async def test_the_commands_tell_where_a_job_fits(world, cli):
    await fleet_of(world, east={"count": 4, "gpus": 4}, west={"taints": [MAINTENANCE]})
    await room(world, "east", free=16, largest=4)  # It is zero until the daemon has seen the quota.
    rows = {line.split()[0]: line.split()[4:6] for line in (await cli("clusters")).stdout.splitlines()}
    assert rows == {"NAME": ["FREE", "LARGEST-POD"], "east": ["16", "4"], "west": ["0", "0"]}

    async def dry_run(code, **spec):
        job = {
            "apiVersion": "fournos.dev/v1",
            "kind": "FournosJob",
            "metadata": {"name": "train"},
            "spec": job_spec(**spec),
        }
        return (await cli("submit", "-", "--dry-run", stdin=json.dumps(job), code=code)).output

    nowhere = await dry_run(1)
    assert "on east: no node has 8 nvidia.com/gpu; the largest has 4" in nowhere
    assert "on west: the nodes with its GPUs have the taint maintenance" in nowhere
    small_job = {"cluster": "east", "hardware": gpus(1)}
    assert "takes all of cluster east" in await dry_run(0, **small_job)
    for cause, pod in {
        "PodSecurity": template(hostNetwork=True),
        "comand": template(containers=[{"name": "main", "image": "busybox", "comand": ["true"]}]),
        "lacks PersistentVolumeClaim data": template(
            volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
        ),
    }.items():
        assert cause in await dry_run(1, run=run(pod), **small_job)

    await world.submit("train", clusters=["east"])
    await world.job("train", "Pending", "the largest has 4")
    lines = [" ".join(line.split()) for line in (await cli("describe", "train")).stdout.splitlines()]
    assert "east no node has 8 nvidia.com/gpu; the largest has 4" in lines
    assert "west the job does not allow it" in lines
