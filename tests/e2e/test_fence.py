"""Real programs on two real nodes write to one folder, while the first node's cluster fails under them."""

import json
import subprocess
import sys
from contextlib import contextmanager
from itertools import groupby, pairwise

import pytest

from tests.e2e import node, slow_registry
from tests.e2e.cluster import eventually
from tests.e2e.jobs import TARGET_NS, Jobs, container, example

LEASE, GRACE = 30, 5
# As hard to stop as we can make it: another user, deaf to SIGTERM, and a child does the writing.
WRITER = """
trap '' TERM
while true; do echo "$FOURNOS_ATTEMPT $FOURNOS_CLUSTER" >> /checkpoints/$FOURNOS_JOB_NAME; sleep 0.1; done &
wait
"""


def on_east(name, script=None, *, fence=None, **pod_spec):
    """The training example, or this script in its place. It has no `fence` field unless one is given."""
    job = example("checkpoint", node.PAUSE_IMAGE)
    job["metadata"]["name"] = name
    job["spec"] |= {"cluster": "east", "exclusive": False}
    job["spec"]["failover"] = {"policy": "Always", "lostAfterSeconds": LEASE}
    if fence is not None:
        job["spec"]["failover"]["fence"] = fence
    job["spec"]["run"]["launcher"]["template"]["spec"] |= {"terminationGracePeriodSeconds": GRACE} | pod_spec
    if script:
        user = {"runAsUser": 1234}
        container(job, "launcher").update(command=["sh", "-c", script], args=[], securityContext=user)
    return job


def with_init(job, script, **fields):
    init = container(job, "launcher") | {"name": "setup", "command": ["sh", "-c", script]} | fields
    job["spec"]["run"]["launcher"]["template"]["spec"]["initContainers"] = [init]
    return job


def lines(fleet, name):
    path = fleet.shared / name
    return path.read_text().splitlines() if path.exists() else []


def turns(fleet, name):
    """Who wrote, in order, with each unbroken run of lines counted once."""
    return [writer for writer, _ in groupby(lines(fleet, name))]


def status(fleet, name):
    return fleet.hub.get("fournosjob", name).get("status", {})


def was_held_back(cluster, name):
    """Whether the kubelet has tried to start a container of the job, and the guard did not let it."""
    pod = Jobs(cluster).pods(name)["launcher"]["metadata"]["name"]
    return "subPath" in cluster.kubectl("events", "-n", TARGET_NS, f"--for=pod/{pod}")


def wait_until_writing(fleet, names):
    eventually(lambda: all(lines(fleet, name) and status(fleet, name)["phase"] == "Running" for name in names))


def wait_until_writing_on_west(fleet, names):
    eventually(lambda: [lines(fleet, name).count("2 west") for name in names], lambda counts: min(counts) >= 50)


@contextmanager
def out_of_service(cluster):
    taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
    cluster.kubectl("taint", "node", node.NAME, taint)
    try:
        yield
    finally:
        cluster.kubectl("taint", "node", node.NAME, f"{taint}-")


@contextmanager
def frozen_api_server(fleet):
    fleet.east.order("freeze_api_server")
    try:
        yield
    finally:
        fleet.east.order("thaw_api_server")


@contextmanager
def dead_kubelet_and_deleted_node(fleet):
    fleet.east.order("kill_kubelet")
    try:
        fleet.east.kubectl("delete", "node", node.NAME)
        yield
    finally:
        fleet.east.order("start_kubelet")


@contextmanager
def leader_killed_during_the_wait(fleet):
    with dead_kubelet_and_deleted_node(fleet):
        eventually(lambda: status(fleet, "fenced"), lambda seen: "NodeLost" in json.dumps(seen))
        assert turns(fleet, "fenced") == ["1 east"]
        before = fleet.leader()
        fleet.kill_daemon()
        fleet.start_daemon()  # It knows only what is stored.
        eventually(fleet.leader, lambda now: now != before)
        yield


@pytest.mark.parametrize("fault", [frozen_api_server, dead_kubelet_and_deleted_node, leader_killed_during_the_wait])
def test_two_attempts_overlap_only_with_fence_false(fleet, fault):
    fences = {"default": None, "fenced": True, "unfenced": False}
    names = [Jobs(fleet.hub).submit(on_east(name, WRITER, fence=fence)) for name, fence in fences.items()]
    wait_until_writing(fleet, names)
    with fault(fleet):
        wait_until_writing_on_west(fleet, names)
    # Nor may east start the old pod again when it is back.
    eventually(lambda: [Jobs(fleet.east).pods(name) for name in names], lambda pods: not any(pods))
    assert turns(fleet, "default") == turns(fleet, "fenced") == ["1 east", "2 west"]
    assert turns(fleet, "unfenced")[:4] == ["1 east", "2 west", "1 east", "2 west"]


