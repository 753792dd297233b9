"""A batch Job's `podFailurePolicy`, as `run.failureRules` and `run.disruptionLimit`."""

from typing import Annotated, Literal

from pydantic import Field

from fournos.api import FailureAction
from fournos.convert.source import Part, Source, stated
from hearth.objects import Json

# Kubernetes sets no limit to the failures that it ignores. No real job comes near this one.
_IGNORED = 1000
_PATH = "spec.podFailurePolicy.rules"


class _PodCondition(Part):
    type: str
    status: str = "True"


class _ExitCodes(Part):
    operator: Literal["In", "NotIn"]
    values: tuple[int, ...]
    container_name: str | None = None


class _Rule(Part):
    action: Literal["FailJob", "FailIndex", "Ignore", "Count"]
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: tuple[_PodCondition, ...] = ()


class PodFailurePolicy(Part):
    rules: Annotated[tuple[Json, ...], Field(max_length=20)] = ()


def to_run(source: Source, policy: PodFailurePolicy, main_container: str | None) -> Json:
    rules = [source.read(_Rule, each, f"{_PATH}.{index}") for index, each in enumerate(policy.rules)]
    failure_rules, limits = _failure_rules(source, rules, main_container), _disruption_limits(source, rules)
    # The first rule for DisruptionTarget decides. Without a limit, a disruption counts as a failure does.
    limit = limits[0] if limits else None
    if limit != _IGNORED and any(each["action"] == FailureAction.RESTART for each in failure_rules):
        if limits:
            source.warn(f"an exit code that {_PATH} ignores is a disruption, so the rule for DisruptionTarget applies")
        else:
            source.warn(f"{_PATH} ignores an exit code, so lost nodes, evictions and GPU errors are ignored as well")
            limit = _IGNORED
    return stated(disruptionLimit=limit, failureRules=failure_rules or None)


def _failure_rules(source: Source, rules: list[_Rule], main_container: str | None) -> list[Json]:
    """`Count` needs no rule of ours: it only keeps its codes from the rules after it."""
    undecided, converted = set(range(1, 256)), []
    for index, rule in enumerate(rules):
        if not (asked := rule.on_exit_codes):
            continue
        if asked.container_name not in (None, main_container):
            source.leave_out(f"{_PATH}.{index}", f"rules see only the exit code of the container {main_container}")
            continue
        codes = undecided & set(asked.values) if asked.operator == "In" else undecided - set(asked.values)
        undecided -= codes
        if codes and rule.action != "Count":
            action = FailureAction.RESTART if rule.action == "Ignore" else FailureAction.FAIL
            converted.append({"action": action.value, "exitCodes": sorted(codes)})
    return converted


def _disruption_limits(source: Source, rules: list[_Rule]) -> list[int | None]:
    limits = []
    for index, rule in enumerate(rules):
        matches = [(each.type, each.status) == ("DisruptionTarget", "True") for each in rule.on_pod_conditions]
        if any(matches):
            limits.append({"Ignore": _IGNORED, "Count": None}.get(rule.action, 0))
        if not all(matches):
            what = f"onPodConditions other than DisruptionTarget in {_PATH}.{index}"
            source.leave_out(what, "such a failure counts against backoffLimit")
    return limits
