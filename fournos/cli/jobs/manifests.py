"""The jobs in a file that someone wrote."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from fournos.api import JOBS
from fournos.cli.terminal import complain
from fournos.hub.failure import Failure
from hearth.documents import MAX_BYTES, DocumentError, read_documents, read_start
from hearth.objects import Json, dig

STDIN = "-"


def read_all(files: Iterable[str]) -> tuple[list[tuple[str, Json]], bool]:
    """The documents, and whether every file could be read. One that cannot is reported, and stops no other."""
    documents, all_read = [], True
    for file in files:
        try:
            documents += read(file)
        except Failure as error:
            complain(error)
            all_read = False
    return documents, all_read


def read(file: str) -> list[tuple[str, Json]]:
    """Each document with a name for it in errors. A List stands for its items."""
    title = "stdin" if file == STDIN else file
    try:
        content = sys.stdin.buffer.read(MAX_BYTES + 1) if file == STDIN else read_start(Path(file))
        documents = [item for document in read_documents(content) for item in _items(document)]
    except OSError as error:
        raise Failure(f"{title}: {error.strerror}") from None
    except DocumentError as error:
        raise Failure(f"{title}: {error}") from None
    if not documents:
        raise Failure(f"{title}: it holds no job")
    if len(documents) == 1:
        return [(title, documents[0])]
    return [(f"{title}, document {number}", document) for number, document in enumerate(documents, 1)]


def as_job(document: Json, namespace: str, *, insist: bool) -> Json:
    """The document, ready to be created. With `insist`, it may not name another namespace."""
    for field, wanted in (("kind", JOBS.kind), ("apiVersion", JOBS.api_version)):
        if document.get(field) != wanted:
            found = f"not {document[field]!r}" if isinstance(document.get(field), str) else "and is missing"
            raise Failure(f"{field} must be {wanted}, {found}")
    if not (dig(document, "metadata", "name") or dig(document, "metadata", "generateName")):
        raise Failure("metadata needs a name or a generateName")
    try:
        json.dumps(document, allow_nan=False)
    except (TypeError, ValueError):
        raise Failure("it holds a value that JSON cannot, such as .inf or !!binary; put that in quotes") from None
    own = document["metadata"].get("namespace") or namespace
    if not isinstance(own, str):
        raise Failure("metadata.namespace must be a string; put it in quotes")
    if insist and own != namespace:
        raise Failure(f"metadata.namespace is {own}, but -n says {namespace}; drop one")
    # As with kubectl, an exported job can be submitted again.
    metadata = {key: value for key, value in document["metadata"].items() if key != "resourceVersion"}
    return document | {"metadata": metadata | {"namespace": own}}


def _items(document: Json) -> list[Json]:
    items = document.get("items")
    is_list = document.get("kind") in ("List", f"{JOBS.kind}List") and isinstance(items, list)
    return items if is_list and items and all(isinstance(item, dict) for item in items) else [document]
