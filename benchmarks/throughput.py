"""Submits, places and finishes workloads over gRPC, through a real embedded `gangyard up`."""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Iterator, Sequence
from itertools import count, cycle, islice, pairwise
from pathlib import Path
from random import Random

from support.gauges import cpu_seconds
from support.server import Server, running_server

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.client import AsyncClient, pod_set, submission
from gangyard.model.resources import GPU
from gangyard_admission.shell.requests import MAX_BATCH
from gangyard_admission.shell.retention import FINISHED_KEPT

LEAST_RATE, MOST_P99_MS = 2000, 50
NODES, NODES_PER_RACK, GPUS_PER_NODE, TEAMS = 72, 9, 8, 8
CLIENTS, BATCH = 3, 56  # Together they ask for most of the GPUs, and at times for more.
# On a schedule, the client sends what has arrived and what has ended this often.
SUBMIT_SECONDS, FINISH_SECONDS = 0.01, 0.04
STRETCHES, SINGLES = 6, 300
KUEUE, RACK = "kueue.x-k8s.io/v1beta2", "example.com/rack"
# In a hundred workloads: how many, their pods, each pod's GPUs, and where the pods must be.
MIX = (
    (56, 1, 1, {}),
    (16, 1, 2, {}),
    (12, 1, 4, {}),
    (10, 1, 8, {}),
    (2, 4, 1, {"preferred_tier": RACK}),
    (3, 2, 8, {"required_tier": RACK}),
    (1, 4, 8, {"required_tier": RACK}),
)


