"""A batch Job whose pods must reach each other. As a sweep they would run apart, and wait for each other in vain."""

import json
import re
from typing import Any

from fournos.convert import pods
from fournos.convert.source import ConversionError, Source
from hearth.objects import Json, dig

INDEX_VARIABLE = "JOB_COMPLETION_INDEX"
INDEX_KEY = "batch.kubernetes.io/job-completion-index"
_FIRST_ADDRESS = "$(FOURNOS_NODE_0_ADDRESS)"
_NODE_INDEX = "$(FOURNOS_NODE_INDEX)"
_OWN_ADDRESSES = re.compile(r"FOURNOS_NODE_(0_ADDRESS|ADDRESSES)")


def evidence(template: Json, count: int) -> str | None:
    """What shows that the Job's `count` pods talk to each other, if anything does."""
    if count == 1:
        return None
    if dig(template, "spec", "subdomain"):
        return "subdomain"
    text = json.dumps(template)
    node_count = rf"(nnodes|num[-_]machines)(?=\W+(value\W+)?{count}\b)"
    found = re.search(node_count, text, re.IGNORECASE) or _OWN_ADDRESSES.search(text)
    return found[0] if found else None


def connect(source: Source, pod: pods.PodTemplate, subdomain: object, why: str, *, indexed: bool) -> None:
    """Gives the containers the index and the first pod's address as Fournos has them, or refuses the Job."""
    containers = [*pod.containers, *(pod.template["spec"].get("initContainers") or ())]
    domain = rf"\.{re.escape(str(subdomain))}(?![\w-])"
    first = re.compile(rf"(?<![\w.]){re.escape(source.name)}-0{domain}(\.[\w$(){{}}-]+(\.svc(\.[a-z0-9-]+)*)?)?")
    for container in containers:
        for field in container.keys() & {"command", "args", "env"}:
            container[field] = _replaced(container[field], first)
        if indexed:
            own = (each["name"] for each in container.get("env") or () if INDEX_KEY in str(each.get("valueFrom")))
            pods.set_variables(container, dict.fromkeys((INDEX_VARIABLE, *own), _NODE_INDEX))
    text = json.dumps(pod.template["spec"])
    if not _OWN_ADDRESSES.search(text) or INDEX_KEY in text or re.search(domain, text):
        raise ConversionError(
            f"its pods seem to reach each other ({why}), and will have other names here; use {_FIRST_ADDRESS} for "
            f"pod 0, $(FOURNOS_NODE_ADDRESSES) for all and $({INDEX_VARIABLE}) for the index in the container's "
            f"command or env, or remove {why} if the pods are independent"
        )


def _replaced(part: Any, host: re.Pattern[str]) -> Any:
    if isinstance(part, list):
        return [_replaced(each, host) for each in part]
    if isinstance(part, dict):
        return {key: _replaced(each, host) for key, each in part.items()}
    return host.sub(_FIRST_ADDRESS, part) if isinstance(part, str) else part
