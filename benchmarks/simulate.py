"""Times `gangyard simulate` on 72 nodes of 8 GPUs, start-up and --jobs-out included.

    benchmarks/simulate.py [TRACE]

Without a trace it makes a synthetic one of 15,802 jobs. It fails if the replay takes 30 s or more,
or if a job does not finish.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NODES = 72
TARGET_SECONDS = 30
SYNTHETIC_JOBS = 15_802
SYNTHETIC_LOAD = 0.9
# The share of jobs, in percent, that ask for each number of GPUs.
SIZES = {1: 75, 2: 1, 4: 3, 8: 18, 16: 1.3, 32: 1.6, 64: 0.1}


def write_nodes(path: Path) -> None:
    status = {"allocatable": {"nvidia.com/gpu": "8"}}
    nodes = [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"n{index:02}"}, "status": status}
        for index in range(NODES)
    ]
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}))


def write_synthetic_trace(path: Path) -> None:
    """Long-tailed durations, and arrivals at random over a span that gives the load."""
    chance = random.Random(0)
    sizes = chance.choices(list(SIZES), list(SIZES.values()), k=SYNTHETIC_JOBS)
    jobs = [(600 + round(min(chance.lognormvariate(9.5, 1.6), 10**6)), gpus) for gpus in sizes]
    span = round(sum(seconds * gpus for seconds, gpus in jobs) / (NODES * 8 * SYNTHETIC_LOAD))
    rows = [f"job-{n},{chance.randrange(span)},{job[0]},{job[1]}" for n, job in enumerate(jobs)]
    path.write_text("\n".join(["job_id,submission_time,duration,num_gpu", *rows]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("trace", nargs="?", type=Path)
    given = parser.parse_args().trace
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_nodes(folder / "nodes.json")
        if not given:
            write_synthetic_trace(folder / "trace.csv")
        command = [sys.executable, "-m", "gangyard_cli", "simulate", "-f", folder / "nodes.json"]
        command += ["--trace", given or folder / "trace.csv", "--jobs-out", folder / "runs.csv"]
        began = time.perf_counter()
        done = subprocess.run([*command, "-o", "json"], stdout=subprocess.PIPE)
        seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(done.returncode)
    summary, usage = json.loads(done.stdout), resource.getrusage(resource.RUSAGE_CHILDREN)
    total = summary["total"]
    print(f"{given or 'synthetic trace'}: {total['finished']:,} of {total['jobs']:,} jobs finished")
    if total["finished"] < total["jobs"]:
        sys.exit("missed: not every job finished")
    print(f"mean wait {total['waitSeconds']['mean'] / 3600:.2f} h")
    print(f"GPU utilisation {summary['utilization']['nvidia.com/gpu']:.1%}")
    print(f"{seconds:.1f} s, of which {usage.ru_utime + usage.ru_stime:.1f} s on a CPU")
    if seconds >= TARGET_SECONDS:
        sys.exit(f"missed: the target is under {TARGET_SECONDS} s")


if __name__ == "__main__":
    main()
