from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from hearth.kueue import Queue, Quota, ResourceGroup, entries
from hearth.objects import Meta, quantity
from hearth.quota.desired import DesiredQuota, plan
from tests import builders
from tests.builders import H100, SLOT

PREFIX = "fournos/gpu-"
HELD = DesiredQuota(quarantined=True)


def group(**flavors):
    return ResourceGroup.of(builders.group(**flavors))


def publish(queue, **desired):
    wanted = plan(queue, desired, PREFIX)
    return replace(queue, groups=[ResourceGroup.of(each.to_json()) for each in wanted.groups], saved=wanted.saved)


def quotas(queue):
    return {(name, key): quota.to_json() for name, each in entries(queue.groups) for key, quota in each.items()}


def fields(nominal, lending=None, borrowing=None):
    given = {"nominalQuota": nominal, "lendingLimit": lending, "borrowingLimit": borrowing}
    return {name: str(value) for name, value in given.items() if value is not None}


@pytest.mark.parametrize(
    ("before", "held", "written", "after"),
    [
        (fields("1500m"), fields(0, None, 0), None, fields("1500m")),
        (fields(8, 2, 3), fields(0, 0, 0), None, fields(8, 2, 3)),
        (fields(8, 0, 0), fields(0, 0, 0), None, fields(8, 0, 0)),
        (fields(8, 2, 3), fields(0, 0, 0), fields(4, 0, 0), fields(4, 2, 3)),
        (fields(8, 2, 3), fields(0, 0, 0), fields(16), fields(16)),
        (fields(8), fields(0, None, 0), fields(8, 1, 5), fields(8, 1, 5)),
        (fields(8, 6), fields(0, 0, 0), fields(4, 4), fields(4, 4)),
    ],
    ids=["spelling", "limits", "zero limits", "new quota", "limits removed", "limits added", "lending lowered"],
)
def test_a_quarantine_in_a_cohort_with_a_write_meanwhile(before, held, written, after):
    queue = publish(Queue(Meta("q"), [group(east={H100: before})], can_borrow=True), east=HELD)
    assert quotas(queue) == {("east", H100): held}
    if written:
        queue = publish(replace(queue, groups=[group(east={H100: written})]), east=HELD)
    queue = publish(queue)
    assert (quotas(queue), queue.saved) == ({("east", H100): after}, {})


def test_the_saved_format_of_version_1_opens():
    saved = {"saved-quota.fournos.dev/east": '{"version":1,"resources":{"fournos/gpu-h100":{"nominalQuota":8}}}'}
    queue = publish(Queue(Meta("q"), [group(east={H100: fields(0, None, 0)})], saved, can_borrow=True))
    assert quotas(queue) == {("east", H100): {"nominalQuota": 8}}


@pytest.mark.parametrize(
    "text",
    ["{", '{"version":2,"resources":{}}', '{"resources":{"a":{"nominalQuota":"many"}}}'],
    ids=["not JSON", "newer version", "not a quantity"],
)
def test_an_unreadable_annotation_is_kept_and_stops_no_other_flavor(text):
    saved = {"saved-quota.fournos.dev/east": text}
    queue = Queue(Meta("q"), [group(east={H100: 0}, west={H100: 8})], saved)
    wanted = plan(queue, {"west": HELD}, PREFIX)
    assert wanted.saved.items() > saved.items()
    assert list(wanted.refusals) == ["east"]


def test_a_lending_limit_is_capped_while_gpus_are_missing():
    queue = Queue(Meta("q"), [group(east={SLOT: 100, H100: fields(8, 6)})], can_borrow=True)
    for count, lending in ((4, 4), (0, 0), (5, 5), (8, 6)):
        queue = publish(queue, east=DesiredQuota(listed=True, managed=True, gpus={"h100": count}))
        assert quotas(queue)["east", H100] == fields(count, lending)
    assert queue.saved == {}


@pytest.mark.parametrize(
    ("groups", "refusal"),
    [
        ([group(west={SLOT: 1}), group(east={"cpu": 1})], "resource group without"),
        ([group(west={SLOT: 1}), group(north={H100: 1})], "must share one"),
        ([group(**{f"c{index}": {SLOT: 1} for index in range(64)})], "no room for another cluster"),
    ],
    ids=["flavor in another group", "GPUs in another group", "64 flavors"],
)
def test_a_layout_that_kueue_would_refuse_is_explained(groups, refusal):
    assert (
        refusal
        in plan(
            Queue(Meta("q"), groups), {"east": DesiredQuota(listed=True, managed=True, gpus={"h100": 8})}, PREFIX
        ).refusals["east"]
    )


def test_a_capped_lending_limit_leaves_other_edits_alone():
    desired = DesiredQuota(listed=True, managed=True, gpus={"h100": 4})
    queue = publish(Queue(Meta("q"), [group(east={SLOT: 100, H100: fields(8, 6)})], can_borrow=True), east=desired)
    queue = publish(replace(queue, groups=[group(east={SLOT: 100, H100: fields(4, 4, 0)})]), east=desired)
    assert quotas(queue)["east", H100] == fields(4, 4, 0)


