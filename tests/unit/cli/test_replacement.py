"""What `--replace` refuses to touch."""

from dataclasses import replace

import pytest

from fournos.api import JobStatus, Phase
from fournos.sdk.failure import CommandError
from fournos.sdk.replacement import refuse_unless_replaceable, stand_in
from hearth.objects import OBJECT_NAME
from tests.builders import job_spec
from tests.unit.snapshots import cases, snapshot

FAILED = JobStatus(phase=Phase.FAILED)


@pytest.mark.parametrize(
    ("old", "new", "says"),
    cases(
        being_deleted=(snapshot(deleting=True), {}, "being deleted"),
        a_lock=(snapshot(lockOnly=True), {}, "no pipeline, lock or schedule"),
        by_a_pipeline=(snapshot(), {"executionEngine": {}}, "no pipeline, lock or schedule"),
        a_schedule=(snapshot(schedule="0 2 * * *"), {}, "no pipeline, lock or schedule"),
        anothers_that_runs=(snapshot(owner="ann"), {"owner": "bob"}, "belongs to ann"),
        anothers_that_is_retried=(snapshot(owner="ann", status=FAILED, retry=1), {"owner": "bob"}, "belongs to ann"),
    ),
)
def test_refusals(old, new, says):
    with pytest.raises(CommandError, match=says):
        refuse_unless_replaceable(old.job, {"spec": job_spec(**new)})


def test_anothers_job_may_be_replaced_once_it_has_ended():
    job = replace(snapshot(owner="ann").job, status=FAILED)
    assert refuse_unless_replaceable(job, {"spec": job_spec(owner="bob")}) is None


@pytest.mark.parametrize("name", ["a", "a" * 55 + ".b", "a" * 253])
def test_a_stand_in_gets_a_valid_name(name):
    metadata = stand_in({"metadata": {"name": name}})["metadata"]
    assert "name" not in metadata
    assert OBJECT_NAME.fullmatch(metadata["generateName"] + "x1y2z")
