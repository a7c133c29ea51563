"""How far the start estimate at submission is from the start, on nodes of 8 GPUs with Backfill.

    benchmarks/estimates.py [TRACE NODES]

Without a trace it makes a synthetic one. A job without a time limit gets a synthetic one: the next
round figure at or above 1.5 times its duration. It fails if a promised start is missed.
"""

import argparse
import dataclasses
import statistics
import sys
from pathlib import Path

from backfill import HOUR_MS, scenario_of, synthetic_trace, with_limits
from support.traces import NODES

from gangyard.model.estimates import StartEstimate
from gangyard.model.queues import Queueing
from gangyard.model.settings import Settings
from gangyard.model.workloads import Workload
from gangyard_admission.core.estimates.forecast import Forecast, work_out
from gangyard_cli.simulation.replay import Replay
from gangyard_cli.simulation.scenario import Scenario
from gangyard_cli.simulation.trace import read_trace

SYNTHETIC_JOBS, SYNTHETIC_NODES = 1500, 40


class Asking(Replay):
    """Asks about each job that has to wait, once all is decided in the instant that it came."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario, Settings())
        self.told: dict[str, dict[str, StartEstimate]] = {"Limits alone": {}, "As served": {}}
        self.promised: dict[str, int] = {}
        self._coming = sorted((job.workload for job in scenario.jobs), key=lambda w: -w.created_at)

    def _react(self, workload: Workload) -> None:
        if (booking := workload.status.booking) and booking.start_by is not None:
            self.promised.setdefault(workload.uid, booking.start_by)
        super()._react(workload)

    def _settle(self) -> None:
        super()._settle()
        core, now, waiting = self._admission, self._now, []
        while self._coming and self._coming[-1].created_at <= now:
            if (uid := self._coming.pop().uid) not in self._running:
                waiting.append(uid)
        if not waiting:
            return
        served = core.snapshot(now)
        snapshots = dataclasses.replace(served, ratios={}), served
        for told, snapshot in zip(self.told.values(), snapshots, strict=True):
            forecast = Forecast()
            for _ in work_out(snapshot, forecast):
                pass
            told |= {
                uid: each for uid in waiting if (each := core.start_estimate(uid, forecast, now))
            }


def is_close(told: float, real: float) -> bool:
    return abs(told - real) <= 0.25 or real / 2 <= told <= 2 * real


def report(scenario: Scenario) -> None:
    replay = Asking(scenario)
    starts = {run.job.workload.uid: run.start for run in reversed(replay.run().runs)}
    came = {job.workload.uid: job.workload.created_at for job in scenario.jobs}
    waits = {uid: (starts[uid] - came[uid]) / HOUR_MS for uid in came if starts.get(uid)}
    waited = [waits[uid] for uid in replay.told["As served"] if uid in waits]
    if len(waited) < 2:
        sys.exit("too few jobs waited: give fewer nodes")
    median = statistics.median(waited)
    print(f"{len(waited):,} of {len(came):,} jobs waited, a median of {median:.2f} h")
    print(f"{'':<14}{'median error':>14}{'p90':>9}{'close':>8}{'started by it':>15}{'unknown':>9}")
    for name, told in replay.told.items():
        known = {uid: each.at for uid, each in told.items() if each.at and uid in waits}
        pairs = [((at - came[uid]) / HOUR_MS, waits[uid]) for uid, at in known.items()]
        errors = [abs(said - real) for said, real in pairs]
        print(
            f"{name:<14}{statistics.median(errors):>12.2f} h"
            f"{statistics.quantiles(errors, n=10)[-1]:>7.1f} h"
            f"{statistics.mean(is_close(*pair) for pair in pairs):>8.0%}"
            f"{statistics.mean(real <= said for said, real in pairs):>15.0%}"
            f"{1 - len(known) / len(waited):>9.1%}"
        )
    print("close: within a factor of 2 of the wait, or within 15 min")
    kept = sum(starts.get(uid, by + 1) <= by for uid, by in replay.promised.items())
    print(f"promises kept: {kept:,} of {len(replay.promised):,}")
    if kept < len(replay.promised):
        sys.exit("missed: a job started after the time that it was promised")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("trace", nargs="?", type=Path)
    parser.add_argument("nodes", nargs="?", type=int, default=NODES)
    given = parser.parse_args()
    trace, nodes = read_trace(given.trace) if given.trace else synthetic_trace(), given.nodes
    if not given.trace:
        earliest = sorted(trace.rows, key=lambda row: row.submission_time)[:SYNTHETIC_JOBS]
        trace, nodes = dataclasses.replace(trace, rows=earliest), SYNTHETIC_NODES
    report(scenario_of(with_limits(trace), nodes, Queueing.BACKFILL))


if __name__ == "__main__":
    main()
