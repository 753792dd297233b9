"""How quickly a crash is explained and its gang replaced, at the default settings. The bad GPU is simulated."""

import time

from benchmarks.rig import report
from fournos.sandbox.nodes import add_nodes
from fournos.sandbox.pod_script import OUTPUT
from hearth.objects import dig
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import TARGET_NS, WORKLOAD
from tests.integration.world import eventually

LARGE, LINES = 512, 200


async def crashes(rig):
    east = rig.server("east").client
    rig.watches.append(rig.watch(east, r.PODS, TARGET_NS, lambda pod: pod["status"]["phase"]))
    rig.watches.append(rig.watch(rig.hub, r.JOBS, WORKLOAD, lambda job: dig(job, "status", "attempt", "cause")))
    await add_nodes(east, "gang", count=LARGE // 8 + 2)

    crashed = await _crash(rig, "four", template("forever"), pods=4, gpus_each=8)
    pending = rig.seen[r.PODS, "Pending"]
    await eventually(lambda: sum(at > crashed for at in pending.values()) >= 4)
    took = max(pending.values()) - crashed
    report("a rank in a gang of four crashes, to the four new pods", f"{took:.1f} s", "5 s", took <= 5)
    await rig.delete_job("four")

    chatty = template("forever")
    chatty["metadata"]["annotations"][OUTPUT] = "\n".join(f"step {step} loss 0.25" for step in range(LINES))
    crashed = await _crash(rig, "large", chatty, pods=LARGE, gpus_each=1)
    took = await rig.reached(r.JOBS, "HardwareFailed", "large") - crashed
    report(f"a crash among {LARGE} pods with {LINES} lines each, to its cause", f"{took:.1f} s", "10 s", took <= 10)


async def _crash(rig, name, pod, pods, gpus_each):
    """Returns when the first pod was seen to fail."""
    gang = run(pod, pods - 1, pod, framework="Torch", disruptionLimit=10)
    await rig.submit(name, cluster="east", hardware=gpus(pods * gpus_each), run=gang)
    await eventually(lambda: rig.job(name), lambda status: dig(status, "attempt", "startedAt"), timeout=600)
    victim, failed = (await rig.on_target("east", r.PODS, name, "worker"))[0], rig.seen[r.PODS, "Failed"]
    began = time.monotonic()
    await rig.node("east", victim["spec"]["nodeName"], "gpu-fault")
    return min(await eventually(lambda: [at for at in failed.values() if at > began], timeout=120))
