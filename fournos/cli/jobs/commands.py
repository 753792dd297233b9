"""The arguments and help of the commands for jobs. The work is imported when one runs, so that `--help` is quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fournos.cli.command import on_hub, reporting_failure, with_hub_flags
from fournos.cli.flags import Format, HubFlags, Output, Timeout, Watching, check_duration, check_gpu_type
from fournos.cli.jobs.completion import job_names, sweep_names
from fournos.sdk.failure import CommandError, Exit

if TYPE_CHECKING:
    from fournos.sdk.connection import Hub

JobName = Annotated[str, typer.Argument(metavar="JOB", autocompletion=job_names)]
JobNames = Annotated[list[str] | None, typer.Argument(metavar="JOB", autocompletion=job_names)]
OfSweep = Annotated[
    str | None, typer.Option(metavar="NAME", autocompletion=sweep_names, help="The jobs of this sweep.")
]
Files = Annotated[list[str] | None, typer.Argument(metavar="FILE", help="YAML or JSON; - is stdin.")]
MoreFiles = Annotated[list[str] | None, typer.Option("--filename", "-f", metavar="FILE", help="The same.")]
GpuType = Annotated[
    str | None, typer.Option(metavar="TYPE", callback=check_gpu_type, help="For a manifest that names none: h100...")
]
SweepValues = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUES", help="A job for each, such as LR=1e-3,1e-4 or SEED=1..5.")
]
MaxRunning = Annotated[
    int | None, typer.Option(min=1, max=2**31 - 1, metavar="N", help="Run at most this many of the sweep at once.")
]
Workdir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Start in a copy of this folder, less what .gitignore names.")
]
Secrets = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Pass this variable of yours on, in a Secret.")]
Replace = Annotated[
    bool, typer.Option("--replace", help="Stop a job of the same name, and keep its history and logs in this one.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say whether each would be accepted.")]
Check = Annotated[bool, typer.Option(help="First see whether it could run, and refuse it if not.")]
WaitForEnd = Annotated[bool, typer.Option("--wait", help="Wait, and exit with 3 unless every job succeeds.")]


def _duration(description: str) -> Any:
    return typer.Option(metavar="TIME", callback=check_duration, help=description)


@on_hub()
async def jobs(
    hub: "Hub",
    names: JobNames = None,
    sweep: OfSweep = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Only this owner's.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Only those pinned to it or on it.")] = None,
    phase: Annotated[
        list[str] | None, typer.Option("--phase", metavar="PHASE", help="Only those in it, such as failed,stopped.")
    ] = None,
    active: Annotated[bool, typer.Option("--active", help="Only those that have not ended.")] = False,
    all_teams: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Of all teams that you may see.")] = False,
    output: Output = None,
    watch: Watching = False,
) -> None:
    """List jobs: phase, pin, placement and redirects."""
    from fournos.api import JOBS, SWEEP_LABEL, Job
    from fournos.cli.listing import Listing
    from fournos.sdk.phases import is_in, parse_phases
    from fournos.views.jobs import job_row

    phases = parse_phases(name for each in phase or () for name in each.split(","))

    def wanted(job: Job) -> bool:
        is_there = cluster is None or cluster in (job.spec.cluster, job.status.cluster)
        is_member = sweep in (None, job.meta.labels.get(SWEEP_LABEL))
        is_in_phase = (not phases or is_in(job, phases)) and not (active and job.has_ended)
        return is_there and is_member and is_in_phase and owner in (None, job.spec.owner)

    is_filtered = active or phases or (owner, cluster, sweep) != (None, None, None)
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
    files: Files = None,
    filename: MoreFiles = None,
    gpu_type: GpuType = None,
    workdir: Workdir = None,
    secret: Secrets = None,
    sweep: SweepValues = None,
    max_running: MaxRunning = None,
    replace: Replace = False,
    dry_run: DryRun = False,
    check: Check = True,
    wait: WaitForEnd = False,
    timeout: Timeout = None,
    output: Output = None,
) -> None:
    """Create the jobs in a file: FournosJobs, PyTorchJobs, MPIJobs or batch Jobs."""
    from fournos.cli.jobs import convert, manifests
    from fournos.cli.terminal import warn
    from fournos.sdk.launch import secret_uploads
    from fournos.sdk.upload import Upload

    _refuse_waiting_for_nothing(wait, dry_run)
    # Before the client is imported, which takes most of a second.
    values = convert.parse_sweep(sweep, max_running)
    documents, all_read = manifests.read_all(_named_files(files, filename))
    if not documents:
        raise CommandError
    uploads = secret_uploads(secret or ()) + ([Upload.of_folder(workdir, warn)] if workdir else [])

    from fournos.cli import session
    from fournos.cli.jobs import submit

    options = submit.Options(gpu_type, values, dry_run, check, wait, timeout, output, uploads, replace)
    session.run(flags, lambda hub: submit.submit(hub, documents, options, all_read=all_read))


def convert(
    files: Files = None,
    filename: MoreFiles = None,
    gpu_type: GpuType = None,
    sweep: SweepValues = None,
    max_running: MaxRunning = None,
) -> None:
    """Print the FournosJob for a PyTorchJob, an MPIJob or a batch Job. It needs no hub."""
    from fournos.cli.jobs import convert

    with reporting_failure():
        convert.convert(_named_files(files, filename), gpu_type, convert.parse_sweep(sweep, max_running))


@with_hub_flags
def launch(
    flags: HubFlags,
    image: Annotated[str, typer.Option("--image", metavar="IMAGE", help="The container image.")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="What every node runs; else the image's own.")
    ] = None,
    gpus: Annotated[str | None, typer.Option(metavar="TYPE:N", help="Of each node, such as h100:8.")] = None,
    nodes: Annotated[int, typer.Option(min=1, max=513, metavar="N", help="How many pods, set up for torchrun.")] = 1,
    cpus: Annotated[str | None, typer.Option(metavar="N", help="To request on each node; else 1 for each GPU.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="The same, such as 64Gi; else 4Gi a GPU.")] = None,
    env: Annotated[list[str] | None, typer.Option("--env", "-e", metavar="NAME=VALUE", help="A variable.")] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Else one is made up.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Pin it to this one, which it shares.")] = None,
    priority: Annotated[str | None, typer.Option(metavar="CLASS", help="A WorkloadPriorityClass.")] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Who it belongs to.")] = None,
    workdir: Workdir = None,
    setup: Annotated[str | None, typer.Option(metavar="CMD", help="A shell command that each node runs first.")] = None,
    secret: Secrets = None,
    file: Annotated[
        list[Path] | None, typer.Option("--file", metavar="FILE", help="A text file to take along, into /files.")
    ] = None,
    volume: Annotated[
        list[str] | None, typer.Option(metavar="CLAIM:/PATH", help="Mount a volume claim; add :ro to only read it.")
    ] = None,
    notify: Annotated[
        list[str] | None, typer.Option(metavar="WHEN", help="Tell the team of any of end,restart,stalled.")
    ] = None,
    restarts: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Restart it this often if a GPU, node or cluster fails, one copy at a time."
        ),
    ] = None,
    lease: Annotated[str | None, _duration("With --restarts, how long it may run out of touch; else 5m.")] = None,
    retries: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Restart it this often if the program itself fails.")
    ] = None,
    hang_timeout: Annotated[str | None, _duration("End an attempt that prints nothing for this long.")] = None,
    time: Annotated[str | None, _duration("Fail it this long after its launch, restarts included.")] = None,
    grace: Annotated[str | None, _duration("How long it has from SIGTERM to SIGKILL; else 30s.")] = None,
    sweep: SweepValues = None,
    max_running: MaxRunning = None,
    replace: Replace = False,
    dry_run: DryRun = False,
    check: Check = True,
    wait: WaitForEnd = False,
    timeout: Timeout = None,
    output: Output = None,
) -> None:
    """Run a command in an image, with no manifest."""
    from fournos.cli.jobs import convert
    from fournos.cli.terminal import warn
    from fournos.convert.launch import LaunchOptions
    from fournos.sdk.launch import prepare
    from hearth.api import duration

    _refuse_waiting_for_nothing(wait, dry_run)
    values = convert.parse_sweep(sweep, max_running)
    asked = LaunchOptions(
        image,
        command or (),
        gpus=gpus,
        nodes=nodes,
        cpus=cpus,
        memory=memory,
        env=env or (),
        name=name,
        cluster=cluster,
        priority=priority,
        owner=owner,
        restarts=restarts,
        lease=duration(lease) if lease else None,
        retries=retries,
        hang_timeout=duration(hang_timeout) if hang_timeout else None,
        time=duration(time) if time else None,
        grace=duration(grace) if grace else None,
        volumes=volume or (),
        notify=notify or (),
        setup=setup,
    )
    job, uploads = prepare(asked, file or (), workdir, secret or (), warn)

    from fournos.cli import session
    from fournos.cli.jobs import submit

    options = submit.Options(None, values, dry_run, check, wait, timeout, output, uploads, replace)
    session.run(flags, lambda hub: submit.submit(hub, [("launch", job)], options))


def _named_files(files: list[str] | None, more: list[str] | None) -> list[str]:
    if not (named := [*(files or ()), *(more or ())]):
        raise CommandError("name a file, or - for stdin", Exit.USAGE)
    return named


def _refuse_waiting_for_nothing(wait: bool, dry_run: bool) -> None:
    if wait and dry_run:
        raise CommandError("--dry-run creates nothing to --wait for; drop one", Exit.USAGE)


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
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Only lines of the last 10m or 2h, or from a time on.")
    ] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Begin each line with its time, in UTC.")] = False,
) -> None:
    """Print a job's output."""
    from fournos.cli.jobs.logs import logs
    from fournos.sdk.logs import Choice, time_of

    await logs(hub, name, Choice(worker, container, attempt, tail, follow, all_pods, time_of(since)), timestamps)


