"""What a member, who has no cluster's kubeconfig, is told before a job is created."""

import asyncio
import json

import pytest

from fournos import client
from fournos.apiserver.api import job_reviews
from fournos.sandbox.control_plane import logs_api
from hearth.kube.errors import Forbidden, Refused
from hearth.kube.resources import API_SERVICES
from tests import kinds as r
from tests.builders import gpus, job_spec, run, template
from tests.integration.hub import WORKLOAD
from tests.integration.world import eventually


def manifest(name, pod=None, **spec):
    spec = job_spec(**{"hardware": gpus(1), "run": run(pod)} | spec)
    return {"apiVersion": "fournos.dev/v1", "kind": "FournosJob", "metadata": {"name": name}, "spec": spec}


MISSPELT = template(containers=[{"name": "main", "image": "busybox", "comand": ["true"]}])
NEEDS_SECRET = template(volumes=[{"name": "token", "secret": {"secretName": "token"}}])
DOOMED = {
    "comand": manifest("misspelt", MISSPELT),
    "lacks Secret token": manifest("no-secret", NEEDS_SECRET),
    "on west: no node": manifest("nowhere", template(nodeSelector={"disk": "none"})),
}


async def test_a_member_gets_an_administrators_answer(teams, world, cli):
    vision = teams["vision"]
    as_member = {"KUBECONFIG": str(vision.kubeconfig), "HEARTH_NAMESPACE": "", "FOURNOS_SECRETS_NAMESPACE": ""}

    async def submit(job, *flags, code=0):
        return (await cli("submit", "-", *flags, stdin=json.dumps(job), code=code, **as_member)).stderr

    assert "has not had its pods checked on east, west" in await submit(DOOMED["comand"], "--dry-run")

    await eventually(await logs_api.register(world.sandbox.hub, world.daemon.logs_port))
    try:
        for says, job in DOOMED.items():
            assert says in await submit(job, "--dry-run", code=1)
            assert says in await submit(job, code=1)
        assert "every job of the sweep" in await submit(DOOMED["comand"], "--sweep", "A=1,2", code=1)
        launched = await cli("launch", "--image", "busybox", "--gpus", "h100:1", "--cpus", "9999", code=1, **as_member)
        assert "could not run" in launched.stderr
        with await asyncio.to_thread(client.Client, vision.kubeconfig) as python:
            with pytest.raises(client.Invalid, match="comand"):
                await asyncio.to_thread(python.submit, DOOMED["comand"])
            await asyncio.to_thread(python.submit, manifest("python"))

        reviews = job_reviews(WORKLOAD)
        with pytest.raises(Forbidden):
            await vision.client.create(reviews, {"metadata": {"namespace": "speech"}, "spec": {"job": manifest("a")}})
        for job in (None, manifest("a", hardware="many")):
            with pytest.raises(Refused):
                await vision.client.create(reviews, {"metadata": {"namespace": "vision"}, "spec": {"job": job}})

        assert await submit(manifest("sound", owner="ada")) == ""
        assert await submit(manifest("insists", NEEDS_SECRET), "--no-check") == ""
        assert "lacks Secret" in await submit(manifest("later", NEEDS_SECRET, suspend=True))
        await world.cut("east")
        assert "has not had its pods checked on east" in await submit(manifest("during-outage", clusters=["east"]))
    finally:
        await world.hub.delete(API_SERVICES, logs_api.API_SERVICE)

    owners = {job["metadata"]["name"]: job["spec"]["owner"] for job in await vision.client.list(r.JOBS, "vision")}
    member = "system:serviceaccount:vision:member"
    assert owners == dict.fromkeys(("python", "insists", "later", "during-outage"), member) | {"sound": "ada"}
