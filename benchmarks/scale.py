"""`gangyard up` with 12,500 nodes, 2,000 queues, 10,000 running and 100,000 waiting workloads.

Fails at 2 GiB, at 30 s for a restart, at 2% of a core when idle, or if a health check stalls.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.gauges import MOST_STALL_SECONDS, cpu_seconds, health_checks, peak_bytes, scrape
from support.large_cluster import (
    FRAGMENTING,
    QUEUES,
    QUEUES_PER_COHORT,
    RUNNING,
    WAITING,
    add_cpu_and_memory,
    manifests,
    submissions,
    submit_all,
    whole_gang,
)

from gangyard.admission.v1.admission_pb2 import FinishWorkloadRequest
from gangyard.client import Client, WorkloadState
from gangyard.model.settings import Settings
from gangyard_admission.shell.retention import FINISHED_KEPT
from tests.support.dashboards import files
from tests.support.processes import Server, free_addresses, up

MOST_GIB, MOST_RESTART_SECONDS, MOST_IDLE_SHARE = 2, 30, 0.02
# The longest period of the work that comes by itself.
PERIOD_SECONDS = max(Settings().watchdog_ms, Settings().audit_ms) / 1000
ADMITTED = WorkloadState.WORKLOAD_STATE_ADMITTED
EVICTING = WorkloadState.WORKLOAD_STATE_EVICTING


class Run:
    def __init__(self, queues: int, folder: str, history: bool, waiting: list) -> None:
        self.queues, self.folder, self.waiting = queues, folder, waiting
        self.finished = FINISHED_KEPT * queues // QUEUES if history else 0
        (self.metrics,) = free_addresses(1)
        self.stalls: list[float] = []
        self.peaks: list[int] = []

    @contextmanager
    def server(self) -> Iterator[Server]:
        """Ends with kill -9."""
        flags = "--data-dir", self.folder, "--metrics-listen", self.metrics, "--log-level", "error"
        with up(*flags) as server:
            self.pid = server.process.pid
            yield server
            self.peaks.append(peak_bytes(self.pid))
            assert not server.log, "the server logged errors"

    @contextmanager
    def phase(self, name: str, address: str, pause: float = 0.05) -> Iterator[None]:
        began, used = time.monotonic(), cpu_seconds(self.pid)
        with health_checks(address, pause) as checks:
            yield
        self.seconds, self.used = time.monotonic() - began, cpu_seconds(self.pid) - used
        self.stalls.append(max(checks))
        print(
            f"{name:<40}{self.seconds:8.1f}{self.used:8.1f}{1000 * max(checks):17.0f}"
            f"{peak_bytes(self.pid) / 2**20:10.0f}",
            flush=True,
        )

    def await_quiet(self) -> None:
        """Until every waiting workload has had its turn, which ends the server's work."""
        used = -1.0
        while (now := cpu_seconds(self.pid)) - used > 0.1:
            used = now
            time.sleep(1.5)

    def check_counts(self, client: Client) -> None:
        teams = [each.status for each in client.cluster_queues() if each.name != "probe"]
        counts = [(each.admitted_workloads, each.waiting_workloads) for each in teams]
        assert counts == [(len(RUNNING[0]), len(self.waiting))] * self.queues, set(counts)

    def make_history(self, client: Client) -> None:
        step = min(1000, 10 * self.queues)
        for start in range(0, self.finished, step):
            numbers = range(start, min(start + step, self.finished))
            gangs = (whole_gang(f"team-{n % self.queues}/done-{n}", 1, 4) for n in numbers)
            ran = [answer.workload for answer in client.submit_batch(gangs)]
            assert all(each.state == ADMITTED for each in ran)
            client.finish_batch(
                FinishWorkloadRequest(namespace=w.namespace, name=w.name) for w in ran
            )

    def load(self) -> list:
        """Returns the running workloads."""
        with self.server() as server, Client(server.address, timeout=600) as client:
            add_cpu_and_memory(objects := manifests(self.queues))
            with self.phase("apply", server.address):
                client.apply(files(objects))
            if self.finished:
                with self.phase(f"{self.finished:,} run and finish", server.address):
                    self.make_history(client)
            with self.phase("load", server.address):
                submit_all(client, submissions(self.queues, whole_gang, self.waiting))
                self.await_quiet()
            self.check_counts(client)
            with self.phase("metrics scrape", server.address):
                scrape(self.metrics, self.queues + 1)
            return client.list(states=[ADMITTED])

    def finish_some(self, client: Client, running: list) -> None:
        """The largest gang of every other queue. Those that wait take their place."""
        ended = [each for each in running if each.spec.pod_sets[0].count == 3][::2]
        client.finish_batch(
            FinishWorkloadRequest(namespace=w.namespace, name=w.name) for w in ended
        )
        self.await_quiet()


