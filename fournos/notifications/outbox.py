"""Messages that wait for their address, kept in one ConfigMap so that they outlive their jobs and the daemon."""

import asyncio
import json
from collections import Counter as Tally
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import structlog
from prometheus_client import CollectorRegistry, Counter
from pydantic import AwareDatetime

from fournos.core.notifications import Notification
from fournos.notifications.addresses import Addresses
from hearth.kube.client import Client
from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kube.errors import NotFound
from hearth.kube.resources import CONFIG_MAPS
from hearth.kueue import MANAGED_BY_LABEL, MANAGER
from hearth.objects import Json, Model, dig
from hearth.teams import Team

log = structlog.get_logger()

NAME = "fournos-outbox"
# As many of the longest messages as a ConfigMap holds.
MAX_MESSAGES = 500
GIVE_UP_AFTER = timedelta(days=1)
MAX_PAUSE_SECONDS = 300


class Destination(NamedTuple):
    team: str
    # The place of the address among the team's, from 0.
    position: int


@dataclass(frozen=True, slots=True)
class Message(Model):
    to: Destination
    title: str
    body: str
    is_good_news: bool
    queued_at: AwareDatetime


class Outbox:
    def __init__(
        self,
        hub: Client,
        namespace: str,
        teams: Iterable[Team],
        addresses: Addresses,
        clock: Callable[[], datetime],
        registry: CollectorRegistry,
        metrics: ControllerMetrics,
    ) -> None:
        self._hub, self._namespace, self._addresses, self._clock = hub, namespace, addresses, clock
        # In the order in which they are tried. None until the ConfigMap has been read.
        self._messages: dict[str, Message] | None = None
        self._lock = asyncio.Lock()
        self._outcomes = Counter(
            "fournos_notifications", "Tries to send a notification.", ["team", "outcome"], registry=registry
        )
        for team in teams:
            for outcome in ("sent", "failed", "dropped"):
                self._outcomes.labels(team.name, outcome)
        # A dead address ties up one worker. The key None reads what an earlier leader has left.
        self._controller: Controller[Destination | None] = Controller("outbox", self._send_next, metrics, workers=64)

    async def run(self) -> None:
        self._controller.queue.add(None)
        await self._controller.run()

    async def add(self, team: str, notification: Notification) -> bool:
        """Returns once it is stored. False if the team has no address."""
        content = notification.title, notification.body, notification.is_good_news
        new = {
            f"{notification.uid}.{position}": Message(Destination(team, position), *content, self._clock())
            for position in range(len(self._addresses.of(team)))
        }
        async with self._lock:
            messages = await self._load()
            while messages and len(messages) + len(new) > MAX_MESSAGES:
                [(fullest, _)] = Tally(each.to for each in messages.values()).most_common(1)
                await self._remove(next(key for key, each in messages.items() if each.to == fullest), "dropped")
            if new:
                await self._write({key: json.dumps(each.to_json()) for key, each in new.items()})
            messages |= new
        for each in new.values():
            self._controller.queue.add(each.to)
        return bool(new)

    async def _send_next(self, to: Destination | None) -> float | None:
        async with self._lock:
            messages = await self._load()
        key = next((key for key, each in messages.items() if each.to == to), None)
        if key is None or to is None:
            return None
        message = messages[key]
        error = await asyncio.to_thread(self._addresses.send, *to, message.title, message.body, message.is_good_news)
        age = self._clock() - message.queued_at
        if error:
            log.warning("could not send a notification", team=to.team, address_number=to.position + 1, error=error)
            self._outcomes.labels(to.team, "failed").inc()
        async with self._lock:
            if key not in messages:
                return 0
            if not error or age > GIVE_UP_AFTER:
                await self._remove(key, "dropped" if error else "sent")
                return 0
            messages[key] = messages.pop(key)  # One that is refused must not hold up those behind it.
        return min(max(age.total_seconds() / 2, 1), MAX_PAUSE_SECONDS)

    async def _load(self) -> dict[str, Message]:
        if self._messages is None:
            stored, found = await self._hub.find(CONFIG_MAPS, NAME, self._namespace), {}
            for key, text in (dig(stored, "data") or {}).items():
                with suppress(ValueError):
                    found[key] = Message.parse(json.loads(text))
            self._messages = dict(sorted(found.items(), key=lambda item: item[1].queued_at))
            for each in found.values():
                self._controller.queue.add(each.to)
        return self._messages

    async def _remove(self, key: str, outcome: str) -> None:
        await self._write({key: None})
        self._outcomes.labels((await self._load()).pop(key).to.team, outcome).inc()

    async def _write(self, data: Json) -> None:
        try:
            await self._hub.patch(CONFIG_MAPS, NAME, self._namespace, {"data": data})
        except NotFound:
            metadata = {"name": NAME, "namespace": self._namespace, "labels": {MANAGED_BY_LABEL: MANAGER}}
            await self._hub.create(CONFIG_MAPS, {"metadata": metadata})
            await self._write(data)
