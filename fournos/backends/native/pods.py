"""A user's template, made into one pod of the gang."""

import re

from fournos.api import (
    CONTAINERS_ANNOTATION,
    DEFAULT_CONTAINER_ANNOTATION,
    HOLD_DRAIN_LABEL,
    PACKED_LABEL,
    ROLE_LABEL,
    Framework,
)
from fournos.backends.native import frameworks, guard, workdir
from fournos.backends.native.gang import Gang
from fournos.core.pods import affinity, pod_specs
from hearth.api import Gpus
from hearth.objects import Json, dig

BARRIER_PORT = 29400
HOME = "/etc/fournos"
# Beyond this, the list of addresses is stored once in the ConfigMap and not in every pod.
MAX_INLINE_ADDRESSES = 32


def pod(gang: Gang, node: int) -> Json:
    request, role, name = gang.request, gang.role(node), gang.pod_name(node)
    template, gpus = gang.template(node), pod_specs.gpu_count(gang.run, role, request.hardware)
    spec = pod_specs.with_gpus(template["spec"], gang.run, role, request.hardware, request.gpus)
    spec = affinity.away_from(spec, gang.avoided_hosts, gang.suspect_hosts, required=gang.may_require_others)
    # One node for each pod, or a large gang's pods would each carry the whole list.
    spec = affinity.back_to(spec, list(filter(None, gang.preferred_hosts[node : node + 1])))
    is_small = gpus > 0 and not _fills_a_node(gpus, request.gpus)
    if is_small:
        spec = affinity.packed(spec)
    if spec.get("hostNetwork") and not spec.get("dnsPolicy"):
        spec = spec | {"dnsPolicy": "ClusterFirstWithHostNet"}  # Or the gang's names would not resolve.
    if gpus or gang.run.framework is not Framework.PLAIN:
        spec = _with_shared_memory(spec, pod_specs.main_container(spec, gang.run))
    spec = workdir.with_workdir(spec, gang)

    main = original = pod_specs.main_container(spec, gang.run)
    if node and gang.run.framework.is_mpi:
        main = frameworks.mpi_worker(gang, main)
    if gang.run.framework.is_mpi:
        # Intel MPI and MPICH call the launcher by its short name.
        dns = spec.get("dnsConfig") or {}
        search = f"{gang.name}.{gang.namespace}.svc.{gang.cluster_domain}"
        spec = spec | {"dnsConfig": dns | {"searches": [*(dns.get("searches") or ()), search]}}

    volumes = _volumes(gang)
    mounts = [{"name": volume["name"], "mountPath": path, "readOnly": True} for path, volume in volumes.items()]
    spec = spec | {
        "hostname": name,
        "subdomain": gang.name,
        "restartPolicy": "Never",  # An attempt restarts as a whole or not at all.
        "containers": [
            _container(gang, node, main if each is original else each, mounts, gpus > 0) for each in spec["containers"]
        ],
        "volumes": [*(spec.get("volumes") or ()), *volumes.values()],
    }
    if spec.get("initContainers"):
        spec["initContainers"] = [_container(gang, node, each, mounts, gpus > 0) for each in spec["initContainers"]]

    return guard.guarded({"metadata": _metadata(gang, node, is_small), "spec": spec}, gang)


def _with_shared_memory(spec: Json, main: Json) -> Json:
    """Data loaders, NCCL and MPI need more than the 64 MiB that a pod's containers share by default."""

    def has_own(container: Json) -> bool:
        paths = (str(each.get("mountPath")).rstrip("/") for each in container.get("volumeMounts") or ())
        return any(path in ("/dev", "/dev/shm") for path in paths)

    if spec.get("hostIPC") or has_own(main):
        return spec
    mount = {"name": "fournos-shm", "mountPath": "/dev/shm"}
    containers = [
        each if has_own(each) else each | {"volumeMounts": [*(each.get("volumeMounts") or ()), mount]}
        for each in spec["containers"]
    ]
    volume = {"name": mount["name"], "emptyDir": {"medium": "Memory"}}
    return spec | {"containers": containers, "volumes": [*(spec.get("volumes") or ()), volume]}


def _fills_a_node(count: int, gpus: Gpus | None) -> bool:
    return gpus is not None and 0 < gpus.count == count * gpus.node_count


def _metadata(gang: Gang, node: int, is_small: bool) -> Json:
    metadata, theirs = gang.metadata(gang.pod_name(node)), gang.template(node).get("metadata") or {}
    labels = {ROLE_LABEL: gang.role(node)} | ({PACKED_LABEL: "true"} if is_small else {})
    labels |= {HOLD_DRAIN_LABEL: "true"} if gang.request.holds_drain else {}
    metadata |= {"ownerReferences": [gang.owner]} if gang.owner else {}
    # A container that the administrator adds is an injected one, and decides nothing.
    users = pod_specs.template_on(gang.run, gang.role(node), gang.request.cluster, None)["spec"]["containers"]
    deciding = {CONTAINERS_ANNOTATION: gang.run.main_container or ",".join(each.get("name", "") for each in users)}
    # An autoscaler would evict a pod, and so end its whole gang, to save a node.
    defaults = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    # Or kubectl would list the guard's containers above every log.
    defaults[DEFAULT_CONTAINER_ANNOTATION] = gang.run.main_container or users[0].get("name", "")
    return metadata | {
        "labels": (theirs.get("labels") or {}) | metadata["labels"] | labels,
        "annotations": defaults | (theirs.get("annotations") or {}) | metadata["annotations"] | deciding,
    }