def grants(workloads: list) -> dict:
    return {each.uid: each.admission for each in workloads if each.namespace != "probe"}


def cohorts(workloads: list) -> set[int]:
    return {int(each.namespace.removeprefix("team-")) // QUEUES_PER_COHORT for each in workloads}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queues", type=int, default=QUEUES, help="all else is in proportion")
    parser.add_argument("--no-idle", action="store_true", help="saves five minutes")
    parser.add_argument(
        "--history",
        action="store_true",
        help="first fills the store with all the finished workloads it keeps",
    )
    parser.add_argument(
        "--even",
        action="store_true",
        help="the waiting pods have 2, 4 or 8 GPUs, and leave no holes",
    )
    options = parser.parse_args()
    waiting = WAITING if options.even else FRAGMENTING
    print(f"{'':<40}{'seconds':>8}{'CPU s':>8}{'longest stall ms':>17}{'peak MiB':>10}")
    with tempfile.TemporaryDirectory() as folder:
        run, share = Run(options.queues, folder, options.history, waiting), None
        running = run.load()
        began = time.monotonic()
        with run.server() as server, Client(server.address, timeout=600) as client:
            with run.phase("restart: a new workload", server.address):
                assert client.submit(whole_gang("probe/new", 1, 1)).workload.state == ADMITTED
            restart, restart_cpu = time.monotonic() - began, cpu_seconds(run.pid)
            with run.phase("restart: all that wait are tried again", server.address):
                run.await_quiet()
            run.check_counts(client)
            if run.finished:
                oldest = client.get("done-0", namespace="team-0")
                assert oldest.state == WorkloadState.WORKLOAD_STATE_FINISHED
            assert grants(client.list(states=[ADMITTED])) == grants(running)
            if not options.no_idle:
                with run.phase("idle", server.address, pause=1):
                    time.sleep(PERIOD_SECONDS)
                share = run.used / run.seconds
            with run.phase(f"{options.queues // 2:,} finish at once", server.address):
                run.finish_some(client, running)
            before = {each.uid for each in running}
            started = [each for each in client.list(states=[ADMITTED]) if each.uid not in before]
            started = [each for each in started if each.namespace != "probe"]
            victims = client.list(states=[EVICTING])
            assert cohorts(started) == cohorts(running), "a cohort left its freed quota unused"
    peak = max(run.peaks) / 2**30
    print(f"started in their place: {len(started):,}; told to stop for others: {len(victims):,}")
    print(f"peak memory: {peak:.2f} GiB")
    print(f"from kill -9 to a new admission: {restart:.1f} s ({restart_cpu:.1f} s of CPU)")
    print("idle CPU:", "not measured" if share is None else f"{share:.2%}")
    misses = {
        "memory": peak >= MOST_GIB,
        "restart": restart >= MOST_RESTART_SECONDS,
        "idle CPU": (share or 0) >= MOST_IDLE_SHARE,
        "stall": max(run.stalls) >= MOST_STALL_SECONDS,
    }
    if any(misses.values()):
        sys.exit(f"Missed: {', '.join(name for name, missed in misses.items() if missed)}")


if __name__ == "__main__":
    main()
