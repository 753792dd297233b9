"""The `fournos` command. Commands import what they need when they run, so that `--help` is quick."""

from typing import Annotated

import typer

from fournos.cli import completion, demo, sandbox, ui
from fournos.cli.clusters import commands as cluster_commands
from fournos.cli.doctor import command as doctor_command
from fournos.cli.flags import FlagsAnywhere
from fournos.cli.jobs import commands as job_commands
from fournos.cli.jobs import sessions
from fournos.cli.teams import commands as team_commands

app = typer.Typer(
    cls=FlagsAnywhere,
    help="Failover for GPU jobs on clusters that are shared through Kueue.",
    epilog="As with kubectl, -n, --context, --kubeconfig, -o and --watch may stand before or after the command.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(job_commands.jobs)
app.command()(job_commands.describe)
app.command()(job_commands.submit)
app.command()(job_commands.launch)
app.command()(job_commands.convert)
app.command()(job_commands.logs)
app.command("exec")(sessions.execute)
app.command()(sessions.port_forward)
app.command()(job_commands.wait)
app.command()(job_commands.stop)
app.command()(job_commands.suspend)
app.command()(job_commands.resume)
app.command()(job_commands.retry)
app.command()(job_commands.release)
app.command()(job_commands.delete)
app.command()(cluster_commands.clusters)
app.command()(team_commands.volumes)
app.command()(team_commands.teams)
app.command()(team_commands.usage)
app.command()(team_commands.faults)
app.command()(ui.ui)
app.command()(doctor_command.doctor)
app.command()(demo.demo)
app.command()(completion.completion)
app.add_typer(cluster_commands.app, name="cluster")
app.add_typer(sandbox.app, name="sandbox")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"fournos {version('fournos')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass


@app.command()
def run() -> None:
    """Run the daemon, with in-cluster credentials or else KUBECONFIG. Its settings are environment variables."""
    from fournos.config.environment import StartupError
    from fournos.daemon import main as daemon

    try:
        raise typer.Exit(daemon.main())
    except StartupError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


def main() -> None:
    app()
