"""The PipelineRun and the resolve Job, as the pipelines of the openshift-psap operators expect them."""

import copy
import math
import re
from collections.abc import Mapping, Sequence

from fournos.api import CLUSTERLESS, JOB_NAME_ANNOTATION, child_metadata, job_labels
from fournos.backends.base import Request
from fournos.config.tekton import TektonSettings
from hearth.documents import DocumentError, read_documents, read_start
from hearth.kueue import CLUSTER_LABEL
from hearth.objects import Json, Resource, dig, shorten

PIPELINES = Resource("tekton.dev/v1", "Pipeline", "pipelines")
PIPELINE_RUNS = Resource("tekton.dev/v1", "PipelineRun", "pipelineruns")

CLUSTERLESS_KUBECONFIG = "fournos-clusterless-placeholder"


def run_name(request: Request) -> str:
    return shorten(request.job.name if request.number == 1 else f"{request.job.name}-{request.attempt_uid[:8]}")


def copy_name(job_name: str, ref: str) -> str:
    return shorten(f"{job_name}-{ref}", 253)


def resolve_job_name(job_name: str, retry: int) -> str:
    return shorten(f"{job_name}-resolve-{retry}" if retry else f"{job_name}-resolve")


def pipeline_run(request: Request, namespace: str, keys: Mapping[str, Sequence[str]], settings: TektonSettings) -> Json:
    """`keys` has the keys of each secretRef's Secret."""
    job, labels = request.job.name, request.labels
    params = {
        "fjob-name": job,
        "fournos-workload-namespace": namespace,
        "kubeconfig-secret": CLUSTERLESS_KUBECONFIG if request.cluster == CLUSTERLESS else copy_name(job, "kubeconfig"),
    }
    sources = [
        {"secret": {"name": copy_name(job, ref), "items": [{"key": key, "path": f"{ref}/{key}"} for key in names]}}
        for ref, names in keys.items()
    ]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": settings.artifact_pvc_size}}}
    metadata = child_metadata(run_name(request), namespace, job, request.job_uid)
    return {
        "metadata": metadata
        | {"labels": labels, "annotations": {CLUSTER_LABEL: request.cluster, JOB_NAME_ANNOTATION: job}},
        "spec": {
            "pipelineRef": {"name": request.pipeline},
            "params": [{"name": name, "value": value} for name, value in params.items()],
            "workspaces": [
                {"name": "artifacts", "volumeClaimTemplate": {"metadata": {"labels": labels}, "spec": claim}}
            ],
            # Tekton copies the run's labels to its pods by itself.
            "taskRunTemplate": {
                "podTemplate": {"volumes": [{"name": "vault-secrets", "projected": {"sources": sources}}]}
            },
            "timeouts": {
                "pipeline": settings.pipeline_timeout,
                "tasks": settings.pipeline_tasks_timeout,
                "finally": settings.pipeline_finally_timeout,
            },
        },
    }


def with_task_timeouts(run: Json, pipeline: Json | None) -> Json:
    """Give the run's time to each task that has no timeout. Tekton before v1.11 would give it 60 minutes."""
    timeouts = run["spec"]["timeouts"]
    specs = [
        {"pipelineTaskName": task["name"], "timeout": timeouts[section]}
        for section in ("tasks", "finally")
        # Tekton refuses a longer one here, also for a finally task.
        if _seconds(timeouts[section]) <= _seconds(timeouts["tasks"])
        for task in dig(pipeline, "spec", section) or ()
        if not task.get("timeout")
    ]
    return run | {"spec": run["spec"] | {"taskRunSpecs": specs}} if specs else run


def _seconds(timeout: str) -> float:
    units = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)(ms|h|m|s)", timeout)) or math.inf


def resolve_template(settings: TektonSettings) -> Json:
    if settings.resolve_job_template is None:
        pod = {"restartPolicy": "Never", "containers": [{"name": "resolve"}]}
        return {"spec": {"backoffLimit": 0, "template": {"spec": pod}}}
    documents = read_documents(read_start(settings.resolve_job_template))
    containers = dig(documents[0], "spec", "template", "spec", "containers") if len(documents) == 1 else None
    if not (isinstance(containers, list) and containers and isinstance(containers[0], dict)):
        raise DocumentError("it must hold one Job manifest with spec.template.spec.containers")
    return documents[0]


def resolve_job(
    template: Json, name: str, job_name: str, job_uid: str, namespace: str, image: str, settings: TektonSettings
) -> Json:
    spec = copy.deepcopy(template["spec"]) | {"activeDeadlineSeconds": settings.resolve_deadline_sec}
    pod_metadata = spec["template"].get("metadata") or {}
    spec["template"]["metadata"] = pod_metadata | {"labels": (pod_metadata.get("labels") or {}) | job_labels(job_name)}
    pod = spec["template"]["spec"]
    pod.setdefault("serviceAccountName", settings.resolve_service_account)
    ours = {"FJOB_NAME": job_name, "FOURNOS_WORKLOAD_NAMESPACE": namespace}
    container = pod["containers"][0]
    theirs = [variable for variable in container.get("env") or () if variable.get("name") not in ours]
    container |= {"image": image, "env": [*({"name": name, "value": value} for name, value in ours.items()), *theirs]}
    return {"metadata": child_metadata(name, namespace, job_name, job_uid), "spec": spec}
