"""The chart, rendered, installed, upgraded and removed by the real Helm."""

import json
import subprocess
import tomllib

import pytest
import yaml

from fournos.config.environment import Settings
from fournos.config.settings import FournosSettings
from fournos.config.tekton import TektonSettings
from fournos.sandbox import programs
from hearth.api import BrokenCondition
from hearth.objects import dig
from hearth.settings import HearthSettings
from tests import kinds as r
from tests.builders import H100, SLOT, job_spec
from tests.integration import hub
from tests.integration.world import eventually, purge

CHART = hub.ROOT / "charts/fournos"
DEPLOYMENTS = r.Resource("apps/v1", "Deployment", "deployments")
REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
# Apart from the release that the other tests share.
RELEASE, SYSTEM, WORKLOAD, SECRETS, CLUSTERS, QUEUE = "fournos-b", "b-system", "b-jobs", "b-keys", "b-fleet", "b-queue"
VISION = {"name": "vision", "namespace": "vision"}
VALUES = {
    "namespaces": {"workload": WORKLOAD, "secrets": SECRETS, "clusters": CLUSTERS},
    "queue": {"clusterQueue": QUEUE, "localQueue": QUEUE},
    "settings": hub.FAST,
    "logs": {"enabled": False},  # Its pods never run, and a dead APIService would stall the hub's other tests.
    "access": {"viewers": [{"kind": "User", "name": "viewer"}], "submitters": [{"kind": "User", "name": "submitter"}]},
}


def template(**values):
    command = [programs.ensure("helm"), "template", "fournos", CHART, "--namespace=system", "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(**values):
    done = template(**values)
    assert done.returncode == 0, done.stderr
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(done.stdout) if obj}


def environment(deployment):
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    return {variable["name"]: variable["value"] for variable in container["env"]}


def test_every_setting_can_be_given_as_a_value():
    kinds = (FournosSettings, HearthSettings, TektonSettings)
    known = {kind.model_config["env_prefix"] + field.upper() for kind in kinds for field in kind.model_fields}
    listed = json.loads((CHART / "values.schema.json").read_text())["properties"]["settings"]["properties"]
    objects = render(
        tekton={"resolveJobTemplate": "text"},
        teams=[VISION],
        brokenNodeConditions=[{"type": "Bad"}],
        logs={"archive": "s3://logs/hub", "archiveSecret": "keys"},
    )
    [container] = objects["Deployment", "fournos"]["spec"]["template"]["spec"]["containers"]
    assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]
    derived = environment(objects["Deployment", "fournos"])
    assert sorted([*listed, *derived]) == sorted(known), "list every new setting in values.schema.json"


