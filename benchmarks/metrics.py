"""What metrics cost at 2,000 queues, 12,500 nodes, 10,000 running and 100,000 waiting workloads.

Fails if counting takes a tenth of a workload's share of 2,000 a second, or the loop stalls.
"""

import asyncio
import sys
import time

from msgspec.structs import replace
from support.cores import PODS_PER_NODE, Size
from support.gauges import scrape

from gangyard.model.settings import Settings
from gangyard.model.workloads import Outcome, Result, State, Workload
from gangyard.runtime.garbage import spare_old_objects
from gangyard.runtime.metrics import serving_metrics
from gangyard.runtime.telemetry import configure_logs
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.metrics.source import AdmissionMetrics
from gangyard_admission.shell.published import Change, Published
from gangyard_placement.shell.service import PlacementService

QUEUES, NODES, RUNNING, WAITING = 2000, 12_500, 10_000, 100_000
MOST_MICROSECONDS, MOST_STALL_SECONDS = 50, 0.25


class FixedNodes:
    async def watch(self):
        yield Size(NODES).topology()
        await asyncio.Event().wait()


def filled_core() -> AdmissionCore:
    core, size = AdmissionCore(Settings()), Size(RUNNING // PODS_PER_NODE, QUEUES)
    for policy in size.policy():
        core.apply(policy)
    for serial in range(RUNNING + WAITING):
        core.add(size.workload(serial, f"q{serial % QUEUES}"))
    return core


def count_lives(published: Published, admitted: list[Workload]) -> float:
    """The CPU microseconds for one workload's submission, admission and end."""
    changes = []
    for runs in admitted:
        waits = Workload(runs.uid, runs.namespace, runs.name, runs.spec)
        status = replace(runs.status, state=State.FINISHED, outcome=Outcome(Result.SUCCEEDED, 1))
        changes += Change(waits), Change(runs, before=waits)
        changes.append(Change(replace(runs, status=status), before=runs))
    [hear], began = published.listeners, time.thread_time()
    for change in changes:
        hear(change)
    return 1e6 * (time.thread_time() - began) / len(admitted)


async def main() -> bool:
    configure_logs("warning")
    spare_old_objects()
    placement, published, loaded = PlacementService(FixedNodes()), Published(""), asyncio.Event()
    engine, admitted = Engine(filled_core(), placement, has_pods=False), []
    metrics = AdmissionMetrics(engine, published, loaded)
    loaded.set()
    tasks = [asyncio.create_task(run) for run in (placement.run(), engine.run(admitted.extend))]
    await engine.synced.wait()
    while engine.core.has_work:
        await engine.decided()
    assert len(admitted) == RUNNING
    cost, longest = count_lives(published, admitted), 0.0
    print(f"counting: {cost:.1f} microseconds a workload")
    async with serving_metrics([("127.0.0.1", 0)], [metrics.read]) as address:
        for _ in range(3):
            began, in_all = time.monotonic(), time.process_time()
            lines, stall = asyncio.create_task(asyncio.to_thread(scrape, address, QUEUES + 1)), 0.0
            while not lines.done():
                before = time.process_time()  # Not the clock, which other programs would add to.
                await asyncio.sleep(0.002)
                stall = max(stall, time.process_time() - before)
            print(
                f"scrape: {lines.result()} lines in {time.monotonic() - began:.1f} s; "
                f"{time.process_time() - in_all:.1f} s of CPU; "
                f"longest stall {1000 * stall:.0f} ms"
            )
            longest = max(longest, stall)
    for task in tasks:
        task.cancel()
    return cost <= MOST_MICROSECONDS and longest <= MOST_STALL_SECONDS


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
