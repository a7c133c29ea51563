"""The `gangyard` command as real processes."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tests.support.forking import Fork
from tests.support.waiting import wait_until

GANGYARD = (sys.executable, "-m", "gangyard_cli")
EXAMPLES = Path(__file__).parents[2] / "examples"
ANY_PORT = "127.0.0.1:0"

_COMMAND_SECONDS = 150
_HOME = tempfile.TemporaryDirectory()
# Below those that the kernel gives to connections, which would take one before its server starts.
_PORTS = iter(random.SystemRandom().sample(range(12_000, 32_000), 5000))


def environment(**extra):
    """Ours, less what would send a test's traffic elsewhere."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "GANGYARD_"))}
    return kept | {"HOME": _HOME.name, "KUBECONFIG": f"{_HOME.name}/none"} | extra


def gangyard(*arguments, command=GANGYARD, env=None, **options):
    """Runs a command to its end. No outcome may be a traceback."""
    if command is GANGYARD and _may_fork(command, env) and not options:
        with Server(*arguments) as run:
            code = run.process.wait(_COMMAND_SECONDS)
            done = subprocess.CompletedProcess(arguments, code, run.output, run.log)
    else:
        done = subprocess.run(
            [*command, *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=_COMMAND_SECONDS,
            env=environment(**env or {}),
            **options,
        )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _may_fork(command, env):
    """Benchmarks measure whole processes, and a variable or -X may bear on the imports."""
    is_plain = command[0] == sys.executable and "-X" not in command and not env
    return is_plain and "PYTEST_VERSION" in os.environ


def free_addresses(count):
    """For services that must know each other's address before they start."""
    return [f"127.0.0.1:{port}" for port in islice(filter(_is_free, _PORTS), count)]


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


class Server:
    """`gangyard up` or `gangyard serve`, started at once. Leaving the `with` block kills it."""

    def __init__(self, *arguments, command=GANGYARD, env=None, cwd=None):
        self._folder = tempfile.TemporaryDirectory()
        self._stdout, self._stderr = (Path(self._folder.name, name) for name in ("out", "err"))
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            words, variables = [*map(str, (*command, *arguments))], environment(**env or {})
            if _may_fork(command, env):
                self.process = Fork(words[1:], self._stdout, self._stderr, variables, cwd)
            else:
                pipes = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
                self.process = subprocess.Popen(words, env=variables, cwd=cwd, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log[-20_000:], file=sys.stderr)  # pytest shows it if the test failed.
        self._folder.cleanup()

    @property
    def output(self):
        return self._stdout.read_text()

    @property
    def log(self):
        return self._stderr.read_text()

    @property
    def address(self):
        """Waits until the process is ready."""

        def announced():
            assert self.process.poll() is None, self.log
            line = self._stdout.read_text()
            return line.endswith("\n") and line.splitlines()[0].split()[-1]

        return wait_until(announced, seconds=90)

    def stop(self, number=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(number)
        return self.process.wait(timeout=30)

    def kill(self):
        self.process.kill()
        self.process.wait()


def up(*arguments, listen=ANY_PORT, **options):
    return Server("up", "--listen", listen, *arguments, **options)


def node_list(count, gpus=8, labels=None, taints=()):
    """A manifest of nodes named n00, n01 and so on."""
    nodes = [
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": f"n{index:02}", "labels": labels or {}},
            "spec": {"taints": list(taints)},
            "status": {"allocatable": {"nvidia.com/gpu": gpus, "cpu": 64, "memory": "512Gi"}},
        }
        for index in range(count)
    ]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes})
