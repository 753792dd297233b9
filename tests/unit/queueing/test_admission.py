from dataclasses import replace

import pytest

from fournos.api import AvoidedCluster, Cause, JobSpec, JobStatus, Phase
from fournos.core.decide import decide
from fournos.core.observation import Observation
from fournos.core.queueing import validation
from fournos.core.workload import HELD_LOCK_PRIORITY, Demand, Priority, Workload, manifest
from hearth.objects import Key
from tests.builders import H100, SLOT, gpus, job_spec, run, template
from tests.unit.snapshots import NOW, RULES, ago, cases, kinds, launcher, reserved, site, snapshot

QUEUED = JobStatus(phase=Phase.PENDING).with_condition("WorkloadAdmitted", False, "Pending", "", NOW)
ENGINE = {"executionEngine": {}}


@pytest.mark.parametrize(
    ("spec", "named"),
    cases(
        nothing_to_run=({"run": None}, ["run", "executionEngine", "lockOnly"]),
        pods_and_pipeline_and_lock=(
            {"run": run(), "lockOnly": True, "cluster": "east", **ENGINE},
            ["run", "executionEngine", "lockOnly"],
        ),
        lock_without_a_cluster=({"lockOnly": True}, ["lockOnly", "cluster"]),
        exclusive_without_a_cluster=({"exclusive": True}, ["exclusive", "cluster"]),
        shared_lock=({"lockOnly": True, "cluster": "east", "exclusive": False}, ["lockOnly", "exclusive"]),
        clusterless_with_a_cluster=(
            {"clusterless": True, "cluster": "a", "exclusive": True, "lockOnly": True},
            ["clusterless", "cluster", "exclusive", "lockOnly"],
        ),
        secrets_without_a_pipeline=({"secretRefs": ["a"]}, ["secretRefs", "run"]),
        uneven_gpus_with_a_working_launcher=(
            {"run": run(workers=2, runLauncherAsWorker=True)},
            ["gpuCount 8", "3 pods"],
        ),
        uneven_gpus_under_torch=({"run": run(workers=2, framework="Torch")}, ["gpuCount 8", "3 pods"]),
        template_asks_for_gpus=(
            {"run": run(template(initContainers=[{"resources": {"requests": {"amd.com/gpu": 1}}}]))},
            ["amd.com/gpu"],
        ),
        template_without_a_spec=({"run": run(workers=1, worker={"containers": []})}, ["run.workers.template.spec"]),
        affinity_is_a_list=({"run": run(template(affinity=[]))}, ["spec.affinity"]),
        lock_may_have_an_engine=({"lockOnly": True, "cluster": "east", **ENGINE}, []),
        clusterless_pipeline_is_fine=({"clusterless": True, **ENGINE}, []),
        even_gpus_under_torch=({"run": run(workers=3, framework="Torch")}, []),
    ),
)
def test_mistakes_are_named(spec, named):
    found = validation.mistakes(JobSpec.parse(job_spec(**spec)))
    assert bool(found) == bool(named)
    assert [name for name in named if name not in found.message] == []


@pytest.mark.parametrize(
    ("case", "phase", "effects"),
    cases(
        new=({}, None, ["CreateWorkload"]),
        hub_refused_the_workload=({"more": {"write_error": "the webhook is down"}}, "Pending", ["CreateWorkload"]),
        waiting=({"workload": {}}, "Pending", []),
        workload_lacks_its_priority=({"workload": {"priority": None}}, "Pending", ["ReshapeWorkload"]),
        admitted=({"workload": reserved()}, "Admitted", []),
        admitted_to_a_suspect_cluster=({"workload": reserved(), "east": site("east", "Suspect")}, "Admitted", []),
        admission_checks_pending=({"workload": reserved(admitted=False)}, "Pending", []),
        wrong_flavor=({"workload": reserved("west")}, "Pending", ["DeleteWorkload"]),
        wrong_flavor_just_now=({"workload": reserved("west", reserved_at=NOW)}, "Pending", []),
        reserved_for_an_older_spec=(
            {"workload": reserved(demand=Demand({SLOT: 1}, "east"))},
            "Pending",
            ["DeleteWorkload"],
        ),
        preempted_before_we_saw_it=({"workload": reserved(eviction="Preempted")}, "Pending", ["ReleaseReservation"]),
        admitted_to_a_quarantined_cluster=(
            {"workload": reserved(), "cluster": None, "east": site("east", "Quarantined")},
            "Pending",
            ["ReleaseReservation"],
        ),
        admitted_without_a_flavor=({"workload": {"admitted": True}}, "Failed", []),
        namesake_still_runs=(
            {
                "workload": {"meta": {"owners": ("old",)}},
                "more": {"leftovers": (Observation("old", members=(launcher(),)),)},
            },
            "Pending",
            ["Discard"],
        ),
        unknown_cluster=({"cluster": "mars"}, "Failed", []),
        cluster_removed_while_queued=(
            {"cluster": "mars", "status": QUEUED, "failover": {"policy": "Never"}},
            "Pending",
            ["CreateWorkload"],
        ),
        stopped_before_it_queued=({"shutdown": "Stop"}, "Stopped", []),
        pin_edited_to_a_typo=({"cluster": "wset", "status": JobStatus(redirected_from="east")}, "Failed", []),
        edited_to_clusterless=(
            {"workload": {}, "cluster": None, "clusterless": True, "status": QUEUED, **ENGINE},
            "Pending",
            ["DeleteWorkload"],
        ),
    ),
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
    cases(
        admitted=({"workload": reserved()}, ["SetPriority", "SetPodsReady"], True),
        not_taken_in_a_quarantine=(
            {"workload": reserved(), "east": site("east", "Quarantined")},
            ["ReleaseReservation"],
            False,
        ),
        outlasts_a_quarantine=(
            {"workload": reserved(), "east": site("east", "Quarantined"), "status": JobStatus(phase=Phase.ADMITTED)},
            ["SetPriority", "SetPodsReady"],
            True,
        ),
        deactivated=(
            {"workload": reserved(active=False, priority=Priority(HELD_LOCK_PRIORITY))},
            ["SetPriority", "ReleaseReservation"],
            False,
        ),
    ),
)
def test_locks(case, effects, held):
    decision = decide(snapshot(lockOnly=True, **case))
    assert (kinds(decision), decision.status.phase == "Admitted") == (effects, held)


