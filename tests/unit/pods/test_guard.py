"""The guard in a fenced pod's manifest and status. tests/e2e runs its script."""

import math
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from fournos.api import LEASE_ANNOTATION, Cause, Fence, JobSpec
from fournos.backends.native.pods import pod
from fournos.core.observation import State
from fournos.core.pods import guard
from fournos.core.pods.pod_status import member
from fournos.core.queueing import validation
from fournos.sandbox.kubelet.pod_needs import Available, MountedObject
from fournos.sandbox.kubelet.pod_status import reported
from fournos.sandbox.kubelet.pod_worker import PodWorker, stamp
from fournos.sandbox.pod_script import EXIT_CODE, RUN_SECONDS, SIGTERM_EXIT_CODE
from hearth.kube.errors import Refused
from hearth.objects import dig
from tests.unit.pods import test_manifests as manifests
from tests.unit.pods import test_pod_status as statuses
from tests.unit.pods.test_pod_status import RUNS, exits, waits
from tests.unit.snapshots import cases

NOON = int(datetime(2030, 1, 1, 12, tzinfo=UTC).timestamp())
MAIN, SETUP = ({"name": name, "image": "python"} for name in ("main", "setup"))
SIDECAR, PRIVILEGED = SETUP | {"restartPolicy": "Always"}, {"securityContext": {"privileged": True}}


def fenced(annotations=None, pod_patch=None, **spec):
    """A launcher whose lease expires at noon, in an attempt with a grace period of 30 s."""
    template = {"metadata": {"annotations": annotations}, "spec": {"containers": [MAIN]} | spec}
    gang = manifests.gang(workers=0, launcher=template)
    fence, expiry = Fence(lease_seconds=60, grace_seconds=30), datetime.fromtimestamp(NOON, UTC)
    request = replace(gang.request, fence=fence, lease_expires=expiry, pod_patch=pod_patch)
    return pod(replace(gang, request=request, guard_image="small"), 0)


def test_the_guard_comes_first_and_leaves_the_command_alone():
    made = fenced({LEASE_ANNOTATION: "9999999999"}, initContainers=[SETUP])
    inits = [(each["name"], each["image"], "startupProbe" in each) for each in made["spec"]["initContainers"]]
    assert inits == [("fournos-guard", "small", True), ("fournos-spare", "small", True), ("setup", "python", False)]
    assert "command" not in made["spec"]["containers"][0]
    assert made["metadata"]["annotations"][LEASE_ANNOTATION] == str(NOON)


@pytest.mark.parametrize(("own", "waited"), cases(shorter=(5, "5"), none=(0, "0"), raised_since_the_launch=(600, "30")))
def test_the_guard_waits_no_longer_than_the_attempt_allows(own, waited):
    env = fenced(terminationGracePeriodSeconds=own)["spec"]["initContainers"][0]["env"]
    assert {"name": "GRACE", "value": waited} in env


@pytest.mark.parametrize(
    ("patch", "named"),
    cases(
        host_pid=({"hostPID": True}, "hostPID"),
        own_namespaces=({"shareProcessNamespace": False}, "shareProcessNamespace"),
        our_name=({"containers": [MAIN | {"name": "fournos-guard"}]}, "the guard's"),
        our_volume=({"volumes": [{"name": "fournos-guard-state", "emptyDir": {}}]}, "the guard's"),
        init_restarts=({"initContainers": [SETUP | {"restartPolicy": "OnFailure"}]}, "restartPolicy"),
        always_restarts=({"containers": [MAIN | {"restartPolicy": "Always"}]}, "restartPolicy"),
        restarts=({"containers": [MAIN | {"restartPolicy": "OnFailure"}]}, "restartPolicy"),
        own_label=({"containers": [MAIN | {"securityContext": {"seLinuxOptions": {"type": "x"}}}]}, "seLinuxOptions"),
        grace_as_text=({"terminationGracePeriodSeconds": "30"}, "whole number"),
        windows=({"os": {"name": "windows"}}, "Linux"),
    ),
)
def test_what_cannot_be_guarded_is_refused_wherever_it_is_written(patch, named):
    def problem(fence, spec, **run):
        launcher = {"template": {"spec": {"containers": [MAIN]} | spec}}
        return validation.mistakes(JobSpec.parse({"failover": {"fence": fence}, "run": {"launcher": launcher} | run}))

    assert problem(False, patch) is None
    assert problem(True, {}) is None
    assert named in problem(True, patch).message
    assert "with run.overrides.east" in problem(True, {}, overrides={"east": patch}).message
    with pytest.raises(Refused, match=named):
        fenced(pod_patch=patch)


