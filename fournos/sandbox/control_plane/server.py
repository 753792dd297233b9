"""One real API server: its credentials, its command line and the ways to reach it."""

import base64
import secrets
import ssl
from pathlib import Path

import trustme
import yaml

from fournos.sandbox.ports import LOOPBACK, free_port
from hearth.kube.client import Client
from hearth.kube.errors import KubeError
from hearth.kube.kubeconfig import from_file
from hearth.objects import Json

PROXY_NAME = "front-proxy-client"


class Server:
    """`url`, `client` and `kubeconfig` reach it directly, as its administrator, whatever happens to its links."""

    def __init__(self, name: str, directory: Path, ca: trustme.CA, namespace: str | None = None) -> None:
        self.name = name
        self.port, self.kubelet_port = free_port(), free_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.ca: str = ca.cert_pem.bytes().decode()
        self.token = secrets.token_urlsafe()
        self._namespace = namespace
        self._folder = directory / "servers" / name
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_serving_certificate(ca, self._folder)
        (self._folder / "ca.crt").write_text(self.ca)
        # For what the server shows to kubelets and aggregated APIs. No user's certificate may pass for that.
        self.proxy_ca = trustme.CA()
        self.proxy_ca.cert_pem.write_to_path(self._folder / "proxy-ca.crt")
        proxy = self.proxy_ca.issue_cert(PROXY_NAME, common_name=PROXY_NAME)
        proxy.private_key_and_cert_chain_pem.write_to_path(self._folder / "proxy.pem")
        (self._folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.kubeconfig = directory / f"{name}.kubeconfig"
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(yaml.safe_dump(self.kubeconfig_for()))
        self.client = Client(from_file(self.kubeconfig), timeout=30)

    def kubeconfig_for(self, token: str | None = None, url: str | None = None) -> Json:
        """A self-contained kubeconfig; by default the administrator's, with no link in between."""
        cluster = {"server": url or self.url, "certificate-authority-data": base64.b64encode(self.ca.encode()).decode()}
        context = {"cluster": self.name, "user": self.name} | (
            {"namespace": self._namespace} if self._namespace else {}
        )
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self.name,
            "clusters": [{"name": self.name, "cluster": cluster}],
            "users": [{"name": self.name, "user": {"token": self.token if token is None else token}}],
            "contexts": [{"name": self.name, "context": context}],
        }

    def flags(self, etcd_url: str) -> list[str]:
        return [
            f"--etcd-servers={etcd_url}",
            f"--etcd-prefix=/{self.name}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self._folder}/tls.crt",
            f"--tls-private-key-file={self._folder}/tls.key",
            f"--client-ca-file={self._folder}/ca.crt",
            f"--token-auth-file={self._folder}/tokens.csv",
            "--authorization-mode=RBAC",
            f"--requestheader-client-ca-file={self._folder}/proxy-ca.crt",
            f"--requestheader-allowed-names={PROXY_NAME}",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            f"--proxy-client-cert-file={self._folder}/proxy.pem",
            f"--proxy-client-key-file={self._folder}/proxy.pem",
            f"--kubelet-client-certificate={self._folder}/proxy.pem",
            f"--kubelet-client-key={self._folder}/proxy.pem",
            f"--kubelet-port={self.kubelet_port}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._folder}/tls.key",
            f"--service-account-signing-key-file={self._folder}/tls.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            # With it, a watch without a resourceVersion fails, because conda-forge's etcd is too old for that feature.
            "--feature-gates=WatchList=false",
            # A loopback address may not be a Service's endpoint.
            "--endpoint-reconciler-type=none",
            # Both wait for controllers that simulated nodes do without.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        ]

    def kubelet_context(self) -> ssl.SSLContext:
        """For its simulated kubelets, which answer only this server."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._folder / "tls.crt", self._folder / "tls.key")
        context.verify_mode = ssl.CERT_REQUIRED
        self.proxy_ca.configure_trust(context)
        return context

    async def ready(self) -> bool:
        try:
            async for _ in self.client.lines("/readyz", {}):
                pass
        except KubeError:
            return False
        return True


def write_serving_certificate(ca: trustme.CA, folder: Path) -> None:
    certificate = ca.issue_cert(LOOPBACK, "localhost")
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
