"""The client and the probe against small servers on loopback: odd answers, proxies and exec plugins."""

import asyncio
import base64
import copy
import json
import ssl
import sys
from contextlib import asynccontextmanager

import pytest
import trustme
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from hearth.health.liveness import Probe
from hearth.health.probe import probe
from hearth.kube import kubeconfig
from hearth.kube.client import Client
from hearth.kube.decoding import MAX_DEPTH, decode
from hearth.kube.errors import KubeconfigError, Unreachable
from hearth.kube.proxies import proxy_for
from hearth.kube.resources import PODS

CA = trustme.CA()


def nested(levels, inner="1"):
    return "[" * levels + inner + "]" * levels


@pytest.mark.parametrize("levels", [MAX_DEPTH + 1, 1200, 10_000], ids=str)
def test_what_is_too_deep_is_cut_and_its_neighbours_are_whole(levels):
    deep = nested(levels, '{"a]":"[\\"{"}')
    found = decode(f'{{"before":"[[\\\\","deep":{deep},"again":{deep},"after":[{{"a":1}}]}}'.encode())
    cut = json.loads(nested(MAX_DEPTH - 1, "null"))
    assert copy.deepcopy(found) == {"before": "[[\\", "deep": cut, "again": cut, "after": [{"a": 1}]}


@given(st.recursive(st.text('[]{}"\\é\n') | st.integers(), lambda x: st.lists(x) | st.dictionaries(st.text('"[\\'), x)))
def test_cutting_changes_nothing_else(value):
    assert decode(json.dumps(value).encode()) == value
    assert decode(f"[{json.dumps(value)},{nested(500)},{json.dumps(value)}]".encode())[::2] == [value, value]


@pytest.mark.parametrize("content", [b"", b"<html>", b"[" * 5000, b'["\\', b"\xff"], ids=lambda text: str(text[:6]))
def test_what_is_not_json_is_refused(content):
    with pytest.raises(ValueError):
        decode(content)


@asynccontextmanager
async def serving(handle, tls=None):
    runner = web.ServerRunner(web.Server(handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def server_tls(name, verify_mode=ssl.CERT_NONE):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    CA.issue_cert(name).configure_cert(context)
    CA.configure_trust(context)
    context.verify_mode = verify_mode
    return context


def credentials(server, user=None, attended=False, **cluster):
    cluster |= {"server": server, "certificate-authority-data": base64.b64encode(CA.cert_pem.bytes()).decode()}
    config = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user or {"token": "t"}}],
        "contexts": [{"name": "main", "context": {"cluster": "c", "user": "u"}}],
    }
    return kubeconfig.from_secret(json.dumps(config).encode(), [sys.executable], attended=attended)


def plugin(script, **more):
    return {"exec": {"apiVersion": "v1", "command": sys.executable, "args": ["-c", script]} | more}


async def test_a_list_with_a_deep_object_and_a_watch_line_of_9_mb_are_read():
    lines = [b"short\n", b"x" * 9_000_000 + b"\n", b"carriage\rreturn\n", b"unfinished"]

    async def handle(request):
        listed = f'{{"metadata":{{}},"items":[{{"spec":{nested(10_000)}}},{{"spec":1}}]}}'
        return web.Response(body=b"".join(lines) if request.query.get("watch") else listed)

    async with serving(handle) as port, Client(credentials(f"http://127.0.0.1:{port}")) as client:
        assert (await client.list(PODS))[1:] == [{"spec": 1}]
        assert [line async for line in client.lines(PODS.path(), {"watch": "true"})] == lines


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        pytest.param("https://api.east.test", "", True, id="no exceptions"),
        pytest.param("http://api.east.test", "", False, id="plain HTTP has its own variable"),
        pytest.param("https://127.0.0.1:6443", "", False, id="loopback"),
        pytest.param("https://localhost", "", False, id="localhost"),
        pytest.param("https://api.east.test", "*", False, id="everything"),
        pytest.param("https://api.east.test", "west.test, EAST.test", False, id="a domain covers its subdomains"),
        pytest.param("https://api.least.test", "east.test", True, id="whole labels only"),
        pytest.param("https://east.test", ".east.test", True, id="a leading dot means subdomains only"),
        pytest.param("https://api.east.test", "*.east.test", False, id="wildcard"),
        pytest.param("https://east.test:6443", "east.test:6443", False, id="same port"),
        pytest.param("https://east.test", "east.test:6443", True, id="other port"),
        pytest.param("https://192.0.2.7:6443", "192.0.2.0/24", False, id="network"),
        pytest.param("https://[2001:db8::1]", "192.0.2.0/24,[2001:db8::1]:443", False, id="IPv6"),
    ],
)
def test_no_proxy(server, no_proxy, proxied):
    found = proxy_for(server, {"https_proxy": "proxy.test:3128", "NO_PROXY": no_proxy})
    assert found == ("http://proxy.test:3128" if proxied else None)


