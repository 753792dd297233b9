"""Runs inside contain.sh: the sandbox's hub, grown into a whole cluster with one real node.

Each line of its stdin names a method to call, and it ends with its stdin.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from signal import SIGCONT, SIGSTOP

from fournos.sandbox import Sandbox, programs
from fournos.sandbox.control_plane.server import Server
from fournos.sandbox.ports import LOOPBACK
from hearth.kube.resources import NODES
from hearth.objects import true_condition
from tests.e2e.host import CNI_PLUGINS, run

NAME, ADDRESS = "node", "10.200.0.1"
API_SERVICE, PODS = "10.96.0.1", "10.244.0.0/24"
# Where two of these clusters reach each other.
CABLE_ENDS = {"east": "10.201.0.1", "west": "10.201.0.2"}
PAUSE_IMAGE = "fournos-pause:latest"
READY = "ready"

CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # It would make /opt/containerd.
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{CNI_PLUGINS}"
conf_dir = "/run/cni.d"
"""
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [{"type": "bridge", "isDefaultGateway": True, "ipam": {"type": "host-local", "subnet": PODS}}],
}
# With a cache, as on most clusters, a name that is asked for too early stays missing for a while.
COREFILE = """. {{
    bind {address}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {kubeconfig}
    }}
    cache 30
}}
"""


class ReachableServer(Server):
    """An API server that pods can reach, and that reaches the kubelet."""

    def __init__(self, name, directory, ca, namespace):
        super().__init__(name, directory, ca, namespace)
        self.url = f"https://{ADDRESS}:{self.port}"
        self.certificate, self.authority = directory / "node.pem", directory / "ca.crt"
        # It is also the kubelet's client, which needs a name.
        issued = ca.issue_cert(LOOPBACK, ADDRESS, API_SERVICE, *CABLE_ENDS.values(), common_name="apiserver")
        issued.private_key_and_cert_chain_pem.write_to_path(self.certificate)
        ca.cert_pem.write_to_path(self.authority)
        self.kubeconfig.write_text(json.dumps(self.kubeconfig_for()))

    def flags(self, etcd_url):
        flags = dict(flag.split("=", 1) for flag in super().flags(etcd_url))
        del flags["--endpoint-reconciler-type"], flags["--disable-admission-plugins"], flags["--kubelet-port"]
        flags |= {
            "--bind-address": "0.0.0.0",  # of this network namespace
            "--advertise-address": ADDRESS,
            "--kubelet-preferred-address-types": "InternalIP",
            "--allow-privileged": "true",  # Pod Security still refuses it, unless a test relabels the namespace.
        }
        keys = ("tls-cert-file", "tls-private-key-file", "kubelet-client-certificate", "kubelet-client-key")
        flags |= {f"--{key}": self.certificate for key in keys}
        return [f"{flag}={value}" for flag, value in flags.items()]


class OneNodeCluster(Sandbox):
    def _start_server(self, name, etcd_url, namespace=None):
        server = ReachableServer(name, self.directory, self.ca, namespace)
        self.spawn(f"apiserver-{name}", [programs.ensure("kube-apiserver"), *server.flags(etcd_url)])
        return server

    def start_controllers(self):
        common = ("--leader-elect=false", "--secure-port=0")
        self._component("kube-scheduler", *common)
        self._component(
            "kube-controller-manager",
            *common,
            "--controllers=*,-garbagecollector,-namespace,-job",  # The sandbox runs those.
            f"--root-ca-file={self.hub.authority}",
            f"--service-account-private-key-file={self.directory}/servers/hub/tls.key",
            "--flex-volume-plugin-dir=/var/lib/volume-plugins",
        )

    async def start_node(self):
        self._write("/run/cni.d/pods.conflist", json.dumps(NETWORK))
        self.spawn("containerd", ["containerd", "--config", self._write("/run/containerd.toml", CONTAINERD)])
        corefile = self._write("/run/Corefile", COREFILE.format(address=ADDRESS, kubeconfig=self.hub.kubeconfig))
        self.spawn("coredns", [programs.bin_dir(["coredns"]) / "coredns", "-conf", corefile])
        self._component(
            "kube-proxy",
            f"--cluster-cidr={PODS}",
            # Each of these would otherwise be a write to the kernel.
            "--oom-score-adj=0",
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        )
        await self.processes["containerd"].until(
            lambda: asyncio.to_thread(Path("/run/containerd/containerd.sock").exists)
        )
        await self.start_kubelet()

    async def start_kubelet(self):
        config = self._write("/run/kubelet.json", json.dumps(self._kubelet_config()))
        kubelet = self._component("kubelet", f"--config={config}", f"--node-ip={ADDRESS}")
        await kubelet.until(self._node_is_ready)
        await self.simulate_gpus()

    async def kill_kubelet(self):
        """Its containers run on."""
        self.processes["kubelet"].kill()

    async def kill_containers(self):
        """With the kubelet dead, this is what a loss of power does to the node's pods."""
        ctr = ("ctr", "--namespace=k8s.io", "tasks")
        while tasks := [row.split()[0] for row in run(*ctr, "list").splitlines() if "RUNNING" in row]:
            killer = await asyncio.create_subprocess_exec(*ctr, "kill", "--signal=KILL", tasks[0])
            await killer.wait()  # It fails for a container that has ended meanwhile.

    async def freeze_api_server(self):
        os.kill(self.processes["apiserver-hub"].pid, SIGSTOP)

    async def thaw_api_server(self):
        os.kill(self.processes["apiserver-hub"].pid, SIGCONT)

    async def simulate_gpus(self):
        """Pods can request them and are scheduled by them, but get no device."""
        client, count = self.hub.client, {"nvidia.com/gpu": "8"}
        labels = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
        await client.patch(NODES, NAME, None, {"metadata": {"labels": labels}})
        await client.patch(
            NODES, NAME, None, {"status": {"capacity": count, "allocatable": count}}, subresource="status"
        )

    def _kubelet_config(self):
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": ADDRESS,
            "authentication": {"x509": {"clientCAFile": str(self.hub.authority)}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupDriver": "cgroupfs",
            "protectKernelDefaults": True,
            "oomScoreAdj": 0,
            "failSwapOn": False,
            "resolvConf": "",
            "clusterDNS": [ADDRESS],
            "clusterDomain": "cluster.local",
            "volumePluginDir": "/var/lib/volume-plugins",
            "nodeStatusUpdateFrequency": "2s",
            # An image that was collected could not be pulled again.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
        }

    async def _node_is_ready(self):
        node = await self.hub.client.find(NODES, NAME)
        return bool(node and true_condition(node, "Ready"))

    def _component(self, program, *flags):
        return self.spawn(program, [programs.ensure(program), f"--kubeconfig={self.hub.kubeconfig}", *flags])

    @staticmethod
    def _write(name, text):
        path = Path(name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path


async def main(directory):
    async with OneNodeCluster([], directory=directory) as cluster:
        cluster.start_controllers()
        await cluster.start_node()
        (directory / READY).touch()
        while method := await asyncio.to_thread(sys.stdin.readline):
            await getattr(cluster, method.strip())()
            (directory / READY).touch()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
