"""The hub as a user reaches it: a client, the namespaces, and the way to the targets."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from fournos.config import preflight
from fournos.config.environment import Settings
from fournos.config.settings import FournosSettings
from fournos.core.accounting.team_queue import TeamQueue
from fournos.core.accounting.usage import GpuUsage
from fournos.core.fleet import Fleet, build_fleet
from fournos.core.workload import Workload
from fournos.sdk.failure import Absent, CommandError, Exit
from fournos.sdk.heartbeat import Heartbeat
from fournos.sdk.installation import Installation
from fournos.sdk.options import HubOptions
from fournos.sdk.watch import Watch
from hearth.api import CLUSTERS, KUBECONFIG_KEY, Cluster
from hearth.caches import Secret
from hearth.health.probe import probe
from hearth.kube import kubeconfig
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import Forbidden, KubeconfigError, NotFound, Unauthorized
from hearth.kube.informer import BaseInformer
from hearth.kube.resources import SECRETS
from hearth.kueue import CLUSTER_QUEUES, COHORTS, FLAVORS, LOCAL_QUEUES, PRIORITY_CLASSES, Flavor, LocalQueue, Queue
from hearth.objects import DNS_LABEL, Json, Resource, Unreadable, dig, listing
from hearth.teams import Team, default_team

T = TypeVar("T")

TARGET_TIMEOUT = 5


@dataclass(frozen=True)
class Namespaces:
    jobs: str
    clusters: str
    secrets: str

    @classmethod
    def choose(cls, options: HubOptions, of_context: str | None, *, about_clusters: bool) -> "Namespaces":
        jobs, clusters = options.workload_namespace, options.clusters_namespace
        if about_clusters:
            clusters = options.namespace or clusters
        else:
            jobs = options.namespace or jobs
        # As in the daemon, the other two follow the jobs' unless they are set.
        jobs = jobs or options.namespace or of_context or FournosSettings.model_fields["workload_namespace"].default
        chosen = cls(jobs, clusters or jobs, options.secrets_namespace or jobs)
        for name in vars(chosen).values():
            if not DNS_LABEL.fullmatch(name):
                raise CommandError(
                    f"{name!r} cannot name a namespace: use lower-case letters, digits and '-'", Exit.USAGE
                )
        return chosen


@dataclass(frozen=True)
class Hub:
    client: Client
    namespaces: Namespaces
    options: HubOptions
    settings: FournosSettings
    allowed_plugins: tuple[str, ...]
    warn: Callable[[str], None]
    heartbeat: Heartbeat

    def watch(self, *informers: BaseInformer[Any, Any]) -> Watch:
        return Watch(informers, self.warn)

    def namespace_of(self, resource: Resource) -> str:
        return {CLUSTERS: self.namespaces.clusters, SECRETS: self.namespaces.secrets}.get(
            resource, self.namespaces.jobs
        )

    def looked_in(self, resource: Resource) -> str:
        how = {
            CLUSTERS: "--clusters-namespace or HEARTH_NAMESPACE",
            SECRETS: "--secrets-namespace or FOURNOS_SECRETS_NAMESPACE",
        }.get(resource, "-n or FOURNOS_WORKLOAD_NAMESPACE")
        return f"in namespace {self.namespace_of(resource)} (change it with {how})"

    async def find(self, resource: Resource, name: str) -> Json | None:
        if not name:
            raise CommandError(f"the name of a {resource.kind} cannot be empty", Exit.USAGE)
        return await self.client.find(resource, name, self.namespace_of(resource))

    async def get(self, resource: Resource, name: str) -> Json:
        if found := await self.find(resource, name):
            return found
        others = []
        if resource is not SECRETS:
            with suppress(Forbidden):
                others = list(await self.read(resource, dict))
        known = f"; it has: {listing(others)}" if others else ""
        raise Absent(f"there is no {resource.kind} {name} {self.looked_in(resource)}{known}")

    async def load(self, resource: Resource, name: str, parse: Callable[[Json], T]) -> T:
        return parse_or_fail(resource, await self.get(resource, name), parse)

    async def read_all(
        self, resource: Resource, parse: Callable[[Json], T], *, namespaced: bool = True
    ) -> dict[str, T | Unreadable]:
        found = await self.client.list(resource, self.namespace_of(resource) if namespaced else None)
        return {obj["metadata"]["name"]: parse_or_explain(obj, parse) for obj in found}

    async def read(self, resource: Resource, parse: Callable[[Json], T], *, namespaced: bool = True) -> dict[str, T]:
        """Those that can be read, with a warning for each of the others."""
        found = await self.read_all(resource, parse, namespaced=namespaced)
        self.warn_of_unreadable(resource, found.values())
        return {name: each for name, each in found.items() if not isinstance(each, Unreadable)}

    def warn_of_unreadable(self, resource: Resource, found: Iterable[object]) -> None:
        for each in found:
            if isinstance(each, Unreadable):
                self.warn(cannot_read(resource, each))

    async def queue_warning(self, namespace: str) -> str | None:
        """The daemon's namespace is the one with its LocalQueue, which tells a wrong namespace from an idle one."""
        name = self.settings.kueue_local_queue_name
        with suppress(Forbidden):
            if not await self.client.find(LOCAL_QUEUES, name, namespace):
                return f"namespace {namespace} has no LocalQueue {name}, so Fournos runs no jobs from it"
        return None

    def in_namespace(self, jobs: str) -> "Hub":
        return replace(self, namespaces=replace(self.namespaces, jobs=jobs))

    async def installation(self) -> Installation:
        """The one that the jobs' namespace belongs to, or else the hub's only one."""
        namespace, found = self.namespaces.jobs, []
        with suppress(Forbidden, NotFound):
            found = list(filter(None, (await self.read(CLUSTER_QUEUES, Installation.of, namespaced=False)).values()))
        if own := next((each for each in found if each.serves(namespace)), None):
            return own
        # A namespace with a LocalQueue of its own may belong to another installation.
        if len(found) == 1 and not await self._has_local_queue(namespace):
            return found[0]
        return Installation((default_team(namespace),), self.namespaces.clusters, self.namespaces.secrets)

    async def outside_teams(self) -> "Hub":
        """Clusters and kubeconfigs are looked for beside the jobs by default, but are never in a team's namespace."""
        own = self.namespaces
        if own.jobs not in (own.clusters, own.secrets):
            return self
        found = await self.installation()
        of_teams = {team.namespace for team in found.teams if not team.is_default}
        clusters = found.clusters_namespace if own.clusters in of_teams else own.clusters
        secrets = found.secrets_namespace if own.secrets in of_teams else own.secrets
        self.heartbeat.namespace = clusters
        return replace(self, namespaces=Namespaces(own.jobs, clusters, secrets))

    async def teams(self) -> tuple[Team, ...]:
        """The default team, then the chart's."""
        return (await self.installation()).teams

    async def team(self) -> Team:
        """Whose the jobs' namespace is."""
        return (await self.installation()).team_of(self.namespaces.jobs)

    async def team_queues(self) -> set[str]:
        """The names of the teams' ClusterQueues."""
        if (found := await self.installation()).cohort:
            return {team.qualify(found.cohort) for team in found.teams}
        return {(await self.load(LOCAL_QUEUES, self.settings.kueue_local_queue_name, LocalQueue.of)).cluster_queue}

    async def gpu_usage(self, own_workloads: Iterable[Workload]) -> GpuUsage:
        """Of the whole fleet. Other teams' Workloads are not for everyone to read, but their queues are."""
        usage, found = GpuUsage(self.settings.gpu_resource_prefix, own_workloads), await self.installation()
        usage.team = found.team_of(self.namespaces.jobs)
        if found.cohort:
            for queue in (await self.read(CLUSTER_QUEUES, TeamQueue.of, namespaced=False)).values():
                found.count(queue, usage, [self.namespaces.jobs])
        return usage

    async def _has_local_queue(self, namespace: str) -> bool:
        with suppress(Forbidden):
            return bool(await self.client.find(LOCAL_QUEUES, self.settings.kueue_local_queue_name, namespace))
        return False

    async def fleet(self) -> Fleet:
        """As the daemon sees it."""
        name, clusters, cohorts = self.settings.kueue_local_queue_name, {}, {}
        with suppress(Forbidden):  # Without teams, a viewer may not.
            cohorts = await self.read(COHORTS, Queue.of, namespaced=False)
        # The flavors name the clusters too.
        with suppress(Forbidden):
            clusters = await self.read(CLUSTERS, Cluster.of)
        return build_fleet(
            queue_name=name,
            local_queue=(await self.read(LOCAL_QUEUES, LocalQueue.of)).get(name),
            queues=await self.read(CLUSTER_QUEUES, Queue.of, namespaced=False),
            flavors=await self.read(FLAVORS, Flavor.of, namespaced=False),
            clusters=clusters,
            priorities=await self.read(PRIORITY_CLASSES, lambda obj: obj["value"], namespaced=False),
            gpu_prefix=self.settings.gpu_resource_prefix,
            cohorts=cohorts,
            team=await self.team(),
        )

    async def secret_name(self, cluster: str) -> str:
        found = None
        with suppress(Forbidden):
            found = await self.find(CLUSTERS, cluster)
        return dig(found, "spec", "kubeconfigSecret") or self.settings.kubeconfig_secret(cluster)

    async def credentials(self, cluster: str) -> Credentials:
        name = await self.secret_name(cluster)
        try:
            secret = Secret.of(await self.get(SECRETS, name))
        except Forbidden:
            raise CommandError(
                f"reaching cluster {cluster} takes its Secret {name}, which you may not read {self.looked_in(SECRETS)}"
            ) from None
        if secret.kubeconfig is None:
            raise KubeconfigError(f"Secret {name} has no key '{KUBECONFIG_KEY}'")
        try:
            return kubeconfig.from_secret(secret.kubeconfig, self.allowed_plugins, attended=True)
        except KubeconfigError as error:
            raise KubeconfigError(f"Secret {name}: {error}") from None


