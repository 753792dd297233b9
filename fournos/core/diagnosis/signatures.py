"""What the lines of a crashed program mean: one table, in RE2's syntax. The first row that matches a line decides."""

from dataclasses import dataclass
from enum import Enum, auto

import re2  # type: ignore[import-untyped]


class Meaning(Enum):
    HARDWARE = auto()  # Only broken hardware produces it.
    DEVICE = auto()  # Hardware and programs both cause it.
    NETWORK = auto()  # A device error that a dead peer also causes.
    CERTAINLY_PROGRAM = auto()  # Out of memory, or a failed assertion.
    PROGRAM = auto()  # Any other error of the program's own.
    TIMEOUT = auto()  # A collective timed out.
    ECHO = auto()  # What the peers of a dead rank print.
    KILLED = auto()  # A rank died of a signal, and may have printed nothing.
    CHAINED = auto()  # The next exception only follows from an earlier one.
    PROGRESS = auto()  # The program is at work.
    NOTHING = auto()  # A near miss, or a launcher's summary.


@dataclass(frozen=True)
class Signature:
    meaning: Meaning
    pattern: str
    source: str


# CUDA is closed: its header names the errors and their causes, and cudaGetErrorString has the words.
_CUDA = "CUDA, include/driver_types.h"
_HIP = "ROCm/clr, hipamd/src/hip_error.cpp"
_ROCR = "ROCm/ROCR-Runtime, runtime/hsa-runtime/core/runtime/runtime.cpp"
_NVML = "NVML, nvml.h and pynvml.py"
_NCCL = "NVIDIA/nccl (and ROCm/rccl), src/"
_TORCH = "pytorch/pytorch, "
_C10D = _TORCH + "torch/csrc/distributed/c10d/"
_ELASTIC = _TORCH + "torch/distributed/elastic/"
_GLOO = "pytorch/gloo, gloo/transport/tcp/"
_PYTHON = "python/cpython, Lib/traceback.py"
_CUSTOM = "no library: what programs commonly print"

# How PyTorch and mpirun mark the output of a rank.
RANK = r"\[(?:rank|default|\d+,)?(\d+)\](?:<std(?:out|err)>)?:"
# What libraries put before the words of a CUDA or HIP error. The words alone may be anybody's prose.
_REPORTED = (
    r"(?:(?:CUDA|HIP)(?: driver)? [Ee]rror: |runtime error \(\d+\) : |CUDA_ERROR_\w+: |(?:cuda|hip)Error\w+: "
    r"|(?:Cuda|HIP) failure (?:\d+ )?'|Error \d+: |Error \[(?:CUDA|HIP)\]: )"
)
_GPU = r"(?i:cuda|\bhip).*"
_WORD = r"(?:^|[\s:\]])"


def _rows(meaning: Meaning, *rows: tuple[str, str]) -> list[Signature]:
    return [Signature(meaning, pattern, source) for pattern, source in rows]


