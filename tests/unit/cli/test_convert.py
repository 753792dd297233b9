"""Other projects' manifests, and `launch`, as FournosJobs and as the pods that those get."""

import copy
import json
import re
from datetime import timedelta

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from fournos.api import JobSpec
from fournos.backends.base import Request
from fournos.backends.native.gang import Gang
from fournos.backends.native.pods import pod
from fournos.cli import app
from fournos.convert import ConversionError, to_jobs
from fournos.convert.launch import LaunchOptions
from fournos.convert.secret_variables import with_variables
from fournos.convert.sweeps import Sweep
from fournos.core.queueing import validation
from hearth.objects import Key
from tests.unit.snapshots import cases

PRODUCT = "nvidia.com/gpu.product"


def container(gpus=0, name="pytorch", **more):
    return (
        {"name": name, "image": "train:1"}
        | ({"resources": {"limits": {"nvidia.com/gpu": gpus}}} if gpus else {})
        | more
    )


def template(gpus=2, **spec):
    return {"spec": {"containers": [container(gpus)]} | spec}


def role(replicas=1, gpus=2, policy=None, **spec):
    return {"replicas": replicas, "restartPolicy": policy, "template": template(gpus, **spec)}


def manifest(version, kind, spec, **metadata):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "train"} | metadata, "spec": spec}


def pytorch(roles=None, **spec):
    roles = roles or {"Master": role(), "Worker": role(2)}
    return manifest("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": roles} | spec)


def mpi(launcher=None, worker=None, version="v2beta1", **spec):
    roles = {"Launcher": launcher or role(gpus=0), "Worker": worker or role(2)}
    return manifest(f"kubeflow.org/{version}", "MPIJob", {"mpiReplicaSpecs": roles} | spec)


def batch(pod=None, metadata=None, **spec):
    return manifest("batch/v1", "Job", {"template": pod or template()} | spec, **metadata or {})


def gang(command, subdomain="peers", env=(), **spec):
    pod = template(subdomain=subdomain, containers=[container(2, command=command, env=list(env))])
    return batch(pod, **{"completionMode": "Indexed", "completions": 3, "parallelism": 3} | spec)


def required(*terms):
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]} for key, values in terms]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def spec_of(document, gpu_type="h100"):
    spec = JobSpec.parse(to_jobs(document, gpu_type).jobs[0]["spec"])
    assert validation.mistakes(spec) is None
    return spec


def pods_of(spec):
    request = Request(Key("ns", "train"), "uid", "0123abcd", 1, "east", spec.env or {}, spec.hardware, None)
    gang = Gang(request, spec.run, "ns", "hub")
    return [pod(gang, node) for node in gang.nodes]


def environment(pod):
    """As the kubelet makes it: a value may refer to those before it."""
    values = {}
    for each in pod["spec"]["containers"][0]["env"]:
        values[each["name"]] = re.sub(r"\$\((\w+)\)", lambda name: values[name[1]], each.get("value", ""))
    return values


def gpus_by_container(pod):
    return {
        each["name"]: each.get("resources", {}).get("limits", {}).get("nvidia.com/gpu")
        for each in pod["spec"]["containers"]
    }


