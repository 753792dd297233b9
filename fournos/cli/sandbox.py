"""`fournos sandbox`: a fleet on this machine to play with. Imports wait in the commands, so that `--help` is quick."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from fournos.sandbox.errors import SandboxError

app = typer.Typer(
    help="Run real API servers and real Kueue on this machine, with simulated GPU nodes.", no_args_is_help=True
)
node_app = typer.Typer(help="Make a simulated node fail, and heal it.", no_args_is_help=True)
image_app = typer.Typer(help="Make an image unpullable on one cluster, and heal it.", no_args_is_help=True)
app.add_typer(node_app, name="node")
app.add_typer(image_app, name="image")

Cluster = Annotated[str, typer.Argument(metavar="NAME", help="A target cluster.")]
OnCluster = Annotated[str, typer.Argument(metavar="CLUSTER", help="A target cluster.")]
Node = Annotated[str, typer.Argument(metavar="NODE", help="One of its nodes, such as east-0.")]
Image = Annotated[str, typer.Argument(metavar="IMAGE", help="The image, spelt as in the pod.")]


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        if not all(map(find_spec, ("filelock", "rattler", "trustme"))):
            raise SandboxError("the sandbox needs the extra `sandbox`: install Fournos as 'fournos[sandbox]'")
        yield
    except SandboxError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


@app.command()
def up(
    clusters: Annotated[str, typer.Option(help="The targets' names, separated by commas.")] = "east,west",
    daemon: Annotated[bool, typer.Option(help="Run the Fournos daemon in it.")] = True,
    prometheus: Annotated[bool, typer.Option(help="Have a Prometheus scrape the daemon, with the alerts.")] = False,
    teams: Annotated[str, typer.Option(help="Teams that share the fleet, separated by commas.")] = "",
    archive: Annotated[bool, typer.Option(help="Keep whole logs in an S3 server of the sandbox's own.")] = False,
) -> None:
    """Start the sandbox in the background. The first run downloads and compiles its programs."""
    with one_line_errors():
        from fournos.sandbox import control, names, programs, progress

        targets = [name.strip() for name in clusters.split(",")]
        names.check_targets(targets)
        team_names = [name.strip() for name in teams.split(",")] if teams else []
        names.check_team_names(team_names)
        if prometheus and not daemon:
            raise SandboxError("--prometheus scrapes the sandbox's daemon, so it cannot go with --no-daemon")
        if archive and not daemon:
            raise SandboxError("--archive is for the sandbox's daemon, so it cannot go with --no-daemon")
        # As after Ctrl-C, a half-started sandbox is stopped before we exit.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        programs.prepare()
        kubectl = programs.ensure("kubectl")
        if prometheus:
            programs.ensure("prometheus")
        if archive:
            programs.ensure("minio")
        if team_names:
            programs.ensure("helm")
        with progress.step(f"Starting a hub and {', '.join(targets)}"):
            state = control.start(targets, daemon=daemon, prometheus=prometheus, teams=team_names, archive=archive)
    job = shlex.quote(f"{state['directory']}/job.yaml")
    monitoring = [f"Prometheus: {state['prometheus']}", f"A dashboard to import into Grafana: {state['dashboard']}", ""]
    members = [f"  export KUBECONFIG={shlex.quote(path)}  # {team}" for team, path in state["members"].items()]
    settings = f"FOURNOS_TEAMS={shlex.quote(state['teams'])} " if members else ""
    lines = [
        "The sandbox is up. Its API servers and Kueue are real; its nodes and pods are simulated.",
        "",
        f"  export KUBECONFIG={shlex.quote(state['kubeconfig'])}",
        f'  export PATH={shlex.quote(str(kubectl.parent))}:"$PATH"  # kubectl',
        "",
        *(monitoring if prometheus else []),
        *(["Or, with only the rights of a team's member:", *members, ""] if members else []),
        "Try:",
        *([] if daemon else [f"  {settings}FOURNOS_HTTP_HOST=127.0.0.1 fournos run &"]),
        "  kubectl get fournosclusters",
        f"  fournos sandbox cut {targets[0]}",
        f"  kubectl create -f {job}  # pinned to {targets[0]}",
        "  kubectl get fournosjobs --watch",
        f"  fournos sandbox heal {targets[0]}",
        "  fournos sandbox down",
    ]
    typer.echo("\n".join(lines))


@app.command()
def status() -> None:
    """Show the links and the processes. Exits with 1 unless everything is running."""
    state = _ask("status")
    exit_codes: dict[str, int | None] = state["exit_codes"]
    rows = {
        "kubeconfig": state["kubeconfig"],
        **{f"member of {team}": path for team, path in state.get("members", {}).items()},
        "logs": state["directory"],
        "metrics": f"{state['daemon']}/metrics" if state["daemon"] else "none: the daemon was not started",
        **({"alerts": f"{state['prometheus']}/alerts", "dashboard": state["dashboard"]} if state["prometheus"] else {}),
        "supervisor": f"running, pid {state['pid']}",
        **{name: "running" if code is None else f"exited with {code}" for name, code in exit_codes.items()},
        **{f"link to {name}": link for name, link in state["links"].items()},
    }
    width = max(map(len, rows))
    typer.echo("\n".join(f"{name:<{width}}  {value}" for name, value in rows.items()))
    if any(code is not None for code in exit_codes.values()):
        raise typer.Exit(1)


@app.command()
def cut(
    name: Cluster,
    silent: Annotated[bool, typer.Option("--silent", help="Swallow every byte instead of refusing.")] = False,
) -> None:
    """Cut the hub's link to a target. Its pods carry on."""
    typer.echo(f"The link to {name} is {_ask('silence' if silent else 'refuse', name)['links'][name]}.")


