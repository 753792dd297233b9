"""Kubeconfigs to credentials. One from a Secret is checked first: it may name no file and run no program.

`attended` means that a person is at the terminal, who sees what an exec plugin says and can answer it.
"""

import base64
import binascii
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hearth.documents import DocumentError, read_documents, read_start
from hearth.kube.credentials import Credentials, FileToken, Plugin, PluginToken, Token
from hearth.kube.errors import KubeconfigError
from hearth.kube.proxies import proxy_for
from hearth.objects import Json, dig

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# Each field that names a file, and the field that holds the same thing inline.
_FILE_FIELDS = {
    "certificate-authority": "certificate-authority-data",
    "client-certificate": "client-certificate-data",
    "client-key": "client-key-data",
    "tokenFile": "token",
}
_PROOFS = ("token", "client-certificate-data", "exec")
_UNSUPPORTED_FIELDS = ("auth-provider", "username", "password", "as", "as-groups")
_CLUSTER_INFO = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
# These would make an allowed plugin run somebody else's code.
_LOADER_VARIABLES = re.compile(r"PATH|HOME|BASH_ENV|ENV|NODE_OPTIONS|(LD_|PYTHON).*")


@dataclass(frozen=True)
class Context:
    """The one cluster and user that a kubeconfig selects."""

    name: str
    cluster: Json
    user: Json
    namespace: str | None = None


def from_secret(content: bytes, allowed_plugins: Collection[str] = (), *, attended: bool = False) -> Credentials:
    context = _select([_parse(content)], None)
    for field, inline in _FILE_FIELDS.items():
        if context.cluster.get(field) or context.user.get(field):
            raise KubeconfigError(
                f"{field} names a file, which a kubeconfig in a Secret may not do; "
                f"put its content in {inline}, as `fournos cluster add` does"
            )
    if context.user.get("exec"):
        _check_plugin(context.user["exec"], allowed_plugins)
    credentials = _credentials(context, attended)
    # Anyone may read /readyz, so an anonymous kubeconfig would pass every probe.
    if credentials.server.startswith("https") and not any(map(context.user.get, _PROOFS)):
        raise KubeconfigError(
            f"the user of context '{context.name}' has no token or client certificate; "
            "export the kubeconfig with `kubectl config view --minify --flatten`"
        )
    return credentials


def from_file(path: Path, context: str | None = None, *, attended: bool = False) -> Credentials:
    """Credentials from a kubeconfig that the person who runs us controls."""
    return _credentials(read_context([path], context), attended)


def from_environment(context: str | None = None, *, in_cluster: bool = True, attended: bool = False) -> Credentials:
    """The pod's ServiceAccount if there is one, else `KUBECONFIG`, else ~/.kube/config."""
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not (in_cluster and host and (_SERVICE_ACCOUNT / "token").exists()):
        return _credentials(read_context(default_paths(), context), attended)
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    # No proxy: a pod often inherits an HTTPS_PROXY that cannot reach its own cluster.
    return Credentials(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        token=FileToken(_SERVICE_ACCOUNT / "token"),
        ca=(_SERVICE_ACCOUNT / "ca.crt").read_bytes(),
        namespace=(_SERVICE_ACCOUNT / "namespace").read_text(),
    )


def default_paths() -> list[Path]:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    return [Path(path).expanduser() for path in listed.split(os.pathsep) if path]


def read_context(paths: Sequence[Path], name: str | None = None) -> Context:
    """Merge local kubeconfigs as kubectl does, and select a context. The files that it names become absolute."""
    present = [path for path in paths if path.exists()]
    if not present:
        raise KubeconfigError(f"there is no kubeconfig at {', '.join(map(str, paths))}; set KUBECONFIG")
    configs = [_parse(_read(path)) for path in present]
    for path, config in zip(present, configs, strict=True):
        for entry in (*_entries([config], "cluster").values(), *_entries([config], "user").values()):
            entry.update({field: str(path.parent / str(entry[field])) for field in _FILE_FIELDS if entry.get(field)})
    return _select(configs, name)


