"""Quota goes and comes back exactly, through Kueue's real webhooks."""

import asyncio
import signal

import pytest

from hearth.objects import Resource
from tests import kinds as r
from tests.builders import H100, SLOT, group
from tests.integration.hub import CLUSTERS_NS, FAST, QUEUE
from tests.integration.world import condition, eventually

FULL, NONE = {SLOT: "100", H100: "8"}, {SLOT: "0", H100: "0"}


@pytest.mark.parametrize("settings", [FAST | {"HEARTH_RECOVERY_THRESHOLD": "8"}], ids=["long recovery"])
async def test_quota_comes_back_exactly_in_a_cohort_across_a_restart(world):
    await world.add_clusters("east")
    await world.edit_cluster("east", manageQuota=False)
    limited = {"nominalQuota": "6", "lendingLimit": "2", "borrowingLimit": "3"}
    places = {
        (r.COHORTS, "root"): {"resourceGroups": [group(east={H100: 5})]},
        (r.COHORTS, "team"): {"parentName": "root", "resourceGroups": [group(east={H100: 4})]},
        (r.CLUSTER_QUEUES, "other"): {
            "cohortName": "team",
            "resourceGroups": [group(east={"memory": "64Gi", H100: 1})],
        },
        (r.CLUSTER_QUEUES, QUEUE): {"cohortName": "team", "resourceGroups": [group(east={SLOT: 100, H100: limited})]},
    }
    await world.cluster_condition("east", "QuotaSynced", status="True")
    await world.probes("east", 2)
    for (kind, name), spec in places.items():
        if name == QUEUE:
            await world.hub.patch(kind, name, None, {"spec": spec})
        else:
            await world.hub.create(kind, {"metadata": {"name": name}, "spec": spec})

    async def entries():
        return {name: await world.entry("east", name, kind) for kind, name in places}

    before = await entries()
    assert before[QUEUE][H100] == limited
    await world.cut("east")
    zero, closed = {"nominalQuota": "0"}, {"nominalQuota": "0", "borrowingLimit": "0"}
    assert await entries() == {
        "root": {H100: zero},
        "team": {H100: closed},
        "other": {"memory": closed, H100: closed},
        QUEUE: {SLOT: closed, H100: closed | {"lendingLimit": "0"}},
    }

    # A GitOps sync writes a new number meanwhile.
    await world.hub.patch(r.COHORTS, "root", None, {"spec": {"resourceGroups": [group(east={H100: 7})]}})
    await eventually(lambda: world.entry("east", "root", r.COHORTS), lambda entry: entry == {H100: zero})

    # It answers now and then, and the daemon is killed in between.
    for restart in (False, True):
        world.links["east"].heal()
        await world.cluster("east", health="Recovering")
        world.links["east"].refuse()
        if restart:
            await world.daemon.restart(how=signal.SIGKILL)
        await world.cluster("east", health="Quarantined")
    await world.heal("east")

    await eventually(entries, lambda seen: seen == before | {"root": {H100: {"nominalQuota": "7"}}})
    for kind, name in places:
        assert "saved-quota" not in str((await world.hub.get(kind, name))["metadata"].get("annotations"))


@pytest.mark.parametrize("settings", [FAST | {"HEARTH_PROBE_TIMEOUT_SEC": "6"}], ids=["patient probes"])
async def test_counters_start_afresh_after_a_recovery(fleet):
    await fleet.cut("east")
    await fleet.heal("east")
    fleet.links["east"].silence()
    await fleet.cluster("east", health="Suspect", kubeconfigStatus="Unreachable")
    fleet.links["east"].heal()
    await fleet.cluster("east", health="Healthy", kubeconfigStatus="Valid")
    await fleet.metric("hearth_quarantines_total", 1, cluster="east")
    assert await fleet.quota("east") == FULL

    version = (await fleet.hub.get(r.CLUSTERS, "west", CLUSTERS_NS))["metadata"]["resourceVersion"]
    await fleet.probes("west", 3)
    assert (await fleet.hub.get(r.CLUSTERS, "west", CLUSTERS_NS))["metadata"]["resourceVersion"] == version


# Five TLS handshakes a second for each of them would be more than a busy machine answers in time.
@pytest.mark.parametrize(
    "settings", [FAST | {"HEARTH_PROBE_INTERVAL_SEC": "1", "HEARTH_PROBE_TIMEOUT_SEC": "5"}], ids=["slower probes"]
)
async def test_thirteen_clusters_change_at_once(world):
    names = [f"c{index}" for index in range(13)]
    await world.add_clusters(*names)
    for action, quota in ((world.cut, NONE), (world.heal, FULL)):
        await asyncio.gather(*map(action, names))
        for name in names:
            await eventually(lambda name=name: world.quota(name), lambda seen, quota=quota: seen == quota)


async def test_a_refused_write_is_quoted_and_holds_up_no_quarantine(fleet):
    admission = "admissionregistration.k8s.io/v1"
    policies = Resource(admission, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
    bindings = Resource(admission, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
    rule = {
        "apiGroups": ["kueue.x-k8s.io"],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": ["clusterqueues"],
    }
    check = "object.spec.?resourceGroups.orValue([]).all(g, g.flavors.all(f, f.name != 'north'))"
    spec = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": check, "message": "not north"}],
    }
    await fleet.hub.create(policies, {"metadata": {"name": "north"}, "spec": spec})
    binding = {"policyName": "north", "validationActions": ["Deny"]}
    await fleet.hub.create(bindings, {"metadata": {"name": "north"}, "spec": binding})

    async def refuses():
        patch, path = {"spec": {"resourceGroups": [group(north={SLOT: 1})]}}, r.CLUSTER_QUEUES.path(name=QUEUE)
        dry_run = fleet.hub.request(
            "PATCH", path, patch, query={"dryRun": "All"}, content_type="application/merge-patch+json"
        )
        return "not north" in str(await asyncio.gather(dry_run, return_exceptions=True))

    try:
        await eventually(refuses)
        await fleet.put_secret("north")
        await fleet.cluster_condition("north", "QuotaSynced", status="False", message=lambda text: "not north" in text)
        await fleet.cut("east")
        assert (await fleet.quota("east"), await fleet.quota("west")) == (NONE, FULL)
        assert condition(await fleet.cluster("east"), "QuotaSynced")["status"] == "True"
        assert await fleet.daemon.metric("hearth_quota_synced", cluster="north") == 0
    finally:
        await fleet.hub.delete(bindings, "north")
        await fleet.hub.delete(policies, "north")
    await eventually(lambda: fleet.quota("north"), lambda seen: seen == FULL)