@pytest.mark.parametrize(
    ("document", "gpus", "processes", "world_size"),
    cases(
        master_and_workers=(pytorch(), [2, 2, 2], "2", "3"),
        only_workers=(pytorch({"Worker": role(2)}), [2, 2], "2", "2"),
        only_a_master=(pytorch({"Master": role(), "Worker": role(0)}), [2], "2", "1"),
        master_without_gpus=(pytorch({"Master": role(gpus=0), "Worker": role(2)}), [None, 2, 2], "auto", "3"),
        no_gpus=(pytorch({"Master": role(gpus=0)}), [None], "auto", "1"),
        stated_processes=(pytorch(nprocPerNode="4"), [2, 2, 2], "4", "12"),
        processes_as_a_number=(pytorch(nprocPerNode=4), [2, 2, 2], "4", "12"),
        elastic=(pytorch({"Worker": role(2)}, elasticPolicy={"nProcPerNode": 3}), [2, 2], "3", "6"),
        lower_case_and_quoted=(pytorch({"master": role("1", "2"), "WORKER": role("1", "2")}), [2, 2], "2", "2"),
    ),
)
def test_a_pytorch_jobs_pods_find_each_other(document, gpus, processes, world_size):
    pods = pods_of(spec_of(document))
    assert [gpus_by_container(each)["pytorch"] for each in pods] == gpus
    for rank, env in enumerate(map(environment, pods)):
        assert env["MASTER_ADDR"] == env["PET_MASTER_ADDR"] == "train-0123abcd-launcher.train-0123abcd.ns.svc"
        assert env["MASTER_PORT"] == env["PET_MASTER_PORT"] == "23456"
        assert env["RANK"] == env["PET_NODE_RANK"] == str(rank)
        assert (env["PET_NNODES"], env["PET_NPROC_PER_NODE"], env["WORLD_SIZE"]) == (
            str(len(gpus)),
            processes,
            world_size,
        )
        assert "PYTHONPATH" not in env


def test_the_masters_port_and_the_users_variables_are_kept():
    own = [{"name": "URL", "value": "$(RANK):$(MASTER_PORT)"}, {"name": "PYTHONUNBUFFERED", "value": ""}]
    master = role(containers=[container(2, ports=[{"name": "pytorchjob-port", "containerPort": 1234}], env=own)])
    first, second = map(environment, pods_of(spec_of(pytorch({"Master": master, "Worker": role()}))))
    assert (first["URL"], first["PYTHONUNBUFFERED"]) == ("0:1234", "")
    assert (second["MASTER_PORT"], second["PYTHONUNBUFFERED"]) == ("1234", "1")


@pytest.mark.parametrize(
    ("make", "main"), cases(pytorch=(lambda pod: pytorch({"Master": {"template": pod}}), "pytorch"), batch=(batch, ""))
)
def test_the_gpus_stay_with_their_container(make, main):
    spec = spec_of(make(template(containers=[container(name="proxy"), container(2)])))
    assert (gpus_by_container(pods_of(spec)[0]), spec.run.main_container) == ({"proxy": None, "pytorch": 2}, main)


@pytest.mark.parametrize(
    ("document", "limit"),
    cases(
        pytorch_default=(pytorch(), 6),
        pytorch_stated=(pytorch(runPolicy={"backoffLimit": "2"}), 2),
        pytorch_zero=(pytorch(runPolicy={"backoffLimit": 0}), 0),
        pytorch_never=(pytorch({"Master": role(policy="Never")}, runPolicy={"backoffLimit": 2}), 0),
        pytorch_ignores_the_template=(pytorch({"Master": role(), "Worker": role(restartPolicy="Never")}), 6),
        mpi_v1_ignores_the_template=(
            mpi(role(gpus=0, restartPolicy="OnFailure"), version="v1", runPolicy={"backoffLimit": 3}),
            0,
        ),
        mpi_default=(mpi(), 6),
        mpi_zero=(mpi(runPolicy={"backoffLimit": 0}), 0),
        mpi_v1_default=(mpi(version="v1"), 0),
        batch_default=(batch(template(restartPolicy="Never")), 6),
        batch_zero=(batch(backoffLimit=0), 0),
        per_index=(batch(completions=2, completionMode="Indexed", backoffLimit=9, backoffLimitPerIndex=1), 1),
    ),
)
def test_restarts(document, limit):
    assert spec_of(document).run.backoff_limit == limit


def on_disruption(action, **condition):
    return {"action": action, "onPodConditions": [{"type": "DisruptionTarget"} | condition]}


@pytest.mark.parametrize(
    ("rules", "limit"),
    cases(
        no_rule=([], None),
        ignored=([on_disruption("Ignore")], 1000),
        fatal=([on_disruption("FailJob")], 0),
        the_first_decides=([on_disruption("Count"), on_disruption("Ignore")], None),
        another_status=([on_disruption("Ignore", status="False")], None),
    ),
)
def test_a_pod_failure_policy_says_what_a_disruption_costs(rules, limit):
    assert spec_of(batch(backoffLimit=0, podFailurePolicy={"rules": rules})).run.disruption_limit == limit


