"""The model of effective training time, on cases that can be worked out on paper."""

import pytest

from benchmarks import training_time
from benchmarks.replay.traces import FaultKind


# 400 nodes meet 348 faults in 348 days, so a job on all of them meets one a day: 86,400 s, of which 905 s are lost.
@pytest.mark.parametrize(
    ("faults", "gpus", "trained", "passed"),
    [
        pytest.param({FaultKind.BAD_GPU: 348}, 3200, 85_495, 86_700, id="a start-up alone"),
        pytest.param({FaultKind.LOST: 348}, 3200, 85_495, 87_700, id="a wait"),
        pytest.param({FaultKind.LOST: 87, FaultKind.BAD_GPU: 261}, 3200, 85_495, 86_950, id="kinds by their share"),
        pytest.param({FaultKind.LOST: 348}, 1600, 171_895, 174_100, id="half the job meets half the faults"),
    ],
)
def test_effective_training_time(faults, gpus, trained, passed):
    found = training_time.effective({FaultKind.BAD_GPU: 0, FaultKind.LOST: 1000}, faults, gpus)
    assert found == pytest.approx(trained * 1800 / 1810 / passed)
