"""Replays a trace through the real cores under each queueing strategy, and prints the waits.

    benchmarks/backfill.py [TRACE [NODES]] [--strategy NAME]... [--no-limits]

Nodes have 8 GPUs. Missing time limits are synthetic: the next round figure at or above 1.5 times a
job's duration. With all three strategies it fails unless Backfill is within 10% of BestEffortFIFO's
mean wait, and of StrictFIFO's p95 and worst wait of multi-node jobs. Without a trace it takes
cluster04 from $GANGYARD_SHARED or, if that is not set, makes a synthetic one.
"""

import argparse
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs
from support.traces import (
    NODES,
    default_trace,
    node_list,
    synthetic_limit_seconds,
    write_synthetic_trace,
)

from gangyard.manifests import ManifestFile
from gangyard.model.queues import ClusterQueue, Queueing
from gangyard.model.settings import Settings
from gangyard_cli.simulation.replay import Replay
from gangyard_cli.simulation.scenario import Scenario, build_scenario
from gangyard_cli.simulation.trace import Trace, read_trace

HOUR_MS = 3_600_000
TOLERANCE = 1.1


class Waits(NamedTuple):
    """In hours."""

    mean: float
    multi_node_p95: float
    multi_node_worst: float
    single_node_worst: float


def synthetic_trace() -> Trace:
    with tempfile.TemporaryDirectory() as folder:
        write_synthetic_trace(path := Path(folder) / "trace.csv")
        return read_trace(path)


def with_limits(trace: Trace) -> Trace:
    rows = [
        replace(row, time_limit=row.time_limit or synthetic_limit_seconds(row.duration))
        for row in trace.rows
    ]
    return replace(trace, rows=rows)


def scenario_of(trace: Trace, node_count: int, queueing: Queueing) -> Scenario:
    scenario = build_scenario([ManifestFile("nodes.json", node_list(node_count).encode())], trace)
    scenario.policies = [
        structs.replace(each, queueing=queueing) if isinstance(each, ClusterQueue) else each
        for each in scenario.policies
    ]
    return scenario


def waits_of(scenario: Scenario) -> Waits:
    history = Replay(scenario, Settings()).run()
    if history.unfinished:
        sys.exit(f"{len(history.unfinished)} jobs did not finish; are there enough nodes?")
    single, multi = list[float](), list[float]()
    for run in history.runs:
        waited = (run.start - run.job.workload.created_at) / HOUR_MS
        (multi if run.grant.pod_sets[0].count > 1 else single).append(waited)
    mean, multi = statistics.fmean(single + multi), sorted(multi) or [0.0]
    return Waits(mean, multi[int(len(multi) * 0.95)], multi[-1], max(single, default=0.0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("trace", nargs="?", type=Path)
    parser.add_argument("nodes", nargs="?", type=int, default=NODES)
    parser.add_argument("--strategy", type=Queueing, choices=list(Queueing), action="append")
    parser.add_argument("--no-limits", action="store_true", help="add no time limits")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trace = read_trace(path := arguments.trace or default_trace(Path(folder)))
    print(f"{path.name} on {arguments.nodes} nodes")
    trace = trace if arguments.no_limits else with_limits(trace)
    print("Hours             mean  multi-node p95  multi-node worst  single-node worst  CPU s")
    results = {}
    for queueing in arguments.strategy or Queueing:
        began = time.process_time()
        results[queueing] = waits = waits_of(scenario_of(trace, arguments.nodes, queueing))
        row = "{:15}{:7.2f}{:16.2f}{:18.2f}{:19.2f}{:7.1f}"
        print(row.format(queueing, *waits, time.process_time() - began), flush=True)
    if len(results) == len(Queueing):
        targets = results[Queueing.BEST_EFFORT][:1] + results[Queueing.STRICT][1:3]
        figures = zip(Waits._fields, results[Queueing.BACKFILL], targets, strict=False)
        if missed := [name for name, hours, target in figures if hours > TOLERANCE * target]:
            sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
