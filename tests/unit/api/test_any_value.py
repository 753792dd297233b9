"""No value that the CRDs accept makes a decision or a view raise."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fournos.api import JOBS, JobSpec, Phase, crds
from fournos.api.limits import MAX_NUMBER
from fournos.core.accounting.usage import GpuUsage
from fournos.core.decide import decide
from fournos.core.fleet import build_fleet
from fournos.core.observation import Observation, State
from fournos.core.queueing import exclusions, validation
from fournos.core.workload import Workload, demand_of, priority_of
from fournos.views import actions, attempts, clusters, fleet, job_list, jobs, placement, queue, timeline
from hearth.api import CLUSTERS, Cluster, ClusterSpec, ClusterStatus, Health
from hearth.objects import Meta
from hearth.teams import default_team
from tests.builders import gpus, job_spec, run, template
from tests.unit.scheduling.test_placement import east, room
from tests.unit.snapshots import NOW, RULES, ago, launched, launcher, snapshot

SPECS = {kind: schema["properties"]["spec"] for kind, schema in crds.schemas().items()}
WORDS = ["", "east", "h100", "high", "main", "7d", "999999d9999999h99999999m999999999s", "@daily", "0 0 29 2 *", "\0"]
TIMES = ["1000-01-01T00:00:00+23:59", "2029-12-31T23:59:59Z", "2030-01-01T00:00:01Z", "9999-12-31T23:59:59-23:59"]
ODD = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        1.5,
        10**12,
        2**63 - 1,
        1e308,
        "",
        "x",
        "1e999999999",
        "NaN",
        "-1",
        "9" * 400,
        [],
        [None],
        [{}],
        {},
    ]
)
# Every part of a pod that a policy reads.
POD = template(
    containers=[
        {
            "name": "main",
            "image": "busybox",
            "command": ["train"],
            "args": ["--fast"],
            "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
            "resources": {"requests": {"cpu": "1"}, "limits": {"memory": "1Gi"}},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            "securityContext": {"privileged": False},
        }
    ],
    initContainers=[{"name": "side", "image": "busybox", "restartPolicy": "Always", "command": ["sleep"]}],
    volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    tolerations=[{"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}],
    affinity={
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["1"]}]}]
            }
        }
    },
    **dict.fromkeys(["nodeSelector", "overhead", "resources", "securityContext"], {}),  # noqa: RUF024
    **dict.fromkeys(["nodeName", "priorityClassName", "runtimeClassName", "schedulerName"], ""),
    terminationGracePeriodSeconds=30,
    activeDeadlineSeconds=30,
)


def paths(value):
    yield ()
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    yield from ((key, *path) for key, child in children for path in paths(child))


def with_value(obj, path, value):
    if not path:
        return value
    changed = obj.copy()
    changed[path[0]] = with_value(obj[path[0]], path[1:], value)
    return changed


ODD_PODS = st.builds(with_value, st.just(POD), st.sampled_from([*paths(POD)][1:]), ODD)


def values(schema):
    """What the schema accepts, with a leaning to its edges."""
    match schema:
        case {"enum": choices}:
            return st.sampled_from(choices)
        case {"format": "date-time"}:
            return st.sampled_from(TIMES)
        case {"pattern": pattern}:
            return st.from_regex(pattern, fullmatch=True).map(lambda text: text[: schema.get("maxLength")])
        case {"type": "string"}:
            return st.sampled_from(WORDS) | st.text(max_size=8)
        case {"type": "integer", "minimum": least, "maximum": most}:
            return st.sampled_from([least, most, min(8, most)])
        case {"type": "boolean"}:
            return st.booleans()
        case {"type": "array"}:
            return st.lists(values(schema["items"]), min_size=schema.get("minItems", 0), max_size=2)
        case {"additionalProperties": each}:
            return st.dictionaries(st.sampled_from(WORDS), values(each), min_size=1, max_size=2)
        case {"x-kubernetes-preserve-unknown-fields": True}:
            return ODD_PODS
    assert "properties" in schema, f"every number needs a range: {schema}"
    fields = {name: values(each) for name, each in schema["properties"].items()}
    return st.fixed_dictionaries({name: fields.pop(name) for name in schema.get("required", ())}, optional=fields)


def changes(schema, sound, path=()):
    """One field at a time, since a job that is wrong everywhere is refused before most policies see it."""
    for name, each in schema["properties"].items():
        if "properties" in each and name in sound:
            yield from changes(each, sound[name], (*path, name))
        else:
            yield pytest.param((*path, name), values(each), id=".".join((*path, name)))


SOUND = job_spec(run=run(POD, workers=1, backoffLimit=1), hardware=gpus(), failover={"policy": "Always"})


def with_field(obj, path, value):
    return obj | {path[0]: with_field(obj[path[0]], path[1:], value) if path[1:] else value}


def show(s):
    job, usage = s.job, GpuUsage(RULES.gpu_prefix)
    for view in (jobs.job_row, jobs.avoided_cluster_rows, attempts.chart):
        view(job, s.now)
    for view in (jobs.job_details, timeline.timeline, actions.actions, job_list.Entry.of):
        view(job)
    placement.cluster_rows(job, s.fleet, usage, s.now)
    queue.queue_details(job, [job], [s.workload] if s.workload else [], [default_team()])


def live_through(spec, cluster=None):
    """Submit the job, admit it, run it and end it as far as it gets, and show it at each step. Returns its phases."""
    s = snapshot(east=cluster or east(), more={"capacities": {"east": room(8, 8)}})
    s, phases = replace(s, job=replace(s.job, spec=JobSpec.parse(spec))), []
    validation.check(s.job, s.fleet)
    guarded = launched()
    for state in (None, None, None, State.STARTING, State.RUNNING, State.FAILED, None, None, State.SUCCEEDED, None):
        attempt = s.status.open_attempt
        members = (launcher(state),) if state and attempt and attempt.launched_at else ()
        seen = Observation("", "east", members=members, read_at=NOW, prepared=True, released=not members)
        s = replace(s, observation=seen)
        s = s.with_status(decide(s).status)
        exclusions.as_pending_job(s)
        show(s)
        phases.append(s.status.phase)
        if phases[-2:] == [s.status.phase] * 2 and s.status.ended:
            break
        demand, priority = demand_of(s.job, RULES, NOW), priority_of(s.job, RULES)
        workload = Workload(guarded.workload.meta, demand, priority, flavor="east", admitted=True, reserved_at=ago(10))
        s = replace(s, workload=workload, job=replace(s.job, meta=guarded.job.meta))
    return phases


def test_the_job_that_is_varied_gets_as_far_as_running():
    assert Phase.RUNNING in live_through(SOUND)


@pytest.mark.parametrize(("path", "strategy"), list(changes(SPECS[JOBS], SOUND)))
@settings(max_examples=6)
@given(data=st.data())
def test_any_value_of_a_jobs_field(path, strategy, data):
    spec = with_field(SOUND, path, data.draw(strategy))
    assert live_through(spec)[-1] is not None or "executionEngine" in spec


@settings(max_examples=150)
@given(pod=ODD_PODS, is_override=st.booleans())
def test_any_value_in_a_template(pod, is_override):
    assert live_through(SOUND | {"run": run(POD, overrides={"east": pod}) if is_override else run(pod)})[-1]


@settings(max_examples=40)
@given(spec=values(SPECS[CLUSTERS]))
def test_any_cluster(spec):
    status = ClusterStatus(Health.HEALTHY, Health.HEALTHY, hardware=east().inventory)
    cluster, usage = Cluster(Meta("east"), ClusterSpec.parse(spec), status), GpuUsage(RULES.gpu_prefix)
    clusters.cluster_row(cluster, usage, NOW)
    fleet.cluster_card(cluster, usage, NOW)
    nothing = {
        "queues": {},
        "flavors": {},
        "priorities": {},
        "cohorts": {},
        "team": default_team(),
        "local_queue": None,
    }
    view = build_fleet(queue_name="", clusters={"east": cluster}, gpu_prefix="", **nothing).cluster("east")
    assert live_through(SOUND, replace(view, quota=east().quota, ceiling=east().ceiling))[-1]


def test_a_number_that_was_stored_before_it_had_a_range_is_read_as_the_largest():
    huge = 999_999_999_999
    spec = with_field(SOUND, ("run", "activeDeadlineSeconds"), huge) | {"ttlSecondsAfterFinished": huge}
    assert JobSpec.parse(spec).ttl_seconds_after_finished == MAX_NUMBER
    assert Phase.RUNNING in live_through(spec)
