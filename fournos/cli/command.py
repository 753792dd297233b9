"""Turns a function that works on the hub into a command, with the flags that say which hub."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import typer

from fournos.cli.flags import HubFlags
from fournos.sdk.failure import CommandError


@contextmanager
def reporting_failure() -> Iterator[None]:
    try:
        yield
    except CommandError as error:
        from fournos.cli import terminal

        if str(error):
            terminal.complain(error)
        raise typer.Exit(error.code) from None


def with_hub_flags(body: Callable[..., None]) -> Callable[..., None]:
    """For a function whose first parameter is the HubFlags."""
    shared = inspect.signature(HubFlags).parameters
    parameters = [*list(inspect.signature(body).parameters.values())[1:], *shared.values()]

    def command(**arguments: Any) -> None:
        flags = HubFlags(**{name: arguments.pop(name) for name in shared})
        with reporting_failure():
            body(flags, **arguments)

    command.__name__, command.__doc__ = body.__name__, body.__doc__
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def on_hub(*, about_clusters: bool = False) -> Callable[[Callable[..., Awaitable[None]]], Callable[..., None]]:
    """For a coroutine whose first parameter is the connected Hub."""

    def decorate(body: Callable[..., Awaitable[None]]) -> Callable[..., None]:
        @wraps(body)
        def connect(flags: HubFlags, /, **arguments: Any) -> None:
            from fournos.cli.session import run

            run(flags, lambda connected: body(connected, **arguments), about_clusters=about_clusters)

        return with_hub_flags(connect)

    return decorate
