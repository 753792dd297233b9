"""What a simulated pod does over time, and what keeps it from starting."""

import math

import pytest

from fournos.sandbox.kubelet.pod_logs import written
from fournos.sandbox.kubelet.pod_needs import Available, MountedObject, mount_error, start_error
from fournos.sandbox.kubelet.pod_status import reported
from fournos.sandbox.kubelet.pod_worker import Crash, PodWorker
from fournos.sandbox.pod_script import EXIT_CODE, RUN_SECONDS, SIGTERM_EXIT_CODE, SIGTERM_SECONDS, Script

NOTHING = Available({})
MAIN, PROXY, SETUP = ({"name": name, "image": "busybox"} for name in ("main", "proxy", "setup"))
SIDECAR = PROXY | {"restartPolicy": "Always"}


def pod(annotations=None, role="worker", **spec):
    return {
        "metadata": {"namespace": "jobs", "labels": {"fournos.dev/role": role}, "annotations": annotations},
        "spec": {"containers": [MAIN], "terminationGracePeriodSeconds": 30} | spec,
        "status": {},
    }


def play(subject, deleted_at=math.inf):
    """Run it until nothing more is due: the time then, its phase, and each container's exit code."""
    worker, now = PodWorker(subject, 0), 0
    while True:
        if now == deleted_at:
            subject["metadata"]["deletionTimestamp"], deleted_at = "now", math.inf
        worker.advance(now)
        if worker.is_starting:
            worker.start(NOTHING, now)
        if math.isinf(due := min(worker.next_exit, deleted_at)):
            codes = [state.get("terminated", {}).get("exitCode") for state in worker.states.values()]
            return now, reported(worker, "now")["phase"], codes
        now = due


def table(names, **cases):
    return pytest.mark.parametrize(names, cases.values(), ids=cases)


@table(
    ("subject", "outcome"),
    a_launcher_finishes=(pod(role="launcher"), (5, "Succeeded", [0])),
    a_worker_runs_on=(pod(), (0, "Running", [None])),
    an_exit_code=(pod({RUN_SECONDS: "0.5", EXIT_CODE: "137"}), (0.5, "Failed", [137])),
    a_proxy_outlives_main=(pod({f"{RUN_SECONDS}.main": "3"}, containers=[MAIN, PROXY]), (3, "Running", [0, None])),
    a_sidecar_ends_with_main=(pod({RUN_SECONDS: "3"}, initContainers=[SIDECAR]), (3, "Succeeded", [143, 0])),
    a_stubborn_sidecar_is_killed=(
        pod({RUN_SECONDS: "3", f"{SIGTERM_SECONDS}.proxy": "forever"}, initContainers=[SIDECAR]),
        (33, "Succeeded", [137, 0]),
    ),
    init_comes_first=(
        pod({RUN_SECONDS: "3", f"{RUN_SECONDS}.setup": "2"}, initContainers=[SETUP]),
        (5, "Succeeded", [0, 0]),
    ),
    init_fails=(pod({f"{EXIT_CODE}.setup": "1"}, initContainers=[SETUP]), (0, "Failed", [1, None])),
)
def test_a_pod_left_to_itself(subject, outcome):
    assert play(subject) == outcome


@table(
    ("subject", "outcome"),
    killed_after_the_grace_period=(pod(), (40, "Failed", [137])),
    two_seconds_at_least=(pod(terminationGracePeriodSeconds=0), (12, "Failed", [137])),
    prompt=(pod({SIGTERM_SECONDS: "0"}), (10, "Failed", [143])),
    clean=(pod({SIGTERM_EXIT_CODE: "0"}), (10, "Succeeded", [0])),
    too_slow=(pod({SIGTERM_SECONDS: "31", SIGTERM_EXIT_CODE: "0"}), (40, "Failed", [137])),
    finishes_meanwhile=(pod({RUN_SECONDS: "15"}), (15, "Succeeded", [0])),
    sidecars_stop_last=(
        pod({SIGTERM_SECONDS: "4", f"{SIGTERM_SECONDS}.proxy": "1"}, initContainers=[SIDECAR]),
        (15, "Failed", [143, 143]),
    ),
    never_started=(pod(containers=[MAIN | {"image": "NO"}]), (10, "Failed", [137])),
)
def test_a_pod_that_is_deleted_after_ten_seconds(subject, outcome):
    assert play(subject, deleted_at=10) == outcome