def test_the_daemon_reads_what_the_values_say(monkeypatch):
    given = {"FOURNOS_RESOLVE_DEADLINE_SEC": 1_000_000, "HEARTH_ALLOW_EXEC_PLUGINS": ["aws", "kubelogin"]}
    broken = [{"type": "GpuReady", "status": "False", "exceptReasons": ["Starting"]}]
    objects = render(
        settings=given,
        brokenNodeConditions=broken,
        replicas=1,
        leaderElection=False,
        port=9000,
        namespaces={"secrets": "123"},
    )
    for name, value in environment(objects["Deployment", "fournos"]).items():
        monkeypatch.setenv(name, value)
    settings = Settings.from_environment()
    assert settings.tekton.resolve_deadline_sec == 1_000_000
    assert settings.hearth.broken_node_conditions == (BrokenCondition("GpuReady", "False", "", ("Starting",)),)
    assert settings.hearth.allow_exec_plugins == ("aws", "kubelogin")
    assert (settings.fournos.leader_election, settings.fournos.http_port) == (False, 9000)
    assert (settings.fournos.workload_namespace, settings.fournos.secrets_namespace) == ("system", "123")
    assert objects["Deployment", "fournos"]["spec"]["strategy"] == {"type": "Recreate"}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        pytest.param({"replicaCount": 3}, "replicaCount", id="unknown_value"),
        pytest.param({"logs": {"archive": "/var/logs"}}, "archive", id="archive_is_no_bucket"),
        pytest.param(
            {"logs": {"archive": "s3://logs", "enabled": False}}, "logs.enabled=true", id="unreadable_archive"
        ),
        pytest.param({"settings": {"HEARTH_PROBE_INTERVAL": 1}}, "HEARTH_PROBE_INTERVAL", id="unknown_setting"),
        pytest.param({"settings": {"HEARTH_NAMESPACE": "x"}}, "HEARTH_NAMESPACE", id="setting_that_the_chart_owns"),
        pytest.param(
            {"settings": {"HEARTH_PROBE_INTERVAL_SEC": "soon"}}, "HEARTH_PROBE_INTERVAL_SEC", id="word_for_a_number"
        ),
        pytest.param({"settings": {"FOURNOS_LOG_LEVEL": "verbose"}}, "FOURNOS_LOG_LEVEL", id="unknown_log_level"),
        pytest.param({"resources": {"limit": {"memory": "1Gi"}}}, "limit", id="misspelt_resources"),
        pytest.param({"namespaces": {"workload": "Not_A_Name"}}, "workload", id="bad_namespace"),
        pytest.param({"leaderElection": False}, "set replicas=1", id="replicas_without_an_election"),
        pytest.param({"teams": [VISION, VISION | {"namespace": "b"}]}, "name vision is used twice", id="team_twice"),
        pytest.param({"teams": [VISION, VISION | {"name": "b"}]}, "team vision has it too", id="namespace_twice"),
        pytest.param({"teams": [VISION | {"name": "default"}]}, "is reserved", id="reserved_team"),
        pytest.param({"teams": [VISION | {"name": "x" * 51}]}, "too long", id="long_team"),
        pytest.param({"teams": [VISION | {"weight": -1}]}, "weight", id="negative_weight"),
        pytest.param({"teams": [VISION | {"limits": {"east": {"h100": -1}}}]}, "h100", id="negative_limit"),
        pytest.param({"teams": [VISION], "namespaces": {"secrets": "vision"}}, "is the secrets", id="team_in_secrets"),
        pytest.param({"teams": [VISION], "queue": {"create": False}}, "queue.create=true", id="teams_without_queues"),
    ],
)
def test_wrong_values_are_refused(values, complaint):
    done = template(**values)
    assert done.returncode != 0
    assert complaint in done.stderr


