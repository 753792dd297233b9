"""What one team has on one target cluster, kept current by watches."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fournos.api import ATTEMPT_LABEL, HUB_LABEL, JOB_NAME_ANNOTATION, JOB_NAMESPACE_ANNOTATION
from fournos.backends.base import Listener
from fournos.core.failover import node_loss
from fournos.core.observation import Failure, Member, Observation, State
from fournos.core.pods import pod_status
from hearth.inventory.requests import pod_requests
from hearth.kube.client import Client
from hearth.kube.errors import Refused
from hearth.kube.informer import Informer
from hearth.kube.resources import CONFIG_MAPS, PODS
from hearth.objects import Json, Key, Unreadable
from hearth.targets.node_cache import NodeCache


@dataclass(frozen=True, slots=True)
class Scope:
    """Which objects on a target are this hub's, for one team."""

    namespace: str
    hub: str
    # Where the team's jobs are on the hub.
    workload_namespace: str
    # Then we do not create the namespace, which would lack its NetworkPolicy.
    is_isolated: bool = False

    def selector(self, attempt_uid: str = "") -> str:
        return f"{HUB_LABEL}={self.hub}" + (f",{ATTEMPT_LABEL}={attempt_uid}" if attempt_uid else "")

    def owner_of(self, obj: Json) -> "Owner":
        annotations = obj["metadata"].get("annotations") or {}
        namespace = annotations.get(JOB_NAMESPACE_ANNOTATION, self.workload_namespace)
        return Owner(Key(namespace, annotations.get(JOB_NAME_ANNOTATION, "")), obj["metadata"]["labels"][ATTEMPT_LABEL])


@dataclass(frozen=True, slots=True)
class Owner:
    job: Key
    attempt_uid: str


@dataclass(frozen=True, slots=True)
class Pod:
    owner: Owner
    uid: str
    member: Member
    # The grace period that it is being deleted with.
    grace: int | None = None
    requests: Mapping[str, float] = field(default_factory=dict)

    @property
    def takes_room(self) -> bool:
        return self.member.live and bool(self.member.node)

    @property
    def has_failed(self) -> bool:
        return self.member.state is State.FAILED and not self.member.terminating and bool(self.member.node)

    def needs_delete(self, grace: int | None) -> bool:
        """Whether a DELETE with this grace period would bring its end any closer."""
        if self.grace is None:
            return True
        # The API server marks such a pod and then removes it. If the connection breaks between the two, it stays.
        half_deleted = self.grace == 0 and not self.member.finalizers
        return half_deleted or (grace is not None and self.grace > grace)


