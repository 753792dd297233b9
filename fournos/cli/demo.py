"""`fournos demo`."""

import signal
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fournos.cli.sandbox import one_line_errors
from fournos.sandbox.errors import SandboxError


def demo(
    silent: Annotated[bool, typer.Option("--silent", help="Cut by swallowing every byte, not by refusing.")] = False,
    node: Annotated[bool, typer.Option("--node", help="Kill a node under a running gang instead.")] = False,
    gpu: Annotated[bool, typer.Option("--gpu", help="Break a GPU under a running gang instead.")] = False,
    svg: Annotated[Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also draw the run.")] = None,
) -> None:
    """Watch a cluster die and lose its waiting job to another, or a gang outlive a dead node or a bad GPU.

    Runs real API servers, real Kueue and the real daemon on this machine, with simulated nodes and pods. The first
    run downloads and compiles the programs. Exits with 1 if the failover did not happen.
    """
    if silent + node + gpu > 1:
        raise typer.BadParameter("--silent, --node and --gpu are different stories; choose one")
    if svg and not svg.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {svg.parent}", param_hint="--svg")
    with one_line_errors():
        import asyncio

        from fournos.cli import terminal
        from fournos.daemon import logging
        from fournos.sandbox import programs
        from fournos.sandbox.demo import bad_gpu, dead_cluster, dead_node, picture
        from fournos.sandbox.demo.screen import Screen
        from hearth.kube.errors import KubeError

        logging.configure("error", "text")
        # As after Ctrl-C, the sandbox's files are removed before we exit.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        programs.prepare()
        screen = Screen(terminal.console())
        try:
            story = (
                bad_gpu.perform if gpu else dead_node.perform if node else partial(dead_cluster.perform, silent=silent)
            )
            asyncio.run(story(screen))
            if svg:
                title = "fournos demo" + " --silent" * silent + " --node" * node + " --gpu" * gpu
                svg.write_text(picture.draw(screen.transcript, title), "utf-8")
        except (KubeError, OSError) as error:
            raise SandboxError(str(error)) from None
