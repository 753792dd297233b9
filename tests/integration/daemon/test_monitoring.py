"""A real Prometheus scrapes a leader and a standby through a failover, and runs the chart's queries and alerts."""

import json
import math
import re
import shutil
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import yaml

from fournos.sandbox import prometheus
from fournos.sandbox.names import NAMESPACE
from hearth.objects import timestamp
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import CLUSTERS_NS, FAST, QUEUE, ROOT, TARGET_NS, WORKLOAD, Daemon
from tests.integration.world import eventually

CHART = ROOT / "charts/fournos"
PANELS = {
    panel["title"]: [target["expr"] for target in panel["targets"]]
    for panel in json.loads((CHART / "dashboards/fournos.json").read_text())["panels"]
    if panel["type"] != "row"
}
[GROUP] = yaml.safe_load((CHART / "alerts/fournos.yaml").read_text())["groups"]
ALERTS = {rule["alert"] for rule in GROUP["rules"]}
GRAFANA_VARIABLES = {"job": prometheus.JOB, "__rate_interval": "5m", "__range": "5m"}


class Monitor:
    def __init__(self, http):
        self.http = http

    async def query(self, expression):
        """The numbers, by the values of their labels."""
        expression = re.sub(r"\$(\w+)", lambda variable: GRAFANA_VARIABLES[variable[1]], expression)
        answer = (await self.http.get("/api/v1/query", params={"query": expression})).json()
        assert answer["status"] == "success", (expression, answer)
        samples = {" ".join(each["metric"].values()): float(each["value"][1]) for each in answer["data"]["result"]}
        return {labels: value for labels, value in samples.items() if not math.isnan(value)}

    async def shows(self, panel, wanted):
        await eventually(lambda: self.query(PANELS[panel][0]), lambda seen: seen == wanted)

    async def alerts(self):
        alerts = (await self.http.get("/api/v1/alerts")).json()["data"]["alerts"]
        assert [a for a in alerts if a["labels"].get("namespace") != NAMESPACE] == []
        return {" ".join([a["labels"]["alertname"], a["labels"].get("cluster", "")]).strip(): a for a in alerts}

    async def raises(self, *wanted):
        """Exactly these alerts hold. Most have minutes to wait before they fire."""
        await eventually(self.alerts, lambda seen: seen.keys() == set(wanted))


@pytest.fixture
async def standby(world):
    """Makes the world's daemon the leader, and runs a second replica beside it."""
    elected = FAST | {"FOURNOS_LEADER_ELECTION": "true"}
    await world.daemon.stop()
    await world.hub.delete(r.LEASES, "fournos", CLUSTERS_NS)
    await world.daemon.start(elected)
    await eventually(lambda: world.daemon.metric("fournos_leader"))
    standby = await Daemon.create(world.sandbox, "monitored-standby")
    standby.spawn(elected)
    yield standby
    await standby.stop()
    await world.daemon.stop()


@pytest.fixture
async def monitor(world, standby):
    url = await prometheus.start(world.sandbox, [world.daemon.port, standby.port], "500ms")
    async with httpx.AsyncClient(base_url=url, trust_env=False) as http:
        yield Monitor(http)
    world.sandbox.processes["prometheus"].kill()
    shutil.rmtree(world.sandbox.directory / "prometheus")


