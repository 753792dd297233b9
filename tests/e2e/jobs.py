"""Submits the examples, and reads what their pods did."""

import json
import sys

import yaml

from tests.e2e.cluster import eventually
from tests.e2e.images import EXAMPLES

HUB_NS, TARGET_NS = "fournos", "fournos-jobs"
FOURNOS = (sys.executable, "-m", "fournos")


def example(name, image=None, **run):
    """The example, on an image that the node already has, with these fields of `spec.run` changed."""
    job = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())
    job["spec"]["run"] |= run
    for role in {"launcher", "workers"} & job["spec"]["run"].keys():
        main = container(job, role)
        main |= {"image": image or main["image"], "imagePullPolicy": "Never"}
    return job


def container(job, role):
    return job["spec"]["run"][role]["template"]["spec"]["containers"][0]


class Jobs:
    def __init__(self, cluster):
        self.cluster = cluster

    def submit(self, job):
        self.cluster.kubectl("create", "--filename=-", stdin=json.dumps(job))
        return job["metadata"]["name"]

    def reaches(self, name, phase):
        def look():
            return self.cluster.get("fournosjob", name).get("status", {})

        status = eventually(look, lambda seen: seen.get("phase") in (phase, "Succeeded", "Failed", "Stopped"))
        assert status["phase"] == phase, status["message"]
        return status

    def pods(self, name):
        """By role and number: `launcher`, `worker-0`."""
        pods = self.cluster.get("pods", "-n", TARGET_NS, f"--selector=fournos.dev/job-name={name}")["items"]
        return {pod["metadata"]["name"].removeprefix(f"{pod['spec']['subdomain']}-"): pod for pod in pods}

    def log(self, pod, *flags):
        return self.cluster.kubectl("logs", "-n", TARGET_NS, pod["metadata"]["name"], *flags)

    def fournos(self, *args):
        return self.cluster.run(*FOURNOS, *args)

    def output(self, job):
        """Run the job to success, and return what its launcher printed."""
        name = self.submit(job)
        self.reaches(name, "Succeeded")
        return self.log(self.pods(name)["launcher"])
