"""Start times, schedules, locks that end and ttl; and the steps for replacing the operators that had them first."""

import base64
import re
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from hearth.kube.errors import Refused
from hearth.objects import dig, timestamp
from tests import kinds as r
from tests.builders import H100, gpus, run, template
from tests.integration.hub import CLUSTERS_NS, QUEUE, ROOT, SECRETS_NS, WORKLOAD, tool
from tests.integration.world import eventually

NEVER = "2099-01-01T00:00:00Z"


def in_seconds(seconds):
    return timestamp(datetime.now(UTC) + timedelta(seconds=seconds))


async def test_a_job_starts_when_a_lock_ends_and_is_deleted_after_its_ttl(fleet, cli):
    await fleet.submit("lock", cluster="east", lockUntil=NEVER, run=None, hardware=None)
    await fleet.submit("later", cluster="east", scheduledStartTime=NEVER, ttl="1s")
    await fleet.job("lock", "Admitted", f"until {NEVER}")
    await fleet.job("later", "Scheduled", NEVER)
    assert await fleet.hub.find(r.WORKLOADS, "later", WORKLOAD) is None
    await fleet.metric("fournos_jobs", 1, phase="Scheduled")
    assert re.search(rf"Starts: +{NEVER}", (await cli("describe", "later")).output)

    await fleet.edit_job("later", scheduledStartTime=in_seconds(2), hardware=gpus(4))
    await fleet.job("later", "Pending", "locked by")
    end = in_seconds(2)
    await fleet.edit_job("lock", lockUntil=end)
    await fleet.job("lock", "Stopped", "lockUntil")
    assert (await fleet.job("later", "Running"))["startTime"] >= end

    for edit, refusal in (({"lockUntil": NEVER}, "shape"), ({"schedule": "@daily"}, "not added or removed")):
        with pytest.raises(Refused, match=refusal):
            await fleet.edit_job("later", **edit)
    await fleet.finish("east", "later")
    await fleet.gone(r.JOBS, "later")


async def test_a_teams_schedule_catches_up_and_can_be_triggered(teams, cli):
    world, vision = teams.world, teams["vision"]
    await world.daemon.stop()
    due = datetime.now(UTC) - timedelta(days=60)  # So that no run falls due during the test.
    parent = await vision.submit("yearly", schedule=f"0 0 1 {due.month} *", hardware=gpus(1), run=run(template(0)))
    inherited = {"status": {"phase": "Recurring", "lastScheduledTime": "2020-01-01T00:00:03Z"}}
    await world.hub.patch(r.JOBS, "yearly", "vision", inherited, subresource="status")
    await world.daemon.restart()

    def runs():
        return vision.client.list(r.JOBS, "vision", labels="fournos.dev/recurring-parent=yearly")

    await vision.job(f"yearly-{due:%Y%m}01-000000", "Succeeded")
    await vision.job("yearly", "Recurring", nextScheduledTime=f"{due.year + 1}-{due:%m}-01T00:00:00Z", startingRun=None)
    trigger = {"metadata": {"annotations": {"fournos.dev/trigger-now": "true"}}}
    await vision.client.patch(r.JOBS, "yearly", "vision", trigger)
    done = await eventually(runs, lambda seen: [dig(each, "status", "phase") for each in seen] == ["Succeeded"] * 2)
    del parent["spec"]["schedule"]
    assert [each["spec"] for each in done] == [parent["spec"]] * 2

    await cli("suspend", "yearly", "-n", "vision")
    await vision.job("yearly", "Suspended", nextScheduledTime=None)
    await cli("stop", "yearly", "-n", "vision")
    await vision.job("yearly", "Stopped")
    assert len(await runs()) == 2


async def test_waiting_for_a_schedule_ends_once_it_is_in_force(fleet, cli):
    spec = {"schedule": "0 2 1 1 *", "run": run()}
    job = {"apiVersion": "fournos.dev/v1", "kind": "FournosJob", "metadata": {"name": "nightly"}, "spec": spec}
    assert "Recurring" in (await cli("submit", "-", "--wait", stdin=yaml.safe_dump(job))).output


async def test_a_secrets_owner_locks_its_cluster(world):
    await world.put_secret("east", labelled=False)
    marks = {"labels": {"fournos.dev/cluster-kubeconfig": "true"}, "annotations": {"fournos.dev/owner": "ada"}}
    await world.hub.patch(r.SECRETS, "kubeconfig-east", SECRETS_NS, {"metadata": marks})
    await world.cluster("east", locked=True, lockOwner="ada")


async def test_before_a_swap_doctor_finds_a_kubeconfig_and_quota_can_be_kept(fleet, cli):
    await fleet.daemon.stop()
    await fleet.put_secret("west", base64.b64encode(yaml.safe_dump(await fleet.kubeconfig("west")).encode()).decode())
    theirs = [{"op": "replace", "path": "/status", "value": {"kubeconfigStatus": "Valid", "gpuSummary": "8x H100"}}]
    patch = ("patch", "fournoscluster", "west", "-n", CLUSTERS_NS, "--subresource=status", "--type=json")
    await tool("kubectl", fleet.sandbox.hub, *patch, "-p", yaml.safe_dump(theirs))
    assert re.search(r"problem +cluster west .*base64-encoded twice", (await cli("doctor", code=1)).output)

    groups = (await fleet.hub.get(r.CLUSTER_QUEUES, QUEUE))["spec"]["resourceGroups"]
    [east] = (each for each in groups[0]["flavors"] if each["name"] == "east")
    next(each for each in east["resources"] if each["name"] == H100)["nominalQuota"] = "3"
    await fleet.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"resourceGroups": groups}})
    await fleet.edit_cluster("east", manageQuota=False)
    await fleet.daemon.restart()
    await fleet.label("west", "false")
    await fleet.probes("east", 3)
    assert (await fleet.quota("east"))[H100] == "3"


async def test_the_manuals_install_command_takes_none_of_the_old_operators_names(sandbox):
    manual = (ROOT / "docs/administrators/pipelines.md").read_text()
    command = re.search(r"helm install (.*?)```", manual, re.DOTALL)[1].replace("\\\n", "")
    release, chart, *flags = re.sub(r"\$\w+", "theirs", command).split()
    rendered = yaml.safe_load_all(await tool("helm", sandbox.hub, "template", release, ROOT / chart, *flags))
    names = {each["metadata"]["name"] for each in rendered if each}
    assert release in names
    assert not names & {"fournos", "hearth", "fournos-queue"}
