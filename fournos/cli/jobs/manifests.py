"""The jobs in a file that someone wrote."""

import sys
from collections.abc import Iterable
from pathlib import Path

from fournos.cli.terminal import complain
from fournos.sdk.failure import CommandError
from hearth.documents import MAX_BYTES, DocumentError, read_documents, read_start
from hearth.objects import Json

STDIN = "-"


def read_all(files: Iterable[str]) -> tuple[list[tuple[str, Json]], bool]:
    """The documents, and whether every file could be read. One that cannot is reported, and stops no other."""
    documents, all_read = [], True
    for file in files:
        try:
            documents += read(file)
        except CommandError as error:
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
        raise CommandError(f"{title}: {error.strerror}") from None
    except DocumentError as error:
        raise CommandError(f"{title}: {error}") from None
    if not documents:
        raise CommandError(f"{title}: it holds no job")
    if len(documents) == 1:
        return [(title, documents[0])]
    return [(f"{title}, document {number}", document) for number, document in enumerate(documents, 1)]


def _items(document: Json) -> list[Json]:
    items = document.get("items")
    is_list = str(document.get("kind")).endswith("List") and isinstance(items, list)
    return items if is_list and items and all(isinstance(item, dict) for item in items) else [document]
