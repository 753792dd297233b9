from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from fournos.core.diagnosis.first_fault import MAX_LINE, PodEnd, Verdict, first_fault, scan
from hearth.inventory.verdicts import says_broken

HERE = Path(__file__).parent
REPORTS = [report for file in sorted(HERE.glob("reports/*.yaml")) for report in yaml.safe_load(file.read_text())]
START = datetime(2026, 1, 1, tzinfo=UTC)

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
NVLINK = "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
BUG = "ValueError: the shapes differ"
ECHO = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [192.0.2.1]:4000"
TIMEOUT = "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)"
IB = "NCCL WARN NET/IB: Got completion from peer 192.0.2.1<4000> with status=IBV_WC_RETRY_EXC_ERR(12)"
CHAIN = "During handling of the above exception, another exception occurred:"
STEPS = "~ 2\nstep 1 loss 0.5\n~ 2\nstep 2 loss 0.4"
NEAR_MISSES = [
    "| GPU  Name   Persistence-M | Bus-Id   Disp.A | Volatile Uncorr. ECC |",
    "frame #3: <unknown function> + 0xecc1 (0x7fecc0 in libc10.so)",
    f"    raise {ECC}",
    '[rank3]:     if "CUDA error: uncorrectable ECC error encountered" in str(error):',
    '(Worker pid=7) ERROR     raise RuntimeError("CUDA error: uncorrectable ECC error encountered")',
    f"│ ❱ 12 │ # {ECC} │",
    f"WARNING {ECC}; retrying",
    f"fatal_errors = ['{ECC}']",
    "We restart on an uncorrectable ECC error encountered by any rank, or if a GPU has fallen off the bus",
    f"KeyError: {ECC}",
    f"AssertionError: expected {ECC}",
    "E cuda_driver.cc:266] failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected",
    "UserWarning: CUDA initialization: Error 802: system not yet initialized",
]


def torchrun_summary(code):
    frames = [f'  File "/opt/torch/distributed/run.py", line {n}, in run\n    launch()' for n in range(100)]
    return "\n".join(
        [
            "W0101 api.py:897] Sending process 71 closing signal SIGTERM",
            f"E0101 api.py:869] failed (exitcode: {code}) local_rank: 0 (pid: 70) of binary: /usr/bin/python",
            "Traceback (most recent call last):",
            *frames,
            "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
            "train.py FAILED",
            "Root Cause (first observed failure):",
            f"  exitcode  : {code} (pid: 70)",
            "  error_file: <N/A>",
        ]
    )


def pod(log, exit=1, torchrun=None, oom_killed=False):
    """A line `~ N` lets N seconds pass, and a log of None cannot be read."""
    now, lines = START, []
    for line in f"{log or ''}\n{torchrun_summary(torchrun) if torchrun else ''}".split("\n"):
        if line.startswith("~ "):
            now += timedelta(seconds=float(line[2:]))
        else:
            now += timedelta(milliseconds=1)
            lines.append((now, line))
    ended_at = None if exit is None else now.replace(microsecond=0) + timedelta(seconds=1)
    return {"log": log and scan(lines), "exit_code": exit, "ended_at": ended_at, "oom_killed": oom_killed}


def gang(*pods):
    return [PodEnd(f"pod-{index}", f"node-{index}", **fields) for index, fields in enumerate(pods)]


def running(log):
    return pod(log, exit=None)


def judged(report):
    return first_fault(gang(*(pod(**fields) for fields in report["pods"])), shows_node=not report.get("mpi"))


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report["report"].split("/", 3)[3])
def test_a_public_report_gets_its_verdict(report):
    fault = judged(report)
    assert (fault.verdict, fault.pod) == (report.get("missed_as", report["verdict"]), f"pod-{report.get('first', 0)}")
    assert fault.certainly_program == report.get("certain", False)
    assert (report["label"], fault.verdict) != ("program", Verdict.HARDWARE)
    assert not (report.get("mpi") and fault.node)


def test_the_published_table_is_true():
    assert len({report["report"] for report in REPORTS}) == len(REPORTS) >= 60
    counts = Counter((report["label"], judged(report).verdict) for report in REPORTS)
    page = (HERE.parents[2] / "docs/contributors/verdicts.md").read_text()
    assert f"{len(REPORTS)} public reports" in page
    for label in {report["label"] for report in REPORTS}:
        assert f"| {label} | {' | '.join(str(counts[label, verdict]) for verdict in Verdict)} |" in page


