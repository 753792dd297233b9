"""GPU-hours and faults: the ledgers that the user may read, and the attempts that are not in them yet."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from fournos.api import JOBS, Job
from fournos.core.accounting.ledger import LEDGER_LABEL, Charge, Ledger, charges, ledger_name
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError
from hearth.api import CLUSTERS
from hearth.kube.errors import Forbidden
from hearth.kube.resources import CONFIG_MAPS
from hearth.objects import Json
from hearth.teams import Team

# The daemon books an attempt within seconds.
OVERDUE = timedelta(minutes=10)


async def read_usage(hub: Hub, now: datetime, known_jobs: Mapping[str, Iterable[Job]]) -> dict[str, Ledger]:
    """By team. The jobs of a namespace that is not in `known_jobs` are listed."""
    teams = await hub.teams()
    found = await asyncio.gather(*(_ledger_of(hub, team, known_jobs.get(team.namespace), now) for team in teams))
    ledgers = {team.name: each for team, each in zip(teams, found, strict=True) if each is not None}
    if not ledgers:
        raise CommandError(
            f"you may not read any team's GPU-hours {hub.looked_in(CLUSTERS)}; the chart's roles allow it"
        )
    # Teams that have been removed, for those who may list.
    with suppress(Forbidden):
        for stored in await hub.client.list(CONFIG_MAPS, hub.namespaces.clusters, labels=LEDGER_LABEL):
            if (name := stored["metadata"]["labels"][LEDGER_LABEL]) not in ledgers:
                ledgers[name] = _up_to_date(_parse(hub, stored), [], now)
    return ledgers


async def _ledger_of(hub: Hub, team: Team, jobs: Iterable[Job] | None, now: datetime) -> Ledger | None:
    """None for a team that the user may not see."""
    # The jobs first: one that is deleted between the two reads is then in the ledger.
    live: list[Charge] | None = None
    with suppress(Forbidden):
        if jobs is None:
            jobs = (await hub.in_namespace(team.namespace).read(JOBS, Job.of)).values()
        live = [charge for job in jobs for charge in charges(job)]
    try:
        stored = await hub.client.find(CONFIG_MAPS, ledger_name(team), hub.namespaces.clusters)
    except Forbidden:
        return None
    ledger = _parse(hub, stored) if stored else Ledger()
    if live is None:
        hub.warn(f"running jobs are left out: you may not list jobs in namespace {team.namespace}")
    elif any(each.end and now - each.end > OVERDUE and not ledger.has(each) for each in live):
        where = f"ConfigMap {ledger_name(team)} {hub.looked_in(CLUSTERS)}"
        hub.warn(f"deleted jobs may be missing: {where} is behind; the daemon's log says why")
    elif not stored and not live and (problem := await hub.queue_warning(team.namespace)):
        hub.warn(f"{problem}; see -n and FOURNOS_WORKLOAD_NAMESPACE")
    return _up_to_date(ledger, live or [], now)


def _up_to_date(ledger: Ledger, live: list[Charge], now: datetime) -> Ledger:
    return Ledger(ledger.rows_with(live, now), faults=ledger.faults_with(live, now))


def _parse(hub: Hub, stored: Json) -> Ledger:
    try:
        return Ledger.of(stored)
    except ValueError:
        name = stored["metadata"]["name"]
        hub.warn(f"deleted jobs are missing: ConfigMap {name} is damaged, or from a later version of Fournos")
        return Ledger()
