"""`fournos jobs` and `fournos clusters`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from rich.text import Text

from fournos.api import JOBS, Job
from fournos.cli import terminal
from fournos.cli.flags import Format
from fournos.cli.hub import Hub
from fournos.cli.rows import cluster_row, job_row
from fournos.cli.terminal import Row
from fournos.cli.watch import Watch
from hearth.api import CLUSTERS, Cluster
from hearth.kube.errors import Forbidden
from hearth.kube.informer import NameInformer
from hearth.objects import Json, Resource, listing


class Printer:
    """Prints objects in the chosen form. In a table, an object that looks as it did is not printed again."""

    def __init__(self, output: Format | None, row: Callable[[Json], Row]) -> None:
        self._output, self._row = output, row
        self._columns = terminal.Columns(clip=output is None)
        self._shown: dict[str, list[str]] = {}

    def print(self, objects: Iterable[Json], *, deleted: bool = False) -> None:
        if self._output in (Format.NAME, Format.JSON, Format.YAML):
            for obj in objects:
                print_object(obj, self._output)
            return
        rows = [{**self._row(obj), **({"MESSAGE": Text("Deleted", "dim")} if deleted else {})} for obj in objects]
        self._columns.print(list(filter(self._is_news, rows)))

    def _is_news(self, row: Row) -> bool:
        name, looks = row["NAME"].plain, [text.plain for column, text in row.items() if column != "AGE"]
        before, self._shown[name] = self._shown.get(name), looks
        return looks != before


def print_object(obj: Json, output: Format) -> None:
    if output in (Format.JSON, Format.YAML):
        terminal.dump(_tidy(obj), output)
    else:
        terminal.say(obj["metadata"]["name"])


async def jobs(
    hub: Hub, names: Sequence[str], wanted: Callable[[Job], bool], output: Format | None, watch: bool
) -> None:
    printer = Printer(output, lambda obj: job_row(Job.of(obj), datetime.now(UTC)))
    found = await _fetch(hub, JOBS, names, output)
    chosen = sorted((obj for obj in found if wanted(Job.of(obj))), key=lambda obj: obj["metadata"]["creationTimestamp"])
    if found and not chosen:
        terminal.say(f"None of the {len(found)} jobs in namespace {hub.namespaces.jobs} matches.", stderr=True)
    _print_first(printer, chosen, names, output, watch)
    if watch:
        await _follow(hub, JOBS, names, printer, found, lambda obj: wanted(Job.of(obj)))


async def clusters(hub: Hub, names: Sequence[str], output: Format | None, watch: bool) -> None:
    found = await _fetch(hub, CLUSTERS, names, output)
    known = await _visible_jobs(hub) if output in (None, Format.WIDE) and (found or watch) else None

    def row(obj: Json) -> Row:
        return cluster_row(Cluster.of(obj), None if known is None else known.values(), datetime.now(UTC))

    printer = Printer(output, row)
    _print_first(printer, found, names, output, watch)
    if watch and known is None:
        await _follow(hub, CLUSTERS, names, printer, found)
    elif watch:
        known = informer = NameInformer(hub.client, JOBS, Job.of, hub.namespaces.jobs)
        async with Watch(informer):
            await _follow(hub, CLUSTERS, names, printer, found, depends_on=informer)


async def _fetch(hub: Hub, resource: Resource, names: Sequence[str], output: Format | None) -> list[Json]:
    if names:
        return [await hub.get(resource, name) for name in names]
    found = list((await hub.read(resource, dict)).values())
    if not found and output in (None, Format.WIDE):
        elsewhere: set[str] = set()
        with suppress(Forbidden):
            page = await hub.client.request("GET", resource.path(), query={"limit": 50})
            elsewhere = {obj["metadata"]["namespace"] for obj in page["items"]}
        hint = f" There are some in: {listing(elsewhere)}." if elsewhere else ""
        terminal.say(f"No {resource.kind}s {hub.looked_in(resource)}.{hint}", stderr=True)
    return found


async def _visible_jobs(hub: Hub) -> Mapping[str, Job] | None:
    try:
        found = await hub.read(JOBS, Job.of)
        problem = "" if found else await hub.queue_warning(hub.namespaces.jobs)
    except Forbidden:
        problem = f"you may not list jobs in namespace {hub.namespaces.jobs}"
    if not problem:
        return found
    terminal.complain(f"GPU use is unknown: {problem}; see FOURNOS_WORKLOAD_NAMESPACE", "warning")
    return None


def _print_first(printer: Printer, found: list[Json], names: Sequence[str], output: Format | None, watch: bool) -> None:
    if output in (Format.JSON, Format.YAML) and len(names) != 1 and not watch:
        terminal.dump({"apiVersion": "v1", "kind": "List", "items": list(map(_tidy, found))}, output)
    else:
        printer.print(found)


async def _follow(
    hub: Hub,
    resource: Resource,
    names: Sequence[str],
    printer: Printer,
    printed: list[Json],
    wanted: Callable[[Json], bool] = bool,
    depends_on: NameInformer[Any] | None = None,
) -> None:
    informer: NameInformer[Json] = NameInformer(hub.client, resource, dict, hub.namespace_of(resource))
    versions = {obj["metadata"]["resourceVersion"] for obj in printed}

    def chosen(obj: Json) -> bool:
        return (not names or obj["metadata"]["name"] in names) and wanted(obj)

    def changed(_name: str, old: Json | None, new: Json | None) -> None:
        if new is None:
            printer.print([old] if old and chosen(old) else [], deleted=True)
        # The change that takes an object out of the selection is the last that is shown of it.
        elif new["metadata"]["resourceVersion"] not in versions and (chosen(new) or (old and chosen(old))):
            printer.print([new])

    informer.on_change(changed)
    if depends_on is not None:
        depends_on.on_change(lambda *_: printer.print(filter(chosen, informer.values())))
    async with Watch(informer) as watch:
        await watch.until(lambda: False)


def _tidy(obj: Json) -> Json:
    return obj | {"metadata": {key: value for key, value in obj["metadata"].items() if key != "managedFields"}}
