import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fournos.api import Hardware, Job, JobSpec, JobStatus, Role, Run
from fournos.backends.base import Request
from fournos.backends.native.gang import Gang
from fournos.backends.native.pods import pod
from fournos.cli.doctor import targets
from fournos.core.fleet import ClusterView, Fleet
from fournos.core.pods import patches
from fournos.core.pods.pod_specs import shapes_of, template_on
from fournos.core.pods.shapes import shape_of
from fournos.core.queueing import validation
from hearth.api import Cluster, ClusterSpec, ClusterStatus, Gpus
from hearth.objects import Key, Meta
from tests.builders import job_spec, run, template

GPU = "nvidia.com/gpu"
H100S = Gpus("h100", count=16, node_count=2, selectors=({"product": "H100"},))


def main(**fields):
    return {"containers": [{"name": "main"} | fields]}


def mounts(*paths, **more):
    return [{"name": "v", "mountPath": path} | more for path in paths]


def claim(name, **more):
    return {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name} | more}]}


MERGES = {
    "objects merge": (
        {"nodeSelector": {"a": "1"}},
        {"nodeSelector": {"b": "2"}},
        {"nodeSelector": {"a": "1", "b": "2"}},
    ),
    "null removes": ({"nodeSelector": {"a": "1"}}, {"nodeSelector": None}, {}),
    "by name": (claim("east", readOnly=True), claim("west"), claim("west", readOnly=True)),
    "another source": (claim("east"), *[{"volumes": [{"name": "v", "emptyDir": {}}]}] * 2),
    "another source of a variable": (
        main(env=[{"name": "A", "value": "1"}, {"name": "B"}]),
        main(env=[{"name": "C"}, {"name": "A", "valueFrom": {}}]),
        main(env=[{"name": "A", "valueFrom": {}}, {"name": "B"}, {"name": "C"}]),
    ),
    "a mount moves": (main(volumeMounts=mounts("/a")), *[main(volumeMounts=mounts("/b"))] * 2),
    "one of two mounts": (
        main(volumeMounts=mounts("/a", "/b")),
        main(volumeMounts=mounts("/b", readOnly=True)),
        main(volumeMounts=mounts("/a") + mounts("/b", readOnly=True)),
    ),
    "tolerations add up": (
        {"tolerations": [{"key": "a"}]},
        {"tolerations": [{"key": "b"}]},
        {"tolerations": [{"key": "a"}, {"key": "b"}]},
    ),
    "other lists are replaced": (main(args=["a", "b"]), main(args=["c"]), main(args=["c"])),
    "no name means the main container": ({}, {"containers": [{"image": "new"}]}, main(image="new")),
    "a container that is not there": ({}, {"containers": [{"name": "other", "args": []}]}, {}),
    "the other template's container": ({}, {"containers": [{"name": "worker", "image": "new"}]}, {}),
    "a new container": (
        {},
        {"containers": [{"name": "proxy", "image": "p"}]},
        {"containers": [{"name": "main"}, {"name": "proxy", "image": "p"}]},
    ),
    "GPUs are left out": (
        {},
        main(resources={"limits": {GPU: 1, "rdma/ib": 1}, "requests": {"amd.com/gpu": 1}}),
        main(resources={"limits": {"rdma/ib": 1}, "requests": {}}),
    ),
}


@pytest.mark.parametrize(("spec", "patch", "expected"), MERGES.values(), ids=MERGES)
def test_how_a_patch_merges(spec, patch, expected):
    before = {"spec": main() | spec}
    untouched = copy.deepcopy(before)
    for written in ({"spec": patch}, patch):
        assert patches.apply(before, written, "main", {"main", "worker"}) == {"spec": main() | expected}
    assert before == untouched


def nested(levels):
    return {"a": nested(levels - 1)} if levels else {}


MISTAKES = {
    "GPUs": (main(resources={"limits": {GPU: 1}}), f"run.overrides.west cannot change the job's GPUs ({GPU})"),
    "GPUs for an init container": (
        {"initContainers": [{"name": "i", "image": "i", "resources": {"requests": {GPU: 1}}}]},
        "cannot change the job's GPUs",
    ),
    "a misspelt container": ({"containers": [{"name": "mian"}]}, "patches the container mian, which no template has"),
    "two without a name": ({"containers": [{"tty": True}, {"stdin": True}]}, "has 2 containers without a name"),
    "two of one name": ({"containers": [{"name": "main"}] * 2}, "has 2 containers called main"),
    "an init container without a name": ({"initContainers": [{"tty": True}]}, "an init container without a name"),
    "no containers": ({"containers": None}, "run.overrides.west.spec.containers: Field required"),
    "not a list": ({"tolerations": {"key": "a"}}, "run.overrides.west.spec.tolerations: Input should be a valid list"),
    "too deep": (nested(70), "run.overrides.west is nested more than 64 levels deep"),
    "too large": (main(args=["x" * 600_000]), "the limit is 512 KiB"),
}


