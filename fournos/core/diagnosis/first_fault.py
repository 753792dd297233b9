"""Finds what failed first in a gang: `scan` sums up the end of each log, and `first_fault` judges the summaries."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum

import re2  # type: ignore[import-untyped]

from fournos.core.diagnosis.signatures import RANK, Meaning, Signature, signature_of
from hearth.redaction import clean_output, redact_text

MAX_LINE = 300
_READ_OF_EACH_END = 2048
# A crashing program ends within this time. One that lasts longer has outlived the error, or is stuck.
_CRASH = timedelta(minutes=2)
# A stuck rank shows when its peers time out, which by default takes up to half an hour.
_STUCK = timedelta(minutes=45)
# Lines closer together than this may have left the program's buffers in either order.
_FLUSH = timedelta(seconds=1)
# Vague evidence must lead by this much: clocks differ, and the exact error often follows the vague one.
_LEAD = timedelta(seconds=5)
_RANK = re.compile(RANK)


class Verdict(StrEnum):
    HARDWARE = "hardware"
    DEVICE = "device"
    HUNG = "hung"
    PROGRAM = "program"


_VERDICTS = {
    Meaning.HARDWARE: Verdict.HARDWARE,
    Meaning.DEVICE: Verdict.DEVICE,
    Meaning.NETWORK: Verdict.DEVICE,
    Meaning.TIMEOUT: Verdict.HUNG,
}
_OF_PROGRAM = (Meaning.PROGRAM, Meaning.CERTAINLY_PROGRAM)
_OF_GPU = (Meaning.HARDWARE, Meaning.DEVICE)


@dataclass(frozen=True)
class Evidence:
    meaning: Meaning
    time: datetime
    line: str = ""


@dataclass(frozen=True)
class LogSummary:
    errors: tuple[Evidence, ...] = ()  # The first line of each meaning that the program has not outlived.
    progressed_at: datetime | None = None  # The program lived through whatever came before this.


@dataclass(frozen=True)
class PodEnd:
    name: str
    node: str | None
    log: LogSummary | None  # None if it could not be read.
    exit_code: int | None = None  # This and `ended_at` only if it ended by itself.
    ended_at: datetime | None = None
    oom_killed: bool = False


@dataclass(frozen=True)
class FirstFault:
    verdict: Verdict
    pod: str
    node: str | None  # Only if the evidence points to one.
    line: str  # Redacted. Empty if the pod died without a word.
    time: datetime | None
    certainly_program: bool = False  # Out of memory or a failed assertion, which outranks a node's verdict.


def scan(lines: Iterable[tuple[datetime, str]]) -> LogSummary:
    """Sums up the last lines of one log, oldest first, each with the kubelet's timestamp."""
    found: dict[Meaning, tuple[datetime, str, Signature]] = {}
    last_error = last_step = progressed_at = None
    chained = False
    for time, text in lines:
        line = _visible(text)
        signature = signature_of(line)
        meaning = signature.meaning if signature else None
        if signature is None or meaning is Meaning.PROGRESS:
            if found and last_error and time - last_error > _CRASH:
                found, progressed_at = {}, last_error + _CRASH
            # It takes two steps to show life, because a dying program still draws its progress bar once.
            if meaning and (last_step is None or time - last_step >= _FLUSH):
                progressed_at, last_step = last_step or progressed_at, time
                found = {key: seen for key, seen in found.items() if not _outlived(seen[0], progressed_at)}
        elif meaning is Meaning.CHAINED:
            chained = bool(found)
        elif meaning is not Meaning.NOTHING:
            follows, chained, last_error = chained and bool(found), False, time
            if meaning in _OF_PROGRAM and follows:
                continue
            if meaning in _OF_PROGRAM + _OF_GPU:
                found = {key: seen for key, seen in found.items() if not _survived(*seen, time, line, signature)}
            found.setdefault(signature.meaning, (time, line, signature))
    errors = (Evidence(meaning, time, _quote(line, signature)) for meaning, (time, line, signature) in found.items())
    return LogSummary(tuple(errors), progressed_at)


def _visible(text: str) -> str:
    """What a terminal would be left showing, less the middle of a huge line."""
    line = text.rstrip().rpartition("\r")[2]
    if len(line) > 2 * _READ_OF_EACH_END:
        line = f"{line[:_READ_OF_EACH_END]}\n{line[-_READ_OF_EACH_END:]}"
    return clean_output(line) if "\x1b" in line else line


def _outlived(time: datetime, progressed_at: datetime | None) -> bool:
    return progressed_at is not None and progressed_at - time >= _FLUSH


def _survived(then: datetime, old: str, was: Signature, now: datetime, new: str, signature: Signature) -> bool:
    """Whether a new error shows that the program got past an old one."""
    if now - then > _CRASH:
        return True
    if was.meaning not in _OF_GPU or signature.meaning not in _OF_PROGRAM or "what():" in new:
        return False
    rank = _RANK.match(old)
    return rank is None or new.startswith(rank[0])


