"""Turns a coroutine that works on the hub into a command."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from fournos.cli.flags import HubFlags


def on_hub(*, about_clusters: bool = False) -> Callable[[Callable[..., Awaitable[None]]], Callable[..., None]]:
    """Makes a command of a coroutine whose first parameter is the Hub, by adding the flags that say which."""

    def decorate(body: Callable[..., Awaitable[None]]) -> Callable[..., None]:
        shared = inspect.signature(HubFlags).parameters
        parameters = [*list(inspect.signature(body).parameters.values())[1:], *shared.values()]

        def command(**arguments: Any) -> None:
            from fournos.cli import hub

            flags = HubFlags(**{name: arguments.pop(name) for name in shared})
            hub.run(flags, lambda connected: body(connected, **arguments), about_clusters=about_clusters)

        command.__name__, command.__doc__ = body.__name__, body.__doc__
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return decorate