def test_a_post_start_hook_is_guarded_only_for_an_owner_who_insists():
    hooked = [MAIN | {"lifecycle": {"postStart": {"sleep": {"seconds": 90}}}}]
    [obstacle] = guard.obstacles({"spec": {"containers": hooked}})
    assert "postStart" in obstacle
    assert fenced(containers=hooked)["spec"]["shareProcessNamespace"]


@pytest.mark.parametrize(
    ("spec", "inits"),
    cases(
        native_sidecar=({"initContainers": [SIDECAR]}, {guard.FIRST: None, guard.SPARE: None, "setup": None}),
        privileged=({"containers": [MAIN | PRIVILEGED]}, {guard.FIRST: True, guard.SPARE: True, guard.CHECK: None}),
        privileged_sidecar=(
            {"initContainers": [SIDECAR | PRIVILEGED]},
            {guard.FIRST: True, guard.SPARE: True, guard.CHECK: None, "setup": True},
        ),
    ),
)
def test_the_guard_is_privileged_only_beside_a_container_that_is_and_then_checks_its_signals(spec, inits):
    assert not list(guard.obstacles({"spec": {"containers": [MAIN]} | spec}))
    made = fenced(**spec)["spec"]["initContainers"]
    assert [(each["name"], dig(each, "securityContext", "privileged")) for each in made] == list(inits.items())


EXPIRED = {"terminated": {"exitCode": 75, "message": f"The lease expired at {NOON}\n"}}
BROKEN = {"terminated": {"exitCode": 78, "message": "it lacks the capability KILL"}}
BACKS_OFF, BEFORE = waits("CrashLoopBackOff"), "11:59:59"
GATED = f'failed to prepare subPath for volumeMount "{guard.STATE_VOLUME}" of container "main"'
HELD = {"waiting": {"reason": "CreateContainerConfigError", "message": GATED}}


def seen(phase, main, first, spare=RUNS, last=None, lease=NOON + 60, proxy=None, **others):
    """By default, a renewal has reached the API server after noon."""
    guards = zip(guard.CONTAINERS, (first, spare), strict=True)
    inits = [{"name": name, "state": state, "lastState": last if state is BACKS_OFF else {}} for name, state in guards]
    inits += [{"name": guard.CHECK if name == "check" else name, "state": state} for name, state in others.items()]
    obj = statuses.pod(phase, main, proxy, "main", initContainerStatuses=inits)
    obj["metadata"]["annotations"][LEASE_ANNOTATION] = str(lease)
    obj["spec"]["initContainers"] = [{"name": "sidecar", "restartPolicy": "Always"}]
    return obj


@pytest.mark.parametrize(
    ("obj", "state", "cause"),
    cases(
        guarded=(seen("Running", RUNS, RUNS), "RUNNING", None),
        succeeded=(seen("Succeeded", exits(0), exits(0), exits(0)), "SUCCEEDED", None),
        failed=(seen("Failed", exits(1), exits(0), exits(0)), "FAILED", "ProgramFailed"),
        in_its_grace_period=(seen("Running", RUNS, BACKS_OFF, last=EXPIRED), "FAILED", "LeaseExpired"),
        killed=(seen("Failed", exits(137), EXPIRED, EXPIRED), "FAILED", "LeaseExpired"),
        exit_0_on_sigterm=(seen("Succeeded", exits(0, "12:00:00"), EXPIRED, EXPIRED), "FAILED", "LeaseExpired"),
        exit_0_beside_a_proxy=(seen("Running", exits(0), EXPIRED, proxy=RUNS), "FAILED", "LeaseExpired"),
        exit_0_before_the_report=(seen("Running", exits(0), RUNS, lease=NOON, proxy=RUNS), "FAILED", "LeaseExpired"),
        succeeded_in_time=(seen("Succeeded", exits(0, BEFORE), EXPIRED, EXPIRED), "SUCCEEDED", None),
        failed_in_time=(seen("Failed", exits(1, BEFORE), EXPIRED, EXPIRED), "FAILED", "ProgramFailed"),
        init_failed_in_time=(seen("Failed", waits(None), EXPIRED, setup=exits(1, BEFORE)), "FAILED", "ProgramFailed"),
        init_stopped=(seen("Failed", waits(None), EXPIRED, setup=exits(143)), "FAILED", "LeaseExpired"),
        init_exits_0=(seen("Pending", HELD, EXPIRED, setup=exits(0)), "FAILED", "LeaseExpired"),
        stale_before_the_start=(seen("Pending", HELD, RUNS, lease=NOON), "STARTING", None),
        sidecar_killed_meanwhile=(seen("Pending", HELD, RUNS, lease=NOON, sidecar=exits(137)), "STARTING", None),
        sidecar_crashed=(seen("Succeeded", exits(0), EXPIRED, sidecar=exits(1, BEFORE)), "FAILED", "LeaseExpired"),
        signals_do_not_reach=(seen("Failed", waits(None), exits(0), exits(0), check=BROKEN), "FAILED", "TargetRefused"),
        killed_after_an_init=(seen("Pending", waits(None), exits(137), setup=exits(0)), "STARTING", None),
        killed_with_the_pod=(seen("Failed", exits(1), exits(137), exits(137)), "FAILED", "ProgramFailed"),
        one_is_down=(seen("Running", RUNS, BACKS_OFF, last=exits(137)), "RUNNING", None),
        both_are_down=(seen("Running", RUNS, BACKS_OFF, BACKS_OFF, exits(137)), "FAILED", "LeaseExpired"),
        its_pull_fails=(seen("Pending", waits(None), waits("ErrImagePull"), waits(None)), "STARTING", "ImagePull"),
        it_cannot_work=(seen("Pending", waits(None), BACKS_OFF, waits(None), BROKEN), "STARTING", "TargetRefused"),
    ),
)
def test_whose_fault_it_was(obj, state, cause):
    found = member(obj)
    assert (found.state, found.failure and found.failure.cause) == (State[state], cause)


