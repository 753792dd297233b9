"""The node conditions by which the health agents that clusters already run say that a machine is broken."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class BrokenCondition:
    type: str
    status: str
    source: str = ""
    except_reasons: tuple[str, ...] = ()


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
