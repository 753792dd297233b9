"""Starts and stops a hub with Kueue, and its targets."""

import asyncio
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Self

import trustme

from fournos.sandbox import programs
from fournos.sandbox.control_plane import manifests
from fournos.sandbox.control_plane.link import Link
from fournos.sandbox.control_plane.process import Process
from fournos.sandbox.control_plane.server import Server, write_serving_certificate
from fournos.sandbox.control_plane.tether import tether
from fournos.sandbox.errors import SandboxError
from fournos.sandbox.kubelet import pod_logs
from fournos.sandbox.kubelet.simulated_kubelet import SimulatedKubelets
from fournos.sandbox.names import HUB, NAMESPACE, check_targets
from fournos.sandbox.ports import LOOPBACK, free_port
from hearth.kube.errors import KubeError
from hearth.kube.resources import CRDS
from hearth.kueue import FLAVORS
from hearth.objects import Json, Resource, true_condition

# Taint eviction needs an index of pods by node, which only the DaemonSet or node lifecycle controller adds.
# Without the disruption controller, an eviction that a budget forbids is retried for 100 s before it is refused.
_TARGET_CONTROLLERS = "namespace,resourcequota,podgc,disruption,taint-eviction-controller,daemonset"


class Sandbox:
    """An async context manager. Logs and kubeconfigs go into `directory`, or a temporary folder that is removed."""

    directory: Path
    hub: Server

    def __init__(
        self, targets: Sequence[str] = ("east", "west"), *, directory: Path | None = None, fair_sharing: bool = False
    ) -> None:
        check_targets(targets)
        self.ca = trustme.CA()
        self.targets: dict[str, Server] = {}
        self.links: dict[str, Link] = {}
        self.processes: dict[str, Process] = {}
        self._names = tuple(targets)
        self._wanted_directory = directory
        self._fair_sharing = fair_sharing
        self._controllers: Process | None = None
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        programs.prepare()
        try:
            await self._start()
        except BaseException:
            await self._stack.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def spawn(
        self, name: str, argv: Sequence[str | Path], env: Mapping[str, str] | None = None, kind: type[Process] = Process
    ) -> Process:
        """Run a child that ends with the sandbox. `env` is added to ours; output is appended to `<name>.log`."""
        # When we run in a pod ourselves, no child may take that cluster for the hub.
        env = {"KUBERNETES_SERVICE_HOST": "", **(env or {})}
        process = self.processes[name] = kind(argv, env, self.directory / f"{name}.log", self._group)
        # Nothing in a sandbox outlives it, so there is no state that a graceful stop would save.
        self._stack.callback(process.kill)
        return process

    async def link(self, server: Server) -> Link:
        """A new relay in front of the server, which fails independently of every other."""
        link = Link(server.port)
        self._stack.push_async_callback(link.close)
        return link

    async def install_crds(self, crds: Iterable[Json]) -> None:
        """Apply CRDs to the hub, and return when they are served."""
        names = [(await self.hub.client.apply(CRDS, crd))["metadata"]["name"] for crd in crds]
        for name in names:
            await self.processes[f"apiserver-{HUB}"].until(partial(self._established, name))
        # The garbage collector looks for new kinds when it starts, and then only every 30 s.
        if self._controllers:
            self._controllers.kill()
        self._controllers = self.start_component(
            "controller-manager", "kube-controller-manager", self.hub, "--controllers=garbagecollector,namespace,job"
        )

    def start_component(self, name: str, program: str, server: Server, *flags: str) -> Process:
        """Run a scheduler or a controller manager for the server."""
        shared = ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"]
        return self.spawn(name, [programs.ensure(program), f"--kubeconfig={server.kubeconfig}", *shared, *flags])

    async def start_kueue(
        self, name: str, server: Server, argv: Sequence[str | Path], groups: Collection[str] = (FLAVORS.group,)
    ) -> None:
        """Run a Kueue for the server, and return when its webhooks for these API groups are in place."""
        port, certificates = free_port(), self.directory / name
        certificates.mkdir(exist_ok=True, mode=0o700)
        write_serving_certificate(self.ca, certificates)
        flags = [f"--kubeconfig={server.kubeconfig}", f"--webhook-port={port}", f"--cert-dir={certificates}"]
        kueue = self.spawn(name, [*argv, *flags])
        for webhooks in manifests.kueue_webhooks(f"https://{LOOPBACK}:{port}", server.ca, groups):
            kind = webhooks["kind"]
            await server.client.apply(Resource(webhooks["apiVersion"], kind, f"{kind.lower()}s"), webhooks)
        await kueue.until(partial(_listening, port))
        await kueue.until(partial(_webhooks_answer, server))

    async def _start(self) -> None:
        self.directory = self._make_directory()
        self._group = self._stack.enter_context(tether())
        etcd_url = await self._start_etcd()
        self.hub = self._start_server(HUB, etcd_url, NAMESPACE)
        self.targets = {name: self._start_server(name, etcd_url) for name in self._names}
        crds = [*manifests.kueue_crds(), *manifests.fournos_crds()]
        await self.processes[f"apiserver-{HUB}"].until(self.hub.ready)
        await self.install_crds(crds)
        for target in self.targets.values():
            await self._complete_target(target)
        await self.start_kueue("kueue", self.hub, [programs.ensure("kueue"), f"--fair-sharing={self._fair_sharing}"])

    async def _complete_target(self, target: Server) -> None:
        name = target.name
        await self.processes[f"apiserver-{name}"].until(target.ready)
        self.start_component(f"scheduler-{name}", "kube-scheduler", target)
        self.start_component(
            f"controller-manager-{name}", "kube-controller-manager", target, f"--controllers={_TARGET_CONTROLLERS}"
        )
        self.links[name] = await self.link(target)
        kubelets = SimulatedKubelets(target.client)
        logs = pod_logs.serve(target.kubelet_port, target.kubelet_context(), kubelets.worker_of, kubelets.is_dead)
        for part in (kubelets.run(), logs):
            self._stack.push_async_callback(_cancel, asyncio.create_task(part))

    def _make_directory(self) -> Path:
        if self._wanted_directory is None:
            return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="fournos-sandbox-")))
        try:
            self._wanted_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise SandboxError(f"cannot create {self._wanted_directory}: {error.strerror}") from error
        return self._wanted_directory.absolute()

    async def _start_etcd(self) -> str:
        data = tempfile.mkdtemp(prefix="etcd-", dir=self.directory)
        self._stack.callback(shutil.rmtree, data, ignore_errors=True)
        port = free_port()
        url, peer_url = f"http://{LOOPBACK}:{port}", f"http://{LOOPBACK}:{free_port()}"
        flags = [
            f"--data-dir={data}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
            # A cluster of one still sits out an election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=200",
        ]
        await self.spawn("etcd", [programs.ensure("etcd"), *flags]).until(partial(_listening, port))
        return url

    def _start_server(self, name: str, etcd_url: str, namespace: str | None = None) -> Server:
        server = Server(name, self.directory, self.ca, namespace)
        self.spawn(f"apiserver-{name}", [programs.ensure("kube-apiserver"), *server.flags(etcd_url)])
        self._stack.push_async_callback(server.client.close)
        return server

    async def _established(self, name: str) -> bool:
        return bool(true_condition(await self.hub.client.get(CRDS, name), "Established"))


async def _webhooks_answer(server: Server) -> bool:
    try:
        flavor = await server.client.create(FLAVORS, {"metadata": {"name": "probe"}}, dry_run=True)
    except KubeError:
        return False
    return "finalizers" in flavor["metadata"]  # Kueue's webhook adds one.


async def _listening(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
    except OSError:
        return False
    writer.close()
    return True


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
