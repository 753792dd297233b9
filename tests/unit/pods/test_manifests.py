"""The pods and shared objects of a gang, for each framework."""

import copy

import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key

from fournos.api import DEFAULT_CONTAINER_ANNOTATION, Hardware, Run
from fournos.backends.base import Request
from fournos.backends.native import shared_objects
from fournos.backends.native.gang import Gang
from fournos.backends.native.pods import pod
from hearth.api import Gpus
from hearth.objects import Key
from tests.builders import run, template
from tests.unit.snapshots import cases

LAUNCHER, WORKER_0, WORKER_1 = (
    f"job-0123abcd-{name}.job-0123abcd.ns.svc" for name in ("launcher", "worker-0", "worker-1")
)


def gang(gpu_type="h100", env=None, gpus=None, **spec):
    request = Request(
        Key("fournos", "job"),
        "uid",
        "0123abcd-uid",
        2,
        "east",
        env or {},
        Hardware(gpu_type=gpu_type, gpu_count=6),
        gpus,
    )
    return Gang(request, Run.parse(run(**{"workers": 2} | spec)), "ns", "hub")


def main(gang, node):
    return pod(gang, node)["spec"]["containers"][0]


def env(gang, node):
    return {variable["name"]: variable.get("value") for variable in main(gang, node)["env"]}


@pytest.mark.parametrize(
    ("spec", "limits", "publishes", "hostfile"),
    cases(
        lone_launcher=({"workers": 0}, [6], True, None),
        plain=({}, [None, 3, 3], True, None),
        torch=({"framework": "Torch"}, [2, 2, 2], True, None),
        open_mpi=(
            {"framework": "OpenMPI", "slotsPerWorker": 3},
            [None, 3, 3],
            False,
            f"{WORKER_0} slots=3\n{WORKER_1} slots=3\n",
        ),
        intel_mpi=({"framework": "IntelMPI"}, [None, 3, 3], False, f"{WORKER_0}:1\n{WORKER_1}:1\n"),
        mpich_with_a_working_launcher=(
            {"framework": "MPICH", "runLauncherAsWorker": True},
            [2, 2, 2],
            True,
            f"job-0123abcd-launcher:1\n{WORKER_0}:1\n{WORKER_1}:1\n",
        ),
    ),
)
def test_who_works(spec, limits, publishes, hostfile):
    g = gang(**spec)
    assert [main(g, node).get("resources", {}).get("limits", {}).get("nvidia.com/gpu") for node in g.nodes] == limits
    assert ["NVIDIA_VISIBLE_DEVICES" in env(g, node) for node in g.nodes] == [limit is None for limit in limits]
    assert shared_objects.service(g)["spec"]["publishNotReadyAddresses"] == publishes
    assert shared_objects.config_map(g)["data"].get("hostfile") == hostfile


@pytest.mark.parametrize(
    ("framework", "node", "expected"),
    cases(
        identity=(
            "Plain",
            2,
            {
                "FOURNOS_NODE_INDEX": "2",
                "FOURNOS_NODE_COUNT": "3",
                "FOURNOS_ATTEMPT": "2",
                "FOURNOS_BARRIER_TOKEN": None,
            },
        ),
        addresses=(
            "Plain",
            0,
            {"FOURNOS_NODE_0_ADDRESS": LAUNCHER, "FOURNOS_NODE_ADDRESSES": f"{LAUNCHER},{WORKER_0},{WORKER_1}"},
        ),
        torch=(
            "Torch",
            1,
            {"PET_NNODES": "3", "PET_NPROC_PER_NODE": "2", "PET_NODE_RANK": "1", "PET_MASTER_ADDR": LAUNCHER},
        ),
        open_mpi=(
            "OpenMPI",
            0,
            dict.fromkeys(["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"], "/etc/mpi/hostfile"),
        ),
        intel_mpi=("IntelMPI", 0, {"I_MPI_HYDRA_HOST_FILE": "/etc/mpi/hostfile", "I_MPI_PERHOST": "1"}),
        mpich=("MPICH", 0, {"HYDRA_HOST_FILE": "/etc/mpi/hostfile"}),
    ),
)
def test_environment(framework, node, expected):
    assert env(gang(framework=framework), node).items() >= expected.items()


OWN_RENDEZVOUS = template(containers=[{"name": "m", "env": [{"name": "PET_RDZV_CONF", "value": "timeout=5"}]}])


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param({}, "timeout=1200,join_timeout=1200,read_timeout=1200", id="default"),
        pytest.param({"startupTimeoutSeconds": 7200}, "timeout=7200,join_timeout=7200,read_timeout=7200", id="longer"),
        pytest.param({"startupTimeoutSeconds": 60}, "timeout=900,join_timeout=900,read_timeout=900", id="shorter"),
        pytest.param({"env": {"PET_RDZV_CONF": "timeout=5"}}, "timeout=5", id="the job's own"),
        pytest.param({"launcher": OWN_RENDEZVOUS, "worker": OWN_RENDEZVOUS}, "timeout=5", id="the template's own"),
    ],
)
def test_torchrun_waits_as_long_as_its_pods_may_take_to_start(spec, expected):
    torch = gang(framework="Torch", **spec)
    assert {env(torch, node)["PET_RDZV_CONF"] for node in torch.nodes} == {expected}


