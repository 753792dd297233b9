"""What the policies count on, from every backend alike. No daemon is involved: the backends are called directly."""

import asyncio
import uuid
from dataclasses import replace

import pytest

from fournos.api import Role, Run
from fournos.backends.base import Request
from fournos.backends.native.backend import NativeBackend
from fournos.backends.native.target import Scope
from fournos.backends.native.targets import Targets
from fournos.backends.needs import HubObjects
from fournos.backends.tekton.backend import TektonBackend
from fournos.backends.tekton.manifests import run_name
from fournos.backends.tekton.runs import Runs
from fournos.backends.tekton.secrets import SecretCopies
from fournos.config.tekton import TektonSettings
from fournos.core.effects import StopMode
from fournos.core.observation import State
from hearth.caches import FleetCaches
from hearth.kube.client import Client
from hearth.kube.errors import Refused
from hearth.objects import Key
from hearth.settings import SharedSettings
from hearth.targets.credential_store import CredentialStore
from hearth.targets.node_cache import NodeCache
from hearth.targets.registry import TargetRegistry
from tests import kinds as r
from tests.builders import run
from tests.integration.hub import CLUSTERS_NS, SECRETS_NS, TARGET_NS, WORKLOAD
from tests.integration.tekton import SimulatedTekton
from tests.integration.world import World, eventually

LAUNCHER = (Role.LAUNCHER,)


class Deaf:
    def job_changed(self, *_):
        pass

    cluster_changed = use_changed = all_changed = is_undecided = job_changed


class Pods:
    def __init__(self, world, caches, credential_store, registry):
        self.world = world
        nodes = NodeCache(registry, Client, "fournos.dev/hub!=contract")
        targets = Targets(registry, Client, [Scope(TARGET_NS, "contract", WORKLOAD)], nodes, Deaf())
        self.backend = NativeBackend(targets, HubObjects(world.hub, SharedSettings(), caches.clusters), "cluster.local")

    async def exit(self, request, succeeded):
        await self.world.finish("east", request.job.name, 0 if succeeded else 1)

    async def obey(self, request):
        """A simulated pod is gone as soon as it is deleted."""

    async def squat(self, request):
        metadata = {"name": f"{request.job.name}-{request.attempt_uid[:8]}-launcher", "namespace": TARGET_NS}
        await self.world.server("east").client.create(
            r.PODS, {"metadata": metadata, "spec": run()["launcher"]["template"]["spec"]}
        )

    async def secrets(self, request):
        return await self.world.on_target("east", r.SECRETS, request.job.name)


class Pipelines:
    def __init__(self, world, caches, credential_store, registry):
        self.world, settings = world, TektonSettings()
        copies = SecretCopies(world.hub, credential_store, SECRETS_NS, settings)
        self.backend = TektonBackend({WORKLOAD: Runs(world.hub, WORKLOAD, Deaf())}, copies, None, self._reach, settings)

    async def _reach(self, cluster):
        assert await self.world.server(cluster).ready()

    async def exit(self, request, succeeded):
        await SimulatedTekton(self.world).report(run_name(request), str(succeeded))

    async def obey(self, request):
        await self.exit(request, succeeded=False)

    async def squat(self, request):
        await self.world.hub.create(r.PIPELINE_RUNS, {"metadata": {"name": run_name(request), "namespace": WORKLOAD}})

    async def secrets(self, request):
        return await self.world.hub.list(r.SECRETS, WORKLOAD, labels=f"fournos.dev/job-name={request.job.name}")


@pytest.fixture(scope="module", params=[Pods, Pipelines])
async def subject(request, sandbox, daemon):
    await daemon.stop()
    world = World(sandbox, daemon)
    tekton = SimulatedTekton(world)
    await tekton.install()
    await world.set_nodes("east")
    await world.put_secret("east", labelled=False)
    caches = FleetCaches(world.hub, CLUSTERS_NS, SECRETS_NS)
    credential_store = CredentialStore(caches, SharedSettings(secrets_namespace=SECRETS_NS), ())
    registry = TargetRegistry(caches, credential_store)
    subject = request.param(world, caches, credential_store, registry)
    tasks = [asyncio.create_task(part.run()) for part in (caches.secrets, subject.backend)]
    await caches.secrets.synced.wait()
    async with registry:
        yield subject
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    await tekton.clean_up()
    await world.tear_down()


@pytest.fixture
async def attempt(subject):
    """Prepared, for a job that exists, since the garbage collector would take what an absent one owns."""
    name = f"job-{uuid.uuid4().hex[:6]}"
    owner = (await subject.world.submit(name))["metadata"]["uid"]
    request = Request(
        Key(WORKLOAD, name), owner, str(uuid.uuid4()), 1, "east", run=Run.parse(run()), pipeline="fournos-full"
    )
    await subject.backend.prepare(request)
    await eventually(lambda: subject.backend.observe(request).reachable)
    return request


async def reaches(subject, request, state):
    return await eventually(
        lambda: subject.backend.observe(request), lambda seen: seen.launcher and seen.launcher.state is state
    )


async def test_preparing_runs_nothing_and_every_action_can_be_repeated(subject, attempt):
    await subject.backend.prepare(attempt)
    assert subject.backend.observe(attempt).members == ()
    for _ in range(2):
        await subject.backend.launch(attempt, LAUNCHER)
        assert len(subject.backend.observe(attempt).members) == 1


@pytest.mark.parametrize("state", [State.SUCCEEDED, State.FAILED])
async def test_a_finished_launcher_is_reported_and_kept_without_its_secrets(subject, attempt, state):
    await subject.backend.launch(attempt, LAUNCHER)
    assert await subject.secrets(attempt)
    await subject.exit(attempt, state is State.SUCCEEDED)
    seen = await reaches(subject, attempt, state)
    assert (seen.live, bool(seen.launcher.detail)) == (False, True)
    assert await subject.backend.stop(attempt, StopMode.GRACEFUL)
    assert await subject.secrets(attempt) == []
    await reaches(subject, attempt, state)


async def test_a_stop_is_done_only_when_nothing_runs(subject, attempt):
    await subject.backend.launch(attempt, LAUNCHER)
    await reaches(subject, attempt, State.RUNNING)
    assert not await subject.backend.stop(attempt, StopMode.GRACEFUL)
    await subject.obey(attempt)
    await eventually(lambda: subject.backend.stop(attempt, StopMode.GRACEFUL))
    await eventually(lambda: not subject.backend.observe(attempt).live)


async def test_another_attempt_is_neither_seen_nor_stopped_but_can_be_discarded(subject, attempt):
    await subject.backend.launch(attempt, LAUNCHER)
    successor = replace(attempt, attempt_uid=str(uuid.uuid4()), number=2)
    assert subject.backend.observe(successor).members == ()
    assert await subject.backend.stop(successor, StopMode.AT_ONCE)
    [leftover] = subject.backend.list_attempts(attempt.job)
    assert (leftover.attempt_uid, leftover.live) == (attempt.attempt_uid, True)

    async def discard_what_is_left():
        """As the reconciler does, which each pod's end wakes."""
        for each in (left := subject.backend.list_attempts(attempt.job)):
            await subject.backend.discard(attempt.job, each)
        return left

    await eventually(discard_what_is_left, lambda left: not left)


async def test_somebody_elses_namesake_is_never_adopted(subject, attempt):
    await subject.squat(attempt)
    with pytest.raises(Refused, match="belongs to something else"):
        await subject.backend.launch(attempt, LAUNCHER)
    assert subject.backend.observe(attempt).members == ()
