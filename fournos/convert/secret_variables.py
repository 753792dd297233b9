"""The variables of `--secret`, whose values a job's main containers take from a Secret."""

import copy
from collections.abc import Iterable

from fournos.api.uploads import named_in
from fournos.convert.source import ConversionError
from fournos.convert.sweeps import split_assignment
from hearth.objects import Json, dig


def with_variables(job: Json, names: Iterable[str], secret: str) -> Json:
    """They come first, so that a container's own can refer to them."""
    job, wanted = copy.deepcopy(job), [_variable(name, secret) for name in names]
    run = dig(job, "spec", "run")
    if not (containers := [each for role in ("launcher", "workers") if (each := _main_container(run, role))]):
        raise ConversionError("--secret is for a job with containers in spec.run, and this one has none")
    for container in containers:
        own = container.get("env") or []
        if not isinstance(own, list):
            raise ConversionError("a container's env must be a list")
        for each in reversed(wanted):
            namesakes = [other for other in own if dig(other, "name") == each["name"]]
            # An exported job names the Secret that it was launched with, which this one replaces.
            if not all(map(named_in, namesakes)) or dig(job, "spec", "env", each["name"]) is not None:
                raise ConversionError(f"the job and --secret both set {each['name']}; drop one")
            own = [each if other in namesakes else other for other in own] if namesakes else [each, *own]
        container["env"] = own
    return job


def _variable(name: str, secret: str) -> Json:
    try:
        split_assignment(f"{name}=")
    except ConversionError as error:
        raise ConversionError(f"--secret: {error}") from None
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}


def _main_container(run: object, role: str) -> Json | None:
    """The hub has not checked the document yet."""
    listed = dig(run, role, "template", "spec", "containers")
    containers = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    named = [each for each in containers if each.get("name") == dig(run, "mainContainer")]
    return next(iter(named or containers), None)
