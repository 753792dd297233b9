"""A team's volume claims. The daemon lists them, since it can reach every cluster."""

from fournos.api.volumes import VolumeClaims
from fournos.apiserver.api import served_claims
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError
from hearth.kube.errors import Forbidden, NotFound, ServerError


async def read(hub: Hub) -> VolumeClaims:
    teams, namespace = await hub.teams(), hub.namespaces.jobs
    if all(team.namespace != namespace for team in teams):
        raise CommandError(f"Fournos runs no jobs from namespace {namespace}; see -n and FOURNOS_WORKLOAD_NAMESPACE")
    try:
        found = await hub.client.request("GET", served_claims(teams[0].namespace).path(namespace), retry=False)
    except Forbidden:
        raise CommandError(f"your role does not allow listing the volume claims of namespace {namespace}") from None
    except NotFound:
        raise CommandError("the daemon's API is not served here (the chart's logs.enabled)") from None
    except ServerError as error:
        raise ServerError(f"the hub cannot list claims now, perhaps because the daemon is down ({error})") from None
    claims = VolumeClaims.parse(found)
    for cluster, problem in (claims.problems or {}).items():
        hub.warn(f"claims on cluster {cluster} may be missing: {problem}")
    return claims
