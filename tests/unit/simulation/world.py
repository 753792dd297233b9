"""A hub, two clusters and a daemon that is started again whenever it crashes."""

import asyncio
from contextlib import ExitStack

from structlog.testing import capture_logs

from tests.unit.simulation.api_server import ApiServer
from tests.unit.simulation.clock import Clock, SimulatedLoop
from tests.unit.simulation.cluster import Cluster
from tests.unit.simulation.daemon import Daemon, simulated_surroundings
from tests.unit.simulation.hub import Hearth, Kueue

CLUSTERS = ("east", "west")


class World:
    def __init__(self, watch_lag, cluster_type=Cluster):
        self._loop, self._watch_lag, self._errors = SimulatedLoop(), watch_lag, []
        self._loop.set_exception_handler(lambda _, context: self._errors.append(context))
        self.next_daemons_skew = 0
        self.hub = ApiServer("hub", Clock(self._loop))
        self.clusters = {name: cluster_type(name, Clock(self._loop)) for name in CLUSTERS}
        self.kueue = Kueue(self.hub, CLUSTERS)
        self.hearths = {name: Hearth(self.hub, cluster.api) for name, cluster in self.clusters.items()}
        self._stack = ExitStack()
        self.log = self._stack.enter_context(capture_logs())
        self._stack.enter_context(simulated_surroundings())
        self._downtime = 0
        self._start_daemon()

    @property
    def programs(self):
        return [program for cluster in self.clusters.values() for program in cluster.programs.values()]

    def wait(self, seconds):
        """Let time pass, and raise what went wrong in the background meanwhile."""
        self._loop.run_until_complete(asyncio.sleep(seconds))
        for error in self._errors:
            raise error.get("exception") or AssertionError(error["message"])
        if self.daemon.alive and self.daemon.task.done():
            self.daemon.task.result()
        assert not [line for line in self.log if line.get("exc_info") or line["log_level"] == "error"]

    def after_each_change(self, server, plural, check):
        """`check` gets the old object and the new one. It runs outside the daemon, which would swallow its failure."""

        def listener(old, new):
            try:
                check(old, new)
            except AssertionError as error:
                self._errors.append({"exception": error})

        server.listeners[plural].append(listener)

    def crash_after(self, writes, downtime):
        self.daemon.writes_left, self._downtime = writes, downtime
        if writes == 0:
            self._crash()

    def freeze(self, seconds):
        """Another daemon takes over. The old one thaws later, and leads beside it for a while before it notices."""
        if (old := self.daemon).alive:
            old.awake.clear()
            old.writes_left = None
            self._loop.call_later(seconds, old.awake.set)
            self._loop.call_later(seconds + 10, old.kill)
            self._start_daemon()

    def set_reachable(self, name, reachable):
        self.clusters[name].api.reachable = reachable
        self.hearths[name].probe_soon()

    def close(self):
        with self._stack:
            self._start_daemon = lambda: None
            self.daemon.kill()
            while tasks := asyncio.all_tasks(self._loop):
                for task in tasks:
                    task.cancel()
                self._loop.run_until_complete(asyncio.wait(tasks, timeout=1))
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
            self._loop.close()

    def _crash(self):
        if self.daemon.alive:
            self.daemon.kill()
            self._loop.call_later(self._downtime, lambda: self._start_daemon())

    def _start_daemon(self):
        targets = {name: cluster.api for name, cluster in self.clusters.items()}
        self.daemon = Daemon(self.hub, targets, Clock(self._loop, self.next_daemons_skew), self._watch_lag, self._crash)
