"""`make chaos`. With --sabotage, short runs against a broken daemon, each of which must be caught."""

import argparse
import asyncio
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from fournos.api import FenceMode
from fournos.sandbox import Sandbox
from tests.chaos.faults import BRIEF_FAULTS
from tests.chaos.jobs import BRIEF_KINDS
from tests.chaos.sabotage import SABOTAGE
from tests.chaos.storm import TEAMS, Storm
from tests.integration import hub
from tests.integration.world import World

# These runs are short, and so have more of what makes a sabotage show.
SABOTAGE_RUN = {
    "sizes": (30, 30, 2),
    "weights": BRIEF_FAULTS | {"refuse": 25, "workload": 25},
    "kinds": BRIEF_KINDS | {"fails": 20},
    "replicas": 1,
    "teams": [],
    "patience": 90,
}
# Other faults would use up the fence's wait by themselves.
OWN_RUNS = {
    "skip_the_fences_wait": {"sizes": (6, 4, 0), "weights": {"lost node": 1}, "kinds": {"long": 1}, "aim_seconds": 30}
}


async def weather(sandbox, seed, sizes, **options):
    world = World(sandbox, await hub.Daemon.create(sandbox, "daemon"))
    await world.set_up()
    storm, began = Storm(world, seed, **options), time.monotonic()
    found = await storm.run(*sizes)
    await world.tear_down()
    report(storm, found)
    print(f"  seed {seed} took {time.monotonic() - began:.0f} s", flush=True)
    return found


def report(storm, found):
    verdict, replay, faults = storm.verdict, storm.verdict.replay, storm.faults.injected
    redirects = sum(job.status.redirect_count for job in replay.jobs.values())
    print(f"  {faults.total()} faults {dict(faults)}")
    print(f"  {len(storm.expected)} jobs {dict(verdict.ends)}, {redirects} redirects")
    for mode in FenceMode:
        launched = (each for _, each in replay.attempts.values() if each.fence and each.fence.mode is mode)
        print(f"  attempts with the fence {mode} ended of {dict(Counter(str(each.cause) for each in launched))}")
    print(f"  {replay.gpu_seconds().total()} GPU-seconds")
    if found:
        print(verdict.describe())
        path = storm.world.sandbox.directory / "history.txt"
        path.write_text("".join(f"{change}\n" for change in storm.history.changes))
        print(f"  Every change is in {path}")


async def main(args):
    directory = Path(tempfile.mkdtemp(prefix="fournos-chaos-"))
    print(f"Logs: {directory}", flush=True)
    async with Sandbox(directory=directory, fair_sharing=True) as sandbox:
        await hub.install(sandbox)
        if args.sabotage is None:
            sizes, teams = (args.jobs, args.faults, args.faults // 100), [] if args.no_teams else TEAMS
            found = await weather(sandbox, args.seed, sizes, replicas=args.replicas, teams=teams)
            print("FAILED" if found else "No violation")
            return bool(found)
        missed = []
        for name in args.sabotage or SABOTAGE:
            print(name)
            options = SABOTAGE_RUN | OWN_RUNS.get(name, {})
            found = await weather(sandbox, args.seed, program=("-m", "tests.chaos.sabotage", name), **options)
            missed += [check for check in SABOTAGE[name] if check not in found]
        print(f"Not caught: {missed}" if missed else "Every check caught its sabotage")
        return bool(missed)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--jobs", type=int, default=1000)
parser.add_argument("--faults", type=int, default=500)
parser.add_argument("--replicas", type=int, default=2, help="On a busy machine, 1: it has no Lease to lose.")
parser.add_argument("--no-teams", action="store_true")
parser.add_argument("--sabotage", nargs="*", choices=SABOTAGE, metavar="NAME", help="By default, all of them.")
sys.exit(asyncio.run(main(parser.parse_args())))
