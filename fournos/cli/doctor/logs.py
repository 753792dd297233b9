"""Checks that the hub serves jobs' logs."""

from dataclasses import replace

from fournos.apiserver import front_proxy
from fournos.apiserver.api import api_service, served_jobs
from fournos.cli import rights
from fournos.cli.doctor.finding import UPGRADE_CHART, Finding, Level
from fournos.sdk.connection import Hub
from hearth.kube.errors import NotFound, ServerError


async def check(hub: Hub, account: str | None) -> list[Finding]:
    teams = await hub.teams()
    served, name = served_jobs(teams[0].namespace), api_service(teams[0].namespace)
    try:
        await hub.client.request("GET", f"/apis/{served.api_version}")
    except NotFound:
        return [Finding(Level.OK, "the logs API is off, so reading a log takes its cluster's kubeconfig")]
    except ServerError:
        message = f"the hub cannot reach {served.group}; until it can, no namespace there finishes deleting"
        fix = f"see `kubectl describe apiservice {name}`, or set the chart's logs.enabled=false"
        return [Finding(Level.PROBLEM, message, fix)]
    needed = [replace(right, namespace="") for right in rights.of_chart("logsClusterWide", teams[0].namespace)]
    needed += rights.of_chart("logsKubeSystem", front_proxy.NAMESPACE)
    needed += [right for team in teams for right in rights.of_chart("logs", team.namespace)]
    if account and (missing := await rights.missing(hub.client, needed, account)):
        return [Finding(Level.PROBLEM, rights.may_not(account, missing), UPGRADE_CHART)]
    return [Finding(Level.OK, f"the hub serves {served.api_version}")]
