"""A simulated target: its scheduler, kubelets and node controllers, and the truth about what has run there."""

from dataclasses import dataclass
from enum import Enum, auto

from fournos.api import ATTEMPT_LABEL, ROLE_LABEL
from fournos.core.pods.pod_status import has_finished
from fournos.core.pods.shapes import REQUIRED
from hearth.kube.errors import Forbidden
from hearth.objects import dig, true_condition
from tests.unit.simulation.api_server import ApiServer, with_condition
from tests.unit.simulation.clock import Soon

NODES = ("n1", "n2")
NOT_READY_AFTER, EVICTED_AFTER = 50, 300
# What can keep pods from starting anywhere on a cluster.
OBSTACLES = ("no room", "failing pull", "missing Secret", "full ResourceQuota")


class Outcome(Enum):
    FINISHED = auto()
    FAILED = auto()
    INTERRUPTED = auto()


@dataclass
class Program:
    """One start of a main container."""

    cluster: str
    node: str
    pod: str
    attempt: str
    role: str
    outcome: Outcome | None = None


class Cluster:
    def __init__(self, name, clock):
        self.name, self.api = name, ApiServer(name, clock)
        self.obstacle = None
        # By the name of their pod.
        self.programs = {}
        self._clock = clock
        self._rejecting = set()
        # By node: when its kubelet fell silent.
        self._dead = {}
        self._sync_soon = Soon(clock.loop, 1, self._sync)
        self.api.listeners["pods"].append(self._sync_soon)
        self.api.webhooks["pods"] = self._check_quota
        self.heal()

    @property
    def running(self):
        return [program for program in self.programs.values() if program.outcome is None]

    def is_stuck(self, pod):
        """Whether it has been deleted, and has no kubelet to confirm that."""
        return "deletionTimestamp" in pod["metadata"] and pod["spec"]["nodeName"] in self._dead

    # Faults

    def obstruct(self, obstacle):
        self.obstacle = obstacle
        self._sync_soon()

    def reject_pods(self, node):
        self._rejecting.add(node)

    def kill(self, node):
        """It loses power. Kubernetes notices much later."""
        self._dead.setdefault(node, self._clock.loop.time())
        for program in self.running:
            program.outcome = Outcome.INTERRUPTED if program.node == node else None
        for delay in (NOT_READY_AFTER, NOT_READY_AFTER + EVICTED_AFTER):
            self._clock.loop.call_later(delay, self._sync_soon)

    def shut_down(self, node):
        """Gracefully: each program saves a checkpoint and exits with 0."""
        if node not in self._dead:
            self._set_ready(node, False)
            for pod in self._unfinished_on(node):
                said = "Pod was terminated in response to imminent node shutdown."
                self._stop(self._mark(pod, "TerminationByKubelet", said), 0, Outcome.INTERRUPTED)
            self.kill(node)

    def delete_node(self, node):
        self.kill(node)
        if self.api.find("nodes", node):
            self.api.delete("nodes", node)

    def evict(self, program):
        self.api.delete(
            "pods", self._mark(self.api.get("pods", program.pod), "EvictionByEvictionAPI")["metadata"]["name"]
        )

    def print(self, program, *lines):
        stamp = self._clock.now().isoformat().encode()
        self.api.logs[program.pod] += [b"%s %s\n" % (stamp, each.encode("latin-1")) for each in lines]

    def exit(self, program, code):
        self._stop(self.api.get("pods", program.pod), code, Outcome.FAILED if code else Outcome.FINISHED)

    def heal(self, beyond_repair=()):
        """Every obstacle goes, and every other dead node boots."""
        still_dead = {node: since for node, since in self._dead.items() if node in beyond_repair}
        for node in (node for node in NODES if node not in still_dead):
            if not self.api.find("nodes", node):
                room = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": "8"}
                labels = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
                self.api.create(
                    "nodes", {"metadata": {"name": node, "labels": labels}, "status": {"allocatable": room}}
                )
            self._set_ready(node, True)
            for pod in self._unfinished_on(node) if node in self._dead else ():
                if _name(pod) in self.programs:
                    self._stop(pod, 255, Outcome.INTERRUPTED, "Unknown")
        self._dead, self._rejecting = still_dead, set()
        self.obstruct(None)

    # Kubernetes

    def _check_quota(self, old, _):
        if old is None and self.obstacle == "full ResourceQuota":
            raise Forbidden("exceeded quota: gpus")

    def _sync(self):
        """Take every pod one step further."""
        silent_for = {node: self._clock.loop.time() - since for node, since in self._dead.items()}
        for node, seconds in silent_for.items():
            if seconds >= NOT_READY_AFTER and self.api.find("nodes", node):
                self._set_ready(node, "Unknown")
        for pod in self.api.list("pods"):
            node = dig(pod, "spec", "nodeName")
            if not node:
                self._schedule(pod)
            elif node not in self._dead:
                self._run(pod)
            elif not self.api.find("nodes", node):
                self._collect(pod)
            elif silent_for[node] >= NOT_READY_AFTER + EVICTED_AFTER and "deletionTimestamp" not in pod["metadata"]:
                self.api.delete("pods", _name(self._mark(pod, "DeletionByTaintManager")))

    def _schedule(self, pod):
        ready = [_name(node) for node in self.api.list("nodes") if true_condition(node, "Ready")]
        affinity = dig(pod, "spec", "affinity", "nodeAffinity") or {}
        if ready and self.obstacle != "no room":
            allowed = [each for each in ready if f"'NotIn', 'values': ['{each}']" not in str(affinity.get(REQUIRED))]
            node = min(allowed or ready, key=lambda node: len(self._unfinished_on(node)))
            status = {"phase": "Pending", "conditions": None}
            self.api.patch("pods", _name(pod), {"spec": {"nodeName": node}, "status": status})
        elif not dig(pod, "status", "conditions"):
            said = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu."
            self._report(pod, conditions=self._with(pod, "PodScheduled", False, "Unschedulable", said))

    def _run(self, pod):
        """What the kubelet of a living node does."""
        is_deleted = "deletionTimestamp" in pod["metadata"]
        if is_deleted and has_finished(pod):
            self.api.delete("pods", _name(pod), grace=0)
        elif is_deleted:
            self._stop(pod, 0, Outcome.INTERRUPTED)
        elif pod["status"]["phase"] == "Pending":
            self._start(pod)

    def _start(self, pod):
        meta, node = pod["metadata"], pod["spec"]["nodeName"]
        if node in self._rejecting:
            self._report(pod, phase="Failed", reason="UnexpectedAdmissionError", message="Pod was rejected: no devices")
        elif self.obstacle == "failing pull":
            self._report(pod, **_container(waiting={"reason": "ImagePullBackOff", "message": "no such host"}))
        elif self.obstacle == "missing Secret":
            if not self.api.find("events", meta["uid"]):
                event = {"type": "Warning", "reason": "FailedMount", "message": 'secret "token" not found'}
                self.api.create("events", event | {"metadata": {"name": meta["uid"]}, "involvedObject": meta})
        else:
            labels = meta["labels"]
            self.programs[_name(pod)] = Program(self.name, node, _name(pod), labels[ATTEMPT_LABEL], labels[ROLE_LABEL])
            self._report(pod, phase="Running", conditions=self._with(pod, "Ready", True), **_container(running={}))

    def _stop(self, pod, code, outcome, reason="Error"):
        if program := self.programs.get(_name(pod)):
            program.outcome = program.outcome or outcome
        else:
            code, reason = 137, "ContainerStatusUnknown"
        end = {"exitCode": code, "reason": reason if code else "Completed", "finishedAt": self._clock.stamp()}
        phase = "Failed" if code else "Succeeded"
        self._report(pod, phase=phase, conditions=self._with(pod, "Ready", False), **_container(terminated=end))

    def _collect(self, pod):
        if not has_finished(pod):
            self._report(self._mark(pod, "DeletionByPodGC", "PodGC: node no longer exists"), phase="Failed")
        self.api.delete("pods", _name(pod), grace=0)

    def _set_ready(self, name, status):
        node = self.api.get("nodes", name)
        if [str(status)] != [each["status"] for each in node["status"].get("conditions", ())]:
            self.api.patch("nodes", name, {"status": {"conditions": self._with(node, "Ready", status)}})

    def _unfinished_on(self, node):
        return [pod for pod in self.api.list("pods") if dig(pod, "spec", "nodeName") == node and not has_finished(pod)]

    def _mark(self, pod, reason, message=""):
        return self._report(pod, conditions=self._with(pod, "DisruptionTarget", True, reason, message))

    def _with(self, obj, kind, status, reason="", message=""):
        return with_condition(obj, kind, status, reason, self._clock.stamp(), message)

    def _report(self, pod, **status):
        return self.api.patch("pods", _name(pod), {"status": status})


def _name(obj):
    return obj["metadata"]["name"]


def _container(**state):
    return {"containerStatuses": [{"name": "main", "state": state}]}