def self_contained(context: Context) -> Json:
    """A kubeconfig of this one context that names no file, and so is fit for a Secret."""
    context = _inline(context, _FILE_FIELDS)
    names = {"cluster": context.name, "user": context.name}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context.name,
        "clusters": [{"name": context.name, "cluster": context.cluster}],
        "users": [{"name": context.name, "user": context.user}],
        "contexts": [
            {"name": context.name, "context": names | ({"namespace": context.namespace} if context.namespace else {})}
        ],
    }


def _read(path: Path) -> bytes:
    try:
        return read_start(path)
    except OSError as error:
        raise KubeconfigError(f"cannot read {path}: {error.strerror}") from None


def _parse(content: bytes) -> Json:
    if re.fullmatch(rb"\s*[A-Za-z0-9+/]{40}[A-Za-z0-9+/=\s]*", content):
        raise KubeconfigError(
            "the kubeconfig is base64-encoded twice; store the file itself, "
            "with `kubectl create secret generic --from-file=kubeconfig=FILE`"
        )
    try:
        documents = read_documents(content)
    except DocumentError as error:
        raise KubeconfigError(f"the kubeconfig cannot be read: {error}") from None
    if len(documents) != 1:
        raise KubeconfigError(f"the kubeconfig holds {len(documents)} documents; it must hold exactly one")
    return documents[0]


def _entries(configs: Sequence[Json], kind: str) -> dict[str, Json]:
    """A kubeconfig's clusters, users or contexts by name. Across files, the first wins."""
    merged: dict[str, Json] = {}
    for config in configs:
        listed = config.get(f"{kind}s") or []
        if not isinstance(listed, list) or not all(
            isinstance(item, dict) and "name" in item and isinstance(item.get(kind) or {}, dict) for item in listed
        ):
            raise KubeconfigError(f"`{kind}s` in the kubeconfig must be a list of entries with `name` and `{kind}`")
        named = {str(item["name"]): item.get(kind) or {} for item in listed}
        if len(named) < len(listed):
            raise KubeconfigError(f"two {kind}s in the kubeconfig have the same name; remove one")
        merged = named | merged
    return merged


def _select(configs: Sequence[Json], name: str | None) -> Context:
    contexts = _entries(configs, "context")
    if not contexts:
        raise KubeconfigError("the kubeconfig has no `contexts`; export one with `kubectl config view --minify --raw`")
    name = name or next((str(config["current-context"]) for config in configs if config.get("current-context")), None)
    if name is None and len(contexts) > 1:
        raise KubeconfigError(
            f"the kubeconfig has several contexts and no current-context; set it to one of: {', '.join(contexts)}"
        )
    name = name or next(iter(contexts))
    context = _named(contexts, "context", name)
    cluster = _named(_entries(configs, "cluster"), "cluster", context.get("cluster"))
    user = _named(_entries(configs, "user"), "user", context["user"]) if context.get("user") else {}
    return Context(name, cluster, user, context.get("namespace"))


def _named(entries: dict[str, Json], kind: str, name: Any) -> Json:
    if str(name) not in entries:
        raise KubeconfigError(f"the kubeconfig has no {kind} '{name}'; it has: {', '.join(entries) or 'none'}")
    return entries[str(name)]


def _plugin(config: Any, cluster: Json) -> Plugin:
    try:
        argv = [str(word) for word in (config["command"], *(config.get("args") or ()))]
        env = {str(variable["name"]): str(variable["value"]) for variable in config.get("env") or ()}
        info = _cluster_info(cluster) if config.get("provideClusterInfo") else None
        return Plugin(str(config["apiVersion"]), argv, env, config.get("interactiveMode") != "Never", info)
    except (KeyError, TypeError):
        raise KubeconfigError("exec needs `apiVersion` and `command`, and each `env` entry a name and value") from None


def _cluster_info(cluster: Json) -> Json:
    own = [each["extension"] for each in cluster.get("extensions") or () if dig(each, "name") == _PLUGIN_EXTENSION]
    return {field: cluster[field] for field in _CLUSTER_INFO if cluster.get(field)} | {
        "config": own[0] if own else None
    }


