"""The part of a job's pods that decides where they can run. The backend builds on it, and `fit` is asked about it."""

from fournos.api import Hardware, Role, Run
from fournos.core.pods import affinity, patches, templates
from fournos.core.pods.shapes import PodShape, shape_of
from hearth.api import Gpus
from hearth.inventory.node_gpus import usual_vendor
from hearth.objects import Json


def shapes_of(
    run: Run | None, cluster: str, pod_patch: Json | None, hardware: Hardware | None, gpus: Gpus | None
) -> tuple[tuple[PodShape, int], ...]:
    """The pods that `JobTraits.pods` would have on this cluster, each shape with its number. None has no pods."""
    if run is None:
        return ()
    override = (run.overrides or {}).get(cluster)
    if any(any(templates.mistakes("", each, "")) for each in run.templates.values()) or (
        override and patches.malformed("", override)
    ):
        return ()  # Validation refuses this job.

    def shape(role: Role) -> PodShape:
        spec = template_on(run, role, cluster, pod_patch)["spec"]
        return shape_of(with_gpus(spec, run, role, hardware, gpus))

    counts = {Role.LAUNCHER: 1, Role.WORKER: run.worker_count}
    return tuple((shape(role), count) for role, count in counts.items() if count)


def template_on(run: Run, role: Role, cluster: str, pod_patch: Json | None) -> Json:
    """The role's template after the job's override for the cluster, and then the administrator's patch."""
    template = run.workers.template if role is Role.WORKER and run.workers else run.launcher.template
    for patch in filter(None, ((run.overrides or {}).get(cluster), pod_patch)):
        main = main_container(template["spec"], run).get("name", "")
        template = patches.apply(template, patch, main, patches.container_names(*run.templates.values()))
    return template


def templates_on(run: Run, cluster: str, pod_patch: Json | None) -> dict[Role, Json]:
    """For the roles that have pods."""
    roles = Role if run.worker_count else (Role.LAUNCHER,)
    return {role: template_on(run, role, cluster, pod_patch) for role in roles}


def main_container(spec: Json, run: Run) -> Json:
    """The one that gets the GPUs."""
    containers: list[Json] = spec["containers"]
    return next((each for each in containers if each.get("name") == run.main_container), containers[0])


def gpu_count(run: Run, role: Role, hardware: Hardware | None) -> int:
    """Of one pod."""
    works = role is Role.WORKER or run.launcher_works
    return hardware.gpu_count // run.working_pods if hardware and works else 0


def usual_resource(gpu_type: str) -> str:
    """What a pod asks for to get this type, going by its name alone."""
    return Gpus(vendor=usual_vendor(gpu_type)).resource


def with_gpus(spec: Json, run: Run, role: Role, hardware: Hardware | None, gpus: Gpus | None) -> Json:
    count = gpu_count(run, role, hardware)
    if not (hardware and count):
        return spec
    resource = gpus.resource if gpus else usual_resource(hardware.gpu_type)
    main = main_container(spec, run)
    resources = main.get("resources") or {}
    limited = main | {"resources": resources | {"limits": (resources.get("limits") or {}) | {resource: count}}}
    spec = spec | {"containers": [limited if each is main else each for each in spec["containers"]]}
    return affinity.on_gpu_nodes(spec, resource, gpus)
