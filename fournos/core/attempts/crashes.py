"""Why a program crashed: by its owner's rules, its nodes' verdicts, and the first fault in its gang's logs."""

from dataclasses import replace
from datetime import datetime, timedelta

from fournos.api import Action, Cause, FailureAction, Run
from fournos.core.diagnosis.first_fault import MAX_LINE, FirstFault, LogSummary, PodEnd, Verdict, first_fault, scan
from fournos.core.diagnosis.log_ends import LogEnds
from fournos.core.diagnosis.signatures import Meaning, signature_of
from fournos.core.observation import Failure, Member
from fournos.core.snapshot import Snapshot
from hearth.redaction import clean_output, redact_text

# The rank that failed first may exit after its peers. A rule about exit codes waits this long for it.
EXIT_CODE_WAIT = timedelta(seconds=5)
_CAUSES = {
    Verdict.HARDWARE: Cause.HARDWARE_FAILED,
    Verdict.DEVICE: Cause.DEVICE_ERROR,
    Verdict.HUNG: Cause.HUNG,
    Verdict.PROGRAM: Cause.PROGRAM_FAILED,
}
_RULE_ACTIONS = {FailureAction.RESTART: Action.DISRUPT, FailureAction.FAIL: Action.FAIL}


def needs_logs(s: Snapshot, failure: Failure) -> bool:
    has_crashed = any(each.exit_code or each.oom_killed for each in s.observation.members)
    return failure.cause is Cause.PROGRAM_FAILED and has_crashed and s.observation.logs is None


def exit_code_due(s: Snapshot) -> datetime | None:
    """Until when the verdict waits for the first fault's exit code."""
    run, logs = s.traits.pods, s.observation.logs
    if not (run and logs and any(rule.exit_codes for rule in run.failure_rules)):
        return None
    found = _first_fault(s, run, logs)
    due = logs.read_at + EXIT_CODE_WAIT
    return due if found and found[1].exit_code is None and s.now < due else None


def explain(s: Snapshot, failure: Failure) -> Failure:
    """The failure that the pods' statuses show, with what their logs and nodes add to it."""
    run, logs = s.traits.pods, s.observation.logs
    if failure.cause is Cause.HUNG:
        return _with_verdict(s, failure)
    if not (failure.cause is Cause.PROGRAM_FAILED and run and logs and (found := _first_fault(s, run, logs))):
        return failure
    fault, member = found
    # Whatever the others say is an echo, unless it is all that there is.
    message = f"The {member.role} {member.name} failed: {fault.line}\n{member.detail}" if fault.line else member.detail
    failure = Failure(
        _CAUSES[fault.verdict],
        message.rstrip() or failure.message,
        fault.node or "",
        pod=member.name,
        evidence=fault.line,
        last_progress_at=_last_progress(s, run, logs, fault),
    )
    # Under mpirun an exception may be from any node, and is then no reason to blame the one that has a verdict.
    is_own = fault.certainly_program or (not fault.node and _meaning(fault.line) is Meaning.PROGRAM)
    return _by_rule(run, logs, member, failure) or (failure if is_own else _with_verdict(s, failure))


def _meaning(line: str) -> Meaning | None:
    return signature.meaning if (signature := signature_of(line)) else None


def _summary(logs: LogEnds, member: Member) -> LogSummary | None:
    """Where the log shows no error, a GPU's or its echo may still be in the few lines that the pod's status has."""
    summary = logs.by_pod[member.name].summary if member.name in logs.by_pod else None
    if (summary and summary.errors) or not (member.exit_code and member.finished_at):
        return summary
    tells = any(
        _meaning(line) in (Meaning.HARDWARE, Meaning.DEVICE, Meaning.ECHO) for line in member.detail.splitlines()
    )
    return scan((member.finished_at, line) for line in member.detail.splitlines()) if tells else summary


def _ended_at(logs: LogEnds, member: Member) -> datetime | None:
    """A peer that died after its log was read must not look like a rank that died first, and without a word."""
    end = logs.by_pod.get(member.name)
    is_unheard = end is not None and end.was_running and not end.summary.errors
    return None if member.exit_code is None or is_unheard else member.finished_at


def _first_fault(s: Snapshot, run: Run, logs: LogEnds) -> tuple[FirstFault, Member] | None:
    members = {each.name: each for each in s.observation.members}
    ends = [
        PodEnd(
            name,
            each.node,
            _summary(logs, each),
            each.exit_code,
            _ended_at(logs, each),
            each.oom_killed,
        )
        for name, each in members.items()
    ]
    # mpirun gathers the output of all ranks in the launcher.
    fault = first_fault(ends, shows_node=not (run.framework.is_mpi and run.worker_count))
    return (fault, members[fault.pod]) if fault else None


def _by_rule(run: Run, logs: LogEnds, member: Member, failure: Failure) -> Failure | None:
    matches = logs.by_pod[member.name].matches if member.name in logs.by_pod else {}
    for index, rule in enumerate(run.failure_rules):
        if member.exit_code in (rule.exit_codes or [member.exit_code]) and rule.log_pattern in ("", *matches):
            line = redact_text(clean_output(matches.get(rule.log_pattern, ""))).strip()[:MAX_LINE]
            headline, newline, rest = failure.message.partition("\n")
            message = f"{headline} (run.failureRules[{index}] says {rule.action}){newline}{rest}"
            # The owner's word decides what follows, and blames no node.
            ruled = replace(failure, cause=Cause.PROGRAM_FAILED, message=message, evidence=line or failure.evidence)
            return replace(ruled, action=_RULE_ACTIONS[rule.action])
    return None


def _with_verdict(s: Snapshot, failure: Failure) -> Failure:
    """Where the output names no node, any of the gang's may be the broken one."""
    known = s.observation.nodes or {}
    for member in s.observation.members:
        if failure.node in ("", member.node) and (node := known.get(member.node)) and node.verdict:
            headline, newline, rest = failure.message.partition("\n")
            message = f"{headline.rstrip('.')}. Its node {node.name} is broken: {node.verdict}{newline}{rest}"
            return replace(failure, cause=Cause.HARDWARE_FAILED, message=message, node=node.name, evidence=node.verdict)
    return failure


def _last_progress(s: Snapshot, run: Run, logs: LogEnds, fault: FirstFault) -> datetime | None:
    """A program that crashes was at work until then, unless it had hung, or its owner has said what progress is."""
    if fault.verdict is not Verdict.HUNG and not run.progress_pattern:
        return fault.time
    times = (s.observation.last_progress_at, *(each.progressed_at for each in logs.by_pod.values()))
    return max(filter(None, times), default=s.attempt.started_at)
