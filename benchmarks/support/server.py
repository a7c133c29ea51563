"""A real `gangyard up` in a process of its own."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

GANGYARD = (sys.executable, "-m", "gangyard_cli")


class Server(NamedTuple):
    address: str
    pid: int


@contextmanager
def running_server(folder: Path, *flags: str) -> Iterator[Server]:
    """Yields once it is ready. It runs in `folder`, and keeps its data in `data` there."""
    command = [*GANGYARD, "up", "--listen", "127.0.0.1:0", "--data-dir", "data", *flags]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (line := process.stdout.readline()):
                sys.exit("The server did not start.")
            yield Server(line.split()[-1], process.pid)
        finally:
            process.terminate()
