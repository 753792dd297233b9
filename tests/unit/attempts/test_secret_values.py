import pytest

from fournos.api import Cause
from fournos.backends.native.secret_values import hide_in
from fournos.core.observation import Failure, State
from tests.unit.snapshots import cases, launcher

SAID = "The launcher failed\nno access for open-sesame-2, nor for open-sesame"


@pytest.mark.parametrize(
    ("values", "shown"),
    cases(
        not_read_yet=(None, "The launcher failed"),
        none_printed=(["something else"], SAID),
        one_inside_another=(
            ["open-sesame", "open-sesame-2"],
            "The launcher failed\nno access for [redacted], nor for [redacted]",
        ),
    ),
)
def test_a_pods_last_lines_are_shown_without_its_secrets(values, shown):
    member = hide_in(launcher(State.FAILED, detail=SAID, failure=Failure(Cause.PROGRAM_FAILED, SAID)), values)
    assert (member.detail, member.failure.message) == (shown, shown)