def simulate(made, syncs):
    """`syncs` are the seconds after noon at which the kubelet lives, each with the lease that it then finds."""
    made["spec"] |= {"nodeName": "n1", "terminationGracePeriodSeconds": 30}
    made["status"], name, worker = {}, made["spec"]["subdomain"], None
    available = Available(
        {MountedObject("ConfigMap", name): ["barrier.py"], MountedObject("Secret", name): ["barrier-token"]}
    )
    for second, lease in syncs.items():
        made["metadata"]["annotations"][LEASE_ANNOTATION] = str(NOON + lease)
        worker = worker or PodWorker(made, NOON + second)
        worker.advance(NOON + second)
        if worker.is_starting:
            worker.start(available, NOON + second)
    return member(made | {"status": reported(worker, stamp(NOON))})


FOREVER, SHORT = {RUN_SECONDS: "forever"}, {RUN_SECONDS: "20"}


@pytest.mark.parametrize(
    ("annotations", "syncs", "outcome"),
    cases(
        renewed=(FOREVER, {-30: 0, -10: 20, 10: 40}, (State.RUNNING, None, True, False)),
        finished=(SHORT, {-30: 0, -10: 20}, (State.SUCCEEDED, None, True, True)),
        in_its_grace_period=(FOREVER, {-30: 0, 29: 0}, (State.FAILED, Cause.LEASE_EXPIRED, True, False)),
        killed_on_a_dead_node=(FOREVER, {-30: 0, 30: 60}, (State.FAILED, Cause.LEASE_EXPIRED, True, True)),
        exit_0=(FOREVER | {SIGTERM_EXIT_CODE: "0"}, {-30: 0, 0: 0}, (State.FAILED, Cause.LEASE_EXPIRED, True, True)),
        finished_on_a_dead_node=(SHORT, {-30: 0, 90: 0}, (State.SUCCEEDED, None, True, True)),
        failed_on_a_dead_node=(SHORT | {EXIT_CODE: "1"}, {-30: 0, 90: 0}, (State.FAILED, "ProgramFailed", True, True)),
        stale=(FOREVER, {5: 0, 600: 0}, (State.STARTING, None, False, False)),
        nearly_stale=(FOREVER, {-5: 0}, (State.STARTING, None, False, False)),
        stale_and_then_renewed=(FOREVER, {5: 0, 6: 60}, (State.RUNNING, None, True, False)),
        unreadable=(FOREVER, {-30: math.nan}, (State.STARTING, None, False, False)),
    ),
)
def test_the_simulated_guard(annotations, syncs, outcome):
    found = simulate(fenced(annotations), syncs)
    assert (found.state, found.failure and found.failure.cause, found.began, found.stopped) == outcome


@pytest.mark.parametrize(
    ("seconds", "outcome"),
    cases(over_in_time=("10", (State.RUNNING, None)), cut=("40", (State.FAILED, "LeaseExpired"))),
)
def test_the_simulated_guard_ends_a_starting_pod_only_if_it_interrupts_an_init_container(seconds, outcome):
    made = fenced(FOREVER | {f"{RUN_SECONDS}.setup": seconds}, initContainers=[SETUP])
    found = simulate(made, {-30: 0, 20: 0, 21: 80})
    assert (found.state, found.failure and found.failure.cause) == outcome
