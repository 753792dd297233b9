"""Pipeline jobs, on a real API server with a real Job controller. Tekton's controller is simulated."""

import asyncio
import base64

from hearth.objects import true_condition
from tests import kinds as r
from tests.builders import H100, SLOT, gpus, job_spec
from tests.integration.hub import CLUSTERS_NS, FAST, QUEUE, WORKLOAD
from tests.integration.tekton import SimulatedTekton
from tests.integration.world import condition

ENGINE = {"executionEngine": {"forge": {"project": "demo"}}}
OURS = {"app.kubernetes.io/managed-by": "fournos"}
KOPF = "kopf.zalando.org/KopfFinalizerMarker"


def params_of(run):
    return {param["name"]: param["value"] for param in run["spec"]["params"]}


def verdict(status, kind):
    return condition(status, kind).get("status"), condition(status, kind).get("reason")


async def test_tekton_is_optional_and_needs_no_restart(fleet):
    for name in ("pipelines", "pipelineruns"):
        await fleet.hub.delete(r.CRDS, f"{name}.tekton.dev")
        await fleet.gone(r.CRDS, f"{name}.tekton.dev", None)
    await fleet.submit("early", **ENGINE)
    await fleet.job("early", "Failed", "Tekton is not installed")

    tekton = SimulatedTekton(fleet)
    await tekton.install()
    await tekton.submit("late")
    await fleet.job("late", "Running")
    await tekton.clean_up()