CASES = {
    "an error outranks an echo that exited first": ([pod(ECHO), pod(f"{ECC}\n~ 30")], "hardware", 1, "node-1"),
    "the rank with the error is still running": ([pod(f"~ 1\n{ECHO}"), running(ECC)], "hardware", 1, "node-1"),
    "it is stuck until its peers time out": ([pod(f"~ 600\n{TIMEOUT}"), running(ECC)], "hardware", 1, "node-1"),
    "a stuck bug is no hang": ([pod(f"~ 600\n{TIMEOUT}"), running(BUG)], "program", 1, "node-1"),
    "a bug that exits 0 is no hang": ([pod(f"~ 600\n{TIMEOUT}"), pod(BUG, exit=0)], "program", 1, None),
    "a bug before an ECC error": ([pod(f"~ 1\n{ECC}"), pod(BUG)], "program", 1, "node-1"),
    "a bug just after a peer's device error": ([pod(ILLEGAL), pod(f"~ 2\n{BUG}")], "program", 1, "node-1"),
    "an ECC error just after a device error": ([pod(ILLEGAL), pod(f"~ 2\n{ECC}")], "hardware", 1, "node-1"),
    "a device error on every node": ([pod(ILLEGAL), pod(ILLEGAL)], "device", 0, None),
    "an NVLink error on every node": ([pod(NVLINK), pod(NVLINK)], "hardware", 0, None),
    "a handled error, then a bug": ([pod(f"{ECC}\n[rank0]: {BUG}")], "program", 0, "node-0"),
    "a handled error, then work": ([pod(f"{ECC}\n{STEPS}")], "program", 0, "node-0"),
    "a handled error, then other output": ([pod(f"{ECC}\n~ 300\nhello")], "program", 0, "node-0"),
    "a handled error, then a long silence": ([pod(f"{ECC}\n~ 600")], "program", 0, "node-0"),
    "a quiet rank's old error": ([pod(f"~ 600\n{BUG}"), running(ECC)], "program", 0, "node-0"),
    "a quiet rank's error that the gang outlived": ([pod(f"{STEPS}\n{BUG}"), running(ECC)], "program", 0, "node-0"),
    "an error in a pod that succeeded": ([pod(ECC, exit=0), pod("~ 9")], "program", 1, "node-1"),
    "a handled OOM, then an ECC error": ([pod(f"{OOM}\n{STEPS}\n{ECC}")], "hardware", 0, "node-0"),
    "a last progress bar": ([pod(f"{ECC}\n~ 3\n 5%| 5/99 [2.0it/s]")], "hardware", 0, "node-0"),
    "a handler that fails too": ([pod(f"{ECC}\n{CHAIN}\n{BUG}")], "hardware", 0, "node-0"),
    "a peer's handler that fails": ([pod(f"{ECHO}\n{CHAIN}\n{BUG}"), pod(f"~ 1\n{ECC}")], "hardware", 1, "node-1"),
    "another rank's later error": ([pod(f"[rank1]: {ECC}\n[rank0]: {BUG}")], "hardware", 0, "node-0"),
    "a timeout": ([pod(TIMEOUT), running("step 1")], "hung", 0, None),
    "a timeout with an unread log": ([pod(TIMEOUT), running(None)], "program", 0, None),
    "a timeout after a silent death": ([pod(f"~ 600\n{TIMEOUT}"), pod("step 1", exit=139)], "program", 1, "node-1"),
    "a timeout long after a pod failed": ([pod(f"~ 600\n{TIMEOUT}"), pod(ECHO)], "program", 0, None),
    "a silent death after a timeout": ([pod(TIMEOUT), pod("~ 30", exit=137)], "hung", 0, None),
    "a network error": ([pod(IB), running("step 1")], "device", 0, None),
    "a network error from a dead peer": ([pod(IB), pod(f"~ 9\n{BUG}")], "program", 1, "node-1"),
    "a network error with an unread log": ([pod(IB), running(None)], "program", 0, None),
    "a killed rank beside an echo": ([pod(ECHO), pod(ECHO, torchrun=-9)], "program", 1, "node-1"),
    "only echoes": ([pod(ECHO), pod(f"~ 1\n{ECHO}")], "program", 0, None),
    "no log at all": ([pod(None)], "program", 0, "node-0"),
}