@app.command()
def heal(name: Cluster) -> None:
    """Restore the hub's link to a target."""
    typer.echo(f"The link to {name} is {_ask('heal', name)['links'][name]}.")


@app.command()
def down() -> None:
    """Stop the sandbox, if one is running, and discard everything in it but the logs."""
    with one_line_errors():
        from fournos.sandbox import control

        with suppress(control.NotRunning):
            control.stop()
    typer.echo("The sandbox is down.")


@node_app.command()
def kill(cluster: OnCluster, node: Node) -> None:
    """The node stops answering. Its pods are left as they are, and cannot finish terminating."""
    _ask("node kill", cluster, node)
    typer.echo(f"{node} is unreachable. A real cluster would take about 50 s to notice.")


@node_app.command()
def shutdown(cluster: OnCluster, node: Node) -> None:
    """The node shuts down gracefully: its pods get SIGTERM, and end without being deleted."""
    _ask("node shutdown", cluster, node)
    typer.echo(f"{node} is shutting down.")


@node_app.command()
def reject(cluster: OnCluster, node: Node) -> None:
    """The node stays Ready, and fails every new pod with UnexpectedAdmissionError."""
    _ask("node reject", cluster, node)
    typer.echo(f"{node} rejects new pods.")


@node_app.command()
def gpu_fault(cluster: OnCluster, node: Node) -> None:
    """The node stays Ready. Its pods die of an uncorrectable ECC error, and their peers of a closed connection."""
    _ask("node gpu-fault", cluster, node)
    typer.echo(f"{node} has a bad GPU.")


@node_app.command()
def hang(cluster: OnCluster, node: Node) -> None:
    """The node stays Ready. Its pods and their gangs stop printing, and get no nearer to their end."""
    _ask("node hang", cluster, node)
    typer.echo(f"The programs on {node} hang.")


@node_app.command("heal")
def heal_node(cluster: OnCluster, node: Node) -> None:
    """The node works again, and stops the pods that were deleted meanwhile."""
    _ask("node heal", cluster, node)
    typer.echo(f"{node} is healthy.")


@image_app.command("break")
def break_image(cluster: OnCluster, image: Image) -> None:
    """Pulls of the image fail on this cluster. Containers that run carry on."""
    _ask("image break", cluster, image)
    typer.echo(f"{cluster} cannot pull {image}.")


@image_app.command("heal")
def heal_image(cluster: OnCluster, image: Image) -> None:
    """The image can be pulled again."""
    _ask("image heal", cluster, image)
    typer.echo(f"{cluster} can pull {image}.")


def _ask(command: str, *arguments: str) -> dict[str, Any]:
    with one_line_errors():
        from fournos.sandbox import control

        return control.ask(command, *arguments)
