"""Compares the GPU-hours lost to preemption under newest-first and under LeastLostWork.

    benchmarks/lost_work.py [TRACE NODES]

Nodes have 8 GPUs, in one queue that preempts lower priorities. Arrivals, sizes and durations are
the trace's. Priorities and checkpoints are synthetic: 20% of the jobs are urgent, and 70% save
every 15, 30, 60 or 120 minutes. Without a trace it takes the synthetic one of simulate.py.
It fails if a job does not finish, or if no work is spared.
"""

import argparse
import dataclasses
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from support.traces import NODES, write_synthetic_trace

from gangyard.manifests import ManifestFile
from gangyard.manifests.timing import (
    GRACE_ANNOTATION,
    LEAST_LOST_WORK,
    VICTIM_ORDER_ANNOTATION,
)
from gangyard.model.resources import GPU
from gangyard.model.settings import Settings
from gangyard_cli.simulation.replay import Replay
from gangyard_cli.simulation.scenario import build_scenario
from gangyard_cli.simulation.summary import runs_by_job, summarise, wait_of
from gangyard_cli.simulation.trace import Trace, read_trace

URGENT_SHARE, SAVING_SHARE = 0.2, 0.7
INTERVALS_MINUTES = (15, 30, 60, 120)

SPARING, GRACE = {VICTIM_ORDER_ANNOTATION: LEAST_LOST_WORK}, {GRACE_ANNOTATION: "2m"}
SETTINGS = {
    "Newest first": {},
    "LeastLostWork": SPARING,
    "Newest first, 2m grace": GRACE,
    "LeastLostWork, 2m grace": SPARING | GRACE,
}


def with_synthetic_columns(trace: Trace, seed: int) -> Trace:
    chance, rows = random.Random(seed), []
    for row in trace.rows:
        urgent, saves = chance.random() < URGENT_SHARE, chance.random() < SAVING_SHARE
        interval = 60_000 * chance.choice(INTERVALS_MINUTES) if saves else None
        rows.append(dataclasses.replace(row, priority=int(urgent), checkpoint_interval=interval))
    return dataclasses.replace(trace, rows=rows)


def cluster(nodes: int, annotations: dict[str, str]) -> ManifestFile:
    kueue, status = {"apiVersion": "kueue.x-k8s.io/v1beta2"}, {"allocatable": {GPU: "8"}}
    flavor = {"name": "any", "resources": [{"name": GPU, "nominalQuota": 8 * nodes}]}
    spec = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": [GPU], "flavors": [flavor]}],
    }
    metadata = {"name": "all", "annotations": annotations}
    items = [
        kueue | {"kind": "ResourceFlavor", "metadata": {"name": "any"}},
        kueue | {"kind": "ClusterQueue", "metadata": metadata, "spec": spec},
        *(
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"n{n:03}"}, "status": status}
            for n in range(nodes)
        ),
    ]
    return ManifestFile("cluster", "\n---\n".join(map(json.dumps, items)).encode())


def measure(title: str, trace: Trace, nodes: int) -> float:
    """Prints a row of the table, and returns the GPU-hours lost."""
    scenario = build_scenario([cluster(nodes, SETTINGS[title])], trace)
    history = Replay(scenario, Settings(watchdog_ms=10**12)).run()
    if history.unfinished:
        sys.exit(f"missed: {len(history.unfinished)} jobs did not finish")
    summary = summarise(scenario, history)
    evictions = Counter(
        (run.job.id, bool(run.job.checkpoint_ms)) for run in history.runs if run.eviction
    )
    most = [
        max((n for (_, s), n in evictions.items() if s is saves), default=0)
        for saves in (True, False)
    ]
    waits: dict[int, list[float]] = {1: [], 0: []}
    for runs in runs_by_job(history).values():
        waits[runs[0].job.workload.spec.priority].append(wait_of(runs) or 0)
    urgent, others = (sum(each) / max(1, len(each)) for each in waits.values())
    print(
        f"| {title} | {summary.lost_gpu_hours:,.0f} | {evictions.total():,} "
        f"| {most[0]} / {most[1]} | {urgent:,.0f} s | {others / 3600:.2f} h |",
        flush=True,
    )
    return summary.lost_gpu_hours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("trace", nargs="?", type=Path)
    parser.add_argument("nodes", nargs="?", type=int, default=NODES)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not (path := given.trace):
            write_synthetic_trace(path := Path(folder) / "trace.csv")
        trace = with_synthetic_columns(read_trace(path), given.seed)
    print("| Victims | GPU-hours lost | Evictions | Most of one job, saving / silent ", end="")
    print("| Mean wait, urgent | Mean wait, others |\n|---|--:|--:|--:|--:|--:|")
    usual, sparing, *_ = (measure(title, trace, given.nodes) for title in SETTINGS)
    if usual and sparing >= usual:
        sys.exit("missed: LeastLostWork lost no less than newest first")


if __name__ == "__main__":
    main()
