"""A child of our own cgroup in every hierarchy, for a kubelet to treat as the root."""

import errno
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

MOUNTS = Path("/sys/fs/cgroup")


@contextmanager
def children(name):
    """Yield their `cgroup.procs` files. They are removed afterwards, when their processes have died."""
    assert (MOUNTS / "memory").is_dir(), "the contained kubelet needs a machine with cgroup v1"
    with ExitStack() as stack:
        files = []
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            parent = MOUNTS / (controllers.removeprefix("name=") or "unified") / path.lstrip("/")
            if not parent.is_dir():
                continue
            child = parent / f"fournos-e2e-{os.getpid()}-{name}"
            child.mkdir()
            stack.callback(_remove, child)
            if controllers == "cpuset":
                # A new cpuset is empty, and takes no process.
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (child / setting).write_text((parent / setting).read_text())
            files.append(child / "cgroup.procs")
        yield files


@retry(
    retry=retry_if_exception(lambda error: error.errno == errno.EBUSY),
    wait=wait_fixed(0.1),
    stop=stop_after_delay(60),
    reraise=True,
)
def _remove(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        Path(folder).rmdir()
