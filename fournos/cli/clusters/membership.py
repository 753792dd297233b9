"""`fournos cluster add` and `fournos cluster remove`."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from fournos.cli import rights
from fournos.cli.terminal import say, warn
from fournos.sdk.connection import Hub, cannot_read, probe_failure, target_client
from fournos.sdk.failure import CommandError, Exit
from fournos.views.clusters import health_message
from hearth.api import (
    CLUSTERS,
    GPU_DISCOVERED,
    KUBECONFIG_KEY,
    KUBECONFIG_LABEL,
    OFFBOARDING,
    Cluster,
    Health,
    KubeconfigStatus,
)
from hearth.caches import Secret
from hearth.documents.scalars import Dumper
from hearth.kube import kubeconfig
from hearth.kube.errors import AlreadyExists, KubeconfigError, NotFound, Unauthorized
from hearth.kube.identity import cluster_id
from hearth.kube.informer import NameInformer
from hearth.kube.resources import SECRETS
from hearth.kueue import FLAVORS
from hearth.objects import dig


def pick_context(name: str, file: Path | None, context: str | None, own: Sequence[Path]) -> kubeconfig.Context:
    """The context that was asked for, else the one named as the cluster is, else the current one of `file`."""
    if file and not file.exists():
        raise CommandError(f"there is no file {file}")
    paths = [file] if file else own
    if context:
        return kubeconfig.read_context(paths, context)
    try:
        return kubeconfig.read_context(paths, name)
    except KubeconfigError as error:
        if f"no context '{name}'" not in str(error):
            raise
        # The current context of one's own kubeconfig is the hub, which is rarely meant.
        if file is None:
            raise CommandError(f"{error}; choose with --from-context, or name a file with --from") from None
    return kubeconfig.read_context(paths)


async def add(hub: Hub, name: str, file: Path | None, context: str | None, *, replace: bool, dry_run: bool) -> None:
    if hub.settings.cluster_of_secret(hub.settings.kubeconfig_secret(name)) != name:
        raise CommandError(
            f"{name!r} cannot name a cluster: use up to 63 lower-case letters, digits, '-' and '.'", Exit.USAGE
        )
    own = [hub.options.kubeconfig] if hub.options.kubeconfig else kubeconfig.default_paths()
    chosen = pick_context(name, file, context, own)
    content = yaml.dump(kubeconfig.self_contained(chosen), Dumper=Dumper).encode()
    # Checked as the daemon will check it.
    credentials = kubeconfig.from_secret(content, hub.allowed_plugins, attended=True)
    if problem := await probe_failure(credentials):
        raise CommandError(f"context {chosen.name} ({credentials.server}): {problem}")
    try:
        async with target_client(credentials) as client:
            required = [right for right in rights.on_target(hub.settings.target_namespace) if not right.without_it]
            if missing := await rights.missing(client, required):
                raise CommandError(
                    f"context {chosen.name}: {rights.may_not('its credentials', missing)}; {rights.TARGET_FIX}"
                )
            await _refuse_second_name(hub, name, await cluster_id(client))
    except Unauthorized:
        raise CommandError(f"context {chosen.name}: {credentials.server} refused the credentials") from None
    say(f"context {chosen.name} reaches {credentials.server}, with the rights that Fournos needs")
    if credentials.insecure:
        warn("the kubeconfig does not verify the cluster's certificate (insecure-skip-tls-verify)")
    if not dry_run:
        await _store(hub, await hub.secret_name(name), content, replace)


async def _refuse_second_name(hub: Hub, name: str, identity: str | None) -> None:
    if identity is None:
        warn(f"these credentials cannot tell whether the cluster is in the fleet already; {rights.TARGET_FIX}")
        return
    known = await hub.read(CLUSTERS, lambda obj: dig(obj, "status", "clusterID"))
    if known.get(name) != identity and (others := [other for other in known if known[other] == identity]):
        raise CommandError(
            f"this cluster is already in the fleet as {others[0]}; a second name would count its GPUs twice"
        )


async def _store(hub: Hub, name: str, content: bytes, replace: bool) -> None:
    metadata = {"name": name, "namespace": hub.namespaces.secrets, "labels": {KUBECONFIG_LABEL: "true"}}
    secret = {"metadata": metadata, "data": {KUBECONFIG_KEY: base64.b64encode(content).decode()}}
    try:
        await hub.client.create(SECRETS, secret)
    except NotFound as error:
        raise CommandError(f"{error}; set --secrets-namespace or FOURNOS_SECRETS_NAMESPACE") from None
    except AlreadyExists:
        if not replace:
            raise CommandError(f"Secret {name} already exists; use --replace to give it these credentials") from None
        await hub.client.patch(SECRETS, name, hub.namespaces.secrets, secret)
    say(f"Secret {name} stored in namespace {hub.namespaces.secrets}")


async def wait_until_in_service(hub: Hub, name: str, timeout: str | None) -> None:
    clusters = NameInformer(hub.client, CLUSTERS, Cluster.of, hub.namespaces.clusters)

    def is_settled() -> bool:
        if (cluster := clusters.get(name)) is None:
            return name in clusters.unreadable
        counted = cluster.status.condition(GPU_DISCOVERED).status != "Unknown"
        return cluster.spec.cordoned or (cluster.status.health is Health.HEALTHY and counted)

    async with hub.watch(clusters) as watch:
        try:
            await watch.until(is_settled, timeout)
        except CommandError as error:
            unseen = (
                f"no FournosCluster appeared {hub.looked_in(CLUSTERS)}; "
                f"the daemon must be running, and read Secrets {hub.looked_in(SECRETS)}"
            )
            why = health_message(clusters[name]) if name in clusters else unseen
            raise CommandError(f"cluster {name} is not healthy after {timeout}: {why}", error.code) from None
    if name in clusters.unreadable:
        raise CommandError(cannot_read(CLUSTERS, clusters.unreadable[name]))
    status = clusters[name].status
    say(f"cluster {name} is {status.health}; GPUs: {status.gpu_summary or 'none'}")


async def remove(hub: Hub, name: str, timeout: str | None) -> None:
    """The daemon needs the Secret to see running jobs end, and a labelled one would bring the cluster back."""
    secret_name = await hub.secret_name(name)
    found, stored = await hub.find(CLUSTERS, name), await hub.find(SECRETS, secret_name)
    secret = Secret.of(stored) if stored else None
    # Only a removal that was interrupted leaves nothing but an unlabelled Secret. Anything else is a wrong namespace.
    if not found and (not secret or secret.enrols or await hub.client.find(FLAVORS, name)):
        found = await hub.get(CLUSTERS, name)
    if found and not secret and dig(found, "status", "kubeconfigStatus") != KubeconfigStatus.MISSING:
        raise CommandError(f"the daemon reads a Secret {secret_name}, but there is none {hub.looked_in(SECRETS)}")
    clusters = await hub.read(CLUSTERS, lambda obj: dig(obj, "spec", "kubeconfigSecret"))
    if any(uses == secret_name for other, uses in clusters.items() if other != name):
        say(f"Secret {secret_name} stays, because another cluster uses it")
        secret = None
    if secret:
        with suppress(NotFound):
            unlabel = {"metadata": {"labels": {KUBECONFIG_LABEL: None}}}
            await hub.client.patch(SECRETS, secret_name, hub.namespaces.secrets, unlabel)
    await _drain(hub, name, timeout)
    if secret:
        await hub.client.delete(SECRETS, secret_name, hub.namespaces.secrets, uid=secret.meta.uid)
    say(f"cluster {name} removed")


async def _drain(hub: Hub, name: str, timeout: str | None) -> None:
    clusters = NameInformer(hub.client, CLUSTERS, Cluster.of, hub.namespaces.clusters)

    def tell(key: str, old: Cluster | None, new: Cluster | None) -> None:
        before, after = (each.status.condition(OFFBOARDING).message if each else "" for each in (old, new))
        if key == name and after and after != before:
            say(after, stderr=True)

    clusters.on_change(tell)
    async with hub.watch(clusters) as watch:
        await hub.client.delete(CLUSTERS, name, hub.namespaces.clusters)
        again = f"cluster {name} is still draining; run this command again to finish and to delete its Secret"
        await watch.until(lambda: not clusters.exists(name), timeout, again)
