"""What the commands decide without a cluster."""

import io
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import pytest
import yaml
from typer.testing import CliRunner

from fournos.api import Attempt, Job, JobSpec, JobStatus, Redirect
from fournos.cli import app, manifests
from fournos.cli.doctor import installation, queue
from fournos.cli.failure import Failure
from fournos.cli.flags import HubFlags
from fournos.cli.hub import Namespaces
from fournos.cli.membership import pick_context
from fournos.cli.pod_logs import Choice, _sources
from fournos.cli.standing import standing
from fournos.cli.terminal import Columns, cell
from fournos.cli.timeline import timeline
from fournos.core.workload import Demand, Priority, Workload
from fournos.sandbox.ports import LOOPBACK, free_port
from hearth.kueue import Flavor, Queue, ResourceGroup
from hearth.objects import Meta
from tests.builders import H100, SLOT, group

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def kubeconfig(path, *names):
    server = f"http://{LOOPBACK}:{free_port()}"
    config = {
        "current-context": names[0],
        "clusters": [{"name": "closed", "cluster": {"server": server}}],
        "contexts": [{"name": name, "context": {"cluster": "closed"}} for name in names],
    }
    path.write_text(yaml.safe_dump(config))
    return path


def test_help_imports_nothing_heavy():
    script = "import sys; from fournos.cli import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    printed = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "describe" in printed
    assert not printed & {"aiohttp", "asyncio", "httpx", "kubernetes_asyncio", "pydantic", "rich", "yaml"}


@pytest.mark.parametrize(
    ("command", "code", "says"),
    [
        ("jobs", 1, "cannot reach"),
        ("--context jobs -w jobs", 1, "no context 'jobs'"),
        ("--context=other cluster -n x cordon east", 1, "no context 'other'"),
        ("-n Bad_Name jobs", 2, "cannot name a namespace"),
        ("-n x jbos", 2, "No such command 'jbos'"),
        ("submit", 2, "name a file"),
        ("submit - --wait --dry-run", 2, "drop one"),
        ("cluster lock east --ttl soon", 2, "not a duration"),
        ("cluster lock east --ttl 0m", 2, "above 0"),
        ("cluster add East", 2, "cannot name a cluster"),
        ("cluster add east", 1, "--from-context"),
        ("doctor --service-account fournos", 2, "NAMESPACE:NAME"),
    ],
)
def test_bad_input_is_named(tmp_path, command, code, says):
    env = {"KUBECONFIG": str(kubeconfig(tmp_path / "config", "hub"))}
    result = CliRunner().invoke(app, command, env=env, catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (code, "")
    assert says in result.stderr


@pytest.mark.parametrize(
    ("flags", "of_context", "about_clusters", "wanted"),
    [
        ({}, None, False, "fournos fournos fournos"),
        ({}, "team", False, "team team team"),
        ({"workload_namespace": "w", "secrets_namespace": "s"}, "team", True, "w w s"),
        ({"namespace": "n", "workload_namespace": "w", "clusters_namespace": "c"}, "team", False, "n c n"),
        ({"namespace": "n", "workload_namespace": "w", "clusters_namespace": "c"}, "team", True, "w n w"),
        ({"namespace": "n"}, "team", True, "n n n"),
    ],
)
def test_namespaces(flags, of_context, about_clusters, wanted):
    assert Namespaces.choose(HubFlags(**flags), of_context, about_clusters=about_clusters) == Namespaces(
        *wanted.split()
    )


@pytest.mark.parametrize(("name", "asked", "wanted"), [("b", None, "b"), ("b", "c", "c"), ("east", None, "a")])
def test_the_context_of_a_new_cluster(tmp_path, name, asked, wanted):
    assert pick_context(name, kubeconfig(tmp_path / "config", "a", "b", "c"), asked, []).name == wanted


@pytest.mark.parametrize("no_color", ["", "1"])
def test_foreign_text_stays_text_on_a_terminal(monkeypatch, capsys, no_color):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "NO_COLOR": no_color}.items():
        monkeypatch.setenv(name, value)
    Columns(header=False).print([{"a": cell("[red]x[/]:smile:\x1b[2J\nnext"), "b": cell("ok", "green")}])
    assert capsys.readouterr().out == "[red]x[/]:smile: next  " + ("ok" if no_color else "\x1b[32mok\x1b[0m") + "\n"


def test_the_version():
    assert CliRunner().invoke(app, "--version").stdout == f"fournos {version('fournos')}\n"