class Target:
    def __init__(
        self, name: str, client: Client, lease_client: Client, scope: Scope, node_cache: NodeCache, listener: Listener
    ) -> None:
        self.name = name
        self.client = client
        # Connections of their own, so that no launch or teardown is in a renewal's way.
        self.lease_client = lease_client
        self.scope = scope
        # A cluster may be closed to many teams for good, and is then asked less often.
        labels, pause = scope.selector(), 15 if scope.is_isolated else 5
        self.pods = Informer(client, PODS, self._read_pod, scope.namespace, labels=labels, max_pause=pause)
        # A ConfigMap is an attempt's first object and its last.
        self.config_maps = Informer(
            client, CONFIG_MAPS, scope.owner_of, scope.namespace, labels=labels, max_pause=pause
        )
        # By job and pod name: what keeps it from starting, where only its Events tell.
        self.told_by_events: dict[Key, dict[str, Failure | str]] = {}
        # A sweep's jobs copy their workdir once, and none counts on a copy that is being removed.
        self.workdirs_lock = asyncio.Lock()
        self._node_cache = node_cache
        # By job and pod name: the last word of pods that are being deleted or gone, while their attempt is open.
        self._departed: dict[Key, dict[str, Pod]] = {}
        self._listener = listener
        self.pods.on_change(self._remember)
        self.pods.on_change(self._tell_of_use)
        self._pods_by_job = self.pods.grouped(lambda pod: pod.owner.job, listener.job_changed)
        self._pods_by_node = self.pods.grouped(lambda pod: pod.member.node, lambda _: None)
        self._pods_by_failure = self.pods.grouped(lambda pod: pod.has_failed, lambda _: None)
        self._owners_by_job = self.config_maps.grouped(lambda owner: owner.job, listener.job_changed)
        for informer in (self.pods, self.config_maps):
            informer.on_state(self._tell_of_state)

    @property
    def reachable(self) -> bool:
        return all(informer.synced.is_set() and not informer.error for informer in (self.pods, self.config_maps))

    @property
    def refused(self) -> bool:
        return any(isinstance(informer.error, Refused) for informer in (self.pods, self.config_maps))

    @property
    def error(self) -> str | None:
        error = self.pods.error or self.config_maps.error
        return str(error) if error else None

    @property
    def jobs(self) -> set[Key]:
        return {*self._pods_by_job, *self._owners_by_job}

    def jobs_on_node(self, node: str) -> set[Key]:
        return {pod.owner.job for pod in self._pods_by_node.get(node, {}).values()}

    def nodes_awaiting_verdict(self) -> list[str]:
        failed = self._pods_by_failure.get(True, {}).values()
        return sorted({pod.member.node for pod in failed if self._awaits_verdict(pod)})

    def bound_pods(self) -> dict[Key, list[tuple[str, Mapping[str, float]]]]:
        by_job = {
            job: [
                (pod.member.node, pod.requests) for pod in pods.values() if pod.takes_room or self._awaits_verdict(pod)
            ]
            for job, pods in self._pods_by_job.items()
        }
        return {job: pods for job, pods in by_job.items() if pods}

    def pods_of(self, job: Key, attempt_uid: str) -> dict[Key, Pod]:
        """Those that exist, each judged together with its node."""
        pods = self._pods_by_job.get(job, {})
        return {key: self._with_node(pod) for key, pod in pods.items() if pod.owner.attempt_uid == attempt_uid}

    def list_attempts(self, job: Key) -> list[Observation]:
        """A pod that has been written off on a dead node is left for Kubernetes to remove."""
        uids = {owner.attempt_uid for owner in self._owners_by_job.get(job, {}).values()}
        pods = list(map(self._with_node, self._pods_by_job.get(job, {}).values()))
        uids |= {
            pod.owner.attempt_uid
            for pod in pods
            if pod.member.live or not (pod.member.node_down_since and pod.member.terminating)
        }
        return [
            Observation(uid, self.name, members=tuple(pod.member for pod in pods if pod.owner.attempt_uid == uid))
            for uid in uids
        ]

    def observe(self, job: Key, attempt_uid: str) -> Observation:
        departed = self._departed.setdefault(job, {})
        unreadable = self.unreadable_pods(attempt_uid)
        error = next((f"the pod {each.meta.name} cannot be read: {each.reason}" for each in unreadable), self.error)
        if error or not self.reachable:
            return Observation(attempt_uid, self.name, reachable=False, cut_off=True, error=error)
        pods = {key.name: pod for key, pod in self.pods_of(job, attempt_uid).items()}
        pods |= {name: self._with_node(pod) for name, pod in departed.items() if pod.owner.attempt_uid == attempt_uid}
        told = self.told_by_events.get(job, {})
        members = (_explained(pods[name].member, told.get(name)) for name in sorted(pods))
        return Observation(
            attempt_uid,
            self.name,
            members=tuple(members),
            nodes=self._node_cache.nodes(self.name),
            terminated_nodes=self._node_cache.terminated(self.name),
            version=self.pods.resource_version,
        )

    def unreadable_pods(self, attempt_uid: str) -> list[Unreadable]:
        return [each for each in self.pods.unreadable.values() if each.meta.labels.get(ATTEMPT_LABEL) == attempt_uid]

    def forget(self, job: Key) -> None:
        self._departed.pop(job, None)
        self.told_by_events.pop(job, None)

    def _awaits_verdict(self, pod: Pod) -> bool:
        """Its GPUs may be broken, so they are not offered to the next job yet."""
        return pod.has_failed and self._listener.is_undecided(pod.owner.job, pod.owner.attempt_uid)

    def _read_pod(self, obj: Json) -> Pod:
        meta = obj["metadata"]
        return Pod(
            self.scope.owner_of(obj),
            meta["uid"],
            pod_status.member(obj),
            meta.get("deletionGracePeriodSeconds"),
            pod_requests(obj["spec"]),
        )

    def _with_node(self, pod: Pod) -> Pod:
        member = node_loss.with_node(pod.member, self._node_cache.nodes(self.name))
        return pod if member is pod.member else replace(pod, member=member)

    def _tell_of_state(self) -> None:
        self._listener.cluster_changed(self.name)
        if self.scope.is_isolated and self.refused:
            self._listener.access_refused(self.name, self.scope.workload_namespace)

    def _tell_of_use(self, _: Key, old: Pod | None, new: Pod | None) -> None:
        before, after = ((each.takes_room, each.has_failed) if each else (False, False) for each in (old, new))
        if before != after:
            self._listener.use_changed(self.name)

    def _remember(self, key: Key, old: Pod | None, new: Pod | None) -> None:
        """A result that was once seen stands, whatever is done to the pod afterwards."""
        departed = self._departed.get(old.owner.job) if old else None
        if old is None or departed is None or (new and not new.member.terminating) or key in self.pods.unreadable:
            return
        before, now = departed.get(key.name, old).member, (new or old).member
        last = before if before.state in (State.SUCCEEDED, State.FAILED) else now
        member = replace(last, terminating=True, live=new is not None and now.live, grace_ends=now.grace_ends)
        member = replace(member, began=before.began or now.began, stopped=now.stopped, finished_at=now.finished_at)
        departed[key.name] = replace(old, member=member)


def _explained(member: Member, told: Failure | str | None) -> Member:
    if told is None or member.state is not State.STARTING or member.detail:
        return member
    return replace(member, detail=told) if isinstance(told, str) else replace(member, detail=told.message, failure=told)
