"""Programs that hang, as seen in logs that the real API server reads from simulated kubelets."""

import pytest

from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import FAST, WORKLOAD
from tests.integration.world import condition, eventually


@pytest.fixture
def settings():
    return FAST | {"FOURNOS_STALLED_AFTER_SEC": "2", "FOURNOS_LOGS_KEPT_KIB": "0"}


async def test_a_hung_gang_is_restarted_and_one_without_a_timeout_is_stalled(fleet):
    pod = template("forever")
    timed = run(pod, 1, pod, framework="Torch", hangTimeoutSeconds=4, progressPattern=r"step \d+", backoffLimit=1)
    for name, cluster, spec in (("timed", "east", timed), ("patient", "east", run(pod)), ("healthy", "west", timed)):
        await fleet.submit(name, cluster=cluster, exclusive=False, hardware=gpus(2), run=spec)
    for name in ("timed", "patient", "healthy"):
        await fleet.job(name, "Running", attempt=lambda attempt: attempt and "startedAt" in attempt)
    [launcher] = await fleet.pods("east", "timed", 1, "launcher")
    assert {"name": "PYTHONUNBUFFERED", "value": "1"} in launcher["spec"]["containers"][0]["env"]
    log = r.PODS.path(launcher["metadata"]["namespace"], launcher["metadata"]["name"], "log")

    async def printed():
        return b"".join([line async for line in fleet.server("east").client.lines(log, {})])

    await eventually(printed, lambda text: b"step 2" in text)
    await fleet.node("east", "east-0", "hang")
    assert condition(await fleet.job("patient", "Running", says="Stalled: "), "Stalled")["status"] == "True"
    await eventually(lambda: fleet.daemon.metric("fournos_jobs_stalled", cluster="east"))
    status = await fleet.job("timed", pastAttempts=bool)
    assert (status["pastAttempts"][0]["cause"], condition(status, "Stalled")) == ("Hung", {})

    await fleet.node("east", "east-0", "heal")
    status = await fleet.job("patient", "Running", conditions=lambda all: "Stalled" not in str(all))
    assert status["attempt"]["number"] == 1
    patient = await fleet.hub.get(r.JOBS, "patient", WORKLOAD)
    await eventually(lambda: fleet.events(patient), lambda events: {"Stalled", "Progressing"} <= events.keys())
    assert (await fleet.job("healthy", "Running"))["attempt"]["number"] == 1
