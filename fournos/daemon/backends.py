"""Puts the backends together."""

from collections.abc import Callable

from fournos.api import BackendName
from fournos.backends.base import Backend, Listener
from fournos.backends.native.backend import NativeBackend
from fournos.backends.native.target import Scope
from fournos.backends.native.targets import Targets
from fournos.backends.needs import HubObjects
from fournos.backends.tekton import manifests
from fournos.backends.tekton.backend import TektonBackend
from fournos.backends.tekton.resolver import Resolver
from fournos.backends.tekton.runs import Runs
from fournos.backends.tekton.secrets import SecretCopies
from fournos.config.environment import Settings, StartupError
from hearth.caches import FleetCaches
from hearth.documents import DocumentError
from hearth.health.probe import probe
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import Unreachable
from hearth.objects import Json
from hearth.targets.credential_store import CredentialStore
from hearth.targets.node_cache import NodeCache
from hearth.targets.registry import TargetRegistry


def read_resolve_template(settings: Settings) -> Json:
    try:
        return manifests.resolve_template(settings.tekton)
    except (DocumentError, OSError) as error:
        raise StartupError(f"FOURNOS_RESOLVE_JOB_TEMPLATE cannot be used: {error}") from None


def make_backends(
    settings: Settings,
    hub_id: str,
    fleet: FleetCaches,
    store: CredentialStore,
    targets: TargetRegistry,
    node_cache: NodeCache,
    connect: Callable[[Credentials], Client],
    resolve_template: Json,
    listener: Listener,
) -> dict[BackendName, Backend]:
    own, hub = settings.fournos, fleet.clusters.client

    async def reach(cluster: str) -> None:
        """A pipeline creates nothing on its cluster, so a probe shows that it has not just died."""
        if cluster in fleet.clusters:
            result = await probe(targets.credentials(cluster), settings.hearth.probe_timeout_sec)
            if result and result.cause:
                raise Unreachable(result.message)

    teams = own.all_teams
    scopes = [Scope(own.target_namespace_of(team), hub_id, team.namespace, not team.is_default) for team in teams]
    runs = {team.namespace: Runs(hub, team.namespace, listener, expected=team.allow.pipelines) for team in teams}
    copies = SecretCopies(hub, store, own.secrets_namespace, settings.tekton)
    resolver = Resolver(copies, resolve_template, settings.tekton)
    return {
        BackendName.NATIVE: NativeBackend(
            Targets(targets, connect, scopes, node_cache, listener),
            HubObjects(hub, own, fleet.clusters),
            own.target_cluster_domain,
            own.guard_image,
        ),
        BackendName.TEKTON: TektonBackend(runs, copies, resolver, reach, settings.tekton),
    }
