"""A gang of 512 pods of 8 GPUs, bound to one block, preempts among 5,000 running jobs.

    benchmarks/preemption.py [--only TITLE] [--no-server]

It times the decision in the cores, and the call to `gangyard up` that returns once the plan is
durable. It fails if a median is over the target, or if a plan breaks the promise that its victims
suffice and that none could be spared.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from msgspec.structs import replace
from support.crowded import (
    BLOCKS,
    GANG_PODS,
    GPUS,
    PRIORITIES,
    RUNNING,
    URGENT,
    Audit,
    Job,
    Policy,
    nodes,
)
from support.server import running_server

from gangyard.admission.v1.admission_pb2 import OBSTACLE_VICTIMS, FinishWorkloadRequest
from gangyard.client import Client, WorkloadState
from gangyard.common.v1.common_pb2 import ManifestFile as SentFile
from gangyard.manifests import Defaults, ManifestFile, parse, translate
from gangyard.model.settings import Settings, ShareRule
from gangyard.model.workloads import State, Workload
from gangyard.runtime.garbage import spare_old_objects
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.core.dialogue import conduct
from gangyard_admission.shell.requests import read_submission
from gangyard_cli.simulation.scenario import build_topology
from gangyard_placement.core.placement import PlacementCore

TARGET_MS, ROUNDS, BATCH = 250, 3, 500
HOPELESS = "Can't be helped"
CASES = {
    "Within one queue": Policy(),
    "Reclaim in a cohort": Policy(nominal=8 * GANG_PODS),
    # The gang borrows, so that each victim must even the shares out.
    "Fair sharing": Policy(nominal=8 * GANG_PODS - 256, fair=True),
    "Volcano's queues": Policy(nominal=8 * GANG_PODS, volcano=True),
    "LeastLostWork": Policy(spares_work=True),
    # Too many nodes of each block have a job that the gang may not evict.
    HOPELESS: Policy(),
}
# What the gang is short of, by the blocks that there are and the quota of all queues.
SHORTAGES = {"quota": (BLOCKS + 1, GPUS), "room": (BLOCKS, 2 * GPUS), "both": (BLOCKS, GPUS)}

serials = count()


def batches(jobs: Sequence[Job]) -> Iterator[Sequence[Job]]:
    return (jobs[start : start + BATCH] for start in range(0, len(jobs), BATCH))


class Cores:
    def __init__(self, policy: Policy) -> None:
        self._admission = AdmissionCore(Settings(share_rules=tuple(ShareRule) * policy.fair))
        self._placement = PlacementCore()
        self._jobs: dict[str, Job] = {}
        self._minutes = count(1)

    def apply(self, queues: ManifestFile, machines: ManifestFile) -> None:
        for entry in translate(parse([queues]), Defaults()).entries:
            self._admission.apply(entry.value)
        entries = translate(parse([machines]), Defaults()).entries
        self._placement.update_topology(build_topology(entries, lambda _: (), None, []))
        self._admission.placement_lost()
        self._settle()

    def start(self, jobs: Sequence[Job]) -> None:
        for batch in batches(jobs):
            self._admission.advance(60_000 * next(self._minutes))
            for job in batch:
                self._admission.add(self._workload(job))
            self._settle()

    def end(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self._admission.delete(job.name)
        self._settle()

    def running(self) -> dict[Job, Sequence[str]]:
        held = (
            each for each in self._admission.all_holders() if each.status.state is State.ADMITTED
        )
        return {self._jobs[each.name]: each.status.grant.pod_sets[0].nodes for each in held}

    def preempt(self, gang: Job) -> tuple[float, list[Job], Sequence[str]]:
        """The seconds, the victims and the gang's nodes. It is withdrawn before anyone stops."""
        workload, began = self._workload(gang), time.thread_time()
        self._admission.add(workload)
        while self._admission.has_work:
            conduct(self._admission.schedule(), self._placement.handle)
        seconds, status = time.thread_time() - began, self._admission.get(gang.name).status
        self.end([gang])
        victims = [self._jobs[victim.uid] for victim in status.victims]
        return seconds, victims, status.grant.pod_sets[0].nodes if status.grant else ()

    def _workload(self, job: Job) -> Workload:
        self._jobs[job.name] = job
        spec = replace(read_submission(job.request()).spec, priority=job.priority)
        return Workload(job.name, "default", job.name, spec, sequence=len(self._jobs))

    def _settle(self) -> None:
        while self._admission.has_work:
            conduct(self._admission.schedule(), self._placement.handle)
            for record in self._admission.take_changes():
                self._admission.recorded(record)


