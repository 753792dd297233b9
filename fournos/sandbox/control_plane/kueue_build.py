"""Compiles Kueue, which no package registry ships as a program, and keeps its manifests beside it."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from fournos.sandbox.control_plane import cache, conda
from fournos.sandbox.control_plane.tether import tether
from fournos.sandbox.errors import SandboxError
from fournos.sandbox.progress import step

SOURCE = Path(__file__).parent / "kueue"
_GO = ("go-nocgo 1.26.*",)
# No inlining and no debug data: a much shorter build, for a program that mostly waits on the API server.
_FAST_BUILD = ("-gcflags=all=-l -dwarf=false", "-ldflags=-s -w")


def prefix() -> Path:
    """The folder with `bin/kueue`, `crds/*.yaml` and `webhooks.yaml`, built on first use."""
    recipe = "".join((SOURCE / name).read_text() for name in ("main.go", "go.mod", "go.sum"))
    return cache.entry("kueue", recipe, _build)


def _build(folder: Path) -> None:
    # Outside the entry, so that an interrupted build carries on where it stopped.
    work = folder.with_name(f"{folder.name}.work")
    (work / "tmp").mkdir(parents=True, exist_ok=True)
    with step("Downloading Kueue's Go modules"):
        packages = list(go(SOURCE, work, "list", "-deps", "."))
    compiled = [line for line in packages if not line.startswith("go: ")]
    with step("Compiling Kueue (once; a few minutes)", total=len(compiled)) as advance:
        for _ in go(SOURCE, work, "build", "-v", *_FAST_BUILD, "-o", str(folder / "bin" / "kueue"), "."):
            advance()
    *_, module = go(SOURCE, work, "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/kueue")
    components = Path(module) / "config" / "components"
    shutil.copytree(components / "crd" / "bases", folder / "crds")
    shutil.copy(components / "webhook" / "manifests.yaml", folder / "webhooks.yaml")
    shutil.rmtree(work)


def go(module: Path, work: Path, *arguments: str) -> Iterator[str]:
    """Yield the lines that a go command prints in the folder `module`. It downloads and caches into `work`."""
    env = os.environ | {
        "CGO_ENABLED": "0",
        "GOCACHE": str(work / "build"),
        "GOFLAGS": "-buildvcs=false -modcacherw",
        "GOGC": "400",
        "GOMODCACHE": str(work / "modules"),
        "GOPATH": str(work),
        "GOROOT": "",
        "GOTMPDIR": str(work / "tmp"),
        "GOTOOLCHAIN": "local",
        "GOWORK": "off",
    }
    program, lines = conda.bin_dir(_GO) / "go", []
    with tether() as group:
        process = subprocess.Popen(
            [program, *arguments],
            cwd=module,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=group,
        )
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                lines.append(line)
                yield line.rstrip()
        if process.wait():
            raise SandboxError(f"cannot build Kueue: `go {arguments[0]}` failed:\n{''.join(lines[-10:]).rstrip()}")