def on_exit(action, operator, *values, **more):
    return {"action": action, "onExitCodes": {"operator": operator, "values": list(values)} | more}


def with_rules(*rules):
    return batch(podFailurePolicy={"rules": list(rules)})


@pytest.mark.parametrize(
    ("document", "actions", "limit"),
    cases(
        fail=(with_rules(on_exit("FailJob", "In", 42, containerName="pytorch")), [None, "Fail", None], None),
        ignore=(with_rules(on_exit("Ignore", "In", 42, 137)), [None, "Restart", "Restart"], 1000),
        all_but=(with_rules(on_exit("FailIndex", "NotIn", 0, 42)), ["Fail", None, "Fail"], None),
        counted_first=(
            with_rules(on_exit("Count", "In", 1), on_exit("FailJob", "NotIn", 137)),
            [None, "Fail", None],
            None,
        ),
        shadowed=(with_rules(on_exit("FailJob", "In", 1), on_exit("Ignore", "In", 1)), ["Fail", None, None], None),
        pytorch=(pytorch({"Master": role(policy="ExitCode")}), ["Fail", "Fail", None], None),
        mpi_v1=(mpi(role(gpus=0, policy="ExitCode"), version="v1"), ["Fail", "Fail", None], None),
        roles_differ=(pytorch({"Master": role(policy="ExitCode"), "Worker": role()}), [None, None, None], None),
    ),
)
def test_what_the_exit_codes_1_42_and_137_lead_to(document, actions, limit):
    run = spec_of(document).run
    decided = [
        next((each.action for each in run.failure_rules if code in each.exit_codes), None) for code in (1, 42, 137)
    ]
    assert (decided, run.disruption_limit, run.backoff_limit) == (actions, limit, 6)


CLEANED = {"cleanPodPolicy": "Running"}


@pytest.mark.parametrize(
    ("document", "workers", "waits"),
    cases(
        left_running=(pytorch(), 2, True),
        cleaned_up=(pytorch(runPolicy=CLEANED), 2, False),
        no_master=(pytorch({"Worker": role(2)}, runPolicy=CLEANED), 1, True),
        elastic=(pytorch({"Worker": role(2)}, elasticPolicy={}), 1, True),
        elastic_and_cleaned_up=(pytorch({"Worker": role(2)}, elasticPolicy={}, runPolicy=CLEANED), 1, False),
        pytorch_without_replicas=(pytorch({"Master": role(None), "Worker": role(None)}), 1, True),
        mpi=(mpi(runPolicy={"cleanPodPolicy": "None"}), 2, False),
        mpi_without_replicas=(mpi(role(None), role(None)), 0, False),
    ),
)
def test_workers_exist_and_finish_as_under_the_operator(document, workers, waits):
    run = spec_of(document).run
    assert (run.worker_count, run.wait_for_workers) == (workers, waits)


@pytest.mark.parametrize("host", ["train-0.peers", "train-0.peers.ns.svc.cluster.local", "$(FOURNOS_NODE_0_ADDRESS)"])
def test_an_indexed_job_whose_pods_meet_is_one_job(host):
    index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    document = gang(["torchrun"], env=[{"name": "URL", "value": f"tcp://{host}:1"}, {"name": "R", "valueFrom": index}])
    spec = spec_of(document)
    assert (to_jobs(document, "h100").sweep, spec.run.wait_for_workers, spec.hardware.gpu_count) == (None, True, 6)
    assert [(env["JOB_COMPLETION_INDEX"], env["R"], env["URL"]) for env in map(environment, pods_of(spec))] == [
        (rank, rank, "tcp://train-0123abcd-launcher.train-0123abcd.ns.svc:1") for rank in "012"
    ]


def test_shards_that_each_run_torchrun_stay_a_sweep():
    assert to_jobs(gang(["torchrun", "--nnodes=1"], subdomain=None), "h100").sweep == "train"


