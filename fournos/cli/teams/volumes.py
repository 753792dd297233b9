"""`fournos volumes`."""

from fournos.cli.flags import Format
from fournos.cli.terminal import Columns, dump, say
from fournos.sdk import volumes as claims
from fournos.sdk.connection import Hub
from fournos.views.volumes import claim_row


async def volumes(hub: Hub, output: Format | None) -> None:
    found = await claims.read(hub)
    if output in (Format.JSON, Format.YAML):
        dump(found.to_json(), output)
    elif output is Format.NAME:
        for name in dict.fromkeys(each.name for each in found.items):
            say(name)
    elif found.items:
        Columns().print([claim_row(each) for each in found.items])
    else:
        team = await hub.team()
        where = f"namespace {hub.settings.target_namespace_of(team)}"
        say(f"No volume claims of team {team.name} were found. They belong in {where} on each cluster.", stderr=True)
