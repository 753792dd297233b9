"""The arguments and help of the commands for jobs. The work is imported when one runs, so that `--help` is quick."""

from typing import TYPE_CHECKING, Annotated

import typer

from fournos.cli.command import on_hub, with_hub_flags
from fournos.cli.flags import Format, HubFlags, Output, Timeout, Watching
from fournos.hub.failure import Exit, Failure

if TYPE_CHECKING:
    from fournos.hub.connection import Hub

JobName = Annotated[str, typer.Argument(metavar="JOB")]


@on_hub()
async def jobs(
    hub: "Hub",
    names: Annotated[list[str] | None, typer.Argument(metavar="JOB")] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Only this owner's.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Only those pinned to it or on it.")] = None,
    active: Annotated[bool, typer.Option("--active", help="Only those that have not ended.")] = False,
    all_teams: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Of all teams that you may see.")] = False,
    output: Output = None,
    watch: Watching = False,
) -> None:
    """List jobs: phase, pin, placement and redirects."""
    from fournos.api import JOBS, Job
    from fournos.cli.listing import Listing
    from fournos.views.jobs import job_row

    def wanted(job: Job) -> bool:
        is_there = cluster is None or cluster in (job.spec.cluster, job.status.cluster)
        return is_there and owner in (None, job.spec.owner) and not (active and job.status.ended)

    is_filtered = active or owner is not None or cluster is not None
    teams = {team.namespace: team.name for team in await hub.teams()} if all_teams else None
    table = Listing(hub, JOBS, Job.of, job_row, names or (), output, wanted if is_filtered else None, teams)
    await table.show(sorted(await table.fetch(), key=lambda obj: obj["metadata"]["creationTimestamp"]), watch=watch)


@on_hub()
async def describe(hub: "Hub", name: JobName, output: Output = None) -> None:
    """Show why a job waits, its history and its pods."""
    from fournos.api import JOBS
    from fournos.cli.jobs import describe
    from fournos.cli.listing import print_object

    if output in (None, Format.WIDE):
        await describe.describe(hub, name)
    else:
        print_object(await hub.get(JOBS, name), output)


@with_hub_flags
def submit(
    flags: HubFlags,
    files: Annotated[list[str] | None, typer.Argument(metavar="FILE", help="YAML or JSON; - is stdin.")] = None,
    filename: Annotated[list[str] | None, typer.Option("--filename", "-f", metavar="FILE", help="The same.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say whether each would be accepted.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and exit with 3 unless every job succeeds.")] = False,
    timeout: Timeout = None,
    output: Output = None,
) -> None:
    """Create the jobs in a file."""
    from fournos.cli.jobs import manifests

    if not (named := [*(files or ()), *(filename or ())]):
        raise Failure("name a file, or - for stdin", Exit.USAGE)
    if wait and dry_run:
        raise Failure("--dry-run creates nothing to --wait for; drop one", Exit.USAGE)
    # Before the client is imported, which takes most of a second.
    documents, all_read = manifests.read_all(named)
    if not documents:
        raise Failure

    from fournos.cli import session
    from fournos.cli.jobs import submit

    session.run(
        flags,
        lambda connected: submit.submit(
            connected, documents, all_read=all_read, dry_run=dry_run, wait=wait, timeout=timeout, output=output
        ),
    )


@on_hub()
async def logs(
    hub: "Hub",
    name: JobName,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Wait for it to start, and follow it across restarts.")
    ] = False,
    worker: Annotated[int | None, typer.Option(min=0, metavar="N", help="Of this worker, not the launcher.")] = None,
    container: Annotated[str | None, typer.Option("--container", "-c", metavar="NAME", help="Of this one.")] = None,
    attempt: Annotated[int | None, typer.Option(min=1, metavar="N", help="Of an earlier attempt.")] = None,
    tail: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only the last lines.")] = None,
    all_pods: Annotated[
        bool, typer.Option("--all", help="Of all pods, merged, each line with its pod's name.")
    ] = False,
) -> None:
    """Print a job's output."""
    from fournos.cli.jobs.logs import logs
    from fournos.hub.logs import Choice

    await logs(hub, name, Choice(worker, container, attempt, tail, follow, all_pods))


@on_hub()
async def stop(
    hub: "Hub",
    names: Annotated[list[str], typer.Argument(metavar="JOB")],
    now: Annotated[bool, typer.Option("--now", help="Terminate, without a grace period.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until they have ended.")] = False,
    timeout: Timeout = None,
) -> None:
    """Stop jobs and release their quota."""
    from fournos.cli.jobs import stop

    await stop.stop(hub, names, now=now, wait=wait, timeout=timeout)


@on_hub()
async def suspend(hub: "Hub", names: Annotated[list[str], typer.Argument(metavar="JOB")]) -> None:
    """Stop jobs' pods and free their quota, until they are resumed."""
    from fournos.cli.jobs import stop

    await stop.suspend(hub, names, suspended=True)


@on_hub()
async def resume(hub: "Hub", names: Annotated[list[str], typer.Argument(metavar="JOB")]) -> None:
    """Let suspended jobs queue again."""
    from fournos.cli.jobs import stop

    await stop.suspend(hub, names, suspended=False)
