"""Reads the end of every pod's log after a crash. What does not come within a few seconds is left out."""

import asyncio
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import datetime

import structlog

from fournos.api import Run
from fournos.backends.native.secret_values import hide
from fournos.backends.native.target import Target
from fournos.core.diagnosis.log_ends import LINES, LogEnd, summarize
from fournos.core.observation import Member
from hearth.kube.errors import KubeError
from hearth.kube.resources import PODS

log = structlog.get_logger()

SECONDS, SECONDS_PER_POD = 3, 0.01
LOGS_AT_ONCE = 16
# Of a longer line, the middle is left out.
_HALF_LINE = 2048


async def read(target: Target, members: Sequence[Member], run: Run, secrets: Collection[str] = ()) -> dict[str, LogEnd]:
    ends: dict[str, LogEnd] = {}
    reachable = (each for each in members if each.began and not each.node_down_since)
    pending, turn = iter(sorted(reachable, key=lambda each: not each.exit_code)), asyncio.Lock()

    async def work() -> None:
        for member in pending:
            try:
                lines = await _tail(target, member)
                async with turn:  # One log in each turn of the event loop, or the probes would wait for all.
                    await asyncio.sleep(0)
                    text = "\n".join(line for _, line in lines)
                    if printed := [each for each in secrets if each in text]:
                        lines = [(time, hide(line, printed)) for time, line in lines]
                    end = summarize(lines, run, member.finished_at)
                    ends[member.name] = replace(end, was_running=member.exit_code is None)
            except Exception as error:  # The verdict must come, whatever a log holds.
                is_bug = not isinstance(error, KubeError | ValueError)
                log.warning("a log cannot be read", pod=member.name, error=type(error).__name__, exc_info=is_bug)

    with suppress(TimeoutError):
        async with asyncio.timeout(SECONDS + SECONDS_PER_POD * len(members)):
            await asyncio.gather(*(work() for _ in range(LOGS_AT_ONCE)))
    return ends


async def _tail(target: Target, member: Member) -> list[tuple[datetime, str]]:
    """Raises ValueError if the kubelet answers with a complaint, which has no timestamp."""
    query = {"container": member.container, "tailLines": LINES, "timestamps": "true"}
    lines: deque[tuple[datetime, str]] = deque(maxlen=LINES)
    async with aclosing(target.client.lines(PODS.path(target.scope.namespace, member.name, "log"), query)) as pieces:
        is_continued = False
        async for piece in pieces:
            if is_continued:
                time, start = lines.pop()
                lines.append((time, f"{start[:_HALF_LINE]} {_text(piece[-_HALF_LINE:])}"))
            else:
                stamp, _, line = piece.partition(b" ")
                short = line if len(line) <= 2 * _HALF_LINE else line[:_HALF_LINE] + b" " + line[-_HALF_LINE:]
                lines.append((datetime.fromisoformat(stamp.decode()), _text(short)))
            is_continued = not piece.endswith(b"\n")
    return list(lines)


def _text(line: bytes) -> str:
    return line.decode(errors="replace").rstrip("\r\n")
