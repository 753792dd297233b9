"""The guard's script against real processes, in a PID namespace that stands in for a pod's."""

import os
import shutil
import subprocess
import time
from signal import SIGKILL, SIGTERM

import psutil
import pytest

from fournos.core.pods.guard import CHECK, CONTAINERS, EXPIRED_EXIT_CODE, FIRST, REPORT, SPARE
from tests.e2e import host
from tests.e2e.cluster import eventually
from tests.unit.pods.test_guard import MAIN, PRIVILEGED, fenced

GRACE, KILLED = 2, -SIGKILL
STUBBORN = "trap '' TERM; while true; do sleep 0.1; done"


class Pod:
    """Each container enters the namespace from outside, as under a container runtime."""

    def __init__(self, folder, shell):
        self.folder, self._shell = folder, folder / "sh"
        self._shell.symlink_to(shutil.which(shell))
        self.unshare = subprocess.Popen(
            ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sleep", "infinity"]
        )
        [self.pause] = eventually(psutil.Process(self.unshare.pid).children)
        eventually(self.pause.name, lambda name: name == "sleep")
        self.containers = []
        self.lease(600)

    def lease(self, seconds):
        expiry = int(time.time()) + seconds
        (self.folder / "new").write_text(str(expiry))
        (self.folder / "new").replace(self.folder / "lease")
        return expiry

    def start(self, *argv, **options):
        enter = ("nsenter", f"--target={self.pause.pid}", "--pid", "--mount")
        self.containers.append(subprocess.Popen([*enter, *argv], **options))
        return self.containers[-1]

    def guard(self, name, *wrapper, capabilities="-all,+kill"):
        inits = fenced(terminationGracePeriodSeconds=GRACE, containers=[MAIN | PRIVILEGED])["spec"]["initContainers"]
        [container] = (each for each in inits if each["name"] == name)
        env = {each["name"]: each["value"].replace("$$", "$") for each in container["env"]}
        env |= {"STATE": self.folder, "LEASE": self.folder / "lease", "REPORT": self.folder / f"{name}.report"}
        argv = ("setpriv", f"--bounding-set={capabilities}", *wrapper, self._shell, *container["command"][1:])
        return self.start(*argv, env=env | {"PATH": os.environ["PATH"]})

    def arm(self):
        guards = [self.guard(name) for name in CONTAINERS]
        eventually(lambda: all((self.folder / f"{name}.armed").exists() for name in CONTAINERS))
        return guards

    def program(self, script, *wrapper):
        """Returns once the script has printed a line."""
        (self.folder / "gate-main-main/open").mkdir(parents=True, exist_ok=True)
        program = self.start(*wrapper, "sh", "-c", script, stdout=subprocess.PIPE, text=True)
        program.stdout.readline()
        return program

    def report(self, name=FIRST):
        return (self.folder / f"{name}.report").read_text().strip()

    def orphans(self):
        return [each for each in self.pause.children(recursive=True) if each.status() != psutil.STATUS_ZOMBIE]


def send(container, signal):
    [first] = psutil.Process(container.pid).children()
    first.send_signal(signal)


@pytest.fixture(params=["busybox", "bash"])
def pod(request, tmp_path):
    host.prepare()
    pod = Pod(tmp_path, request.param)
    yield pod
    pod.unshare.kill()
    for process in (pod.unshare, *pod.containers):
        process.communicate()


def test_sigterm_comes_at_the_expiry_and_sigkill_after_the_grace_period(pod):
    first, spare = pod.arm()
    other_user = ("setpriv", "--reuid=1234", "--regid=1234", "--clear-groups")
    polite = pod.program("trap 'date +%s; exit 0' TERM; echo; while true; do sleep 0.1; done", *other_user)
    stubborn = pod.program(f"trap '' TERM; (setsid sleep 600 &); sleep 600 & echo; {STUBBORN}", *other_user)
    expiry = pod.lease(2)
    assert first.wait(30) == EXPIRED_EXIT_CODE
    assert pod.report() == f"{REPORT}{expiry}"
    assert polite.wait(30) == 0
    assert expiry <= int(polite.stdout.readline()) < expiry + GRACE
    assert stubborn.wait(30) == KILLED
    assert time.time() >= expiry + GRACE
    eventually(pod.orphans, lambda left: not left, timeout=10)
    send(spare, SIGTERM)
    assert spare.wait(30) == EXPIRED_EXIT_CODE


def test_a_program_that_the_kubelet_is_stopping_gets_no_second_sigterm_and_is_killed_in_time(pod):
    pod.arm()
    program = pod.program("trap 'exit 0' TERM; echo; while true; do sleep 0.1; done")
    (pod.folder / "stopping").write_text("yes")
    expiry = pod.lease(1)
    assert program.wait(30) == KILLED
    assert time.time() >= expiry + GRACE


