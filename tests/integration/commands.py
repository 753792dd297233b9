"""The commands, run in this process as the hub's administrator."""

import asyncio

from typer.testing import CliRunner

from fournos.cli import app
from tests.integration.hub import CLUSTERS_NS, SECRETS_NS


def environment(world):
    """The jobs' namespace comes from the context."""
    kubeconfig = str(world.sandbox.hub.kubeconfig)
    return {"KUBECONFIG": kubeconfig, "HEARTH_NAMESPACE": CLUSTERS_NS, "FOURNOS_SECRETS_NAMESPACE": SECRETS_NS}


def command_line(world):
    async def invoke(*args, code=0, stdin=None, **env):
        result = await asyncio.to_thread(
            CliRunner().invoke, app, list(map(str, args)), stdin, environment(world) | env, catch_exceptions=False
        )
        print("$ fournos", *args, "\n" + result.output[:5000])
        assert result.exit_code == code, result.output
        assert not [token for token in world.tokens.values() if token in result.output]
        return result

    return invoke
