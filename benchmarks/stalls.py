"""How long health checks, watches, Leases and the webhook are kept waiting by long work.

The first two are asked of an embedded `gangyard up` with 12,500 nodes, 2,000 queues, and 10,000
running and 100,000 waiting workloads. The others need the tests' API server:
`make .tools/installed`.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from random import Random
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.gauges import health_checks, timed_again_and_again
from support.large_cluster import NODES_PER_QUEUE, QUEUES, QUEUES_PER_COHORT, QUOTA, fill
from support.leading import ask_webhook, late_renewals, leading
from support.server import running_server

from gangyard.admission.v1.admission_pb2 import (
    EVENT_TYPE_SYNCED,
    OBSTACLE_VICTIMS,
    WatchWorkloadsRequest,
)
from gangyard.client import Client, WorkloadState, pod_set, submission
from gangyard.common.v1.devices_pb2 import Anatomy, Container
from gangyard.common.v1.pod_rules_pb2 import PodRules
from gangyard.manifests.submissions import MAX_POD_SETS
from gangyard.model.resources import GPU
from gangyard.model.selectors import HOSTNAME_LABEL
from tests.admission.kubernetes.support import Team, template
from tests.support.dashboards import RACK, files, gang, kueue, team
from tests.support.waiting import wait_until

# A third of what the liveness probe allows, and a sixth of what a Lease does.
TARGET_SECONDS = 1.0
BATCHES, BATCH = 10, 1000
# After a change of policy, all that wait are tried again. That is watched for so long.
RETRYING_SECONDS = 5
WAITING, ADMITTED = WorkloadState.WORKLOAD_STATE_WAITING, WorkloadState.WORKLOAD_STATE_ADMITTED

# Each prepares, and returns the work that is measured.
Work = Callable[[], None]


class Row(NamedTuple):
    work: str
    seconds: float
    slowest: list[float]


def expect(answer, state: int) -> None:
    if answer.workload.state != state:
        sys.exit(f"{answer.workload.name} is not {WorkloadState.Name(state)}: {answer}")


def flood(client: Client, queues: int) -> Work:
    """10,000 submissions at once"""
    batches = [
        [gang(f"team-{n % queues}/flood-{batch}-{n}", 7, 7, priority=-9) for n in range(BATCH)]
        for batch in range(BATCHES)
    ]

    def work() -> None:
        with ThreadPoolExecutor(BATCHES) as pool:
            for answers in pool.map(client.submit_batch, batches):
                for answer in answers:
                    expect(answer, WAITING)

    return work


def resumed_watches(client: Client, queues: int) -> Work:
    """20 watches resume from 99,000 changes ago"""
    client.submit(gang("probe/late"))
    with closing(client.watch(namespace="probe", name="late")) as events:
        token = next(each.resume_token for each in events if each.type == EVENT_TYPE_SYNCED)
    history, _, revision = token.rpartition(":")
    old = f"{history}:{int(revision) - 99_000 * queues // QUEUES}"
    request = WatchWorkloadsRequest(filter={"namespace": "probe"}, resume_token=old)

    def work() -> None:
        # The client takes no token from its caller.
        for call in [client._admission.WatchWorkloads(request) for _ in range(20)]:
            next(each for each in call if each.workload.name == "late")
            call.cancel()

    return work


def policy_change(client: Client, queues: int) -> Work:
    """Every queue's quota changes"""
    cohorts = (f"org-{n // QUEUES_PER_COHORT}" for n in range(queues))
    changed = files([team(f"team-{n}", cohort, QUOTA - 1)[0] for n, cohort in enumerate(cohorts)])

    def work() -> None:
        client.apply(changed)
        time.sleep(RETRYING_SECONDS)

    return work


def new_cohort(client: Client, queues: int) -> Work:
    """A queue moves to another cohort"""
    # Unlike a change of amounts, this rebuilds the trees and charges all that run again.
    moved = files(team("team-0", "org-1", QUOTA)[:1])
    return lambda: client.apply(moved)


def sync(client: Client, queues: int) -> Work:
    """All reservations are synced"""

    def relabel(label: str) -> None:
        pod = {"spec": {"containers": [{"name": "main", "resources": {"limits": {GPU: 1}}}]}}
        spec = {"queueName": "default", "podSets": [{"name": "main", "count": 1, "template": pod}]}
        held = kueue("Workload", "held", spec, namespace="probe", labels={"version": label})
        client.apply(files([held]))

    relabel("1")
    client.wait_until_admitted("held", namespace="probe")
    # Only a sync tells placement of a running workload's new labels.
    return lambda: relabel("2")


