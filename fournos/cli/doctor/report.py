"""Runs the checks and prints their findings."""

import asyncio
from collections import Counter
from collections.abc import Awaitable
from dataclasses import asdict

from fournos.api import JOBS, Job
from fournos.cli import terminal
from fournos.cli.doctor import installation, logs, queue, targets, teams
from fournos.cli.doctor.finding import Finding, Level
from fournos.cli.flags import Format
from fournos.sdk.connection import Hub, cannot_read
from fournos.sdk.failure import CommandError
from fournos.views.cells import Cell, Row, Tone, cell, counted
from hearth.api import CLUSTERS, Cluster
from hearth.kube.errors import Forbidden, NotFound
from hearth.objects import Resource, Unreadable
from hearth.redaction import redact_text

Findings = list[tuple[str, Finding]]

_TONES = {Level.OK: Tone.GOOD, Level.SKIPPED: Tone.FAINT, Level.WARNING: Tone.WARNING, Level.PROBLEM: Tone.BAD}


async def doctor(hub: Hub, account: str | None, output: Format | None) -> None:
    version = (await hub.client.request("GET", "/version"))["gitVersion"]
    account = account or await installation.daemon_account(hub)
    parts = await asyncio.gather(
        _check("Kueue", installation.kueue(hub)),
        _check("CRDs", installation.crds(hub)),
        _check("namespaces", installation.namespaces(hub)),
        _check("daemon", installation.leader(hub)),
        _check("RBAC", installation.rbac(hub, account)),
        _check("Tekton", installation.tekton(hub, account)),
        _check("logs", logs.check(hub, account)),
        _check("queue", queue.check(hub)),
        _check("teams", teams.on_hub(hub, account)),
        _check("jobs", _jobs(hub)),
        _targets(hub),
    )
    found = [("hub", Finding(Level.OK, f"Kubernetes {version} at {hub.client.credentials.server}"))]
    found += [each for part in parts for each in part]
    counts = Counter(finding.level for _, finding in found)
    if output in (Format.JSON, Format.YAML):
        items = [{"check": check} | {k: redact_text(str(v)) for k, v in asdict(each).items()} for check, each in found]
        terminal.dump(items, output)
    else:
        terminal.Columns(header=False).print([row for check, finding in found for row in _rows(check, finding)])
        problems, warnings = (counted(counts[level], level) for level in (Level.PROBLEM, Level.WARNING))
        terminal.say(f"\n{problems}, {warnings}, {counts[Level.SKIPPED]} skipped")
    if counts[Level.PROBLEM]:
        raise CommandError


async def _check(name: str, check: Awaitable[list[Finding]]) -> Findings:
    try:
        return [(name, finding) for finding in await check]
    except (Forbidden, NotFound) as error:
        return [(name, _skipped(error))]


async def _jobs(hub: Hub) -> list[Finding]:
    jobs = await hub.read_all(JOBS, Job.of)
    return [_unreadable(JOBS, job) for job in jobs.values() if isinstance(job, Unreadable)]


async def _targets(hub: Hub) -> Findings:
    try:
        clusters = await hub.read_all(CLUSTERS, Cluster.of)
    except (Forbidden, NotFound) as error:
        return [("clusters", _skipped(error))]
    if not clusters:
        return [("clusters", Finding(Level.WARNING, f"none {hub.looked_in(CLUSTERS)}", "fournos cluster add NAME"))]
    checks = (_check(f"cluster {name}", _target(hub, cluster)) for name, cluster in clusters.items())
    return [each for part in await asyncio.gather(*checks) for each in part]


async def _target(hub: Hub, cluster: Cluster | Unreadable) -> list[Finding]:
    return [_unreadable(CLUSTERS, cluster)] if isinstance(cluster, Unreadable) else await targets.check(hub, cluster)


def _unreadable(resource: Resource, obj: Unreadable) -> Finding:
    edit = f"kubectl edit {resource.plural} {obj.meta.name} -n {obj.meta.namespace}"
    return Finding(Level.PROBLEM, cannot_read(resource, obj), f"correct that field: {edit} [--subresource=status]")


def _skipped(error: Forbidden | NotFound) -> Finding:
    if isinstance(error, NotFound):
        return Finding(Level.SKIPPED, "the hub does not serve this kind of object", "install Kueue and the CRDs first")
    return Finding(Level.SKIPPED, str(error), "run this as someone who may")


def _rows(check: str, finding: Finding) -> list[Row]:
    first = {"level": cell(finding.level, _TONES[finding.level]), "check": cell(check), "text": cell(finding.message)}
    fix = {"level": Cell(""), "check": Cell(""), "text": cell(f"fix: {finding.fix}")}
    return [first, fix] if finding.fix else [first]
