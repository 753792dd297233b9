"""What `exec` and `port-forward` cost the probes and the leases. The daemon relays both alike; these are forwards."""

import asyncio
import time
from contextlib import AsyncExitStack

import psutil
import yaml

from benchmarks.reaction import INTERVAL, TimedLink, lateness
from benchmarks.rig import report
from fournos.apiserver.api import CHANNELS, SessionKind
from fournos.apiserver.relay import messages
from fournos.apiserver.sessions import MOST_SESSIONS, MOST_SESSIONS_PER_USER
from fournos.core.pods.guard import lease_of
from fournos.sandbox.control_plane import logs_api
from fournos.sdk.sessions import CHUNK_BYTES
from hearth.kube.client import Client
from hearth.kube.informer import NameInformer
from hearth.kube.kubeconfig import from_file
from tests import kinds as r
from tests.builders import gpus
from tests.integration.hub import TARGET_NS, WORKLOAD, install_chart, token_for
from tests.integration.world import eventually

SECONDS, LEASE, KIND = 10 * INTERVAL, 30, SessionKind.PORT_FORWARD
# Of each session's messages, this many are on their way.
WINDOW = 4


async def sessions(rig):
    """As many as a replica takes, to a simulated port that echoes: busy with large messages, with keys, and unread."""
    others, renewed = [f"c{index}" for index in range(8)], []
    await eventually(await logs_api.register(rig.sandbox.hub, rig.daemon.logs_port))
    for name in others:
        rig.links[name] = TimedLink(rig.server(name).port)
    await rig.add_clusters(*others)
    failover = {"fence": True, "lostAfterSeconds": LEASE}
    await rig.submit("echo", cluster="west", exclusive=False, hardware=gpus(1), failover=failover)
    attempt = (await rig.job("echo", "Running"))["attempt"]["uid"]
    [pod] = await rig.pods("west", "echo", 1)
    path, query = logs_api.SERVED.path(WORKLOAD, "echo", KIND), {"attempt": attempt, "pod": pod["metadata"]["name"]}
    leases = NameInformer(rig.server("west").client, r.PODS, lease_of, TARGET_NS)
    leases.on_change(lambda _, old, new: old != new and old and renewed.append(old.timestamp() - time.time()))
    rig.watches.append(asyncio.create_task(leases.run()))
    daemon, before, echoed = psutil.Process(rig.daemon.process.pid), rig.mebibytes, []

    async def echo(socket, size):
        for _ in range(WINDOW):
            await socket.send_bytes(bytes(1 + size))
        async for message in messages(socket):
            if len(message.data) == 1 + size:
                echoed.append(size)
                await socket.send_bytes(message.data)

    async def never_read(socket, size):
        while True:
            await socket.send_bytes(bytes(1 + size))
            await asyncio.sleep(0)

    loads = {"idle": (lambda *_: asyncio.Future(), 0), "32 KiB at a time": (echo, CHUNK_BYTES)}
    loads |= {"one byte at a time": (echo, 1), "never read": (never_read, CHUNK_BYTES)}
    users = await submitters(rig, MOST_SESSIONS // MOST_SESSIONS_PER_USER)
    for how, (load, size) in loads.items():
        async with AsyncExitStack() as stack:
            sockets = []
            for kubeconfig in users:
                client = await stack.enter_async_context(Client(from_file(kubeconfig)))
                for _ in range(MOST_SESSIONS_PER_USER):
                    opening = client.websocket(path, query | {"port": 80}, CHANNELS)
                    sockets.append(await stack.enter_async_context(opening))
                stack.callback(client.reconnect)  # An orderly close would wait behind what is unread.
            for socket in sockets:
                stack.callback(asyncio.ensure_future(load(socket, size)).cancel)
            began = time.monotonic()
            echoed.clear(), renewed.clear(), daemon.cpu_percent()
            await asyncio.sleep(SECONDS)
            rate = f"{2 * len(echoed) / SECONDS:.0f} messages and {2 * sum(echoed) / SECONDS / 2**20:.1f} MiB a second"
            cost = f"{rate}, {daemon.cpu_percent():.0f}% of a core, {rig.mebibytes - before:.0f} MiB more"
            late, left = lateness([rig.links[name] for name in others], began), min(renewed)
        what = f"{MOST_SESSIONS} sessions, {how}: the latest probe"
        report(what, f"{late:.0f} ms late ({cost})", "100 ms", late <= 100)
        report(f"the least that a lease of {LEASE} s had left meanwhile", f"{left:.1f} s", "15 s", left >= 15)
        await rig.settle()
    for name in others:
        await rig.links[name].close()


async def submitters(rig, count):
    """Their kubeconfigs."""
    hub, names, paths = rig.sandbox.hub, [f"user-{index}" for index in range(count)], []
    subject = "access.submitters[{0}].kind=ServiceAccount,access.submitters[{0}].name={1},"
    subject += "access.submitters[{0}].namespace=" + WORKLOAD
    await install_chart(rig.sandbox, *(subject.format(*each) for each in enumerate(names)))
    for name in names:
        await rig.hub.apply(r.SERVICE_ACCOUNTS, {"metadata": {"name": name, "namespace": WORKLOAD}})
        paths.append(rig.sandbox.directory / f"{name}.kubeconfig")
        paths[-1].write_text(yaml.safe_dump(hub.kubeconfig_for(await token_for(hub, WORKLOAD, name))))
    return paths