def _check_plugin(config: Any, allowed: Collection[str]) -> None:
    command = config.get("command") if isinstance(config, dict) else None
    if not isinstance(command, str) or command not in allowed:
        raise KubeconfigError(
            f"exec runs the plugin '{command}', which is not allowed; "
            "use a token or a client certificate, or list the command in HEARTH_ALLOW_EXEC_PLUGINS"
        )
    for variable in _plugin(config, {}).env:
        if _LOADER_VARIABLES.fullmatch(variable):
            raise KubeconfigError(f"exec.env may not set {variable}; remove it")


def _inline(context: Context, fields: Collection[str]) -> Context:
    def inlined(entry: Json) -> Json:
        result = {key: value for key, value in entry.items() if key not in fields}
        for field in fields:
            if entry.get(field) and not entry.get(_FILE_FIELDS[field]):
                content = _read(Path(entry[field]))
                encoded = content.strip() if field == "tokenFile" else base64.b64encode(content)
                result[_FILE_FIELDS[field]] = encoded.decode()
        return result

    return replace(context, cluster=inlined(context.cluster), user=inlined(context.user))


def _decoded(entry: Json, field: str) -> bytes:
    try:
        return base64.b64decode("".join(str(entry.get(field) or "").split()), validate=True)
    except (binascii.Error, ValueError):
        raise KubeconfigError(f"{field} is not base64; encode the PEM file with `base64 -w0`") from None


def _url(cluster: Json, field: str) -> str:
    text = str(cluster.get(field) or "").strip()
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in text
    except ValueError:
        valid = False
    if not valid:
        raise KubeconfigError(f"{field} must be a URL that starts with https:// or http://")
    if field == "server" and "@" in url.netloc:
        raise KubeconfigError("server may not hold a user name or password; use a token or a client certificate")
    return text.rstrip("/")


def _proxy(cluster: Json) -> str | None:
    if cluster.get("proxy-url"):
        return _url(cluster, "proxy-url")
    server = _url(cluster, "server")
    proxy, variable = proxy_for(server, os.environ), f"{urlsplit(server).scheme.upper()}_PROXY"
    return proxy and _url({variable: proxy}, variable)


def _server_name(cluster: Json) -> str | None:
    name = str(cluster.get("tls-server-name") or "")
    if name and not re.fullmatch(r"[\w:-]{1,63}(\.[\w-]{1,63})*", name):
        raise KubeconfigError("tls-server-name must be a host name")
    return name or None


def _token(user: Json, cluster: Json, attended: bool) -> Token:
    if user.get("tokenFile"):
        return FileToken(Path(user["tokenFile"]))
    if user.get("exec"):
        return PluginToken(_plugin(user["exec"], cluster), attended=attended)
    token = str(user.get("token") or "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise KubeconfigError("token holds a space, a line break or a character outside ASCII; paste it on one line")
    return Token(token)


def _credentials(context: Context, attended: bool) -> Credentials:
    for field in _UNSUPPORTED_FIELDS:
        if context.user.get(field):
            raise KubeconfigError(f"{field} is not supported; use a token or a client certificate")
    # A token file stays a file, so that it is read again when it rotates.
    context = _inline(context, _FILE_FIELDS.keys() - {"tokenFile"})
    cluster, user = context.cluster, context.user
    pair = _decoded(user, "client-certificate-data"), _decoded(user, "client-key-data")
    credentials = Credentials(
        server=_url(cluster, "server"),
        token=_token(user, cluster, attended),
        ca=_decoded(cluster, "certificate-authority-data"),
        certificate_and_key=b"\n".join(pair) if any(pair) else b"",
        insecure=cluster.get("insecure-skip-tls-verify") is True,
        server_name=_server_name(cluster),
        proxy=_proxy(cluster),
        namespace=context.namespace,
    )
    credentials.ssl_context  # noqa: B018  (broken certificates are refused now, not at the first request)
    return credentials
