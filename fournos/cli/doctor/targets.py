"""Checks of each target: what the daemon found, whether it answers from here, and what its credentials may do."""

from collections.abc import Iterator

from fournos.cli import rights
from fournos.cli.doctor import teams
from fournos.cli.doctor.finding import Finding, Level
from fournos.core.pods import patches
from fournos.sdk.connection import Hub, probe_failure, target_client
from fournos.sdk.failure import CommandError
from fournos.views.clusters import health_message
from hearth.api import GPU_DISCOVERED, HEALTHY, KUBECONFIG_VALID, QUOTA_SYNCED, Cluster, Health, KubeconfigStatus
from hearth.health.liveness import QuarantineReason
from hearth.kube.errors import KubeconfigError, KubeError
from hearth.objects import listing

_UNUSABLE = (KubeconfigStatus.MISSING, KubeconfigStatus.INVALID)


async def check(hub: Hub, cluster: Cluster) -> list[Finding]:
    found = [*reported(cluster), *pod_patch(cluster)]
    if cluster.status.kubeconfig_status in _UNUSABLE:
        return found
    try:
        return found + await _try_from_here(hub, cluster)
    except (CommandError, KubeError) as error:
        if isinstance(error, KubeconfigError) and cluster.status.liveness is Health.UNKNOWN:
            # The daemon has not judged it yet. Another operator may have, which accepts more.
            fix = f"fournos cluster add {cluster.meta.name} --from KUBECONFIG --replace"
            return [Finding(Level.PROBLEM, str(error), fix)]
        fix = "run this as someone who may read its Secret, on a machine that reaches it"
        return [*found, Finding(Level.SKIPPED, f"its rights are not checked: {error}", fix)]


def reported(cluster: Cluster) -> Iterator[Finding]:
    name, status = cluster.meta.name, cluster.status
    said = f"{status.health}: {health_message(cluster)}"
    if status.kubeconfig_status in _UNUSABLE:
        fix = f"fournos cluster add {name} --from KUBECONFIG --replace"
        yield Finding(Level.PROBLEM, f"{status.health}: {status.condition(KUBECONFIG_VALID).message}", fix)
    elif cluster.meta.deleting:
        yield Finding(Level.WARNING, said, f"let its jobs end or stop them, then: fournos cluster remove {name}")
    elif status.condition(HEALTHY).reason == QuarantineReason.DUPLICATE:
        yield Finding(Level.PROBLEM, said, f"fournos cluster remove {name}")
    elif status.liveness is Health.UNKNOWN:
        yield Finding(Level.WARNING, "it has not been probed", "see that the daemon runs, and reads this namespace")
    elif status.liveness in (Health.SUSPECT, Health.QUARANTINED):
        message = f"{status.health}: {status.condition(KUBECONFIG_VALID).message}"
        yield Finding(Level.PROBLEM, message, "repair its API server or the hub's way to it; its quota then comes back")
    elif cluster.spec.cordoned:
        yield Finding(Level.WARNING, "it is cordoned", f"fournos cluster uncordon {name}")
    elif status.cannot_launch:
        yield Finding(Level.WARNING, said, "remove that obstacle; it then takes work again by itself")
    elif status.health is not Health.HEALTHY:
        yield Finding(Level.WARNING, said, "wait: it comes back after several good probes in a row")
    else:
        yield Finding(Level.OK, f"Healthy; GPUs: {status.gpu_summary or 'none'}")
    if (discovery := status.condition(GPU_DISCOVERED)).status == "False":
        yield Finding(
            Level.PROBLEM, discovery.message, f"let its credentials list and watch nodes: {rights.TARGET_FIX}"
        )
    elif discovery.message:
        fix = "label those nodes and offer their GPUs as nvidia.com/gpu or amd.com/gpu, if jobs are to use them"
        yield Finding(Level.WARNING, discovery.message, fix)
    if status.cannot_fence:
        why, _, fix = status.cannot_fence.partition("; ")
        yield Finding(Level.WARNING, f"it takes no fenced job: {why}", fix)
    if (quota := status.condition(QUOTA_SYNCED)).status == "False":
        fix = "correct the ClusterQueue, or set the cluster's spec.manageQuota to false and write its quota yourself"
        yield Finding(Level.PROBLEM, f"its quota is refused: {quota.message}", fix)


def pod_patch(cluster: Cluster) -> Iterator[Finding]:
    patch, edit = (
        cluster.spec.pod_patch or {},
        f"kubectl edit fournoscluster {cluster.meta.name} -n {cluster.meta.namespace}",
    )
    if problem := patches.malformed("spec.podPatch", patch):
        yield Finding(Level.PROBLEM, f"no job can launch there: {problem}", edit)
    elif ignored := patches.gpu_resources(patch):
        yield Finding(Level.WARNING, f"spec.podPatch cannot change GPUs, so {listing(ignored)} is left out", edit)


async def _try_from_here(hub: Hub, cluster: Cluster) -> list[Finding]:
    credentials, found = await hub.credentials(cluster.meta.name), []
    is_down = cluster.status.liveness in (Health.SUSPECT, Health.QUARANTINED)
    if failure := await probe_failure(credentials):
        if not is_down:
            raise CommandError(failure)
        message = f"it fails the probe from this machine too: {failure}"
        return [Finding(Level.WARNING, message, f"see to the API server at {credentials.server}")]
    if is_down:
        fix = "unless it has only just come back, repair the network between the daemon and it"
        found.append(Finding(Level.WARNING, "it passes the probe from this machine", fix))
    async with target_client(credentials) as client:
        missing = await rights.missing(client, rights.on_target(hub.settings.target_namespace))
        for check_teams in (teams.on_target, teams.network_policies):
            found += await check_teams(client, await hub.teams(), hub.settings.target_namespace)
    if required := [right for right in missing if not right.without_it]:
        return [*found, Finding(Level.PROBLEM, rights.may_not("its credentials", required), rights.TARGET_FIX)]
    losses = [f"{rights.may_not('its credentials', [right])}, so {right.without_it}" for right in missing]
    return found + [
        Finding(Level.WARNING, loss, "apply the current deploy/target-access.yaml there") for loss in losses
    ]