def _volumes(gang: Gang) -> dict[str, Json]:
    """By mount path."""
    barrier = [
        {"key": "barrier.py", "path": "python/fournos/barrier.py"},
        {"key": "barrier.py", "path": "bin/fournos-barrier", "mode": 0o555},
    ]
    volumes: dict[str, Json] = {HOME: {"name": "fournos", "configMap": {"name": gang.name, "items": barrier}}}
    if gang.run.framework.is_mpi:
        mpi = [{"key": "hostfile", "path": "hostfile"}, {"key": "ssh", "path": "ssh", "mode": 0o555}]
        files = {"id_rsa": "ssh-privatekey", "id_rsa.pub": "ssh-publickey", "authorized_keys": "ssh-publickey"}
        # The files belong to root. ssh insists on 0600 for their owner, and any other user could not read that.
        mode = 0o600 if gang.run.ssh_auth_mount_path.startswith("/root/") else 0o644
        items = [{"key": key, "path": path} for path, key in files.items()]
        keys = {"secretName": gang.name, "defaultMode": mode, "items": items}
        volumes[frameworks.MPI_HOME] = {"name": "fournos-mpi", "configMap": {"name": gang.name, "items": mpi}}
        volumes[gang.run.ssh_auth_mount_path] = {"name": "fournos-ssh", "secret": keys}
    return volumes


def _container(gang: Gang, node: int, container: Json, mounts: list[Json], has_gpus: bool) -> Json:
    # With the fallback, the kubelet puts a failed container's last lines into the pod's status.
    return (
        {"terminationMessagePolicy": "FallbackToLogsOnError"}
        | container
        | {
            "env": _environment(gang, node, container.get("env") or [], has_gpus),
            "volumeMounts": [*(container.get("volumeMounts") or ()), *mounts],
        }
    )


def _environment(gang: Gang, node: int, own: list[Json], has_gpus: bool) -> list[Json]:
    """Ours come first, so that the template's can refer to them. It may override all but the gang's identity."""
    request = gang.request
    defaults = frameworks.environment(gang, node) | _prompt_output(gang.run.hang_timeout_seconds) | dict(request.env)
    if gang.run.set_python_path:
        defaults["PYTHONPATH"] = ":".join(filter(None, (request.env.get("PYTHONPATH"), f"{HOME}/python")))
    if not has_gpus:
        defaults["NVIDIA_VISIBLE_DEVICES"] = ""  # Or a CUDA image would see all of the node's.
    identity = _literals(
        {
            "FOURNOS_JOB_NAME": request.job.name,
            "FOURNOS_CLUSTER": request.cluster,
            "FOURNOS_ATTEMPT": str(request.number),
            "FOURNOS_NODE_INDEX": str(node),
            "FOURNOS_NODE_COUNT": str(len(gang.nodes)),
            "FOURNOS_NODE_0_ADDRESS": gang.addresses[0],
            "FOURNOS_BARRIER_PORT": str(BARRIER_PORT),
        }
        | ({"FOURNOS_GPU_TYPE": request.hardware.gpu_type} if request.hardware else {})
    )
    if previous := request.previous:
        identity |= _literals(
            {"FOURNOS_PREVIOUS_CAUSE": previous.cause or "", "FOURNOS_PREVIOUS_CLUSTER": previous.cluster}
        )
    identity["FOURNOS_BARRIER_TOKEN"] = {"valueFrom": {"secretKeyRef": {"name": gang.name, "key": "barrier-token"}}}
    identity["FOURNOS_NODE_ADDRESSES"] = (
        {"value": ",".join(gang.addresses)}
        if len(gang.nodes) <= MAX_INLINE_ADDRESSES
        else {"valueFrom": {"configMapKeyRef": {"name": gang.name, "key": "addresses"}}}
    )
    theirs = {variable["name"]: variable for variable in own if variable["name"] not in identity}
    if gang.run.set_python_path and (path := dig(theirs, "PYTHONPATH", "value")):
        theirs["PYTHONPATH"] = {"value": f"{path}:{HOME}/python"}
    ours = {name: source for name, source in (_literals(defaults) | identity).items() if name not in theirs}
    return [{"name": name} | source for name, source in (ours | theirs).items()]


def _prompt_output(hang_timeout: int | None) -> dict[str, str]:
    """A runtime logs only whole lines. A bar of tqdm's that is not at the top begins one with each update."""
    if hang_timeout is None:
        return {}
    return {"PYTHONUNBUFFERED": "1", "TQDM_POSITION": "1", "TQDM_MININTERVAL": str(min(10, hang_timeout / 10))}


def _literals(values: dict[str, str]) -> dict[str, Json]:
    """The kubelet would expand `$(NAME)` and `$$`."""
    return {name: {"value": re.sub(r"\$(?=[$(])", "$$", value)} for name, value in values.items()}
