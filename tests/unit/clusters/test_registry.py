"""When the connections to a target are kept, made anew and closed."""

import base64
from itertools import count

import pytest
import yaml

from hearth.caches import FleetCaches
from hearth.kube.errors import KubeconfigError, Unreachable
from hearth.settings import SharedSettings
from hearth.targets.credential_store import CredentialStore
from hearth.targets.registry import Pool, TargetRegistry

SETTINGS = SharedSettings()


class Client:
    def __init__(self, credentials):
        self.credentials, self.reconnects, self.closed = credentials, 0, False

    def reconnect(self):
        self.reconnects += 1

    async def close(self):
        self.closed = True


JOBS, LOGS = Pool(Client), Pool(Client, outlasts_suspicion=True)


class Fleet:
    """No loop runs here, as on a standby replica."""

    def __init__(self):
        self.caches, self._versions, self.heard = FleetCaches(None, "hub", "hub"), count(1), []
        self.registry = TargetRegistry(self.caches, CredentialStore(self.caches, SETTINGS, ()))
        self.secret("https://east.test")
        self.probed("Healthy")
        self.registry.on_change(lambda _, connection: self.heard.append(connection and connection.generation))
        self.clients = [self.registry.connect("east").client(pool) for pool in (JOBS, LOGS)]

    def secret(self, server):
        config = {
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
            "contexts": [{"name": "main", "context": {"cluster": "c", "user": "u"}}],
        }
        data = {"kubeconfig": base64.b64encode(yaml.safe_dump(config).encode())}
        self._store(self.caches.secrets, SETTINGS.kubeconfig_secret("east"), data=data)

    def probed(self, liveness):
        spec = {"kubeconfigSecret": SETTINGS.kubeconfig_secret("east")}
        self._store(self.caches.clusters, "east", spec=spec, status={"liveness": liveness})

    def _store(self, informer, name, **body):
        metadata = {"name": name, "uid": name, "creationTimestamp": "2031-01-01T00:00:00Z"}
        informer.remember({"metadata": metadata | {"resourceVersion": str(next(self._versions))}} | body)


async def test_the_end_of_a_suspicion_reconnects_all_but_the_log_readers():
    fleet = Fleet()
    for liveness in ("Suspect", "Suspect", "Healthy", "Healthy"):
        fleet.probed(liveness)
    assert ([each.reconnects for each in fleet.clients], fleet.heard) == ([1, 0], [0, 0, 0])


async def test_new_credentials_reach_every_pool():
    fleet = Fleet()
    fleet.secret("https://moved.test")
    assert [(each.credentials.server, each.reconnects) for each in fleet.clients] == [("https://moved.test", 1)] * 2


@pytest.mark.parametrize(
    ("change", "bad", "good", "error"),
    [(Fleet.probed, "Quarantined", "Recovering", Unreachable), (Fleet.secret, "", "https://a.test", KubeconfigError)],
    ids=["a quarantine", "a broken kubeconfig"],
)
async def test_every_pool_is_closed_until_the_cluster_can_be_used_again(change, bad, good, error):
    fleet = Fleet()
    async with fleet.registry:
        change(fleet, bad)
        with pytest.raises(error):
            fleet.registry.connect("east")
        change(fleet, good)
        assert fleet.heard == [0, None, 0]
        assert fleet.registry.connect("east").client(JOBS) not in fleet.clients
    assert all(each.closed for each in fleet.clients)