@pytest.mark.parametrize(
    ("resource", "gpu_type", "warns"),
    [("amd.com/gpu", "h100", True), ("nvidia.com/gpu", "mi300x", True), ("amd.com/gpu", "mi300x", False)],
)
def test_a_gpu_type_of_another_vendor_is_named(resource, gpu_type, warns):
    document = batch(template(containers=[container(resources={"limits": {resource: 1}})]))
    assert [f"asks for {resource}, but" in each for each in to_jobs(document, gpu_type).warnings] == [True] * warns


OWN_SHM = [{"name": "own", "mountPath": "/dev/shm/"}]


@pytest.mark.parametrize(
    ("document", "volumes"),
    cases(
        launch=(LaunchOptions("a").to_job(), ["fournos-shm"]),
        mpi=(mpi(), ["fournos-shm"]),
        master_without_gpus=(pytorch({"Master": role(gpus=0), "Worker": role()}), ["fournos-shm"]),
        still_shared=(batch(template(containers=[container(1), container(name="b")])), ["fournos-shm"] * 2),
        its_own=(pytorch({"Master": role(containers=[container(1, volumeMounts=OWN_SHM)])}), ["own"]),
        the_hosts=(pytorch({"Master": role(hostIPC=True)}), []),
        no_gpus_and_no_framework=(batch(template(0)), []),
    ),
)
def test_shared_memory(document, volumes):
    spec = pods_of(spec_of(document))[-1]["spec"]
    mounts = [mount for each in spec["containers"] for mount in each["volumeMounts"]]
    assert [each["name"] for each in mounts if "shm" in each["mountPath"]] == volumes
    assert ({"name": "fournos-shm", "emptyDir": {"medium": "Memory"}} in spec["volumes"]) == ("fournos-shm" in volumes)


LIMITS = {"activeDeadlineSeconds": 60, "ttlSecondsAfterFinished": 0, "suspend": True}


@pytest.mark.parametrize(
    "document", cases(pytorch=pytorch(runPolicy=LIMITS), mpi=mpi(runPolicy=LIMITS), batch=batch(**LIMITS))
)
def test_limits_are_carried_over_and_the_document_is_left_alone(document):
    before, spec = copy.deepcopy(document), spec_of(document)
    assert (spec.run.active_deadline_seconds, spec.ttl_seconds_after_finished, spec.suspend) == (60, 0, True)
    assert (spec.run.set_python_path, document) == (False, before)


@pytest.mark.parametrize(
    ("document", "framework", "gpus"),
    cases(
        default=(mpi(), "OpenMPI", [None, 2, 2]),
        intel=(mpi(mpiImplementation="Intel"), "IntelMPI", [None, 2, 2]),
        launcher_works=(mpi(role(), runLauncherAsWorker=True, mpiImplementation="MPICH"), "MPICH", [2, 2, 2]),
        idle_gpus_on_the_launcher=(mpi(role(gpus=1)), "OpenMPI", [None, 2, 2]),
        v1_launcher_with_gpus=(mpi(role(), version="v1"), "OpenMPI", [2, 2, 2]),
    ),
)
def test_an_mpi_job(document, framework, gpus):
    pods = pods_of(spec := spec_of(document))
    assert (spec.run.framework, [gpus_by_container(each)["pytorch"] for each in pods]) == (framework, gpus)
    assert [environment(each)["K_MPI_JOB_ROLE"] for each in pods] == ["launcher", "worker", "worker"]


@pytest.mark.parametrize(
    ("worker", "flag", "probe"),
    cases(
        our_sshd=({}, "-p 22 -i", "tcpSocket"),
        port_in_the_image=({"command": ["sshd", "-f", "own"]}, "-i", "exec"),
        port_in_a_probe=(
            {"args": ["sshd"], "readinessProbe": {"tcpSocket": {"port": 2222}}},
            "-p 2222 -i",
            "tcpSocket",
        ),
    ),
)
def test_ssh_finds_the_workers_port(worker, flag, probe):
    launcher, worker = pods_of(spec_of(mpi(worker=role(containers=[container(**worker)]))))
    assert environment(launcher)["OMPI_MCA_plm_rsh_args"].startswith(flag)
    assert probe in worker["spec"]["containers"][0]["readinessProbe"]


