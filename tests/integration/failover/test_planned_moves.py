"""Suspending a job and draining a cluster, through the commands."""

from tests import kinds as r
from tests.builders import H100, gpus, run, template
from tests.integration.world import eventually

# It needs two of its five seconds to save a checkpoint.
SAVES = template("forever", sigterm_seconds=2, sigterm_exit_code=0, terminationGracePeriodSeconds=5)


async def previous(fleet, cluster, job):
    [pod] = await fleet.pods(cluster, job, 1)
    env = {variable["name"]: variable.get("value") for variable in pod["spec"]["containers"][0]["env"]}
    return env.get("FOURNOS_PREVIOUS_CAUSE"), env.get("FOURNOS_PREVIOUS_CLUSTER")


async def test_a_suspended_job_frees_its_quota_and_resumes_as_a_new_attempt(fleet, cli):
    await fleet.submit("train", cluster="east", run=run(SAVES))
    await fleet.submit("held-back", suspend=True)
    await fleet.job("train", "Running")
    assert await previous(fleet, "east", "train") == (None, None)
    await fleet.submit("next", cluster="east", run=run(template(0)))

    await cli("suspend", "train")
    await fleet.job("train", "Suspended", cluster=None, attempt=lambda attempt: attempt.get("cause") == "Suspended")
    await fleet.job("next", "Succeeded")
    await fleet.job("held-back", "Suspended", attempt=None)
    assert await fleet.hub.list(r.WORKLOADS, labels="fournos.dev/job-name in (train,held-back)") == []

    await cli("resume", "train", "held-back")
    await fleet.job("held-back", "Running")
    await fleet.finish((await fleet.job("held-back"))["cluster"], "held-back")
    await fleet.job("train", "Running", restarts=None, disruptions=None, redirectCount=0)
    assert await previous(fleet, "east", "train") == ("Suspended", "east")


async def test_a_drain_moves_the_jobs_that_allow_it_and_names_the_others(fleet, cli):
    shared = {"cluster": "east", "exclusive": False, "hardware": gpus(1), "run": run(SAVES)}
    await fleet.submit("moves", failover={"policy": "Always"}, **shared)
    await fleet.submit("stays", **shared)
    first = await fleet.job("moves", "Running")
    await fleet.job("stays", "Running")

    plan = await cli("cluster", "drain", "east", "--dry-run")
    assert "job moves would move" in plan.output
    assert "job stays stays, because it has launched before" in plan.output
    await fleet.cluster("east", health="Healthy")

    assert "but for the jobs that stay: stays" in (await cli("cluster", "drain", "east")).output
    status = await fleet.job("moves", "Running", cluster="west", redirectCount=1, restarts=None, disruptions=None)
    assert status["attempt"]["workloadUID"] == first["attempt"]["workloadUID"]
    assert await previous(fleet, "west", "moves") == ("Drained", "east")
    await fleet.job("stays", "Running", "being drained", attempt=lambda attempt: attempt["number"] == 1)


async def test_a_drains_plan_knows_the_daemons_default_and_the_other_clusters_nodes(fleet, cli, settings):
    await fleet.daemon.restart(settings | {"FOURNOS_DEFAULT_DISRUPTION_LIMIT": "3"})
    await fleet.edit_cluster("west", cordoned=True)
    await fleet.label("west", "false")
    await fleet.submit("moves", hardware=gpus(1), run=run(SAVES))
    await fleet.submit(
        "stays", hardware=gpus(1), run=run(template("forever", nodeSelector={"kubernetes.io/hostname": "east-0"}))
    )
    for name in ("moves", "stays"):
        await fleet.job(name, "Running", cluster="east")
    await fleet.edit_cluster("west", cordoned=False)
    await fleet.cluster("west", health="Healthy")
    await eventually(lambda: fleet.quota("west"), lambda quota: quota[H100] == "8")

    plan = (await cli("cluster", "drain", "east", "--dry-run")).output
    assert "but for the jobs that stay: stays" in (await cli("cluster", "drain", "east")).output
    await fleet.job("moves", "Running", cluster="west")
    assert "job moves would move" in plan
    assert f"job stays stays, because {(await fleet.job('stays'))['attempt']['staysBecause']}" in plan