def test_a_repeated_key_is_ambiguous_and_an_overridden_merge_is_not(tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text("a: &a {cluster: east}\nb: {<<: *a, cluster: west}\n")
    assert manifests.read(str(file))[0][1]["b"] == {"cluster": "west"}
    file.write_text("spec:\n  cluster: east\n  cluster: west\n")
    with pytest.raises(Failure, match="line 3 is there twice"):
        manifests.read(str(file))


def test_a_list_stands_for_its_items(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"{kind: List, items: [{a: 1}, {b: 2}]}\n---\n")))
    assert manifests.read("-") == [("stdin, document 1", {"a": 1}), ("stdin, document 2", {"b": 2})]


@pytest.mark.parametrize(
    ("rest", "says"),
    [
        ("metadata: hello", "needs a name"),
        ("metadata: {name: a, namespace: other}", "-n says own"),
        ("metadata: {name: a, namespace: 12}", "in quotes"),
        ("metadata: {name: a}, spec: {owner: .inf}", "in quotes"),
    ],
)
def test_a_document_that_cannot_be_sent(rest, says):
    with pytest.raises(Failure, match=says):
        manifests.as_job(
            yaml.safe_load(f"{{apiVersion: fournos.dev/v1, kind: FournosJob, {rest}}}"), "own", insist=True
        )


def workload(name, second=0, priority=0, flavor="", requests=None, **where):
    meta = Meta(name, uid=name, created=NOON + timedelta(seconds=second))
    return Workload(meta, Demand(requests or {SLOT: 1, H100: 8}, **where), Priority(priority), flavor=flavor)


def test_only_rivals_count_for_a_place_in_the_queue():
    own = workload("own", 5, pin="east")
    others = [
        workload("older-anywhere", 1),
        workload("newer-urgent", 9, priority=10, pin="east"),
        workload("older-lock", 2, requests={SLOT: 100}, pin="east"),
        workload("newer", 9),
        workload("elsewhere", pin="west"),
        workload("redirected", avoid="east"),
        workload("other-gpus", requests={SLOT: 1, "fournos/gpu-t4": 1}),
        workload("on-east", flavor="east"),
        workload("on-west", flavor="west"),
    ]
    found = standing(own, [own, *others])
    assert [each.meta.name for each in found.ahead] == ["newer-urgent", "older-anywhere", "older-lock"]
    assert (found.behind, [each.meta.name for each in found.holders]) == (1, ["on-east"])


def test_events_of_one_second_keep_their_order():
    status = JobStatus(
        past_attempts=(Attempt(cluster="east", admitted_at=NOON, finished_at=NOON, abandoned=True),),
        redirects=(Redirect(origin="east", to="west", when=NOON, why="it died"),),
        attempt=Attempt(number=2, cluster="west", admitted_at=NOON),
    )
    assert [what for _, what in timeline(Job(Meta("a", created=NOON), JobSpec(), status))] == [
        "Submitted",
        "Attempt 1 admitted to east",
        "Attempt 1 abandoned",
        "Redirected from east to west, because it died",
        "Attempt 2 admitted to west",
    ]


def test_a_pipeline_logs_each_started_step_in_order():
    def pod(name, created, **states):
        return {
            "metadata": {"name": name, "creationTimestamp": created},
            "spec": {"containers": [{"name": step} for step in states]},
            "status": {"containerStatuses": [{"name": step, "state": {state: {}}} for step, state in states.items()]},
        }

    pods = [pod("test", "12:01", one="running", two="waiting"), pod("prepare", "12:00", one="terminated")]
    job = Job(Meta("a"), JobSpec(execution_engine={}), JobStatus())
    assert _sources(job, pods, Choice()) == [("prepare", "one"), ("test", "one")]


@pytest.mark.parametrize(
    ("groups", "node_label", "says"),
    [
        ([group(east={SLOT: 100, H100: 8})], "east", None),
        ([group(east={SLOT: 100, H100: 8})], None, "does not name its cluster"),
        ([group(east={SLOT: 10, H100: 8})], "east", "has 10 slots"),
        ([group(east={H100: 8})], "east", "does not cover"),
        ([group(east={SLOT: 100}), group(west={H100: 8})], "east", "several resource groups"),
    ],
)
def test_doctor_reads_a_queue(groups, node_label, says):
    found = queue.faults(
        Queue(Meta("q"), [*map(ResourceGroup.of, groups)]), {"east": Flavor(Meta("east"), node_label)}, "fournos/gpu-"
    )
    assert [says in finding.message for finding in found] == [True] * bool(says)


@pytest.mark.parametrize(
    ("image", "level", "says"),
    [("kueue:v0.16.2", "warning", "v0.16.2"), ("kueue:v1.0.0", "ok", "v1.0.0"), ("kueue:main", "ok", "v1beta2")],
)
def test_doctor_reads_kueues_version(image, level, says):
    finding = installation.kueue_version([image])
    assert (finding.level, says in finding.message) == (level, True)
