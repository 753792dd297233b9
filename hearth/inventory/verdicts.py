"""How a node says that it is broken: by a health agent's condition, or by a fall in its allocatable GPUs."""

from collections.abc import Iterable, Mapping
from typing import Any

from hearth.api import BrokenCondition
from hearth.objects import quantity

_EKS = "aws/eks-node-monitoring-agent, docs/node-health-issues.adoc"
_NVSENTINEL = "NVIDIA/NVSentinel, docs/INTEGRATIONS.md"
_NPD = "kubernetes/node-problem-detector, config/kernel-monitor.json"
_GKE = "GoogleCloudPlatform/container-engine-accelerators, pkg/gpu/nvidia/health_check/health_checker.go"
_AKS = "MicrosoftDocs/azure-aks-docs, articles/aks/node-problem-detector.md"

# Left out, because a program can cause them: EKS's KernelReady (no PIDs left) and ContainerRuntimeReady (a pod that
# does not end), and AKS's XIDErrors, whose manual excepts no Xid. Left out, because the machine may still work:
# conditions on heat, power, clocks, flapping links, restarts of daemons and EKS's NetworkingReady.
BROKEN_CONDITIONS = (
    # Older agents count Xid 13 and 31, which a program's bad address causes. DCGMError is the agent's own trouble.
    BrokenCondition("AcceleratedHardwareReady", "False", _EKS, ("NvidiaXID13Error", "NvidiaXID31Error", "DCGMError")),
    BrokenCondition("StorageReady", "False", _EKS),
    BrokenCondition("GpuMemWatch", "True", _NVSENTINEL),
    BrokenCondition("GpuNvlinkWatch", "True", _NVSENTINEL),
    BrokenCondition("GpuPcieWatch", "True", _NVSENTINEL),
    BrokenCondition("GpuInforomWatch", "True", _NVSENTINEL),
    # Only for an Xid that calls for a repair; the others become Events.
    BrokenCondition("SysLogsXIDError", "True", _NVSENTINEL),
    BrokenCondition("SysLogsSXIDError", "True", _NVSENTINEL),
    BrokenCondition("SysLogsGPUFallenOff", "True", _NVSENTINEL),
    BrokenCondition("KernelDeadlock", "True", _NPD),
    BrokenCondition("ReadonlyFilesystem", "True", _NPD),
    BrokenCondition("XfsShutdown", "True", _NPD),
    BrokenCondition("CperHardwareErrorFatal", "True", _NPD),
    # Xid 48, 63, 64, 79, 119, 120, 123 and 140.
    BrokenCondition("XidCriticalError", "True", _GKE),
    BrokenCondition("ReadOnlyRootFileSystem", "True", "GKE, as its nodes show it"),
    BrokenCondition("GPUMissing", "True", _AKS),
    BrokenCondition("NVLinkStatusInactive", "True", _AKS),
    BrokenCondition("FilesystemCorruptionProblem", "True", _AKS),
)


def says_broken(condition: Mapping[str, Any], known: Iterable[BrokenCondition] = BROKEN_CONDITIONS) -> bool:
    """Whether one entry of a Node's `status.conditions` is a verdict against the machine."""
    return any(
        (condition.get("type"), condition.get("status")) == (broken.type, broken.status)
        and condition.get("reason") not in broken.except_reasons
        for broken in known
    )


def with_known(added: Iterable[BrokenCondition]) -> dict[str, BrokenCondition]:
    """By type. An administrator's entry replaces ours, so that one of ours can be narrowed."""
    return {each.type: each for each in (*BROKEN_CONDITIONS, *added)}


def of_conditions(conditions: Iterable[Mapping[str, Any]], known: Mapping[str, BrokenCondition]) -> str | None:
    """In words. The condition's message is left out, because agents rewrite it all the time."""
    for each in conditions:
        if each["type"] in known and says_broken(each, [known[each["type"]]]):
            reason = f" ({each['reason'][:100]})" if each.get("reason") else ""
            return f"its condition {each['type']} is {each['status']}{reason}"
    return None


def of_gpus(before: Mapping[str, float], allocatable: Mapping[str, float], capacity: Mapping[str, Any]) -> str | None:
    """A kubelet keeps an unhealthy GPU in the capacity, whereas a change of MIG or sharing moves both figures.

    A fall to none is no verdict: every restart of the device plugin looks like that.
    """
    for resource in ("nvidia.com/gpu", "amd.com/gpu"):
        old, new = int(before.get(resource, 0)), int(allocatable.get(resource, 0))
        if 0 < new < old and old <= quantity(capacity.get(resource, 0)):
            return f"its allocatable GPUs fell from {old} to {new}"
    return None
