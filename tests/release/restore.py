"""Puts what the release stored into a sandbox whose daemon is stopped."""

import json
import re
from datetime import UTC, datetime

import yaml

from hearth.objects import dig, timestamp
from tests import kinds as r
from tests.integration.hub import QUEUE, WORKLOAD, token_for, tool
from tests.integration.world import eventually
from tests.release import CAPTURE, FIXTURES, stored

KINDS = {each.kind: each for each in vars(r).values() if isinstance(each, type(r.PODS))}
_ASSIGNED = ("uid", "creationTimestamp", "generation", "deletionTimestamp", "deletionGracePeriodSeconds")


async def released_token(server, *, watches_nodes=False):
    """The token of an account with the released role only. All is renamed, so that today's role stays as it is."""
    documents = list(yaml.safe_load_all((FIXTURES / "target-access.yaml").read_text()))
    documents = [each for each in documents if each["kind"] not in ("Namespace", "Secret")]
    for each in documents:
        for rule in each.get("rules", ()):
            if watches_nodes and rule.get("resources") == ["nodes"]:
                rule["verbs"].append("watch")
        for named in (each["metadata"], each.get("roleRef"), *each.get("subjects", ())):
            if named:
                named["name"] += "-released"
    await tool("kubectl", server, "apply", "-f", "-", stdin=yaml.safe_dump_all(documents))
    return await token_for(server, "fournos-access", "fournos-released")


class Restorer:
    """An API server assigns UIDs itself, so references follow the new ones. Times move up to the present."""

    def __init__(self, world):
        self.world, self.hub, self.uids = world, world.hub, {}
        self.age = datetime.now(UTC) - datetime.fromisoformat(CAPTURE["time"])

    async def restore(self):
        self.uids[CAPTURE["hubID"]] = (await self.hub.get(r.NAMESPACES, WORKLOAD))["metadata"]["uid"]
        # Kueue must admit nothing until the stored admissions are back.
        await self.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"stopPolicy": "Hold"}})
        await self._queue(lambda status: status["conditions"][0]["reason"] == "Stopped")
        objects = [(self.hub, obj) for obj in stored("hub")]
        objects += [(self.world.server(name).client, obj) for name in ("east", "west") for obj in stored(name)]
        for client, obj in objects:
            await self._create(client, self.translated(obj))
        for client, obj in objects:
            await self._set_status(client, self.translated(obj))
        [queue] = stored("hub", "ClusterQueue")
        await self._queue(lambda status: status.get("admittedWorkloads") == queue["status"]["admittedWorkloads"])
        await self.hub.patch(r.CLUSTER_QUEUES, QUEUE, None, {"spec": {"stopPolicy": "None"}})

    def translated(self, obj):
        def moved(match):
            return timestamp(datetime.fromisoformat(match[0]) + self.age)

        text = re.sub(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", moved, json.dumps(obj))
        return json.loads(re.sub(r"\w{8}(-\w{4}){3}-\w{12}", lambda uid: self.uids.get(uid[0], uid[0]), text))

    async def _queue(self, holds):
        await eventually(lambda: self.hub.get(r.CLUSTER_QUEUES, QUEUE), lambda q: "status" in q and holds(q["status"]))

    async def _create(self, client, obj):
        kind, meta = KINDS[obj["kind"]], obj["metadata"]
        if kind == r.CLUSTER_QUEUES:  # The chart has made it.
            saved = {key: value for key, value in meta["annotations"].items() if key.startswith("saved-quota.")}
            spec = {key: obj["spec"][key] for key in ("cohortName", "resourceGroups")}
            await client.patch(kind, QUEUE, None, {"metadata": {"annotations": saved}, "spec": spec})
            return
        if kind == r.BATCH_JOBS:  # Its selector holds its UID.
            del obj["spec"]["selector"]
            obj["spec"]["template"]["metadata"]["labels"] = meta["labels"]
        body = {key: value for key, value in obj.items() if key != "status"}
        body["metadata"] = {key: value for key, value in meta.items() if key not in _ASSIGNED}
        created = await client.create(kind, body, strict=True)
        self.uids[meta["uid"]] = created["metadata"]["uid"]
        if kind == r.WORKLOADS and meta["name"] == "waiting-older":
            # Kueue orders by the time of creation, which is in whole seconds.
            await eventually(lambda: timestamp(datetime.now(UTC)) > created["metadata"]["creationTimestamp"])

    async def _set_status(self, client, obj):
        kind, name, namespace = KINDS[obj["kind"]], obj["metadata"]["name"], dig(obj, "metadata", "namespace")
        if kind in (r.JOBS, r.CLUSTERS, r.WORKLOADS, r.PIPELINE_RUNS, r.PODS):
            await client.patch(kind, name, namespace, {"status": obj["status"]}, subresource="status")
        if "deletionTimestamp" in obj["metadata"]:
            await client.delete(kind, name, namespace)
