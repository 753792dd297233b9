from dataclasses import replace

import pytest

from fournos.api import JobSpec, JobStatus, Phase
from fournos.core import validation
from fournos.core.decide import decide
from fournos.core.observation import Observation
from fournos.core.workload import HELD_LOCK_PRIORITY, Demand, Priority, Workload, manifest
from hearth.objects import Key
from tests.builders import H100, SLOT, gpus, job_spec, run, template
from tests.unit.snapshots import NOW, RULES, ago, kinds, launcher, reserved, site, snapshot

QUEUED = JobStatus(phase=Phase.PENDING).with_condition("WorkloadAdmitted", False, "Pending", "", NOW)
ENGINE = {"executionEngine": {}}


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"run": None}, ["run", "executionEngine", "lockOnly"]),
        ({"run": run(), "lockOnly": True, "cluster": "east", **ENGINE}, ["run", "executionEngine", "lockOnly"]),
        ({"lockOnly": True}, ["lockOnly", "cluster"]),
        ({"exclusive": True}, ["exclusive", "cluster"]),
        ({"lockOnly": True, "cluster": "east", "exclusive": False}, ["lockOnly", "exclusive"]),
        (
            {"clusterless": True, "cluster": "a", "exclusive": True, "lockOnly": True},
            ["clusterless", "cluster", "exclusive", "lockOnly"],
        ),
        ({"secretRefs": ["a"]}, ["secretRefs", "run"]),
        ({"run": run(workers=2, runLauncherAsWorker=True)}, ["gpuCount 8", "3 pods"]),
        ({"run": run(workers=2, framework="Torch")}, ["gpuCount 8", "3 pods"]),
        ({"run": run(template(initContainers=[{"resources": {"requests": {"amd.com/gpu": 1}}}]))}, ["amd.com/gpu"]),
        ({"run": run(workers=1, worker={"containers": []})}, ["run.workers.template.spec"]),
        ({"run": run(template(affinity=[]))}, ["spec.affinity"]),
        ({"lockOnly": True, "cluster": "east", **ENGINE}, []),
        ({"clusterless": True, **ENGINE}, []),
        ({"run": run(workers=3, framework="Torch")}, []),
    ],
)
def test_mistakes_are_named(spec, named):
    found = validation.mistakes(JobSpec.parse(job_spec(**spec)))
    assert bool(found) == bool(named)
    assert [name for name in named if name not in found.message] == []


@pytest.mark.parametrize(
    ("case", "phase", "effects"),
    [
        ({}, None, ["CreateWorkload"]),
        ({"more": {"write_error": "the webhook is down"}}, "Pending", ["CreateWorkload"]),
        ({"workload": {}}, "Pending", []),
        ({"workload": {"priority": None}}, "Pending", ["ReshapeWorkload"]),
        ({"workload": reserved()}, "Admitted", []),
        ({"workload": reserved(), "east": site("east", "Suspect")}, "Admitted", []),
        ({"workload": reserved(admitted=False)}, "Pending", []),
        ({"workload": reserved("west")}, "Pending", ["DeleteWorkload"]),
        ({"workload": reserved("west", reserved_at=NOW)}, "Pending", []),
        ({"workload": reserved(demand=Demand({SLOT: 1}, "east"))}, "Pending", ["DeleteWorkload"]),
        ({"workload": reserved(eviction="Preempted")}, "Pending", ["ReleaseReservation"]),
        (
            {"workload": reserved(), "cluster": None, "east": site("east", "Quarantined")},
            "Pending",
            ["ReleaseReservation"],
        ),
        ({"workload": {"admitted": True}}, "Failed", []),
        (
            {
                "workload": {"meta": {"owners": ("old",)}},
                "more": {"leftovers": (Observation("old", members=(launcher(),)),)},
            },
            "Pending",
            ["Discard"],
        ),
        ({"cluster": "mars"}, "Failed", []),
        ({"cluster": "mars", "status": QUEUED, "failover": {"policy": "Never"}}, "Pending", ["CreateWorkload"]),
        ({"shutdown": "Stop"}, "Stopped", []),
        ({"cluster": "wset", "status": JobStatus(redirected_from="east")}, "Failed", []),
        (
            {"workload": {}, "cluster": None, "clusterless": True, "status": QUEUED, **ENGINE},
            "Pending",
            ["DeleteWorkload"],
        ),
    ],
)
def test_from_the_queue_to_an_attempt(case, phase, effects):
    decision = decide(snapshot(**case))
    assert (decision.status.phase, kinds(decision)) == (phase, effects)


