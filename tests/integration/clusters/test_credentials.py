"""Kubeconfigs as people have them, and tokens that rotate."""

import base64
import json
import ssl

import aiohttp
import pytest
import yaml
from aiohttp import web

from tests import kinds as r
from tests.integration.hub import SECRETS_NS, SYSTEM, token_for
from tests.integration.world import condition, eventually


def b64(content):
    return base64.b64encode(content).decode()


@pytest.fixture
async def gateway(world):
    """Serves the target under /k8s/clusters/c-1 over plain HTTP, as Rancher does, and as an HTTP proxy."""
    east = world.server("east")
    trust = ssl.create_default_context(cadata=east.ca)

    async def forward(request):
        url = east.url + request.rel_url.path_qs.removeprefix("/k8s/clusters/c-1")
        if "watch" in request.query or not request.path.startswith("/k8s/clusters/c-1/"):
            return web.Response(status=404)
        async with session.get(url, ssl=trust, headers={"Authorization": request.headers["Authorization"]}) as answer:
            return web.Response(status=answer.status, body=await answer.read(), content_type=answer.content_type)

    runner = web.ServerRunner(web.Server(forward), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with aiohttp.ClientSession() as session:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        await runner.cleanup()


async def test_kubeconfigs_in_every_usual_form_work(world, gateway):
    clean = await world.kubeconfig("north")
    certificate = world.sandbox.ca.issue_cert("client", common_name="system:serviceaccount:fournos-access:fournos")
    pair = {
        "client-certificate-data": b64(certificate.cert_chain_pems[0].bytes()),
        "client-key-data": b64(certificate.private_key_pem.bytes()),
    }

    def changed(user=None, **cluster):
        entry = clean["clusters"][0]
        clusters = [entry | {"cluster": entry["cluster"] | {key.replace("_", "-"): v for key, v in cluster.items()}}]
        return clean | {"clusters": clusters} | ({"users": [clean["users"][0] | {"user": user}]} if user else {})

    forms = {
        "windows": "\ufeff" + yaml.safe_dump(clean).replace("\n", "\r\n"),
        "tabs": json.dumps(clean | {"current-context": ""}, indent="\t"),
        "certificate": changed(user=pair),
        "named": changed(tls_server_name="localhost"),
        "path": changed(server=f"{gateway}/k8s/clusters/c-1/"),
        # Nothing listens on port 1, so this one works only through its proxy.
        "proxied": changed(server="http://127.0.0.1:1/k8s/clusters/c-1", proxy_url=gateway),
    }
    for name, content in (forms | {"misnamed": changed(tls_server_name="elsewhere.example")}).items():
        await world.put_secret(name, content)
    for name in forms:
        await world.cluster(name, kubeconfigStatus="Valid", health="Healthy", gpuSummary="8x H100")
    await world.cluster_condition(
        "misnamed", "KubeconfigValid", reason="Invalid", message=lambda text: "tls-server-name" in text
    )


async def test_a_refused_kubeconfig_names_the_cause_and_runs_nothing(world, tmp_path):
    clean, marker = await world.kubeconfig("east"), tmp_path / "ran"

    def with_user(**user):
        return clean | {"users": [clean["users"][0] | {"user": user}]}

    second = clean["contexts"][0] | {"name": "staging"}
    cases = {
        "plugin": (
            with_user(exec={"apiVersion": "v1", "command": "touch", "args": [str(marker)]}),
            "exec runs the plugin 'touch'",
        ),
        "provider": (with_user(**{"auth-provider": {"name": "gcp"}}), "auth-provider"),
        "file": (with_user(tokenFile=str(world.daemon.token_file)), "tokenFile names a file"),
        "contexts": (
            clean | {"current-context": "", "contexts": [*clean["contexts"], second]},
            "one of: east, staging",
        ),
        "twice": (b64(yaml.safe_dump(clean).encode()), "base64-encoded twice"),
        "refused": (with_user(token="expired"), "refused the credentials"),
    }
    for name, (content, _) in cases.items():
        await world.put_secret(name, content)
    await world.put_secret("key", clean, key="config")
    await world.put_secret("east", clean, name="east-kubeconfig")

    for name, (_, cause) in (cases | {"key": (None, "must be named 'kubeconfig', but its keys are: config")}).items():
        status = await world.cluster(name, kubeconfigStatus="Invalid", health="Quarantined")
        assert cause in condition(status, "KubeconfigValid")["message"]
    await world.metric("hearth_quarantines_total", 1, cluster="refused", reason="Unauthorized")
    assert not marker.exists()
    secret = await world.hub.get(r.SECRETS, "east-kubeconfig", SECRETS_NS)
    assert "kubeconfig-{cluster}" in (await eventually(lambda: world.events(secret)))["InvalidSecretName"]


async def test_rotated_tokens_are_taken_up_under_a_running_job(fleet):
    async def revocable(server, namespace):
        anchor = await server.client.create(
            r.SECRETS, {"metadata": {"generateName": "anchor-", "namespace": namespace}}
        )
        reference = {"apiVersion": "v1", "kind": "Secret", "name": anchor["metadata"]["name"]}
        token = await token_for(server, namespace, boundObjectRef=reference)
        return token, lambda: server.client.delete(r.SECRETS, reference["name"], namespace)

    async def is_refused(server, token):
        async with (
            aiohttp.ClientSession() as session,
            session.get(
                f"{server.url}/api",
                ssl=ssl.create_default_context(cadata=server.ca),
                headers={"Authorization": f"Bearer {token}"},
            ) as answer,
        ):
            return answer.status == 401

    east, hub = fleet.server("east"), fleet.sandbox.hub
    (target_token, revoke_target), (hub_token, revoke_hub) = (
        await revocable(east, "fournos-access"),
        await revocable(hub, SYSTEM),
    )
    fleet.daemon.token_file.write_text(hub_token)
    await fleet.put_secret("east", await fleet.kubeconfig("east", target_token))
    await fleet.daemon.restart()
    await fleet.submit("train", cluster="east")
    await fleet.job("train", "Running")

    fleet.daemon.token_file.write_text(await token_for(hub, SYSTEM))
    await fleet.put_secret("east")
    await revoke_target()
    await revoke_hub()
    # The API servers remember a good token for ten seconds.
    await eventually(lambda: is_refused(east, target_token))
    await eventually(lambda: is_refused(hub, hub_token))
    for link in (fleet.daemon.link, fleet.links["east"]):
        link.refuse()
        link.heal()

    await fleet.finish("east", "train")
    await fleet.job("train", "Succeeded")
    await fleet.gone(r.WORKLOADS, "train")
    await fleet.probes("east", 4)
    assert await fleet.daemon.metric("hearth_quarantines_total") == 0