async def test_a_pipeline_is_resolved_run_and_cleaned_up(fleet, tekton):
    await tekton.vault_entry("hf")
    job = await fleet.submit("bench", **ENGINE, cluster="east", hardware=None)
    await fleet.job("bench", "Resolving")
    pod = (await fleet.hub.get(r.BATCH_JOBS, "bench-resolve", WORKLOAD))["spec"]["template"]["spec"]
    assert (pod["serviceAccountName"], pod["containers"][0]["image"]) == ("fournos-resolve", "engine:1")
    assert {v["name"]: v["value"] for v in pod["containers"][0]["env"]} == {
        "FJOB_NAME": "bench",
        "FOURNOS_WORKLOAD_NAMESPACE": WORKLOAD,
    }
    await fleet.edit_job("bench", hardware=gpus(2), secretRefs=["hf"])
    await tekton.resolve("bench")

    status = await fleet.job("bench", "Running", cluster="east", pipelineRun="bench")
    assert [verdict(status, kind) for kind in ("Resolved", "WorkloadAdmitted", "PipelineRunReady")] == [
        ("True", "Resolved"),
        ("True", "Admitted"),
        ("Unknown", "Running"),
    ]
    workload = await fleet.workload("bench", lambda seen: true_condition(seen, "PodsReady"))
    assert workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["requests"][H100] == "2"
    run = await tekton.run("bench")
    assert run["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]
    assert run["metadata"]["annotations"]["fournos.dev/cluster"] == "east"
    assert params_of(run) == {
        "fjob-name": "bench",
        "fournos-workload-namespace": WORKLOAD,
        "kubeconfig-secret": "bench-kubeconfig",
    }
    assert run["spec"]["timeouts"] == {"pipeline": "25h0m0s", "tasks": "24h0m0s", "finally": "1h0m0s"}
    [volume] = run["spec"]["taskRunTemplate"]["podTemplate"]["volumes"]
    items = [{"key": "key", "path": "hf/key"}, {"key": "user", "path": "hf/user"}]
    assert volume == {
        "name": "vault-secrets",
        "projected": {"sources": [{"secret": {"name": "bench-hf", "items": items}}]},
    }
    assert (await fleet.hub.get(r.SECRETS, "bench-hf", WORKLOAD))["metadata"]["labels"][
        "fournos.dev/vault-entry"
    ] == "true"

    await fleet.hub.patch(r.JOBS, "bench", WORKLOAD, {"status": {"engineStatus": {"step": 3}}}, subresource="status")
    await tekton.report("bench", "Unknown", "Tasks Completed: 1")
    await fleet.job("bench", "Running", "Tasks Completed: 1")
    await tekton.report("bench", "True")
    status = await fleet.job("bench", "Succeeded", engineStatus={"step": 3})
    assert (verdict(status, "PipelineRunReady"), verdict(status, "WorkloadAdmitted")) == (
        ("True", "Succeeded"),
        ("True", "Admitted"),
    )
    await fleet.gone(r.WORKLOADS, "bench")
    assert await fleet.hub.list(r.SECRETS, WORKLOAD) == []
    await tekton.run("bench")


async def test_each_way_that_a_pipeline_job_cannot_start(fleet, tekton):
    await tekton.vault_entry("private", labelled=False)
    await fleet.hub.create(
        r.SECRETS, {"metadata": {"name": "taken-kubeconfig", "namespace": WORKLOAD}, "stringData": {"a": "b"}}
    )
    cases = {
        "nowhere": ({"pipeline": "missing"}, "PipelineNotFound", "not found"),
        "imageless": ({"pipeline": "bare"}, "MissingResolveImage", "fournos.dev/resolve-image"),
        "crashes": ({}, "Failed", "Resolution failed"),
        "gpu": ({"hardware": gpus(1, "z9")}, "InvalidGPUType", "'z9' not available"),
        "secret": ({"secretRefs": ["missing"]}, "SecretRefNotFound", "not found in namespace"),
        "unlabelled": ({"secretRefs": ["private"]}, "SecretRefNotFound", "not found in namespace"),
        "taken": ({}, "Resolved", "belongs to something else"),
        "clash": ({"clusterless": True, "cluster": "east", "exclusive": True}, None, "with cluster, exclusive"),
    }
    for name, (spec, _, _) in cases.items():
        await fleet.submit(name, **ENGINE, **spec)
    await asyncio.gather(
        tekton.resolve("crashes", "Failed"), *map(tekton.resolve, ("gpu", "secret", "unlabelled", "taken"))
    )
    for name, (_, reason, fragment) in cases.items():
        assert verdict(await fleet.job(name, "Failed", fragment), "Resolved")[1] == reason
    await fleet.gone(r.WORKLOADS, "taken")
    assert await fleet.hub.find(r.BATCH_JOBS, "crashes-resolve", WORKLOAD)
    assert (await fleet.hub.get(r.SECRETS, "taken-kubeconfig", WORKLOAD))["data"] == {"a": "Yg=="}

    # A retry resolves again only what was not resolved.
    await fleet.hub.delete(r.SECRETS, "taken-kubeconfig", WORKLOAD)
    for name in ("crashes", "taken"):
        await fleet.edit_job(name, retry=1)
    await tekton.resolve("crashes")
    for name in ("crashes", "taken"):
        await fleet.job(name, "Running")


async def test_stop_runs_finally_and_can_be_raised(fleet, tekton):
    await tekton.submit("bench")
    await fleet.job("bench", "Running")
    for shutdown, cancellation in (("Stop", "CancelledRunFinally"), ("Terminate", "Cancelled")):
        await fleet.edit_job("bench", shutdown=shutdown)
        await tekton.run("bench", lambda run, wanted=cancellation: run["spec"].get("status") == wanted)
    await tekton.report("bench", "False", "cancelled", completed=False)
    await fleet.probes("east", 2)
    await fleet.job("bench", "Stopping")
    await fleet.workload("bench")
    await tekton.report("bench", "False", "cancelled")
    status = await fleet.job("bench", "Stopped", "Job stopped by user")
    assert {verdict(status, kind) for kind in ("PipelineRunReady", "WorkloadAdmitted")} == {("False", "Stopped")}
    await fleet.gone(r.WORKLOADS, "bench")


async def test_a_redirected_pipeline_gets_the_new_clusters_kubeconfig(fleet, tekton):
    await fleet.submit("bench", **ENGINE, cluster="east")
    await fleet.job("bench", "Resolving")
    fleet.links["east"].silence()
    await tekton.resolve("bench")
    await fleet.job("bench", "Running", cluster="west", redirectCount=1, pipelineRun="bench")
    copy = await fleet.hub.get(r.SECRETS, "bench-kubeconfig", WORKLOAD)
    assert fleet.links["west"].url in base64.b64decode(copy["data"]["kubeconfig"]).decode()


async def test_takeover_orphans_and_clusterless(fleet, tekton):
    """The objects below are as the openshift-psap operators leave them."""
    await fleet.priority_class("high", 100)
    await fleet.priority_class("middle", 50)
    await fleet.daemon.stop()
    await fleet.hub.patch(r.CLUSTERS, "east", CLUSTERS_NS, {"metadata": {"finalizers": [KOPF]}})

    def child(name, owner):
        reference = {
            "apiVersion": "fournos.dev/v1",
            "kind": "FournosJob",
            "name": name,
            "uid": owner,
            "controller": True,
        }
        labels = OURS | {"fournos.dev/job-name": name}
        return {"name": name, "namespace": WORKLOAD, "labels": labels, "ownerReferences": [reference] if owner else []}

    async def old_workload(name, owner, cluster):
        container = {"name": "placeholder", "image": "pause", "resources": {"requests": {H100: "8", SLOT: "100"}}}
        pod = {"containers": [container], "restartPolicy": "Never", "nodeSelector": {"fournos.dev/cluster": cluster}}
        spec = {"queueName": QUEUE, "podSets": [{"name": "launcher", "count": 1, "template": {"spec": pod}}]}
        return (await fleet.hub.create(r.WORKLOADS, {"metadata": child(name, owner), "spec": spec}))["metadata"]["uid"]

    uids = {}
    for phase, cluster in (("Running", "east"), ("Admitted", "west"), ("Pending", "east"), ("Resolving", "west")):
        name, holds = phase.lower(), phase in ("Running", "Admitted")
        spec = job_spec(**ENGINE, cluster=cluster, exclusive=True, priority="high")
        metadata = {"name": name, "namespace": WORKLOAD, "finalizers": [KOPF]}
        owner = (await fleet.hub.create(r.JOBS, {"metadata": metadata, "spec": spec}))["metadata"]["uid"]
        status = {"phase": phase, "cluster": cluster if holds else None}
        if phase != "Resolving":
            uids[name] = await old_workload(name, owner, cluster)
            status["conditions"] = [{"type": "WorkloadAdmitted", "status": str(holds), "reason": phase}]
        if holds:
            await fleet.workload(name, lambda seen: true_condition(seen, "Admitted"))
        if phase == "Running":
            old_run = await fleet.hub.create(r.PIPELINE_RUNS, {"metadata": child(name, owner), "spec": {}})
        await fleet.hub.patch(r.JOBS, name, WORKLOAD, {"status": status}, subresource="status")
    await old_workload("orphan", None, "east")
    await fleet.hub.create(r.PIPELINE_RUNS, {"metadata": child("orphan", None), "spec": {}})

    await fleet.daemon.start(
        FAST | {"FOURNOS_GC_INTERVAL_SEC": "1", "FOURNOS_TEKTON_DASHBOARD_URL": "https://tekton.example/"}
    )

    for name, uid in uids.items():
        assert (await fleet.workload(name, lambda seen: seen["spec"].get("priority") == 100))["metadata"]["uid"] == uid
    for name in ("running", "admitted"):
        await fleet.job(
            name, "Running", dashboardURL=f"https://tekton.example/#/namespaces/{WORKLOAD}/pipelineruns/{name}"
        )
    await tekton.resolve("resolving")
    await fleet.job("resolving", "Pending", "exclusively locked by admitted")
    await fleet.submit("newcomer", cluster="east", priority="middle")
    await fleet.job("newcomer", "Pending", "exclusively locked by running")
    for resource in (r.WORKLOADS, r.PIPELINE_RUNS):
        await fleet.gone(resource, "orphan")
    assert (await tekton.run("running"))["metadata"]["uid"] == old_run["metadata"]["uid"]
    assert len(await fleet.hub.list(r.PIPELINE_RUNS, WORKLOAD)) == 2
    assert KOPF not in str(
        [obj["metadata"].get("finalizers") for kind in (r.JOBS, r.CLUSTERS) for obj in await fleet.hub.list(kind)]
    )
    await tekton.report("running", "True")
    await fleet.job("running", "Succeeded")
    await fleet.job("pending", "Running")

    await tekton.submit("local", clusterless=True, hardware=None)
    await fleet.job("local", "Running", cluster="[clusterless]")
    run = await tekton.run("local")
    assert params_of(run)["kubeconfig-secret"] == "fournos-clusterless-placeholder"
    assert run["spec"]["taskRunTemplate"]["podTemplate"]["volumes"][0]["projected"] == {"sources": []}
    assert await fleet.hub.find(r.WORKLOADS, "local", WORKLOAD) is None


async def test_preemption_waits_for_finally_and_the_next_attempt_has_a_run_of_its_own(fleet, tekton):
    await fleet.priority_class("high", 100)
    await tekton.submit("low", cluster="east")
    await fleet.job("low", "Running")
    await fleet.submit("urgent", cluster="east", priority="high")
    await tekton.run("low", lambda run: run["spec"].get("status") == "CancelledRunFinally")
    await fleet.probes("east", 2)
    await fleet.job("urgent", "Pending")

    await tekton.report("low", "False", "cancelled")
    await fleet.finish("east", "urgent")
    status = await fleet.job("low", "Running", pipelineRun=lambda name: name.startswith("low-"))
    await tekton.report(status["pipelineRun"], "False", "Tasks Completed: 2 (Failed: 1)")
    assert verdict(await fleet.job("low", "Failed", "Failed: 1"), "PipelineRunReady") == ("False", "Failed")


async def test_tasks_get_the_runs_timeout(fleet, tekton):
    metadata = {"name": "long", "namespace": WORKLOAD, "annotations": {"fournos.dev/resolve-image": "engine:1"}}
    await fleet.hub.apply(r.PIPELINES, {"metadata": metadata, "spec": {"tasks": [{"name": "train"}]}})
    await tekton.submit("new", pipeline="long")
    assert (await tekton.run("new"))["spec"]["taskRunSpecs"] == [{"pipelineTaskName": "train", "timeout": "24h0m0s"}]
