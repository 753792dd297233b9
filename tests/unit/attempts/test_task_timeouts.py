"""A pipeline's tasks get the run's time, and not Tekton's default of 60 minutes."""

import pytest

from fournos.backends.tekton.manifests import with_task_timeouts

PIPELINE = {"spec": {"tasks": [{"name": "train"}, {"name": "own", "timeout": "5m"}], "finally": [{"name": "clean"}]}}


@pytest.mark.parametrize(
    ("pipeline", "tasks", "final", "expected"),
    [
        pytest.param(PIPELINE, "24h0m0s", "1h0m0s", {"train": "24h0m0s", "clean": "1h0m0s"}, id="a task's own wins"),
        pytest.param(PIPELINE, "0", "2h", {"train": "0", "clean": "2h"}, id="no limit"),
        pytest.param(PIPELINE, "1.5h", "90m1ms", {"train": "1.5h"}, id="a finally timeout that Tekton would refuse"),
        pytest.param(PIPELINE, "1h", "0", {"train": "1h"}, id="no limit for finally only"),
        pytest.param(None, "24h", "1h", {}, id="the Pipeline is gone"),
    ],
)
def test_task_timeouts(pipeline, tasks, final, expected):
    run = with_task_timeouts({"spec": {"timeouts": {"tasks": tasks, "finally": final}}}, pipeline)
    assert {each["pipelineTaskName"]: each["timeout"] for each in run["spec"].get("taskRunSpecs", ())} == expected
