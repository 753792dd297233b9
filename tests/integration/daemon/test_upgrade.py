"""Today's daemon takes over what release 0.1.0 left, on targets that still have the released role."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fournos.sandbox.pod_script import MANUAL
from hearth.objects import dig
from tests import kinds as r
from tests.builders import gpus
from tests.integration.hub import FAST, QUEUE, TARGET_NS, WORKLOAD
from tests.integration.tekton import SimulatedTekton
from tests.integration.world import eventually
from tests.release import CAPTURE, SURFACE, stored
from tests.release.compare import lost
from tests.release.restore import Restorer, released_token

pytestmark = pytest.mark.slow


async def identities(world):
    """Every object that runs something, holds quota or is mounted by a pod. One that is made again has a new UID."""
    places = [(world.hub, kind, WORKLOAD) for kind in (r.WORKLOADS, r.PIPELINE_RUNS, r.BATCH_JOBS, r.SECRETS)]
    for cluster in ("east", "west"):
        places += [(world.server(cluster).client, k, TARGET_NS) for k in (r.PODS, r.SERVICES, r.SECRETS, r.CONFIG_MAPS)]
    return {
        (kind.kind, obj["metadata"]["name"], obj["metadata"]["uid"], "deletionTimestamp" in obj["metadata"])
        for client, kind, namespace in places
        for obj in await client.list(kind, namespace)
    }


async def test_an_upgrade_restarts_no_pod_keeps_the_queue_and_restores_the_quota(world):
    await world.daemon.stop()
    tekton, restorer = SimulatedTekton(world), Restorer(world)
    await tekton.install()
    await tekton.vault_entry("hf")
    # The least that the upgrade asks. Today's whole role would show that two of these names share a server.
    tokens = {each: await released_token(each, watches_nodes=True) for each in map(world.server, ("east", "west"))}
    for cluster in ("east", "west", "north", "south"):
        await world.put_secret(cluster, await world.kubeconfig(cluster, tokens[world.server(cluster)]))
    world.links["north"].refuse()
    try:
        await restorer.restore()
        before = await identities(world)

        await world.daemon.start(FAST | {"FOURNOS_TEKTON_DASHBOARD_URL": "https://tekton.example.com"})
        await world.probes("east", 10)

        await nothing_has_changed(world, restorer)
        assert await identities(world) == before
        await the_released_metrics_are_served(world)
        await the_released_edits_are_allowed(world)
        await the_jobs_go_on(world, tekton)
        await the_quota_comes_back(world)
        running = {each for each in before if each[1].startswith(("running", "restarted"))}
        assert running and running <= await identities(world)
    finally:
        await tekton.clean_up()


async def nothing_has_changed(world, restorer):
    for job in map(restorer.translated, stored("hub", "FournosJob")):
        now = await world.hub.get(r.JOBS, job["metadata"]["name"], WORKLOAD)
        # Messages may be reworded, and the generation starts again in a restored object.
        facts = {k: v for k, v in job["status"].items() if k not in ("message", "conditions", "observedGeneration")}
        marks = {key: job["metadata"][key] for key in ("name", "labels", "finalizers") if key in job["metadata"]}
        assert lost({"metadata": marks, "spec": job["spec"], "status": facts}, now) == [], now
    for cluster in map(restorer.translated, stored("hub", "FournosCluster")):
        now = await world.cluster(cluster["metadata"]["name"], health=cluster["status"]["health"])
        assert lost({key: value for key, value in cluster["status"].items() if key != "conditions"}, now) == [], now
    for flavor in stored("hub", "ResourceFlavor"):
        now = await world.hub.get(r.FLAVORS, flavor["metadata"]["name"])
        assert lost({"metadata": {"labels": flavor["metadata"]["labels"]}, "spec": flavor["spec"]}, now) == []
    assert set((await world.quota("north")).values()) == {"0"}


async def the_released_metrics_are_served(world):
    families = text_string_to_metric_families((await world.daemon.get("/metrics")).text)
    served = {family.name + "_total" * (family.type == "counter"): family for family in families}
    for name, metric in SURFACE["metrics"].items():
        assert served[name].type == metric["type"]
        assert served[name].samples[0].labels.keys() >= set(metric["labels"]), name


async def the_released_edits_are_allowed(world):
    """The CRD's CEL rules, which only an API server can judge."""
    anytime = {"owner": "bob", "env": {"A": "b"}, "failover": {"policy": "Never"}}
    anytime |= {"displayName": "new", "shutdown": "Terminate", "ttlSecondsAfterFinished": 0, "secretRefs": ["hf"]}
    shape = {"cluster": "west", "exclusive": False, "hardware": gpus(2), "run": {"backoffLimit": 1}}
    unless_admitted = anytime | {"priority": "high"}
    for name, spec in (("restarted", anytime), ("failed", unless_admitted), ("waiting-newer", unless_admitted | shape)):
        options = {"query": {"dryRun": "All"}, "content_type": "application/merge-patch+json"}
        edited = await world.hub.request("PATCH", r.JOBS.path(WORKLOAD, name), {"spec": spec}, **options)
        assert lost(spec, edited["spec"]) == []


async def the_jobs_go_on(world, tekton):
    await world.finish("west", "redirected")
    await world.job("redirected", "Succeeded", redirectCount=1)
    await world.job("waiting-older", "Running", cluster="west")
    await world.job("waiting-newer", "Pending")
    [old], [new] = stored("west", "Pod"), await world.pods("west", "waiting-older", 1)
    assert new["metadata"]["labels"].keys() >= old["metadata"]["labels"].keys()
    assert {variable["name"] for variable in new["spec"]["containers"][0]["env"]} >= set(SURFACE["pods"]["variables"])

    for job, phase in (("starting", "Running"), ("stopping", "Stopped")):
        [pod] = await world.pods("east", job, 1)
        await world.patch_pod("east", pod, {"metadata": {"annotations": {MANUAL: None}}})
        await world.job(job, phase)
    await tekton.report("pipeline", "True")
    await world.job("pipeline", "Succeeded", engineStatus={"step": 3})
    await tekton.resolve("resolving")
    await world.job("resolving", "Running")


async def the_quota_comes_back(world):
    await world.heal("north")
    await eventually(lambda: world.entry("north"), lambda entry: entry == CAPTURE["quotaBeforeQuarantine"])
    assert "saved-quota" not in str(dig(await world.hub.get(r.CLUSTER_QUEUES, QUEUE), "metadata", "annotations"))
    await world.job("stranded", cluster="north")