@pytest.mark.parametrize(
    ("case", "fragments"),
    cases(
        its_cluster_is_locked=(
            {"more": {"holders": {"east": Key("fournos", "boss")}}},
            ["exclusively locked by boss", "exclusive access to cluster east"],
        ),
        for_gpus=({"exclusive": False}, ["Waiting for 8 h100 GPUs on cluster east"]),
        for_any_cluster=({"cluster": None}, ["one of east, west"]),
        every_cluster_is_locked=(
            {"cluster": None, "more": {"holders": {"east": Key("fournos", "a"), "west": Key("fournos", "b")}}},
            ["locked by a", "locked by b"],
        ),
        only_fit_is_quarantined=(
            {"cluster": None, "east": site("east", "Quarantined"), "west": site("west", gpus=1)},
            ["quarantined: east"],
        ),
        larger_than_any_quota=({"cluster": None, "hardware": gpus(9)}, ["No quota can hold", "largest quota is 8"]),
        fits_by_borrowing=(
            {"hardware": gpus(9), "east": replace(site("east"), ceiling={SLOT: 100, H100: 16})},
            ["exclusive access"],
        ),
        a_lock_waits=({"east": site("east", lock_waits_for="team-a")}, ["about to be exclusively locked by team-a"]),
    ),
)
def test_why_it_waits(case, fragments):
    message = decide(snapshot(workload={}, **case)).status.message
    assert [fragment for fragment in fragments if fragment not in message] == [], message


@pytest.mark.parametrize(
    "demand",
    cases(
        pinned=Demand({SLOT: 100, H100: 1000}, pin="east"),
        limited_and_avoiding=Demand({SLOT: 1}, only=("b", "a"), avoid=("east", "north")),
    ),
)
@pytest.mark.parametrize("priority", cases(no_class=Priority(), with_a_class=Priority(5, "high")))
def test_a_workload_reads_back_as_it_was_written(demand, priority):
    written = manifest(snapshot().job, "queue", demand, priority)
    written["metadata"] |= {"uid": "u", "resourceVersion": "1", "creationTimestamp": NOW.isoformat()}
    assert (Workload.of(written).demand, Workload.of(written).priority) == (demand, priority)


def test_with_a_second_resource_group_the_cluster_is_the_flavor_of_the_slots():
    written = manifest(snapshot().job, "queue", Demand({SLOT: 1}), Priority())
    written["metadata"] |= {"uid": "u", "resourceVersion": "1", "creationTimestamp": NOW.isoformat()}
    written["status"] = {"admission": {"podSetAssignments": [{"flavors": {"cpu": "any-cpu", SLOT: "west"}}]}}
    assert Workload.of(written).flavor == "west"


def test_an_unknown_name_fails_a_job_only_after_a_read_of_the_hub():
    decision = decide(snapshot(cluster="mars", more={"fleet_read_at": ago(3)}))
    assert (decision.status.phase, kinds(decision)) == (None, ["ReadFleet"])


def test_a_job_that_lacked_a_claim_asks_for_no_quota_there_until_the_claim_exists():
    avoided = AvoidedCluster("east", Cause.MOUNT, "It lacks the claim data", until=NOW)
    status, workload = replace(QUEUED, avoided_clusters=(avoided,)), {"demand": Demand({SLOT: 1}, avoid=("east",))}

    def decided(missing):
        return decide(snapshot(cluster=None, status=status, workload=workload, more={"missing": missing}))

    assert kinds(decided({})) == ["FindMissing"]
    still = decided({avoided: "It lacks the claim data"})
    assert (kinds(still), still.status.avoided(NOW)["east"].until) == ([], ago(-10))
    assert kinds(decided({avoided: None})) == ["ReshapeWorkload"]
