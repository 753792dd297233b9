"""What MPI and Torch need to find the gang."""

from importlib.resources import files

from fournos.api import Framework
from fournos.backends.native.gang import Gang
from hearth.objects import Json, dig

MPI_HOME = "/etc/mpi"
HOSTFILE = f"{MPI_HOME}/hostfile"
SSH = f"{MPI_HOME}/ssh"
SSH_PORT = 22
# On the host's network, port 22 belongs to the node's own sshd.
HOST_NETWORK_SSH_PORT = 2222
TORCH_PORT = 29500
TORCH_RENDEZVOUS_SECONDS = 900  # torchrun's own default


def hostfile(gang: Gang) -> str:
    separator = " slots=" if gang.run.framework is Framework.OPEN_MPI else ":"
    # By its hostname, mpirun knows its own pod. By an address that DNS does not have yet, it would ssh to itself.
    hosts = (gang.addresses[node] if node else gang.pod_name(node) for node in gang.working_nodes)
    return "".join(f"{host}{separator}{gang.run.slots_per_worker or 1}\n" for host in hosts)


def patient_ssh(gang: Gang) -> str:
    """The script at `SSH`, which waits for a worker as long as that may take to start."""
    script = files("fournos.backends.native").joinpath("ssh.sh").read_text()
    return script.replace("@STARTUP_TIMEOUT@", str(gang.run.startup_timeout_seconds))


def environment(gang: Gang, node: int) -> dict[str, str]:
    if gang.run.framework is Framework.TORCH:
        return {
            "PET_NNODES": str(len(gang.nodes)),
            "PET_NPROC_PER_NODE": str(gang.run.slots_per_worker or gang.gpus_per_pod or 1),
            "PET_NODE_RANK": str(node),
            "PET_MASTER_ADDR": gang.addresses[0],
            "PET_MASTER_PORT": str(TORCH_PORT),
            "PET_RDZV_CONF": _rendezvous_timeouts(gang),
        }
    return _mpi_environment(gang) if gang.run.framework.is_mpi and node == 0 else {}


def mpi_worker(gang: Gang, container: Json) -> Json:
    """The worker's main container, serving ssh and Ready only once it does."""
    port = _ssh_port(gang) or SSH_PORT
    defaults: Json = {"readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1}}
    if _runs_our_sshd(container):
        # sshd refuses keys in a mounted Secret, whose folder anyone may write to, unless StrictModes is off.
        defaults |= {"command": ["/usr/sbin/sshd", "-De"], "args": ["-o", "StrictModes=no", "-p", str(port)]}
        if gang.template(1)["spec"].get("hostNetwork"):
            defaults["ports"] = [{"name": "ssh", "containerPort": port}]  # The scheduler then keeps two of them apart.
    return container | {field: value for field, value in defaults.items() if not container.get(field)}


def _runs_our_sshd(container: Json) -> bool:
    return not container.get("command") and not container.get("args")


def _rendezvous_timeouts(gang: Gang) -> str:
    # Never less than without us: a pod that has started in time may have much to do before it calls torchrun.
    seconds = max(gang.run.startup_timeout_seconds, TORCH_RENDEZVOUS_SECONDS)
    # The static rendezvous reads the first, and c10d the others.
    return ",".join(f"{key}={seconds}" for key in ("timeout", "join_timeout", "read_timeout"))


def _ssh_port(gang: Gang) -> int | None:
    """None for a worker that starts and probes its sshd itself, and names no port: the image's ssh knows it."""
    worker = gang.nodes[-1]
    container = gang.main_container(worker)
    if _runs_our_sshd(container):
        default: int | None = HOST_NETWORK_SSH_PORT if gang.template(worker)["spec"].get("hostNetwork") else SSH_PORT
    else:
        default = None if dig(container, "readinessProbe", "exec") else SSH_PORT
    named = (port.get("containerPort") for port in container.get("ports") or () if port.get("name") == "ssh")
    candidates = (*named, dig(container, "readinessProbe", "tcpSocket", "port"))
    return next((port for port in candidates if isinstance(port, int)), default)


def _mpi_environment(gang: Gang) -> dict[str, str]:
    slots = str(gang.run.slots_per_worker or 1)
    port = f"-p {number} " if (number := _ssh_port(gang)) else ""
    # Nobody can know a new pod's host key.
    ssh = (
        f"{port}-i {gang.run.ssh_auth_mount_path}/id_rsa -o ConnectionAttempts=10 "
        "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR"
    )
    if gang.run.framework is Framework.INTEL_MPI:
        return {
            "I_MPI_HYDRA_HOST_FILE": HOSTFILE,
            "I_MPI_PERHOST": slots,
            "I_MPI_HYDRA_BOOTSTRAP_EXEC": SSH,
            "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": ssh,
        }
    if gang.run.framework is Framework.MPICH:
        return {
            "HYDRA_HOST_FILE": HOSTFILE,
            "HYDRA_LAUNCHER_EXEC": SSH,
            "HYDRA_LAUNCHER_EXTRA_ARGS": ssh,
            "HYDRA_LAUNCH_EXTRA_ARGS": ssh,
        }
    # Open MPI 5 ignores version 4's names, and would run every rank on the launcher and report success.
    return {
        "OMPI_MCA_orte_default_hostfile": HOSTFILE,
        "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        "OMPI_MCA_orte_set_default_slots": slots,
        "OMPI_MCA_plm_rsh_agent": SSH,
        "OMPI_MCA_plm_rsh_args": ssh,
        "PRTE_MCA_prte_default_hostfile": HOSTFILE,
        "PRTE_MCA_prte_keep_fqdn_hostnames": "true",
        "PRTE_MCA_prte_set_default_slots": slots,
        "PRTE_MCA_plm_ssh_agent": SSH,
        "PRTE_MCA_plm_ssh_args": ssh,
    }
