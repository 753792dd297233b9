import pytest

from fournos.api import Cause
from fournos.backends.native.secret_values import encodings, hide, hide_in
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


@pytest.mark.parametrize(
    "printed",
    cases(
        as_it_is=("a/b\\c'ü\"d",),
        in_a_url=("a%2Fb%5Cc%27%C3%BC%22d",),
        in_json=(r"a/b\\c'\u00fc\"d",),
        in_a_traceback=(r"""a/b\\c\'ü"d""",),
        in_base64=("YS9iXGMnw7wiZA==",),
    ),
)
def test_a_secret_is_hidden_in_its_usual_encodings(printed):
    assert hide(f"no access for {printed}.", encodings("a/b\\c'ü\"d")) == "no access for [redacted]."
