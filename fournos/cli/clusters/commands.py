"""The arguments and help of the commands for clusters. The work is imported when one runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fournos.cli.command import on_hub
from fournos.cli.flags import FlagsAnywhere, Output, Timeout, Watching, check_duration

if TYPE_CHECKING:
    from fournos.sdk.connection import Hub

app = typer.Typer(cls=FlagsAnywhere, help="Add, remove, cordon and lock clusters.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="CLUSTER")]
Owner = Annotated[str | None, typer.Option(metavar="NAME", help="Who you are. By default, your login name.")]
Force = Annotated[bool, typer.Option("--force", help="Even if the lock is somebody else's.")]


@on_hub(about_clusters=True)
async def clusters(
    hub: "Hub",
    names: Annotated[list[str] | None, typer.Argument(metavar="CLUSTER")] = None,
    output: Output = None,
    watch: Watching = False,
) -> None:
    """List clusters: health, GPUs used and free, and locks."""
    from fournos.cli.clusters import table

    await table.clusters(await hub.outside_teams(), names or (), output, watch)


@app.command()
@on_hub(about_clusters=True)
async def add(
    hub: "Hub",
    name: Name,
    file: Annotated[Path | None, typer.Option("--from", metavar="FILE", help="Its kubeconfig, if not yours.")] = None,
    from_context: Annotated[str | None, typer.Option(metavar="NAME", help="Its context, if not CLUSTER.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the credentials that it has.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only test the credentials.")] = False,
    wait: Annotated[bool, typer.Option(help="Wait until the daemon finds it healthy.")] = True,
    timeout: Timeout = "60s",
) -> None:
    """Test a cluster's credentials and give them to Fournos."""
    from fournos.cli.clusters import membership

    await membership.add(hub, name, file, from_context, replace=replace, dry_run=dry_run)
    if wait and not dry_run:
        await membership.wait_until_in_service(hub, name, timeout)


@app.command()
@on_hub()
async def access(hub: "Hub") -> None:
    """Print the namespaces, network policies and RBAC that a target needs."""
    from fournos.cli.clusters.access import access

    await access(hub)


@app.command()
@on_hub(about_clusters=True)
async def remove(hub: "Hub", name: Name, timeout: Timeout = None) -> None:
    """Let a cluster's running jobs finish, then forget it."""
    from fournos.cli.clusters import membership

    await membership.remove(hub, name, timeout)


@app.command()
@on_hub(about_clusters=True)
async def cordon(hub: "Hub", name: Name) -> None:
    """Keep new jobs off a cluster. Running jobs go on."""
    from fournos.cli.clusters import locks

    await locks.cordon(hub, name, cordoned=True)


@app.command()
@on_hub(about_clusters=True)
async def drain(
    hub: "Hub",
    name: Name,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which jobs would move.")] = False,
    until_empty: Annotated[bool, typer.Option("--until-empty", help="Also wait for those that stay to end.")] = False,
    timeout: Timeout = None,
) -> None:
    """Cordon a cluster, and move the running jobs that allow it."""
    from fournos.cli.clusters.drain import drain

    await drain(hub, name, dry_run=dry_run, until_empty=until_empty, timeout=timeout)


@app.command()
@on_hub(about_clusters=True)
async def uncordon(hub: "Hub", name: Name) -> None:
    """Let a cordoned cluster take jobs again."""
    from fournos.cli.clusters import locks

    await locks.cordon(hub, name, cordoned=False)


@app.command()
@on_hub(about_clusters=True)
async def forgive(hub: "Hub", name: Name, node: Annotated[str, typer.Argument(metavar="NODE")]) -> None:
    """Let jobs use an avoided node again, before its time is up."""
    from fournos.cli.clusters.forgive import forgive

    await forgive(hub, name, node)


@app.command()
@on_hub(about_clusters=True)
async def lock(
    hub: "Hub",
    name: Name,
    owner: Owner = None,
    ttl: Annotated[
        str | None, typer.Option(metavar="TIME", callback=check_duration, help="Unlock after 30m, 4h, 2d...")
    ] = None,
    force: Force = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the lock is held.")] = False,
    timeout: Timeout = None,
) -> None:
    """Take a whole cluster, once its running jobs have ended."""
    from fournos.cli.clusters import locks

    await locks.lock(hub, name, owner, ttl, force=force, wait=wait, timeout=timeout)


@app.command()
@on_hub(about_clusters=True)
async def unlock(hub: "Hub", name: Name, owner: Owner = None, force: Force = False) -> None:
    """Give a locked cluster back."""
    from fournos.cli.clusters import locks

    await locks.unlock(hub, name, owner, force=force)
