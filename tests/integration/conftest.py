"""One control plane and one daemon for all the integration tests of a worker."""

import os

import pytest

from fournos.sandbox import Sandbox, programs
from tests.integration import hub
from tests.integration.commands import command_line
from tests.integration.teams import Teams
from tests.integration.tekton import SimulatedTekton
from tests.integration.world import World


@pytest.fixture(scope="session")
async def sandbox(tmp_path_factory):
    # A later install would block the loop that carries the links, long enough for a leader to lose its lease.
    for program in ("kubectl", "helm", "prometheus"):
        programs.ensure(program)
    programs.prepare()
    # For the Go programs, several dozen of which share the cores: fewer collections, and no threads that spin.
    os.environ |= {"GOGC": "400", "GOMAXPROCS": "1"}
    async with Sandbox(directory=tmp_path_factory.mktemp("sandbox"), fair_sharing=True) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
async def daemon(sandbox):
    await hub.install(sandbox)
    return await hub.Daemon.create(sandbox, "daemon")


@pytest.fixture
def settings():
    """The daemon's. A module that needs others has a fixture of this name."""
    return hub.FAST


@pytest.fixture
async def world(sandbox, daemon, settings):
    """An empty fleet with a running daemon. Afterwards, the daemon's log must show no crash and no token."""
    world = World(sandbox, daemon)
    await world.set_up(settings)
    start = len(daemon.log)
    yield world
    log = daemon.log[start:]
    print(log[-20_000:])
    await world.tear_down()
    assert "Traceback" not in log
    assert not [token for token in (*world.tokens.values(), daemon.token_file.read_text()) if token in log]


@pytest.fixture
async def fleet(world):
    """The same, with the healthy clusters east and west."""
    await world.add_clusters("east", "west")
    return world


@pytest.fixture
async def tekton(fleet):
    simulated = SimulatedTekton(fleet)
    await simulated.install()
    yield simulated
    await simulated.clean_up()


@pytest.fixture
def team_values():
    """The chart's `teams`, without the members. A module that needs others has a fixture of this name."""
    return [{"name": "vision", "namespace": "vision", "weight": 2}, {"name": "speech", "namespace": "speech"}]


@pytest.fixture
async def no_teams_yet(fleet):
    """For a test that turns teams on itself. Whatever it does with them is undone."""
    teams = Teams(fleet)
    yield teams
    await teams.clean_up()


@pytest.fixture
async def teams(no_teams_yet, team_values):
    """The fleet, shared by these teams."""
    await no_teams_yet.upgrade(team_values)
    return no_teams_yet


@pytest.fixture
def cli(world):
    return command_line(world)
