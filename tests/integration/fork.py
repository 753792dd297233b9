"""Starts `fournos` as a fork of a process that has imported it, which saves two CPU-seconds each time."""

import multiprocessing
import os
import sys
from contextlib import suppress

from fournos.sandbox.control_plane.process import Process

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["fournos.cli", "fournos.daemon.main", __name__])


class ForkedProcess(Process):
    """As if `python -m fournos` had been run with these arguments. It ends when the tests do."""

    def __init__(self, arguments, env, log, group):
        self.log = log
        log.touch()
        self._child = _Child(target=_run, args=(arguments, os.environ | env, log, group), daemon=True)
        self._child.start()
        self.pid = self._child.pid


class _Child(_CONTEXT.Process):
    """With the methods of Popen that Process calls."""

    def poll(self):
        return self.exitcode

    def wait(self):
        self.join()
        return self.exitcode

    def send_signal(self, number):
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _run(arguments, env, log, group):
    from fournos.cli import main

    os.setpgid(0, group)
    os.environ.clear()
    os.environ.update(env)
    with log.open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    sys.argv = ["fournos", *arguments]
    main()
