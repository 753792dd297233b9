"""What Kubeflow's PyTorchJob and MPIJob have in common."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fournos.api import FailureAction
from fournos.convert import pods
from fournos.convert.source import ConversionError, Count, Part, Positive, Source, stated
from hearth.objects import Json

# That of a batch Job.
DEFAULT_BACKOFF_LIMIT = 6
MAX_WORKERS = 512
# Which pods the operator deletes at the job's end. Unset is "None".
CleanPodPolicy = Literal["None", "Running", "All"]


class RunPolicy(Part):
    backoff_limit: Count | None = None
    active_deadline_seconds: Positive | None = None
    ttl_seconds_after_finished: Count | None = None
    clean_pod_policy: CleanPodPolicy | None = None
    suspend: bool = False

    @property
    def retries(self) -> int:
        return DEFAULT_BACKOFF_LIMIT if self.backoff_limit is None else self.backoff_limit


class _ReplicaSpec(Part):
    replicas: Count | None = None
    restart_policy: Literal["Always", "OnFailure", "Never", "ExitCode"] | None = None
    template: Json


@dataclass(frozen=True)
class Replicas:
    path: str
    count: int
    restart_policy: str | None
    pod: pods.PodTemplate


def read_roles(
    source: Source, path: str, specs: Json, head: str, *, default_workers: int
) -> tuple[Replicas | None, Replicas | None]:
    """The one pod in the role `head`, and the workers. Like the operators, it takes a role in any letter case."""
    roles: dict[str, Replicas | None] = {}
    for key, value in specs.items():
        role, where = key.title(), f"{path}.{key[:100]}"
        if role not in (head, "Worker") or role in roles:
            raise ConversionError(f"{where}: the roles are {head} and Worker, once each")
        spec = source.read(_ReplicaSpec, value, where)
        count = spec.replicas if spec.replicas is not None else 1 if role == head else default_workers
        if spec.replicas is None and not count:
            source.leave_out(where, "without replicas, the operator starts no worker")
        if count > (most := 1 if role == head else MAX_WORKERS):
            raise ConversionError(f"{where}.replicas is {count}, and the limit is {most}")
        roles[role] = None
        if count:
            pod = pods.read(source, f"{where}.template", spec.template)
            roles[role] = Replicas(where, count, spec.restart_policy, pod)
            if pod.restart_policy not in (None, spec.restart_policy):
                source.leave_out(f"{pod.path}.spec.restartPolicy", f"the operator reads only {where}.restartPolicy")
            _warn_of_host_names(source, pod)
    return roles.get(head), roles.get("Worker")


def restarts(source: Source, policy: RunPolicy, roles: Sequence[Replicas], default: str) -> Json:
    """The training operator restarts single pods, by each role's policy. Fournos restarts all or none."""
    policies = {role.path: role.restart_policy or default for role in roles}
    if "Never" in policies.values():
        for path in (path for path, each in policies.items() if each != "Never"):
            source.leave_out(f"{path}.restartPolicy", "all pods restart together, and another role's is Never")
        if policy.backoff_limit:
            source.leave_out("spec.runPolicy.backoffLimit", "a role's restartPolicy is Never")
        return {"backoffLimit": 0}
    by_exit_code = set(policies.values()) == {"ExitCode"}
    for path, each in policies.items():
        if each != "OnFailure" and not by_exit_code:
            source.warn(f"{path}.restartPolicy {each} becomes OnFailure: any failure restarts all pods")
    if policy.backoff_limit is None:
        source.warn(
            f"restartPolicy without spec.runPolicy.backoffLimit restarts for ever; "
            f"this job restarts at most {DEFAULT_BACKOFF_LIMIT} times"
        )
    # Under ExitCode, only a program that a signal has ended is tried again.
    rules = [{"action": FailureAction.FAIL.value, "exitCodes": list(range(1, 128))}] if by_exit_code else None
    return stated(backoffLimit=policy.retries, failureRules=rules)


def job(source: Source, policy: RunPolicy, hardware: Json | None, run: Json, launcher: Json, workers: Json) -> Json:
    if policy.clean_pod_policy == "All":
        source.leave_out("cleanPodPolicy All", "pods that have finished stay, with their logs")
    run = run | stated(
        activeDeadlineSeconds=policy.active_deadline_seconds,
        setPythonPath=False,
        launcher={"template": launcher},
        workers=workers if workers.get("replicas") else None,
    )
    spec = stated(hardware=hardware, ttlSecondsAfterFinished=policy.ttl_seconds_after_finished, run=run)
    return source.job(spec, suspend=policy.suspend)


def _warn_of_host_names(source: Source, pod: pods.PodTemplate) -> None:
    pattern = rf"\b{re.escape(source.name)}-(master-0|worker-[0-9]+|launcher)\b"
    if found := re.search(pattern, json.dumps(pod.template["spec"])):
        source.warn(f"{pod.path} names the host {found[0]}, which will not exist; use $(FOURNOS_NODE_0_ADDRESS)")
