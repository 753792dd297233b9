"""Copies of the kubeconfig and of vault entries, which a pipeline's pods can mount."""

from fournos.api import CLUSTERLESS, JOB_NAME_LABEL, child_metadata, is_labelled_ours
from fournos.backends.base import Request
from fournos.backends.tekton.manifests import copy_name
from fournos.config.tekton import TektonSettings
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, Refused
from hearth.kube.resources import SECRETS
from hearth.objects import OBJECT_NAME, Json, Meta, dig, shorten
from hearth.targets.credential_store import CredentialStore

VAULT_LABEL = "fournos.dev/vault-entry"


class SecretCopies:
    def __init__(self, hub: Client, credential_store: CredentialStore, source: str, settings: TektonSettings) -> None:
        self._hub = hub
        self._credential_store = credential_store
        self._source = source
        self._settings = settings

    async def vault_entry(self, ref: str) -> Json:
        """Only labelled Secrets can be asked for, or a job could name any cluster's kubeconfig."""
        if ref == "kubeconfig" or not OBJECT_NAME.fullmatch(ref):
            raise Refused(
                f"secretRefs: {ref[:64]!r} is not a usable name, so it was not found in namespace {self._source}"
            )
        name = self._settings.vault_secret(ref)
        secret = await self._read(name)
        if dig(secret, "metadata", "labels", VAULT_LABEL) != "true":
            raise Refused(f"Secret {name} with the label {VAULT_LABEL}=true not found in namespace {self._source}")
        return secret

    async def make(self, request: Request) -> dict[str, list[str]]:
        """Copy everything that the attempt needs. Returns the keys of each secretRef."""
        if request.cluster != CLUSTERLESS:
            await self._copy(
                request, "kubeconfig", await self._read(self._credential_store.secret_name(request.cluster)), {}
            )
        keys = {}
        for ref in request.secret_refs:
            secret = await self.vault_entry(ref)
            await self._copy(request, ref, secret, {VAULT_LABEL: "true"})
            keys[ref] = sorted(secret.get("data") or ())
        return keys

    async def remove(self, request: Request) -> None:
        """By label, and by name for the copies that have none or cannot be listed."""
        selector = f"{JOB_NAME_LABEL}={shorten(request.job.name)}"
        try:
            labelled = await self._hub.list(SECRETS, request.job.namespace, labels=selector)
        except Forbidden:  # The team is no longer allowed pipelines.
            labelled = []
        copies = {each["metadata"]["name"]: each for each in labelled}
        for name in {copy_name(request.job.name, ref) for ref in ("kubeconfig", *request.secret_refs)} - copies.keys():
            if found := await self._hub.find(SECRETS, name, request.job.namespace):
                copies[name] = found
        for meta in map(Meta.of, copies.values()):
            if request.job_uid in meta.owners:
                await self._hub.delete(SECRETS, meta.name, request.job.namespace, uid=meta.uid)

    async def _read(self, name: str) -> Json:
        secret = await self._hub.find(SECRETS, name, self._source)
        if secret is None:
            raise Refused(f"Secret {name} not found in namespace {self._source}")
        return secret

    async def _copy(self, request: Request, ref: str, source: Json, labels: dict[str, str]) -> None:
        name, data = copy_name(request.job.name, ref), source.get("data") or {}
        if existing := await self._hub.find(SECRETS, name, request.job.namespace):
            meta = Meta.of(existing)
            # A copy for an earlier job of this name may not have been collected yet.
            is_predecessors = is_labelled_ours(meta) and meta.labels.get(JOB_NAME_LABEL) == shorten(request.job.name)
            if request.job_uid not in meta.owners and not (is_predecessors and meta.owners):
                raise Refused(f"Secret {name} in namespace {request.job.namespace} belongs to something else")
            if request.job_uid in meta.owners and (existing.get("data") or {}) == data:
                return
            await self._hub.delete(SECRETS, name, request.job.namespace, uid=meta.uid)
        metadata = child_metadata(name, request.job.namespace, request.job.name, request.job_uid)
        metadata["labels"] |= labels
        await self._hub.create(SECRETS, {"metadata": metadata, "data": data})
