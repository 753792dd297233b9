"""Kubeflow's MPIJob: v2beta1 of the MPI operator, and v1 of the training operator."""

import json
from typing import Literal

from fournos.api import Framework
from fournos.convert import kubeflow, pods
from fournos.convert.kubeflow import RunPolicy
from fournos.convert.source import ConversionError, Part, Positive, Source, stated
from hearth.objects import Json

_FRAMEWORKS = {"OpenMPI": Framework.OPEN_MPI, "Intel": Framework.INTEL_MPI, "MPICH": Framework.MPICH}


class _Spec(Part):
    mpi_replica_specs: Json
    mpi_implementation: Literal["OpenMPI", "Intel", "MPICH"] = "OpenMPI"
    slots_per_worker: Positive | None = None
    run_launcher_as_worker: bool = False
    launcher_creation_policy: Literal["AtStartup", "WaitForWorkersReady"] | None = None
    ssh_auth_mount_path: str | None = None
    run_policy: RunPolicy = RunPolicy()
    # Only v1 has these two.
    clean_pod_policy: kubeflow.CleanPodPolicy | None = None
    main_container: str | None = None


def convert(source: Source) -> list[Json]:
    spec, path = source.spec(_Spec), "spec.mpiReplicaSpecs"
    launcher, workers = kubeflow.read_roles(source, path, spec.mpi_replica_specs, "Launcher", default_workers=0)
    if not launcher:
        raise ConversionError(f"{path} needs a Launcher")
    is_v1, policy = source.document["apiVersion"].endswith("/v1"), spec.run_policy
    policy.clean_pod_policy = spec.clean_pod_policy or policy.clean_pod_policy
    if workers and policy.clean_pod_policy == "None":
        source.leave_out("cleanPodPolicy None", "the workers only serve the launcher, and are removed at its end")
    # In v1, asking for GPUs is what makes a launcher work.
    launcher_works = spec.run_launcher_as_worker or (is_v1 and launcher.pod.gpus > 0)
    if workers and launcher.pod.gpus and not launcher_works:
        source.leave_out(f"the GPU limit in {launcher.pod.path}", "without runLauncherAsWorker it runs no rank")
    working = [role for role in (launcher if launcher_works or not workers else None, workers) if role]
    hardware = pods.hardware(source, [(role.pod, role.count) for role in working])

    _prepare(source, launcher.pod, "launcher")
    if workers:
        _prepare(source, workers.pod, "worker")
        _keep_readiness(workers.pod.containers[0])
    if is_v1 and workers:
        source.warn("apiVersion kubeflow.org/v1 reaches workers by kubectl exec; here the image needs ssh and sshd")
    if is_v1:
        restarts = kubeflow.restarts(source, policy, [launcher], default="Never")
    else:
        # The launcher is a batch Job, which is tried again under either of its restart policies.
        restarts = {"backoffLimit": policy.retries}
    if workers and workers.restart_policy not in (None, "Never"):
        source.leave_out(f"{workers.path}.restartPolicy", "a worker's failure restarts all pods, within backoffLimit")

    run = stated(
        framework=_FRAMEWORKS[spec.mpi_implementation].value,
        slotsPerWorker=spec.slots_per_worker,
        runLauncherAsWorker=launcher_works or None,
        launcherCreationPolicy=spec.launcher_creation_policy or ("WaitForWorkersReady" if is_v1 else None),
        sshAuthMountPath=spec.ssh_auth_mount_path or None,
        mainContainer=_main_container(source, spec.main_container, [role.pod for role in (launcher, workers) if role]),
        **restarts,
    )
    others = {"replicas": workers.count, "template": workers.pod.template} if workers else {}
    return [kubeflow.job(source, policy, hardware, run, launcher.pod.template, others)]


def _prepare(source: Source, pod: pods.PodTemplate, role: str) -> None:
    if pod.gpu_container not in (None, pod.containers[0]):
        raise ConversionError(f"{pod.path}: MPI runs in the first container, and another asks for the GPUs")
    pods.set_variables(pod.containers[0], {"K_MPI_JOB_ROLE": role})
    if "discover_hosts.sh" in json.dumps(pod.containers):
        source.warn(f"{pod.path} uses discover_hosts.sh, which will not exist; the hosts are in /etc/mpi/hostfile")


def _keep_readiness(worker: Json) -> None:
    """Only the image knows the port of an sshd that the worker starts itself, so a probe of port 22 may never pass."""
    starts_own_sshd = worker.get("command") or worker.get("args")
    if starts_own_sshd and not worker.get("readinessProbe") and not pods.port_named(worker, "ssh"):
        worker["readinessProbe"] = {"exec": {"command": ["true"]}}


def _main_container(source: Source, name: str | None, gang: list[pods.PodTemplate]) -> str | None:
    if name and not all(pod.containers[0].get("name") == name for pod in gang):
        source.leave_out("spec.mainContainer", "it would have to be the first container of every role")
        return None
    return name or None
