"""Who used what, and the commands in the hands of a team's member."""

import csv
import json
from datetime import UTC, datetime, timedelta
from io import StringIO

import pytest

from fournos.core.accounting.ledger import LEDGER_LABEL
from hearth.kube.errors import Forbidden
from hearth.objects import timestamp
from tests import kinds as r
from tests.builders import gpus, job_spec, run
from tests.integration.hub import CLUSTERS_NS, TARGET_NS, WORKLOAD
from tests.integration.world import eventually

NO_SETTINGS = {"HEARTH_NAMESPACE": None, "FOURNOS_SECRETS_NAMESPACE": None}


@pytest.fixture
def team_values():
    return [
        {"name": "vision", "namespace": "vision", "weight": 2, "allow": {"locks": True}},
        {"name": "speech", "namespace": "speech", "limits": {"east": {"h100": 6}}},
    ]


@pytest.fixture(autouse=True)
async def no_hours_yet(world):
    await world.daemon.stop()
    await world.hub.delete_all(r.CONFIG_MAPS, CLUSTERS_NS, labels=LEDGER_LABEL)
    await world.daemon.start(world.daemon.env)


async def backdate(world, namespace, name):
    """As if the attempt had been launched an hour ago."""
    patch = {"status": {"attempt": {"launchedAt": timestamp(datetime.now(UTC) - timedelta(hours=1))}}}
    await world.hub.patch(r.JOBS, name, namespace, patch, subresource="status")


async def hours(cli, *args):
    rows = json.loads((await cli("usage", "-o", "json", *args)).stdout)["rows"]
    return {name: (round(used), round(lost)) for name, used, lost in (row.values() for row in rows)}


def table(result):
    header, *rows = (line.split() for line in result.stdout.splitlines())
    return {row[0]: dict(zip(header, row, strict=False)) for row in rows}


async def test_hours_outlive_the_job_and_a_crash(fleet, cli):
    await fleet.submit(
        "train", owner="=ada", cluster="east", hardware=gpus(4), run=run(disruptionLimit=1), ttlSecondsAfterFinished=0
    )
    await fleet.job("train", "Running")
    await backdate(fleet, WORKLOAD, "train")
    assert await hours(cli) == {"default": (4, 0)}
    await eventually(lambda: fleet.daemon.metric("fournos_gpu_seconds_total", team="default", cluster="east"))
    assert await fleet.daemon.metric("fournos_gpu_seconds_total", cluster="west", gpu_type="h100") == 0
    assert table(await cli("teams"))["default"]["SHARE"] == "100%"

    [pod] = await fleet.pods("east", "train", 1)
    await fleet.server("east").client.delete(r.PODS, pod["metadata"]["name"], TARGET_NS)
    await fleet.job("train", "Running", attempt=lambda attempt: attempt["number"] == 2)
    await backdate(fleet, WORKLOAD, "train")
    await fleet.daemon.restart()
    await fleet.finish("east", "train")
    await fleet.gone(r.JOBS, "train")

    assert await hours(cli, "--by", "gpu-type", "--since", "1d") == {"h100": (8, 0)}
    [fault] = json.loads((await cli("faults", "--by", "cluster", "-o", "json")).stdout)["rows"]
    assert (fault["cluster"], fault["causes"]) == ("east", {"Evicted": 1})
    [row] = csv.DictReader(StringIO((await cli("usage", "--by", "owner", "-o", "csv")).stdout))
    assert (row["owner"], round(float(row["gpu_hours"]))) == ("'=ada", 8)


async def test_a_member_sees_the_whole_fleet_and_only_their_own_jobs_and_hours(fleet, teams, cli):
    vision, speech = teams["vision"], teams["speech"]

    def member(*args, **options):
        return cli(*args, KUBECONFIG=str(speech.kubeconfig), **NO_SETTINGS, **options)

    def submit(name, *flags, code=0, **spec):
        job = {"apiVersion": "fournos.dev/v1", "kind": "FournosJob", "metadata": {"name": name}}
        return member("submit", "-", *flags, stdin=json.dumps(job | {"spec": job_spec(**spec)}), code=code)

    await vision.submit("train", cluster="west", hardware=gpus(2))
    await submit("train", cluster="east", hardware=gpus(4))
    for each in (vision, speech):
        await each.job("train", "Running")
        await backdate(fleet, each.namespace, "train")
    await submit("next", "--dry-run", cluster="east", hardware=gpus(4))
    assert "allow.locks" in (await submit("whole", "--dry-run", cluster="east", exclusive=True, code=1)).stderr
    await submit("next", cluster="east", hardware=gpus(4))

    async def standings():
        rows = table(await member("teams"))
        return {name: (row["SHARE"], row["GPUS"], row["WAITING"]) for name, row in rows.items()}

    wanted = {"default": ("25%", "0", "0"), "vision": ("50%", "2xh100", "0"), "speech": ("25%", "4xh100", "1")}
    await eventually(standings, wanted.__eq__)
    await fleet.room("east", free=4)
    clusters = {name: (row["USED"], row["FREE"], row["LOCK"]) for name, row in table(await member("clusters")).items()}
    assert clusters == {"east": ("4", "2", "-"), "west": ("2", "0", "team/vision")}  # Its limit on east is 6.
    await speech.job("next", "Pending")
    assert "4 by team speech, whose limit is 6" in (await member("describe", "next")).stdout
    assert table(await member("jobs", "-A")).keys() == {"speech"}
    assert await hours(member) == {"speech": (4, 0)}

    listed = (await cli("jobs", "-A", "-o", "name")).stdout.split()
    assert sorted(listed) == ["speech/next", "speech/train", "vision/train"]
    assert "-launcher" in (await cli("describe", "train", "-n", "vision", **NO_SETTINGS)).stdout
    assert "job vision/train" in (await cli("cluster", "drain", "west", "--dry-run")).stdout

    await member("suspend", "next")
    await member("stop", "train", "--wait")
    await speech.client.delete(r.JOBS, "train", "speech")
    await fleet.gone(r.JOBS, "train", "speech")
    assert await hours(member, "--by", "cluster") == {"east": (4, 0)}
    assert await hours(cli) == {"default": (0, 0), "vision": (2, 0), "speech": (4, 0)}
    with pytest.raises(Forbidden):
        await speech.client.patch(r.CONFIG_MAPS, "fournos-usage-speech", CLUSTERS_NS, {"data": None})
    with pytest.raises(Forbidden):
        await vision.client.get(r.CONFIG_MAPS, "fournos-usage-speech", CLUSTERS_NS)
