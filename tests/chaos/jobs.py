"""The jobs of a storm, and how each may end."""

from fournos.api import Cause, Phase
from fournos.sandbox.faults import NodeFault
from tests.builders import gpus, job_spec, run, template

# The image whose pulls fail at times.
FRAGILE_IMAGE = "fragile"
# With their weights. "fenced" and "long" have `fence: true`, and a long job needs its lease renewed.
BRIEF_KINDS = {"pods": 62, "fenced": 15, "fails": 8, "pipeline": 10, "lock": 2}
KINDS = BRIEF_KINDS | {"long": 3}
# No job here has such a bug, so each of these causes needs its fault.
NODE_FAULTS = {
    Cause.HARDWARE_FAILED: NodeFault.GPU_FAULT,
    Cause.DEVICE_ERROR: NodeFault.DEVICE_ERROR,
    Cause.HUNG: NodeFault.HANG,
}


def random_spec(random, kind):
    pick = random.choice
    cluster, is_fenced = pick(["east", "west", None]), kind in ("fenced", "long")
    if kind == "lock":
        return job_spec(cluster=cluster or "east", lockOnly=True)
    policies = ["Never", "Pending", "Always", "Always" if is_fenced else "Pending"]
    spec = {
        "owner": pick(["ada", "grace"]),
        "cluster": cluster,
        "exclusive": bool(cluster) and random.random() < 0.03,
        "hardware": pick([gpus(2), gpus(2), gpus(4), None]),
        "priority": pick(["high", *[None] * 9]),
        "failover": {"policy": pick(policies), "lostAfterSeconds": 0, "fence": is_fenced or pick([None, False])},
    }
    if kind == "pipeline":
        return job_spec(executionEngine={}, **spec)

    def pod(seconds, exit_code=None):
        containers = [{"name": "main", "image": pick([FRAGILE_IMAGE, "busybox", "busybox"])}]
        return template(seconds, exit_code, containers=containers, terminationGracePeriodSeconds=1)

    # Some outlast the time that it takes to notice a fault.
    seconds = {"fenced": (4, 9), "long": (30, 40)}.get(kind) or pick([(0, 1.5), (0, 1.5), (0, 1.5), (4, 9)])
    launcher = pod(round(random.uniform(*seconds), 1), int(kind == "fails"))
    limits = {"backoffLimit": pick([0, 1])} | pick([{}, {"disruptionLimit": 3}])
    limits |= pick([{}, {"hangTimeoutSeconds": 2}, {"hangTimeoutSeconds": 2}])
    policy = pick(["AtStartup", "WaitForWorkersReady"])
    return job_spec(run=run(launcher, pick([0, 0, 2]), pod(None), launcherCreationPolicy=policy, **limits), **spec)


def fell_to_faults(job):
    """Whether it failed as the manual says it may: of more faults than it allows, or of an image on no cluster."""
    status = job.status
    if status.phase is not Phase.FAILED or not status.attempt or not (cause := status.attempt.cause):
        return False
    if cause is Cause.IMAGE_PULL and status.message.startswith("No cluster can pull"):
        return True
    has_no_retry = (status.restarts or 0) >= job.traits.backoff_limit
    if cause in NODE_FAULTS:
        # What may be the program's own spends only a limit that its owner wrote.
        limit = job.traits.disruption_limit if cause is Cause.HARDWARE_FAILED else job.spec.run.disruption_limit
        return has_no_retry and (status.disruptions or 0) >= (limit or 0)
    if cause is Cause.PROGRAM_FAILED:
        return has_no_retry and "times in a row soon after the start" in status.message
    is_used_up = (status.disruptions or 0) > (job.traits.disruption_limit or 0)
    return is_used_up and (cause.is_disruption or cause.prevents_start)
