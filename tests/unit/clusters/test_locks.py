import pytest

from hearth.api import Cluster, ClusterSpec, ClusterStatus, JobSummary
from hearth.clusters.locks import Step, next_step, report
from hearth.objects import Meta
from tests.unit.snapshots import NOW, ago

WAITING, HELD = JobSummary("a", "east"), JobSummary("a", "east", holds_lock=True)


@pytest.mark.parametrize(
    ("owner", "stored", "job", "locked", "expires", "step"),
    [
        ("", {}, None, False, None, None),
        ("a", {}, None, False, None, Step.CREATE_JOB),
        ("a", {}, WAITING, False, None, None),
        ("a", {}, HELD, True, ago(-60), None),
        ("a", {"lock_owner": "a", "owner_set_at": ago(50)}, HELD, True, ago(-10), None),
        ("a", {"owner_set_at": ago(50)}, HELD, True, ago(-10), None),
        ("a", {"lock_owner": "a", "owner_set_at": ago(50)}, None, False, ago(-10), Step.CREATE_JOB),
        ("a", {"lock_owner": "a", "owner_set_at": ago(60)}, HELD, True, NOW, Step.CLEAR_OWNER),
        ("b", {"lock_owner": "a", "owner_set_at": ago(60)}, HELD, True, ago(-60), Step.RENAME_OWNER),
        ("a", {}, JobSummary("a", "east", ended=True), False, None, Step.DELETE_JOB),
        ("", {"lock_owner": "a", "owner_set_at": ago(5)}, HELD, False, None, Step.DELETE_JOB),
        ("", {}, JobSummary(runs_on="east"), False, None, None),
    ],
    ids=[
        "no owner",
        "new owner",
        "waiting",
        "clock starts when held",
        "clock runs",
        "status of the old operator",
        "job was deleted",
        "expired",
        "owner changed",
        "job ended",
        "owner cleared",
        "a namesake is left alone",
    ],
)
def test_a_lock_of_one_minute(owner, stored, job, locked, expires, step):
    cluster = Cluster(Meta("east"), ClusterSpec(owner=owner, ttl="1m"), ClusterStatus(**stored))
    status = report(cluster, cluster.status, job, NOW)
    assert (status.locked, status.lock_expires_at, next_step(cluster, status, job, NOW)) == (locked, expires, step)
