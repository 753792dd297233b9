"""A simulated target at its worst for the fence: a lost node's programs go on, and only their guards stop them."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from fournos.core.pods import guard
from fournos.core.pods.pod_status import has_finished
from hearth.objects import dig
from tests.unit.simulation.cluster import Cluster, Outcome


@dataclass
class Guard:
    lease: datetime
    grace: timedelta
    expired: bool = False


class GuardedCluster(Cluster):
    def __init__(self, name, clock):
        # By the name of their pod.
        self.guards = {}
        # Called with a pod's name just before its program starts.
        self.before_start = lambda name: None
        super().__init__(name, clock)
        self.api.listeners["pods"].append(self._pass_on_lease)

    def kill(self, node):
        """It is only cut off."""
        running = self.running
        super().kill(node)
        for program in running:
            program.outcome = None

    def reconnect(self, node):
        if self._dead.pop(node, None) is not None and self.api.find("nodes", node):
            self._set_ready(node, True)
            for pod in self._unfinished_on(node):
                self._pass_on_lease(pod, pod)
            self._sync_soon()
        elif not self.api.find("nodes", node):
            self.kill(node)

    def force_deletion(self, name):
        if self.api.find("pods", name):
            self.api.delete("pods", name, grace=0)

    def _pass_on_lease(self, _, pod):
        watcher = pod and self.guards.get(pod["metadata"]["name"])
        if watcher and dig(pod, "spec", "nodeName") not in self._dead:
            watcher.lease = guard.lease_of(pod)
            self._look(pod["metadata"]["name"])

    def _run(self, pod):
        name = pod["metadata"]["name"]
        if name in self.guards and self.guards[name].expired and self.programs[name].outcome and not has_finished(pod):
            self._report_expiry(pod)
        else:
            super()._run(pod)

    def _start(self, pod):
        name, lease = pod["metadata"]["name"], guard.lease_of(pod)
        if lease and self._clock.now() >= lease:
            return  # It waits for a renewal.
        self.before_start(name)
        super()._start(pod)
        if lease and name in self.programs:
            self.guards[name] = Guard(lease, timedelta(seconds=guard.grace_seconds(pod["spec"])))
            self._look(name)

    def _look(self, name):
        """The program ignores SIGTERM."""
        watcher, program, now = self.guards[name], self.programs[name], self._clock.now()
        if program.outcome or watcher.expired:
            return
        if now < watcher.lease:
            self._clock.loop.call_later((watcher.lease - now).total_seconds() + 0.1, self._look, name)
            return
        watcher.expired = True
        self._clock.loop.call_later((watcher.lease + watcher.grace - now).total_seconds(), self._kill_program, program)

    def _kill_program(self, program):
        program.outcome = program.outcome or Outcome.INTERRUPTED
        self._sync_soon()

    def _report_expiry(self, pod):
        said = f"{guard.REPORT}{int(self._clock.now().timestamp())}"
        end = {"exitCode": guard.EXPIRED_EXIT_CODE, "message": said, "finishedAt": self._clock.stamp()}
        pod = self._report(pod, initContainerStatuses=[{"name": guard.FIRST, "state": {"terminated": end}}])
        self._stop(pod, 137, Outcome.INTERRUPTED)
