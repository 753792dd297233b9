"""Kubeflow's PyTorchJob. The master, or else the first worker, becomes the launcher."""

from collections.abc import Sequence

from pydantic import ConfigDict, Field

from fournos.api import Framework
from fournos.convert import kubeflow, pods
from fournos.convert.kubeflow import Replicas, RunPolicy
from fournos.convert.source import ConversionError, Count, Part, Positive, Source, stated
from hearth.objects import Json

_CONTAINER = "pytorch"
_PORT_NAME = "pytorchjob-port"
DEFAULT_PORT = 23456


class _ElasticPolicy(Part):
    n_proc_per_node: Positive | None = None
    max_restarts: Count | None = None


class _Spec(Part):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    pytorch_replica_specs: Json
    run_policy: RunPolicy = RunPolicy()
    elastic_policy: _ElasticPolicy | None = None
    nproc_per_node: str | None = Field(None, pattern="^(auto|cpu|gpu|[1-9][0-9]{0,5})$")


def convert(source: Source) -> list[Json]:
    spec, path = source.spec(_Spec), "spec.pytorchReplicaSpecs"
    master, workers = kubeflow.read_roles(source, path, spec.pytorch_replica_specs, "Master", default_workers=1)
    if not (roles := [role for role in (master, workers) if role]):
        raise ConversionError(f"{path} has no replicas")
    launcher, nodes = roles[0].pod, sum(role.count for role in roles)
    # Under Torch the launcher always gets GPUs.
    only_coordinates = not launcher.gpus and roles[-1].pod.gpus > 0
    hardware = pods.hardware(source, [(role.pod, role.count) for role in (roles[1:] if only_coordinates else roles)])

    elastic = spec.elastic_policy or _ElasticPolicy()
    if spec.elastic_policy:
        source.warn(f"spec.elasticPolicy: the job keeps its size of {nodes}, and its rendezvous is static")
    processes = spec.nproc_per_node or str(elastic.n_proc_per_node or "auto")
    slots = int(processes) if processes.isdigit() else None
    port = pods.port_named(launcher.find(_CONTAINER) or launcher.containers[0], _PORT_NAME) or DEFAULT_PORT
    variables = rendezvous_variables(nodes * (slots or 1), port)
    if only_coordinates:
        variables |= _torchrun_variables(nodes, processes)
    elif not slots and (processes == "cpu" or not hardware):
        variables["PET_NPROC_PER_NODE"] = processes
    if elastic.max_restarts is not None:
        variables["PET_MAX_RESTARTS"] = str(elastic.max_restarts)
    for role in roles:
        _set_variables(source, role, variables)

    run = stated(
        framework=(Framework.PLAIN if only_coordinates else Framework.TORCH).value,
        slotsPerWorker=slots,
        mainContainer=_main_container(source, [role.pod for role in roles]),
        waitForWorkers=(nodes > 1 and _workers_may_finish(spec, has_master=master is not None)) or None,
        **kubeflow.restarts(source, spec.run_policy, roles, default="OnFailure"),
    )
    others = {"replicas": nodes - 1, "template": roles[-1].pod.template}
    return [kubeflow.job(source, spec.run_policy, hardware, run, launcher.template, others)]


def _workers_may_finish(spec: _Spec, *, has_master: bool) -> bool:
    """Under Kubeflow the job either needs them all to succeed, or ends before them and may leave them running."""
    needs_all = not has_master and not spec.elastic_policy
    return needs_all or spec.run_policy.clean_pod_policy in (None, "None")


def rendezvous_variables(world_size: int, port: int = DEFAULT_PORT) -> dict[str, str]:
    """For a program that calls `init_process_group` without torchrun."""
    return {
        "MASTER_ADDR": "$(FOURNOS_NODE_0_ADDRESS)",
        "MASTER_PORT": str(port),
        "PET_MASTER_PORT": str(port),
        "WORLD_SIZE": str(world_size),
        "RANK": "$(FOURNOS_NODE_INDEX)",
    }


def _torchrun_variables(nodes: int, processes: str) -> dict[str, str]:
    return {
        "PET_NNODES": str(nodes),
        "PET_NPROC_PER_NODE": processes,
        "PET_NODE_RANK": "$(FOURNOS_NODE_INDEX)",
        "PET_MASTER_ADDR": "$(FOURNOS_NODE_0_ADDRESS)",
    }


def _set_variables(source: Source, role: Replicas, variables: dict[str, str]) -> None:
    for container in role.pod.containers:
        buffering = {each["name"] for each in container.get("env") or ()} & {"PYTHONUNBUFFERED"}
        for name in pods.set_variables(container, variables | ({} if buffering else {"PYTHONUNBUFFERED": "1"})):
            source.leave_out(f"the value of {name} in {role.pod.path}", "it is set for each pod, as Kubeflow does")


def _main_container(source: Source, gang: Sequence[pods.PodTemplate]) -> str | None:
    if all(len(pod.containers) == 1 for pod in gang):
        return None
    if all((main := pod.find(_CONTAINER)) and pod.gpu_container in (None, main) for pod in gang):
        source.warn(f"the container {_CONTAINER} decides in each pod: when it has ended, the others are stopped")
        return _CONTAINER
    for pod in gang:
        pod.put_gpus_first()
    return None
