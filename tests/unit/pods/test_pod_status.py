"""Pod statuses as kubelets and controllers write them, and whose fault each is."""

import pytest

from fournos.api import Cause
from fournos.backends.native import events
from fournos.backends.native.refusals import classify
from fournos.backends.native.target import Pod
from fournos.core.observation import State
from fournos.core.pods.pod_status import member
from hearth.kube.errors import Forbidden, NotFound, Refused, ServerError
from tests.unit.snapshots import cases, launcher

RUNS = {"running": {}}
SHUTDOWN = "Pod was terminated in response to imminent node shutdown."
DELETED_AT_NOON = {"deletionTimestamp": "2030-01-01T12:00:30Z", "deletionGracePeriodSeconds": 30}
DELETED_BY_KUBELET = {"deletionTimestamp": "2030-01-01T12:00:07Z", "deletionGracePeriodSeconds": 0}


def exits(code, at="12:00:05", reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason, "finishedAt": f"2030-01-01T{at}Z"}}


def waits(reason):
    return {"waiting": {"reason": reason, "message": "details"}}


def condition(kind, reason, message="", status="True"):
    at_noon = {"lastTransitionTime": "2030-01-01T12:00:00Z"}
    return {"conditions": [{"type": kind, "status": status, "reason": reason, "message": message} | at_noon]}


def pod(phase, main=None, proxy=None, deciding=None, meta=None, **status):
    states = {"main": main} | ({"proxy": proxy} if proxy else {})
    statuses = [{"name": name, "state": state} for name, state in states.items() if state]
    annotations = {"fournos.dev/deciding-containers": deciding} if deciding else {}
    return {
        "metadata": {"name": "train-worker-3", "labels": {}, "annotations": annotations} | (meta or {}),
        "spec": {"nodeName": "n1", "containers": [{"name": name} for name in states]},
        "status": {"phase": phase, "containerStatuses": statuses} | status,
    }


def disrupted(reason, message=""):
    return condition("DisruptionTarget", reason, message)


def unschedulable(message):
    return pod("Pending", **condition("PodScheduled", "Unschedulable", message, "False"))


