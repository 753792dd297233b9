"""Builds images with no registry: debootstrap makes the bases, and buildah runs the project's Dockerfiles on them."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from fournos.sandbox import programs
from fournos.sandbox.control_plane import cache
from tests.e2e.host import run

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
# Whatever a build mounts, starts or leaves in these folders ends with it.
_PRIVATE = ("nice", "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec")
_SCRATCH = 'mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/lib; exec "$@"'
_PYTHON = "ca-certificates,python3,python3-venv,python-is-python3"


def base(suite):
    """A root filesystem of this Debian release, with Python."""

    def fill(folder):
        run(*_PRIVATE, '"$@"', "-", "debootstrap", "--variant=minbase", f"--include={_PYTHON}", suite, folder / "root")
        shutil.rmtree(folder / "root/var/cache/apt/archives")

    return cache.entry(f"debian-{suite}", _PYTHON, fill) / "root"


def build(name, dockerfile, context, suite, archive, conda=()):
    """Write the Dockerfile's image to an archive that containerd imports as `name`. `conda` adds to its base."""
    root, path = base(suite), "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    with TemporaryDirectory(dir=archive.parent) as storage:

        def buildah(*args):
            places = (f"--root={storage}/root", f"--runroot={storage}/run", "--storage-driver=overlay")
            return run(*_PRIVATE, _SCRATCH, "-", "buildah", *places, *args)

        buildah("from", "--name=base", "scratch")
        buildah("add", "base", root, "/")
        if conda:
            prefix = programs.bin_dir(conda).parent  # Its packages work at this path only.
            buildah("add", "base", prefix, prefix)
            path = f"{prefix}/bin:{path}"
        buildah("config", f"--env=PATH={path}", "base")
        buildah("commit", "--rm", "base", "base")
        buildah(
            "build",
            "--pull-never",
            "--isolation=chroot",
            "--network=host",
            # buildah's defaults are above what root may set on some machines.
            "--ulimit=nofile=4096:4096",
            "--ulimit=nproc=4096:4096",
            # pip has to trust whatever this machine trusts.
            "--volume=/etc/ssl/certs:/etc/ssl/certs:ro",
            "--build-arg=BASE_IMAGE=base",
            f"--file={dockerfile}",
            f"--tag=docker-archive:{archive}:{name}",
            context,
        )
    return archive


def example(name, suite, tag="latest", conda=()):
    """The archive of examples/images/<name>.Dockerfile."""
    folder = EXAMPLES / "images"
    sources = sorted(folder.glob("allreduce.*"))
    return cached(f"fournos-example-{name}:{tag}", folder / f"{name}.Dockerfile", suite, *sources, conda=conda)


def cached(name, dockerfile, suite, *sources, conda=()):
    """An archive that is built again only when one of these changes."""

    def fill(folder):
        build(name, dockerfile, dockerfile.parent, suite, folder / "image.tar", conda)

    recipe = suite + name + "".join(conda) + "".join(path.read_text() for path in (dockerfile, *sources))
    return cache.entry(f"image-{dockerfile.stem}", recipe, fill) / "image.tar"