def manifests() -> Iterator[dict]:
    """Each team has an equal part of one cohort, and may borrow the rest."""

    def body(kind: str, name: str, spec: dict, **metadata: object) -> dict:
        metadata |= {"name": name}
        return {"apiVersion": KUEUE, "kind": kind, "metadata": metadata, "spec": spec}

    room = {GPU: GPUS_PER_NODE, "cpu": 96, "memory": 2**40}
    for index in range(NODES):
        labels = {"pool": "gpu", RACK: f"rack-{index // NODES_PER_RACK}"}
        node = {"metadata": {"name": f"node-{index}", "labels": labels}}
        yield node | {"apiVersion": "v1", "kind": "Node", "status": {"allocatable": room}}
    levels = [{"nodeLabel": label} for label in (RACK, "kubernetes.io/hostname")]
    yield body("Topology", "network", {"levels": levels})
    yield body("ResourceFlavor", "gpu", {"nodeLabels": {"pool": "gpu"}, "topologyName": "network"})
    quotas = [{"name": name, "nominalQuota": n * NODES // TEAMS} for name, n in room.items()]
    group = {"coveredResources": list(room), "flavors": [{"name": "gpu", "resources": quotas}]}
    queue = {"cohortName": "all", "namespaceSelector": {}, "resourceGroups": [group]}
    for team in map("team-{}".format, range(TEAMS)):
        yield body("ClusterQueue", team, queue)
        yield body("LocalQueue", "default", {"clusterQueue": team}, namespace=team)


def submissions() -> Iterator[pb.SubmitWorkloadRequest]:
    """Drawn beforehand, so that the client takes little of the machine. Names never repeat."""
    random, drawn = Random(0), []
    for _, pods, gpus, where in random.choices(MIX, [share for share, *_ in MIX], k=10_000):
        cpu, gib = gpus * random.choice((4, 8, 12)), gpus * random.choice((32, 64, 96, 120))
        request = submission(
            "",
            pod_set(pods, gpus=gpus, cpu=cpu, memory=f"{gib}Gi", **where),
            namespace=f"team-{random.randrange(TEAMS)}",
            priority=random.choice((0, 0, 0, 100)),
            max_run_seconds=random.choice((None, 3600)),
            labels={"user": f"user-{random.randrange(20)}"},
        )
        drawn.append(request)
    for serial, request in zip(count(), cycle(drawn)):
        named = pb.SubmitWorkloadRequest(name=f"run-{random.getrandbits(32):08x}-{serial}")
        named.MergeFrom(request)
        yield named


class Driver:
    """Takes workloads from submission to their end, and checks each step."""

    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self.requests = submissions()
        self.submitted = self.waited = self.finished = 0
        self._held: dict[str, list[tuple[str, int]]] = {}  # Each pod's node and GPUs, by UID.
        self._in_use: Counter[str] = Counter()

    async def submit(self, size: int, waiting: list[pb.Workload]) -> list[pb.Workload]:
        """Returns those that got nodes, and adds the others to `waiting`."""
        self.submitted += size
        responses = await self.client.submit_batch(islice(self.requests, size))
        require(all(each.created for each in responses), "a workload was not created")
        admitted = self._sort([each.workload for each in responses], waiting)
        self.waited += size - len(admitted)
        return admitted

    async def poll(self, waiting: list[pb.Workload]) -> list[pb.Workload]:
        """Takes those that have nodes by now out of `waiting`."""
        asked, waiting[:] = waiting[:MAX_BATCH], waiting[MAX_BATCH:]
        return self._sort((await self.client.renew_leases(asked)).workloads, waiting)

    def _sort(
        self, workloads: Sequence[pb.Workload], waiting: list[pb.Workload]
    ) -> list[pb.Workload]:
        waiting += (each for each in workloads if each.state == pb.WORKLOAD_STATE_WAITING)
        return [self.occupy(each) for each in workloads if each.state == pb.WORKLOAD_STATE_ADMITTED]

    def occupy(self, workload: pb.Workload) -> pb.Workload:
        (asked,), (given,) = workload.spec.pod_sets, workload.admission.pod_sets
        require(len(given.nodes) == asked.count and all(given.nodes), "a pod has no node")
        self._held[workload.uid] = [(node, int(asked.requests[GPU])) for node in given.nodes]
        for node, gpus in self._held[workload.uid]:
            self._in_use[node] += gpus
            require(self._in_use[node] <= GPUS_PER_NODE, "a node was overfilled")
        return workload

    async def finish(self, workloads: list[pb.Workload]) -> None:
        for workload in workloads:
            for node, gpus in self._held.pop(workload.uid):
                self._in_use[node] -= gpus
        ended = await self.client.finish_batch(
            pb.FinishWorkloadRequest(namespace=each.namespace, name=each.name, uid=each.uid)
            for each in workloads
        )
        self.finished += sum(each.outcome.result == pb.RESULT_SUCCEEDED for each in ended)

    async def check_all_ended(self) -> None:
        require(self.finished == self.submitted, "a workload did not finish")
        for queue in await self.client.cluster_queues():
            status = queue.status
            require(not (status.waiting_workloads or status.reserving_workloads), "work is left")


def require(condition: object, failure: str) -> None:
    if not condition:
        raise RuntimeError(failure)


async def saturate(driver: Driver, workloads: int) -> list[float]:
    """Each client sends its next batch when its last has ended. Returns each stretch's rate."""
    goal, marks = driver.submitted + workloads, [(time.monotonic(), driver.finished)]

    async def work() -> None:
        waiting: list[pb.Workload] = []
        while waiting or driver.submitted < goal:
            asking = driver.poll(waiting) if waiting else driver.submit(BATCH, waiting)
            if admitted := await asking:
                await driver.finish(admitted)
                marks.append((time.monotonic(), driver.finished))
            else:
                await asyncio.sleep(SUBMIT_SECONDS)

    await asyncio.gather(*(work() for _ in range(CLIENTS)))
    bounds = [marks[(len(marks) - 1) * index // STRETCHES] for index in range(STRETCHES + 1)]
    return [(done - before) / (end - start) for (start, before), (end, done) in pairwise(bounds)]


async def follow_schedule(driver: Driver, rate: float, seconds: float) -> list[float]:
    """Poisson arrivals, sent whether or not earlier ones have been answered.

    Returns the time from each scheduled arrival to its assignment, so a stall on either side, and
    the wait for its batch to be sent, count against every workload that they delay.
    """
    random, delays, running, waiting = Random(1), [], [], []
    due: dict[int, float] = {}  # By serial number, until they have nodes.

    async def start(asking: Awaitable[list[pb.Workload]]) -> None:
        admitted, now = await asking, time.monotonic()
        delays.extend(now - due.pop(int(each.name.rpartition("-")[2])) for each in admitted)
        running.extend(admitted)

    async def finish() -> None:
        while upcoming < end or due or running:
            await asyncio.sleep(SUBMIT_SECONDS if waiting else FINISH_SECONDS)
            if ending := running.copy():
                running.clear()
                await driver.finish(ending)
            if waiting:
                await start(driver.poll(waiting))

    serials, upcoming = count(driver.submitted), time.monotonic()
    end = upcoming + seconds
    async with asyncio.TaskGroup() as group:
        group.create_task(finish())
        while upcoming < end:
            await asyncio.sleep(SUBMIT_SECONDS)
            now, size = time.monotonic(), 0
            while upcoming <= now and size < MAX_BATCH:
                due[next(serials)], size = upcoming, size + 1
                upcoming += random.expovariate(rate)
            if size:
                group.create_task(start(driver.submit(size, waiting)))
    return delays


async def one_by_one(driver: Driver) -> list[float]:
    """How long each call of SubmitWorkload takes on a server that has nothing else to do."""
    times = []
    for request in islice(driver.requests, SINGLES):
        driver.submitted += 1
        began = time.monotonic()
        response = await driver.client.submit(request)
        times.append(time.monotonic() - began)
        await driver.finish([driver.occupy(response.workload)])
    return times


async def measure(server: Server, workloads: int, seconds: float) -> list[str]:
    """Returns the targets that were missed."""
    async with AsyncClient(server.address) as client:
        driver, last = Driver(client), (0, 0, cpu_seconds(server.pid))

        def report(title: str, figures: str) -> None:
            nonlocal last
            now = driver.finished, driver.waited, cpu_seconds(server.pid)
            done, waited, cpu = (new - old for new, old in zip(now, last, strict=True))
            print(f"{title}: {figures}")
            print(
                f"  {done:,} workloads, of which {waited / done:.1%} had to wait; "
                f"{cpu / done * 1e6:,.0f} µs of the server's CPU for each",
                flush=True,
            )
            last = now

        rates = await saturate(driver, workloads)
        report(
            f"Flat out, {CLIENTS} clients with batches of {BATCH}",
            f"{statistics.harmonic_mean(rates):,.0f} workloads/s; "
            f"{min(rates):,.0f} in the slowest of {STRETCHES} stretches",
        )
        delays = await follow_schedule(driver, LEAST_RATE / 2, seconds)
        p99 = 1000 * statistics.quantiles(delays, n=100)[-1]
        report(
            f"{LEAST_RATE // 2:,} arrivals/s, sent every {SUBMIT_SECONDS * 1000:.0f} ms",
            f"{1000 * statistics.median(delays):.1f} ms to the assignment at the median, "
            f"{p99:.1f} at the 99th percentile, {1000 * max(delays):.0f} at most",
        )
        times = await one_by_one(driver)
        report("One at a time", f"{1000 * statistics.median(times):.1f} ms at the median")
        await driver.check_all_ended()
    misses = [f"{LEAST_RATE:,} workloads/s"] if min(rates) < LEAST_RATE else []
    return misses + ([f"{MOST_P99_MS} ms at the 99th percentile"] if p99 >= MOST_P99_MS else [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # From FINISHED_KEPT on, each workload that ends also has the oldest deleted.
    parser.add_argument("--workloads", type=int, default=FINISHED_KEPT * 6 // 5, help="flat out")
    parser.add_argument("--seconds", type=float, default=30, help="at half the target's load")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # On a tmpfs, durability would cost nothing.
        kind = subprocess.check_output(["df", "--output=fstype", folder], text=True).split()[-1]
        print(f"The store is on {kind}; TMPDIR moves it.")
        Path(folder, "cluster.yaml").write_text("\n---\n".join(map(json.dumps, manifests())))
        with running_server(Path(folder), "-f", "cluster.yaml") as server:
            misses = asyncio.run(measure(server, options.workloads, options.seconds))
    if misses:
        sys.exit(f"Missed: {' and '.join(misses)}.")


if __name__ == "__main__":
    main()
