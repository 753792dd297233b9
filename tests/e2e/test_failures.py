"""What the simulated kubelet claims about failing pods, asked of a real one."""

import json

import pytest

from fournos.api import HOLD_DRAIN_LABEL, Cause
from fournos.core.observation import State
from fournos.core.pods.pod_status import member
from tests.e2e.cluster import eventually
from tests.e2e.jobs import TARGET_NS, container, example
from tests.e2e.node import PAUSE_IMAGE

# It says when its trap is set, and then behaves like a program that saves a checkpoint and leaves in peace.
EXITS_WITH_0_ON_SIGTERM = "trap 'exit 0' TERM; echo ready; sleep infinity & wait"


def hello(script="true", **run):
    job = example("hello", PAUSE_IMAGE, **run)
    container(job, "launcher")["command"] = ["sh", "-ec", script]
    return job


def pod_spec(job):
    return job["spec"]["run"]["launcher"]["template"]["spec"]


def says(jobs, name, words):
    """The job's status, once its message has these words."""

    def look():
        return jobs.cluster.get("fournosjob", name).get("status", {})

    return eventually(look, lambda status: words in status.get("message", ""), timeout=60)


@pytest.mark.parametrize(
    ("policy", "reasons"),
    [("IfNotPresent", ("ErrImagePull", "ImagePullBackOff")), ("Never", ("ErrImageNeverPull",))],
    ids=["its registry does not exist", "it may not be pulled"],
)
def test_an_image_that_cannot_be_had_keeps_the_job_from_starting(jobs, policy, reasons):
    job = hello()
    container(job, "launcher").update(image="registry.invalid/train:1", imagePullPolicy=policy)
    name, blocked_since = jobs.submit(job), set()
    for reason in reasons:
        status = says(jobs, name, reason)
        assert "registry.invalid/train:1" in status["message"]
        assert member(jobs.pods(name)["launcher"]).failure.cause is Cause.IMAGE_PULL
        blocked_since.add(status["attempt"]["blockedSince"])
    # The kubelet's turns between trying and backing off are one failure, or the time to give up would never come.
    assert len(blocked_since) == 1


def test_an_invalid_image_name_fails_at_once(jobs):
    job = hello(backoffLimit=3)
    container(job, "launcher")["image"] = "registry.invalid/Busy:Box:1"
    status = jobs.reaches(jobs.submit(job), "Failed")
    assert (status["attempt"]["cause"], status["attempt"]["number"]) == ("Invalid", 1)
    assert "InvalidImageName" in status["message"]


@pytest.mark.parametrize("use", ["volume", "variable"])
def test_a_missing_secret_is_named_and_waited_for(jobs, use):
    """A Secret that is missing altogether never gets as far as the kubelet. One that lacks a key does."""
    job, secret = hello(), f"missing-{use}"
    if use == "volume":
        pod_spec(job)["volumes"] = [
            {"name": "model", "secret": {"secretName": secret, "items": [{"key": "hf-key", "path": "key"}]}}
        ]
        container(job, "launcher")["volumeMounts"] = [{"name": "model", "mountPath": "/model"}]
    else:
        container(job, "launcher")["env"] = [
            {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": secret, "key": "hf-key"}}}
        ]
    name = jobs.submit(job)
    says(jobs, name, f"lacks Secret {secret}")
    jobs.cluster.kubectl("create", "secret", "generic", secret, "-n", TARGET_NS)
    blocked = says(jobs, name, "hf-key")["attempt"]
    assert "blockedSince" in blocked
    jobs.cluster.kubectl("patch", "secret", secret, "-n", TARGET_NS, '--patch={"stringData": {"hf-key": "x"}}')
    assert jobs.reaches(name, "Succeeded")["attempt"]["uid"] == blocked["uid"]


def with_sidecar(script, **run):
    job = hello(script, **run)
    sidecar = container(hello("trap 'exit 143' TERM; sleep infinity & wait"), "launcher") | {"name": "proxy"}
    pod_spec(job)["containers"].append(sidecar)
    return job


def test_a_sidecar_holds_a_job_that_names_no_main_container(jobs):
    status = says(jobs, jobs.submit(with_sidecar("true")), "proxy still runs")
    assert status["phase"] == "Running"
    assert "run.mainContainer" in status["message"]


@pytest.mark.parametrize(
    ("code", "phase", "cause"), [(0, "Succeeded", "Succeeded"), (3, "Failed", "ProgramFailed")], ids=["0", "3"]
)
def test_the_main_container_decides_and_its_sidecar_is_stopped(jobs, code, phase, cause):
    name = jobs.submit(with_sidecar(f"exit {code}", mainContainer="main"))
    assert jobs.reaches(name, phase)["attempt"]["cause"] == cause
    eventually(lambda: jobs.cluster.get("workloads")["items"], lambda left: not left)
    assert [pod for pod in jobs.pods(name).values() if member(pod).live] == []
    jobs.reaches(name, phase)


def evict(jobs, name):
    pod = jobs.pods(name)["launcher"]
    eventually(lambda: jobs.log(pod), lambda log: log == "ready\n")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
    path = f"/api/v1/namespaces/{TARGET_NS}/pods/{pod['metadata']['name']}/eviction"
    jobs.cluster.kubectl("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))


def test_an_evicted_program_that_exits_with_0_was_disrupted(jobs):
    name = jobs.submit(hello(EXITS_WITH_0_ON_SIGTERM, disruptionLimit=1))
    jobs.reaches(name, "Running")
    evict(jobs, name)
    eventually(
        lambda: jobs.cluster.get("fournosjob", name)["status"],
        lambda status: status["attempt"]["number"] == 2 and status["phase"] == "Running",
        timeout=60,
    )
    # With no restart left it holds a drain up, until an administrator lets it go.
    with pytest.raises(AssertionError, match="disruption budget"):
        evict(jobs, name)
    launcher = jobs.pods(name)["launcher"]["metadata"]["name"]
    jobs.cluster.kubectl("label", "pod", "-n", TARGET_NS, launcher, f"{HOLD_DRAIN_LABEL}-")
    evict(jobs, name)
    status = jobs.reaches(name, "Failed")
    assert [each["cause"] for each in (*status["pastAttempts"], status["attempt"])] == ["Evicted", "Evicted"]
    assert (status["disruptions"], status.get("restarts")) == (2, None)
    assert "Eviction API" in status["message"]
    described = jobs.fournos("describe", name)
    assert "Attempt 1 ended (Evicted, node " in described
    assert "2 so far; disruptionLimit is 1" in described


def test_the_last_state_of_an_evicted_pod_is_no_success(jobs):
    """It is all that a daemon sees which was away meanwhile. Somebody's finalizer keeps it for us to read."""
    name = jobs.submit(hello(EXITS_WITH_0_ON_SIGTERM))
    jobs.reaches(name, "Running")
    which = ("pod", "-n", TARGET_NS, jobs.pods(name)["launcher"]["metadata"]["name"])
    jobs.cluster.kubectl("patch", *which, "--type=merge", '--patch={"metadata": {"finalizers": ["example.com/hold"]}}')
    evict(jobs, name)
    # The kubelet's last word on a pod is a deletion without a grace period.
    pod = eventually(lambda: jobs.cluster.get(*which), lambda pod: pod["metadata"]["deletionGracePeriodSeconds"] == 0)
    jobs.cluster.kubectl("patch", *which, "--type=merge", '--patch={"metadata": {"finalizers": null}}')

    assert pod["status"]["phase"] == "Succeeded"
    assert (member(pod).state, member(pod).failure.cause) == (State.FAILED, Cause.EVICTED)