def test_an_unknown_name_is_given_a_moment_to_appear():
    s = snapshot(cluster="mars")
    decision = decide(replace(s, job=replace(s.job, meta=replace(s.job.meta, created=ago(1)))))
    assert (decision.status.phase, decision.requeue_at) == (None, ago(-1))


def test_an_unknown_gpu_type_waits_for_a_discovery_under_way():
    s = snapshot(hardware=gpus(1, "b200"))
    waiting = decide(replace(s, fleet=replace(s.fleet, queue=replace(RULES, discovering=True)))).status
    assert waiting.phase == "Pending"
    assert decide(snapshot(hardware=gpus(1, "b200"), status=waiting)).status.phase == "Failed"


@pytest.mark.parametrize(
    ("case", "effects", "held"),
    [
        ({"workload": reserved()}, ["SetPriority", "SetPodsReady"], True),
        ({"workload": reserved(), "east": site("east", "Quarantined")}, ["ReleaseReservation"], False),
        (
            {"workload": reserved(), "east": site("east", "Quarantined"), "status": JobStatus(phase=Phase.ADMITTED)},
            ["SetPriority", "SetPodsReady"],
            True,
        ),
        (
            {"workload": reserved(active=False, priority=Priority(HELD_LOCK_PRIORITY))},
            ["SetPriority", "ReleaseReservation"],
            False,
        ),
    ],
)
def test_locks(case, effects, held):
    decision = decide(snapshot(lockOnly=True, **case))
    assert (kinds(decision), decision.status.phase == "Admitted") == (effects, held)


@pytest.mark.parametrize(
    ("case", "fragments"),
    [
        (
            {"more": {"holders": {"east": Key("fournos", "boss")}}},
            ["exclusively locked by boss", "exclusive access to cluster east"],
        ),
        ({"exclusive": False}, ["Waiting for 8 h100 GPUs on cluster east"]),
        ({"cluster": None}, ["one of east, west"]),
        (
            {"cluster": None, "more": {"holders": {"east": Key("", "a"), "west": Key("", "b")}}},
            ["locked by a", "locked by b"],
        ),
        ({"cluster": None, "east": site("east", "Quarantined"), "west": site("west", gpus=1)}, ["quarantined: east"]),
        ({"cluster": None, "hardware": gpus(9)}, ["No quota can hold", "largest quota is 8"]),
        ({"hardware": gpus(9), "east": replace(site("east"), ceiling={SLOT: 100, H100: 16})}, ["exclusive access"]),
        ({"east": site("east", lock_waits_for="team-a")}, ["about to be exclusively locked by team-a"]),
    ],
)
def test_why_it_waits(case, fragments):
    message = decide(snapshot(workload={}, **case)).status.message
    assert [fragment for fragment in fragments if fragment not in message] == [], message


@pytest.mark.parametrize(
    "demand", [Demand({SLOT: 100, H100: 1000}, pin="east"), Demand({SLOT: 1}, only=("b", "a"), avoid=("east", "north"))]
)
@pytest.mark.parametrize("priority", [Priority(), Priority(5, "high")])
def test_a_workload_reads_back_as_it_was_written(demand, priority):
    written = manifest(snapshot().job, "queue", demand, priority)
    written["metadata"] |= {"uid": "u", "resourceVersion": "1", "creationTimestamp": NOW.isoformat()}
    assert (Workload.of(written).demand, Workload.of(written).priority) == (demand, priority)
