"""JSON from an API server, which stores objects nested far deeper than Python can parse, compare or copy."""

import json
import re
from typing import Any

from pydantic_core import from_json

# Also the depth at which `from_json` gives up, so that ordinary objects need no scan of ours.
MAX_DEPTH = 200

# Everything up to the next bracket that is outside a string.
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.?)*+"?)*+(?:([\[{])|([\]}])|\Z)', re.DOTALL)


def decode(content: bytes) -> Any:
    """The parsed document, with null for whatever is nested deeper than MAX_DEPTH. Raises ValueError."""
    try:
        return from_json(content)
    except ValueError:
        return json.loads(_cut(content).decode())


def _cut(content: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for match in _NEXT_BRACKET.finditer(content):
        if match[1]:
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept.append(content[start : match.start(1)] + b"null")
        elif match[2]:
            depth -= 1
            if depth == MAX_DEPTH:
                start = match.end()
    return b"".join(kept) + (content[start:] if depth <= MAX_DEPTH else b"")
