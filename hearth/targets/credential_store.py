"""Each cluster's credentials, as its Secret has them now."""

from collections.abc import Collection

from hearth.api import KUBECONFIG_KEY
from hearth.caches import FleetCaches
from hearth.kube import kubeconfig
from hearth.kube.credentials import Credentials
from hearth.kube.errors import KubeconfigError
from hearth.objects import listing
from hearth.settings import SharedSettings


class SecretMissing(KubeconfigError):
    pass


class CredentialStore:
    def __init__(self, caches: FleetCaches, settings: SharedSettings, allowed_plugins: Collection[str]) -> None:
        self._caches = caches
        self._settings = settings
        self._allowed_plugins = allowed_plugins
        self._loaded: dict[str, Credentials | str] = {}
        caches.secrets.on_change(self._forget)

    def secret_name(self, cluster: str) -> str:
        known = self._caches.clusters.get(cluster)
        return (known and known.spec.kubeconfig_secret) or self._settings.kubeconfig_secret(cluster)

    def credentials(self, cluster: str) -> Credentials:
        """The same object until the Secret changes."""
        name = self.secret_name(cluster)
        if not self._caches.secrets.exists(name):
            raise SecretMissing(f"Secret {name} not found in namespace {self._settings.secrets_namespace}")
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        loaded = self._loaded[name]
        if isinstance(loaded, str):
            raise KubeconfigError(f"Secret {name}: {loaded}")
        return loaded

    def _load(self, name: str) -> Credentials | str:
        if unreadable := self._caches.secrets.unreadable.get(name):
            return f"it cannot be read: {unreadable.reason}"
        secret = self._caches.secrets[name]
        if secret.kubeconfig is None:
            return f"the key must be named '{KUBECONFIG_KEY}', but its keys are: {listing(secret.keys)}"
        try:
            return kubeconfig.from_secret(secret.kubeconfig, self._allowed_plugins)
        except KubeconfigError as error:
            return str(error)

    def _forget(self, name: str, *_: object) -> None:
        # While a Secret is unreadable, its last credentials stay in use.
        if name not in self._caches.secrets.unreadable:
            self._loaded.pop(name, None)
