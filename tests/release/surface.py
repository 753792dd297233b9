"""Describes the public surface of the installed code as plain data, in the form of the release's surface.json."""

import inspect
import re
import subprocess
import sys
from enum import EnumType

import typer

from fournos import barrier
from fournos.cli import app


def commands(command=None, path="fournos"):
    """Each command's flags by every spelling, and its arguments by position."""
    command = command or typer.main.get_command(app)
    arguments = [param for param in command.params if param.param_type_name == "argument"]
    options = [param for param in command.params if param.param_type_name == "option"]
    words = {f"#{position}": _parameter(param) for position, param in enumerate(arguments, 1)}
    words |= {flag: _parameter(param) for param in options for flag in (*param.opts, *param.secondary_opts)}
    found = {path: words}
    for name, child in getattr(command, "commands", {}).items():
        found |= commands(child, f"{path} {name}")
    return found


def _parameter(param):
    """As a JSON schema, so that one comparison serves for all."""
    kind = param.type_descriptor.annotation
    facts = {
        "mandatory": param.required or None,
        "switch": getattr(param, "is_flag", False) or None,
        "many": param.multiple or param.nargs == -1 or None,
        "default": str(param.default) if param.default else None,
        "variable": param.envvar,
        "enum": [choice.value for choice in kind] if isinstance(kind, EnumType) else None,
        "minimum": param.min,
        "maximum": param.max,
    }
    return {key: value for key, value in facts.items() if value is not None}


def settings(*models):
    """Each variable's JSON schema, which has its default and its limits."""
    return {
        model.model_config["env_prefix"] + name.upper(): {key: value for key, value in schema.items() if key != "title"}
        for model in models
        for name, schema in model.model_json_schema()["properties"].items()
    }


def barrier_surface():
    usage = subprocess.run([sys.executable, barrier.__file__, "--help"], capture_output=True, text=True, check=True)
    errors = {name: getattr(barrier, name) for name in barrier.__all__ if inspect.isclass(getattr(barrier, name))}
    return {
        "parameters": [[each.name, each.default] for each in inspect.signature(barrier.barrier).parameters.values()],
        "errors": {name: [base.__name__ for base in error.__mro__[1:-2]] for name, error in errors.items()},
        "usage": re.findall(r"\[(.+?)]", usage.stdout.partition("\n\n")[0]),
    }
