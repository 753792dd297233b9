"""The settings of pipeline jobs."""

from typing import Annotated

from pydantic import Field, FilePath, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from hearth.settings import check_pattern

GoDuration = Annotated[str, Field(pattern=r"^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$")]


class TektonSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FOURNOS_", env_ignore_empty=True, frozen=True)

    resolve_job_template: FilePath | None = None
    resolve_service_account: str = "fournos-resolve"
    resolve_deadline_sec: int = Field(300, ge=1)
    vault_secret_pattern: str = "vault-{entry}"
    artifact_pvc_size: str = Field("10Gi", pattern=r"^[0-9]+(\.[0-9]+)?([kMGTPE]|[KMGTPE]i)?$")
    pipeline_timeout: GoDuration = "25h0m0s"
    pipeline_tasks_timeout: GoDuration = "24h0m0s"
    pipeline_finally_timeout: GoDuration = "1h0m0s"
    tekton_dashboard_url: str = ""

    @field_validator("vault_secret_pattern")
    @classmethod
    def _names_the_entry(cls, pattern: str) -> str:
        return check_pattern(pattern.replace("{ref}", "{entry}"), "{entry}")

    def vault_secret(self, ref: str) -> str:
        return self.vault_secret_pattern.replace("{entry}", ref)
