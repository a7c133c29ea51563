"""Times `gangyard simulate` with Backfill on 72 nodes of 8 GPUs, start-up and --jobs-out included.

    benchmarks/simulate.py [TRACE]

The trace is replayed as it is, and again with synthetic time limits. It fails if a replay takes
15 s or more, or a job does not finish. Without a trace it takes cluster04 from $GANGYARD_SHARED or,
if that is not set, makes as many synthetic jobs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.traces import NODES, default_trace, node_list, write_with_limits

TARGET_SECONDS = 15


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def replay(label: str, trace: Path, folder: Path) -> float:
    """Returns the seconds that it took. Given only nodes, `simulate` makes a Backfill queue."""
    nodes, runs = folder / "nodes.json", folder / "runs.csv"
    nodes.write_text(node_list(NODES))
    command = [sys.executable, "-m", "gangyard_cli", "simulate", "-f", str(nodes), "-o", "json"]
    command += ["--trace", str(trace), "--jobs-out", str(runs)]
    began, cpu_before = time.perf_counter(), children_cpu_seconds()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds, cpu = time.perf_counter() - began, children_cpu_seconds() - cpu_before
    if done.returncode:
        sys.exit(done.stderr)
    summary = json.loads(done.stdout)
    total, written = summary["total"], len(runs.read_text().splitlines()) - 1
    if min(total["finished"], written) < total["jobs"]:
        sys.exit(f"missed: of {total['jobs']:,} jobs, {total['finished']:,} finished")
    print(
        f"{label}: {seconds:.1f} s, of which {cpu:.1f} s on a CPU; {total['jobs']:,} jobs, "
        f"mean wait {total['waitSeconds']['mean'] / 3600:.2f} h, "
        f"GPU utilisation {summary['utilization']['nvidia.com/gpu']:.1%}",
        flush=True,
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("trace", nargs="?", type=Path)
    trace = parser.parse_args().trace
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trace = trace or default_trace(folder)
        plain = replay(trace.name, trace, folder)
        write_with_limits(trace, folder / "limited.csv")
        limited = replay("with synthetic time limits", folder / "limited.csv", folder)
    if max(plain, limited) >= TARGET_SECONDS:
        sys.exit(f"missed: the target is under {TARGET_SECONDS} s")


if __name__ == "__main__":
    main()
