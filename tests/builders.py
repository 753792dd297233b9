"""Manifests for tests, so that a case states only what matters to it."""

from fournos.sandbox.pod_script import EXIT_CODE, MANUAL, RUN_SECONDS, SIGTERM_EXIT_CODE, SIGTERM_SECONDS

SLOT = "fournos/cluster-slot"
H100 = "fournos/gpu-h100"


def template(seconds=None, exit_code=None, manual=False, *, sigterm_seconds=0, sigterm_exit_code=None, **spec):
    """A pod template. The annotations tell the simulated kubelet what to do with it; by default it stops promptly."""
    script = {
        RUN_SECONDS: seconds,
        EXIT_CODE: exit_code,
        SIGTERM_SECONDS: sigterm_seconds,
        SIGTERM_EXIT_CODE: sigterm_exit_code,
        MANUAL: "true" if manual else None,
    }
    # No kubelet removes a manual pod, so with a grace period it would stay Terminating.
    grace = {"terminationGracePeriodSeconds": 0} if manual else {}
    return {
        "metadata": {"annotations": {key: str(value) for key, value in script.items() if value is not None}},
        "spec": {"containers": [{"name": "main", "image": "busybox"}]} | grace | spec,
    }


def gpus(count=8, gpu_type="h100"):
    return {"gpuType": gpu_type, "gpuCount": count}


def run(launcher=None, workers=0, worker=None, **more):
    """`spec.run`. By default the launcher runs until it is told to finish."""
    gang = {"workers": {"replicas": workers, "template": worker or template()}} if workers else {}
    return {"launcher": {"template": launcher or template("forever")}} | gang | more


def job_spec(**spec):
    """A native job for 8 H100s, unless the fields say otherwise. None leaves a field out."""
    defaults = {} if spec.get("lockOnly") else {"hardware": gpus()}
    if not spec.get("lockOnly") and "executionEngine" not in spec:
        defaults["run"] = run()
    return {key: value for key, value in (defaults | spec).items() if value is not None}


def group(**flavors):
    """A resource group. Each flavor maps resources to a nominal quota, or to a dict of quota fields."""
    return {
        "coveredResources": list(next(iter(flavors.values()))),
        "flavors": [
            {
                "name": name,
                "resources": [
                    {"name": resource} | (quota if isinstance(quota, dict) else {"nominalQuota": str(quota)})
                    for resource, quota in resources.items()
                ],
            }
            for name, resources in flavors.items()
        ],
    }


def write_files(folder, files):
    """Makes the folder, with text or bytes under each path."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