@pytest.mark.parametrize(("pods", "verdict", "index", "node"), CASES.values(), ids=CASES)
def test_the_first_fault(pods, verdict, index, node):
    fault = first_fault(gang(*pods))
    assert (fault.verdict, fault.pod, fault.node) == (verdict, f"pod-{index}", node)
    assert first_fault(gang(*pods)[::-1]) == fault
    assert first_fault(gang(*pods), shows_node=False).node is None


def test_a_gang_without_a_failed_pod_has_no_fault():
    assert first_fault(gang(running(ECC), pod(ECC, exit=0))) is None


def test_a_pod_that_was_oom_killed_is_certainly_the_programs_fault():
    fault = first_fault(gang(pod(ILLEGAL), pod("~ 9", exit=137, oom_killed=True)))
    assert (fault.verdict, fault.pod, fault.certainly_program) == (Verdict.PROGRAM, "pod-1", True)


@pytest.mark.parametrize("line", NEAR_MISSES)
def test_a_near_miss_does_not_count(line):
    assert first_fault(gang(pod(line))).verdict == Verdict.PROGRAM


@pytest.mark.parametrize(
    "line",
    [
        "HW Exception by GPU node-2 (Agent handle: 0x55aa10) reason :ECC",
        "Memory access fault by GPU node-2 (Agent handle: 0x55aa10) on address 0x7f00. Reason: DRAM ECC failure.",
        "RuntimeError: HIP error: uncorrectable ECC error encountered",
        "NCCL WARN Cuda failure 214 'uncorrectable ECC error encountered'",
        "pynvml.NVMLError_GpuIsLost: GPU is lost",
    ],
)
def test_other_words_for_broken_hardware(line):
    assert first_fault(gang(pod(line))).verdict == Verdict.HARDWARE


@pytest.mark.parametrize(
    "line",
    [
        f"\x1b[1;35mRuntimeError\x1b[0m: \x1b[35m{ECC[14:]}\x1b[0m\r",
        " 1%| 1/99 [2.0it/s]\r" * 5000 + ECC,
        "\x00\udcff\ufffd" * 100_000 + ECC,
        f"{ECC} " + "x" * 1_000_000,
        f"{ECC} password=hunter2hunter2",
    ],
    ids=["colours", "carriage returns", "binary", "huge", "secret"],
)
def test_the_line_is_short_clean_and_shows_the_error(line):
    fault = first_fault(gang(pod(line, torchrun=1)))
    assert fault.verdict == Verdict.HARDWARE
    assert ECC[14:] in fault.line
    assert len(fault.line) <= MAX_LINE
    assert fault.line.isprintable()
    assert "hunter2" not in fault.line


noise = st.lists(st.sampled_from([*NEAR_MISSES, "step 3", "~ 1", "~ 200"]) | st.text().map("> {!r}".format), max_size=6)
handled = st.sampled_from(["", ECC, ILLEGAL, f"{NVLINK}\n{STEPS}"])
peers = st.lists(st.tuples(st.sampled_from([ECHO, TIMEOUT, IB, ILLEGAL, "", None]), st.sampled_from([1, 134, None])))


@settings(max_examples=100)
@given(noise, handled, st.sampled_from([BUG, OOM, "AssertionError"]), st.sampled_from(["", "[rank3]: "]), peers)
def test_a_bug_is_the_programs_whatever_surrounds_it(noise, handled, bug, prefix, peers):
    culprit = pod("\n".join([*noise, handled, prefix + bug]), torchrun=1)
    later = (culprit["ended_at"] - START).total_seconds()
    others = [pod(None, exit=None) if log is None else pod(f"~ {later}\n{log}", exit) for log, exit in peers]
    fault = first_fault(gang(culprit, *others))
    assert (fault.verdict, fault.pod) == (Verdict.PROGRAM, "pod-0")


@pytest.mark.parametrize(
    ("kind", "status", "reason", "broken"),
    [
        ("AcceleratedHardwareReady", "False", "NvidiaXID79Error", True),
        ("AcceleratedHardwareReady", "False", "NvidiaXID31Error", False),
        ("AcceleratedHardwareReady", "True", None, False),
        ("GpuMemWatch", "True", None, True),
        ("GpuMemWatch", "Unknown", None, False),
        ("MemoryPressure", "True", None, False),
    ],
)
def test_a_nodes_own_verdict(kind, status, reason, broken):
    assert says_broken({"type": kind, "status": status, "reason": reason}) == broken
