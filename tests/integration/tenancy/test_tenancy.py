"""Teams are kept apart. Each member acts with only the rights that the chart gives to their team."""

import base64

import pytest

from hearth.kube.errors import Forbidden
from tests import kinds as r
from tests.builders import SLOT, gpus, run, template
from tests.integration.hub import CLUSTERS_NS, SECRETS_NS, TARGET_NS, WORKLOAD, install_chart
from tests.integration.teams import ROLE_BINDINGS
from tests.integration.world import eventually, purge

VISION, SPEECH = {"name": "vision", "namespace": "vision"}, {"name": "speech", "namespace": "speech"}
PROPAGATE = {"fournos.dev/propagate": "true"}
PIPELINE = {"executionEngine": {"forge": {}}}


def mounting(secret):
    return run(template("forever", volumes=[{"name": "key", "secret": {"secretName": secret}}]))


def lease(pod):
    return int(pod["metadata"]["annotations"]["fournos.dev/lease-expires"])


def uids(pods):
    return [pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]


async def test_teams_are_kept_apart(fleet, teams, cli):
    vision, speech = teams["vision"], teams["speech"]
    secret = {"metadata": {"name": "key", "namespace": "vision", "labels": PROPAGATE}, "stringData": {"key": "ours"}}
    await fleet.hub.create(r.SECRETS, secret)
    await fleet.priority_class("high", 100)

    # One name, one pin and one cluster for both. Speech's template claims to be vision's.
    fenced = {"fence": True, "lostAfterSeconds": 30}
    await vision.submit("train", cluster="east", hardware=gpus(4), run=mounting("key"), failover=fenced)
    await vision.job("train", "Running", sharesPin=True)
    [theirs] = await vision.pods("east", "train", 1)
    disguised = template("forever")
    disguised["metadata"] |= {"namespace": vision.target_namespace, "labels": theirs["metadata"]["labels"]}
    disguised["metadata"]["annotations"] |= {"fournos.dev/job-namespace": "vision"}
    await speech.submit("train", cluster="east", hardware=gpus(4), owner="vision", run=run(disguised))
    attempt = (await speech.job("train", "Running"))["attempt"]
    [own] = await speech.pods("east", "train", 1)
    assert own["metadata"]["annotations"]["fournos.dev/job-namespace"] == "speech"
    assert own["metadata"]["labels"]["fournos.dev/attempt-uid"] == attempt["uid"]
    assert await fleet.on_target("east", r.PODS, "train") == []

    await speech.submit("borrow", hardware=gpus(1), run=mounting("key"))
    await speech.job("borrow", "Pending", says="lacks Secret key")
    ours, east = base64.b64encode(b"ours").decode(), fleet.server("east").client
    assert ours in str(await east.list(r.SECRETS, vision.target_namespace))
    assert ours not in str([await east.list(r.SECRETS, each) for each in (speech.target_namespace, TARGET_NS)])

    for request in (
        speech.client.get(r.JOBS, "train", "vision"),
        speech.client.delete(r.JOBS, "train", "vision"),
        speech.client.list(r.JOBS, WORKLOAD),
        speech.client.list(r.EVENTS, "vision"),
        speech.client.get(r.SECRETS, "key", "vision"),
        speech.client.get(r.SECRETS, "kubeconfig-east", SECRETS_NS),
        speech.client.patch(r.CLUSTERS, "east", CLUSTERS_NS, {"spec": {"owner": "speech"}}),
        # Node faults are read from a job's status, and priorities from its Workload.
        speech.client.patch(r.JOBS, "train", "speech", {"status": {"message": "x"}}, subresource="status"),
        speech.client.patch(r.WORKLOADS, "train", "speech", {"spec": {"priority": 1000}}),
    ):
        with pytest.raises(Forbidden):
            await request

    await speech.submit("pipeline", secretRefs=["aws"], **PIPELINE)
    await speech.submit("hearth-lock-west", cluster="west", lockOnly=True)
    await speech.client.patch(r.JOBS, "borrow", "speech", {"spec": {"priority": "high"}})
    await speech.job("pipeline", "Failed", says="Team speech may not run pipelines")
    await speech.job("hearth-lock-west", "Failed", says="allow.locks")
    await speech.job("borrow", "Pending", says="corrected. Team speech may not use the priority class high")
    assert await fleet.hub.list(r.SECRETS, "speech") == []
    manifest = (
        "apiVersion: fournos.dev/v1\nkind: FournosJob\nmetadata: {name: lock}\nspec: {cluster: west, lockOnly: true}"
    )
    said = await cli("submit", "--dry-run", "-", code=1, stdin=manifest, KUBECONFIG=str(speech.kubeconfig))
    assert "Team speech may not lock" in said.output

    # The member's namesake is not taken for the administrator's lock.
    await fleet.edit_cluster("west", owner="admin")
    await fleet.cluster("west", locked=True)

    await speech.client.delete(r.JOBS, "train", "speech")
    await speech.pods("east", "train", 0)
    renewed = await eventually(lambda: vision.pods("east", "train", 1), lambda pods: lease(pods[0]) > lease(theirs))
    assert uids(renewed) == uids([theirs])


