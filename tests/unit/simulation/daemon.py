"""One life of the real job controller and native backend. A crash leaves nothing of it but what it has written."""

import asyncio
import sys
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import datetime
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from prometheus_client import CollectorRegistry

from fournos.api import HUB_LABEL, BackendName
from fournos.backends.native.backend import NativeBackend
from fournos.backends.native.target import Scope
from fournos.backends.native.targets import Targets
from fournos.backends.needs import HubObjects
from fournos.config.settings import FournosSettings
from fournos.controller.caches import JobCaches
from fournos.controller.jobs import reconciler
from fournos.controller.manager import Fournos
from hearth.caches import FleetCaches
from hearth.kube.controller import ControllerMetrics
from hearth.kube.events import Recorder
from hearth.kube.informer import BaseInformer
from hearth.targets.node_cache import NodeCache
from hearth.targets.registry import TargetRegistry
from tests.unit.simulation.hub import NAMESPACE
from tests.unit.simulation.link import Link

SETTINGS = FournosSettings(workload_namespace=NAMESPACE, gc_interval_sec=86400)
# The daemon that a task belongs to. Two may live at once, each with its own clock.
_OWNER = ContextVar("daemon")


class Daemon:
    def __init__(self, hub, targets, clock, watch_lag, on_crash):
        self.alive, self.watch_lag, self.requests = True, watch_lag, 0
        # How many more writes it gets through before it crashes.
        self.writes_left = None
        # What becomes of its next writes. None is a write that goes well.
        self.mishaps = []
        # While this is clear it is frozen: nothing that it sends leaves, and it hears nothing.
        self.awake = asyncio.Event()
        self.awake.set()
        self.clock = clock
        self._hub, self._targets, self._on_crash = hub, targets, on_crash
        self.task = hub.clock.loop.create_task(self._run())

    def connect(self, server):
        return Link(server, self)

    def sends(self, method):
        """The request takes effect even if it is the last."""
        self.requests += 1
        if method != "GET" and self.writes_left:
            self.writes_left -= 1
            if not self.writes_left:
                self._on_crash()

    def kill(self):
        self.alive = False
        self.task.cancel()

    async def _run(self):
        _OWNER.set(self)
        hub, registry = self.connect(self._hub), CollectorRegistry()
        fleet = FleetCaches(hub, NAMESPACE, NAMESPACE)
        caches = JobCaches(hub, fleet, SETTINGS)
        credentials = SimpleNamespace(credentials=self._targets.__getitem__, secret_name=str)
        connections = TargetRegistry(fleet, credentials)
        nodes = NodeCache(connections, self.connect, outside_labels=f"{HUB_LABEL}!=hub")

        def make_backends(listener):
            scope = Scope(SETTINGS.target_namespace, "hub", NAMESPACE)
            targets = Targets(connections, self.connect, [scope], nodes, listener)
            hub_objects = HubObjects(hub, SETTINGS, fleet.clusters)
            return {BackendName.NATIVE: NativeBackend(targets, hub_objects, SETTINGS.target_cluster_domain)}

        metrics = ControllerMetrics(registry)
        fournos = Fournos(
            fleet,
            caches,
            nodes,
            self.connect(self._hub),
            make_backends,
            lambda *_: None,
            lambda _: asyncio.sleep(0),
            SETTINGS,
            Recorder(hub),
            registry,
            metrics,
        )
        async with asyncio.TaskGroup() as group:
            for informer in caches.informers:
                group.create_task(informer.run())
            for informer in caches.informers:
                await informer.synced.wait()
            group.create_task(nodes.run())
            group.create_task(fournos.run())


@contextmanager
def simulated_surroundings():
    """Replace what the daemon takes from the machine: the time and random UIDs."""
    uids = (f"{number:08x}-attempt" for number in count(1))
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            is_ours = name.startswith(("fournos.controller.", "fournos.backends.native."))
            if is_ours and vars(module).get("datetime") is datetime:
                stack.enter_context(patch.object(module, "datetime", _DaemonsDatetime))
        stack.enter_context(patch.object(reconciler, "uuid", SimpleNamespace(uuid4=lambda: next(uids))))
        # Renewing idle watches would be most of the work.
        stack.enter_context(patch.dict(BaseInformer.__init__.__kwdefaults__, watch_seconds=86400))
        yield


class _DaemonsDatetime(datetime):
    @staticmethod
    def now(_):
        return _OWNER.get().clock.now()
