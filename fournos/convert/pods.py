"""A source's pod template, as a FournosJob needs it: its GPUs are asked for in `hardware`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fournos.convert.source import QUEUE_LABEL, ConversionError, Source, users_own
from fournos.core.pods import pod_specs, templates
from fournos.core.pods.shapes import REQUIRED
from hearth.inventory.node_gpus import type_named_by
from hearth.objects import Json, dig, listing

_WHOLE_GPUS = ("nvidia.com/gpu", "amd.com/gpu")
_CONTROLLERS_LABEL = re.compile(
    r"training\.kubeflow\.org/[a-z-]+|batch\.kubernetes\.io/(?:job-name|controller-uid)|(?<=\[')job-name(?='\])"
)


@dataclass(frozen=True)
class PodTemplate:
    path: str
    template: Json
    restart_policy: str | None
    gpus: int
    # Such as amd.com/gpu. Empty if it has none.
    gpu_resource: str
    # The container that asked for them.
    gpu_container: Json | None

    @property
    def containers(self) -> list[Json]:
        containers: list[Json] = self.template["spec"]["containers"]
        return containers

    def find(self, name: str) -> Json | None:
        return next((each for each in self.containers if each.get("name") == name), None)

    def put_gpus_first(self) -> None:
        """Without `run.mainContainer`, the first container gets the GPUs."""
        self.containers.sort(key=lambda each: each is not self.gpu_container)


def read(source: Source, path: str, template: Json) -> PodTemplate:
    """The pod takes the template over, and changes it."""
    if mistake := next(templates.malformed(path, template), None):
        raise ConversionError(mistake)
    spec = template["spec"]
    for container in spec.get("initContainers") or ():
        if _take_gpus(source, path, container):
            source.leave_out(f"the GPU limit of init container {container.get('name')}", "only one container gets GPUs")
    holders = [(asked, each) for each in spec["containers"] if (asked := _take_gpus(source, path, each))]
    if len(holders) > 1:
        names = listing(str(each.get("name")) for _, each in holders)
        raise ConversionError(f"{path}: the containers {names} all ask for GPUs, and only one in a pod can have them")
    for field in ("hostname", "subdomain"):
        if spec.pop(field, None):
            source.leave_out(f"{path}.spec.{field}", "Fournos names the pods; see FOURNOS_NODE_ADDRESSES")
    _clean_metadata(source, path, template)
    own = dig(template, "metadata", "labels") or {}
    if missing := set(_CONTROLLERS_LABEL.findall(json.dumps(spec))) - own.keys():
        source.warn(f"{path} refers to {listing(missing)}, which Fournos does not put on its pods")
    (resource, count), holder = holders[0] if holders else (("", 0), None)
    return PodTemplate(path, template, spec.pop("restartPolicy", None), count, resource, holder)


def hardware(source: Source, working: Sequence[tuple[PodTemplate, int]]) -> Json | None:
    """For these numbers of pods, which all get the same share."""
    pods = [pod for pod, _ in working]
    if len({pod.gpus for pod in pods}) > 1:
        asked = " and ".join(f"{pod.path} for {pod.gpus}" for pod in pods)
        raise ConversionError(f"every pod that works gets the same number of GPUs, but {asked} ask; make them equal")
    if not pods[0].gpus:
        return None
    types = _gpu_types(source, pods)
    chosen: Json = {"gpuTypes": types} if len(types) > 1 else {"gpuType": types[0]}
    return chosen | {"gpuCount": sum(pod.gpus * count for pod, count in working)}


def set_variables(container: Json, values: Mapping[str, str]) -> list[str]:
    """They come first, so that the container's own can refer to them. Returns those that had another value."""
    own = container.get("env") or []
    ours = [{"name": name, "value": value} for name, value in values.items()]
    container["env"] = ours + [each for each in own if each["name"] not in values]
    return [each["name"] for each in own if each["name"] in values and each not in ours]


