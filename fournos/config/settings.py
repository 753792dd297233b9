"""The settings that the Fournos loop and its process read from the environment."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from fournos.core.pods import guard
from fournos.core.snapshot import Timeouts
from hearth.settings import Seconds, SharedSettings


class FournosSettings(SharedSettings):
    target_cluster_domain: str = "cluster.local"
    guard_image: str = Field(guard.DEFAULT_IMAGE, min_length=1)
    default_guard: bool = True
    hub_id: str = Field("", pattern=r"^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$")
    kueue_local_queue_name: str = "fournos-queue"
    http_host: str = "0.0.0.0"
    http_port: int = Field(8080, ge=0, le=65535)
    logs_port: int | None = Field(None, ge=1, le=65535)
    logs_kept_kib: int = Field(32, ge=0, le=128)
    logs_sample_sec: Seconds = 60
    notifications_dir: Path = Path("/etc/fournos/notifications")
    uploads_team_mib: int = Field(64, ge=0)
    uploads_fleet_mib: int = Field(256, ge=0)
    logs_archive: str = ""
    leader_election: bool = True
    gc_interval_sec: Seconds = 300
    unschedulable_after_sec: Seconds = 30
    cannot_start_after_sec: Seconds = 120
    node_lost_after_sec: Seconds = 30
    kubelet_margin_sec: Seconds = 60
    restart_delay_sec: Seconds = 10
    node_boot_sec: Seconds = 600
    reserve_after_sec: Seconds = 900
    stalled_after_sec: Seconds = 1800
    default_disruption_limit: int | None = Field(None, ge=0)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["json", "text"] = "json"

    @field_validator("log_level", "log_format", mode="before")
    @classmethod
    def _any_case(cls, value: str) -> str:
        return value.lower()

    @field_validator("logs_archive")
    @classmethod
    def _is_a_bucket(cls, value: str) -> str:
        if value and not re.fullmatch(r"(s3|gs|az)://[\w.-]+(/[^?#\s]*)?", value):
            raise ValueError("it must be s3://, gs:// or az://, a bucket, and perhaps a prefix")
        return value

    @property
    def timeouts(self) -> Timeouts:
        return Timeouts(
            unschedulable=timedelta(seconds=self.unschedulable_after_sec),
            cannot_start=timedelta(seconds=self.cannot_start_after_sec),
            node_lost=timedelta(seconds=self.node_lost_after_sec),
            node_boot=timedelta(seconds=self.node_boot_sec),
            reserve=timedelta(seconds=self.reserve_after_sec),
            stalled=timedelta(seconds=self.stalled_after_sec),
            clock_skew=timedelta(seconds=self.clock_skew_sec),
            kubelet_margin=timedelta(seconds=self.kubelet_margin_sec),
            restart_delay=timedelta(seconds=self.restart_delay_sec),
            default_guard=self.default_guard,
            default_disruption_limit=self.default_disruption_limit,
        )