def cpu_queue(client: Client, name: str) -> None:
    queue, local = team(name, name, 0)
    [group] = queue["spec"]["resourceGroups"]
    group["coveredResources"] = covered = ["cpu", "memory"]
    group["flavors"][0]["resources"] = [{"name": each, "nominalQuota": "1T"} for each in covered]
    client.apply(files([queue, local]))


def huge_gang(client: Client, queues: int) -> Work:
    """A gang of 25,000 pods is placed"""
    cpu_queue(client, "wide")
    pods = pod_set(25_000 * queues // QUEUES, cpu=1, preferred_tier=1)
    return lambda: expect(client.submit(submission("huge", pods, namespace="wide")), ADMITTED)


def apart_by(*keys: str) -> dict:
    """The options of a pod set whose pods prefer to differ in these node labels."""
    own = {"requirements": [{"key": "app", "operator": "In", "values": ["apart"]}]}
    terms = [{"topology_key": key, "selector": own, "weight": 100} for key in keys]
    return {"labels": {"app": "apart"}, "rules": PodRules(anti_affinity=terms)}


def gang_with_rule(client: Client, queues: int) -> Work:
    """A gang of 100,000 pods that prefer to be apart is placed"""
    client.finish("huge", namespace="wide")
    # The most pods that a gang may have.
    pods = pod_set(100_000 * queues // QUEUES, cpu=1, **apart_by(HOSTNAME_LABEL))
    return lambda: expect(client.submit(submission("apart", pods, namespace="wide")), ADMITTED)


def many_pod_sets(client: Client, queues: int) -> Work:
    """The same in 18 pod sets, apart by host and by rack"""
    client.finish("apart", namespace="wide")
    count, apart = 100_000 * queues // QUEUES // MAX_POD_SETS, apart_by(HOSTNAME_LABEL, RACK)
    sets = [pod_set(count, cpu=1, name=f"set-{n}", **apart) for n in range(MAX_POD_SETS)]
    return lambda: expect(client.submit(submission("sets", *sets, namespace="wide")), ADMITTED)


def repair(client: Client, queues: int) -> Work:
    """That gang is repaired, after a node has gone"""

    def nodes() -> list[str]:
        parts = client.get("sets", namespace="wide").admission.pod_sets
        return [node for part in parts for node in part.nodes]

    lost = nodes()[0]

    def work() -> None:
        client.delete("Node", lost)
        wait_until(lambda: {lost, ""}.isdisjoint(nodes()), seconds=300)

    return work


def victim_search(client: Client, queues: int) -> Work:
    """A gang preempts among 5,000 jobs"""
    jobs, nodes = 5000 * queues // QUEUES, round(queues * NODES_PER_QUEUE)
    client.finish("sets", namespace="wide")
    for start in range(0, jobs, BATCH):
        names = (f"small-{n}" for n in range(start, min(jobs, start + BATCH)))
        client.submit_batch(submission(n, pod_set(2, cpu=50), namespace="wide") for n in names)
    # It needs a thousand more whole nodes than they leave.
    pods = pod_set(nodes - 2 * jobs + jobs // 5, cpu=96)
    urgent = submission("urgent", pods, namespace="wide", priority=1)

    def work() -> None:
        reasons = client.submit(urgent).workload.reasons
        if not any(reason.obstacle == OBSTACLE_VICTIMS for reason in reasons):
            sys.exit(f"The gang did not preempt: {reasons}")

    return work


def numa_shape(client: Client, queues: int) -> Work:
    """A pod of a new NUMA shape, on nodes that all differ"""
    client.cancel("urgent", namespace="wide")
    dice = Random(0)

    def report(name: str) -> dict:
        def zone(index: int) -> dict:
            cpus = {"name": "cpu", "capacity": "48", "allocatable": "48", "available": "48"}
            memory = {"name": "memory", "capacity": "512Gi", "allocatable": "512Gi"}
            memory["available"] = str(dice.randrange(2**39))
            return {"name": f"node-{index}", "type": "Node", "resources": [cpus, memory]}

        return {
            "apiVersion": "topology.node.k8s.io/v1alpha2",
            "kind": "NodeResourceTopology",
            "metadata": {"name": name},
            "attributes": [{"name": "topologyManagerPolicy", "value": "single-numa-node"}],
            "zones": [zone(0), zone(1)],
        }

    machines = client.objects("Node")
    for each in machines:
        each["status"]["allocatable"]["memory"] = "1Ti"
    client.apply(files(machines + [report(each["metadata"]["name"]) for each in machines]))
    halves = Anatomy(
        containers=[Container(requests={"cpu": "4", "memory": "32Gi"})] * 2, guaranteed=True
    )
    pod = submission("aligned", pod_set(cpu=8, memory="64Gi", anatomy=halves), namespace="wide")

    def work() -> None:
        expect(answer := client.submit(pod), ADMITTED)
        if not answer.workload.admission.pod_sets[0].seats:
            sys.exit("The pod was given no NUMA zone.")

    return work


def open_watch(client: Client) -> None:
    """Until it has delivered a waiting workload, and said that it is up to date."""
    with closing(client.watch(namespace="probe", name="watched")) as events:
        expect(next(events), WAITING)
        assert next(events).type == EVENT_TYPE_SYNCED


def measure(prepare: Callable, work: Work, *gauges: AbstractContextManager[list[float]]) -> Row:
    with ExitStack() as stack:
        readings = [stack.enter_context(gauge) for gauge in gauges]
        began = time.monotonic()
        work()
        took = time.monotonic() - began
    return Row(prepare.__doc__, took, [max(each) for each in readings])


def embedded(queues: int) -> Iterator[Row]:
    works = (
        flood,
        resumed_watches,
        sync,
        huge_gang,
        gang_with_rule,
        many_pod_sets,
        repair,
        victim_search,
        numa_shape,
        new_cohort,
        policy_change,
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        running_server(Path(folder), "--log-level", "warning") as server,
        Client(server.address, timeout=300) as client,
        Client(server.address, timeout=300) as watcher,
    ):
        fill(client, queues)
        client.submit(gang("probe/watched"))
        for prepare in works:
            yield measure(
                prepare,
                prepare(client, queues),
                health_checks(server.address, pause=0.01),
                timed_again_and_again(lambda: open_watch(watcher), pause=0.05),
            )


def slow_workload(team: Team) -> Work:
    """A Workload of 100,000 pods, apart by host and by rack, is placed"""
    own = {"matchLabels": {"app": "apart"}}
    terms = [
        {"weight": 100, "podAffinityTerm": {"topologyKey": key, "labelSelector": own}}
        for key in (HOSTNAME_LABEL, RACK)
    ]
    apart = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    pod = template(1, affinity=apart) | {"metadata": {"labels": own["matchLabels"]}}
    pod_sets = [{"name": "main", "count": 100_000, "template": pod}]
    return lambda: team.admitted(team.add_workload("apart", podSets=pod_sets))


def on_a_cluster() -> Iterator[Row]:
    with leading() as team:
        answers = timed_again_and_again(lambda: ask_webhook(team), pause=0.05)
        ask_webhook(team)  # The API server connects to it.
        yield measure(slow_workload, slow_workload(team), late_renewals(team), answers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--queues", type=int, default=QUEUES, help="all else is in proportion")
    parser.add_argument("--only", choices=("embedded", "cluster"))
    options, misses = parser.parse_args(), []
    parts = {
        "embedded": ("Slowest health check | Slowest new watch", embedded(options.queues)),
        "cluster": ("Latest renewal of a Lease | Slowest dry run of a Job", on_a_cluster()),
    }
    for columns, rows in (parts[options.only],) if options.only else parts.values():
        print(f"\n| Work | It takes | {columns} |\n|---|--:|--:|--:|")
        for row in rows:
            slowest = " | ".join(f"{1000 * each:.0f} ms" for each in row.slowest)
            print(f"| {row.work} | {row.seconds:.2f} s | {slowest} |", flush=True)
            if max(row.slowest) >= TARGET_SECONDS:
                misses.append(row.work)
    if misses:
        sys.exit(f"Stalled for {TARGET_SECONDS:.0f} s or more: {'; '.join(misses)}")


if __name__ == "__main__":
    main()