@pytest.mark.parametrize(
    ("pod", "flag", "types"),
    cases(
        flag=({}, "H100", ("h100",)),
        selector=({"nodeSelector": {PRODUCT: "NVIDIA-A100-SXM4-80GB"}}, None, ("a100",)),
        selector_before_flag=({"nodeSelector": {"cloud.google.com/gke-accelerator": "nvidia-l4"}}, "h100", ("l4",)),
        amd=({"nodeSelector": {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}}, None, ("mi300x",)),
        affinity=({"affinity": required((PRODUCT, ["NVIDIA-H200", "Tesla-T4"]))}, None, ("h200", "t4")),
        flag_narrows=({"affinity": required((PRODUCT, ["NVIDIA-H200", "Tesla-T4"]))}, "t4", ("t4",)),
        any_type_in_one_term=({"affinity": required((PRODUCT, ["Tesla-T4"]), ("zone", ["a"]))}, "h100", ("h100",)),
    ),
)
def test_the_gpu_type(pod, flag, types):
    spec = spec_of(batch(template(**pod)), flag)
    assert spec.hardware.types == types
    assert pod.items() <= spec.run.launcher.template["spec"].items()


def test_an_indexed_job_is_a_sweep():
    conversion = to_jobs(batch(completions=3, parallelism=2, completionMode="Indexed"), "h100")
    assert [job["metadata"] for job in conversion.jobs] == [
        {
            "name": f"train-{index}",
            "labels": {"fournos.dev/sweep": "train"},
            "annotations": {"fournos.dev/sweep-size": "3"},
        }
        for index in range(3)
    ]
    for index, job in enumerate(conversion.jobs):
        [only] = pods_of(spec := JobSpec.parse(job["spec"]))
        annotation = only["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"]
        assert (environment(only)["JOB_COMPLETION_INDEX"], annotation, spec.max_running) == (str(index), str(index), 2)


@pytest.mark.parametrize(
    ("spec", "count", "bound"),
    cases(
        one=({}, 1, None),
        one_after_another=({"completions": 3}, 3, 1),
        work_queue=({"parallelism": 2}, 2, None),
        all_at_once=({"completions": 2, "parallelism": 5}, 2, None),
    ),
)
def test_a_job_for_each_completion(spec, count, bound):
    jobs = to_jobs(batch(**spec), "h100").jobs
    assert [(job["spec"].get("maxRunning"), job["spec"].get("env")) for job in jobs] == [(bound, None)] * count


def test_a_job_that_was_exported_from_a_cluster_with_kueue():
    marks = {"batch.kubernetes.io/controller-uid": "u", "job-name": "train"}
    labels = marks | {"kueue.x-k8s.io/queue-name": "q", "kueue.x-k8s.io/priority-class": "high", "team": "a"}
    metadata = {"uid": "u", "resourceVersion": "7", "labels": labels}
    pod = template() | {"metadata": {"labels": marks, "creationTimestamp": None}}
    conversion = to_jobs(batch(pod, metadata, suspend=True, selector={"matchLabels": marks}) | {"status": {}}, "h100")
    [job] = conversion.jobs
    assert job["metadata"] == {"name": "train", "labels": {"team": "a"}}
    assert (job["spec"]["priority"], "suspend" in job["spec"], len(conversion.warnings)) == ("high", False, 2)
    assert "metadata" not in job["spec"]["run"]["launcher"]["template"]


def with_variable(name, **value):
    return {"Master": role(containers=[container(env=[{"name": name} | value])])}