@pytest.mark.parametrize(("patch", "expected"), MISTAKES.values(), ids=MISTAKES)
def test_a_bad_override_is_named(patch, expected):
    spec = JobSpec.parse(job_spec(run=run(overrides={"west": {"spec": patch}})))
    assert expected in validation.mistakes(spec).message


def test_a_field_in_a_patchs_spec_and_beside_it_is_refused():
    assert "volumes both in its spec and beside it" in patches.malformed("podPatch", claim("a") | {"spec": claim("b")})


def test_the_administrator_has_the_last_word_and_an_override_holds_on_its_cluster_only():
    job = Run.parse(run(overrides={"west": {"spec": {"runtimeClassName": "mine", "hostIPC": True}}}))
    east, west = (template_on(job, Role.LAUNCHER, name, {"runtimeClassName": "admin"}) for name in ("east", "west"))
    assert (west["spec"]["runtimeClassName"], west["spec"]["hostIPC"]) == ("admin", True)
    assert "hostIPC" not in east["spec"]


POD_PATCHES = {
    "sound": ({"runtimeClassName": "nvidia"}, []),
    "GPUs": (main(resources={"limits": {GPU: 1}}), [("warning", f"{GPU} is left out")]),
    "malformed": ({"volumes": "data"}, [("problem", "spec.podPatch.spec.volumes: Input should be a valid list")]),
}


@pytest.mark.parametrize(("patch", "expected"), POD_PATCHES.values(), ids=POD_PATCHES)
def test_doctor_reads_a_pod_patch(patch, expected):
    found = targets.pod_patch(Cluster(Meta("east"), ClusterSpec(pod_patch={"spec": patch}), ClusterStatus()))
    assert all(
        each.level == level and says in each.message for each, (level, says) in zip(found, expected, strict=True)
    )


def test_an_override_for_an_unknown_cluster_is_named():
    job = Job(Meta("job"), JobSpec.parse(job_spec(run=run(overrides={"wset": {}}))), JobStatus())
    [problem] = validation.unknown_names(job, Fleet({"west": ClusterView("west")}), None)
    assert problem.message == "Cluster 'wset' not found (run.overrides). Known clusters: west"


FIELDS = ["spec", "metadata", "labels", "containers", "name", "image", "resources", "limits", "env", "affinity", GPU]
JUNK = st.recursive(
    st.sampled_from([None, 1, "", "main", "other"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=3),
)
CONTAINERS = st.lists(st.dictionaries(st.sampled_from(FIELDS[4:9]), JUNK, max_size=3), max_size=2)
PATCHES = st.one_of(
    st.dictionaries(st.sampled_from(FIELDS), JUNK, max_size=2),
    st.fixed_dictionaries({}, optional={"containers": CONTAINERS, "initContainers": CONTAINERS}),
    st.sampled_from([patch for _, patch, _ in MERGES.values()]),
)


@settings(max_examples=300)
@given(PATCHES, PATCHES, st.sampled_from(["Plain", "Torch", "OpenMPI"]))
def test_the_shapes_are_those_of_the_pods_and_no_patch_changes_the_gpus(override, pod_patch, framework):
    job = Run.parse(run(workers=2, worker=template(**main(args=["x"])), framework=framework, overrides={"w": override}))
    pod_patch = None if patches.malformed("podPatch", pod_patch) else pod_patch
    hardware = Hardware(gpu_type="h100", gpu_count=6)
    shapes = shapes_of(job, "w", pod_patch, hardware, H100S)
    if patches.malformed("override", override):
        assert shapes == ()
        return
    request = Request(Key("ns", "job"), "uid", "uid", 1, "w", hardware=hardware, gpus=H100S, pod_patch=pod_patch)
    made = [shape_of(pod(Gang(request, job, "ns", "hub"), node)["spec"]) for node in range(3)]
    assert made == [shape for shape, count in shapes for _ in range(count)]
    assert sum(dict(shape.requests).get(GPU, 0) for shape in made) == 6
