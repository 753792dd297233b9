"""What this hub has on one target cluster, kept current by watches."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from fournos.api import ATTEMPT_LABEL, HUB_LABEL, JOB_NAME_ANNOTATION
from fournos.core.observation import Member, Observation
from fournos.core.pod_status import member
from hearth.kube.client import Client
from hearth.kube.informer import NameInformer
from hearth.kube.resources import CONFIG_MAPS, PODS
from hearth.objects import Json, dig


@dataclass(frozen=True, slots=True)
class Part:
    """A pod, or the ConfigMap that is an attempt's first object and its last."""

    job_name: str
    attempt_uid: str
    member: Member | None = None

    @classmethod
    def of(cls, obj: Json) -> "Part":
        job_name = dig(obj, "metadata", "annotations", JOB_NAME_ANNOTATION) or ""
        return cls(job_name, obj["metadata"]["labels"][ATTEMPT_LABEL], member(obj) if "spec" in obj else None)


class Target:
    def __init__(
        self, name: str, client: Client, namespace: str, hub: str, on_change: Callable[[str | None], None]
    ) -> None:
        """`on_change` gets a job's name, or None when the news concerns the whole cluster."""
        self.name = name
        self.client = client
        self.pods = NameInformer(client, PODS, Part.of, namespace, labels=f"{HUB_LABEL}={hub}")
        self.config_maps = NameInformer(client, CONFIG_MAPS, Part.of, namespace, labels=f"{HUB_LABEL}={hub}")
        self._by_job = [each.grouped(lambda part: part.job_name, on_change) for each in (self.pods, self.config_maps)]
        for informer in (self.pods, self.config_maps):
            informer.on_state(lambda: on_change(None))

    @property
    def reachable(self) -> bool:
        return all(informer.synced.is_set() and not informer.error for informer in (self.pods, self.config_maps))

    @property
    def trouble(self) -> str:
        return str(self.pods.error or self.config_maps.error or "")

    @property
    def job_names(self) -> set[str]:
        return {name for groups in self._by_job for name in groups}

    def attempts_of(self, job_name: str) -> set[str]:
        return {part.attempt_uid for part in self._parts(job_name)}

    def observe(self, job_name: str, attempt_uid: str) -> Observation:
        if not self.reachable:
            return Observation(attempt_uid, self.name, reachable=False, cut_off=True, trouble=self.trouble)
        parts = self._parts(job_name)
        members = [part.member for part in parts if part.member and part.attempt_uid == attempt_uid]
        return Observation(attempt_uid, self.name, members=tuple(sorted(members, key=lambda each: each.name)))

    def distrust(self) -> None:
        """Drop the connections, which may be dead without saying so, and look at everything afresh."""
        self.client.reconnect()
        for informer in (self.pods, self.config_maps):
            informer.restart()

    async def watch(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self.pods.run())
                group.create_task(self.config_maps.run())
        finally:
            await self.client.close()

    def _parts(self, job_name: str) -> list[Part]:
        return [part for groups in self._by_job for part in groups.get(job_name, {}).values()]
