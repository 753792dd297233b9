import pytest

from tests.chaos.faults import BRIEF_FAULTS
from tests.chaos.jobs import BRIEF_KINDS
from tests.chaos.storm import Storm

pytestmark = pytest.mark.slow


@pytest.mark.timeout(600)  # On a busy machine it is slow, which is no violation.
async def test_a_short_storm_breaks_no_invariant(world):
    storm = Storm(world, seed=7, replicas=1, teams=[], weights=BRIEF_FAULTS, kinds=BRIEF_KINDS, patience=120)
    assert await storm.run(jobs=24, faults=20, kills=1) == {}, storm.verdict.describe()
    assert (storm.faults.injected.total(), len(storm.expected)) == (20, 24)


async def test_a_storm_that_does_less_than_it_was_asked_fails(world, monkeypatch):
    # No job gets its turn, so the daemon has no write for a fault to hit.
    monkeypatch.setattr("tests.chaos.storm.BACKLOG", 0)
    storm = Storm(world, seed=7, replicas=1, teams=[], weights={500: 1}, patience=1)
    found = await storm.run(jobs=2, faults=50, kills=0)
    assert (found["too few jobs"], found["too few faults"]) == ({"0 of 2"}, {f"{storm.faults.injected.total()} of 50"})
