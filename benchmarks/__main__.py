"""`make bench`: prints a Markdown table. Name parts to run only those. Keep the machine otherwise idle."""

import asyncio
import inspect
import sys
import time
import traceback

from benchmarks import (
    archive,
    backlog,
    crashes,
    failures,
    fence,
    fit,
    followers,
    handover,
    hangs,
    nodes,
    page,
    placement,
    queueing,
    reaction,
    returning,
    saturation,
    sessions,
    teams,
    uploads,
)
from benchmarks.multikueue.compare import multikueue
from benchmarks.rig import rig
from fournos.daemon.main import collect_garbage_rarely

PARTS = {
    part.__name__: part
    for part in (
        fit.fits,
        reaction.reactions,
        reaction.probes,
        returning.returning,
        failures.failures,
        crashes.crashes,
        hangs.hang,
        hangs.watching,
        fence.fence,
        fence.renewals,
        nodes.heartbeats,
        followers.followers,
        sessions.sessions,
        archive.archive,
        uploads.uploads,
        placement.placement,
        teams.shares,
        teams.twenty_teams,
        handover.handover,
        queueing.thousand,
        queueing.ten_thousand,
        page.page,
        multikueue,
        saturation.saturation,
        backlog.backlog,
    )
}


async def run(part):
    if not inspect.iscoroutinefunction(part):
        return part()
    async with rig(fair_sharing=inspect.getmodule(part) in (teams, backlog)) as fresh:
        return await part(fresh)


async def main(names):
    print("| What | Measured | Floor | Target | |\n|---|---|---|---|---|")
    unfinished = []
    for name in names:
        began = time.monotonic()
        try:
            await run(PARTS[name])
        except Exception:  # The other parts' figures are still worth having.
            traceback.print_exc()
            unfinished.append(name)
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    if unfinished:
        sys.exit(f"did not finish: {', '.join(unfinished)}")


if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"unknown part {', '.join(unknown)}; the parts are {', '.join(PARTS)}")
collect_garbage_rarely()  # A long collection in this process would be charged to the daemon.
asyncio.run(main(sys.argv[1:] or PARTS))
