"""A labelled kubeconfig Secret becomes a FournosCluster, and brings it back for as long as it remains."""

from hearth.api import FINALIZER
from hearth.caches import FleetCaches
from hearth.kube.events import Recorder
from hearth.kube.resources import SECRETS
from hearth.kueue import MANAGED_BY_LABEL, MANAGER
from hearth.objects import Event
from hearth.settings import SharedSettings


class SecretReconciler:
    def __init__(self, caches: FleetCaches, settings: SharedSettings, recorder: Recorder) -> None:
        self._caches = caches
        self._settings = settings
        self._recorder = recorder

    async def reconcile(self, name: str) -> None:
        secret, clusters = self._caches.secrets.get(name), self._caches.clusters
        if not secret or not secret.enrols or any(c.spec.kubeconfig_secret == name for c in clusters.values()):
            return
        cluster = self._settings.cluster_of_secret(name)
        if cluster is None:
            message = (
                f"Secret {name} onboards no cluster: its name must follow {self._settings.kubeconfig_secret_pattern}, "
                "with a cluster name of at most 63 characters; create it again under such a name"
            )
            self._recorder.emit(SECRETS, secret.meta, Event("InvalidSecretName", message, warning=True))
        elif not clusters.exists(cluster):
            metadata = {"name": cluster, "namespace": clusters.namespace, "labels": {MANAGED_BY_LABEL: MANAGER}}
            spec = {"kubeconfigSecret": name} | ({"owner": secret.owner} if secret.owner else {})
            # From the start, or a cluster that is deleted at once would leave its flavor and quota behind.
            await clusters.create({"metadata": metadata | {"finalizers": [FINALIZER]}, "spec": spec})
