"""No value that a CRD lets the hub store makes a view throw. Numbers ignore their ranges, which older CRDs lacked."""

import random
from itertools import islice
from pathlib import Path

import pytest
import yaml

from fournos.api import Job
from fournos.core.accounting.usage import GpuUsage
from fournos.core.fleet import Fleet
from fournos.sdk.connection import parse_or_explain
from fournos.views import attempts, first_fault, jobs, time_spent
from fournos.views.actions import actions
from fournos.views.clusters import cluster_row
from fournos.views.fleet import cluster_card
from fournos.views.job_list import Entry
from fournos.views.placement import cluster_rows
from fournos.views.teams import FleetUse
from fournos.views.timeline import timeline
from fournos.web.encoding import to_json
from hearth.api import Cluster
from hearth.objects import Unreadable
from tests.builders import job_spec
from tests.unit.snapshots import NOW, RULES, site

CRDS = Path(__file__).parents[3] / "charts/fournos/crds"
NUMBERS = (0, 1, 2, 8, -1, 2**31 - 1, 999_999_999_999, 2**63 - 1)
TIMES = ("0001-01-01T00:00:00+14:00", "1970-01-01T00:00:00Z", "2029-12-31T23:00:00Z", "9999-12-31T23:59:59-12:00")
TEXTS = ("", " ", "east", "h100", "1h", "999999d", "a\nb", "\x1b[31m", "x" * 5000)


def stored(kind, chance, **base):
    schema = yaml.safe_load((CRDS / f"{kind}.yaml").read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    metadata = {"name": "a", "uid": "uid", "resourceVersion": "1", "creationTimestamp": "2029-12-31T00:00:00Z"}
    while True:
        spec, status = (value(schema["properties"][part], chance) for part in ("spec", "status"))
        yield {"metadata": metadata, "spec": base | spec, "status": status}


def value(schema, chance):
    if "enum" in schema:
        return chance.choice(schema["enum"])
    if schema.get("type") == "object":
        fields, required = schema.get("properties", {}).items(), schema.get("required", ())
        part = chance.choice((0.1, 0.5, 0.9))
        return {name: value(each, chance) for name, each in fields if name in required or chance.random() < part}
    if schema.get("type") == "array":
        return [value(schema["items"], chance) for _ in range(chance.randint(0, 2))]
    others = TIMES if schema.get("format") == "date-time" else TEXTS
    return chance.choice(
        {"integer": NUMBERS, "number": NUMBERS, "boolean": (True, False)}.get(schema.get("type"), others)
    )


def readable(objects, parse, count):
    """The others become one row that says why."""
    parsed = (parse_or_explain(obj, parse) for obj in islice(objects, 50 * count))
    found = list(islice((each for each in parsed if not isinstance(each, Unreadable)), count))
    assert len(found) == count
    return found


@pytest.mark.parametrize("seed", range(2))
def test_every_view_of_a_job(seed):
    fleet, usage = Fleet({"east": site("east")}, RULES), GpuUsage(RULES.gpu_prefix)
    for job in readable(stored("fournosjobs", random.Random(seed), **job_spec()), Job.of, 300):
        assert jobs.job_row(job, NOW)["NAME"].text == jobs.job_details(job)["Name"].text == "a"
        assert Entry.of(job).job is job
        assert len(cluster_rows(job, fleet, usage, NOW)) == 1
        assert "Submitted" in dict(map(reversed, timeline(job)))
        views = (attempts.chart(job, NOW), attempts.latest_failovers([job], 5), jobs.avoided_cluster_rows(job, NOW))
        to_json((*views, actions(job), jobs.message_lines(job), jobs.failed_worker(job, job.status.attempt)))
        to_json((first_fault.sentence(job), time_spent.parts(job, NOW)))


@pytest.mark.parametrize("seed", range(2))
def test_every_view_of_a_cluster(seed):
    usage = GpuUsage(RULES.gpu_prefix)
    for cluster in readable(stored("fournosclusters", random.Random(seed)), Cluster.of, 200):
        assert cluster_row(cluster, usage, NOW)["HEALTH"] == cluster_card(cluster, usage, NOW).health
        assert FleetUse.of([cluster], [], RULES.gpu_prefix).usable >= 0


def test_a_pod_whose_grace_period_ends_after_the_year_9999_is_still_listed():
    metadata = {"name": "a", "labels": {}, "deletionTimestamp": "33715-01-01T00:00:00Z"}
    pod = {"metadata": metadata, "spec": {"containers": [{"name": "main"}], "nodeName": "n"}, "status": {}}
    [row], _ = jobs.pod_rows([pod])
    assert (row["NAME"].text, row["NODE"].text) == ("a", "n")
