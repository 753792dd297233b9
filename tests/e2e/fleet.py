"""Two contained clusters with one real node each, joined by a cable and sharing one folder. West is also the hub."""

import base64
import json
import subprocess
from contextlib import ExitStack, contextmanager

import psutil

from tests.e2e import images, node
from tests.e2e.cluster import contained, eventually
from tests.e2e.host import run
from tests.e2e.jobs import FOURNOS, HUB_NS, TARGET_NS

GUARD_IMAGE, CLAIM = "fournos-guard:e2e", "checkpoints"
_FORGIVE = f"fournos.dev/forgive={node.NAME}"
SETTINGS = {
    "FOURNOS_WORKLOAD_NAMESPACE": HUB_NS,
    "FOURNOS_GUARD_IMAGE": GUARD_IMAGE,
    "FOURNOS_HTTP_HOST": "127.0.0.1",
    "FOURNOS_HTTP_PORT": "0",
    "HEARTH_PROBE_INTERVAL_SEC": "1",
    "HEARTH_PROBE_TIMEOUT_SEC": "3",
}


class Fleet:
    def __init__(self, east, west, shared):
        self.east, self.west, self.hub, self.shared = east, west, west, shared
        self.log = west.directory / "daemons.log"
        self._daemon = None

    def start_daemon(self):
        """A process beside the hub's API server, with leader election."""
        with self.log.open("a") as log:
            self._daemon = self.hub.spawn(*FOURNOS, "run", env=SETTINGS, stdout=log, stderr=subprocess.STDOUT)

    def kill_daemon(self):
        [leader] = psutil.Process(self._daemon.pid).children()
        leader.kill()
        self._daemon.wait()

    def leader(self):
        return self.hub.get("lease", "fournos")["spec"]["holderIdentity"]

    def reset(self):
        """Empty the shared folder, and wait until both clusters take jobs."""
        for path in self.shared.iterdir():
            path.unlink()

        def look():
            for cluster in self.hub.get("fournosclusters")["items"]:
                if cluster.get("status", {}).get("avoidedNodes"):  # An earlier test lost it under two jobs.
                    self.hub.kubectl("annotate", "--overwrite", "fournoscluster", cluster["metadata"]["name"], _FORGIVE)
            flavors = self.hub.get("clusterqueue", "fournos-queue")["spec"].get("resourceGroups", [{}])[0]
            return {
                flavor["name"]: resource["nominalQuota"]
                for flavor in flavors.get("flavors", ())
                for resource in flavor["resources"]
                if resource["name"].endswith("gpu-h100")
            }

        eventually(look, lambda quota: quota == {"east": "8", "west": "8"})


@contextmanager
def two_clusters(directory):
    here, shared = images.ROOT / "tests/e2e", directory / "shared"
    shared.mkdir()
    archives = (
        images.cached(node.PAUSE_IMAGE, here / "pause.Dockerfile", "bookworm"),
        images.cached(GUARD_IMAGE, here / "guard.Dockerfile", "bookworm"),
    )
    with ExitStack() as stack:
        clusters = {}
        for name in node.CABLE_ENDS:
            (directory / name).mkdir()
            clusters[name] = stack.enter_context(contained(directory / name))
        fleet = Fleet(**clusters, shared=shared)
        cable = ("cable", "netns", str(fleet.west.pid), "type", "veth", "peer", "cable", "netns", str(fleet.east.pid))
        run("ip", "link", "add", *cable)
        fleet.hub.kubectl("create", "namespace", HUB_NS)
        fleet.hub.run("helm", "install", "fournos", "charts/fournos", "--namespace", HUB_NS, "--set=replicas=0")
        for name, cluster in clusters.items():
            cluster.run("ip", "address", "add", f"{node.CABLE_ENDS[name]}/24", "dev", "cable")
            cluster.run("ip", "link", "set", "cable", "up")
            for archive in archives:
                cluster.load(archive)
            _register(name, cluster, fleet.hub)
            share(shared, cluster)
        fleet.start_daemon()
        stack.callback(fleet.kill_daemon)
        yield fleet


def _register(name, cluster, hub):
    """With the rights of deploy/target-access.yaml, whose namespace enforces Pod Security `baseline`."""
    cluster.kubectl("apply", "--filename=deploy/target-access.yaml")
    secret = eventually(lambda: cluster.get("secret", "fournos-token", "-n", "fournos-access").get("data"))
    kubeconfig = json.loads(cluster.kubeconfig.read_text())
    server = kubeconfig["clusters"][0]["cluster"]
    server["server"] = server["server"].replace(node.ADDRESS, node.CABLE_ENDS[name])
    kubeconfig["users"][0]["user"] = {"token": base64.b64decode(secret["token"]).decode()}
    metadata = {"name": f"kubeconfig-{name}", "labels": {"fournos.dev/cluster-kubeconfig": "true"}}
    hub.create("Secret", metadata, stringData={"kubeconfig": json.dumps(kubeconfig)})


def share(folder, cluster):
    size, use = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    cluster.create(
        "PersistentVolume", {"name": CLAIM}, spec=use | {"capacity": size, "hostPath": {"path": str(folder)}}
    )
    claim = use | {"resources": {"requests": size}, "volumeName": CLAIM}
    cluster.create("PersistentVolumeClaim", {"name": CLAIM, "namespace": TARGET_NS}, spec=claim)