def test_optional_parts_come_only_when_asked_for():
    job = "spec:\n  template:\n    spec:\n      containers: [{name: resolve}]\n"
    least = render(queue={"create": False}, replicas=1, logs={"enabled": False})
    most = render(
        monitoring={part: {"enabled": True} for part in ("serviceMonitor", "prometheusRule", "dashboard")},
        tekton={"enabled": True, "resolveJobTemplate": job},
    )
    assert most.keys() - least.keys() == {
        *((kind, "fournos") for kind in ("ServiceMonitor", "PrometheusRule", "PodDisruptionBudget")),
        *((kind, "fournos-queue") for kind in ("ClusterQueue", "LocalQueue")),
        *((kind, "fournos-resolve") for kind in ("ServiceAccount", "Role", "RoleBinding", "ConfigMap")),
        ("ConfigMap", "fournos-dashboard"),
        *((kind, "fournos-logs") for kind in ("Service", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")),
        *((kind, "fournos-logs-system") for kind in ("Role", "RoleBinding")),
        ("APIService", "v1.system.logs.fournos.dev"),
    }
    assert most["ConfigMap", "fournos-resolve"]["data"] == {"job.yaml": job}
    dashboard = most["ConfigMap", "fournos-dashboard"]["data"]["fournos.json"]
    assert json.loads(dashboard) == json.loads((CHART / "dashboards/fournos.json").read_text())
    [group] = most["PrometheusRule", "fournos"]["spec"]["groups"]
    assert {'job="fournos", namespace="system"' in rule["expr"] for rule in group["rules"]} == {True}
    wanted = most["ServiceMonitor", "fournos"]["spec"]["selector"]["matchLabels"]
    assert wanted.items() <= most["Service", "fournos"]["metadata"]["labels"].items()


def test_what_helm_keeps_argo_cd_keeps_too():
    """Argo CD renders as `helm template` does, and prunes what a later rendering lacks."""
    objects = render(teams=[VISION])
    for kind, name in objects:
        notes = objects[kind, name]["metadata"].get("annotations", {})
        holds_state = kind in ("Namespace", "Cohort", "ClusterQueue", "LocalQueue")
        assert (notes.get("helm.sh/resource-policy") == "keep") == holds_state, (kind, name)
        assert (notes.get("argocd.argoproj.io/sync-options") == "Prune=false,Delete=false") == holds_state, (kind, name)
    assert {("Namespace", "vision"), ("Cohort", "fournos-queue")} <= objects.keys()


def test_the_chart_and_its_image_have_the_version_of_the_package():
    version = tomllib.loads((hub.ROOT / "pyproject.toml").read_text())["project"]["version"]
    [container] = render()["Deployment", "fournos"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"fournos:{version}"
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["version"] == version


def test_the_daemon_lists_and_creates_secrets_only_where_pipelines_are_allowed():
    trusted = {"name": "perf", "namespace": "perf", "allow": {"pipelines": True}}
    objects = yaml.safe_load_all(template(tekton={"enabled": True}, teams=[VISION, trusted]).stdout)
    roles = [obj for obj in objects if obj and (obj["kind"], obj["metadata"]["name"]) == ("Role", "fournos-workload")]
    rules = [(role["metadata"]["namespace"], rule) for role in roles for rule in role["rules"]]
    for verb in ("list", "create"):
        places = {place for place, rule in rules if "secrets" in rule["resources"] and verb in rule["verbs"]}
        assert places == {"system", "perf"}


async def upgrade(sandbox, *flags):
    command = ("upgrade", "--install", RELEASE, CHART, "-n", SYSTEM, "--values=-", *flags)
    await hub.tool("helm", sandbox.hub, *command, stdin=json.dumps(VALUES))


@pytest.fixture(scope="module")
async def release(sandbox):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    for name in (SYSTEM, WORKLOAD, SECRETS, CLUSTERS):
        await sandbox.hub.client.apply(r.NAMESPACES, {"metadata": {"name": name, "labels": restricted}})
    await upgrade(sandbox)
    yield
    await hub.tool("helm", sandbox.hub, "uninstall", RELEASE, "-n", SYSTEM)
    await sandbox.hub.client.delete(r.CLUSTER_QUEUES, QUEUE)


async def test_the_pod_meets_the_restricted_standard(sandbox, release):
    spec = (await sandbox.hub.client.get(DEPLOYMENTS, RELEASE, SYSTEM))["spec"]
    pod = {"metadata": {"name": "daemon", "namespace": SYSTEM}, "spec": spec["template"]["spec"]}
    admitted = (await sandbox.hub.client.create(r.PODS, pod, dry_run=True))["spec"]
    assert (spec["replicas"], admitted["enableServiceLinks"]) == (2, False)
    assert admitted["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


async def test_who_may_do_what(sandbox, release):
    async def who_may(verb, resource, namespace=""):
        users = {
            "daemon": f"system:serviceaccount:{SYSTEM}:{RELEASE}",
            "resolve": f"system:serviceaccount:{WORKLOAD}:{RELEASE}-resolve",
            "viewer": "viewer",
            "submitter": "submitter",
        }
        attributes = {"verb": verb, "group": resource.group, "resource": resource.plural, "namespace": namespace}
        reviews = {name: {"spec": {"user": user, "resourceAttributes": attributes}} for name, user in users.items()}
        ask = sandbox.hub.client.request
        return {name for name, review in reviews.items() if (await ask("POST", REVIEWS, review))["status"]["allowed"]}

    people = {"viewer", "submitter"}
    for resource in (r.CLUSTER_QUEUES, r.FLAVORS, r.PRIORITY_CLASSES):
        assert await who_may("list", resource) == {"daemon", *people}
    for resource in (r.JOBS, r.WORKLOADS, r.LOCAL_QUEUES):
        assert await who_may("watch", resource, WORKLOAD) == {"daemon", *people}
    assert await who_may("list", r.CLUSTERS, CLUSTERS) == {"daemon", *people}
    assert await who_may("list", r.EVENTS, WORKLOAD) == people
    for verb in ("create", "patch", "delete"):
        assert await who_may(verb, r.JOBS, WORKLOAD) == {"daemon", "submitter"}
    assert await who_may("patch", r.CLUSTERS, CLUSTERS) == {"daemon"}
    assert await who_may("patch", r.WORKLOADS, WORKLOAD) == {"daemon"}
    assert await who_may("get", r.SECRETS, SECRETS) == await who_may("get", r.SECRETS, WORKLOAD) == {"daemon"}
    assert await who_may("list", r.SECRETS, WORKLOAD) == set()
    for namespace in ("", SYSTEM, CLUSTERS):
        assert await who_may("get", r.SECRETS, namespace) == set()

    await upgrade(sandbox, "--set=tekton.enabled=true")

    await eventually(lambda: who_may("list", r.SECRETS, WORKLOAD), lambda users: users == {"daemon"})
    await eventually(lambda: who_may("patch", r.JOBS, WORKLOAD), lambda users: "resolve" in users)
    assert await who_may("create", r.JOBS, WORKLOAD) == {"daemon", "submitter"}


@pytest.fixture
async def own_daemon(world, release):
    """In place of the shared one: on the release's ServiceAccount, with its Deployment's environment."""
    await world.daemon.stop()
    await upgrade(world.sandbox)  # Every test's end removes other ClusterQueues, ours too.
    daemon = await hub.Daemon.create(world.sandbox, RELEASE)
    daemon.token_file.write_text(await hub.token_for(world.sandbox.hub, SYSTEM, RELEASE))
    settings = environment(await world.hub.get(DEPLOYMENTS, RELEASE, SYSTEM))
    await daemon.start(settings | {"FOURNOS_HTTP_PORT": str(daemon.port)})
    yield daemon
    await daemon.stop()
    for resource, namespace in ((r.JOBS, WORKLOAD), (r.WORKLOADS, WORKLOAD), (r.CLUSTERS, CLUSTERS)):
        await purge(world.hub, resource, namespace)


@pytest.mark.slow
async def test_upgrades_and_a_reinstall_keep_the_quota(world, own_daemon):
    async def quota():
        queue = await world.hub.get(r.CLUSTER_QUEUES, QUEUE)
        saved = queue["metadata"]["annotations"].get("saved-quota.fournos.dev/east")
        return queue["metadata"]["uid"], queue["spec"].get("resourceGroups"), saved

    async def has_quota(cluster, slots, gpus):
        await eventually(lambda: world.quota(cluster, QUEUE), lambda seen: seen == {SLOT: slots, H100: gpus})

    for name in ("east", "west"):
        labels = {"fournos.dev/cluster-kubeconfig": "true"}
        metadata = {"name": f"kubeconfig-{name}", "namespace": SECRETS, "labels": labels}
        data = {"kubeconfig": yaml.safe_dump(await world.kubeconfig(name))}
        await world.hub.create(r.SECRETS, {"metadata": metadata, "stringData": data})
        await has_quota(name, "100", "8")
    await world.cut("east")
    job = {"metadata": {"name": "train", "namespace": WORKLOAD}, "spec": job_spec(cluster="east")}
    await world.hub.create(r.JOBS, job)
    await eventually(lambda: world.hub.get(r.JOBS, "train", WORKLOAD), lambda j: dig(j, "status", "phase") == "Running")
    # Stopped, or it would mend whatever Helm broke.
    await own_daemon.stop()
    before = await quota()
    assert all(before)

    # Helm 4 applies on the server; Helm 3 merges as Helm 4 does when told not to.
    for server_side in ("true", "false"):
        await upgrade(world.sandbox, f"--server-side={server_side}", "--set=replicas=3")
        assert await quota() == before
    await hub.tool("helm", world.sandbox.hub, "uninstall", RELEASE, "-n", SYSTEM)
    assert await world.hub.find(DEPLOYMENTS, RELEASE, SYSTEM) is None
    assert await world.hub.find(r.LOCAL_QUEUES, QUEUE, WORKLOAD)
    await upgrade(world.sandbox)
    assert await quota() == before

    own_daemon.token_file.write_text(await hub.token_for(world.sandbox.hub, SYSTEM, RELEASE))
    await own_daemon.start(own_daemon.env)
    await world.heal("east")
    await has_quota("east", "100", "8")
    assert "Traceback" not in own_daemon.log
