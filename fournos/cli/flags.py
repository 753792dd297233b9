"""The flags that commands share, which may stand before or after the command as with kubectl."""

import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fournos.sdk.options import HubOptions


class Format(StrEnum):
    WIDE = "wide"
    NAME = "name"
    JSON = "json"
    YAML = "yaml"


class Export(StrEnum):
    CSV = "csv"
    JSON = "json"


def check_duration(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[1-9][0-9]{0,5}[smhd]", text):
        raise typer.BadParameter(
            f"{text!r} is not a duration: use a number above 0 and one unit, such as 90s, 30m, 4h or 2d"
        )
    return text


def check_gpu_type(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[A-Za-z0-9]{1,63}", text):
        raise typer.BadParameter(f"{text!r} is not a GPU type, such as h100; `fournos clusters` lists them")
    return text


Output = Annotated[Format | None, typer.Option("--output", "-o", help="Another form of output.")]
Watching = Annotated[bool, typer.Option("--watch", "-w", help="Keep printing changes.")]
Timeout = Annotated[
    str | None, typer.Option(metavar="TIME", callback=check_duration, help="Stop waiting after 90s, 30m, 4h...")
]


def _namespace(variable: str, of: str) -> Any:
    return typer.Option(envvar=variable, metavar="NS", help=f"Where {of} are.")


@dataclass(frozen=True)
class HubFlags(HubOptions):
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NS", help="Where to look. Also for those below, if unset."),
    ] = None
    workload_namespace: Annotated[str | None, _namespace("FOURNOS_WORKLOAD_NAMESPACE", "jobs")] = None
    clusters_namespace: Annotated[str | None, _namespace("HEARTH_NAMESPACE", "clusters")] = None
    secrets_namespace: Annotated[str | None, _namespace("FOURNOS_SECRETS_NAMESPACE", "kubeconfigs")] = None
    context: Annotated[str | None, typer.Option(metavar="NAME", help="The hub's context.")] = None
    kubeconfig: Annotated[Path | None, typer.Option(metavar="FILE", help="The hub's kubeconfig.")] = None


_SWITCHES = (
    "-A",
    "--all-namespaces",
    "-w",
    "--watch",
    "-h",
    "--help",
    "--version",
    "--install-completion",
    "--show-completion",
)


class FlagsAnywhere(TyperGroup):
    """Hands the flags before a command's name to that command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for index, word in enumerate(args):
            if not word.startswith("-") and not (index and _takes_value(args[index - 1])):
                return super().parse_args(ctx, [word, *args[:index], *args[index + 1 :]])
        return super().parse_args(ctx, args)


def _takes_value(word: str) -> bool:
    return bool(re.fullmatch(r"-\w|--[\w-]+", word)) and word not in _SWITCHES
