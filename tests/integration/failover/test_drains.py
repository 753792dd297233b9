"""The real `kubectl drain` on a target. Nodes and kubelets are simulated."""

import pytest

from fournos.sandbox.nodes import add_nodes
from tests.builders import gpus, run
from tests.integration.hub import tool


async def test_a_drain_moves_a_job_that_may_restart_and_waits_for_any_other(fleet):
    for name, limit in (("moves", {"disruptionLimit": 1}), ("holds", {})):
        await fleet.submit(name, cluster="east", exclusive=False, hardware=gpus(1), run=run(**limit))
        await fleet.job(name, "Running")
    await add_nodes(fleet.server("east").client, "spare")

    def drain(*flags):
        return tool("kubectl", fleet.server("east"), "drain", "east-0", "--delete-emptydir-data", *flags)

    with pytest.raises(AssertionError, match="disruption budget"):
        await drain("--timeout=3s")
    await fleet.job("moves", "Running", disruptions=1)
    await fleet.finish("east", "holds")
    await fleet.job("holds", "Succeeded")
    await drain()
