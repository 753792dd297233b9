"""The workdirs on a target. All of a team's jobs share one copy of each, which belongs to no attempt."""

from collections.abc import Callable
from contextlib import suppress

from fournos.api import Workdir
from fournos.api.uploads import UPLOAD_LABEL
from fournos.backends.native.refusals import classify_errors
from fournos.backends.native.target import Target
from fournos.backends.native.workdir import copy_names
from fournos.backends.needs import HubObjects
from hearth.kube.errors import AlreadyExists
from hearth.kube.resources import CONFIG_MAPS

# Not the label that attempts' objects have, whose watch would then carry every part.
_HUB_LABEL = "fournos.dev/workdir-hub"


async def provide(target: Target, workdir: Workdir, hub_objects: HubObjects) -> None:
    """A second try goes on with the parts that are missing."""
    scope, what = target.scope, "the copy of the job's workdir"
    labels = {_HUB_LABEL: scope.hub, UPLOAD_LABEL: workdir.name}
    async with target.workdirs_lock:
        with classify_errors(target.name, what):
            found = await target.client.list_metadata(CONFIG_MAPS, scope.namespace, labels=_of(target, workdir.name))
        stored = {each["name"] for each in found}
        for index, name in enumerate(copy_names(workdir, scope.hub)):
            if name not in stored:
                content = await hub_objects.workdir_part(scope.workload_namespace, workdir.name, index)
                body = {"metadata": {"name": name, "namespace": scope.namespace, "labels": labels}, "immutable": True}
                with classify_errors(target.name, what), suppress(AlreadyExists):
                    await target.client.create(CONFIG_MAPS, body | {"binaryData": content})


async def remove(target: Target, is_needed: Callable[[str], bool]) -> None:
    scope = target.scope
    async with target.workdirs_lock:
        found = await target.client.list_metadata(CONFIG_MAPS, scope.namespace, labels=f"{_HUB_LABEL}={scope.hub}")
        for name in {each["labels"][UPLOAD_LABEL] for each in found}:
            if not is_needed(name):
                await target.client.delete_all(CONFIG_MAPS, scope.namespace, labels=_of(target, name))


def _of(target: Target, workdir: str) -> str:
    return f"{_HUB_LABEL}={target.scope.hub},{UPLOAD_LABEL}={workdir}"
