import pytest

from fournos.controller.accounting.team_reporter import why_unreadable
from hearth.kube.errors import Forbidden, Unreachable


@pytest.mark.parametrize(
    ("error", "advises"),
    [(Forbidden("no such right"), True), (Unreachable("no answer"), False)],
    ids=["a right is missing", "the hub does not answer"],
)
def test_an_upgrade_is_advised_only_where_it_could_help(error, advises):
    why = why_unreadable("vision", error)
    assert str(error) in why and ("helm upgrade" in why) == advises
