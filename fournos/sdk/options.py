"""Which hub, and where on it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class HubOptions:
    namespace: str | None = None
    workload_namespace: str | None = None
    clusters_namespace: str | None = None
    secrets_namespace: str | None = None
    context: str | None = None
    kubeconfig: Path | None = None
