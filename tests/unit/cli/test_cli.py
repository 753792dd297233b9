"""What the commands decide without a cluster."""

import io
import subprocess
import sys
from importlib.metadata import version

import pytest
import yaml
from typer.testing import CliRunner

from fournos.cli import app, rights
from fournos.cli.clusters.membership import pick_context
from fournos.cli.doctor import installation, queue
from fournos.cli.flags import HubFlags
from fournos.cli.jobs import manifests
from fournos.cli.terminal import Columns
from fournos.convert import ConversionError, to_jobs
from fournos.sandbox.ports import LOOPBACK, free_port
from fournos.sdk import submission
from fournos.sdk.connection import Namespaces
from fournos.sdk.failure import CommandError
from fournos.views.cells import Tone, cell
from hearth.health.launch_check import REQUIRED_RIGHTS
from hearth.kueue import Flavor, Queue, ResourceGroup
from hearth.objects import Meta
from tests.builders import H100, SLOT, group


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
    assert not printed & {"aiohttp", "asyncio", "httpx", "pydantic", "rich", "yaml"}


def test_a_file_past_a_limit_is_refused_before_the_client_is_imported():
    script = "import sys; from fournos.cli import app; print(app(['submit', '-'], standalone_mode=False), *sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], input="a: &a [*a]", capture_output=True, text=True)
    code, *modules = result.stdout.split()
    assert (code, "limit of 128 levels" in result.stderr, "aiohttp" in modules) == ("1", True, False)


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
    ids=str,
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
    ids=["default", "the context's", "variables", "-n for jobs", "-n for clusters", "-n for all"],
)
def test_namespaces(flags, of_context, about_clusters, wanted):
    assert Namespaces.choose(HubFlags(**flags), of_context, about_clusters=about_clusters) == Namespaces(
        *wanted.split()
    )


@pytest.mark.parametrize(
    ("name", "asked", "wanted"),
    [("b", None, "b"), ("b", "c", "c"), ("east", None, "a")],
    ids=["its namesake", "the one asked for", "the current one"],
)
def test_the_context_of_a_new_cluster(tmp_path, name, asked, wanted):
    assert pick_context(name, kubeconfig(tmp_path / "config", "a", "b", "c"), asked, []).name == wanted


@pytest.mark.parametrize("no_color", ["", "1"], ids=["colour", "NO_COLOR"])
def test_foreign_text_stays_text_on_a_terminal(monkeypatch, capsys, no_color):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "NO_COLOR": no_color}.items():
        monkeypatch.setenv(name, value)
    Columns(header=False).print([{"a": cell("[red]x[/]:smile:\x1b[2J\nnext"), "b": cell("ok", Tone.GOOD)}])
    assert capsys.readouterr().out == "[red]x[/]:smile: next  " + ("ok" if no_color else "\x1b[32mok\x1b[0m") + "\n"


def test_the_version():
    assert CliRunner().invoke(app, "--version").stdout == f"fournos {version('fournos')}\n"


def test_a_repeated_key_is_ambiguous_and_an_overridden_merge_is_not(tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text("a: &a {cluster: east}\nb: {<<: *a, cluster: west}\n")
    assert manifests.read(str(file))[0][1]["b"] == {"cluster": "west"}
    file.write_text("spec:\n  cluster: east\n  cluster: west\n")
    with pytest.raises(CommandError, match="line 3 is there twice"):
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
    ids=["no name", "another namespace", "a number for a namespace", "infinity"],
)
def test_a_document_that_cannot_be_sent(rest, says):
    document = yaml.safe_load(f"{{apiVersion: fournos.dev/v1, kind: FournosJob, {rest}}}")
    with pytest.raises((ConversionError, CommandError), match=says):
        submission.with_namespace(to_jobs(document).jobs[0], "own", insist=True)


@pytest.mark.parametrize(
    ("groups", "node_label", "says"),
    [
        ([group(east={SLOT: 100, H100: 8})], "east", None),
        ([group(east={SLOT: 100, H100: 8})], None, "does not name its cluster"),
        ([group(east={SLOT: 10, H100: 8})], "east", "has 10 slots"),
        ([group(east={H100: 8})], "east", "does not cover"),
        ([group(east={SLOT: 100}), group(west={H100: 8})], "east", "several resource groups"),
    ],
    ids=["sound", "a flavor without its label", "too few slots", "no slots", "slots apart from GPUs"],
)
def test_doctor_reads_a_queue(groups, node_label, says):
    found = queue.faults(
        Queue(Meta("q"), [*map(ResourceGroup.of, groups)]), {"east": Flavor(Meta("east"), node_label)}, "fournos/gpu-"
    )
    assert [says in finding.message for finding in found] == [True] * bool(says)


@pytest.mark.parametrize(
    ("image", "level", "says"),
    [
        pytest.param("kueue:v0.16.2", "warning", "v0.16.2 is older", id="unsupported"),
        pytest.param("kueue:v0.17.3", "warning", "race in preemption", id="the preemption race"),
        pytest.param("kueue:v0.17.4", "warning", "v0.17.4 cannot write a LocalQueue's status", id="16 flavors"),
        pytest.param("kueue:v0.17.10", "warning", "v0.17.10 looks at every waiting job", id="the stall"),
        pytest.param("kueue:v0.18.0", "ok", "v0.18.0", id="without it"),
        pytest.param("kueue:v1.0.0", "ok", "v1.0.0", id="newer"),
        pytest.param("kueue:main", "ok", "v1beta2", id="no version"),
    ],
)
def test_doctor_reads_kueues_version(image, level, says):
    finding = installation.kueue_version([image])
    assert (finding.level, says in finding.message) == (level, True)


@pytest.mark.parametrize(
    ("limit", "covered", "says"),
    [
        pytest.param({"defaultRequest": {"cpu": "100m", "memory": "1Gi"}}, {}, "adds cpu, memory to", id="defaults"),
        pytest.param(
            {"defaultRequest": {"cpu": "1", "memory": "1Gi"}}, {"cpu": 9}, "adds memory to", id="half covered"
        ),
        pytest.param({"defaultRequest": {"cpu": "1"}}, {"cpu": 9}, None, id="covered"),
        pytest.param({"defaultRequest": {"cpu": "0"}}, {}, None, id="a default of zero"),
        pytest.param({"type": "Pod", "max": {H100: "4"}}, {H100: 8}, f"bounds {H100}", id="a bound on GPUs"),
        pytest.param({"type": "PersistentVolumeClaim", "max": {"storage": "1Gi"}}, {}, None, id="for volumes"),
    ],
)
def test_doctor_reads_a_limit_range(limit, covered, says):
    limit_range = {"metadata": {"name": "l", "namespace": "n"}, "spec": {"limits": [{"type": "Container"} | limit]}}
    found = queue.limit_range_faults(
        Queue(Meta("q"), [ResourceGroup.of(group(east={SLOT: 100} | covered))]), [limit_range]
    )
    assert [says in finding.message for finding in found] == [True] * bool(says)


def test_a_targets_rights_are_those_of_its_manifest():
    by_name = {str(right): right.without_it for right in rights.on_target("jobs")}
    assert by_name["list, watch nodes"] is by_name["get, list, watch, create, delete pods in jobs"] is None
    assert "fournos logs" in by_name["get pods/log in jobs"]


def test_the_daemon_requires_the_rights_that_the_manifest_does_not_mark_as_optional():
    required = {right.resource: right.verbs for right in rights.on_target("jobs") if not right.without_it}
    assert required == {resource.plural: verbs for resource, verbs in REQUIRED_RIGHTS.items()}
