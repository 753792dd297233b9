"""`fournos cluster drain`. The daemon does the moving, so it goes on if the command is interrupted."""

import asyncio
from datetime import UTC, datetime

from fournos.api import JOBS, Job
from fournos.backends.review import list_nodes
from fournos.cli.terminal import say, warn
from fournos.core.attempts import failure_policy
from fournos.core.fleet import Fleet
from fournos.core.scheduling.capacity import Nodes
from fournos.core.snapshot import JobInFleet
from fournos.sdk.connection import Hub, target_client
from fournos.sdk.failure import CommandError
from fournos.views.cells import counted
from hearth.api import CLUSTERS
from hearth.kube.errors import KubeError
from hearth.kube.informer import Informer
from hearth.objects import Key, listing


async def drain(hub: Hub, name: str, *, dry_run: bool, until_empty: bool, timeout: str | None) -> None:
    await hub.get(CLUSTERS, name)
    namespaces = [team.namespace for team in await hub.teams()]
    fleets = {each: await hub.in_namespace(each).fleet() for each in namespaces}
    informers = [Informer(hub.client, JOBS, Job.of, each) for each in namespaces]

    def title(key: Key) -> str:
        return str(key) if len(namespaces) > 1 else key.name

    def on_it() -> dict[Key, Job]:
        jobs = (each for informer in informers for each in informer.items())
        return {key: job for key, job in jobs if job.status.holds_quota and job.status.cluster == name}

    async with hub.watch(*informers) as watch:
        for key in (key for informer in informers for key in informer.unreadable):
            warn(f"job {title(key)} cannot be read, and stays where it is")
        left = on_it()
        nodes = await _other_nodes(hub, fleets[namespaces[0]], name) if left else {}
        for key, job in sorted(left.items()):
            s = JobInFleet(job=job, now=datetime.now(UTC), fleet=fleets[key.namespace], nodes=nodes, timeouts=None)
            why = failure_policy.why_it_may_not_move(s)
            say(
                f"job {title(key)} stays, because {why}"
                if why
                else f"job {title(key)} {'would move' if dry_run else 'moves'}"
            )
        if dry_run:
            say(f"cluster {name} would be cordoned (dry run)")
            return
        await hub.client.patch(CLUSTERS, name, hub.namespaces.clusters, {"spec": {"cordoned": True, "drain": True}})
        say(f"cluster {name} cordoned")

        def is_done() -> bool:
            before, now = set(left), on_it()
            for key in sorted(before - now.keys()):
                del left[key]
                say(f"job {title(key)} has left; {counted(len(left), 'job')} still there")
            return not now or (not until_empty and all(map(_stays, now.values())))

        await watch.until(
            is_done, timeout, f"jobs are still on cluster {name}; the drain goes on until you uncordon it"
        )
        staying = [title(key) for key in on_it()]
    say(f"cluster {name} drained" + (f", but for the jobs that stay: {listing(staying)}" if staying else ""))


def _stays(job: Job) -> bool:
    attempt = job.status.open_attempt
    return bool(job.traits.locks or (attempt and attempt.stays_because and not attempt.ending))


async def _other_nodes(hub: Hub, fleet: Fleet, drained: str) -> dict[str, Nodes]:
    """The daemon moves a job only if its pods fit the nodes of another cluster."""
    nodes = {}

    async def read(name: str) -> None:
        try:
            async with target_client(await hub.credentials(name)) as target:
                found = await list_nodes(target)
            nodes[name] = Nodes(found, frozenset(fleet.cluster(name).avoided_nodes))
        except (CommandError, KubeError) as error:
            warn(f"the plan does not know whether the jobs fit the nodes of cluster {name}: {error}")

    await asyncio.gather(*(read(name) for name, each in fleet.clusters.items() if name != drained and each.takes_work))
    return nodes
