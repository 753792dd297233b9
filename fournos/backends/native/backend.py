"""The native backend's actions on a target."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import structlog

from fournos.api import LEASE_ANNOTATION, Cause, Fence, Role
from fournos.backends import needs
from fournos.backends.base import Backend, Request, TargetUnavailable
from fournos.backends.native import drains, events, log_ends, pods, secret_values, shared_objects, workdir_copies
from fournos.backends.native.creations import Creations, create_or_adopt
from fournos.backends.native.gang import Gang
from fournos.backends.native.refusals import classify_errors
from fournos.backends.native.target import Pod, Target
from fournos.backends.native.targets import Targets
from fournos.core.diagnosis.log_ends import LogEnd
from fournos.core.effects import StopMode
from fournos.core.observation import Failure, Observation, State
from fournos.core.pods import affinity
from fournos.core.pods.guard import DEFAULT_IMAGE
from fournos.core.pods.references import CLAIM, references
from hearth.health.launch_check import may_patch_pods
from hearth.inventory.nodes import HOSTNAME_LABEL
from hearth.kube.errors import AlreadyExists, KubeError, NotFound, Refused
from hearth.kube.resources import CONFIG_MAPS, NAMESPACES, PODS, SECRETS, SERVICES
from hearth.objects import Json, Key, Resource

log = structlog.get_logger()

PODS_AT_ONCE = 16
# The pods of a gang are alike, so a few of them tell what keeps all.
PODS_INSPECTED = 4
MAX_DOUBTFUL_NODES = 16


class NativeBackend(Backend):
    def __init__(
        self, targets: Targets, hub_objects: needs.HubObjects, cluster_domain: str, guard_image: str = DEFAULT_IMAGE
    ) -> None:
        self._hub_objects = hub_objects
        self._targets = targets
        self._creations = Creations()
        # By job: an attempt's UID and the values of its Secrets, once it has crashed.
        self._secret_values: dict[Key, tuple[str, list[str]]] = {}
        self._cluster_domain = cluster_domain
        self._guard_image = guard_image

    async def run(self) -> None:
        await self._targets.run()

    def observe(self, request: Request) -> Observation:
        try:
            seen = self._target(request).observe(request.job, request.attempt_uid)
        except KubeError as error:
            return Observation(request.attempt_uid, request.cluster, reachable=False, cut_off=True, error=str(error))
        if any(map(secret_values.quotes_output, seen.members)) and secret_values.secret_names(request):
            uid, values = self._secret_values.get(request.job, ("", []))
            known = values if uid == request.attempt_uid else None
            seen = replace(seen, members=tuple(secret_values.hide_in(each, known) for each in seen.members))
        sent = self._creations.sent(request)
        return replace(seen, unanswered=True) if sent and sent - {each.name for each in seen.members} else seen

    def list_attempts(self, job: Key) -> list[Observation]:
        return [each for target in self._targets.of(job) if target.reachable for each in target.list_attempts(job)]

    def forget(self, job: Key) -> None:
        self._creations.forget(job)
        self._secret_values.pop(job, None)
        for target in self._targets.of(job):
            target.forget(job)

    def jobs_on(self, cluster: str) -> Iterable[Key] | None:
        targets = self._targets.on(cluster)
        # Where we may not list, there is nothing that we could remove.
        is_known = targets and all(each.reachable or each.refused for each in targets)
        return {job for each in targets for job in each.jobs} if is_known else None

    def bound_pods(self, cluster: str) -> Mapping[Key, list[tuple[str, Mapping[str, float]]]] | None:
        # A team that the cluster is closed to must not hide its room from the others.
        targets = [each for each in self._targets.on(cluster) if not (each.scope.is_isolated and each.refused)]
        if not (targets and all(each.reachable for each in targets)):
            return None
        return {job: pods for each in targets for job, pods in each.bound_pods().items()}

    async def prepare(self, request: Request) -> str | None:
        target, gang = self._target(request), self._gang(request)
        if target.error:
            with classify_errors(target.name, "to list the job's pods"):
                await self._refresh(target, request.job, request.attempt_uid)
        config_map = shared_objects.config_map(gang)
        with classify_errors(target.name, f"the ConfigMap {gang.name}"):
            try:
                stored = await create_or_adopt(target.client, CONFIG_MAPS, config_map)
            except NotFound:
                if target.scope.is_isolated:
                    raise
                with suppress(AlreadyExists):
                    await target.client.create(NAMESPACES, shared_objects.namespace(gang.namespace))
                stored = await create_or_adopt(target.client, CONFIG_MAPS, config_map)
        target.config_maps.remember(stored)
        await self._provide(target, gang)
        if gang.run.workdir:
            await workdir_copies.provide(target, gang.run.workdir, self._hub_objects)

        async def create(resource: Resource, body: Json) -> None:
            with classify_errors(target.name, f"the {resource.kind} {gang.name}"):
                await create_or_adopt(target.client, resource, body)

        refusal = await _why_no_guard(target, gang) if request.wants_guard else None
        if refusal and request.needs_guard:
            raise TargetUnavailable(Failure(Cause.TARGET_REFUSED, f"Cluster {target.name} cannot fence: {refusal}"))
        await _in_batches(map(create, (SECRETS, SERVICES), (shared_objects.secret(gang), shared_objects.service(gang))))
        return refusal

    async def find_missing(self, request: Request) -> str | None:
        return (await self._look_for_needs(self._target(request), self._gang(request)))[1]

    async def find_missing_claims(self, request: Request) -> str | None:
        target, gang, on_hub = self._target(request), self._gang(request), needs.OnHub()
        claims = {each: True for each in references(*gang.templates.values()) if each.kind == CLAIM}
        missing = await needs.find_missing(target.client, gang.namespace, claims, on_hub)
        return needs.describe_missing(target.name, gang.namespace, missing, on_hub) if missing else None

    async def launch(self, request: Request, roles: tuple[Role, ...]) -> None:
        target, gang = self._target(request), self._gang(request)
        made = {member.name for member in target.observe(request.job, request.attempt_uid).members}
        due = {gang.pod_name(node) for node in gang.nodes if gang.role(node) in roles} - made
        due = await self._creations.missing(target, request, due)
        with classify_errors(target.name, "to show its namespace"):
            gang = replace(await _with_copies(target, gang), owner=await drains.pod_owner(target))

        async def create(node: int) -> None:
            try:
                with classify_errors(target.name, f"the Pod {gang.pod_name(node)}", users_own=True):
                    target.pods.remember(await self._creations.create(target.client, request, pods.pod(gang, node)))
            except Refused as error:
                unpatched = replace(gang, request=replace(request, pod_patch=None))
                # An administrator's mistake must not fail every job in the queue.
                if request.pod_patch and not await _refusal_of(target, unpatched, node):
                    raise TargetUnavailable(
                        Failure(Cause.TARGET_REFUSED, f"The cluster's podPatch is at fault. {error}")
                    ) from None
                raise

        for role in roles:
            await _in_batches(
                create(node) for node in gang.nodes if gang.role(node) is role and gang.pod_name(node) in due
            )

    async def inspect(self, request: Request) -> None:
        target, job, uid = self._target(request), request.job, request.attempt_uid
        await self._refresh(target, job, uid)
        found = target.pods_of(job, uid)
        # Nodes that seem to be down, and those whose shutdown may have ended a program that seems to have succeeded.
        members = [pod.member for pod in found.values() if pod.member.node]
        doubted = {
            each.node for each in members if each.node_down_since or (each.state is State.SUCCEEDED and each.live)
        }
        if self._targets.node_cache.nodes(target.name) is not None:
            await _in_batches(self._targets.node_cache.refresh(target.name, node) for node in doubted)
        slow = [key for key, pod in found.items() if pod.member.state is State.STARTING and pod.member.node]
        told = {key.name: await events.ask(target, key, found[key]) for key in slow[:PODS_INSPECTED]}
        target.told_by_events[job] = {name: answer for name, answer in told.items() if answer}

    async def read_logs(self, request: Request) -> Mapping[str, LogEnd]:
        target, gang = self._target(request), self._gang(request)
        try:
            async with asyncio.timeout(log_ends.SECONDS):
                values = await secret_values.read(target, gang)
        except (KubeError, TimeoutError):  # The verdict must come, and is then made without the program's words.
            return {}
        self._secret_values[request.job] = request.attempt_uid, values
        return await log_ends.read(target, self.observe(request).members, gang.run, values)

    async def stop(self, request: Request, mode: StopMode) -> bool:
        target, job, uid = self._target(request), request.job, request.attempt_uid
        if not (target.reachable and _live(target.pods_of(job, uid))):
            await self._refresh(target, job, uid)
        live = _live(target.pods_of(job, uid))
        # Not 0, which would take the pod out of the API while its containers still run.
        grace = 1 if mode is StopMode.AT_ONCE else None
        await _delete_pods(target, live, grace)
        for each in target.unreadable_pods(uid):  # Nothing shows that it has stopped.
            await target.client.delete(
                PODS, each.meta.name, each.meta.namespace, uid=each.meta.uid, grace_seconds=grace
            )
            raise KubeError(f"the pod {each.meta.name} cannot be read: {each.reason}")
        if not live:
            try:
                await self._delete_shared(target, uid)
            except Refused as error:  # Nothing runs, so this must not keep the quota.
                log.warning("objects are left on the target", job=str(job), error=str(error))
        return not live

    async def stop_members(self, request: Request, names: tuple[str, ...]) -> None:
        target = self._target(request)
        found = target.pods_of(request.job, request.attempt_uid)
        await _delete_pods(target, {key: pod for key, pod in found.items() if key.name in names}, None)

    async def renew(self, request: Request, names: tuple[str, ...]) -> None:
        assert request.lease_expires
        target, lease = (
            self._target(request),
            {LEASE_ANNOTATION: str(int(request.lease_expires.timestamp()))},
        )

        async def renew(key: Key, pod: Pod) -> None:
            patch = {"metadata": {"uid": pod.uid, "annotations": lease}}
            with suppress(NotFound):
                target.pods.remember(await target.lease_client.patch(PODS, key.name, key.namespace, patch))

        found = target.pods_of(request.job, request.attempt_uid)
        await _in_batches(renew(key, pod) for key, pod in found.items() if key.name in names)

    async def discard(self, job: Key, leftover: Observation) -> None:
        target, uid = self._targets.get(leftover.cluster, job), leftover.attempt_uid
        if leftover.live:
            # Each pod that goes wakes the job. The rest takes lists, which must not hold up other attempts' pods.
            await _delete_pods(target, target.pods_of(job, uid), None)
            return
        await self._refresh(target, job, uid)
        await _delete_pods(target, target.pods_of(job, uid), None)
        await self._delete_shared(target, uid)

    async def remove_workdirs(self, namespace: str, is_needed: Callable[[str], bool]) -> None:
        targets = [each for each in self._targets.of_team(namespace) if each.reachable]
        await _in_batches(workdir_copies.remove(target, is_needed) for target in targets)

    def _target(self, request: Request) -> Target:
        return self._targets.get(request.cluster, request.job)

    def _gang(self, request: Request) -> Gang:
        assert request.run, "only jobs with spec.run come here"
        nodes, suspects = self._targets.node_cache.nodes(request.cluster) or {}, request.failed_nodes
        # A template may tolerate the taints of a dead node.
        dead = tuple(name for name in suspects if name in nodes and not nodes[name].ready)
        sound = (nodes.get(name) if name not in suspects else None for name in request.previous_nodes)
        target, avoided = self._target(request), request.avoided_nodes
        # To the scheduler a crashed pod's GPU is free at once, seconds before we know whether it is broken.
        doubtful = target.nodes_awaiting_verdict()[:MAX_DOUBTFUL_NODES]
        return Gang(
            request,
            request.run,
            target.scope.namespace,
            target.scope.hub,
            self._cluster_domain,
            (*avoided, *dead),
            tuple(dict.fromkeys((*suspects, *doubtful))),
            self._guard_image,
            preferred_hosts=tuple(each.labels.get(HOSTNAME_LABEL, "") if each else "" for each in sound),
            may_require_others=not (avoided or dead)
            or affinity.may_require(nodes, avoided, suspects, request.autoscales),
        )

    async def _look_for_needs(self, target: Target, gang: Gang) -> tuple[needs.OnHub, str | None]:
        """What the hub has for the pods, and what they would still lack."""
        wanted = references(*gang.templates.values())
        on_hub = await self._hub_objects.read(gang.request.job.namespace, wanted)
        with classify_errors(target.name, "to show what the job's templates name"):
            missing = await needs.find_missing(target.client, gang.namespace, wanted, on_hub)
        return on_hub, needs.describe_missing(target.name, gang.namespace, missing, on_hub) if missing else None

    async def _provide(self, target: Target, gang: Gang) -> None:
        """Copy what travels, unless the cluster lacks something that does not."""
        on_hub, missing = await self._look_for_needs(target, gang)
        if missing:
            raise TargetUnavailable(Failure(Cause.MOUNT, missing))
        for reference, original in on_hub.propagated.items():
            with classify_errors(target.name, f"the copy of {reference}"):
                await create_or_adopt(
                    target.client, needs.RESOURCES[reference.kind], shared_objects.copy_of(gang, original)
                )

    async def _refresh(self, target: Target, job: Key, attempt_uid: str) -> None:
        """A cache could miss a pod whose create was never answered."""
        await target.pods.refresh_matching(target.scope.selector(attempt_uid), target.pods_of(job, attempt_uid))

    async def _delete_shared(self, target: Target, attempt_uid: str) -> None:
        scope = target.scope
        delete = partial(target.client.delete_all, namespace=scope.namespace, labels=scope.selector(attempt_uid))
        await _in_batches(map(delete, (SERVICES, SECRETS)))
        await delete(CONFIG_MAPS)  # Last, because it is how leftovers are found.


async def _with_copies(target: Target, gang: Gang) -> Gang:
    """The cluster tells what was copied: the hub's labels may have changed since, and so may the leader."""
    copies = {}
    for reference in (each for each in references(*gang.templates.values()) if each.kind != CLAIM):
        name = gang.copy_name(reference.name)
        with classify_errors(target.name, f"to show the copy of {reference}"):
            if await target.client.find(needs.RESOURCES[reference.kind], name, gang.namespace):
                copies[reference] = name
    return replace(gang, copies=copies)


