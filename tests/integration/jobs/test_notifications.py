"""Notifications through the real Apprise, to a server on loopback."""

import pytest
from aiohttp import web

from fournos.api import SWEEP_LABEL, SWEEP_SIZE_ANNOTATION
from fournos.sandbox.ports import free_port
from tests import kinds as r
from tests.builders import job_spec, run, template
from tests.integration.hub import CLUSTERS_NS, FAST, WORKLOAD
from tests.integration.world import eventually

TOKEN = "s3cr3t-hook"


class Receiver:
    def __init__(self):
        self.port, self.messages, self.is_down = free_port(), [], False

    async def receive(self, request):
        if self.is_down:
            raise web.HTTPServiceUnavailable(text=f"no such hook as {TOKEN}")
        self.messages.append(await request.json())
        return web.Response()

    def titles(self):
        return sorted(each["title"] for each in self.messages)


@pytest.fixture
async def receiver():
    receiver, app = Receiver(), web.Application()
    app.router.add_post(f"/{TOKEN}", receiver.receive)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", receiver.port).start()
    yield receiver
    await runner.cleanup()


@pytest.fixture
def settings(tmp_path):
    return FAST | {"FOURNOS_NOTIFICATIONS_DIR": str(tmp_path)}


@pytest.mark.slow
async def test_each_end_is_told_once_whatever_is_down(fleet, receiver, tmp_path):
    unheard = await fleet.submit("unheard", notify=["End"], run=run(template(0)))
    await eventually(lambda: fleet.events(unheard), lambda events: "NotNotified" in events)

    dead, alive = (f"json://127.0.0.1:{port}/{TOKEN}" for port in (free_port(), receiver.port))
    (tmp_path / "default").write_bytes(f"\ufeff{dead}\r\n# A comment\r\nnonsense-{TOKEN}\r\n{alive}\r\n".encode())
    receiver.is_down = True
    await fleet.submit("brief", notify=["End"], ttlSecondsAfterFinished=0, run=run(template(0)))
    await fleet.gone(r.JOBS, "brief")
    await eventually(lambda: fleet.daemon.log, lambda log: '"address_number": 3' in log)
    assert TOKEN not in fleet.daemon.log
    await fleet.daemon.stop(9)

    receiver.is_down = False
    await fleet.submit("quiet", run=run(template(0)))
    await fleet.submit("crashes", notify=["End", "Restart"], run=run(template(0, 1), backoffLimit=1))
    for number in range(3):
        metadata = {"name": f"lr-{number}", "namespace": WORKLOAD, "labels": {SWEEP_LABEL: "lr"}}
        metadata["annotations"] = {SWEEP_SIZE_ANNOTATION: "3"}
        spec = job_spec(notify=["End"], run=run(template(0, number // 2)))
        await fleet.hub.create(r.JOBS, {"metadata": metadata, "spec": spec})
    await fleet.daemon.start(fleet.daemon.env)
    await eventually(lambda: fleet.daemon.metric("fournos_notifications_total", outcome="sent"), lambda sent: sent >= 4)
    await fleet.probes("east", 4)
    assert receiver.titles() == [
        "Job brief succeeded",
        "Job crashes failed",
        "Job crashes restarts",
        "Sweep lr has ended: 1 failed, 2 succeeded",
    ]

    outbox = await fleet.hub.get(r.CONFIG_MAPS, "fournos-outbox", CLUSTERS_NS)
    assert len(outbox["data"]) == 2 * 4
    assert TOKEN not in f"{outbox} {fleet.daemon.log} {(await fleet.daemon.get('/metrics')).text}"
    await fleet.daemon.stop()
    await fleet.hub.delete(r.CONFIG_MAPS, "fournos-outbox", CLUSTERS_NS)
