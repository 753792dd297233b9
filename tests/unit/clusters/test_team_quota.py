from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fournos.api import JobStatus, Phase
from fournos.cli.doctor.teams import network_policies, on_target, queue_faults
from hearth.kube.errors import Forbidden, NotFound
from hearth.kueue import Queue, entries
from hearth.quota import handover
from hearth.quota.desired import DesiredQuota, plan
from hearth.quota.holds import true_groups
from hearth.quota.team_queues import TeamDemand, Use, claim_of, is_closed, plan_team
from hearth.teams import Team, default_team
from tests.builders import H100, SLOT, group
from tests.unit.snapshots import cases, snapshot

PREFIX = "fournos/gpu-"
DEFAULT, VISION, SPEECH = default_team("jobs"), Team("vision", "vision"), Team("speech", "speech")


def merge(target, patch):
    if not isinstance(patch, dict):
        return patch
    merged = dict(target or {})
    for key, value in patch.items():
        merged[key] = merge(merged.get(key), value)
    return {key: value for key, value in merged.items() if value is not None}


def manifest(*groups, **more):
    metadata = {"name": "q", "uid": "1", "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    return {"metadata": metadata, "spec": {"resourceGroups": list(groups)}} | more


class Stored(dict):
    """A released queue with west in quarantine, and the chart's empty Cohort."""

    def __init__(self):
        queue = manifest(group(east={SLOT: "100", H100: "1k"}, west={SLOT: "100", H100: "5"}), group(cpus={"cpu": "9"}))
        held = plan(Queue.of(queue), {"west": DesiredQuota(quarantined=True)}, PREFIX).patch_for(Queue.of(queue))
        super().__init__(ClusterQueue=merge(queue, held), Cohort=manifest())

    def read(self):
        return Queue.of(self["ClusterQueue"]), Queue.of(self["Cohort"])

    def step(self, shared):
        if write := handover.next_write(*self.read(), shared=shared):
            self[write.resource.kind] = merge(self[write.resource.kind], write.patch)
        return write

    def settle(self, shared):
        assert any(self.step(shared) is None for _ in range(7))


def h100s(queue):
    return sum(quotas[H100].nominal for _, quotas in entries(queue.groups) if H100 in quotas)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.booleans(), max_size=12), st.booleans())
def test_quota_never_counts_twice_and_arrives_whole_whenever_the_daemon_changes_its_mind(wishes, in_the_end):
    stored = Stored()
    first, _ = stored.read()
    for shared in wishes:
        stored.step(shared)
        assert sum(map(h100s, stored.read())) in (0, 1000)
    stored.settle(in_the_end)
    queue, cohort = stored.read()
    holder, other = (cohort, queue) if in_the_end else (queue, cohort)
    assert [each.to_json() for each in holder.groups] == [each.to_json() for each in first.groups]
    assert (holder.saved, other.saved, handover.has_quota(other)) == (first.saved, {}, False)
    assert (queue.cohort, queue.parcel, cohort.parcel) == ("q" if in_the_end else None, None, None)


def test_numbers_written_into_the_queue_replace_those_of_the_cohort():
    stored = Stored()
    stored.settle(True)
    stored["ClusterQueue"]["spec"]["resourceGroups"] = [group(east={SLOT: 0, H100: 0}, west={SLOT: 0, H100: 7})]
    stored.settle(True)
    queue, cohort = stored.read()
    numbers = {name: [each.nominal for each in quotas.values()] for name, quotas in entries(true_groups(cohort)[0])}
    assert (numbers, h100s(queue)) == ({"east": [100, 1000], "west": [100, 7], "cpus": [9]}, 0)


@pytest.mark.parametrize(
    ("claims", "owner_waits", "closed"),
    [
        pytest.param([], False, [], id="idle"),
        pytest.param([(VISION, Use.SHARES)], False, [], id="shared"),
        pytest.param([(VISION, Use.TAKES_WHOLE)], False, [DEFAULT, SPEECH], id="taken_whole"),
        pytest.param([(VISION, Use.SHARES)], True, [DEFAULT, VISION, SPEECH], id="owner_waits_for_a_team"),
        pytest.param([(DEFAULT, Use.SHARES)], True, [VISION, SPEECH], id="owner_waits_for_its_own_queue"),
        pytest.param([(VISION, Use.SHARES), (SPEECH, Use.AWAITS_LOCK)], False, [SPEECH], id="lock_waits_for_a_team"),
        pytest.param([(SPEECH, Use.AWAITS_LOCK), (VISION, Use.AWAITS_LOCK)], False, [VISION], id="oldest_lock_first"),
    ],
)
def test_who_keeps_off_a_cluster(claims, owner_waits, closed):
    claims = [TeamDemand(team.namespace, "east", use) for team, use in claims]
    assert [team for team in (DEFAULT, VISION, SPEECH) if is_closed(team, claims, owner_waits=owner_waits)] == closed