def port_named(container: Json, name: str) -> int | None:
    ports = (port.get("containerPort") for port in container.get("ports") or () if port.get("name") == name)
    return next((port for port in ports if isinstance(port, int)), None)


def _take_gpus(source: Source, path: str, container: Json) -> tuple[str, int] | None:
    """The resource that it asked for, and how many."""
    resources = container.get("resources") or {}
    asked: Json = {}
    for field in ("requests", "limits"):  # The limit counts, if there are both.
        amounts = resources.get(field) or {}
        asked |= {name: amounts.pop(name) for name in list(amounts) if templates.is_gpu(name)}
        if not amounts:
            resources.pop(field, None)
    if not resources:
        container.pop("resources", None)
    for name, amount in asked.items():
        if not re.fullmatch(r"[0-9]{1,6}(\.0)?", str(amount)):
            raise ConversionError(f"{path}: {name} of container {container.get('name')} must be a whole number")
    counts = {name: count for name, amount in asked.items() if (count := int(float(amount)))}
    if len(counts) > 1:
        raise ConversionError(f"{path} asks for {listing(counts)}, and a job has GPUs of one type")
    for name in counts.keys() - _WHOLE_GPUS:
        source.warn(f"{path}: {name} becomes a GPU of the job's type, so choose a type that is such a slice or share")
    return next(iter(counts.items()), None)


def _clean_metadata(source: Source, path: str, template: Json) -> None:
    metadata = template.get("metadata") or {}
    metadata["labels"] = users_own(metadata.get("labels") or {})
    if metadata["labels"].pop(QUEUE_LABEL, None) is not None:
        source.leave_out(f"the label {QUEUE_LABEL} in {path}", "the job is admitted on the hub")
    template["metadata"] = {key: value for key, value in metadata.items() if value}
    if not template["metadata"]:
        del template["metadata"]


def _gpu_types(source: Source, pods: Sequence[PodTemplate]) -> list[str]:
    named = [types for pod in pods if (types := _selected_types(pod.template["spec"]))]
    if not named:
        if not source.gpu_type:
            raise ConversionError("it asks for GPUs and no node selector names their type; add one, or --gpu-type TYPE")
        _warn_of_another_vendor(source, pods, source.gpu_type)
        return [source.gpu_type]
    common = [each for each in named[0] if all(each in types for types in named)]
    if not common:
        raise ConversionError(f"its pods select {' and '.join(map(listing, named))}, and a job has GPUs of one type")
    if source.gpu_type in common:
        return [source.gpu_type]
    source.warn_of_own_type(", ".join(common))
    return common


def _warn_of_another_vendor(source: Source, pods: Sequence[PodTemplate], gpu_type: str) -> None:
    usual = pod_specs.usual_resource(gpu_type)
    for pod in pods:
        if pod.gpu_resource.partition("/")[0] != usual.partition("/")[0]:
            source.warn(
                f"{pod.path} asks for {pod.gpu_resource}, but the GPU type {gpu_type} suggests {usual}; "
                "its image may not run on that"
            )


def _selected_types(spec: Json) -> list[str]:
    """Empty if a node of any type would do."""
    selector = spec.get("nodeSelector")
    labels = {key: str(value) for key, value in selector.items()} if isinstance(selector, dict) else {}
    if named := type_named_by(labels):
        return [named]
    terms = dig(spec, "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms") or ()
    by_term = [list(_types_of_term(term, labels)) for term in terms]
    return list(dict.fromkeys(each for types in by_term for each in types)) if all(by_term) else []


def _types_of_term(term: Json, labels: dict[str, str]) -> Iterator[str]:
    for expression in term.get("matchExpressions") or ():
        if expression.get("operator") == "In" and isinstance(values := expression.get("values"), list):
            named = (type_named_by(labels | {str(expression.get("key")): str(value)}) for value in values)
            yield from filter(None, named)