def test_a_program_that_keeps_changing_its_pid_is_stopped(pod):
    pod.arm()
    hopper = pod.program("trap '' TERM; hop() { sleep 0.02; hop & }; hop; echo")
    pod.lease(1)
    hopper.communicate(timeout=30)  # Its output ends with the last process that holds it.
    assert not pod.orphans()


@pytest.mark.parametrize("lease", [None, "", "soon", "-5", "9" * 30], ids=["gone", "empty", "text", "negative", "huge"])
def test_an_unreadable_lease_has_expired(pod, lease):
    first, _ = pod.arm()
    program = pod.program("echo; exec sleep 600")
    (pod.folder / "lease").unlink()
    if lease is not None:
        (pod.folder / "lease").write_text(lease)
    assert first.wait(30) == EXPIRED_EXIT_CODE
    assert program.wait(30) == -SIGTERM


@pytest.mark.parametrize("left", [-60, 5], ids=["stale", "nearly stale"])
def test_before_the_start_a_stale_lease_closes_the_gate_until_it_is_renewed(pod, left):
    gate = pod.folder / "gate-main-main"
    pod.lease(left)
    guards = [pod.guard(name) for name in CONTAINERS]
    for _ in ("before it is armed", "and after"):
        pod.lease(left)
        eventually(gate.is_file, timeout=30)
        pod.lease(600)
        eventually(lambda: not gate.exists() and (pod.folder / f"{SPARE}.armed").exists(), timeout=30)
    assert [guard.poll() for guard in guards] == [None, None]


def test_neither_a_restart_nor_a_late_renewal_undoes_the_expiry(pod):
    first, spare = pod.arm()
    pod.program("echo").wait(30)
    expiry = pod.lease(0)
    first.wait(30)
    send(spare, SIGKILL)
    spare.wait(30)
    pod.lease(600)
    late = pod.program(f"echo; {STUBBORN}")
    pod.guard(SPARE)
    assert late.wait(30) == KILLED
    assert pod.report(SPARE) == f"{REPORT}{expiry}"


@pytest.mark.parametrize("victim", [0, 1], ids=CONTAINERS)
def test_either_container_does_the_work_alone(pod, victim):
    guards = pod.arm()
    program = pod.program(f"trap '' TERM; echo; {STUBBORN}")
    send(guards[victim], SIGKILL)
    pod.lease(1)
    assert program.wait(30) == KILLED


def test_a_programs_own_signals_do_not_disarm_it(pod):
    guards = pod.arm()
    signals = "for signal in HUP INT QUIT USR1 TERM TSTP 40; do kill -s $signal -- -1; done"
    names = "pkill -9 -x busybox; pkill -9 -x sh; pkill -9 -x bash; pkill -9 -f 'exp[i]r|gate-ma[i]n'"
    only_in_the_pod = '[ $PPID = 0 ] && [ "$(cat /proc/1/comm)" = sleep ] || exit'
    program = pod.program(
        f"{only_in_the_pod}; printf tidy >/proc/$$/comm; trap '' TERM; {signals}; {names}; echo; {STUBBORN}"
    )
    expiry = pod.lease(2)
    assert guards[0].wait(30) == EXPIRED_EXIT_CODE
    assert program.wait(30) == KILLED
    assert time.time() >= expiry + GRACE


def test_when_the_pod_ends_it_waits_for_the_program_and_no_longer(pod):
    guards = pod.arm()
    program = pod.program("echo; sleep 2")
    for guard in guards:
        send(guard, SIGTERM)
    assert [guard.wait(30) for guard in guards] == [0, 0]
    assert program.wait(0.5) == 0


def test_it_refuses_to_act_where_it_could_not_keep_its_promise(pod):
    assert pod.guard(FIRST, capabilities="-all").wait(30) == 78
    assert "KILL" in pod.report()


@pytest.mark.parametrize(("is_guarded", "code"), [(True, 0), (False, 78)])
def test_the_check_passes_only_if_a_signal_reaches_it(pod, is_guarded, code):
    if is_guarded:
        pod.arm()
    assert pod.guard(CHECK).wait(60) == code


def test_it_refuses_to_act_outside_a_pod(pod):
    """The namespace is made to look like a machine's."""
    pod.lease(-60)
    bystander = pod.program("echo; sleep 600")
    assert pod.guard(FIRST, "timeout", "30").wait(30) == 78  # Its parent is in sight.
    pod.program("sleep 600 & echo").wait(30)  # PID 1 has a child.
    assert pod.guard(SPARE).wait(30) == 78
    assert "not in a pod" in pod.report(SPARE)
    assert bystander.poll() is None
