"""Runs the commands of docs/walkthrough.md, and compares what they print."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.cluster import TOOLS
from tests.support.processes import ANY_PORT, EXAMPLES, Server, environment
from tests.support.waiting import wait_until

ROOT = EXAMPLES.parent
GPU = "nvidia.com/gpu"


def commands():
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.S)
    for step in re.split(r"^\$ ", "".join(blocks), flags=re.M)[1:]:
        command, *lines = step.splitlines()
        yield command, lines


def shows(output, expected):
    """Whether the lines appear in this order. Columns may be of any width."""
    printed = (" ".join(line.split()) for line in output.splitlines())
    patterns = (".*".join(map(re.escape, " ".join(line.split()).split("…"))) for line in expected)
    return all(any(re.fullmatch(pattern, line) for line in printed) for pattern in patterns)


def test_a_line_that_is_missing_or_out_of_order_is_noticed():
    assert shows("a  1\nb\nc-x 2", ["a 1", "c-… 2"])
    assert not shows("a 1\nc-x 2", ["c-… 2", "a 1"])
    assert not shows("a 12", ["a 1"])


def test_the_commands_print_what_the_page_shows(cluster, tmp_path):
    for number in range(1, 5):
        taints = [{"key": GPU, "effect": "NoSchedule"}]
        cluster.add_node(f"gpu-{number}", {GPU: "8"}, {f"{GPU}.present": "true"}, taints)
    (tmp_path / ".kube").mkdir()
    kubeconfig = shutil.copy(cluster.kubeconfig, tmp_path / ".kube/config")
    path = os.pathsep.join((str(Path(sys.executable).parent), str(TOOLS), os.defpath))
    user = {"HOME": str(tmp_path), "KUBECONFIG": str(kubeconfig), "PATH": path}

    def run(command):
        done = subprocess.run(
            command, shell=True, cwd=ROOT, env=environment(**user), capture_output=True, text=True
        )
        print(f"$ {command}\n{done.stdout}{done.stderr}")
        assert done.returncode == 0
        return done.stdout

    steps = list(commands())
    with ExitStack() as stack:
        for command, lines in steps:
            if command.startswith("gangyard up"):  # On a port that no other test has.
                script = f"exec {command} --listen {ANY_PORT}"
                server = stack.enter_context(Server(script, command=("sh", "-c"), env=user))
                assert server.address
                assert shows(server.output, lines)
            elif re.search(" (get|explain) ", command):
                wait_until(lambda command=command, lines=lines: shows(run(command), lines), 60)
            else:
                if command.startswith("gangyard uninstall"):
                    assert server.stop(signal.SIGINT) == 0
                assert shows(run(command), lines)
    assert len(steps) > 10
