"""The programs that the sandbox runs, each installed into the user's cache on first use."""

import signal
import threading
from contextlib import ExitStack
from pathlib import Path

from fournos.sandbox.control_plane import kueue_build
from fournos.sandbox.control_plane.conda import bin_dir
from fournos.sandbox.errors import SandboxError

__all__ = ["bin_dir", "ensure", "prepare"]

_SERVER = "kubernetes-server 1.34.*"
_PACKAGES = {
    "etcd": "etcd 3.*",
    "helm": "kubernetes-helm",
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-proxy": _SERVER,
    "kube-scheduler": _SERVER,
    "kubectl": "kubernetes-client 1.34.*",
    "kubelet": _SERVER,
    "minio": "minio-server",
    "prometheus": "prometheus",
}


def ensure(name: str) -> Path:
    """The path of a program, which is installed first if this is its first use."""
    if name == "kueue":
        return kueue_build.prefix() / "bin" / name
    if name not in _PACKAGES:
        raise SandboxError(f"unknown program {name!r}; choose from {', '.join(sorted([*_PACKAGES, 'kueue']))}")
    return bin_dir([_PACKAGES[name]]) / name


def prepare() -> None:
    """Install everything that a sandbox needs to start."""
    with ExitStack() as stack:
        # An event loop's signal handlers would only run after the build, minutes later.
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        for name in "etcd", "kube-apiserver", "kueue":
            ensure(name)