@pytest.mark.parametrize(
    ("document", "named"),
    cases(
        a_sidecars_exit=(with_rules(on_exit("FailJob", "In", 42, containerName="proxy")), "rules.0 is left out"),
        ignoring_one_ignores_all=(with_rules(on_exit("Ignore", "In", 42)), "are ignored as well"),
        at_odds=(with_rules(on_exit("Ignore", "In", 42), on_disruption("FailJob")), "rule for DisruptionTarget"),
        templates_policy=(pytorch({"Master": role(restartPolicy="Never")}), "Master.template.spec.restartPolicy"),
        no_replicas=(mpi(worker=role(None)), "without replicas, the operator starts no worker"),
        misspelt=(batch(backofLimit=1), "spec.backofLimit"),
        misplaced=(batch() | {"parallelism": 2}, "parallelism is left out"),
        finalizers=(batch(metadata={"finalizers": ["a"]}), "metadata.finalizers"),
        subdomain=(batch(template(subdomain="peers")), "spec.template.spec.subdomain"),
        init_gpus=(batch(template(initContainers=[container(1, "warm")])), "init container warm"),
        shared_deadline=(batch(completions=2, activeDeadlineSeconds=5), "spec.activeDeadlineSeconds"),
        gang_scheduling=(mpi(runPolicy={"schedulingPolicy": {"queue": "a"}}), "spec.runPolicy.schedulingPolicy"),
        clean_pod_policy=(mpi(version="v1", cleanPodPolicy="All"), "cleanPodPolicy"),
        discovery=(mpi(role(containers=[container(args=["/etc/mpi/discover_hosts.sh"])])), "discover_hosts.sh"),
        in_a_role=(pytorch({"Master": role() | {"size": 1}}), "spec.pytorchReplicaSpecs.Master.size"),
        elastic=(pytorch(elasticPolicy={"maxReplicas": 4}), "spec.elasticPolicy.maxReplicas"),
        exit_code=(pytorch({"Master": role(policy="ExitCode"), "Worker": role()}), "restartPolicy ExitCode"),
        own_rank=(pytorch(with_variable("RANK", value="0")), "the value of RANK"),
        host=(pytorch(with_variable("PEER", value="train-worker-1:80")), "train-worker-1"),
        operators_label=(
            pytorch(
                with_variable(
                    "N", valueFrom={"fieldRef": {"fieldPath": "metadata.labels['training.kubeflow.org/replica-index']"}}
                )
            ),
            "training.kubeflow.org/replica-index",
        ),
    ),
)
def test_what_is_not_carried_over_is_named(document, named):
    assert named in "\n".join(to_jobs(document, "h100").warnings)


@pytest.mark.parametrize(
    ("document", "says"),
    cases(
        no_type=(batch(), "--gpu-type"),
        kind=(batch() | {"kind": "CronJob"}, "kind must be FournosJob, PyTorchJob, MPIJob or Job, not 'CronJob'"),
        version=(mpi(version="v1alpha1"), "apiVersion must be kubeflow.org/v2beta1 or kubeflow.org/v1"),
        uneven=(pytorch({"Master": role(gpus=1), "Worker": role()}), "same number of GPUs"),
        two_masters=(pytorch({"Master": role(2)}), "Master.replicas is 2, and the limit is 1"),
        unknown_role=(pytorch({"Chief": role()}), "the roles are Master and Worker"),
        two_containers=(batch(template(containers=[container(1, "a"), container(1, "b")])), "a, b all ask for GPUs"),
        half_a_gpu=(batch(template(0.5)), "whole number"),
        words=(batch(backoffLimit="two"), "spec.backoffLimit: Input should be a valid integer"),
        no_containers=(batch({"spec": {}}), "spec.template.spec.containers"),
        no_completions=(batch(completionMode="Indexed", parallelism=1), "spec.completions is required"),
        clean_pod_policy=(pytorch(runPolicy={"cleanPodPolicy": "none"}), "spec.runPolicy.cleanPodPolicy"),
        peers_named_elsewhere=(gang(["train.sh"]), "use $(FOURNOS_NODE_0_ADDRESS) for pod 0"),
        another_peer=(gang(["train-0.peers", "train-1.peers"]), "$(FOURNOS_NODE_ADDRESSES) for all"),
        peers_behind_a_service=(gang(["torchrun", "--nnodes", "3"], subdomain=None), "reach each other (nnodes)"),
        peers_take_turns=(gang(["train-0.peers"], parallelism=2), "make spec.parallelism equal"),
        too_many=(batch(completions=10**9), "the limit is 1000"),
        two_types=(
            pytorch({"Master": role(nodeSelector={PRODUCT: "Tesla-T4"}), "Worker": role(nodeSelector={PRODUCT: "L4"})}),
            "select t4 and l4",
        ),
    ),
)
def test_what_could_not_run_is_refused(document, says):
    with pytest.raises(ConversionError, match=re.escape(says)):
        to_jobs(document)


