"""Reading the YAML and JSON files that people write. What is past a limit is refused before it is built."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from hearth.documents import scalars
from hearth.objects import Json

MAX_BYTES = 1024 * 1024
MAX_EXPANDED_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 128

_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"
_UNQUOTED, _MERGE = "!unquoted", "tag:yaml.org,2002:merge"


class DocumentError(ValueError):
    """Says where a file is wrong, and never quotes it: it may hold credentials."""


class _Loader(yaml.CSafeLoader):
    """Reads unquoted words as kubectl does."""

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _MERGE if value == "<<" else _UNQUOTED
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]


_Loader.add_constructor(_UNQUOTED, lambda loader, node: scalars.value_of(node.value))
_Loader.add_constructor(_MERGE, lambda loader, node: str(node.value))  # Where it is no key.
# To Kubernetes a date is a string.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: str(node.value))


def read_start(path: Path) -> bytes:
    """A whole file, or of a larger one only enough to show that it is past the limit."""
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def read_documents(content: bytes) -> list[Json]:
    """Every non-empty document of a YAML or JSON file."""
    if len(content) > MAX_BYTES:
        raise DocumentError("it is larger than the limit of 1 MiB")
    documents = [document for document in _read_json(content) or _read_yaml(content) if document is not None]
    if not all(isinstance(document, dict) for document in documents):
        raise DocumentError("it does not hold a YAML or JSON object")
    return documents


def is_deeper(value: object, levels: int) -> bool:
    """Whether its lists and mappings are nested more than `levels` deep."""
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(is_deeper(child, levels - 1) for child in children)


def _read_json(content: bytes) -> list[Any] | None:
    """Not all JSON is YAML to libyaml, such as an escaped emoji. What is wrong with a file is left for YAML to say."""
    with suppress(ValueError, RecursionError):
        document = json.loads(content, object_pairs_hook=_without_repeats, parse_float=scalars.number)
        return None if is_deeper(document, MAX_DEPTH) else [document]
    return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def _read_yaml(content: bytes) -> list[Any]:
    try:
        _check_yaml(content)
        return list(yaml.load_all(content, _Loader))
    except DocumentError:
        raise
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in (error.problem or ""):  # libyaml looks ahead, and may meet its own limit first.
            raise DocumentError(_TOO_DEEP) from None
        lines, mark = content.splitlines(), error.problem_mark
        if mark and mark.line >= len(lines):  # At the end of the file, what helps is where the open bracket began.
            mark = error.context_mark or mark
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        has_tab = mark and b"".join(lines[mark.line : mark.line + 1]).lstrip(b" ").startswith(b"\t")
        hint = "; YAML is indented with spaces, not tabs" if has_tab else ""
        raise DocumentError(f"it is not valid YAML or JSON{where}{hint}") from None
    except yaml.YAMLError:
        raise DocumentError("it is not text; save it as UTF-8") from None
    except (ValueError, LookupError, OverflowError, AttributeError):
        raise DocumentError("it holds a malformed number, tag or escape") from None


@dataclass(slots=True)
class _Collection:
    """A mapping or a list whose end has not come yet."""

    anchor: str | None
    starts_at: int
    keys: set[str] | None
    children: int = 0
    depth: int = 1


def _check_yaml(content: bytes) -> None:
    """One pass over the parser's events, which counts each alias as the size and depth of what it stands for."""
    size, parents = 0, [_Collection(None, 0, None)]
    anchors: dict[str | None, tuple[int, int]] = {}
    for event in yaml.parse(content, _Loader):
        parent, depth = parents[-1], 0
        if isinstance(event, yaml.ScalarEvent):
            _check_key(parent, event)
            size += len(event.value) + 1
            anchors[event.anchor] = len(event.value) + 1, 0
        elif isinstance(event, yaml.CollectionStartEvent):
            parents.append(
                _Collection(event.anchor, size, set() if isinstance(event, yaml.MappingStartEvent) else None)
            )
            size += 1
            # An alias inside its own anchor is endlessly deep.
            anchors[event.anchor] = 0, MAX_DEPTH
        elif isinstance(event, yaml.CollectionEndEvent):
            ended, parent = parents.pop(), parents[-1]
            anchors[ended.anchor] = size - ended.starts_at, ended.depth
            parent.depth = max(parent.depth, ended.depth + 1)
            continue
        elif isinstance(event, yaml.AliasEvent):
            more, depth = anchors.get(event.anchor, (0, 0))
            size, parent.depth = size + more, max(parent.depth, depth + 1)
        parent.children += 1
        if len(parents) - 1 + depth > MAX_DEPTH:
            raise DocumentError(_TOO_DEEP + (", counting what its aliases stand for" if depth else ""))
        if size > MAX_EXPANDED_BYTES:
            raise DocumentError("its aliases expand to more than the limit of 4 MiB")


def _check_key(parent: _Collection, event: yaml.ScalarEvent) -> None:
    if parent.keys is not None and parent.children % 2 == 0 and event.value != "<<":
        line = event.start_mark.line + 1 if event.start_mark else "?"
        if event.value in parent.keys:
            raise DocumentError(f"the key at line {line} is there twice; keep one")
        # kubectl would rename it without a word: a variable N becomes one called "false".
        key = scalars.value_of(event.value) if event.implicit[0] else event.value
        if not isinstance(key, str) and json.dumps(key) != event.value:
            raise DocumentError(f"the key at line {line} means a number or a boolean to kubectl; put it in quotes")
        parent.keys.add(event.value)
