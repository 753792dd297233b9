"""Which teams one cluster is closed to, because it lacks their namespace or our rights there."""

import asyncio
from collections.abc import Callable, Mapping

import structlog

from hearth.api import ClosedTo, ClusterStatus
from hearth.health.launch_check import access_failure
from hearth.kube.client import Client

log = structlog.get_logger()

# In probe intervals: how long until a team that it is closed to is tried again.
RECHECK_INTERVALS = 5


class TeamCheck:
    """Apart from the cluster's health, which one team's namespace must not decide."""

    def __init__(
        self,
        status: ClusterStatus,
        namespaces: Mapping[str, str],
        connect: Callable[[], Client | None],
        interval: float,
        on_change: Callable[[], None],
    ) -> None:
        """`namespaces` are by team. `connect` gives None while the cluster does not answer."""
        self._refusals = {each.team: each.message for each in status.closed_to if each.team in namespaces}
        self._namespaces = namespaces
        self._connect = connect
        self._interval = interval
        self._on_change = on_change
        self._due: set[str] = set()
        self._wanted = asyncio.Event()

    @property
    def closed_to(self) -> tuple[ClosedTo, ...]:
        return tuple(ClosedTo(team, message) for team, message in sorted(self._refusals.items()))

    def check(self, *teams: str) -> None:
        self._due.update(self._namespaces.keys() & teams)
        if self._due:
            self._wanted.set()

    def check_all(self) -> None:
        self.check(*self._namespaces)

    async def run(self) -> None:
        while True:
            try:
                async with asyncio.timeout(RECHECK_INTERVALS * self._interval if self._refusals else None):
                    await self._wanted.wait()
            except TimeoutError:
                self._due.update(self._refusals)
            self._wanted.clear()
            try:
                await self._check_due()
            except Exception as error:  # No verdict, so the team stays due.
                log.warning("team check failed", error=type(error).__name__)
            await asyncio.sleep(self._interval)

    async def _check_due(self) -> None:
        if (client := self._connect()) is None:
            return
        async with client:
            for team in sorted(self._due):
                namespace, before = self._namespaces[team], self._refusals.get(team)
                if failure := await access_failure(client, namespace):
                    self._refusals[team] = f"its namespace {namespace} is missing or may not be used: {failure}"
                else:
                    self._refusals.pop(team, None)
                self._due.discard(team)
                if before != self._refusals.get(team):
                    self._on_change()
