"""One contained cluster that is both the hub and the target `east`, set up as docs/administrators/install.md says."""

import re

import pytest

from tests.e2e import host, images, node
from tests.e2e.cluster import contained, eventually
from tests.e2e.fleet import GUARD_IMAGE, two_clusters
from tests.e2e.jobs import HUB_NS, Jobs

# Not the image's own, and in no passwd file.
ARBITRARY_UID = 1_000_123_456


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    host.prepare()
    pause = images.cached(node.PAUSE_IMAGE, images.ROOT / "tests/e2e/pause.Dockerfile", "bookworm")
    with contained(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.load(pause)
        yield cluster


@pytest.fixture(scope="session")
def hub(cluster):
    archive = cluster.directory / "fournos.tar"
    cluster.load(images.build("fournos:e2e", images.ROOT / "Dockerfile", images.ROOT, "bookworm", archive))
    archive.unlink()
    cluster.load(images.cached(GUARD_IMAGE, images.ROOT / "tests/e2e/guard.Dockerfile", "bookworm"))
    cluster.kubectl("create", "namespace", HUB_NS)
    cluster.kubectl("label", "namespace", HUB_NS, "pod-security.kubernetes.io/enforce=restricted")
    values = (
        f"--set=image.tag=e2e,podSecurityContext.runAsUser={ARBITRARY_UID},settings.FOURNOS_GUARD_IMAGE={GUARD_IMAGE}"
    )
    cluster.run("helm", "install", "fournos", "charts/fournos", "--namespace", HUB_NS, values, "--wait")

    cluster.kubectl("config", "set-context", "east-admin", "--cluster=hub", "--user=hub")
    guide = (images.ROOT / "docs/administrators/install.md").read_text()
    commands = re.search(r"## Adding a cluster.*?```sh\n(.*?)```", guide, re.DOTALL)[1]
    (cluster.directory / "deploy").symlink_to(images.ROOT / "deploy")
    cluster.run("sh", "-ec", f'cd "$0"\n{commands}', cluster.directory)
    eventually(lambda: cluster.get("clusterqueue", "fournos-queue")["spec"], lambda spec: "gpu-h100" in str(spec))
    return cluster


@pytest.fixture
def jobs(hub):
    yield Jobs(hub)
    # Shown when a test fails.
    print(hub.kubectl("get", "fournosjobs,pods", "--all-namespaces"))
    log = hub.kubectl("logs", "--selector=app.kubernetes.io/name=fournos", "--tail=-1")
    print(log[-5000:])
    hub.kubectl("delete", "fournosjobs", "--all", "--timeout=120s")
    assert "Traceback" not in log


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    host.prepare()
    with two_clusters(tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.shared.chmod(0o777)
        yield fleet


@pytest.fixture
def fleet(clusters):
    clusters.reset()
    yield clusters
    # Shown when a test fails.
    print(clusters.hub.kubectl("get", "fournosjobs", "--output=jsonpath={.items[*].status}"))
    print(clusters.log.read_text()[-5000:])
    clusters.hub.kubectl("delete", "fournosjobs", "--all", "--timeout=180s")
    assert "Traceback" not in clusters.log.read_text()
