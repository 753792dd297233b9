"""Teams in a sandbox: the real chart makes their queues and roles, and each gets a member with a kubeconfig."""

import asyncio
import json
from collections.abc import Sequence

import yaml

from fournos.sandbox import programs
from fournos.sandbox.control_plane import manifests
from fournos.sandbox.errors import SandboxError
from fournos.sandbox.names import NAMESPACE, TARGET_NAMESPACE
from fournos.sandbox.sandbox import Sandbox
from hearth.kube.resources import NAMESPACES, SERVICE_ACCOUNTS
from hearth.objects import Json

MEMBER = "member"
_TOKEN_SECONDS = 365 * 86400


def settings(names: Sequence[str]) -> list[Json]:
    """As in `FOURNOS_TEAMS`."""
    return [{"name": name, "namespace": name} for name in names]


def kubeconfig_name(team: str) -> str:
    # With a dot, which no cluster's name has.
    return f"{team}.member.kubeconfig"


async def install(sandbox: Sandbox, names: Sequence[str]) -> None:
    await _install_chart(sandbox, names)
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    for target in sandbox.targets.values():
        for namespace in (TARGET_NAMESPACE, *(f"{TARGET_NAMESPACE}-{name}" for name in names)):
            await target.client.apply(NAMESPACES, {"metadata": {"name": namespace, "labels": labels}})
    for name in names:
        await _add_member(sandbox, name)


async def _install_chart(sandbox: Sandbox, names: Sequence[str]) -> None:
    """Without replicas: the daemon is a process beside the hub."""
    teams = [
        team | {"members": [{"kind": "ServiceAccount", "name": MEMBER, "namespace": team["namespace"]}]}
        for team in settings(names)
    ]
    helm = await asyncio.create_subprocess_exec(
        programs.ensure("helm"),
        *("install", "fournos", manifests.chart(), f"--namespace={NAMESPACE}", "--skip-crds", "--values=-"),
        f"--kubeconfig={sandbox.hub.kubeconfig}",
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    _, errors = await helm.communicate(json.dumps({"replicas": 0, "teams": teams}).encode())
    if helm.returncode:
        raise SandboxError(f"the chart was not installed: {errors.decode().strip()}")


async def _add_member(sandbox: Sandbox, team: str) -> None:
    hub = sandbox.hub
    await hub.client.apply(SERVICE_ACCOUNTS, {"metadata": {"name": MEMBER, "namespace": team}})
    request = {"spec": {"expirationSeconds": _TOKEN_SECONDS}}
    answer = await hub.client.request("POST", SERVICE_ACCOUNTS.path(team, MEMBER, "token"), request)
    config = hub.kubeconfig_for(answer["status"]["token"])
    config["contexts"][0]["context"]["namespace"] = team
    path = sandbox.directory / kubeconfig_name(team)
    path.touch(mode=0o600)
    path.write_text(yaml.safe_dump(config))
