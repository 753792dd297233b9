"""A real S3 server, MinIO, for the log archive."""

import secrets
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fournos.sandbox import programs
from fournos.sandbox.control_plane.readiness import answers
from fournos.sandbox.ports import LOOPBACK, free_port
from fournos.sandbox.sandbox import Sandbox

BUCKET = "fournos-logs"
USER = "fournos"
# No console, no look for a newer version, and no report to its makers.
_KEEP_TO_ITSELF = {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off"}


@dataclass(frozen=True)
class S3Server:
    port: int
    password: str

    def daemon_settings(self, port: int | None = None) -> dict[str, str]:
        """`port` is that of a relay in front of it."""
        url = f"http://{LOOPBACK}:{port or self.port}"
        return credentials(url, self.password) | {"FOURNOS_LOGS_ARCHIVE": f"s3://{BUCKET}", "NO_PROXY": LOOPBACK}


async def start(sandbox: Sandbox) -> S3Server:
    server = S3Server(free_port(), secrets.token_hex(16))
    address = f"{LOOPBACK}:{server.port}"
    process = sandbox.spawn("s3", *command(sandbox.directory / f"s3-{server.port}", address, server.password))
    await process.until(partial(answers, f"http://{address}/minio/health/cluster"))
    return server


def command(folder: Path, address: str, password: str) -> tuple[list[str | Path], dict[str, str]]:
    """The arguments and the environment of a server with one empty bucket, whose folder this makes."""
    (folder / "data" / BUCKET).mkdir(parents=True)
    env = _KEEP_TO_ITSELF | {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": password, "HOME": str(folder)}
    flags = [f"--address={address}", f"--certs-dir={folder}/certs"]
    return [programs.ensure("minio"), "server", *flags, folder / "data"], env


def credentials(url: str, password: str) -> dict[str, str]:
    # The address goes under each of its names, so that none of the user's own wins.
    return dict.fromkeys(("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"), url) | {
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": password,
    }