async def test_the_probe_and_the_client_tunnel_through_https_proxy(monkeypatch):
    asked = []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        if asked[-1].startswith("blocked"):
            writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        upstream = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, upstream[1]), pipe(upstream[0], writer), return_exceptions=True)

    async def handle(_):
        return web.json_response({"ok": True})

    async with (
        serving(handle, server_tls("east.test")) as port,
        await asyncio.start_server(tunnel, "127.0.0.1") as proxy,
    ):
        monkeypatch.setenv("HTTPS_PROXY", f"me:s3cr3t@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", "west.test")
        assert await probe(credentials("https://east.test"), 30) == Probe()
        async with Client(credentials("https://east.test")) as client:
            assert await client.request("GET", "/version") == {"ok": True}
        assert asked == ["east.test:443"] * 2
        async with Client(credentials("https://blocked.test"), attempts=1) as client:
            with pytest.raises(Unreachable, match=r"^the proxy answered HTTP 403 for https://blocked\.test$"):
                await client.request("GET", "/version")

    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1:1")
    with pytest.raises(KubeconfigError, match="HTTPS_PROXY must be a URL"):
        credentials("https://east.test")


async def test_a_plugins_client_certificate_is_used_and_renewed(tmp_path):
    def issue(name):
        leaf = CA.issue_cert("client", common_name=name)
        pair = {"clientCertificateData": leaf.cert_chain_pems[0], "clientKeyData": leaf.private_key_pem}
        (tmp_path / "out").write_text(json.dumps({"status": {key: pem.bytes().decode() for key, pem in pair.items()}}))

    async def handle(request):
        name = dict(field for [field] in request.get_extra_info("peercert")["subject"])["commonName"]
        return web.json_response({"name": name}, status=401 if name in revoked else 200)

    revoked = set()
    issue("first")
    async with serving(handle, server_tls("127.0.0.1", ssl.CERT_REQUIRED)) as port:
        ours = credentials(f"https://127.0.0.1:{port}", plugin(f"print(open('{tmp_path}/out').read())"))
        async with Client(ours) as client:
            assert await probe(ours, 30) == Probe()
            assert await client.request("GET", "/") == {"name": "first"}
            issue("second")
            revoked.add("first")
            assert await client.request("GET", "/") == {"name": "second"}
            assert await probe(ours, 30) == Probe()


@pytest.mark.parametrize("provide", [True, False], ids=["provided", "not asked for"])
async def test_provide_cluster_info(provide):
    echo = "import json, os; print(json.dumps({'status': {'token': os.environ['KUBERNETES_EXEC_INFO']}}))"
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "east"}}]
    ours = credentials("https://127.0.0.1", plugin(echo, provideClusterInfo=provide), extensions=extensions)
    info = json.loads(await ours.token.get())["spec"].get("cluster", {})
    expected = ["https://127.0.0.1", {"audience": "east"}] if provide else [None, None]
    assert [info.get("server"), info.get("config")] == expected


@pytest.mark.parametrize("attended", [True, False], ids=["command", "daemon"])
async def test_only_a_person_sees_what_a_plugin_says(attended, capfd):
    script = """import sys; print("Open this page", file=sys.stderr); print('{"status": {"token": "t"}}')"""
    assert await credentials("https://127.0.0.1", plugin(script), attended).token.get() == "t"
    assert ("Open this page" in capfd.readouterr().err) is attended
