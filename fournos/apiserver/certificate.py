"""The certificate by which the hub's API server knows a replica.

Each replica makes its own, and adds it to the APIService's `caBundle`. So no key is stored, and the chart renders the
same under Helm and under Argo CD.
"""

import asyncio
import base64
import re
from datetime import UTC, datetime, timedelta

import structlog
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fournos.logs.pacing import within
from hearth.kube.client import Client
from hearth.kube.errors import Conflict, KubeError
from hearth.kube.informer import NameInformer
from hearth.kube.resources import API_SERVICES

log = structlog.get_logger()

# The oldest are dropped. A replica that still runs then adds its own again.
MOST_CERTIFICATES = 32
RETRY_SECONDS = 5
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n", re.DOTALL)


class ServingCertificate:
    def __init__(self, hub: Client, api_service: str) -> None:
        self._name = api_service
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._host = "localhost"  # Until the APIService names its Service.
        self._certificate = _self_signed(self._key, self._host)
        self._changed = asyncio.Event()
        self.informer = NameInformer(hub, API_SERVICES, dict, fields=f"metadata.name={api_service}")
        self.informer.on_change(lambda *_: self._changed.set())

    @property
    def with_key(self) -> bytes:
        pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        return self._key.private_bytes(pem, pkcs8, serialization.NoEncryption()) + self._certificate

    async def keep_published(self) -> None:
        while True:
            await within(RETRY_SECONDS, self._changed)
            self._changed.clear()
            await self.publish()

    async def publish(self) -> None:
        api_service = self.informer.get(self._name)
        if not api_service or not (service := api_service["spec"].get("service")):
            return
        if (host := f"{service['name']}.{service['namespace']}.svc") != self._host:
            self._host, self._certificate = host, _self_signed(self._key, host)
        trusted = _PEM.findall(base64.b64decode(api_service["spec"].get("caBundle", "")))
        if self._certificate in trusted:
            return
        bundle = b"".join([*trusted, self._certificate][-MOST_CERTIFICATES:])
        spec = {"caBundle": base64.b64encode(bundle).decode(), "insecureSkipTLSVerify": None}
        try:
            await self.informer.patch(self._name, {"spec": spec}, version=api_service["metadata"]["resourceVersion"])
        except Conflict:
            pass  # The watch brings the newer one.
        except KubeError as error:
            log.warning("cannot publish the logs API's certificate", error=str(error))


def _self_signed(key: ec.EllipticCurvePrivateKey, host: str) -> bytes:
    name, now = x509.Name.from_rfc4514_string("CN=fournos"), datetime.now(UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - timedelta(days=1), now + timedelta(days=3650)
    ).add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
