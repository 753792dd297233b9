"""Listing the objects of one kind, once or as they change. One that cannot be read is reported with the others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from fournos.cli import terminal
from fournos.cli.flags import Format
from fournos.sdk.connection import Hub, cannot_read, parse_or_explain
from fournos.sdk.failure import CommandError
from fournos.views.cells import Cell, Row, Tone, cell
from hearth.documents import MAX_DEPTH, is_deeper
from hearth.kube.errors import Forbidden
from hearth.kube.informer import BaseInformer, NameInformer
from hearth.objects import Json, Resource, Unreadable, listing

T = TypeVar("T")


class Listing(Generic[T]):
    def __init__(
        self,
        hub: Hub,
        resource: Resource,
        parse: Callable[[Json], T],
        row: Callable[[T | Unreadable, datetime], Row],
        names: Sequence[str],
        output: Format | None,
        wanted: Callable[[T], bool] | None = None,
        teams: Mapping[str, str] | None = None,
    ) -> None:
        """With `teams`, their names by namespace, it lists each that the user may see."""
        self._teams, self._namespaces = teams, list(teams or [hub.namespace_of(resource)])
        self._hub, self._resource, self._parse, self._row = hub, resource, parse, row
        self._names, self._output, self._wanted = names, output, wanted
        self._columns = terminal.Columns(clip=output is None)
        self._shown: dict[tuple[Cell | None, str], list[str]] = {}
        self._reported: set[str] = set()

    async def fetch(self) -> list[Json]:
        hub, resource = self._hub, self._resource
        if self._teams:
            return await self._fetch_of_teams()
        if self._names:
            return [await hub.get(resource, name) for name in self._names]
        found = await hub.client.list(resource, hub.namespace_of(resource))
        if not found and self._output in (None, Format.WIDE):
            elsewhere: set[str] = set()
            with suppress(Forbidden):
                page = await hub.client.request("GET", resource.path(), query={"limit": 50})
                elsewhere = {obj["metadata"]["namespace"] for obj in page["items"]}
            hint = f" There are some in: {listing(elsewhere)}." if elsewhere else ""
            terminal.say(f"No {resource.kind}s {hub.looked_in(resource)}.{hint}", stderr=True)
        return found

    async def _fetch_of_teams(self) -> list[Json]:
        kinds, visible = f"{self._resource.kind}s", {}
        for namespace in self._namespaces:
            with suppress(Forbidden):
                visible[namespace] = await self._hub.client.list(self._resource, namespace)
        if not visible:
            raise CommandError(f"you may not list {kinds} in any team's namespace: {listing(self._namespaces)}")
        self._namespaces = list(visible)
        if not any(visible.values()) and self._output in (None, Format.WIDE):
            terminal.say(f"No {kinds} in {self._where()}.", stderr=True)
        return [obj for found in visible.values() for obj in found]

    def _where(self) -> str:
        return f"namespace{'s' * (len(self._namespaces) > 1)} {listing(self._namespaces)}"

    async def show(self, found: list[Json], *, watch: bool, depends_on: Sequence[BaseInformer[Any, Any]] = ()) -> None:
        """With `watch`, it goes on for ever, and looks at the rows again whenever one of `depends_on` changes."""
        chosen = list(filter(self._is_chosen, found))
        if found and not chosen:
            terminal.say(f"None of the {len(found)} {self._resource.kind}s in {self._where()} matches.", stderr=True)
        if self._output in (Format.JSON, Format.YAML) and (self._teams or len(self._names) != 1) and not watch:
            terminal.dump({"apiVersion": "v1", "kind": "List", "items": list(map(_printable, chosen))}, self._output)
        else:
            self._print(chosen)
        if watch:
            await self._follow({obj["metadata"]["resourceVersion"] for obj in found}, depends_on)

    async def _follow(self, printed_versions: set[str], depends_on: Sequence[BaseInformer[Any, Any]]) -> None:
        informers = [NameInformer[Json](self._hub.client, self._resource, dict, each) for each in self._namespaces]

        def changed(_name: str, old: Json | None, new: Json | None) -> None:
            # The change that takes an object out of the selection is the last that is shown of it.
            is_shown = any(self._is_chosen(obj) for obj in (new, old) if obj)
            if is_shown and old and not new:
                self._print([old], deleted=True)
            elif is_shown and new and new["metadata"]["resourceVersion"] not in printed_versions:
                self._print([new])

        def look_again(*_: object) -> None:
            self._print(obj for informer in informers for obj in informer.values() if self._is_chosen(obj))

        for informer in informers:
            informer.on_change(changed)
        for other in depends_on:
            other.on_change(look_again)
        if self._output in (None, Format.WIDE):
            self._hub.heartbeat.on_change(look_again)
        async with self._hub.watch(*informers) as watch:
            await watch.until(lambda: False)

    def _is_chosen(self, obj: Json) -> bool:
        if self._names and obj["metadata"]["name"] not in self._names:
            return False
        if not isinstance(parsed := parse_or_explain(obj, self._parse), Unreadable):
            return self._wanted is None or self._wanted(parsed)
        if (problem := cannot_read(self._resource, parsed)) not in self._reported:
            self._reported.add(problem)
            terminal.warn(problem)
        # It matches no filter: the names may be on their way to `fournos stop`.
        return self._wanted is None

    def _print(self, objects: Iterable[Json], *, deleted: bool = False) -> None:
        if self._output in (Format.NAME, Format.JSON, Format.YAML):
            for obj in objects:
                if self._teams and self._output is Format.NAME:
                    # Given to `fournos stop`, a bare name could hit another team's namesake.
                    terminal.say(f"{obj['metadata']['namespace']}/{obj['metadata']['name']}")
                else:
                    print_object(obj, self._output)
            return
        now, gone = datetime.now(UTC), {"MESSAGE": Cell("Deleted", Tone.FAINT)} if deleted else {}
        rows = [{**self._team_of(obj), **self._row(parse_or_explain(obj, self._parse), now), **gone} for obj in objects]
        self._columns.print(list(filter(self._has_changed, rows)))

    def _team_of(self, obj: Json) -> Row:
        return {"TEAM": cell(self._teams[obj["metadata"]["namespace"]])} if self._teams else {}

    def _has_changed(self, row: Row) -> bool:
        name = row.get("TEAM"), row["NAME"].text
        looks = [each.text for column, each in row.items() if column != "AGE"]
        before, self._shown[name] = self._shown.get(name), looks
        return looks != before


def print_object(obj: Json, output: Format) -> None:
    if output in (Format.JSON, Format.YAML):
        terminal.dump(_printable(obj), output)
    else:
        terminal.say(obj["metadata"]["name"])


def _printable(obj: Json) -> Json:
    if is_deeper(obj, MAX_DEPTH):
        terminal.warn(f"{obj['metadata']['name']} is nested over {MAX_DEPTH} levels deep, and may not be shown whole")
    return obj | {"metadata": {key: value for key, value in obj["metadata"].items() if key != "managedFields"}}
