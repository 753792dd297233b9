"""Everything that the daemon reads from its environment."""

from dataclasses import dataclass
from typing import Literal, Self, TypeVar

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings

from fournos.backends.tekton.manifests import resolve_template
from fournos.backends.tekton.settings import TektonSettings
from hearth.documents import DocumentError
from hearth.objects import Json
from hearth.settings import HearthSettings, Seconds, SharedSettings

S = TypeVar("S", bound=BaseSettings)


class StartupError(Exception):
    """The daemon cannot run. The message is one line, with the fix."""


class FournosSettings(SharedSettings):
    target_cluster_domain: str = "cluster.local"
    hub_id: str = Field("", pattern=r"^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$")
    kueue_local_queue_name: str = "fournos-queue"
    http_host: str = "0.0.0.0"
    http_port: int = Field(8080, ge=0, le=65535)
    leader_election: bool = True
    gc_interval_sec: Seconds = 300
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["json", "text"] = "json"

    @field_validator("log_level", "log_format", mode="before")
    @classmethod
    def _any_case(cls, value: str) -> str:
        return value.lower()


@dataclass(frozen=True)
class Settings:
    fournos: FournosSettings
    hearth: HearthSettings
    tekton: TektonSettings
    resolve_template: Json

    @classmethod
    def from_environment(cls) -> Self:
        fournos, hearth, tekton = _load(FournosSettings), _load(HearthSettings), _load(TektonSettings)
        try:
            return cls(fournos, hearth, tekton, resolve_template(tekton))
        except (DocumentError, OSError) as error:
            raise StartupError(f"FOURNOS_RESOLVE_JOB_TEMPLATE cannot be used: {error}") from None


def _load(kind: type[S]) -> S:
    try:
        return kind()
    except ValidationError as error:
        prefix = kind.model_config.get("env_prefix", "")
        problems = [
            f"{prefix}{str(problem['loc'][0]).upper()}={problem['input']!r}: "
            + problem["msg"].removeprefix("Value error, ")
            for problem in error.errors()
            if problem["type"] != "default_factory_not_called"
        ]
        raise StartupError("; ".join(problems)) from None
