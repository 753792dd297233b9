"""Where the objects that a job's templates name come from: copied from the hub, or already on the cluster."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from fournos.api.uploads import part_name
from fournos.core.pods.references import CLAIM, CONFIG_MAP, SECRET, Reference, why_it_stays
from hearth.api import Cluster
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, Refused
from hearth.kube.resources import CONFIG_MAPS, SECRETS, VOLUME_CLAIMS
from hearth.objects import Json, dig, listing
from hearth.settings import SharedSettings

RESOURCES = {SECRET: SECRETS, CONFIG_MAP: CONFIG_MAPS, CLAIM: VOLUME_CLAIMS}


@dataclass(frozen=True, slots=True)
class OnHub:
    propagated: dict[Reference, Json] = field(default_factory=dict, repr=False)
    # Each with the reason.
    not_propagated: dict[Reference, str] = field(default_factory=dict)
    # The reader may not see these, so they may travel all the same for one who does.
    forbidden: set[Reference] = field(default_factory=set)


class HubObjects:
    def __init__(self, hub: Client, settings: SharedSettings, clusters: Mapping[str, Cluster]) -> None:
        self._hub = hub
        self._settings = settings
        self._clusters = clusters

    async def read(self, namespace: str, wanted: Iterable[Reference]) -> OnHub:
        found = OnHub()
        for reference in (each for each in wanted if each.kind != CLAIM):
            try:
                obj = await self._hub.find(RESOURCES[reference.kind], reference.name, namespace)
            except Forbidden:
                found.forbidden.add(reference)
                found.not_propagated[reference] = "cannot be read, for lack of the right"
                continue
            if obj and (reason := why_it_stays(reference.kind, obj, self._names_kubeconfig(reference.name))):
                found.not_propagated[reference] = reason
            elif obj:
                found.propagated[reference] = obj
        return found

    async def workdir_part(self, namespace: str, workdir: str, index: int) -> Json:
        """Its ConfigMap's `binaryData`."""
        if content := dig(await self._hub.find(CONFIG_MAPS, part_name(workdir, index), namespace), "binaryData"):
            return dict(content)
        raise Refused(f"The workdir {workdir} is not on the hub; submit the job again with --workdir")

    def _names_kubeconfig(self, name: str) -> bool:
        # A pattern that is only the placeholder would match every name.
        by_pattern = self._settings.kubeconfig_secret("") and self._settings.cluster_of_secret(name)
        return bool(by_pattern) or any(name == each.spec.kubeconfig_secret for each in self._clusters.values())


async def find_missing(
    target: Client, namespace: str, wanted: Mapping[Reference, bool], on_hub: OnHub
) -> list[Reference]:
    """What the pods need, and would not find on the cluster. What we may not look for counts as there."""
    missing = []
    for reference in (each for each, is_needed in wanted.items() if is_needed and each not in on_hub.propagated):
        with suppress(Forbidden):
            obj = await target.find(RESOURCES[reference.kind], reference.name, namespace)
            if obj is None or (reference.kind == CLAIM and dig(obj, "metadata", "deletionTimestamp")):
                missing.append(reference)
    return missing


def describe_missing(cluster: str, namespace: str, missing: Iterable[Reference], on_hub: OnHub) -> str:
    named = (
        f"{each} (the hub's {on_hub.not_propagated[each]})" if each in on_hub.not_propagated else str(each)
        for each in missing
    )
    return f"Namespace {namespace} on cluster {cluster} lacks {listing(named, 4)}"
