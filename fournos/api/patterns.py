"""Users' patterns for lines of output. RE2 matches in linear time, whatever the pattern."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import re2  # type: ignore[import-untyped]

_ENDS_OF_A_LINE = {r"\A": "^", r"\z": "$"}


def why_invalid(pattern: str) -> str | None:
    try:
        _compile(pattern)
    except UnicodeError:
        return "it is not valid Unicode"
    except re2.error as error:
        return str(error.args[0].decode(errors="replace")).replace("(?m)", "", 1)[:100]
    return None


def last_match(pattern: str, lines: Sequence[bytes]) -> int | None:
    """The index of the last line that matches. A carriage return ends a line too, as in a progress bar."""
    # One search for all lines, which is far quicker than one for each.
    match = _compile(pattern).search(b"\n".join(reversed(lines)).replace(b"\r", b"\n")) if lines else None
    if match is None:
        return None
    return len(lines) - 1 - bisect_right(list(accumulate(len(line) + 1 for line in reversed(lines))), match.start())


def _compile(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors, options.never_nl, options.never_capture, options.max_mem = False, True, True, 2**20
    by_line = re.sub(r"\\.", lambda escape: _ENDS_OF_A_LINE.get(escape[0], escape[0]), pattern)
    return re2.compile(f"(?m){by_line}".encode(), options)
