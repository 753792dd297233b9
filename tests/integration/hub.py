"""Installs the real chart into a sandbox, and runs the real daemon as the chart's ServiceAccount."""

import asyncio
import json
import signal
import sys
from pathlib import Path

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from fournos.sandbox import programs
from fournos.sandbox.ports import reserve_port
from hearth.kube.resources import NAMESPACES, SERVICE_ACCOUNTS
from tests.integration.fork import ForkedProcess

ROOT = Path(__file__).parents[2]
SYSTEM, WORKLOAD, SECRETS_NS, CLUSTERS_NS = "fournos-system", "fournos", "fournos-secrets", "fournos-clusters"
TARGET_NS = "fournos-jobs"
QUEUE = "fournos-queue"
# For a daemon whose start or memory is measured.
UNFORKED = ("-m", "fournos", "run")
# Quick verdicts, with a deadline that a busy test machine still meets. More probes would only cost CPU time.
FAST = {
    "HEARTH_PROBE_INTERVAL_SEC": "0.6",
    "HEARTH_PROBE_TIMEOUT_SEC": "3",
    "HEARTH_RECOVERY_THRESHOLD": "3",
    # A simulated node that dies is missed at once.
    "FOURNOS_KUBELET_MARGIN_SEC": "2",
    "FOURNOS_RESTART_DELAY_SEC": "0.1",
}
IMPATIENT = FAST | {f"FOURNOS_{what}_AFTER_SEC": "2" for what in ("UNSCHEDULABLE", "CANNOT_START", "NODE_LOST")}


async def tool(name, server, *args, stdin=None):
    """Run kubectl or helm as the server's administrator, and return what it printed."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        programs.ensure(name),
        f"--kubeconfig={server.kubeconfig}",
        *map(str, args),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
    )
    out, err = await process.communicate(stdin and stdin.encode())
    assert process.returncode == 0, err.decode()
    return out.decode()


async def install_chart(sandbox, *settings, teams=()):
    values = [
        f"namespaces.workload={WORKLOAD}",
        f"namespaces.secrets={SECRETS_NS}",
        f"namespaces.clusters={CLUSTERS_NS}",
    ]
    # Without replicas there is no APIService: the daemon is a process beside the hub, and is often stopped.
    flags = [f"--set={value}" for value in (*values, "tekton.enabled=true", "replicas=0", *settings)]
    # Forced, because an earlier test may have edited the ClusterQueue or made it anew.
    flags += [f"--set-json=teams={json.dumps(teams)}", "--force-conflicts"]
    # That takes half of Helm's time, and the chart's own tests do it.
    flags += ["--disable-openapi-validation"]
    await tool("helm", sandbox.hub, "upgrade", "--install", "fournos", ROOT / "charts/fournos", "-n", SYSTEM, *flags)


async def install(sandbox):
    for name in (SYSTEM, WORKLOAD, SECRETS_NS, CLUSTERS_NS):
        await sandbox.hub.client.apply(NAMESPACES, {"metadata": {"name": name}})
    access = [tool("kubectl", t, "apply", "-f", ROOT / "deploy/target-access.yaml") for t in sandbox.targets.values()]
    await asyncio.gather(install_chart(sandbox), *access)


async def token_for(server, namespace, account="fournos", **spec):
    path = SERVICE_ACCOUNTS.path(namespace, account, "token")
    return (await server.client.request("POST", path, {"spec": {"expirationSeconds": 36000} | spec}))["status"]["token"]


class Daemon:
    """One replica. It reaches the hub through `link`, or through whatever answers at `url`.

    It is a fork, unless `program` gives Python's arguments.
    """

    def __init__(self, sandbox, name, link, program):
        self.sandbox, self.name, self.link, self.program = sandbox, name, link, program
        self.token_file = sandbox.directory / f"{name}.token"
        self.process = self.env = None
        self._reservations = reserve_port(), reserve_port()
        self.port, self.logs_port = (each.getsockname()[1] for each in self._reservations)

    @classmethod
    async def create(cls, sandbox, name, url=None, program=None):
        daemon = cls(sandbox, name, await sandbox.link(sandbox.hub), program)
        daemon.token_file.write_text(await token_for(sandbox.hub, SYSTEM))
        config = sandbox.hub.kubeconfig_for(url=url or daemon.link.url)
        config["users"][0]["user"] = {"tokenFile": str(daemon.token_file)}
        (sandbox.directory / f"{name}.kubeconfig").write_text(yaml.safe_dump(config))
        return daemon

    @property
    def running(self):
        return self.process is not None and self.process.returncode is None

    @property
    def log(self):
        return self.process.log.read_text() if self.process else ""

    def spawn(self, env=FAST):
        self.env = env
        fixed = {
            "KUBECONFIG": str(self.sandbox.directory / f"{self.name}.kubeconfig"),
            "FOURNOS_WORKLOAD_NAMESPACE": WORKLOAD,
            "FOURNOS_SECRETS_NAMESPACE": SECRETS_NS,
            "HEARTH_NAMESPACE": CLUSTERS_NS,
            "FOURNOS_HTTP_HOST": "127.0.0.1",
            "FOURNOS_HTTP_PORT": str(self.port),
            "FOURNOS_LOGS_PORT": str(self.logs_port),
            "FOURNOS_LEADER_ELECTION": "false",
            "FOURNOS_LOG_LEVEL": "debug",
        }
        if self.program:
            self.process = self.sandbox.spawn(self.name, [sys.executable, *self.program], fixed | env)
        else:
            self.process = self.sandbox.spawn(self.name, ["run"], fixed | env, ForkedProcess)

    async def start(self, env=FAST):
        self.spawn(env)
        await self.process.until(self.is_ready)

    async def stop(self, how=signal.SIGTERM):
        return await self.process.stop(how) if self.running else None

    async def restart(self, env=None, how=signal.SIGKILL):
        await self.stop(how)
        await self.start(self.env if env is None else env)

    async def get(self, path):
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as http:
            return await http.get(f"http://127.0.0.1:{self.port}{path}")

    async def is_ready(self):
        try:
            return (await self.get("/readyz")).status_code == 200
        except httpx.TransportError:
            return False

    async def metric(self, name, **labels):
        """The sum of the samples with these labels, or None when there is no such series."""
        families = text_string_to_metric_families((await self.get("/metrics")).text)
        values = [s.value for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(values) if values else None
