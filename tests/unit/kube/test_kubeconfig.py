import base64
import json
import sys

import pytest
import trustme
import yaml
from hypothesis import given
from hypothesis import strategies as st

from hearth.kube import kubeconfig
from hearth.kube.errors import KubeconfigError

TOKEN = "s3cr3t-t0k3n"


def config(user=None, cluster=None, **top):
    return {
        "current-context": "main",
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:6443/prefix/"} | (cluster or {})}],
        "users": [{"name": "u", "user": {"token": TOKEN} if user is None else user}],
        "contexts": [{"name": "main", "context": {"cluster": "c", "user": "u"}}],
    } | top


def load(content, allowed=()):
    return kubeconfig.from_secret(content if isinstance(content, bytes) else yaml.safe_dump(content).encode(), allowed)


YAML = yaml.safe_dump(config())


@pytest.mark.parametrize(
    "content",
    [
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        YAML.encode("utf-16"),
        f"---\n{YAML}---\n".encode(),
        json.dumps(config(), indent="\t").encode("utf-8-sig"),
        json.dumps(config(), indent="\t", separators=(",", ":\t")).replace("\n", "\r\n").encode(),
        config(**{"current-context": ""}),
        config(user={"token": TOKEN + "\n"}),
    ],
    ids=["BOM and CRLF", "UTF-16", "empty documents", "JSON with BOM", "JSON with tabs", "one context", "pasted token"],
)
async def test_files_as_people_save_them(content):
    credentials = load(content)
    assert (credentials.server, await credentials.token.get()) == ("https://127.0.0.1:6443/prefix", TOKEN)
    assert TOKEN not in repr(credentials)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "0 documents"),
        (b"x" * (2**20 + 1) + b":", "1 MiB"),
        (f"users: [{{token: {TOKEN}".encode(), "line 1"),
        (YAML.replace("  ", "\t").encode(), "not tabs"),
        (base64.encodebytes(YAML.encode()), "base64-encoded twice"),
        (config(**{"current-context": "gone"}), "no context 'gone'; it has: main"),
        (f"token: !!int {TOKEN}".encode(), "malformed"),
        (config(cluster={"server": f"https://me:{TOKEN}@host"}), "user name or password"),
        (config(cluster={"tls-server-name": ".api"}), "tls-server-name must be"),
        (config(users=[]), "no user 'u'"),
        (config(user={}), "no token or client certificate"),
        (config(user={"token": f"{TOKEN}\nX-Evil: 1"}), "on one line"),
        (config(user={"client-key": "/etc/key"}), "client-key names a file"),
        (config(user={"username": "a", "password": TOKEN}), "username is not supported"),
        (config(user={"exec": {"command": "/tmp/aws"}}), "not allowed"),
        (
            config(
                user={"exec": {"apiVersion": "v1", "command": "aws", "env": [{"name": "LD_PRELOAD", "value": "x"}]}}
            ),
            "LD_PRELOAD",
        ),
        (config(cluster={"certificate-authority": "/etc/ca"}), "certificate-authority names a file"),
        (config(cluster={"certificate-authority-data": "-----BEGIN"}), "not base64"),
        (config(cluster={"certificate-authority-data": "YWJj"}), "not a PEM certificate"),
        (config(cluster={"server": "example:6443"}), "server must be a URL"),
        (config(cluster={"proxy-url": f"socks5://u:{TOKEN}@proxy"}), "proxy-url must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause_and_quote_no_secret(content, cause):
    with pytest.raises(KubeconfigError, match=cause) as refusal:
        load(content, allowed=["aws"])
    assert TOKEN not in str(refusal.value)


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "command", "env", "args"]), inner)
    ),
    max_leaves=4,
)
FIELDS = st.sampled_from(
    ["server", "token", "exec", "client-key-data", "proxy-url", "clusters", "contexts", "current-context"]
)


@given(st.sampled_from(["user", "cluster", None]), FIELDS, ANYTHING)
def test_any_wrong_shape_is_loaded_or_refused_and_never_crashes(where, field, value):
    try:
        assert load(config(**{where: {field: value}} if where else {field: value})).server
    except KubeconfigError as error:
        assert str(error)


async def test_an_allowed_plugin_supplies_the_token_and_its_output_stays_out_of_errors():
    def plugin(script):
        return load(
            config(user={"exec": {"apiVersion": "v1", "command": sys.executable, "args": ["-c", script]}}),
            [sys.executable],
        )

    assert await plugin(f'print(\'{{"status": {{"token": "{TOKEN}"}}}}\')').token.get() == TOKEN
    with pytest.raises(KubeconfigError, match=r"exited with code 1$"):
        await plugin(f"exit('{TOKEN}')").token.get()


async def test_local_files_are_merged_inlined_and_read_again(tmp_path):
    (tmp_path / "token").write_text("first")
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    local = config(user={"tokenFile": "token"}, cluster={"certificate-authority": "ca.pem"})
    (tmp_path / "a").write_text(yaml.safe_dump(local))
    (tmp_path / "b").write_text(yaml.safe_dump(config(cluster={"server": "https://overruled"})))

    context = kubeconfig.read_context([tmp_path / "absent", tmp_path / "a", tmp_path / "b"])
    stored = load(kubeconfig.self_contained(context))
    assert (await stored.token.get(), stored.ca) == ("first", (tmp_path / "ca.pem").read_bytes())

    token = kubeconfig.from_file(tmp_path / "a").token
    assert await token.get() == "first"
    (tmp_path / "token").write_text("second")
    assert (token.forget(), await token.get()) == (True, "second")
