"""Finds what today's code has lost of the release. Additions are never reported."""

import math

_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
# These refuse something when they appear or change. Dropping one is harmless.
_RESTRICTIONS = ("pattern", "format", "$ref", "anyOf", "oneOf", "allOf", "not", "const", "uniqueItems", "mandatory")
# These must stay as they were.
_PROMISES = ("default", "x-kubernetes-preserve-unknown-fields", "nullable", "many", "variable")


def lost(old, new, path=""):
    """The paths of the values in `old` that `new` lacks or has changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key, value in old.items() for each in lost(value, new.get(key), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for index, value in enumerate(old) for each in lost(value, new[index], f"{path}[{index}]")]
    return [] if old == new else [path]


def tightened(old, new, path=""):
    """Where the JSON schema `new` refuses, drops or reads differently what `old` took. CEL rules are not compared."""
    if new is None:
        return [f"{path}: gone"]
    if isinstance(old, bool) or isinstance(new, bool):
        return [] if old is False or new is True else [f"{path}: closed"]
    keys = [key for key in _UPPER if new.get(key, math.inf) < old.get(key, math.inf)]
    keys += [key for key in _LOWER if new.get(key, -math.inf) > old.get(key, -math.inf)]
    keys += [key for key in _RESTRICTIONS if key in new and new[key] != old.get(key)]
    keys += [key for key in _PROMISES if key in old and new.get(key) != old[key]]
    keys += [key for key in ("type", "enum") if key in new and not (key in old and _set(old[key]) <= _set(new[key]))]
    keys += ["required"] * bool(set(new.get("required", ())) - set(old.get("required", ())))
    keys += ["switch"] * (old.get("switch") != new.get("switch"))
    found = [f"{path}: {key}" for key in keys]
    for group in ("properties", "definitions"):
        for name, child in old.get(group, {}).items():
            found += tightened(child, new.get(group, {}).get(name), f"{path}.{name}")
    for key in ("items", "additionalProperties", "propertyNames"):
        found += tightened(old.get(key, {}), new[key], f"{path}.{key}") if key in new else []
    return found


def _set(value):
    return set(value) if isinstance(value, list) else {value}
