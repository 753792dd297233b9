"""Keeps the values of a job's own Secrets out of its status and Events, which quote what a failed program printed."""

import base64
import json
from collections.abc import Collection, Iterable
from dataclasses import replace
from urllib.parse import quote

from fournos.backends.base import Request
from fournos.backends.native.gang import Gang
from fournos.backends.native.target import Target
from fournos.core.observation import Member
from fournos.core.pods.pod_specs import templates_on
from fournos.core.pods.references import SECRET, references
from hearth.kube.resources import SECRETS
from hearth.objects import dig
from hearth.redaction import REDACTED

# A shorter value, such as a port or "true", is no secret and would hide the error.
SHORTEST = 8
MOST_VALUES = 1000


def secret_names(request: Request) -> list[str]:
    assert request.run, "only jobs with spec.run come here"
    templates = templates_on(request.run, request.cluster, request.pod_patch)
    return [each.name for each in references(*templates.values()) if each.kind == SECRET]


async def read(target: Target, gang: Gang) -> list[str]:
    """Each line of each value, as the pods got it, and its usual encodings."""
    lines: list[str] = []
    for name in secret_names(gang.request):
        copy = await target.client.find(SECRETS, gang.copy_name(name), gang.namespace)
        secret = copy or await target.client.find(SECRETS, name, gang.namespace)
        for value in (dig(secret, "data") or {}).values():
            lines += base64.b64decode(value).decode(errors="replace").splitlines()
    values = [line for line in dict.fromkeys(map(str.strip, lines)) if len(line) >= SHORTEST][:MOST_VALUES]
    return [form for value in values for form in encodings(value)]


def encodings(value: str) -> set[str]:
    """As it is, and as a URL, JSON, a Python traceback and base64 would show it."""
    in_base64 = base64.b64encode(value.encode()).decode()
    return {value, quote(value, safe=""), json.dumps(value)[1:-1], repr(value)[1:-1], in_base64}


def hide(text: str, values: Iterable[str]) -> str:
    for value in sorted(values, key=len, reverse=True):  # One may be part of another.
        text = text.replace(value, REDACTED)
    return text


def quotes_output(member: Member) -> bool:
    return "\n" in member.detail or bool(member.failure and "\n" in member.failure.message)


def hide_in(member: Member, values: Collection[str] | None) -> Member:
    """Our own words are the first line, and the program's follow. Those are left out while the values are unknown."""

    def safe(text: str) -> str:
        ours, newline, output = text.partition("\n")
        return ours if values is None else ours + newline + hide(output, values)

    failure = member.failure and replace(member.failure, message=safe(member.failure.message))
    return replace(member, detail=safe(member.detail), failure=failure)
