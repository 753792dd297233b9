"""The settings that Hearth reads from the environment."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, TypeAdapter, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from hearth.api import BrokenCondition
from hearth.objects import DNS_LABEL
from hearth.teams import DEFAULT_NAMESPACE, Team, check_teams, default_team


def _check_namespace(name: str) -> str:
    if name and not DNS_LABEL.fullmatch(name):
        raise ValueError("must be a namespace name: lower-case letters, digits and '-'")
    return name


def check_pattern(pattern: str, placeholder: str) -> str:
    if not re.fullmatch(rf"[a-z0-9.-]*{re.escape(placeholder)}[a-z0-9.-]*", pattern):
        raise ValueError(f"must be a Secret name that holds {placeholder} once")
    return pattern


Namespace = Annotated[str, AfterValidator(_check_namespace)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class SharedSettings(BaseSettings):
    """The `FOURNOS_` settings that both loops need."""

    model_config = SettingsConfigDict(env_prefix="FOURNOS_", env_ignore_empty=True, frozen=True)

    workload_namespace: Namespace = DEFAULT_NAMESPACE
    secrets_namespace: Namespace = Field(default_factory=lambda data: data.get("workload_namespace", ""))
    clock_skew_sec: Seconds = 10
    target_namespace: Namespace = "fournos-jobs"
    gpu_resource_prefix: str = Field("fournos/gpu-", pattern=r"^[a-z0-9.-]+/[a-z0-9._-]+$")
    kubeconfig_secret_pattern: str = "kubeconfig-{cluster}"
    teams: Annotated[tuple[Team, ...], NoDecode] = ()

    @field_validator("teams", mode="before")
    @classmethod
    def _from_json(cls, value: object) -> object:
        return TypeAdapter(tuple[Team, ...]).validate_json(value) if isinstance(value, str) else value

    @field_validator("teams")
    @classmethod
    def _kept_apart(cls, teams: tuple[Team, ...], info: ValidationInfo) -> tuple[Team, ...]:
        if teams and {"workload_namespace", "secrets_namespace", "target_namespace"} <= info.data.keys():
            check_teams((default_team(info.data["workload_namespace"]), *teams), info.data["target_namespace"])
            for team in teams:
                if team.namespace == info.data["secrets_namespace"]:
                    raise ValueError(f"team {team.name}: its namespace holds the clusters' kubeconfigs")
        return teams

    @field_validator("kubeconfig_secret_pattern")
    @classmethod
    def _names_the_cluster(cls, pattern: str) -> str:
        return check_pattern(pattern, "{cluster}")

    @property
    def all_teams(self) -> tuple[Team, ...]:
        """The workload namespace's own team, then the others."""
        return (default_team(self.workload_namespace), *self.teams)

    @property
    def uses_cohort(self) -> bool:
        """Several teams borrow their quota from a Cohort. The default team alone has it in its ClusterQueue."""
        return bool(self.teams)

    def team_of(self, namespace: str) -> Team | None:
        return next((team for team in self.all_teams if team.namespace == namespace), None)

    def target_namespace_of(self, team: Team) -> str:
        return team.qualify(self.target_namespace)

    def kubeconfig_secret(self, cluster: str) -> str:
        return self.kubeconfig_secret_pattern.replace("{cluster}", cluster)

    def cluster_of_secret(self, secret: str) -> str | None:
        before, after = map(re.escape, self.kubeconfig_secret_pattern.split("{cluster}"))
        match = re.fullmatch(rf"{before}([a-z0-9](?:[-a-z0-9.]{{0,61}}[a-z0-9])?){after}", secret)
        return match[1] if match else None


class HearthSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="HEARTH_", env_ignore_empty=True, frozen=True)

    namespace: Namespace = Field(default_factory=lambda: SharedSettings().workload_namespace)
    kueue_cluster_queue_name: str = "fournos-queue"
    probe_interval_sec: Seconds = 3
    probe_timeout_sec: Seconds = 3
    failure_threshold: int = Field(3, ge=1)
    recovery_threshold: int = Field(5, ge=1)
    allow_exec_plugins: Annotated[tuple[str, ...], NoDecode] = ()
    broken_node_conditions: Annotated[tuple[BrokenCondition, ...], NoDecode] = ()

    @field_validator("broken_node_conditions", mode="before")
    @classmethod
    def _from_json(cls, value: object) -> object:
        return TypeAdapter(tuple[BrokenCondition, ...]).validate_json(value) if isinstance(value, str) else value

    @field_validator("allow_exec_plugins", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return re.findall(r"""[^\s,\[\]"']+""", value) if isinstance(value, str) else value
