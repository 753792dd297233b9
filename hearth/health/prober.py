"""The loops of one cluster: its probes and its launch checks. They share nothing with any other cluster's."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime

import structlog

from hearth.api import Cluster, Health
from hearth.health.fencing import Fenceability, after_reading
from hearth.health.launch_check import launch_failure, may_patch_pods, missing_right, refuses_guard
from hearth.health.liveness import (
    Launchability,
    Liveness,
    Probe,
    QuarantineReason,
    Thresholds,
    after_launch_check,
    after_probe,
)
from hearth.health.metrics import HearthMetrics
from hearth.health.probe import probe
from hearth.health.team_check import TeamCheck
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import KubeconfigError, KubeError, Refused, ServerError
from hearth.kube.identity import cluster_id
from hearth.settings import HearthSettings, SharedSettings
from hearth.targets.credential_store import SecretMissing
from hearth.targets.node_cache import NodeCache
from hearth.targets.registry import TargetRegistry

log = structlog.get_logger()

# Longer than the 10 s that the API server waits for a webhook, so that its answer can name the webhook.
LAUNCH_CHECK_SECONDS = 15
ID_RETRY_SECONDS = 30


class Prober:
    def __init__(
        self,
        cluster: Cluster,
        targets: TargetRegistry,
        node_cache: NodeCache,
        settings: HearthSettings,
        shared: SharedSettings,
        has_fenced_jobs: Callable[[], bool],
        metrics: HearthMetrics,
        on_change: Callable[[], None],
    ) -> None:
        self.cluster = cluster
        self.liveness = Liveness.resumed(cluster.status)
        self.launch = Launchability.resumed(cluster.status)
        self.fencing = Fenceability.resumed(cluster.status)
        self.cluster_id = cluster.status.cluster_id
        namespaces = {team.name: shared.target_namespace_of(team) for team in shared.teams}
        self.teams = TeamCheck(
            cluster.status,
            namespaces,
            self._fresh_client,
            settings.probe_interval_sec,
            on_change,
        )
        # As seen at the last good probe. That a dead cluster lists no nodes is no news.
        self.node_list_error: KubeError | None = None
        self._targets = targets
        self._node_cache = node_cache
        self._settings = settings
        self._limits = Thresholds(settings.failure_threshold, settings.recovery_threshold)
        self._target_namespace = shared.target_namespace
        self._clock_skew = shared.clock_skew_sec
        self._has_fenced_jobs = has_fenced_jobs
        self._metrics = metrics
        self._on_change = on_change
        self._launch_check_due = asyncio.Event()
        self._right_check_due = asyncio.Event()
        # Those of the last good probe. New ones may have other rights, or lead to another cluster.
        self._credentials: Credentials | None = None
        self._knows_rights = False
        self._id_due = 0.0

    def check_launch(self) -> None:
        self._launch_check_due.set()
        self._right_check_due.set()

    def recheck_missing_right(self) -> None:
        if not (self.fencing.may_renew and self.fencing.takes_guard):
            self._right_check_due.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_probing())
            group.create_task(self.teams.run())
            group.create_task(self._keep_checking(self._launch_check_due, self._check_launch))
            group.create_task(self._keep_checking(self._right_check_due, self._check_right))

    async def _keep_probing(self) -> None:
        clock = asyncio.get_running_loop().time
        # All clusters get their first probe at once. A short first pause spreads the later ones over the interval.
        pause = random.uniform(0, self._settings.probe_interval_sec)
        while True:
            started = clock()
            result = await self._probe()
            self._metrics.probe_duration.labels(self.cluster.meta.name).observe(clock() - started)
            if result:
                self._take(result)
            await asyncio.sleep(started + pause - clock())
            pause = self._settings.probe_interval_sec

    async def _probe(self) -> Probe | None:
        try:
            credentials = self._targets.credentials(self.cluster.meta.name)
        except KubeconfigError as error:
            cause = (
                QuarantineReason.KUBECONFIG_MISSING
                if isinstance(error, SecretMissing)
                else QuarantineReason.KUBECONFIG_INVALID
            )
            return Probe(cause, str(error))
        result = await probe(credentials, self._settings.probe_timeout_sec)
        if result and not result.cause:
            if credentials is not self._credentials:
                self._credentials, self._knows_rights, self._id_due = credentials, False, 0
                self.teams.check_all()
            if not self._knows_rights:
                self._right_check_due.set()
            await self._identify(credentials)
        return result

    async def _identify(self, credentials: Credentials) -> None:
        """Before the probe counts, so that a second name is never Healthy for a moment."""
        if time.monotonic() < self._id_due:
            return
        self._id_due = time.monotonic() + ID_RETRY_SECONDS
        try:
            async with Client(credentials, attempts=1, timeout=self._settings.probe_timeout_sec) as client:
                found = await cluster_id(client)
        except Exception as error:  # Whatever one server sends must not stop the others.
            log.warning("cannot read the cluster's ID", cluster=self.cluster.meta.name, error=type(error).__name__)
            return
        if found:
            self._id_due = math.inf
        if found != self.cluster_id:
            self.cluster_id = found
            self._on_change()

    def _take(self, result: Probe) -> None:
        before = self.liveness.state, self.liveness.last, str(self.node_list_error), self.fencing
        self.liveness = after_probe(self.liveness, result, self.cluster.status, self._limits, datetime.now(UTC))
        watches = self._node_cache.watches(self.cluster.meta.name)
        self.node_list_error = watches.nodes.error if watches and not result.cause else None
        if not result.cause:
            self.fencing = after_reading(self.fencing, result.clock, self._clock_skew)
        if self._has_fenced_jobs():
            self.recheck_missing_right()
        if before != (self.liveness.state, result, str(self.node_list_error), self.fencing):
            self._on_change()
        if not result.cause and (self.launch.in_doubt or isinstance(self.node_list_error, ServerError | Refused)):
            self.check_launch()

    async def _keep_checking(self, due: asyncio.Event, check: Callable[[], Awaitable[None]]) -> None:
        while True:
            await due.wait()
            due.clear()
            next_start = asyncio.get_running_loop().time() + self._settings.probe_interval_sec
            try:
                await check()
            except Exception as error:  # No verdict. Whatever one server sends must not stop the others.
                log.warning("launch check failed", cluster=self.cluster.meta.name, error=type(error).__name__)
            await asyncio.sleep(next_start - asyncio.get_running_loop().time())

    async def _check_launch(self) -> None:
        if not (client := self._fresh_client(LAUNCH_CHECK_SECONDS)):
            return
        async with client:
            failure = await launch_failure(client, self._target_namespace)
        # When the probes have begun to fail meanwhile, the verdict is theirs.
        if self._answers:
            old, self.launch = (
                self.launch,
                after_launch_check(self.launch, str(failure) if failure else None, self._limits),
            )
            if old.failure != self.launch.failure:
                self._on_change()

    async def _check_right(self) -> None:
        if not (client := self._fresh_client()):
            return
        async with client:
            if not self._knows_rights and await missing_right(client, self._target_namespace):
                self._launch_check_due.set()
            may_renew = await may_patch_pods(client, self._target_namespace)
            takes_guard = not await refuses_guard(client, self._target_namespace)
        self._knows_rights = client.credentials is self._credentials
        self._right_check_due.clear()  # A probe meanwhile has asked for no more than this.
        if (found := replace(self.fencing, may_renew=may_renew, takes_guard=takes_guard)) != self.fencing:
            self.fencing = found
            self._on_change()

    def _fresh_client(self, timeout: float = 10) -> Client | None:
        """None while the cluster does not answer its probes."""
        if not self._answers:
            return None
        return Client(self._targets.credentials(self.cluster.meta.name), attempts=1, timeout=timeout)

    @property
    def _answers(self) -> bool:
        return self.liveness.state in (Health.HEALTHY, Health.RECOVERING)
