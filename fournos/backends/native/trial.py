"""Asks a cluster whether it would take a job's pods, without creating anything."""

from contextlib import suppress

from fournos.api.uploads import UPLOAD_NAME
from fournos.backends import needs
from fournos.backends.base import TargetUnavailable
from fournos.backends.native import pods
from fournos.backends.native.gang import Gang
from fournos.backends.native.refusals import classify_errors
from fournos.core.pods.references import references
from hearth.kube.client import Client
from hearth.kube.errors import Refused
from hearth.kube.resources import PODS


async def try_out(target: Client, gang: Gang, hub_objects: needs.HubObjects) -> str | None:
    """Why it would not. What may pass with time, such as a full ResourceQuota, is no reason."""
    cluster, wanted = gang.request.cluster, references(*gang.templates.values())
    # An upload is stored only once its job has passed this check.
    wanted = {each: is_needed for each, is_needed in wanted.items() if not UPLOAD_NAME.fullmatch(each.name)}
    try:
        for node in gang.nodes[:2]:
            with suppress(TargetUnavailable), classify_errors(cluster, f"the {gang.role(node)}", users_own=True):
                await target.create(PODS, pods.pod(gang, node), dry_run=True, strict=True)
    except Refused as error:
        return str(error)
    on_hub = await hub_objects.read(gang.request.job.namespace, wanted)
    missing = set(await needs.find_missing(target, gang.namespace, wanted, on_hub)) - on_hub.forbidden
    return needs.describe_missing(cluster, gang.namespace, missing, on_hub) if missing else None