def parse_or_explain(obj: Json, parse: Callable[[Json], T]) -> T | Unreadable:
    try:
        return parse(obj)
    except Exception as error:  # As in the daemon's informers: one bad object never stops the others.
        return Unreadable.of(obj, error)


def parse_or_fail(resource: Resource, obj: Json, parse: Callable[[Json], T]) -> T:
    if isinstance(parsed := parse_or_explain(obj, parse), Unreadable):
        raise CommandError(cannot_read(resource, parsed))
    return parsed


def cannot_read(resource: Resource, obj: Unreadable) -> str:
    return f"{resource.kind} {obj.meta.name} cannot be read, and Fournos leaves it alone: {obj.reason}"


async def probe_failure(credentials: Credentials) -> str | None:
    """Why the daemon's own probe fails from this machine, if it does."""
    result = await probe(credentials, TARGET_TIMEOUT)
    return result.message if result and result.cause else None


def target_client(credentials: Credentials) -> Client:
    """A target may well be dead, and a person is waiting."""
    return Client(credentials, timeout=TARGET_TIMEOUT, attempts=1)


@asynccontextmanager
async def connect(
    options: HubOptions, warn: Callable[[str], None], *, about_clusters: bool = False
) -> AsyncIterator[Hub]:
    """`warn` is told what does not stop the work, such as an object that cannot be read."""
    credentials = _credentials(options)
    namespaces = Namespaces.choose(options, credentials.namespace, about_clusters=about_clusters)
    settings = Settings.from_environment()
    async with Client(credentials, attempts=2) as client:
        try:
            heartbeat, plugins = Heartbeat(client, namespaces.clusters, warn), settings.hearth.allow_exec_plugins
            hub = Hub(client, namespaces, options, settings.fournos, plugins, warn, heartbeat)
            # Where `cluster add` stores credentials is for the flags alone to say.
            yield hub if about_clusters else await hub.outside_teams()
        except Unauthorized:
            raise CommandError(f"{credentials.server} refused your credentials; log in again") from None
        except NotFound:
            if problem := await preflight.crd_problem(client):
                raise CommandError(f"{credentials.server} may not be the hub (see --context): {problem}") from None
            raise


def _credentials(options: HubOptions) -> Credentials:
    if options.kubeconfig:
        return kubeconfig.from_file(options.kubeconfig, options.context, attended=True)
    # Unlike the daemon, and like kubectl, a kubeconfig wins over the pod's ServiceAccount.
    has_file = any(path.exists() for path in kubeconfig.default_paths())
    return kubeconfig.from_environment(options.context, in_cluster=not (has_file or options.context), attended=True)
