"""Keeping jobs off a cluster: `cordon`, `uncordon`, `lock` and `unlock`."""

import getpass

from fournos.cli.terminal import say
from fournos.sdk.conflicts import retry_on_conflict
from fournos.sdk.connection import Hub, cannot_read
from fournos.sdk.failure import CommandError, Exit
from hearth.api import CLUSTERS, Cluster
from hearth.kube.informer import NameInformer
from hearth.objects import timestamp


async def cordon(hub: Hub, name: str, cordoned: bool) -> None:
    await hub.get(CLUSTERS, name)
    await hub.client.patch(CLUSTERS, name, hub.namespaces.clusters, {"spec": {"cordoned": cordoned, "drain": None}})
    effect = "cordoned: it takes no new jobs, and its running jobs go on" if cordoned else "uncordoned"
    say(f"cluster {name} {effect}")


async def lock(
    hub: Hub, name: str, owner: str | None, ttl: str | None, *, force: bool, wait: bool, timeout: str | None
) -> None:
    owner = owner or _login()
    await _set_owner(hub, name, owner, ttl, allowed=None if force else owner)
    if not wait:
        say(f"cluster {name} will be locked by {owner} once it is free")
        return
    clusters = NameInformer(hub.client, CLUSTERS, Cluster.of, hub.namespaces.clusters)

    def is_held() -> bool:
        if name in clusters.unreadable:
            raise CommandError(cannot_read(CLUSTERS, clusters.unreadable[name]))
        if name not in clusters or clusters[name].spec.owner != owner:
            raise CommandError(f"the request of {owner} for cluster {name} was withdrawn")
        return clusters[name].status.locked and clusters[name].status.lock_owner == owner

    async with hub.watch(clusters) as watch:
        await watch.until(is_held, timeout, f"cluster {name} is not free yet; the request stands until you unlock it")
    expiry = clusters[name].status.lock_expires_at
    say(f"cluster {name} locked by {owner}" + (f" until {timestamp(expiry)}" if expiry else ""))


async def unlock(hub: Hub, name: str, owner: str | None, *, force: bool) -> None:
    before = await _set_owner(hub, name, None, None, allowed=None if force else owner or _login())
    say(f"cluster {name} unlocked" if before else f"cluster {name} has no lock")


@retry_on_conflict
async def _set_owner(hub: Hub, name: str, owner: str | None, ttl: str | None, *, allowed: str | None) -> str:
    """Returns the owner before, who must be nobody or `allowed`. Of two people who race, one is refused."""
    cluster = await hub.load(CLUSTERS, name, Cluster.of)
    if allowed and cluster.spec.owner not in ("", allowed):
        raise CommandError(f"the lock on cluster {name} belongs to {cluster.spec.owner}; ask them, or use --force")
    patch = {"metadata": {"resourceVersion": cluster.meta.version}, "spec": {"owner": owner, "ttl": ttl}}
    await hub.client.patch(CLUSTERS, name, hub.namespaces.clusters, patch)
    return cluster.spec.owner


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise CommandError("you have no login name; say who you are with --owner", Exit.USAGE) from None