@pytest.mark.slow
async def test_the_dashboard_and_the_alerts_follow_a_failover(world, standby, monitor):
    await world.add_clusters("east", "west")
    await eventually(lambda: monitor.query("hearth_cluster_gpus"), lambda seen: len(seen) == 4)
    await monitor.shows("Replicas", {"": 2})
    await monitor.shows("Leaders", {"": 1})
    await monitor.shows("GPUs free", {"east h100": 8, "west h100": 8})
    await monitor.shows("Redirects", {"": 0})
    await monitor.raises()

    await world.cut("east")
    await world.submit("moves", cluster="east", run=run(template("forever"), disruptionLimit=1))
    await world.submit("stays", cluster="east", failover={"policy": "Never"})
    await world.job("moves", "Running", cluster="west")

    # Both replicas export these, and none may count twice.
    await monitor.shows("Redirects", {"": 1})
    await monitor.shows("From and to", {"east west": 1})
    await monitor.shows("Stranded now", {"": 1})
    await monitor.shows("Health", {"east": 0, "west": 3})
    await monitor.shows("GPUs used", {"east h100": 0, "west h100": 8})
    await monitor.shows("GPUs free", {"east h100": 0, "west h100": 0})
    await monitor.shows(
        "Jobs",
        {"Resolving": 0, "Pending": 1, "Admitted": 0, "Running": 1, "Stopping": 0, "Suspended": 0}
        | {"Scheduled": 0, "Recurring": 0},
    )
    await monitor.raises("FournosClusterQuarantined east", "FournosJobsStranded east")
    alerts = await eventually(monitor.alerts, lambda seen: seen["FournosClusterQuarantined east"]["state"] == "firing")
    assert alerts["FournosClusterQuarantined east"]["annotations"]["summary"] == "Cluster east is quarantined."

    [pod] = await world.pods("west", "moves", 1)
    await world.server("west").client.delete(r.PODS, pod["metadata"]["name"], TARGET_NS)
    await eventually(
        lambda: monitor.query(PANELS["Ended by the cluster, per minute"][0]), lambda seen: "Evicted west" in seen
    )
    assert [query for queries in PANELS.values() for query in queries if not await monitor.query(query)] == []

    for name in ("stays", "moves"):
        await world.delete_job(name)
    await world.heal("east")
    await world.edit_cluster("west", cordoned=True)
    await monitor.shows("Health", {"east": 3, "west": 1})
    await monitor.raises()

    await world.cut("east")
    await world.heal("east")
    await world.cut("east")
    world.links["west"].refuse()
    dead = ("FournosClusterQuarantined east", "FournosClusterQuarantined west", "FournosFleetUnreachable")
    await monitor.raises("FournosClusterFlapping east", *dead)

    await world.hub.delete(r.CLUSTER_QUEUES, QUEUE)
    await eventually(monitor.alerts, lambda seen: "FournosQuotaRefused east" in seen)

    await standby.stop()
    await world.daemon.stop()
    await monitor.shows("Leaders", {"": 0})
    await monitor.raises("FournosNoLeader", "FournosClusterFlapping east")


@pytest.mark.slow
async def test_the_dashboard_and_the_alerts_show_trouble_under_a_living_api_server(world, monitor):
    async def edit_attempt(**fields):
        await world.hub.patch(r.JOBS, "slow", WORKLOAD, {"status": {"attempt": fields}}, subresource="status")

    await world.add_clusters("east", "west")
    stubborn = template("forever", sigterm_seconds="forever", terminationGracePeriodSeconds=3600)
    await world.submit("slow", cluster="west", run=run(stubborn))
    await world.job("slow", "Running")
    await world.edit_job("slow", shutdown="Stop")
    await world.job("slow", "Stopping")
    await monitor.raises()
    await edit_attempt(endingAt=timestamp(datetime.now(UTC) - timedelta(hours=1)))
    await monitor.raises("FournosJobStuckStopping west")
    await edit_attempt(created=["nobody"])
    await monitor.raises("FournosObjectsUnreadable")
    await edit_attempt(created=["launcher"])
    await world.edit_job("slow", shutdown="Terminate")
    await monitor.raises()

    await world.node("east", "east-0", "reject")
    await world.submit("rejected", cluster="east", exclusive=False, hardware=gpus(1))
    await monitor.shows("Avoided nodes", {"east": 1, "west": 0})
    await monitor.raises("FournosNodeAvoided east")
    await world.delete_job("rejected")

    west = world.server("west").client
    await world.hold(r.NAMESPACES, TARGET_NS, None, client=west)
    await west.delete(r.NAMESPACES, TARGET_NS)
    await world.submit("refused", hardware=gpus(1))
    await monitor.raises("FournosNodeAvoided east", "FournosClusterCannotLaunch west")
    await world.node("west", "west-0", "kill")
    await monitor.shows("Lost nodes", {"east": 0, "west": 1})


@pytest.mark.slow
async def test_five_faults_in_an_hour_raise_an_alert(world, monitor):
    await world.add_clusters("east")
    await monitor.shows("Crashes and hangs per hour", {"east": 0})
    for number in range(5):
        await world.submit(f"train-{number}", hardware=gpus(1), run=run(template("forever")))
    for number in range(5):
        await world.job(f"train-{number}", "Running")
    await world.node("east", "east-0", "gpu-fault")
    await eventually(monitor.alerts, lambda seen: "FournosFaultRateHigh east" in seen)
    await eventually(lambda: monitor.query(PANELS["Lost GPU-hours by cause"][0]), lambda seen: seen["HardwareFailed"])


def test_every_alert_has_a_runbook():
    assert (
        set(re.findall(r"^### (Fournos\w+)$", (ROOT / "docs/administrators/operations.md").read_text(), re.MULTILINE))
        == ALERTS
    )
