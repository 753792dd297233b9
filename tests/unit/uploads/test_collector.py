"""When an upload is removed. The hub is a stand-in that only lists jobs."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from fournos.controller.uploads.collector import UploadCollector
from fournos.controller.uploads.record import Record
from hearth.kube.controller import ControllerMetrics
from hearth.objects import timestamp
from tests.unit.snapshots import cases

NAME = "fournos-secret-" + "0" * 32
UNREADABLE_JOB = {"spec": {"run": {"launcher": [{"secretName": NAME}]}}}


@pytest.mark.parametrize(
    ("age", "released_as", "hold_ends_in", "jobs", "is_removed"),
    cases(
        released=(1, "uid", None, [], True),
        held_by_another_launch=(60, "uid", 5, [], False),
        of_a_killed_command=(21, "", -1, [], True),
        restored_before_its_jobs=(1, "the old hub's uid", None, [], False),
        restored_without_them=(21, "the old hub's uid", None, [], True),
        named_by_a_job_that_the_cache_lacks=(60, "uid", None, [UNREADABLE_JOB], False),
    ),
)
async def test_removal(age, released_as, hold_ends_in, jobs, is_removed):
    def in_minutes(minutes):
        return timestamp(datetime.now(UTC) + timedelta(minutes=minutes))

    async def pages(*_, **__):
        yield {"items": jobs}

    async def remove(record):
        removed.append(record)

    data = {"size": "1", "digests": "", "released": released_as}
    data |= {"hold.a": in_minutes(hold_ends_in)} if hold_ends_in else {}
    metadata = {"name": NAME, "uid": "uid", "resourceVersion": "1", "creationTimestamp": in_minutes(-age)}
    record, removed = Record.of({"metadata": metadata, "data": data}), []
    store = SimpleNamespace(records=SimpleNamespace(by_namespace={"": {record.meta.key: record}}), remove=remove)
    cached_jobs = SimpleNamespace(client=SimpleNamespace(pages=pages))
    next_look = await UploadCollector(store, cached_jobs, [], 300, ControllerMetrics(CollectorRegistry()))._collect("")
    assert removed == [record] * is_removed
    assert is_removed or 0 < next_look <= 20 * 60
