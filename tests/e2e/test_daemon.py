"""The daemon as the chart runs it: the Dockerfile's image, in pods, on its own ServiceAccount."""

import json
import shlex

from tests.e2e.cluster import eventually
from tests.e2e.conftest import ARBITRARY_UID
from tests.e2e.jobs import FOURNOS, TARGET_NS, container, example
from tests.e2e.node import PAUSE_IMAGE


def leader(hub):
    return hub.get("lease", "fournos")["spec"]["holderIdentity"].partition("_")[0]


def hello(script):
    job = example("hello", PAUSE_IMAGE)
    container(job, "launcher")["command"] = ["sh", "-ec", script]
    return job


def test_the_image_is_confined_and_lean(hub):
    script = (
        "import os, importlib.util as u\n"
        "print(os.getuid(), os.statvfs('/').f_flag & os.ST_RDONLY)\n"
        "print([name for name in ('fournos', 'pip', 'pytest', 'rattler', 'trustme') if u.find_spec(name)])"
    )
    seen = hub.kubectl("exec", "deployment/fournos", "--", "python", "-c", script)
    assert seen.splitlines() == [f"{ARBITRARY_UID} 1", "['fournos']"]


def test_the_service_leads_to_the_metrics(hub):
    metrics = hub.kubectl("get", "--raw", "/api/v1/namespaces/fournos/services/fournos:http/proxy/metrics")
    assert 'hearth_cluster_gpus{cluster="east",gpu_type="h100"} 8.0' in metrics


def test_hello(jobs):
    assert jobs.output(example("hello", PAUSE_IMAGE)) == "hello from east\n"


def test_a_failure_shows_its_exit_code_and_last_lines(jobs):
    name = jobs.submit(hello("/etc/fournos/bin/fournos-barrier; echo out of luck >&2; exit 3"))
    message = jobs.reaches(name, "Failed")["message"]
    assert "exit code 3" in message
    assert "out of luck" in message


def test_logs_prints_what_real_pods_wrote(jobs):
    lines = ["step=1 ms_per_token=12.3 max_tokens=512", "  Größe: 7B [bold] $HOME"]
    job = hello(f"printf '%s\\n' {shlex.join(lines)}; until [ -e /tmp/go ]; do sleep 0.1; done; echo done >&2")
    worker = hello("echo node $FOURNOS_NODE_INDEX; trap exit TERM; sleep infinity & wait")
    job["spec"]["run"]["workers"] = {"replicas": 1} | worker["spec"]["run"]["launcher"]
    name = jobs.submit(job)
    eventually(lambda: jobs.reaches(name, "Running")["workers"]["ready"])
    eventually(lambda: jobs.fournos("logs", name, "--worker=0"), lambda seen: seen == "node 1\n")

    # The launcher goes on only once --follow has printed its first lines.
    launcher = jobs.pods(name)["launcher"]["metadata"]["name"]
    script = f'"$@" | {{ sed -u 2q; kubectl exec -n {TARGET_NS} {launcher} -- touch /tmp/go; cat; }}'
    followed = jobs.cluster.run("timeout", "120", "sh", "-c", script, "-", *FOURNOS, "logs", name, "--follow")
    assert followed.splitlines() == [*lines, "done"]

    jobs.reaches(name, "Succeeded")
    assert jobs.fournos("logs", name).splitlines() == [*lines, "done"]
    assert jobs.fournos("logs", name, "--tail=1") == "done\n"


def test_a_launched_script_is_followed_and_its_last_words_are_kept(hub, jobs):
    script = hub.directory / "count.sh"
    script.write_text("trap 'sleep 2; echo saved; exit' TERM; seq 1000; sleep infinity & wait\n")
    flags = ("--name=count", f"--image={PAUSE_IMAGE}", "--gpus=h100:1", f"--file={script}", "--dry-run", "-ojson")
    job = json.loads(jobs.fournos("launch", *flags, "--", "sh", "/files/count.sh"))
    container(job, "launcher")["imagePullPolicy"] = "Never"
    name = jobs.submit(job)

    stop = f'"$@" logs {name} --follow 2>/dev/null | {{ sed -u 1000q; "$@" stop {name} >/dev/null; cat; }}'
    followed = hub.run("timeout", "120", "sh", "-c", stop, "-", *FOURNOS)
    assert followed.splitlines() == [*map(str, range(1, 1001)), "saved"]

    # Only the daemon, through the real aggregation layer, can still tell.
    assert jobs.pods(name) == {}
    notice, *kept = jobs.fournos("logs", name).splitlines()
    assert "the end that the hub kept" in notice
    assert kept == [*map(str, range(802, 1001)), "saved"]


def test_a_job_runs_on_through_an_upgrade_and_stops_gracefully(hub, jobs):
    name = jobs.submit(hello("trap exit TERM; sleep infinity & wait"))
    attempt = jobs.reaches(name, "Running")["attempt"]["uid"]
    before = leader(hub)

    setting = "--set=settings.FOURNOS_LOG_LEVEL=debug"
    hub.run("helm", "upgrade", "fournos", "charts/fournos", "--reset-then-reuse-values", setting, "--wait")

    eventually(lambda: leader(hub), lambda now: now and now.rpartition("-")[0] != before.rpartition("-")[0])
    assert jobs.reaches(name, "Running")["attempt"]["uid"] == attempt
    hub.kubectl("patch", "fournosjob", name, "--type=merge", '--patch={"spec": {"shutdown": "Stop"}}')
    jobs.reaches(name, "Stopped")
    hub.kubectl("delete", "fournosjob", name)
    ours = ("pods,services,secrets,configmaps", "-n", TARGET_NS, f"--selector=fournos.dev/job-name={name}")
    eventually(lambda: hub.get(*ours)["items"], lambda left: not left)
