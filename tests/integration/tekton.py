"""A simulated Tekton: its controller needs images, so only its API is real here.

The schema has the fields of Tekton's v1 PipelineRunSpec and its webhook's rule on timeouts, and nothing more is kept.
"""

from datetime import UTC, datetime

from hearth.objects import timestamp
from tests import kinds as r
from tests.integration.hub import SECRETS_NS, WORKLOAD
from tests.integration.world import eventually, purge

_TEXT, _OPEN = {"type": "string"}, {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _object(**properties):
    return {"type": "object", "properties": properties}


def _list(item):
    return {"type": "array", "items": item}


_TIMEOUTS = _object(pipeline=_TEXT, tasks=_TEXT, **{"finally": _TEXT}) | {
    "x-kubernetes-validations": [{"rule": "duration(self.pipeline) >= duration(self.tasks) + duration(self.finally)"}]
}
_RUN_SPEC = _object(
    pipelineRef=_object(name=_TEXT, apiVersion=_TEXT, resolver=_TEXT),
    params=_list(_object(name=_TEXT, value=_TEXT)),
    status=_TEXT | {"enum": ["Cancelled", "CancelledRunFinally", "StoppedRunFinally", "PipelineRunPending"]},
    timeouts=_TIMEOUTS,
    taskRunSpecs=_list(_object(pipelineTaskName=_TEXT, timeout=_TEXT)),
    taskRunTemplate=_object(podTemplate=_object(volumes=_list(_OPEN)), serviceAccountName=_TEXT),
    workspaces=_list(_object(name=_TEXT, subPath=_TEXT, volumeClaimTemplate=_OPEN)),
)


def _crd(resource, spec):
    schema = {"openAPIV3Schema": _object(spec=spec, status=_OPEN)}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}, "schema": schema}
    names = {"kind": resource.kind, "plural": resource.plural}
    return {
        "metadata": {"name": f"{resource.plural}.tekton.dev"},
        "spec": {"group": "tekton.dev", "scope": "Namespaced", "names": names, "versions": [version]},
    }


class SimulatedTekton:
    def __init__(self, world):
        self.world, self.hub = world, world.hub

    async def install(self):
        if not await self.hub.find(r.CRDS, "pipelineruns.tekton.dev"):
            await self.world.sandbox.install_crds([_crd(r.PIPELINES, _OPEN), _crd(r.PIPELINE_RUNS, _RUN_SPEC)])
        for name, annotations in (("fournos-full", {"fournos.dev/resolve-image": "engine:1"}), ("bare", {})):
            await self.hub.apply(
                r.PIPELINES, {"metadata": {"name": name, "namespace": WORKLOAD, "annotations": annotations}}
            )

    async def clean_up(self):
        for resource in (r.PIPELINE_RUNS, r.BATCH_JOBS, r.PODS):
            await purge(self.hub, resource, WORKLOAD)

    async def vault_entry(self, ref, labelled=True):
        labels = {"fournos.dev/vault-entry": "true"} if labelled else {}
        metadata = {"name": f"vault-{ref}", "namespace": SECRETS_NS, "labels": labels}
        await self.hub.create(r.SECRETS, {"metadata": metadata, "stringData": {"user": "u", "key": "k"}})

    async def resolve(self, job, phase="Succeeded"):
        """End the resolve Job's pod. The real Job controller does the rest."""
        labels = f"fournos.dev/job-name={job}"
        [pod] = await eventually(lambda: self.hub.list(r.PODS, WORKLOAD, labels=labels, fields="status.phase=Pending"))
        await self.hub.patch(
            r.PODS, pod["metadata"]["name"], WORKLOAD, {"status": {"phase": phase}}, subresource="status"
        )

    async def submit(self, name, **spec):
        job = await self.world.submit(name, executionEngine={"forge": {"project": "demo"}}, **spec)
        await self.resolve(name)
        return job

    async def run(self, name, holds=bool):
        return await eventually(lambda: self.hub.find(r.PIPELINE_RUNS, name, WORKLOAD), lambda run: run and holds(run))

    async def report(self, name, status, message="", completed=True):
        await self.run(name)
        condition = {"type": "Succeeded", "status": status, "message": message}
        ended = {"completionTime": timestamp(datetime.now(UTC))} if completed and status != "Unknown" else {}
        patch = {"status": {"conditions": [condition]} | ended}
        await self.hub.patch(r.PIPELINE_RUNS, name, WORKLOAD, patch, subresource="status")