def places(part):
    for key, child in part.items() if isinstance(part, dict) else enumerate(part) if isinstance(part, list) else ():
        yield part, key
        yield from places(child)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.data())
def test_a_wrong_value_anywhere_is_converted_or_refused(data):
    pod = {"affinity": required((PRODUCT, ["L4"])), "containers": [container(1, env=[{"name": "A"}], ports=[{}])]}
    indexed = batch(template(**pod) | {"metadata": {"labels": {}}}, completions=2, completionMode="Indexed")
    own = to_jobs(batch(template(**pod), {"labels": {"a": "b"}})).jobs[0]
    samples = [pytorch({"Master": role(**pod)}, elasticPolicy={}), mpi(worker=role(**pod)), indexed, own]
    samples.append(
        gang(["train-0.peers"], podFailurePolicy={"rules": [on_disruption("Ignore"), on_exit("FailJob", "In", 1)]})
    )
    document = copy.deepcopy(data.draw(st.sampled_from(samples)))
    parent, key = data.draw(st.sampled_from(list(places(document))))
    parent[key] = data.draw(st.sampled_from([None, True, -1, 1.5, "", "x", [], ["x"], [{}], {}, {"x": []}]))
    try:
        assert json.dumps(to_jobs(document, "l4", Sweep({"A": ["1"]})).jobs) != "[]"
    except ConversionError as error:
        assert "\n" not in str(error)


def test_launch():
    job = LaunchOptions(
        "lab/train:1", ["python", "src/Fine_Tune.py", "$$"], "H100:8", 2, env=["A=b=c"], cluster="east"
    ).to_job()
    spec = JobSpec.parse(job["spec"])
    assert (job["metadata"], spec.exclusive, validation.mistakes(spec)) == ({"generateName": "fine-tune-"}, False, None)
    for rank, each in enumerate(pods_of(spec)):
        env = environment(each)
        assert (gpus_by_container(each), each["spec"]["containers"][0]["command"][-1]) == ({"main": 8}, "$$$$")
        assert (env["A"], env["RANK"], env["WORLD_SIZE"], env["PET_NNODES"]) == ("b=c", str(rank), "2", "2")


@pytest.mark.parametrize(
    ("flags", "requests"),
    cases(
        for_each_gpu=({"gpus": "h100:4", "nodes": 2}, {"cpu": "4", "memory": "16Gi"}),
        no_gpus=({}, {"cpu": "1", "memory": "4Gi"}),
        stated=({"gpus": "h100:4", "cpus": "500m"}, {"cpu": "500m", "memory": "16Gi"}),
    ),
)
def test_a_launched_pod_is_not_best_effort(flags, requests):
    for each in pods_of(JobSpec.parse(LaunchOptions("a", **flags).to_job()["spec"])):
        assert each["spec"]["containers"][0]["resources"]["requests"] == requests


def test_launch_sets_the_lease_and_waits_for_every_node():
    spec = LaunchOptions("a", nodes=2, restarts=3, lease=timedelta(minutes=2)).to_job()["spec"]
    assert spec["failover"] == {"policy": "Always", "maxRedirects": 3, "lostAfterSeconds": 120}
    assert spec["run"]["waitForWorkers"]


def test_launch_sets_retries_and_times():
    times = {"hang_timeout": timedelta(minutes=20), "time": timedelta(days=3), "grace": timedelta(minutes=5)}
    spec = JobSpec.parse(LaunchOptions("a", nodes=2, retries=4, **times).to_job()["spec"])
    run = spec.run
    assert (run.backoff_limit, run.hang_timeout_seconds, run.active_deadline_seconds) == (4, 1200, 259200)
    assert [each["spec"]["terminationGracePeriodSeconds"] for each in pods_of(spec)] == [300, 300]


