"""Lists a team's volume claims on all clusters, for its members, who cannot reach them."""

import asyncio
from collections.abc import Mapping

from fournos.api.volumes import VolumeClaim, VolumeClaims
from fournos.logs.log_clients import LogClients
from hearth.api import Cluster
from hearth.kube.errors import Forbidden, KubeError, NotFound
from hearth.kube.resources import VOLUME_CLAIMS
from hearth.settings import SharedSettings

# For each cluster. A person is waiting.
TIMEOUT_SECONDS = 3
MOST_CLAIMS = 500


class ClaimLister:
    def __init__(self, clusters: Mapping[str, Cluster], log_clients: LogClients, settings: SharedSettings) -> None:
        self._clusters, self._log_clients, self._settings = clusters, log_clients, settings

    async def of_team(self, namespace: str) -> VolumeClaims:
        """`namespace` is the team's on the hub. Nothing else that a request says chooses what is read."""
        if not (team := self._settings.team_of(namespace)):
            raise NotFound(f"Fournos runs no jobs from namespace {namespace}")
        names, on_targets = sorted(self._clusters), self._settings.target_namespace_of(team)
        answers = await asyncio.gather(*(self._on(name, on_targets) for name in names))
        claims = sorted((each for found, _ in answers for each in found), key=lambda each: each.name)
        problems = {name: problem for name, (_, problem) in zip(names, answers, strict=True) if problem}
        return VolumeClaims(tuple(claims), problems or None)

    async def _on(self, cluster: str, namespace: str) -> tuple[list[VolumeClaim], str | None]:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                target = self._log_clients.target(cluster)
                page = await target.request("GET", VOLUME_CLAIMS.path(namespace), query={"limit": MOST_CLAIMS})
        except Forbidden:
            return [], f"it does not let Fournos list the claims in namespace {namespace}"
        except (KubeError, TimeoutError) as error:
            return [], str(error) or "it did not answer in time"
        cut = f"only its first {MOST_CLAIMS} claims are shown" if page["metadata"].get("continue") else None
        return [VolumeClaim.of(each, cluster) for each in page["items"]], cut
