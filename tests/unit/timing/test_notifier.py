"""The notifier, with stand-ins for the hub and the outbox."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from fournos.api import SWEEP_LABEL, Phase
from fournos.notifications.notifier import Notifier, Subject
from hearth.kube.controller import ControllerMetrics
from hearth.kube.errors import ServerError
from hearth.objects import Key
from hearth.teams import default_team
from tests.unit.snapshots import NOW
from tests.unit.timing.test_notifications import ended, job


@pytest.mark.parametrize("names", [["b"], ["a", "b", "c"]], ids=["job", "sweep"])
async def test_a_hub_that_refuses_a_mark_causes_no_second_message(names):
    labels = {SWEEP_LABEL: "lr"} if names[1:] else {}
    members = (job(ended(Phase.FAILED), name) for name in names)
    jobs = {each.meta.key: replace(each, meta=replace(each.meta, labels=labels)) for each in members}
    sent, refusals = [], [ServerError("injected")] * 3

    async def add(_, notification):
        sent.append(notification.title)
        return True

    async def patch(key, body, subresource):
        if key.name == "b" and refusals:
            raise refusals.pop()
        old = jobs[key]
        jobs[key] = replace(old, status=replace(old.status, notified=body["status"]["notified"]))
        notifier._job_changed(key, old, jobs[key])

    hub, outbox = SimpleNamespace(get=jobs.get, patch=patch), SimpleNamespace(add=add)
    later, metrics = NOW + timedelta(hours=1), ControllerMetrics(CollectorRegistry())
    notifier = Notifier(hub, default_team, outbox, None, lambda: later, metrics)
    for key, each in jobs.items():
        notifier._job_changed(key, None, each)
    subject = Subject(Key(key.namespace, "lr" if labels else "b"), is_sweep=bool(labels))
    while refusals:
        with pytest.raises(ServerError):
            await notifier._reconcile(subject)
    await notifier._reconcile(subject)
    assert len(sent) == 1
    assert all(each.status.notified for each in jobs.values())
