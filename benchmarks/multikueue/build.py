"""Compiles `main.go` against the sandbox's Kueue module, into a cache entry of its own."""

import shutil
from pathlib import Path

from fournos.sandbox.control_plane import cache, kueue_build
from fournos.sandbox.progress import step

SOURCES = (Path(__file__).with_name("main.go"), kueue_build.SOURCE / "go.mod", kueue_build.SOURCE / "go.sum")
# MultiKueue leaves its clients for workers at client-go's 5 requests a second, and has no setting for that.
CLIENTS = "pkg/controller/admissionchecks/multikueue/multikueuecluster.go"
THROTTLED = "\tdirectClient, err := client.NewWithWatch(restConfig, options)\n"
UNTHROTTLED = f"\trestConfig.QPS = -1\n{THROTTLED}"


def kueue():
    recipe = "".join(source.read_text() for source in SOURCES) + UNTHROTTLED
    return cache.entry("multikueue", recipe, _build) / "kueue"


def _build(folder):
    # Outside the entry, so that an interrupted build carries on where it stopped.
    work = cache.root() / "multikueue.work"
    module = work / "source"
    for each in (module, work / "tmp"):
        each.mkdir(parents=True, exist_ok=True)
    for source in SOURCES:
        shutil.copy(source, module)

    def go(*arguments):
        return list(kueue_build.go(module, work, *arguments))

    with step("Compiling Kueue with MultiKueue (once; a few minutes)"):
        go("list", "-mod=mod", "-deps", ".")  # Adds the few modules that the Job integration needs.
        _unthrottle(Path(go("list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/kueue")[-1]) / CLIENTS)
        go("build", "-gcflags=all=-dwarf=false", "-ldflags=-s -w", "-o", str(folder / "kueue"), ".")
    shutil.rmtree(work)


def _unthrottle(path):
    text = path.read_text().replace(UNTHROTTLED, THROTTLED)
    assert THROTTLED in text, f"{path} makes its clients in a new way"
    path.chmod(0o644)
    path.write_text(text.replace(THROTTLED, UNTHROTTLED))
