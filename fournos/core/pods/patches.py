"""Patches to a pod template: a job's `run.overrides`, and a cluster's `podPatch`.

Objects merge, and null removes a field. Lists of named objects merge by `name`, tolerations are added, and any other
list is replaced. No function here changes its arguments.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from fournos.api.limits import MAX_DEPTH
from fournos.core.pods import templates
from hearth.documents import is_deeper
from hearth.objects import Json, dig

_CONTAINER_LISTS = ("containers", "initContainers")
# Their entries have one source each, so a patch that names another source drops the old one.
_ONE_SOURCE = ("volumes", "env")


def apply(template: Json, patch: Json, main_container: str, known: Collection[str] = ()) -> Json:
    """A container without a name patches the main one. A new one needs an image, and a name that is not `known`."""
    patch = _as_template(patch)
    unnamed = [each for each in _containers(patch, "containers") if not each.get("name")]
    for field in _CONTAINER_LISTS:
        if entries := _containers(patch, field):
            present = {each.get("name") for each in _containers(template, field)}
            named = [_without_gpus(each) for each in entries if each.get("name")]
            kept = [each for each in named if _is_meant_for(each, present, known)]
            spec = {key: value for key, value in patch["spec"].items() if key != field}
            patch = patch | {"spec": spec | ({field: kept} if kept else {})}
    result: Json = _merge(template, patch)
    if unnamed:
        result = _merge(result, {"spec": {"containers": [_without_gpus(unnamed[-1]) | {"name": main_container}]}})
    return result


def malformed(field: str, patch: Json) -> str | None:
    """Why the patch would not leave a template that we can add to. The target judges all the rest."""
    if is_deeper(patch, MAX_DEPTH):
        return f"{field} is nested more than {MAX_DEPTH} levels deep"
    if isinstance(patch.get("spec"), dict) and (twice := patch.keys() & patch["spec"].keys() - {"metadata", "spec"}):
        return f"{field} has {min(twice)[:63]} both in its spec and beside it; keep one"
    patch = _as_template(patch)
    lists = {name: _containers(patch, name) for name in _CONTAINER_LISTS}
    if not all(isinstance(each.get("name", ""), str) for entries in lists.values() for each in entries):
        return f"{field} has a container whose name is not a string"
    if not all(each.get("name") for each in lists["initContainers"]):
        return f"{field} has an init container without a name"
    names = Counter(each.get("name", "") for entries in lists.values() for each in entries)
    for name, count in names.most_common(1):
        if count > 1:
            which = f"called {name[:63]}" if name else "without a name"
            return f"{field} has {count} containers {which}; make them one, or give each its own name"
    sample = {name: [{"name": each.get("name") or "main"} for each in entries] for name, entries in lists.items()}
    sample["containers"].append({"name": "main"})
    return next(templates.mistakes(field, apply({"spec": sample}, patch, "main"), ""), None)


def gpu_resources(patch: Json) -> list[str]:
    """Those that the patch names, and that `apply` leaves out."""
    containers = [each for field in _CONTAINER_LISTS for each in _containers(_as_template(patch), field)]
    asked = (dig(each, "resources", field) for each in containers for field in ("limits", "requests"))
    return sorted({name for each in asked if isinstance(each, dict) for name in each if templates.is_gpu(name)})


def override_mistakes(field: str, patch: Json, known: Collection[str]) -> Iterator[str]:
    """`known` are the names of the job's containers."""
    if problem := malformed(field, patch):
        yield problem
        return
    for name in gpu_resources(patch)[:3]:
        yield f"{field} cannot change the job's GPUs ({name[:317]}); remove that and set hardware.gpuCount"
    entries = [each for name in _CONTAINER_LISTS for each in _containers(_as_template(patch), name)]
    strangers = [each["name"] for each in entries if each.get("name") and not each.get("image")]
    for name in [name for name in strangers if name not in known][:3]:
        yield f"{field} patches the container {name[:63]}, which no template has"


def added_containers(patch: Json) -> int:
    """At most."""
    return sum("image" in each for field in _CONTAINER_LISTS for each in _containers(_as_template(patch), field))


def container_names(*pod_templates: Json) -> set[str]:
    entries = (each for one in pod_templates for field in _CONTAINER_LISTS for each in _containers(one, field))
    return {each["name"] for each in entries if isinstance(each.get("name"), str)}


def _as_template(patch: Json) -> Json:
    """Any field but `metadata` and `spec` is meant for the spec."""
    own = {key: value for key, value in patch.items() if key in ("metadata", "spec")}
    stray = {key: value for key, value in patch.items() if key not in own}
    spec = own.get("spec", {})
    return own | {"spec": spec | stray if isinstance(spec, dict) else spec}


def _containers(template: Json, field: str) -> list[Json]:
    entries = dig(template, "spec", field)
    return entries if isinstance(entries, list) and all(isinstance(each, dict) for each in entries) else []


def _is_meant_for(container: Json, present: Collection[object], known: Collection[str]) -> bool:
    return container["name"] in present or ("image" in container and container["name"] not in known)


def _without_gpus(container: Json) -> Json:
    def cleaned(amounts: object) -> object:
        return {k: v for k, v in amounts.items() if not templates.is_gpu(k)} if isinstance(amounts, dict) else amounts

    resources = container.get("resources")
    if not isinstance(resources, dict):
        return container
    return container | {"resources": {field: cleaned(amounts) for field, amounts in resources.items()}}


def _merge(base: Any, patch: Any, field: str = "") -> Any:
    if isinstance(patch, dict):
        base = base if isinstance(base, dict) else {}
        merged = base | {key: _merge(base.get(key), value, key) for key, value in patch.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if not (isinstance(base, list) and isinstance(patch, list) and patch):
        return patch
    if field == "tolerations":
        return [*base, *patch]
    return _merge_by_name(base, patch, field) if all(isinstance(dig(each, "name"), str) for each in patch) else patch


def _merge_by_name(base: list[Any], patch: list[Json], field: str) -> list[Any]:
    # One volume can be mounted at several paths.
    counts = Counter(str(dig(each, "name")) for each in base) | Counter(each["name"] for each in patch)

    def identity(entry: object) -> tuple[str, str]:
        name = str(dig(entry, "name"))
        return name, str(dig(entry, "mountPath")) if counts[name] > 1 else ""

    merged, places = list(base), {identity(each): index for index, each in enumerate(base)}
    for key, change in {identity(each): each for each in patch}.items():
        if key not in places:
            merged.append(change)
            continue
        entry = base[places[key]]
        if field in _ONE_SOURCE and len(change) > 1:
            entry = {name: dig(entry, name) for name in change}
        merged[places[key]] = _merge(entry, change)
    return merged
