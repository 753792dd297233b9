"""Leader election on a Lease, with a deadline that holds even when requests hang."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import structlog

from hearth.kube.client import Client
from hearth.kube.errors import Conflict, KubeError, NotFound
from hearth.kube.resources import LEASES
from hearth.objects import Json

log = structlog.get_logger()


class LeadershipLost(Exception):
    pass


@dataclass(frozen=True)
class Timing:
    """A leader stops `deadline` after it began its last good renewal; a rival waits `duration` after seeing it."""

    duration: int = 15
    deadline: float = 10
    renew: float = 2
    retry: float = 1


class Election:
    def __init__(self, client: Client, name: str, namespace: str, identity: str, timing: Timing | None = None) -> None:
        self._client = client
        self._name = name
        self._namespace = namespace
        self._identity = identity
        self._timing = timing or Timing()

    async def lead(self, work: Callable[[bool], Coroutine[Any, Any, None]]) -> None:
        """Wait for the lease, and run `work` while it is ours. Cancelling stops the work, then hands over.

        `work` is told whether we had to wait.
        """
        asked = asyncio.get_running_loop().time()
        renewed = await self._acquire()
        log.info("leading", identity=self._identity)
        try:
            async with asyncio.timeout_at(renewed + self._timing.deadline) as deadline, asyncio.TaskGroup() as group:
                group.create_task(self._keep(deadline))
                group.create_task(work(renewed - asked >= self._timing.retry))
        except TimeoutError:
            raise LeadershipLost(f"could not renew the Lease {self._namespace}/{self._name}") from None
        except asyncio.CancelledError:
            await self._release()
            raise

    async def _acquire(self) -> float:
        clock = asyncio.get_running_loop().time
        seen: Json | None = None
        seen_at, deleted = clock(), False
        while True:
            try:
                lease = await self._client.find(LEASES, self._name, self._namespace)
                spec = lease["spec"] if lease else {}
                # Expiry is timed on our own clock, from when we saw the last change, so clock skew is harmless.
                # A Lease that was deleted may still have a leader, which needs as long to notice.
                if lease != seen:
                    deleted, seen, seen_at = lease is None, lease, clock()
                held = deleted or spec.get("holderIdentity") not in (None, "", self._identity)
                if not held or clock() - seen_at >= spec.get("leaseDurationSeconds", self._timing.duration):
                    began = clock()
                    await self._take(lease)
                    return began
            except Conflict:
                pass
            except KubeError as error:
                log.warning("cannot take the lease", error=str(error))
            await asyncio.sleep(self._timing.retry)

    async def _take(self, lease: Json | None) -> None:
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._timing.duration,
            "acquireTime": _now(),
            "renewTime": _now(),
            "leaseTransitions": lease["spec"].get("leaseTransitions", 0) + 1 if lease else 0,
        }
        if lease:
            await self._write(lease, spec)
        else:
            metadata = {"name": self._name, "namespace": self._namespace}
            await self._client.create(LEASES, {"metadata": metadata, "spec": spec})

    async def _keep(self, deadline: asyncio.Timeout) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            await asyncio.sleep(self._timing.renew)
            began = clock()
            try:
                async with asyncio.timeout(self._timing.deadline / 3):
                    ours = await self._update({"renewTime": _now()})
            except (KubeError, TimeoutError) as error:
                log.warning("cannot renew the lease", error=str(error) or "no answer")
            else:
                deadline.reschedule(began + self._timing.deadline if ours else 0)

    async def _release(self) -> None:
        with suppress(KubeError, TimeoutError):
            async with asyncio.timeout(2):
                await self._update({"holderIdentity": ""})

    async def _update(self, spec: Json) -> bool:
        """Change the Lease if it is still ours."""
        try:
            lease = await self._client.get(LEASES, self._name, self._namespace)
        except NotFound:
            return False
        ours = bool(lease["spec"].get("holderIdentity") == self._identity)
        if ours:
            await self._write(lease, spec)
        return ours

    async def _write(self, lease: Json, spec: Json) -> None:
        patch = {"metadata": {"resourceVersion": lease["metadata"]["resourceVersion"]}, "spec": spec}
        await self._client.patch(LEASES, self._name, self._namespace, patch)


async def renew_unelected(client: Client, name: str, namespace: str, interval: float = 10) -> None:
    """Without an election the Lease has no holder, and its `renewTime` only shows that we run."""

    async def write(holder: str | None) -> None:
        spec = {"renewTime": _now(), "holderIdentity": holder}
        try:
            await client.patch(LEASES, name, namespace, {"spec": spec})
        except NotFound:
            await client.create(LEASES, {"metadata": {"name": name, "namespace": namespace}, "spec": spec})

    try:
        while True:
            try:
                await write(None)
            except KubeError as error:
                log.warning("cannot renew the lease", error=str(error))
            await asyncio.sleep(interval)
    except asyncio.CancelledError:
        with suppress(KubeError, TimeoutError):
            async with asyncio.timeout(2):
                await write("")  # As a leader releases it.
        raise


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
