"""What is wrong with a pod template. Only the parts that we add to are checked; the target judges all the rest."""

import re
from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from hearth.objects import Json

_GPU_RESOURCE = re.compile(r"[^/]+/gpu(\..+)?|nvidia\.com/mig-.+")
# A DNS name, a slash and 63 characters.
_MAX_RESOURCE_NAME = 317


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _Named(_Part):
    name: str


class _Resources(_Part):
    limits: Json | None = None
    requests: Json | None = None


class _Container(_Part):
    name: str = ""
    resources: _Resources | None = None
    env: list[_Named] | None = None
    ports: list[Json] | None = None
    volume_mounts: list[Json] | None = None


class _Term(_Part):
    match_expressions: list[Json] | None = None
    match_fields: list[Json] | None = None


class _NodeSelector(_Part):
    node_selector_terms: list[_Term] | None = None


class _Preferences(_Part):
    preferred_during_scheduling_ignored_during_execution: list[Json] | None = None


class _NodeAffinity(_Preferences):
    required_during_scheduling_ignored_during_execution: _NodeSelector | None = None


class _Affinity(_Part):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _Preferences | None = None


class _DnsConfig(_Part):
    searches: list[str] | None = None


class _PodSpec(_Part):
    containers: list[_Container] = Field(min_length=1)
    init_containers: list[_Container] | None = None
    volumes: list[Json] | None = None
    tolerations: list[Json] | None = None
    affinity: _Affinity | None = None
    dns_config: _DnsConfig | None = None


class _Metadata(_Part):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Template(_Part):
    metadata: _Metadata | None = None
    spec: _PodSpec


def is_gpu(resource: str) -> bool:
    return bool(_GPU_RESOURCE.fullmatch(resource))


def malformed(field: str, template: Json) -> Iterator[str]:
    try:
        _Template.model_validate(template)
    except ValidationError as error:
        for problem in error.errors()[:3]:
            text = "Input should be an object" if problem["type"] == "model_type" else problem["msg"]
            yield f"{'.'.join(map(str, (field, *problem['loc'])))}: {text}"


def mistakes(field: str, template: Json, main_container: str) -> Iterator[str]:
    try:
        pod = _Template.model_validate(template).spec
    except ValidationError:
        yield from malformed(field, template)
        return
    if main_container and main_container not in (container.name for container in pod.containers):
        yield f"{field} has no container {main_container}, which run.mainContainer names"
    resources = [container.resources for container in (*pod.containers, *(pod.init_containers or ()))]
    asked = {name for each in resources if each for name in (*(each.limits or ()), *(each.requests or ()))}
    if any(len(name) > _MAX_RESOURCE_NAME for name in asked):
        yield f"{field} has a resource name of more than {_MAX_RESOURCE_NAME} characters"
        return
    for name in sorted(filter(is_gpu, asked)):
        yield f"{field} asks for GPUs of its own ({name}); remove that and set hardware.gpuCount"