def test_a_job_that_can_have_no_guard_waits_for_proof_that_its_node_is_off(fleet):
    """The guarded job beside it shows when a whole lease has passed."""
    jobs = on_east("unguarded", WRITER, shareProcessNamespace=False), on_east("guarded", WRITER)
    names = list(map(Jobs(fleet.hub).submit, jobs))
    wait_until_writing(fleet, names)
    assert "initContainers" not in Jobs(fleet.east).pods("unguarded")["launcher"]["spec"]
    fleet.east.order("kill_kubelet")
    try:
        wait_until_writing_on_west(fleet, ["guarded"])
        eventually(lambda: status(fleet, "unguarded"), lambda seen: "awaitsProof" in json.dumps(seen))
        written = len(lines(fleet, "unguarded"))
        eventually(lambda: len(lines(fleet, "unguarded")) > written + 20)
        assert turns(fleet, "unguarded") == ["1 east"]

        fleet.east.order("kill_containers")
        with out_of_service(fleet.east):
            wait_until_writing_on_west(fleet, ["unguarded"])
    finally:
        fleet.east.order("start_kubelet")
    eventually(lambda: [Jobs(fleet.east).pods(name) for name in names], lambda pods: not any(pods))
    assert turns(fleet, "unguarded") == turns(fleet, "guarded") == ["1 east", "2 west"]


def test_the_guard_does_not_hold_up_a_pods_end(fleet):
    name = Jobs(fleet.hub).submit(on_east("brief", "true", terminationGracePeriodSeconds=600))
    Jobs(fleet.hub).reaches(name, "Succeeded")
    guards = Jobs(fleet.east).pods(name)["launcher"]["status"]["initContainerStatuses"]
    assert [(each["state"]["terminated"]["exitCode"], each["restartCount"]) for each in guards] == [(0, 0), (0, 0)]


def test_a_stopped_job_gets_its_grace_period_although_that_outlasts_a_lease(fleet):
    say = "say() { echo $1 >> /checkpoints/slow; }"
    script = f"{say}; trap 'say stopping; sleep {LEASE + 5}; say saved; exit' TERM; say up; sleep 600 & wait"
    name = Jobs(fleet.hub).submit(on_east("slow", script, terminationGracePeriodSeconds=600))
    eventually(lambda: lines(fleet, name))
    Jobs(fleet.hub).fournos("stop", name)
    Jobs(fleet.hub).reaches(name, "Stopped")
    assert lines(fleet, name) == ["up", "stopping", "saved"]


def test_after_the_expiry_no_container_starts_and_exit_0_is_no_success(fleet):
    setup = "trap 'exit 0' TERM; echo setup >> /checkpoints/gated; sleep infinity & wait"
    job = with_init(on_east("gated", "echo main >> /checkpoints/gated", fence=True), setup)
    job["spec"]["failover"]["policy"] = "Never"
    job["spec"]["run"]["disruptionLimit"] = 0
    name, east = Jobs(fleet.hub).submit(job), Jobs(fleet.east)
    eventually(lambda: lines(fleet, name))
    fleet.kill_daemon()  # The hub is out for longer than the lease, and the kubelet goes on.
    try:
        main = eventually(
            lambda: east.pods(name)["launcher"]["status"]["containerStatuses"][0]["state"],
            lambda state: "PodInitializing" not in str(state),
        )
    finally:
        fleet.start_daemon()
    assert "subPath" in main["waiting"]["message"]
    assert Jobs(fleet.hub).reaches(name, "Failed")["attempt"]["cause"] == "LeaseExpired"
    assert lines(fleet, name) == ["setup"]