SIGNATURES = (
    *_rows(
        Meaning.CHAINED,
        (r"During handling of the above exception|The above exception was the direct cause", _PYTHON),
        (r"Exception ignored (?:in|on|while)", "python/cpython, Python/errors.c"),
    ),
    *_rows(
        Meaning.NOTHING,
        # The source lines of a traceback, plain or in a box.
        (rf"^(?:{RANK})*(?:    |\t|\s*│)|\braise \w[\w.]*\(|\bprint\(", _PYTHON),
        (r"ChildFailedError|ProcessRaisedException", _ELASTIC + "multiprocessing/errors/__init__.py"),
        (r"CalledProcessError: .*(?:torchrun|deepspeed|mpirun|python)", "python/cpython, Lib/subprocess.py"),
        (r"Assertion `false && \"GPU ", _ROCR),
        (r"\w+Warning: |^wandb: ", _CUSTOM),
    ),
    *_rows(
        Meaning.CERTAINLY_PROGRAM,
        (r"(?:CUDA|HIP) out of memory|OutOfMemoryError", _TORCH + "c10/cuda/CUDACachingAllocator.cpp"),
        (rf"{_REPORTED}out of memory", f"{_CUDA}; {_HIP}"),
        (r"DefaultCPUAllocator: (?:can't allocate|not enough) memory", _TORCH + "c10/core/impl/alloc_cpu.cpp"),
        (r"out of shared memory|insufficient shared memory", _TORCH + "torch/csrc/DataLoader.cpp"),
        (r"OOM when allocating tensor|RESOURCE_EXHAUSTED: Out of memory", "TensorFlow's and XLA's allocators"),
        (r"device-side assert triggered|[Aa]ssertion `.*[`'] failed", f"{_CUDA}; {_HIP}"),
        (rf"{_WORD}(?:Assertion|Memory)Error\b", _PYTHON),
    ),
    # No GPU library raises these, whatever their message quotes.
    *_rows(Meaning.PROGRAM, (rf"{_WORD}(?:Key|Index|Type|Name|Attribute|Syntax|FileNotFound)Error: ", _PYTHON)),
    *_rows(
        Meaning.NOTHING,
        (r"[\"'`](?:\w+: )?(?:CUDA|HIP) error: ", _CUSTOM),
        (r"(?i)\b(?:retrying|skipping|ignoring|ignored|continuing|handled|recovered|falling back)\b", _CUSTOM),
        # Printed wherever there is no GPU, before it goes on with the CPU.
        (r"failed call to cuInit", "tensorflow/tensorflow, stream_executor/cuda/cuda_driver.cc"),
    ),
    *_rows(
        Meaning.HARDWARE,
        (rf"{_REPORTED}uncorrectable ECC error encountered", f"{_CUDA}; {_HIP}"),
        (rf"{_REPORTED}uncorrectable NVLink error detected", _CUDA),
        (r"NVMLError_GpuIsLost: |device handle for .*: GPU is lost|NVRM: .*GPU has fallen off the bus", _NVML),
        (r"HW Exception by GPU node-\d+ .* reason :ECC|fault by GPU node-\d+ .* Reason: [DS]RAM ECC failure", _ROCR),
    ),
    *_rows(
        Meaning.DEVICE,
        (rf"{_GPU}(?:an illegal memory access was encountered|unspecified launch failure)", f"{_CUDA}; {_HIP}"),
        (rf"{_GPU}(?:an illegal instruction was encountered|the launch timed out and was terminated)", _CUDA),
        (rf"{_GPU}Invalid access of peer GPU memory over nvlink or a hardware error", _CUDA),
        (rf"{_REPORTED}(?:unknown error|system not yet initialized)", _CUDA),
        (rf"{_REPORTED}(?:all )?CUDA-capable device.* busy or unavailable", _CUDA),
        (rf"{_REPORTED}no (?:CUDA|ROCm)-capable device is detected", f"{_CUDA}; {_HIP}"),
        (r"Error: (?:No (?:CUDA|HIP) GPUs are available|CUDA unknown error)", _TORCH + "c10/cuda/CUDAFunctions.cpp"),
        (r"(?:Memory access fault|HW Exception) by GPU node-\d+", _ROCR),
    ),
    *_rows(Meaning.NETWORK, (r"NET/IB\w* ?: ?Got completion (?:from peer|with error)", _NCCL + "transport/net_ib.cc")),
    *_rows(
        Meaning.TIMEOUT,
        (r"Watchdog caught collective operation timeout|watchdog got stuck for \d", _C10D + "ProcessGroupNCCL.cpp"),
        (r"NCCL timeout in: ", _C10D + "NCCLUtils.cpp"),
        (r"Timed out waiting \d+ms for (?:recv|send) operation to complete", _GLOO + "unbound_buffer.cc"),
    ),
    *_rows(
        Meaning.PROGRAM,
        (r"ncclInvalid(?:Usage|Argument): |invalid (?:usage|argument) \(run with NCCL_DEBUG", _C10D + "NCCLUtils.cpp"),
        (r"Duplicate GPU detected", _NCCL + "init.cc"),
    ),
    *_rows(
        Meaning.ECHO,
        (r"Connection (?:reset|closed) by (?:remote )?peer", f"{_GLOO}pair.cc; {_NCCL}misc/socket.cc"),
        (r"gloo/transport/|Application timeout caused pair closure", _GLOO + "unbound_buffer.cc"),
        (r"remote process exited or there was a network error", _NCCL + "init.cc"),
        # These only wrap NCCL's last error, which has a line of its own.
        (r"NCCL [Ee]rror(?: in| \d+)?: |nccl\w+Error: |NCCL communicator was aborted", _C10D + "NCCLUtils.cpp"),
        (r"Received a dump signal due to a collective timeout", _C10D + "ProcessGroupNCCL.cpp"),
        (r"Dist(?:Network|Store)Error|BrokenPipeError|ConnectionResetError", _C10D + "TCPStore.cpp"),
        (r"Rendezvous\w*Error|SignalException|failed \(exitcode: -15\)", _ELASTIC + "multiprocessing/api.py"),
        (r"DataLoader worker .* killed by signal: Terminated", _TORCH + "torch/csrc/DataLoader.cpp"),
        (r"Horovod has been shut down", "horovod/horovod, horovod/common/common.h"),
    ),
    *_rows(
        Meaning.KILLED,
        (r"failed \(exitcode: -(?:4|7|8|9|11)\)", _ELASTIC + "multiprocessing/api.py"),
        (r"ProcessExitedException: ", _TORCH + "torch/multiprocessing/spawn.py"),
        (r"noticed that process rank .* exited on signal", "open-mpi/ompi, help-orterun.txt"),
    ),
    *_rows(Meaning.PROGRAM, (rf"{_WORD}(?:\w+\.)*(?:[A-Z]\w*Error|\w*Exception)(?:: |$)|what\(\): ", _PYTHON)),
    *_rows(
        Meaning.PROGRESS,
        (r"(?i)\b(?:step|iter|iteration|epoch|batch)\W{0,3}\d|loss\W{1,4}\d|\d(?:it/s|s/it)", _CUSTOM),
    ),
)


def _compile() -> re2.Set:
    patterns = re2.Set.SearchSet()
    for signature in SIGNATURES:
        patterns.Add(signature.pattern)
    patterns.Compile()
    return patterns


_PATTERNS = _compile()


def signature_of(line: str) -> Signature | None:
    """One pass over the line, however many rows there are."""
    rows = _PATTERNS.Match(line.encode(errors="replace"))
    return SIGNATURES[min(rows)] if rows else None