@on_hub()
async def wait(hub: "Hub", names: JobNames = None, sweep: OfSweep = None, timeout: Timeout = None) -> None:
    """Wait until jobs have ended, and exit with 3 unless every one succeeded."""
    from fournos.cli.jobs import wait
    from fournos.cli.jobs.selection import Selection

    await wait.wait(Selection(hub, names, sweep), timeout)


@on_hub()
async def stop(
    hub: "Hub",
    names: JobNames = None,
    sweep: OfSweep = None,
    now: Annotated[bool, typer.Option("--now", help="Terminate, without a grace period.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until they have ended.")] = False,
    timeout: Timeout = None,
) -> None:
    """Stop jobs and release their quota."""
    from fournos.cli.jobs import stop
    from fournos.cli.jobs.selection import Selection

    await stop.stop(Selection(hub, names, sweep), now=now, wait=wait, timeout=timeout)


@on_hub()
async def suspend(hub: "Hub", names: JobNames = None, sweep: OfSweep = None) -> None:
    """Stop jobs' pods and free their quota, until they are resumed."""
    from fournos.cli.jobs import stop
    from fournos.cli.jobs.selection import Selection

    await stop.suspend(Selection(hub, names, sweep), suspended=True)


@on_hub()
async def resume(hub: "Hub", names: JobNames = None, sweep: OfSweep = None) -> None:
    """Let suspended jobs queue again."""
    from fournos.cli.jobs import stop
    from fournos.cli.jobs.selection import Selection

    await stop.suspend(Selection(hub, names, sweep), suspended=False)


@on_hub()
async def retry(
    hub: "Hub",
    names: JobNames = None,
    sweep: OfSweep = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only those that have failed.")] = False,
    wait: WaitForEnd = False,
    timeout: Timeout = None,
) -> None:
    """Run ended jobs again. They keep their history and logs."""
    from fournos.cli.jobs import retry
    from fournos.cli.jobs.selection import Selection

    await retry.retry(Selection(hub, names, sweep), only_failed=failed, wait=wait, timeout=timeout)


@with_hub_flags
def release(
    flags: HubFlags, name: JobName, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False
) -> None:
    """State that a job's old pods are off, so that it stops waiting for proof of that."""
    from fournos.cli.jobs import release

    release.release(flags, name, confirmed=yes)


@on_hub()
async def delete(
    hub: "Hub",
    names: JobNames = None,
    sweep: OfSweep = None,
    wait: Annotated[bool, typer.Option(help="Until they are gone.")] = True,
    timeout: Timeout = None,
) -> None:
    """Delete jobs, with their pods and logs. Running ones are stopped first."""
    from fournos.cli.jobs import stop
    from fournos.cli.jobs.selection import Selection

    await stop.delete(Selection(hub, names, sweep), wait=wait, timeout=timeout)
