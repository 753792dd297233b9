import asyncio
import json
import sys

import pytest

from tests.integration.hub import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.timeout(600)
async def test_the_generated_trace_costs_no_job_and_breaks_no_fence(tmp_path):
    """The replay has a control plane of its own. Its times are left alone: they depend on the machine."""
    replay = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "benchmarks.replay", "--results", tmp_path, cwd=ROOT
    )
    assert await replay.wait() == 0

    results = json.loads((tmp_path / "current-small.json").read_text())
    assert list(results["outcomes"]) == ["succeeded"]
    assert results["fenced"] > 0 and results["fenced_overlapping"] == []
    assert len(results["faults"]) == 10 and results["recoveries"]
    assert results["tracebacks"] == 0
    assert "in use, current" in (tmp_path / "current-small.svg").read_text()
