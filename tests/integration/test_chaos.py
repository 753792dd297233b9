from tests.chaos.storm import Storm


async def test_a_short_storm_breaks_no_invariant(world):
    storm = Storm(world, seed=7, replicas=1, patience=90)
    assert await storm.run(jobs=40, faults=25, kills=1) == {}, storm.remarks
    assert (storm.faults.total(), len(storm.expected)) == (25, 40)


async def test_a_storm_that_does_less_than_it_was_asked_fails(world, monkeypatch):
    # No job gets its turn, so the daemon has no write for a fault to hit.
    monkeypatch.setattr("tests.chaos.storm.BACKLOG", 0)
    monkeypatch.setattr("tests.chaos.storm.FAULTS", {500: 1})
    storm = Storm(world, seed=7, replicas=1, patience=1)
    found = await storm.run(jobs=2, faults=50, kills=0)
    assert (found["too few jobs"], found["too few faults"]) == ({"0 of 2"}, {f"{storm.faults.total()} of 50"})