@pytest.mark.slow
async def test_a_broken_or_removed_team_harms_no_other_and_loses_no_job(fleet, no_teams_yet):
    teams = no_teams_yet
    await teams.upgrade([VISION | {"allow": {"locks": True}}, SPEECH], targets=["east"])
    vision, speech = teams["vision"], teams["speech"]

    # West has not been given the teams' access.
    closed = await fleet.cluster("west", health="Healthy", closedTo=lambda found: len(found or ()) == 2)
    assert speech.target_namespace in closed["closedTo"][0]["message"]
    await speech.submit("stays", cluster="west", hardware=gpus(4), failover={"policy": "Never"})
    await speech.job("stays", "Pending", says="closed to team speech")
    await fleet.submit("ours", cluster="west", hardware=gpus(4), exclusive=False)
    await fleet.job("ours", "Running")
    await vision.submit("train", cluster="west")
    await vision.job("train", "Running", cluster="east", redirectedFrom="west")
    before = uids(await vision.pods("east", "train", 1))

    # The chart goes by Kueue's count, which comes a second late.
    await eventually(lambda: fleet.hub.get(r.CLUSTER_QUEUES, vision.queue), lambda q: q["status"]["reservingWorkloads"])
    for changed, why in (({"name": "sight"}, "to rename a team"), ({"namespace": "sight"}, "still has jobs")):
        with pytest.raises(AssertionError, match=why):
            await install_chart(fleet.sandbox, teams=[VISION | changed, SPEECH])

    # Vision is removed with its job running, and we lose our rights to speech's jobs.
    await teams.upgrade([SPEECH], targets=["east"], restart=False)
    await purge(fleet.hub, ROLE_BINDINGS, "speech")
    await teams.roll_out()
    for team in ("vision", "speech"):
        await eventually(lambda team=team: fleet.daemon.metric("fournos_team_unattended", team=team))
    await fleet.submit("more", cluster="west", hardware=gpus(1), exclusive=False)
    await fleet.job("more", "Running")
    assert uids(await vision.pods("east", "train", 1)) == before

    # Both come back, vision without its locks.
    await teams.upgrade([VISION, SPEECH])
    await fleet.delete_job("more")
    await speech.job("stays", "Running", cluster="west")
    await fleet.cluster("west", closedTo=lambda found: not found)
    await vision.job("train", "Running")
    assert uids(await vision.pods("east", "train", 1)) == before
    workload = await vision.client.get(r.WORKLOADS, "train", "vision")
    assert workload["status"]["admission"]["podSetAssignments"][0]["resourceUsage"][SLOT] == "100"
    await vision.client.delete(r.JOBS, "train", "vision")
    await vision.pods("east", "train", 0)

    # Rights that are taken away later are noticed too.
    await purge(fleet.server("east").client, ROLE_BINDINGS, speech.target_namespace)
    await fleet.cluster(
        "east", health="Healthy", closedTo=lambda found: [each["team"] for each in found or ()] == ["speech"]
    )


async def test_a_newcomer_reclaims_from_smaller_and_more_urgent_jobs_and_fails_over(fleet, no_teams_yet):
    await fleet.priority_class("high", 100)
    await no_teams_yet.upgrade([VISION, SPEECH | {"allow": {"priorities": ["high"]}}])
    vision, speech = no_teams_yet["vision"], no_teams_yet["speech"]
    for index in range(8):
        await speech.submit(f"small-{index}", hardware=gpus(2), priority="high")
    for index in range(8):
        await speech.job(f"small-{index}", "Running")

    failover = {"policy": "Always", "lostAfterSeconds": 0, "fence": False}
    await vision.submit("train", cluster="east", hardware=gpus(4), failover=failover)
    await vision.job("train", "Running", cluster="east")

    await fleet.cut("east")
    await vision.job("train", "Running", cluster="west")
    await fleet.heal("east")
    await vision.pods("east", "train", 0)


async def test_a_team_that_is_allowed_pipelines_runs_them_in_its_own_namespace(fleet, tekton, no_teams_yet):
    await no_teams_yet.upgrade([VISION | {"allow": {"pipelines": True}}])
    vision, hub = no_teams_yet["vision"], fleet.hub
    metadata = {"name": "fournos-full", "namespace": "vision", "annotations": {"fournos.dev/resolve-image": "engine:1"}}
    await hub.apply(r.PIPELINES, {"metadata": metadata})
    try:
        await vision.submit("bench", cluster="east", **PIPELINE)
        [pod] = await eventually(lambda: hub.list(r.PODS, "vision"))
        done = {"status": {"phase": "Succeeded"}}
        await hub.patch(r.PODS, pod["metadata"]["name"], "vision", done, subresource="status")
        await vision.job("bench", "Running")
        assert await hub.find(r.SECRETS, "bench-kubeconfig", "vision")

        await no_teams_yet.upgrade([VISION])
        ended = {"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}}
        await hub.patch(r.PIPELINE_RUNS, "bench", "vision", ended, subresource="status")
        await vision.job("bench", "Succeeded")
        await fleet.gone(r.SECRETS, "bench-kubeconfig", "vision")
    finally:
        for resource in (r.PIPELINES, r.PIPELINE_RUNS, r.BATCH_JOBS, r.PODS):
            await purge(hub, resource, "vision")
