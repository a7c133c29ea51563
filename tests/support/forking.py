"""Runs a Python command line in a fork of a process that has made the services' imports already.

Those take a second or two of CPU at each of some hundred starts, which CI can't afford.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
from contextlib import suppress

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        *(f"gangyard_{name}.shell.service" for name in ("admission", "placement", "topology")),
        *("gangyard_cli.main", "gangyard_cli.launch.process", "gangyard.client"),
        *("gangyard_admission.shell.kubernetes_backend", "gangyard.kube.login"),
        "kubernetes.aio.client.rest",
    ]
)


class Fork:
    """What the tests use of a `Popen`. `stdout` and `stderr` are paths."""

    def __init__(self, arguments, stdout, stderr, env, cwd):
        """`arguments` are the interpreter's: `-m MODULE`, `-c CODE` or a script, and its own."""
        self._arguments = arguments
        self._child = _CONTEXT.Process(
            target=_run, args=(arguments, stdout, stderr, env, cwd), daemon=True
        )
        self._child.start()
        self.pid = self._child.pid

    def poll(self):
        return self._child.exitcode

    def wait(self, timeout=None):
        self._child.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._arguments, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self._child.terminate()

    def kill(self):
        self._child.kill()


def _run(arguments, stdout, stderr, env, cwd):
    for descriptor, path in enumerate((os.devnull, stdout, stderr)):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd or ".")
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            exec(code, {"__name__": "__main__"})
        case _:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")