def test_every_cluster_of_an_adopted_queue_gets_its_slots():
    queue = publish(
        Queue(Meta("q"), [group(a={H100: 1}, b={H100: 2})]), a=DesiredQuota(listed=True), b=DesiredQuota(listed=True)
    )
    assert [quota["nominalQuota"] for quota in quotas(queue).values()] == ["1", "100", "2", "100"]


def test_unknown_fields_and_spellings_survive_a_quarantine_and_the_annotation_keeps_its_bytes():
    source = builders.group(east={SLOT: 100, H100: fields("1k", "1500m") | {"new": 1}}) | {"new": 2}
    source["flavors"][0]["new"] = 3
    held = publish(Queue(Meta("q"), [ResourceGroup.of(source)]), east=HELD)
    assert list(held.saved.values()) == [
        '{"version":1,"resources":{"fournos/cluster-slot":{"nominalQuota":"100"},'
        '"fournos/gpu-h100":{"nominalQuota":"1k","lendingLimit":"1500m"}}}'
    ]
    patch = plan(held, {"east": DesiredQuota(listed=True, managed=True, gpus={"h100": 1000})}, PREFIX).patch_for(held)
    assert patch["spec"]["resourceGroups"] == [source]


def test_a_leaving_cluster_takes_no_gpu_type_from_one_that_cannot_be_read():
    queue = Queue(Meta("q"), [group(east={SLOT: 100, H100: 8}, west={SLOT: 100, H100: 4})])
    leaving = DesiredQuota(leaving=True, managed=True, gpus={"h100": 4})
    queue = publish(publish(queue, east=HELD), east=DesiredQuota(untouched=True), west=leaving)
    assert quotas(publish(queue)) == {("east", SLOT): fields(100), ("east", H100): fields(8)}


NAMES = st.sampled_from(["a", "b", "c"])


class FleetOverTime(RuleBasedStateMachine):
    """In whatever order things happen, the queue is one that Kueue accepts, with the numbers of a plain model."""

    @initialize(can_borrow=st.booleans(), groups=st.sampled_from([[], [group(spot={"cpu": 7, SLOT: 3})]]))
    def start(self, can_borrow, groups):
        self.queue, self.desired = Queue(Meta("q"), [each.copy() for each in groups], can_borrow=can_borrow), {}
        self.true = {key: quantity(quota["nominalQuota"]) for key, quota in quotas(self.queue).items()}
        self.limits = {}

    def change(self, name, **changes):
        if name in self.desired:
            desired = self.desired[name] = replace(self.desired[name], **changes)
            if desired.managed and desired.gpus is not None:
                self.true = {k: v for k, v in self.true.items() if not (k[0] == name and k[1].startswith(PREFIX))}
                self.true |= {(name, PREFIX + gpu_type): count for gpu_type, count in desired.gpus.items()}
            if desired.managed:
                self.true[name, SLOT] = 100
        self.queue = publish(self.queue, **self.desired)

    @rule(name=NAMES, managed=st.booleans())
    def onboard(self, name, managed):
        if name not in self.desired:
            self.desired[name], self.true[name, SLOT] = DesiredQuota(listed=True, managed=managed), 100
            self.change(name)

    @rule(name=NAMES, gpus=st.dictionaries(st.sampled_from(["h100", "a100", "t4"]), st.integers(0, 16)))
    def discover(self, name, gpus):
        self.change(name, gpus=gpus)

    @rule(name=NAMES, quarantined=st.booleans(), lock_waits=st.booleans())
    def quarantine_lock_or_recover(self, name, quarantined, lock_waits):
        self.change(name, quarantined=quarantined, lock_waits=lock_waits)

    @rule(data=st.data(), nominal=st.integers(1, 20), borrowing=st.none() | st.integers(1, 9))
    def edit_from_outside(self, data, nominal, borrowing):
        listed = [(name, each, resource) for name, each in entries(self.queue.groups) for resource in each]
        if listed:
            name, its_quotas, resource = data.draw(st.sampled_from(listed))
            borrowing = borrowing if self.queue.can_borrow else None
            its_quotas[resource] = Quota.of(fields(nominal, None, borrowing))
            self.true[name, resource], self.limits[name, resource] = nominal, borrowing
            self.change(name)

    @rule(name=NAMES)
    def offboard(self, name):
        self.change(name, leaving=True, listed=False)
        self.desired.pop(name, None)
        self.true = {key: value for key, value in self.true.items() if key[0] != name}
        self.limits = {key: value for key, value in self.limits.items() if key[0] != name}

    @invariant()
    def is_valid_and_settled(self):
        for each in self.queue.groups:
            assert each.flavors
            assert all(list(listed) == each.covered for listed in each.flavors.values())
        assert plan(self.queue, self.desired, PREFIX).patch_for(self.queue) is None

    @invariant()
    def has_the_right_numbers(self):
        stored = quotas(self.queue)
        assert {key for key, value in self.true.items() if value} <= stored.keys()
        for key, quota in stored.items():
            desired = self.desired.get(key[0], DesiredQuota())
            if desired.quarantined or (desired.lock_waits and key[1].startswith(PREFIX)):
                assert quota == fields(0, None, 0 if self.queue.can_borrow else None)
            else:
                assert quota == fields(self.true.get(key, 0), None, self.limits.get(key))


TestFleetOverTime = FleetOverTime.TestCase
TestFleetOverTime.settings = settings(max_examples=100, stateful_step_count=30)
