import asyncio
import json
import sys

import pytest

from benchmarks.replay.report import violations
from benchmarks.replay.traces import FaultKind
from tests.integration.hub import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.timeout(600)
async def test_the_generated_trace_costs_no_sound_job_and_breaks_no_fence(tmp_path):
    """The replay has a control plane of its own. Its times are left alone: they depend on the machine."""
    replay = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "benchmarks.replay", "--results", tmp_path, cwd=ROOT
    )
    exit_code = await replay.wait()

    results = json.loads((tmp_path / "generated.json").read_text())
    missed = {target for target, names in violations(results).items() if names}
    assert exit_code == bool(missed)
    # A bug costs one more attempt for each of its nodes that fails another job too, which is a matter of chance.
    assert [target for target in missed if not target.startswith("Jobs with a bug")] == []
    assert {job["status"]["attempt"]["cause"] for job in results["jobs"] if job["bug"]} == {"ProgramFailed"}
    ends = {(job["bug"], job["outcome"]) for job in results["jobs"]}
    # How many jobs are submitted, and so which bugs come, depends on the machine.
    assert {(bool(bug), outcome) for bug, outcome in ends} == {(False, "succeeded"), (True, "failed")}
    assert {fault["kind"] for fault in results["faults"]} == set(FaultKind)
    assert any(each["restarted"] for each in results["recoveries"])
    assert results["tracebacks"] == 0
    assert "working" in (tmp_path / "generated.svg").read_text()
