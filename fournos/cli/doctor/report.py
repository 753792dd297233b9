"""Runs the checks and prints their findings."""

import asyncio
from collections import Counter
from collections.abc import Awaitable
from dataclasses import asdict

from rich.text import Text

from fournos.cli import terminal
from fournos.cli.doctor import installation, queue, targets
from fournos.cli.doctor.finding import Finding, Level
from fournos.cli.failure import Failure
from fournos.cli.flags import Format
from fournos.cli.hub import Hub
from fournos.cli.terminal import Row, cell
from hearth.api import CLUSTERS, Cluster
from hearth.kube.errors import Forbidden, NotFound
from hearth.redaction import redact_text

Findings = list[tuple[str, Finding]]

_STYLES = {Level.OK: "green", Level.SKIPPED: "dim", Level.WARNING: "yellow", Level.PROBLEM: "bold red"}


async def doctor(hub: Hub, account: str | None, output: Format | None) -> None:
    version = (await hub.client.request("GET", "/version"))["gitVersion"]
    parts = await asyncio.gather(
        _check("Kueue", installation.kueue(hub)),
        _check("CRDs", installation.crds(hub)),
        _check("namespaces", installation.namespaces(hub)),
        _check("daemon", installation.leader(hub)),
        _check("RBAC", installation.rights(hub, account)),
        _check("queue", queue.check(hub)),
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
        problems, warnings = (f"{counts[it]} {it}{'s' * (counts[it] != 1)}" for it in (Level.PROBLEM, Level.WARNING))
        terminal.say(f"\n{problems}, {warnings}, {counts[Level.SKIPPED]} skipped")
    if counts[Level.PROBLEM]:
        raise Failure


async def _check(name: str, check: Awaitable[list[Finding]]) -> Findings:
    try:
        return [(name, finding) for finding in await check]
    except (Forbidden, NotFound) as error:
        return [(name, _skipped(error))]


async def _targets(hub: Hub) -> Findings:
    try:
        clusters = await hub.read(CLUSTERS, Cluster.of)
    except (Forbidden, NotFound) as error:
        return [("clusters", _skipped(error))]
    if not clusters:
        return [("clusters", Finding(Level.WARNING, f"none {hub.looked_in(CLUSTERS)}", "fournos cluster add NAME"))]
    checks = (_check(f"cluster {name}", targets.check(hub, cluster)) for name, cluster in clusters.items())
    return [each for part in await asyncio.gather(*checks) for each in part]


def _skipped(error: Forbidden | NotFound) -> Finding:
    if isinstance(error, NotFound):
        return Finding(Level.SKIPPED, "the hub does not serve this kind of object", "install Kueue and the CRDs first")
    return Finding(Level.SKIPPED, str(error), "run this as someone who may")


def _rows(check: str, finding: Finding) -> list[Row]:
    first = {"level": cell(finding.level, _STYLES[finding.level]), "check": cell(check), "text": cell(finding.message)}
    fix = {"level": Text(), "check": Text(), "text": Text.assemble(("fix: ", "bold"), cell(finding.fix))}
    return [first, fix] if finding.fix else [first]
