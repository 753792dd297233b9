"""What the end-to-end tests need of this machine: root, and a few of Debian's packages."""

import os
import shutil
import subprocess
from pathlib import Path

CNI_PLUGINS = Path("/usr/lib/cni")
# By the program that shows that it is installed.
_PACKAGES = {
    "buildah": "buildah",
    "busybox": "busybox",
    "conntrack": "conntrack",
    "containerd": "containerd",
    "debootstrap": "debootstrap",
    "ip": "iproute2",
    "iptables-legacy": "iptables",
    "pkill": "procps",
    "runc": "runc",
    "tini-static": "tini",
    str(CNI_PLUGINS / "bridge"): "containernetworking-plugins",
}


def run(*argv, **options):
    """Return what the command printed, or fail with the end of it."""
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, f"{argv[0]} exited with {done.returncode}:\n{done.stdout[-4000:]}"
    return done.stdout


def prepare():
    assert os.geteuid() == 0, "real pods need root: run `sudo make e2e`"
    if missing := [package for program, package in _PACKAGES.items() if not shutil.which(program)]:
        run("apt-get", "update")
        run("apt-get", "install", "--yes", "--no-install-recommends", *missing)
