"""The daemon with one thing broken, to show that each check of the chaos run can fail."""

import sys
from dataclasses import replace

from fournos.api import Cause
from fournos.backends.native.backend import NativeBackend
from fournos.backends.native.target import Target
from fournos.core.accounting.ledger import Ledger
from fournos.core.attempts import crashes, failure_policy
from fournos.core.diagnosis.first_fault import Verdict
from fournos.core.failover import fence, redirect
from fournos.core.fleet import ClusterView
from fournos.core.queueing import admission
from fournos.daemon import main as daemon
from hearth.kueue import SLOTS, Quantity
from hearth.quota import desired, holds


def forget_missing_workloads():
    converge = admission._converge

    def broken(s, demand):
        decision = converge(s, demand)
        return replace(decision, effects=()) if s.workload is None and s.status.phase == "Pending" else decision

    admission._converge = broken


def release_without_stopping():
    async def nothing(*_):
        return True

    observe = NativeBackend.observe

    def blind_once_stopped(self, request):
        return replace(observe(self, request), members=()) if request.attempt_uid in stopped else observe(self, request)

    async def stop(_, request, mode):
        stopped.add(request.attempt_uid)
        return True

    stopped = set()
    NativeBackend.stop, NativeBackend.discard, NativeBackend.observe = stop, nothing, blind_once_stopped
    Target.list_attempts = lambda *_: []


def ignore_quarantines():
    ClusterView.out_of_service, ClusterView.takes_work, ClusterView.answers = False, True, True
    desired.hold = lambda *_: None
    admission._paced = lambda s, workload, refusal: admission.launch.begin(s, workload.flavor)


def count_twice():
    begin = redirect.begin

    def broken(*args):
        status, events = begin(*args)
        return replace(status, redirect_count=status.redirect_count + 1), events

    redirect.begin = broken


def restore_one_gpu_too_many():
    restored = holds._restored

    def broken(live, saved):
        true = restored(live, saved)
        return true if true.nominal == SLOTS else replace(true, nominal=Quantity("99"))

    holds._restored = broken


def restart_once_more():
    back_off = failure_policy.back_off

    def broken(s, failure, *args):
        return failure_policy._restart(s, failure) if s.attempt.number == 1 else back_off(s, failure, *args)

    failure_policy.back_off = broken


def blame_the_hardware():
    crashes._CAUSES[Verdict.PROGRAM] = Cause.HARDWARE_FAILED


def skip_the_fences_wait():
    fence.stopped_by = lambda s: s.now if s.attempt.lease else None


def forget_what_is_booked():
    Ledger.has = lambda *_: False


# For each way to break it, the checks that must then fail.
SABOTAGE = {
    "forget_missing_workloads": ["job lost or stuck"],
    "release_without_stopping": [
        "pod without quota on a healthy cluster",
        "two live attempts",
        "something is left over",
    ],
    "ignore_quarantines": ["launch on a quarantined cluster"],
    "count_twice": ["redirectCount differs from the history"],
    "restore_one_gpu_too_many": ["quota is not exact"],
    "restart_once_more": ["program ran twice without permission"],
    "blame_the_hardware": ["crash or hang blamed on a sound node"],
    "skip_the_fences_wait": ["two live attempts of a fenced job"],
    "forget_what_is_booked": ["GPU-hours do not add up"],
}

if __name__ == "__main__":
    globals()[sys.argv[1]]()
    sys.exit(daemon.main())