@pytest.mark.parametrize(
    ("obj", "state", "cause", "node_at_fault"),
    cases(
        success=(pod("Succeeded", exits(0)), "SUCCEEDED", None, False),
        exit_code=(pod("Failed", exits(3)), "FAILED", "ProgramFailed", False),
        out_of_memory=(pod("Failed", exits(137, reason="OOMKilled")), "FAILED", "ProgramFailed", False),
        own_storage_limit=(
            pod("Failed", exits(137), reason="Evicted", message='Usage of EmptyDir volume "x" exceeds the limit'),
            "FAILED",
            "ProgramFailed",
            False,
        ),
        two_shares_of_a_gpu=(
            pod("Failed", reason="UnexpectedAdmissionError", message="maximum request size for shared resources is 1"),
            "FAILED",
            "Invalid",
            False,
        ),
        the_runtime_cannot_create_it=(
            pod("Pending", waits("CreateContainerError")),
            "STARTING",
            "TargetRefused",
            False,
        ),
        an_image_that_cannot_be_read=(pod("Pending", waits("ImageInspectError")), "STARTING", "ImagePull", False),
        an_unsigned_image=(pod("Pending", waits("SignatureValidationFailed")), "STARTING", "ImagePull", False),
        a_scheduler_that_nobody_runs=(
            pod("Pending") | {"spec": {"schedulerName": "volcano", "containers": [{"name": "main"}]}},
            "STARTING",
            "Unschedulable",
            False,
        ),
        own_deadline=(pod("Failed", exits(0), reason="DeadlineExceeded"), "FAILED", "DeadlineExceeded", False),
        node_pressure=(
            pod("Failed", exits(137), reason="Evicted", message="low on memory"),
            "FAILED",
            "Evicted",
            False,
        ),
        exit_0_at_shutdown=(
            pod("Succeeded", exits(0), **disrupted("TerminationByKubelet", SHUTDOWN)),
            "FAILED",
            "NodeShutdown",
            True,
        ),
        killed_at_shutdown=(pod("Failed", exits(143), reason="Terminated"), "FAILED", "NodeShutdown", True),
        exit_before_the_phase=(pod("Running", exits(0)), "RUNNING", None, False),
        exit_0_when_deleted=(pod("Succeeded", exits(0), meta=DELETED_AT_NOON), "FAILED", "Evicted", False),
        deleted_after_success=(pod("Succeeded", exits(0, "11:00:00"), meta=DELETED_AT_NOON), "SUCCEEDED", None, False),
        evicted_and_held_by_a_finalizer=(
            pod("Succeeded", exits(0), meta=DELETED_BY_KUBELET, **disrupted("EvictionByEvictionAPI")),
            "FAILED",
            "Evicted",
            False,
        ),
        evicted_after_success=(
            pod("Succeeded", exits(0, "11:00:00"), meta=DELETED_BY_KUBELET, **disrupted("EvictionByEvictionAPI")),
            "SUCCEEDED",
            None,
            False,
        ),
        being_deleted=(pod("Running", RUNS, meta=DELETED_AT_NOON), "RUNNING", "Evicted", False),
        eviction_that_never_came=(pod("Running", RUNS, **disrupted("EvictionByEvictionAPI")), "RUNNING", None, False),
        node_deleted=(pod("Failed", RUNS, **disrupted("DeletionByPodGC")), "FAILED", "NodeLost", True),
        reboot=(pod("Failed", exits(255, reason="Unknown")), "FAILED", "Evicted", False),
        bad_device=(pod("Failed", reason="UnexpectedAdmissionError"), "FAILED", "NodeRejected", True),
        out_of_cpu=(pod("Failed", reason="OutOfcpu"), "FAILED", "NodeRejected", False),
        unschedulable=(unschedulable("1 Insufficient nvidia.com/gpu"), "STARTING", "Unschedulable", False),
        failing_pull=(pod("Pending", waits("ImagePullBackOff")), "STARTING", "ImagePull", False),
        slow_pull=(pod("Pending", waits("ContainerCreating")), "STARTING", None, False),
        image_name=(pod("Pending", waits("InvalidImageName")), "STARTING", "Invalid", False),
        missing_variable=(pod("Pending", waits("CreateContainerConfigError")), "STARTING", "Mount", False),
        sidecar_holds=(pod("Running", exits(0), RUNS), "RUNNING", None, False),
        sidecar_fails=(pod("Running", RUNS, exits(1)), "FAILED", "ProgramFailed", False),
        main_decides=(pod("Running", exits(0), RUNS, "main"), "SUCCEEDED", None, False),
        only_main_decides=(pod("Running", RUNS, exits(1), "main"), "RUNNING", None, False),
        sidecar_failed_too=(pod("Failed", exits(0), exits(137), "main"), "SUCCEEDED", None, False),
    ),
)
def test_whose_fault_it_was(obj, state, cause, node_at_fault):
    seen = member(obj)
    assert (seen.state, seen.failure and seen.failure.cause) == (State[state], cause)
    assert bool(seen.failure and seen.failure.node_at_fault) == node_at_fault


UNKNOWN = exits(137, reason="ContainerStatusUnknown")
ENDED_BY_KUBELET = condition("Ready", "PodFailed", status="False")


def inits(*states, **fields):
    return {"initContainerStatuses": [{"name": "init", "state": state} | fields for state in states]}


