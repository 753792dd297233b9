"""A job without a guard on a lost cluster, and its owner's word that the pods are off."""

import json

from tests.builders import job_spec, run, template


async def test_an_owner_is_warned_and_can_release_the_job(fleet, cli):
    pod = template("forever", shareProcessNamespace=False)
    spec = job_spec(cluster="east", run=run(pod), failover={"policy": "Always", "lostAfterSeconds": 1})
    manifest = {"apiVersion": "fournos.dev/v1", "kind": "FournosJob", "metadata": {"name": "train"}, "spec": spec}
    assert "only after `fournos release`" in (await cli("submit", "-", stdin=json.dumps(manifest))).stderr
    await fleet.job("train", "Running", cluster="east")
    assert "nothing to release; it is Running" in (await cli("release", "train", "--yes", code=1)).stderr

    await fleet.cut("east")
    await fleet.job("train", attempt=lambda attempt: "awaitsProof" in attempt["fence"])
    for answer in ("n\n", ""):
        asked = await cli("release", "train", stdin=answer, code=1)
        assert "cluster east" in asked.stderr
        assert "two copies" in asked.stderr
    assert "release-attempt" not in (await cli("describe", "train", "-o", "json")).stdout

    assert "job train released" in (await cli("release", "train", stdin="y\n")).stdout
    await fleet.job("train", "Running", cluster="west")