def test_launch_mounts_claims_and_asks_for_notifications():
    volumes = ["datasets:/data/:ro", "scratch:/my results", "datasets:/cache"]
    options = LaunchOptions("a", nodes=2, files={"a": b""}, volumes=volumes, notify=["End, restart", "end"])
    spec = JobSpec.parse(options.to_job()["spec"])
    assert spec.notify == ("End", "Restart")
    for each in (each["spec"] for each in pods_of(spec)):
        claims = {v["name"]: v["persistentVolumeClaim"]["claimName"] for v in each["volumes"][1:3]}
        files, *mounts = each["containers"][0]["volumeMounts"][:4]
        assert files["mountPath"] == "/files"
        assert [(claims[mount["name"]], mount["mountPath"], mount.get("readOnly")) for mount in mounts] == [
            ("datasets", "/data", True),
            ("scratch", "/my results", None),
            ("datasets", "/cache", None),
        ]


def test_launch_takes_files_along_and_restarts():
    script = b"\xef\xbb\xbfecho $(date)\r\n"
    spec = JobSpec.parse(
        LaunchOptions("a", ["sh", "/files/run.sh"], nodes=2, restarts=3, files={"run.sh": script}).to_job()["spec"]
    )
    assert (validation.mistakes(spec), spec.run.disruption_limit, spec.failover.fence) == (None, 3, None)
    assert [each["metadata"]["annotations"]["fournos.dev/file-0"] for each in pods_of(spec)] == ["echo $(date)\n"] * 2
    for content, says in ((b"\xff", "only UTF-8"), (b"x" * 2**18, "128 KiB")):
        with pytest.raises(ConversionError, match=says):
            LaunchOptions("a", files={"data": content}).to_job()


@pytest.mark.parametrize(
    ("command", "says"),
    cases(
        only_a_number=("launch --image a --gpus 8", "such as h100:8"),
        no_gpus=("launch --image a --gpus h100:0", "such as h100:8"),
        bytes=("launch --image a --memory 64", "such as 64Gi"),
        no_value=("launch --image a -e TOKEN", "--env: write NAME=VALUE"),
        a_folder_for_a_claim=("launch --image a --volume ./data:/data", "as in datasets:/data:ro"),
        relative_mount=("launch --image a --volume data:data", "as in datasets:/data:ro"),
        one_path_twice=("launch --image a --volume a:/data --volume b:/data/", "/data is taken"),
        unknown_news=("launch --image a --notify end,start", "any of end,restart,stalled, not 'start'"),
        lease_alone=("launch --image a --lease 2m", "add --restarts"),
        lease_without_a_unit=("launch --image a --restarts 1 --lease 60", "not a duration"),
        long_type=("convert - --gpu-type NVIDIA-H100", "not a GPU type"),
        large_sweep=("submit - --sweep A=1..100 --sweep B=1..100", "10000 jobs, and the limit is 1000"),
    ),
)
def test_wrong_usage_is_refused_without_a_hub(command, says):
    result = CliRunner().invoke(app, command.split(), env={"KUBECONFIG": "/dev/null"})
    assert (result.exit_code, says in result.stderr) == (2, True)


def test_a_secret_cannot_be_swept():
    job = with_variables(LaunchOptions("a", ["true"], name="lr").to_job(), ["TOKEN"], f"fournos-secret-{'0' * 32}")
    assert len(to_jobs(job, None, Sweep({"LR": ["1", "2"]})).jobs) == 2
    with pytest.raises(ConversionError, match="--sweep and --secret both set TOKEN"):
        to_jobs(job, None, Sweep({"TOKEN": ["1", "2"]}))


def test_convert_prints_jobs_and_warns_apart():
    text = yaml.safe_dump_all([{"kind": "Service"}, batch(successPolicy={})])
    result = CliRunner().invoke(app, ["convert", "-", "--gpu-type", "h100", "--sweep", "LR=1e-3,y"], text)
    assert [job["spec"]["env"] for job in yaml.safe_load_all(result.stdout)] == [{"LR": "1e-3"}, {"LR": "y"}]
    # Unquoted, kubectl would read a number and a boolean.
    assert re.findall("LR: (.*)", result.stdout) == ["'1e-3'", "'y'"]
    error, warning = result.stderr.splitlines()
    assert (result.exit_code, "not 'Service'" in error, "spec.successPolicy" in warning) == (1, True, True)