@table(
    ("annotation", "value"),
    a_word=(RUN_SECONDS, "soon"),
    not_a_number=(RUN_SECONDS, "nan"),
    negative=(SIGTERM_SECONDS, "-1"),
    too_large=(EXIT_CODE, "256"),
    empty=(SIGTERM_EXIT_CODE, ""),
)
def test_an_unreadable_annotation_fails_the_pod_and_is_named(annotation, value):
    assert play(pod({annotation: value})) == (0, "Failed", [2])
    assert annotation in Script.of(pod({annotation: value}), "main").message


def from_token(key, **more):
    return {"env": [{"name": "X", "valueFrom": {"secretKeyRef": {"name": "token", "key": key} | more}}]}


@table(
    ("fields", "reason"),
    full_name=({"image": "Registry.lab:5000/a/b__c-d:V1.0@sha256:" + "0" * 64}, None),
    upper_case=({"image": "lab/Train"}, "InvalidImageName"),
    placeholder=({"image": "train:${TAG}"}, "InvalidImageName"),
    broken=({"image": "broken"}, "ErrImagePull"),
    key_exists=(from_token("a"), None),
    key_is_missing=(from_token("b"), "CreateContainerConfigError"),
    key_is_optional=(from_token("b", optional=True), None),
)
def test_what_keeps_a_container_waiting(fields, reason):
    available = Available({MountedObject("Secret", "token"): {"a"}}, {"broken"})
    error = start_error(pod(), MAIN | fields, available, backing_off=False)
    assert (error and error.reason) == reason


@table(
    ("volume", "cause"),
    missing=({"configMap": {"name": "x"}}, 'configmap "x" not found'),
    optional=({"configMap": {"name": "x", "optional": True}}, None),
    not_mounted=({"name": "other", "configMap": {"name": "x"}}, None),
    projected=({"projected": {"sources": [{"secret": {"name": "x"}}]}}, 'secret "x" not found'),
    key=({"secret": {"secretName": "token", "items": [{"key": "b"}]}}, "references non-existent secret key: b"),
)
def test_what_fails_a_mount(volume, cause):
    subject = pod(containers=[MAIN | {"volumeMounts": [{"name": "v"}]}], volumes=[{"name": "v"} | volume])
    error = mount_error(subject, Available({MountedObject("Secret", "token"): {"a"}}))
    assert (error and error.message.partition(" : ")[2]) == cause


def started(seconds):
    subject = pod({RUN_SECONDS: seconds}, initContainers=[SIDECAR], nodeName="node-0")
    subject["metadata"]["name"] = "train"
    worker = PodWorker(subject, 100)
    worker.start(NOTHING, 100)
    return worker


def test_a_hung_program_is_silent_and_gets_no_nearer_to_its_end():
    worker = started("5")
    worker.set_hung(True, 102.5)
    assert worker.next_exit == math.inf
    assert [written(worker, name, 0, 110)[-1][0] for name in ("main", "proxy")] == [102, 110]
    worker.set_hung(False, 110.5)
    assert worker.next_exit == 113
    assert [at for at, _ in written(worker, "main", 0, 112)] == [100, 101, 102, 111, 112]


def test_a_crashed_program_leaves_its_error_in_its_log():
    worker = started("forever")
    worker.crash = Crash(101.5, "ECC")
    worker.advance(102)
    assert worker.phase == "Failed"
    assert [text for _, text in written(worker, "main", 101, 200)] == ["ECC", "simulated: exit code 1"]
