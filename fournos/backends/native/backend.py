"""The native backend's actions on a target."""

import asyncio
from collections.abc import Awaitable, Iterable
from contextlib import suppress

import structlog

from fournos.api import ATTEMPT_LABEL, HUB_LABEL, Role
from fournos.backends.base import Request
from fournos.backends.native import pods, shared_objects
from fournos.backends.native.gang import Gang
from fournos.backends.native.target import Target
from fournos.backends.native.targets import Targets
from fournos.core.effects import StopMode
from fournos.core.observation import Observation
from fournos.core.pod_status import has_finished, needs_delete
from hearth.kube.errors import AlreadyExists, KubeError, NotFound, Refused, TransientError
from hearth.kube.resources import CONFIG_MAPS, NAMESPACES, PODS, SECRETS, SERVICES
from hearth.objects import Json, Resource, dig

log = structlog.get_logger()

PODS_AT_ONCE = 16


class NativeBackend:
    def __init__(self, targets: Targets, cluster_domain: str) -> None:
        self._targets = targets
        self._cluster_domain = cluster_domain

    async def run(self) -> None:
        await self._targets.run()

    def observe(self, request: Request) -> Observation:
        try:
            return self._targets.get(request.cluster).observe(request.job_name, request.attempt_uid)
        except KubeError as error:
            return Observation(request.attempt_uid, request.cluster, reachable=False, cut_off=True, trouble=str(error))

    def traces(self, job_name: str) -> list[Observation]:
        return [
            target.observe(job_name, attempt_uid)
            for target in self._targets
            for attempt_uid in target.attempts_of(job_name)
            if target.reachable
        ]

    async def prepare(self, request: Request) -> None:
        target, gang = self._targets.get(request.cluster), self._gang(request)
        if target.trouble:
            await self._pods(target, request.attempt_uid)  # If we may not even look, this raises the target's words.
        config_map = shared_objects.config_map(gang)
        try:
            stored = await _create(target, CONFIG_MAPS, config_map)
        except NotFound:
            with suppress(AlreadyExists):
                await _create(target, NAMESPACES, shared_objects.namespace(gang.namespace))
            stored = await _create(target, CONFIG_MAPS, config_map)
        target.config_maps.remember(stored)
        await _create(target, SECRETS, shared_objects.secret(gang))
        await _create(target, SERVICES, shared_objects.service(gang))

    async def launch(self, request: Request, roles: tuple[Role, ...]) -> None:
        target, gang = self._targets.get(request.cluster), self._gang(request)

        async def create(node: int) -> None:
            try:
                target.pods.remember(await _create(target, PODS, pods.pod(gang, node)))
            except NotFound as error:
                raise Refused(f"Cluster {target.name} refused the Pod {gang.pod_name(node)}: {error}") from None

        for role in roles:
            nodes = [node for node in gang.nodes if gang.role(node) is role and gang.pod_name(node) not in target.pods]
            await _in_batches(map(create, nodes))

    async def stop(self, request: Request, mode: StopMode) -> bool:
        target = self._targets.get(request.cluster)
        # Not 0, which would take the pod out of the API while its containers still run.
        grace = 1 if mode is StopMode.AT_ONCE else None
        live = [pod for pod in await self._pods(target, request.attempt_uid) if not has_finished(pod)]
        await self._delete_pods(target, live, grace)
        if not live:
            try:
                await self._delete_shared(target, request.attempt_uid)
            except Refused as error:  # Nothing runs, so this must not keep the quota.
                log.warning("objects are left on the target", job=request.job_name, error=str(error))
        return not live

    async def discard(self, trace: Observation) -> None:
        target = self._targets.get(trace.cluster)
        await self._delete_pods(target, await self._pods(target, trace.attempt_uid), None)
        await self._delete_shared(target, trace.attempt_uid)

    def _gang(self, request: Request) -> Gang:
        assert request.run, "only jobs with spec.run come here"
        return Gang(request, request.run, self._targets.namespace, self._targets.hub, self._cluster_domain)

    def _selector(self, attempt_uid: str) -> str:
        return f"{HUB_LABEL}={self._targets.hub},{ATTEMPT_LABEL}={attempt_uid}"

    async def _pods(self, target: Target, attempt_uid: str) -> list[Json]:
        """From the API server, since a cache could miss a pod whose create was never answered."""
        return await target.client.list(PODS, self._targets.namespace, labels=self._selector(attempt_uid))

    async def _delete_pods(self, target: Target, doomed: list[Json], grace: int | None) -> None:
        await _in_batches(
            target.client.delete(PODS, meta["name"], meta["namespace"], uid=meta["uid"], grace_seconds=grace)
            for meta in (pod["metadata"] for pod in doomed if needs_delete(pod, grace))
        )

    async def _delete_shared(self, target: Target, attempt_uid: str) -> None:
        # The ConfigMap goes last: it is how leftovers are found.
        for resource in (SERVICES, SECRETS, CONFIG_MAPS):
            await target.client.delete_all(resource, self._targets.namespace, labels=self._selector(attempt_uid))


async def _create(target: Target, resource: Resource, body: Json) -> Json:
    """Create the object, or find that an earlier try did. A namesake of another attempt is never adopted."""
    meta = body["metadata"]
    what = f"{resource.kind} {meta['name']}"
    try:
        return await target.client.create(resource, body, strict=True)
    except AlreadyExists:
        if resource is NAMESPACES:
            raise
        existing = await target.client.get(resource, meta["name"], meta["namespace"])
        if dig(existing, "metadata", "labels", ATTEMPT_LABEL) != meta["labels"][ATTEMPT_LABEL]:
            raise Refused(f"The {what} on cluster {target.name} belongs to something else") from None
        return existing
    except Refused as error:
        # A new namespace gets its ServiceAccount a moment after it exists.
        if 'serviceaccount "default" not found' in str(error):
            raise TransientError(str(error)) from None
        raise Refused(f"Cluster {target.name} refused the {what}: {error}") from None


async def _in_batches(actions: Iterable[Awaitable[None]]) -> None:
    """A few at a time. At a failure no more are begun, and those under way are awaited."""
    pending = iter(actions)
    errors: list[KubeError] = []

    async def work() -> None:
        while not errors and (action := next(pending, None)):
            try:
                await action
            except KubeError as error:
                errors.append(error)

    await asyncio.gather(*(work() for _ in range(PODS_AT_ONCE)))
    if errors:
        raise errors[0]