def _quote(line: str, signature: Signature) -> str:
    line = redact_text(line.encode(errors="replace").decode())
    match = re2.search(signature.pattern, line)
    # A progress bar or a long prefix must not push the error out of view.
    start = match.start() if match and match.end() > MAX_LINE // 2 else 0
    line = line[start:].strip().partition("\n")[0]
    return line if len(line) <= MAX_LINE else line[: MAX_LINE - 1] + "…"


_Clue = tuple[PodEnd, Evidence]


def first_fault(pods: Sequence[PodEnd], *, shows_node: bool = True) -> FirstFault | None:
    """The first fault of a gang, or None if no pod has failed. Under mpirun the output does not show the node."""
    failed = [pod for pod in pods if pod.exit_code or pod.oom_killed]
    if not failed:
        return None
    failed.sort(key=lambda pod: (not pod.oom_killed, pod.ended_at is None, pod.ended_at, pod.name))
    first = failed[0]
    if first.oom_killed:
        fault = FirstFault(Verdict.PROGRAM, first.name, first.node, "", first.ended_at, certainly_program=True)
    else:
        fault = _judge(pods, first)
    return fault if shows_node else replace(fault, node=None)


def _judge(pods: Sequence[PodEnd], first_to_end: PodEnd) -> FirstFault:
    clues = _clues(pods)
    crash = first_to_end.ended_at or max((seen.time for _, seen in clues), default=None)

    def within(span: timedelta, *meanings: Meaning) -> list[_Clue]:
        return [(pod, seen) for pod, seen in clues if seen.meaning in meanings and crash and crash - seen.time <= span]

    stalls = within(_STUCK, Meaning.TIMEOUT, Meaning.NETWORK)
    own = [(pod, seen) for pod, seen in within(_CRASH, *_OF_PROGRAM, *_OF_GPU) if pod.exit_code != 0]
    # A death that comes after the gang has stalled is a result of that.
    own += [death for death in _deaths(pods, clues, own) if all(death[1].time <= seen.time for _, seen in stalls)]
    if stalls and not own:
        own = within(_STUCK, *_OF_PROGRAM, *_OF_GPU)
    if own:
        pod, seen = min(own, key=_order)
        if pod.exit_code == 0:
            return _fault(pod, seen, None, Verdict.PROGRAM)
        # When GPUs of several nodes report the same at once, the output does not say which one began it.
        nodes = {peer.node for peer, its in own if its.meaning is seen.meaning and its.time - seen.time <= _LEAD}
        return _fault(pod, seen, None if seen.meaning in _OF_GPU and len(nodes) > 1 else pod.node)
    # The pod that reports a stall or an echo is seldom its cause, so no node is named.
    stalled_first = crash and any(seen.time - crash <= _LEAD for _, seen in stalls)
    if stalled_first and all(pod.log for pod in pods):
        return _fault(*min(stalls, key=_order), None)
    if echoes := stalls or within(_STUCK, Meaning.ECHO):
        return _fault(*min(echoes, key=_order), None, Verdict.PROGRAM)
    return FirstFault(Verdict.PROGRAM, first_to_end.name, first_to_end.node, "", first_to_end.ended_at)


def _clues(pods: Sequence[PodEnd]) -> list[_Clue]:
    """Most ranks are quiet, so any pod's progress shows that a rank lived on, unless it died just then."""
    progressed_at = max((pod.log.progressed_at for pod in pods if pod.log and pod.log.progressed_at), default=None)
    return [
        (pod, seen)
        for pod in pods
        for seen in (pod.log.errors if pod.log else ())
        if not _outlived(seen.time, progressed_at)
        or (pod.exit_code and pod.ended_at and pod.ended_at - seen.time <= _CRASH)
    ]


def _deaths(pods: Sequence[PodEnd], clues: list[_Clue], own: list[_Clue]) -> list[_Clue]:
    """The ranks that died without an error or an echo to explain it."""
    explained = {pod.name for pod, _ in own}
    deaths = [(pod, seen) for pod, seen in clues if seen.meaning is Meaning.KILLED and pod.exit_code]
    told = {pod.name for pod, seen in clues if seen.meaning not in _OF_PROGRAM + _OF_GPU}
    deaths += [
        (pod, Evidence(Meaning.KILLED, pod.ended_at))
        for pod in pods
        if pod.exit_code and pod.ended_at and pod.name not in told
    ]
    return [(pod, seen) for pod, seen in deaths if pod.name not in explained]


def _order(clue: _Clue) -> tuple[datetime, bool, str]:
    pod, seen = clue
    vague = seen.meaning in (Meaning.DEVICE, Meaning.KILLED)
    return seen.time + vague * _LEAD, seen.meaning in _OF_GPU, pod.name


def _fault(pod: PodEnd, seen: Evidence, node: str | None, verdict: Verdict | None = None) -> FirstFault:
    verdict = verdict or _VERDICTS.get(seen.meaning, Verdict.PROGRAM)
    return FirstFault(verdict, pod.name, node, seen.line, seen.time, seen.meaning is Meaning.CERTAINLY_PROGRAM)