@contextmanager
def slow_image(cluster, seconds):
    """An image whose first pull takes this long."""
    argv = (sys.executable, "-m", slow_registry.__name__, str(seconds))
    with cluster.spawn(*argv, env={}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as registry:
        yield registry.stdout.readline().strip()


@pytest.mark.parametrize("has_sidecar", [False, True], ids=["alone", "behind a native sidecar"])
def test_a_pull_that_is_slower_than_the_lease_only_delays_the_start(fleet, has_sidecar):
    job, jobs = on_east("late", "echo $FOURNOS_ATTEMPT >> /checkpoints/late"), Jobs(fleet.hub)
    if has_sidecar:
        with_init(job, "while true; do date +%s >> /checkpoints/beats; sleep 0.2; done", restartPolicy="Always")
    with slow_image(fleet.east, LEASE + 15) as image:
        container(job, "launcher").update(image=image, imagePullPolicy="IfNotPresent")
        ended = jobs.reaches(jobs.submit(job), "Succeeded")
    assert lines(fleet, "late") == ["1"]
    assert "LeaseExpired" not in json.dumps(ended)
    assert was_held_back(fleet.east, "late")
    if has_sidecar:  # It did not run while the lease was stale.
        beats = list(map(int, lines(fleet, "beats")))
        assert max(later - earlier for earlier, later in pairwise(beats)) >= 10


@contextmanager
def privileged_pods_allowed(fleet):
    def enforce(level):
        for cluster in (fleet.east, fleet.west):
            cluster.kubectl("label", "--overwrite", "ns", TARGET_NS, f"pod-security.kubernetes.io/enforce={level}")

    enforce("privileged")
    try:
        yield
    finally:
        enforce("baseline")


def test_a_native_sidecar_and_a_privileged_container_are_stopped_before_the_next_attempt(fleet):
    sidecar = with_init(on_east("sidecar", "exec sleep infinity"), WRITER, restartPolicy="Always")
    privileged = on_east("privileged", WRITER)
    container(privileged, "launcher")["securityContext"] = {"privileged": True}
    east = Jobs(fleet.east)
    with privileged_pods_allowed(fleet):
        names = [Jobs(fleet.hub).submit(job) for job in (sidecar, privileged)]
        wait_until_writing(fleet, names)
        with frozen_api_server(fleet):
            wait_until_writing_on_west(fleet, names)
        eventually(lambda: [east.pods(name) for name in names], lambda pods: not any(pods))
    assert [turns(fleet, name) for name in names] == [["1 east", "2 west"]] * 2


def test_the_kubelet_cannot_restart_a_native_sidecar_after_the_expiry(fleet):
    """The sidecar exits at the expiry, while the program is in its grace period and the pod still counts as running."""
    program = "trap 'touch /checkpoints/quit' TERM; until [ -e /checkpoints/done ]; do sleep 0.1; done"
    sidecar = "echo up >> /checkpoints/starts; until [ -e /checkpoints/quit ]; do sleep 0.1; done"
    job = with_init(on_east("back", program, terminationGracePeriodSeconds=600), sidecar, restartPolicy="Always")
    name = Jobs(fleet.hub).submit(job)
    Jobs(fleet.hub).reaches(name, "Running")
    fleet.kill_daemon()
    try:
        eventually(lambda: was_held_back(fleet.east, name))
        assert lines(fleet, "starts") == ["up"]
    finally:
        (fleet.shared / "done").touch()
        fleet.start_daemon()


def test_a_program_that_kills_the_guard_is_still_stopped(fleet):
    only_in_the_pod = "[ $PPID = 0 ] && grep -qx fournos-guard /proc/[0-9]*/comm || exit 1"
    job = on_east("rude", f"{only_in_the_pod}; kill -KILL -1; {WRITER}")
    container(job, "launcher")["securityContext"] = {"runAsUser": 0}
    name = Jobs(fleet.hub).submit(job)
    eventually(lambda: lines(fleet, name))
    with frozen_api_server(fleet):
        wait_until_writing_on_west(fleet, [name])
    assert turns(fleet, name) == ["1 east", "2 west"]


def test_training_ends_with_the_same_weights_however_it_is_interrupted(fleet):
    jobs, east, steps = Jobs(fleet.hub), Jobs(fleet.east), 900
    steady, shaken = on_east("steady"), on_east("shaken")
    steady["spec"]["env"] = {"STEPS": str(steps), "SECONDS_PER_STEP": "0"}
    shaken["spec"]["env"]["STEPS"] = str(steps)
    jobs.reaches(jobs.submit(steady), "Succeeded")
    name = jobs.submit(shaken)

    def trains_after(cause):
        """Its pod on east, once that has resumed for this cause and made progress."""

        def look():
            running = (each for each in east.pods(name).values() if each["status"]["phase"] == "Running")
            return next(
                (pod for pod in running if cause in (log := east.log(pod, "-c", "main")) and "loss" in log), None
            )

        return eventually(look)

    trains_after("")
    jobs.fournos("suspend", name)
    jobs.reaches(name, "Suspended")
    jobs.fournos("resume", name)

    pod = trains_after("after Suspended on east")["metadata"]["name"]
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
    path = f"/api/v1/namespaces/{TARGET_NS}/pods/{pod}/eviction"
    fleet.east.kubectl("create", "--raw", path, "--filename=-", stdin=eviction)

    trains_after("after Evicted on east")
    with frozen_api_server(fleet):
        jobs.reaches(name, "Succeeded")

    resumed, *_ = jobs.fournos("logs", name).splitlines()
    assert resumed.endswith("after ClusterLost on east")
    assert 100 <= int(resumed.split()[3]) < steps
    one, other = (json.loads((fleet.shared / f"{each}.json").read_text()) for each in ("steady", name))
    assert one["step"] == steps
    assert one == other
