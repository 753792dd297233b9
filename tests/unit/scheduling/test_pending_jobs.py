import random

import pytest

from fournos.core.scheduling import nominations
from fournos.core.scheduling.pending_jobs import PendingJobs
from fournos.core.scheduling.shares import Shares
from tests.unit.scheduling.test_placement import pending_job, room
from tests.unit.snapshots import ago


@pytest.mark.parametrize("seed", range(20))
def test_planning_from_the_heads_nominates_whom_the_whole_queue_would(seed):
    rng, queue, expected = random.Random(seed), PendingJobs(), {}
    for _ in range(900):
        size, priority, age = rng.choice((1, 8)), rng.choice((0, 0, 0, 5)), rng.randrange(2000)
        job = pending_job(f"job-{rng.randrange(600)}", size, priority, age, is_open=rng.random() < 0.1)
        expected[job.rank.job] = job if rng.random() < 0.9 else None
        queue.put(job.rank.job, expected[job.rank.job])
    waiting = [each for each in expected.values() if each]
    assert sorted(queue.all(), key=lambda each: each.rank) == sorted(waiting, key=lambda each: each.rank)
    assert len(queue.heads()) < len(waiting) / 2

    taken = [rng.randrange(9) for _ in range(rng.randrange(1, 20))]
    capacity = room(*[8] * len(taken), ours=taken, priority=rng.choice((-1, 0, 5)))
    fleet = {"east": capacity}, {("east", "h100"): 8 * len(taken) - sum(taken)}, ago(900), Shares()
    assert nominations.plan(queue.heads(), *fleet) == nominations.plan(waiting, *fleet)
