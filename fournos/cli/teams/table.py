"""`fournos teams`. It reads only the ClusterQueues, so every member sees every team's totals."""

from fournos.cli.flags import Format
from fournos.cli.terminal import Columns, dump, say
from fournos.core.accounting.team_queue import TeamQueue
from fournos.sdk.connection import Hub
from fournos.views.teams import standings
from hearth.kueue import CLUSTER_QUEUES


async def teams(hub: Hub, output: Format | None) -> None:
    found = standings(await hub.teams(), await _queues(hub), hub.settings.gpu_resource_prefix)
    if output in (Format.JSON, Format.YAML):
        dump([each.to_json() for each in found], output)
    elif output is Format.NAME:
        say("\n".join(each.team.name for each in found))
    else:
        Columns(clip=output is None).print([each.row() for each in found])


async def _queues(hub: Hub) -> list[TeamQueue]:
    queues, names = await hub.read(CLUSTER_QUEUES, TeamQueue.of, namespaced=False), await hub.team_queues()
    return [queue for queue in queues.values() if queue.name in names]