@pytest.mark.parametrize(
    ("team", "desired", "limits"),
    [
        pytest.param(VISION, DesiredQuota(), [None, None], id="open"),
        pytest.param(replace(VISION, limits={"east": {"H100": 4}}), DesiredQuota(), [None, 4], id="limited"),
        pytest.param(VISION, DesiredQuota(quarantined=True), [0, 0], id="quarantined"),
        pytest.param(DEFAULT, DesiredQuota(lock_waits=True), [None, 0], id="the_slots_are_left_to_a_waiting_lock"),
        pytest.param(None, DesiredQuota(), [0, 0], id="removed"),
    ],
)
def test_a_team_borrows_everything(team, desired, limits):
    groups = Queue.of(manifest(group(east={SLOT: 100, H100: 8}))).groups
    queue = Queue.of(manifest(spec={"cohortName": "q"}))
    [(_, quotas)] = entries(plan_team(queue, team, groups, {"east": desired}, [], PREFIX).groups)
    assert [(each.nominal, each.borrowing) for each in quotas.values()] == [(0, limit) for limit in limits]


@pytest.mark.parametrize(
    ("statuses", "says"),
    [
        pytest.param({"vision": {"fairSharing": {"weightedShare": 0}}, "old": {}}, [], id="sound"),
        pytest.param({"vision": {"pendingWorkloads": 0}}, ["lacks fairSharing"], id="no_fair_sharing"),
        pytest.param({"vision": {}}, [], id="not_yet_seen_by_kueue"),
        pytest.param({}, ["no ClusterQueue"], id="no_queue"),
        pytest.param({"vision": {}, "old": {"reservingWorkloads": 2}}, ["2 hold quota"], id="removed_with_jobs"),
    ],
)
def test_doctor_reads_the_queues(statuses, says):
    found = queue_faults([VISION], {name: manifest(status=status) for name, status in statuses.items()})
    assert all(part in finding.message for part, finding in zip(says, found, strict=True))


@pytest.mark.parametrize(
    ("lock", "use"),
    cases(
        new=({}, Use.AWAITS_LOCK),
        held=({"status": JobStatus(phase=Phase.ADMITTED)}, Use.TAKES_WHOLE),
        suspended=({"suspend": True}, None),
        refused=({"status": JobStatus(phase=Phase.FAILED)}, None),
        deleted_behind_a_finalizer=({"deleting": True}, None),
        held_and_deleted=({"deleting": True, "status": JobStatus(phase=Phase.ADMITTED)}, None),
    ),
)
def test_only_a_lock_that_waits_or_holds_stands_in_other_teams_way(lock, use):
    claim = claim_of("vision", snapshot(lockOnly=True, **lock).job.summary)
    assert (claim and claim.use) == use


@pytest.mark.parametrize(
    ("answer", "warns"),
    cases(
        baseline=(Forbidden('violates PodSecurity "baseline:latest": host namespaces'), False),
        only_a_quota=(Forbidden("failed quota: cpus: must specify limits.cpu"), True),
        no_namespace_yet=(NotFound('namespaces "fournos-jobs" not found'), False),
    ),
)
async def test_doctor_tells_pod_security_from_other_refusals(answer, warns):
    class Target:
        async def create(self, resource, body, **_):
            if resource.kind == "Pod":
                raise answer
            return {"status": {"allowed": True}}

    found = await on_target(Target(), [DEFAULT, VISION], "fournos-jobs")
    assert ["above baseline" in each.message for each in found] == [True, True] * warns


async def test_doctor_names_the_namespaces_without_a_network_policy():
    class Target:
        async def find(self, resource, name, namespace):
            return {"kind": resource.kind} if namespace == "fournos-jobs-vision" else None

    [found] = await network_policies(Target(), [DEFAULT, VISION], "fournos-jobs")
    assert "the pods in fournos-jobs:" in found.message
    assert await network_policies(Target(), [DEFAULT], "fournos-jobs") == []