def test_the_template_overrides_defaults_but_not_identity_and_env_stays_text():
    own = [{"name": name, "value": "mine"} for name in ("PET_NNODES", "FOURNOS_NODE_INDEX", "PYTHONPATH")]
    g = gang(framework="Torch", env={"A": "$(HOME) $$ $x"}, launcher=template(containers=[{"name": "m", "env": own}]))
    before = copy.deepcopy(g.run.launcher.template)
    seen = env(g, 0)
    assert (seen["PET_NNODES"], seen["FOURNOS_NODE_INDEX"], seen["PYTHONPATH"]) == (
        "mine",
        "0",
        "mine:/etc/fournos/python",
    )
    assert seen["A"] == "$$(HOME) $$$ $x"
    assert g.run.launcher.template == before


@pytest.mark.parametrize(
    ("ports", "port"), cases(default_port=([], 22), named_port=([{"name": "ssh", "containerPort": 2222}], 2222))
)
def test_an_mpi_worker_serves_ssh(ports, port):
    g = gang(framework="OpenMPI", worker=template(containers=[{"name": "m", "ports": ports}]))
    assert (main(g, 1)["command"][0], main(g, 1)["readinessProbe"]["tcpSocket"]) == ("/usr/sbin/sshd", {"port": port})
    assert f"-p {port} " in env(g, 0)["OMPI_MCA_plm_rsh_args"]
    keys = shared_objects.secret(g)["stringData"]
    assert load_ssh_private_key(keys["ssh-privatekey"].encode(), None).public_key() == load_ssh_public_key(
        keys["ssh-publickey"].encode()
    )


def test_steering_narrows_the_templates_own_affinity():
    required, zone = "requiredDuringSchedulingIgnoredDuringExecution", {"key": "zone", "operator": "Exists"}
    own = template(affinity={"nodeAffinity": {required: {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}}})
    found = Gpus(short_name="mi210", vendor="amd", selectors=({"product": "MI210", "shared": ""},))
    spec = pod(gang("mi210", gpus=found, worker=own), 1)["spec"]
    ours = [{"key": "product", "operator": "In", "values": ["MI210"]}, {"key": "shared", "operator": "DoesNotExist"}]
    assert spec["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"] == [{"matchExpressions": [zone, *ours]}]
    assert spec["containers"][0]["resources"]["limits"] == {"amd.com/gpu": 3}


@pytest.mark.parametrize(
    ("own", "policy", "port"),
    [
        pytest.param({}, None, 22, id="the pod network"),
        pytest.param({"hostNetwork": True}, "ClusterFirstWithHostNet", 2222, id="the host's network"),
        pytest.param({"hostNetwork": True, "dnsPolicy": "Default"}, "Default", 2222, id="a policy of its own"),
    ],
)
def test_names_resolve_and_ssh_has_a_port_on_any_network(own, policy, port):
    g = gang(framework="OpenMPI", worker=template(**own))
    assert pod(g, 1)["spec"].get("dnsPolicy") == policy
    assert main(g, 1)["args"][-1] == str(port)
    assert main(g, 1).get("ports") == ([{"name": "ssh", "containerPort": port}] if own else None)
    assert f"-p {port} " in env(g, 0)["OMPI_MCA_plm_rsh_args"]


@pytest.mark.parametrize(("notes", "named"), [({}, "main"), ({DEFAULT_CONTAINER_ANNOTATION: "proxy"}, "proxy")])
def test_kubectl_is_told_which_container_to_show(notes, named):
    g = gang(worker=template() | {"metadata": {"annotations": notes}})
    assert pod(g, 1)["metadata"]["annotations"][DEFAULT_CONTAINER_ANNOTATION] == named


def test_pods_know_their_gpu_type_and_are_not_consolidated_unless_they_ask():
    key = "karpenter.sh/do-not-disrupt"
    g = gang(worker=template() | {"metadata": {"annotations": {key: "false"}}})
    assert [pod(g, node)["metadata"]["annotations"][key] for node in (0, 1)] == ["true", "false"]
    assert env(g, 1)["FOURNOS_GPU_TYPE"] == "h100"


@pytest.mark.parametrize(("per_node", "packed"), [(3, [False, False]), (8, [False, True])], ids=["whole", "part"])
def test_only_pods_with_a_part_of_a_node_are_packed(per_node, packed):
    g = gang(gpus=Gpus("h100", count=2 * per_node, node_count=2))
    assert ["podAffinity" in pod(g, node)["spec"].get("affinity", {}) for node in (0, 1)] == packed


def test_a_job_can_keep_its_images_python_path():
    def variables(**spec):
        return {each["name"] for each in pod(gang(**spec), 0)["spec"]["containers"][0]["env"]}

    assert variables() - variables(setPythonPath=False) == {"PYTHONPATH"}
