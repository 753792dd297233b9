"""Starts the contained cluster, and runs commands in it."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from fournos.sandbox import programs
from tests.e2e import cgroups, node
from tests.e2e.host import run
from tests.e2e.images import ROOT

_JOIN = 'until [ "$1" = -- ]; do echo $$ > "$1"; shift; done; shift; exec "$@"'
_UNSHARE = "unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc"


def eventually(look, holds=bool, timeout=180):
    """Call `look` until what it returns `holds`, and return that."""

    def fail(state):
        raise AssertionError(f"still: {json.dumps(state.outcome.result(), default=str)[:4000]}")

    retry = retry_if_result(lambda seen: not holds(seen))
    return Retrying(retry=retry, wait=wait_fixed(0.5), stop=stop_after_delay(timeout), retry_error_callback=fail)(look)


class Cluster:
    def __init__(self, directory, pid, orders):
        self.directory, self.pid, self._orders = directory, pid, orders
        self.kubeconfig = directory / "hub.kubeconfig"

    def run(self, *argv, stdin=""):
        return run(*self._enter, *argv, input=stdin, env=self._env)

    def spawn(self, *argv, env, **options):
        return subprocess.Popen([*self._enter, *argv], env=self._env | env, **options)

    def order(self, method):
        """Call a method of `OneNodeCluster`, and wait for it."""
        (self.directory / node.READY).unlink()
        self._orders.write(f"{method}\n".encode())
        self._orders.flush()
        eventually((self.directory / node.READY).exists)

    def kubectl(self, *args, stdin=""):
        return self.run("kubectl", *args, stdin=stdin)

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "--output=json"))

    def create(self, kind, metadata, **fields):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata} | fields
        self.kubectl("create", "--filename=-", stdin=json.dumps(manifest))

    def upgrade_chart(self, values):
        """Returns once the old replicas have gone."""
        upgrade = ("upgrade", "fournos", "charts/fournos", "--reset-then-reuse-values", "--values=-", "--wait")
        self.run("helm", *upgrade, stdin=json.dumps(values))
        daemons = ("pods", "--selector=app.kubernetes.io/name=fournos")
        eventually(lambda: self.get(*daemons), lambda pods: "deletionTimestamp" not in json.dumps(pods))

    def kubeconfig_of(self, account):
        """The path of a file that has this ServiceAccount's rights."""
        config = json.loads(self.kubectl("config", "view", "--minify", "--raw", "--output=json"))
        config["users"][0]["user"] = {"token": self.kubectl("create", "token", account).strip()}
        (path := self.directory / f"{account}.kubeconfig").write_text(json.dumps(config))
        return str(path)

    def load(self, archive):
        self.run("ctr", "--namespace=k8s.io", "images", "import", archive)

    @property
    def _enter(self):
        return "nsenter", f"--target={self.pid}", "--mount", "--net", "--pid", f"--wdns={ROOT}"

    @property
    def _env(self):
        tools = (str(programs.ensure(program).parent) for program in ("kubectl", "helm"))
        return os.environ | {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.directory / "kubectl"),
            "PATH": os.pathsep.join([*tools, os.environ["PATH"]]),
        }


@contextmanager
def contained(directory):
    """The cluster's logs stay in `directory`."""
    programs.prepare()
    programs.bin_dir(["coredns"])  # Nothing can be downloaded from inside.
    inside = [Path(__file__).with_name("contain.sh"), directory, node.ADDRESS, sys.executable, "-m", node.__name__]
    log = directory / "node.log"
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, directory / "var/lib", ignore_errors=True)  # gigabytes of unpacked images
        groups, output = stack.enter_context(cgroups.children(directory.name)), stack.enter_context(log.open("w"))
        argv = ["sh", "-ec", _JOIN, "-", *groups, "--", *_UNSHARE.split(), "sh", *inside, directory]
        with subprocess.Popen(argv, cwd=ROOT, stdin=subprocess.PIPE, stdout=output, stderr=output) as unshare:
            try:
                eventually(lambda: (directory / node.READY).exists() or unshare.poll() is not None)
                assert unshare.poll() is None, log.read_text()
                [init] = psutil.Process(unshare.pid).children()
                yield Cluster(directory, init.pid, unshare.stdin)
            finally:
                # That kills its PID 1, and with it every process and mount of the cluster.
                unshare.kill()