@pytest.mark.parametrize(
    ("obj", "stopped"),
    cases(
        exited=(pod("Failed", exits(1)), True),
        runs=(pod("Running", RUNS), False),
        about_to_start=(pod("Pending", waits("ContainerCreating")), False),
        sidecar_runs=(pod("Failed", exits(1), **inits(RUNS)), False),
        sidecar_may_restart=(pod("Running", exits(1), **inits(exits(1))), False),
        node_deleted=(pod("Failed", RUNS, **disrupted("DeletionByPodGC")), False),
        node_deleted_while_starting=(pod("Failed", waits("PodInitializing"), **inits(exits(0))), False),
        init_failed=(pod("Failed", waits("PodInitializing"), **inits(exits(1)), **ENDED_BY_KUBELET), True),
        deleted_while_pulling=(pod("Failed", UNKNOWN), True),
        deleted_while_pulling_for_init=(pod("Failed", waits("PodInitializing"), **inits(UNKNOWN)), True),
        lost_sight_of=(pod("Failed", exits(1), **inits(UNKNOWN, containerID="containerd://1")), False),
        used_to_run=(pod("Failed", exits(1), **inits(UNKNOWN, lastState=UNKNOWN), **ENDED_BY_KUBELET), False),
        rejected_perhaps_while_running=(pod("Failed", reason="UnexpectedAdmissionError"), False),
        unbound=(pod("Pending") | {"spec": {"containers": []}}, False),
        deleted_unbound=(pod("Pending", meta=DELETED_AT_NOON) | {"spec": {"containers": []}}, True),
    ),
)
def test_only_the_kubelets_word_shows_that_a_pod_has_stopped(obj, stopped):
    assert member(obj).stopped is stopped


def test_the_container_that_holds_a_pod_is_named():
    detail = member(pod("Running", exits(0), RUNS)).detail
    assert "proxy still runs" in detail
    assert "run.mainContainer" in detail


@pytest.mark.parametrize(
    ("message", "needs_room"),
    cases(
        gpus=("0/2 nodes are available: 2 Insufficient nvidia.com/gpu.", True),
        dead_node=("1 node(s) had untolerated taint {node.kubernetes.io/unreachable: }.", True),
        selector=("1 node(s) didn't match Pod's node affinity/selector. preemption: Insufficient cpu", False),
    ),
)
def test_what_only_needs_room(message, needs_room):
    assert member(unschedulable(message)).failure.needs_room == needs_room


def test_a_rejected_pod_has_not_begun():
    rejected = pod("Failed", exits(137, reason="ContainerStatusUnknown"), reason="UnexpectedAdmissionError")
    assert (member(rejected).began, member(pod("Failed", exits(1))).began) == (False, True)


def event(reason, message="", kind="Warning"):
    return {"reason": reason, "message": message, "type": kind}


def test_events_tell_a_missing_mount_from_a_slow_pull():
    failing = [event("FailedMount", 'secret "token" not found'), event("FailedMount", "timed out waiting")]
    told = events.explain(failing, "n1")
    assert (told.cause, told.message) == (Cause.MOUNT, 'FailedMount: secret "token" not found')
    assert events.explain([*failing, event("Pulling", kind="Normal")], "n1") is None


@pytest.mark.parametrize(
    ("error", "of_a_pod", "verdict"),
    cases(
        resource_quota=(Forbidden("exceeded quota: gpus"), True, "room"),
        quota_wants_limits=(Forbidden("failed quota: must specify limits.cpu"), True, "invalid"),
        terminating=(Forbidden("namespace x because it is being terminated"), True, "cluster"),
        rbac=(Forbidden('User "x" cannot create resource "pods"'), True, "cluster"),
        pod_security=(Forbidden('violates PodSecurity "baseline"'), True, "invalid"),
        policy_on_our_object=(Forbidden("admission webhook denied the request"), False, "cluster"),
        misspelt=(Refused("unknown field"), True, "invalid"),
        server_error=(ServerError("etcd is down"), True, "cluster"),
        no_namespace=(NotFound("namespaces x not found"), True, "cluster"),
    ),
)
def test_whose_fault_a_refusal_is(error, of_a_pod, verdict):
    found = classify(error, str(error), of_a_pod)
    assert ("invalid" if isinstance(found, Refused) else "room" if found.failure.needs_room else "cluster") == verdict


@pytest.mark.parametrize(
    ("given", "finalizers", "grace", "needed"),
    cases(
        not_deleted=(None, (), None, True),
        terminating=(30, (), None, False),
        sooner=(30, (), 1, True),
        as_soon=(1, (), 1, False),
        half_deleted=(0, (), None, True),
        held=(0, ("example.com/hold",), 1, False),
    ),
)
def test_a_delete_is_repeated_only_when_that_helps(given, finalizers, grace, needed):
    assert Pod(None, "uid", launcher(finalizers=finalizers), given).needs_delete(grace) is needed
