"""How memory and time grow with nodes, queues and waiting workloads, each over a factor of 16.

Fails where a figure grows more than twice as fast as its job needs.
"""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

import msgspec
from support.cores import PROBE, Cores, Size
from support.fragmented import fragmented

from gangyard.model.workloads import Outcome, Result, State, Workload
from gangyard.runtime.garbage import spare_old_objects

# The speed of a shared machine drifts, and larger heaps miss more caches.
SLACK = 2
ADMISSIONS, RELEASES = 9, 3
ENDED = Outcome(Result.SUCCEEDED, 0)


class Figures(NamedTuple):
    """In MiB, and in milliseconds of CPU."""

    memory: float
    start: float
    reports: float
    admission: float
    release: float


class Curve(NamedTuple):
    """Memory, the start and the reports may grow in proportion, as they concern everything."""

    field: str
    values: tuple[int, ...]
    size: Size


# Each starts one workload, so it needs no more time in a larger cluster, or where more wait.
CONSTANT = "admission", "release"
# All reach full scale, which is ten times a usual size.
NODES, QUEUES, WAITING = (800, 3200, 12_800), (125, 500, 2000), (6250, 25_000, 100_000)
KUEUE, VOLCANO = Size(500, waiting=4000, shapes=2), Size(500, waiting=4000, shapes=2, volcano=True)
CURVES = {
    "nodes": Curve("nodes", NODES, Size()),
    "Kueue's queues, flat": Curve("queues", QUEUES, KUEUE),
    "Kueue's queues, one cohort": Curve("queues", QUEUES, KUEUE._replace(joined=True)),
    "Volcano's queues, flat": Curve("queues", QUEUES, VOLCANO),
    "Volcano's queues, a tree": Curve("queues", QUEUES, VOLCANO._replace(joined=True)),
    "waiting, three shapes": Curve("waiting", WAITING, Size(200, joined=True)),
    "waiting, all different": Curve("waiting", WAITING, Size(200, shapes=10**6, joined=True)),
    "waiting for room, different": Curve(
        "waiting", WAITING, Size(50, 4, shapes=10**6, volcano=True)
    ),
}
# A gang ends in every other queue at once. The time may grow in proportion, as their number does.
BURST, BURST_QUEUES = "a burst, fragmented", (128, 512, 2048)


def milliseconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.process_time()
    work(*arguments)
    return 1000 * (time.process_time() - began)


def stored(size: Size) -> list[bytes]:
    cores = Cores(size)
    return list(map(msgspec.json.encode, (*cores.run_in_every_queue(), *cores.waiting())))


def report(cores: Cores) -> None:
    """Of every queue, as a listing or a scrape does."""
    core, size = cores.admission, cores.size
    if size.volcano:
        reports = map(core.shared_queue_report, core.shared_queue_keys())
        waiting = sum(each.counts.waiting for each in reports if each.queue.name[0] == "q")
    else:
        reports = map(core.cluster_queue_report, core.cluster_queue_names())
        waiting = sum(each.counts.waiting for each in reports)
    assert waiting == size.waiting


def admit(cores: Cores) -> None:
    """A new workload starts on the spare node, and ends."""
    cores.admission.add(probe := cores.draft(PROBE))
    assert [each.status.state for each in cores.decide()] == [State.ADMITTED]
    cores.admission.finish(probe.uid, ENDED)
    cores.decide()


def release(cores: Cores, running: Workload) -> None:
    """A workload ends, and one that waited starts in its place."""
    cores.admission.finish(running.uid, ENDED)
    assert [each.status.state for each in cores.decide()] == [State.FINISHED, State.ADMITTED]


def measure(size: Size, rows: list[bytes]) -> Figures:
    """The start lasts from the stored records until all that wait have had their turn."""
    spare_old_objects()  # As a server does.
    before, began = resident_mib(), time.process_time()
    cores = Cores(size, map(msgspec.json.Decoder(Workload).decode, rows))
    start, memory = 1000 * (time.process_time() - began), resident_mib() - before
    running = cores.admission.all_holders()
    assert len(running) == len(rows) - size.waiting
    return Figures(
        memory,
        start,
        milliseconds(report, cores),
        statistics.median(milliseconds(admit, cores) for _ in range(ADMISSIONS)),
        statistics.median(milliseconds(release, cores, each) for each in running[:RELEASES]),
    )


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def apart(work: Callable, *arguments: object):
    """In a process of its own, so that no memory is left from the size before."""
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def draw(name: str, curve: Curve) -> list[str]:
    """Returns the figures that grow too fast."""
    print(f"\n{name:<28}{'MiB':>8}{'start ms':>11}{'reports ms':>11}", end="")
    print(f"{'admission ms':>14}{'release ms':>12}")
    points = []
    for value in curve.values:
        size = curve.size._replace(**{curve.field: value})
        points.append(point := apart(measure, size, apart(stored, size)))
        print("{:>28,}{:8.0f}{:11.0f}{:11.1f}{:14.2f}{:12.2f}".format(value, *point), flush=True)
    span = curve.values[-1] / curve.values[0]
    growth = Figures(*(last / first for first, last in zip(points[0], points[-1], strict=True)))
    print("{:>28}{:7.1f}x{:10.1f}x{:10.1f}x{:13.1f}x{:11.1f}x".format(f"{span:.0f}x", *growth))
    return [
        f"{figure} ({name})"
        for figure, factor in growth._asdict().items()
        if factor > SLACK * (1 if figure in CONSTANT else span)
    ]


def burst(queues: int) -> float:
    spare_old_objects()
    cores, ending = fragmented(queues)
    began = time.process_time()
    for each in ending:
        cores.admission.finish(each.uid, ENDED)
    states = [each.status.state for each in cores.decide()]
    assert states.count(State.FINISHED) == len(ending)
    assert State.ADMITTED in states
    return 1000 * (time.process_time() - began)


def draw_burst() -> list[str]:
    print(f"\n{BURST:<28}{'ms':>8}")
    times = []
    for queues in BURST_QUEUES:
        times.append(apart(burst, queues))
        print(f"{queues:>28,}{times[-1]:8.0f}", flush=True)
    span, growth = BURST_QUEUES[-1] / BURST_QUEUES[0], times[-1] / times[0]
    print(f"{span:27.0f}x{growth:7.1f}x")
    return [BURST] if growth > SLACK * span else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of the curves' names")
    only = parser.parse_args().only
    names = [*CURVES, BURST]
    if not (chosen := [name for name in names if only in name]):
        parser.error(f"no curve has {only!r} in its name. There are: {'; '.join(names)}")
    misses = []
    for name in chosen:
        misses += draw_burst() if name == BURST else draw(name, CURVES[name])
    if misses:
        sys.exit(f"These grow too fast: {'; '.join(misses)}")


if __name__ == "__main__":
    main()
