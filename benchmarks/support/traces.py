"""Jobs, synthetic time limits and nodes of 8 GPUs, for the benchmarks that replay a trace."""

import csv
import json
import os
import random
from pathlib import Path

NODES = 72
_JOBS = 15_802
_LOAD = 0.9
# The share of jobs, in percent, that ask for each number of GPUs.
_SIZES = {1: 75, 2: 1, 4: 3, 8: 18, 16: 1.3, 32: 1.6, 64: 0.1}
_LIMIT_HOURS = (1, 4, 12, 24, 72, 168, 336, 720, 2160)


def node_list(count: int) -> str:
    status = {"allocatable": {"nvidia.com/gpu": "8"}}
    nodes = [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"n{index:03}"}, "status": status}
        for index in range(count)
    ]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes})


def write_synthetic_trace(path: Path) -> None:
    """Long-tailed durations, and arrivals at random over a span that gives the load."""
    chance = random.Random(0)
    sizes = chance.choices(list(_SIZES), list(_SIZES.values()), k=_JOBS)
    jobs = [(600 + round(min(chance.lognormvariate(9.5, 1.6), 10**6)), gpus) for gpus in sizes]
    span = round(sum(seconds * gpus for seconds, gpus in jobs) / (NODES * 8 * _LOAD))
    rows = [f"job-{n},{chance.randrange(span)},{job[0]},{job[1]}" for n, job in enumerate(jobs)]
    path.write_text("\n".join(["job_id,submission_time,duration,num_gpu", *rows]))


def default_trace(folder: Path) -> Path:
    """cluster04 if GANGYARD_SHARED is set, and else a synthetic trace, written into the folder."""
    if shared := os.environ.get("GANGYARD_SHARED"):
        return Path(shared) / "traces/cluster04.csv"
    write_synthetic_trace(path := folder / "synthetic.csv")
    return path


def synthetic_limit_seconds(duration_ms: int) -> int | None:
    """The next round figure at or above 1.5 times the duration."""
    limits = (3600 * hours for hours in _LIMIT_HOURS)
    return next((seconds for seconds in limits if 2000 * seconds >= 3 * duration_ms), None)


def write_with_limits(trace: Path, copy: Path) -> None:
    """Jobs that have no time limit get a synthetic one."""
    with trace.open(newline="", encoding="utf-8-sig") as file:
        jobs = list(csv.DictReader(file))
    for job in jobs:
        synthetic = synthetic_limit_seconds(round(1000 * float(job["duration"])))
        job["time_limit"] = job.get("time_limit") or synthetic
    with copy.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(jobs[0]))
        writer.writeheader()
        writer.writerows(jobs)
