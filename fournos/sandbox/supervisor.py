"""The background process behind `fournos sandbox up`: it holds a seeded sandbox and the daemon, and takes commands."""

import asyncio
import json
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

import structlog
import yaml
from filelock import Timeout

from fournos.sandbox import control, faults, prometheus, s3, teams
from fournos.sandbox.control_plane import logs_api
from fournos.sandbox.control_plane.readiness import answers
from fournos.sandbox.errors import SandboxError
from fournos.sandbox.fleet import sample_job, seed
from fournos.sandbox.ports import LOOPBACK, free_port
from fournos.sandbox.sandbox import Sandbox
from hearth.kube.errors import KubeError
from hearth.objects import Json

_ASKED_TO_END = (asyncio.CancelledError, BrokenPipeError, KeyboardInterrupt)


class Supervisor:
    def __init__(self, sandbox: Sandbox, team_names: Sequence[str]) -> None:
        self._team_names = team_names
        self._sandbox = sandbox
        self._daemon_url: str | None = None
        self._prometheus_url: str | None = None
        self._down = asyncio.Event()

    async def start_daemon(self, *, monitored: bool, archived: bool) -> None:
        port, logs_port = free_port(), free_port()
        self._daemon_url = f"http://{LOOPBACK}:{port}"
        env = {
            "KUBECONFIG": str(self._sandbox.hub.kubeconfig),
            "FOURNOS_HTTP_HOST": LOOPBACK,
            "FOURNOS_HTTP_PORT": str(port),
            "FOURNOS_LOGS_PORT": str(logs_port),
            "FOURNOS_TEAMS": json.dumps(teams.settings(self._team_names)),
        }
        if archived:
            env |= (await s3.start(self._sandbox)).daemon_settings()
        daemon = self._sandbox.spawn("daemon", [sys.executable, "-m", "fournos", "run"], env)
        if monitored:
            self._prometheus_url = await prometheus.start(self._sandbox, [port])
        await daemon.until(partial(answers, f"{self._daemon_url}/readyz"))
        await daemon.until(await logs_api.register(self._sandbox.hub, logs_port))

    async def serve(self) -> None:
        with closing(await asyncio.start_unix_server(self._answer, control.SOCKET)):
            # This fails if `up` was killed meanwhile, which ends a sandbox that nobody was told about.
            print(json.dumps(self._status()), flush=True)
            await self._down.wait()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                await self._carry_out(*json.loads(await reader.readline()))
                answer = self._status()
            except (SandboxError, KubeError) as error:
                answer = {"error": str(error)}
            writer.write(json.dumps(answer).encode() + b"\n")

    async def _carry_out(self, command: str, cluster: str = "", name: str = "") -> None:
        """`name` is that of a node or an image."""
        if command == "down":
            self._down.set()
        if command in ("down", "status"):
            return
        if cluster not in self._sandbox.targets:
            raise SandboxError(f"the sandbox has no target {cluster!r}; it has: {', '.join(self._sandbox.targets)}")
        link, client = self._sandbox.links[cluster], self._sandbox.targets[cluster].client
        match command.split():
            case ["node", fault]:
                await faults.set_node_fault(client, name, None if fault == "heal" else faults.NodeFault(fault))
            case ["image", "break"]:
                await faults.break_image(client, name)
            case ["image", "heal"]:
                await faults.heal_image(client, name)
            case _:
                {"refuse": link.refuse, "silence": link.silence, "heal": link.heal}[command]()

    def _status(self) -> Json:
        sandbox = self._sandbox
        return {
            "pid": os.getpid(),
            "directory": str(sandbox.directory),
            "kubeconfig": str(sandbox.hub.kubeconfig),
            "teams": json.dumps(teams.settings(self._team_names)),
            "members": {name: str(sandbox.directory / teams.kubeconfig_name(name)) for name in self._team_names},
            "daemon": self._daemon_url,
            "prometheus": self._prometheus_url,
            "dashboard": str(sandbox.directory / prometheus.DASHBOARD) if self._prometheus_url else None,
            "links": {name: link.state for name, link in sandbox.links.items()},
            "exit_codes": {name: process.returncode for name, process in sandbox.processes.items()},
        }


async def _run(clusters: list[str], daemon: bool, monitored: bool, team_names: list[str], archived: bool) -> None:
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    # The last run's logs stay until now, for whoever wants to know what went wrong.
    directory = control.home() / "run"
    shutil.rmtree(directory, ignore_errors=True)
    async with Sandbox(clusters, directory=directory, fair_sharing=bool(team_names)) as sandbox:
        await seed(sandbox, team_names=team_names)
        (directory / "job.yaml").write_text(yaml.safe_dump(sample_job(clusters[0]), sort_keys=False))
        supervisor = Supervisor(sandbox, team_names)
        if daemon:
            await supervisor.start_daemon(monitored=monitored, archived=archived)
        await supervisor.serve()


def main() -> None:
    # stdout carries one line to `up`, and is closed after it.
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    os.chdir(control.home())
    try:
        with control.lock().acquire(blocking=False), suppress(*_ASKED_TO_END):
            asyncio.run(_run(*json.loads(sys.argv[1])))
    except Timeout:
        print(json.dumps({"error": "a sandbox is already running; see `fournos sandbox status`, or `down`"}))
    except (SandboxError, KubeError) as error:
        print(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main()