class Server:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._jobs: dict[str, Job] = {}

    def apply(self, *files: ManifestFile) -> None:
        self._client.apply([SentFile(name=each.name, content=each.content) for each in files])

    def start(self, jobs: Sequence[Job]) -> None:
        self._jobs |= {job.name: job for job in jobs}
        for batch in batches(jobs):
            self._client.submit_batch(job.request() for job in batch)

    def end(self, jobs: Sequence[Job]) -> None:
        for batch in batches(jobs):
            self._client.finish_batch(FinishWorkloadRequest(name=job.name) for job in batch)

    def running(self) -> dict[Job, Sequence[str]]:
        admitted = self._client.list(states=[WorkloadState.WORKLOAD_STATE_ADMITTED])
        return {self._jobs[each.name]: each.admission.pod_sets[0].nodes for each in admitted}

    def preempt(self, gang: Job) -> tuple[float, list[Job], Sequence[str]]:
        """The victims stop and the gang starts. Then it ends, and they run again."""
        request, began = gang.request(), time.perf_counter()
        reasons = self._client.submit(request).workload.reasons
        seconds, victims, given = time.perf_counter() - began, [], ()
        if any(reason.obstacle == OBSTACLE_VICTIMS for reason in reasons):
            # They are told together, once the plan is durable.
            while not (told := self._client.list(states=[WorkloadState.WORKLOAD_STATE_EVICTING])):
                time.sleep(0.05)
            self.end(victims := [self._jobs[each.name] for each in told])
            given = self._client.wait_until_admitted(gang.name).admission.pod_sets[0].nodes
        self.end([gang])
        again = [job._replace(name=f"again-{next(serials)}") for job in victims]
        self.start(sorted(again, key=lambda job: -job.pods * job.gpus))
        return seconds, victims, given


def measure(side: Cores | Server, title: str, shortages: Sequence[str]) -> list[str]:
    """Prints a row, and returns the cases that are too slow."""
    policy, misses, cells = CASES[title], [], {}
    jobs, ended = policy.jobs()
    side.apply(policy.queues(2 * GPUS), nodes())
    side.start(jobs)
    side.end(ended)
    for shortage in shortages:
        blocks, limit = SHORTAGES[shortage]
        side.apply(policy.queues(limit), nodes(blocks))
        rounds = [one_round(side, title, shortage) for _ in range(ROUNDS)]
        times = [1000 * seconds for seconds, _ in rounds]
        if (median := statistics.median(times)) >= TARGET_MS:
            misses.append(f"{title}, {shortage}" + " (gRPC)" * isinstance(side, Server))
        cells[shortage] = f"{median:.0f} ({max(times):.0f}), {rounds[0][1]:,} victims"
    print(f"| {title} | {' | '.join(cells.values())} |", flush=True)
    return misses


def one_round(side: Cores | Server, title: str, shortage: str) -> tuple[float, int]:
    priority = PRIORITIES // 2 if title == HOPELESS else PRIORITIES
    gang = Job(f"gang-{next(serials)}", URGENT, priority, GANG_PODS, 8, CASES[title].volcano)
    running = side.running()
    audit = Audit(running, *SHORTAGES[shortage])
    if (len(running), audit.shortage()) != (RUNNING, shortage):
        sys.exit(f"{title}: {len(running)} jobs run, and the gang lacks {audit.shortage()}")
    seconds, victims, given = side.preempt(gang)
    if audit.shortage([job for job in running if job.priority < priority]):
        fault = "it preempted in vain" if victims or given else ""
    elif title == HOPELESS and shortage != "quota":
        fault = "it could have been helped"
    else:
        fault = audit.fault(victims, given)
    if fault:
        sys.exit(f"{title}, short of {shortage}: {fault}")
    return seconds, len(victims)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=CASES)
    parser.add_argument("--no-server", action="store_true")
    given, misses = parser.parse_args(), []
    titles = [given.only] if given.only else list(CASES)
    spare_old_objects()  # As a server does.
    print(f"| CPU ms in the cores: median (worst) | {' | '.join(SHORTAGES)} |\n|---|--:|--:|--:|")
    for title in titles:
        misses += measure(Cores(CASES[title]), title, list(SHORTAGES))
    print("\n| ms from submission to the durable plan | both |\n|---|--:|")
    for title in () if given.no_server else titles:
        flags = ["--log-level", "warning", *["--fair-sharing"] * CASES[title].fair]
        with (
            tempfile.TemporaryDirectory() as folder,
            running_server(Path(folder), *flags) as server,
            Client(server.address) as client,
        ):
            misses += measure(Server(client), title, ["both"])
    if misses:
        sys.exit(f"Not under {TARGET_MS} ms: {'; '.join(misses)}")


if __name__ == "__main__":
    main()
