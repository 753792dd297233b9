"""Lets in only the hub's API server, and asks it whether the user that it speaks for has the right."""

import ssl
from dataclasses import dataclass
from functools import lru_cache
from tempfile import NamedTemporaryFile
from typing import Any, Self
from urllib.parse import unquote

from aiohttp import web
from pydantic import TypeAdapter

from fournos.apiserver.certificate import ServingCertificate
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, Unauthorized
from hearth.kube.informer import NameInformer
from hearth.kube.resources import ACCESS_REVIEWS, CONFIG_MAPS
from hearth.objects import Json, Resource

# Where the API server publishes how it proves itself to the servers behind it.
NAMESPACE, CONFIG_MAP = "kube-system", "extension-apiserver-authentication"


@dataclass(frozen=True)
class Trust:
    authority: str
    # No name means any.
    names: list[str]
    user_headers: list[str]
    uid_headers: list[str]
    group_headers: list[str]
    extra_prefixes: list[str]

    @classmethod
    def of(cls, config_map: Json) -> Self:
        data = config_map["data"]
        keys = ("allowed-names", "username-headers", "uid-headers", "group-headers", "extra-headers-prefix")
        lists = TypeAdapter[list[str] | None](list[str] | None)
        return cls(
            data["requestheader-client-ca-file"],
            *(lists.validate_json(data.get(f"requestheader-{key}", "[]")) or [] for key in keys),
        )


class FrontProxy:
    """`context` demands a client certificate from the authority that the hub names at that moment."""

    def __init__(self, hub: Client, certificate: ServingCertificate) -> None:
        self._hub = hub
        self._certificate = certificate
        self._current_context = lru_cache(1)(_server_context)
        self.informer = NameInformer(hub, CONFIG_MAPS, Trust.of, NAMESPACE, fields=f"metadata.name={CONFIG_MAP}")
        self.context = _server_context(certificate.with_key)  # By itself it trusts nobody.
        self.context.sni_callback = self._use_current_trust

    def user(self, request: web.Request) -> Json:
        """As the spec of a SubjectAccessReview names them."""
        trust, headers = self.informer.get(CONFIG_MAP), request.headers
        subject = (request.get_extra_info("peercert") or {}).get("subject", ())
        common_names = {value for part in subject for key, value in part if key == "commonName"}
        if trust is None or (trust.names and common_names.isdisjoint(trust.names)):
            raise Unauthorized("only the hub's API server may call")
        extra: dict[str, list[str]] = {}
        for header, value in headers.items():
            for prefix in trust.extra_prefixes:
                if header.lower().startswith(prefix.lower()):
                    extra.setdefault(unquote(header[len(prefix) :].lower()), []).append(value)
        return {
            "user": next((headers[each] for each in trust.user_headers if each in headers), ""),
            "uid": next((headers[each] for each in trust.uid_headers if each in headers), ""),
            "groups": [group for each in trust.group_headers for group in headers.getall(each, ())],
            "extra": extra,
        }

    async def authorize(self, request: web.Request, verb: str, resource: Resource) -> str:
        """Returns the user's name. The route's variables are the `namespace`, and any `name` and `subresource`."""
        user, path = self.user(request), request.match_info
        attributes = {"verb": verb, "group": resource.group, "resource": resource.plural, **path}
        review = await self._hub.create(ACCESS_REVIEWS, {"spec": user | {"resourceAttributes": attributes}})
        if not review["status"]["allowed"]:
            what = "/".join(filter(None, (resource.plural, path.get("subresource"))))
            raise Forbidden(f"{user['user']} may not {verb} {what} in namespace {path['namespace']}")
        return str(user["user"])

    def _use_current_trust(self, connection: Any, *_: object) -> None:
        if trust := self.informer.get(CONFIG_MAP):
            connection.context = self._current_context(self._certificate.with_key, trust.authority)


def _server_context(identity: bytes, authority: str = "") -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As for Kubernetes, the authority need not be a root.
    context.num_tickets = 0  # A resumed session would outlive the trust in its authority.
    if authority:
        context.load_verify_locations(cadata=authority)
    with NamedTemporaryFile() as file:
        file.write(identity)
        file.flush()
        context.load_cert_chain(file.name)
    return context