async def _why_no_guard(target: Target, gang: Gang) -> str | None:
    """A policy such as OpenShift's may take the job's pods, and not with a guard."""
    with classify_errors(target.name, "to tell whether a lease could be renewed"):
        if not await may_patch_pods(target.client, gang.namespace):
            return "its role may not patch pods, which renews their leases"
    guarded = replace(gang, request=replace(gang.request, fence=Fence(1, 1), lease_expires=datetime.now(UTC)))
    for node in gang.nodes[:2]:
        if (refusal := await _refusal_of(target, guarded, node)) and not await _refusal_of(target, gang, node):
            return refusal
    return None


async def _refusal_of(target: Target, gang: Gang, node: int) -> str | None:
    """By a dry run."""
    try:
        with classify_errors(target.name, f"the Pod {gang.pod_name(node)}", users_own=True), suppress(AlreadyExists):
            await target.client.create(PODS, pods.pod(gang, node), dry_run=True, strict=True)
    except Refused as error:
        return str(error)
    return None


def _live(found: Mapping[Key, Pod]) -> dict[Key, Pod]:
    return {key: pod for key, pod in found.items() if pod.member.live}


async def _delete_pods(target: Target, doomed: Mapping[Key, Pod], grace: int | None) -> None:
    await _in_batches(
        target.client.delete(PODS, key.name, key.namespace, uid=pod.uid, grace_seconds=grace)
        for key, pod in doomed.items()
        if pod.needs_delete(grace)
    )


async def _in_batches(actions: Iterable[Awaitable[object]]) -> None:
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
