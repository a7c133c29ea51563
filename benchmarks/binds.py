"""How fast waiting pods are bound: kube-scheduler, then Gangyard, each on a fresh API server.

It needs the tests' API server: `make .tools/installed`.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import waiting_gangs as gangs
from support.gauges import cpu_seconds
from support.plain_cluster import PlainCluster

from gangyard.kube.client import api_path, connect
from gangyard.kube.crds import install_crds
from gangyard.kube.labels import DEFAULT_SCHEDULER
from gangyard.manifests import Json
from tests.support.processes import up

TARGET_RATIO = 2
_PODS = api_path("v1", "pods", "default")
_CLUSTER_WIDE = ("Node", "ResourceFlavor", "ClusterQueue")
_WRITERS = 16
_SILENCE_SECONDS = 120
_UNLIMITED_QPS = 100_000
# How an event's protobuf begins. A pod enters the observer's selection when it is bound.
_ADDED = b"\x0a\x05ADDED"

Scheduler = Callable[[PlainCluster], AbstractContextManager[dict[str, int]]]


class Run(NamedTuple):
    """Times count from the scheduler's start, and the rest from then to the last bind."""

    bind_times: list[float]
    cpu: dict[str, float]
    writes: Counter[str]

    @property
    def rate(self) -> float:
        return (len(self.bind_times) - 1) / (self.bind_times[-1] - self.bind_times[0])


@contextmanager
def kube_scheduler(limited: bool, cluster: PlainCluster) -> Iterator[dict[str, int]]:
    lifted = {"kube_api_qps": _UNLIMITED_QPS, "kube_api_burst": _UNLIMITED_QPS}
    cluster.start_scheduler(**{} if limited else lifted)
    yield {}


@contextmanager
def gangyard(limited: bool, cluster: PlainCluster) -> Iterator[dict[str, int]]:
    lifted = () if limited else ("--kube-qps", 0)
    with up("--kubeconfig", cluster.kubeconfig, "--install", *lifted) as server:
        yield {"gangyard": server.process.pid}


async def fill(cluster: PlainCluster, bodies: Iterable[Json]) -> None:
    due = iter(bodies)
    async with connect(cluster.kubeconfig, 0) as kube:
        await install_crds(kube, None)

        async def write() -> None:
            for body in due:
                namespace = "" if body["kind"] in _CLUSTER_WIDE else "default"
                path = api_path(body["apiVersion"], f"{body['kind'].lower()}s", namespace)
                await kube.call("POST", path, body)

        await asyncio.gather(*(write() for _ in range(_WRITERS)))


def watch_binds(cluster: PlainCluster) -> Iterator[float]:
    """The time of each. It decodes nothing, so that it takes no CPU from the scheduler."""
    seen = 0
    while True:  # A busy API server drops watches. A new one begins with all the bound pods.
        reply = cluster.request(
            "GET",
            f"{_PODS}?watch=true&fieldSelector=spec.nodeName%21%3D",
            accept="application/vnd.kubernetes.protobuf",
            preload_content=False,
            timeout=_SILENCE_SECONDS,
        )
        bound = 0
        while size := int.from_bytes(reply.read(4)):
            bound += reply.read(size).startswith(_ADDED)
            if bound > seen:
                seen = bound
                yield time.monotonic()


def check(cluster: PlainCluster, sizes: dict[str, int]) -> None:
    pods = cluster.list(_PODS)
    bound = [pod for pod in pods if pod["spec"].get("nodeName")]
    assert len(bound) == len(pods), f"{len(pods) - len(bound)} pods have no node"
    members = Counter(pod["metadata"]["labels"][gangs.GANG_LABEL] for pod in bound)
    assert members == sizes, "a gang is not whole"
    load = Counter(pod["spec"]["nodeName"] for pod in bound)
    assert load.keys() <= {node["metadata"]["name"] for node in cluster.list("/api/v1/nodes")}
    room = min(gangs.ALLOCATABLE[name] // amount for name, amount in gangs.REQUESTS.items())
    assert max(load.values()) <= room, "a node is over its capacity"


def measure(scheduler: Scheduler, form: Callable, nodes: int, pods: int) -> Run:
    sizes = gangs.gang_sizes(pods)
    bodies = [gangs.node(f"node-{index:04}") for index in range(nodes)]
    bodies += gangs.queues(nodes)
    bodies += (body for gang in sizes.items() for body in form(*gang))
    with tempfile.TemporaryDirectory() as folder, PlainCluster(Path(folder)) as cluster:
        asyncio.run(fill(cluster, bodies))
        binds, earlier = watch_binds(cluster), cluster.writes()
        spent = {name: cpu_seconds(pid) for name, pid in cluster.pids().items()}
        started = time.monotonic()
        with scheduler(cluster) as own:
            times = [next(binds) - started for _ in range(pods)]
            pids = cluster.pids() | own
            cpu = {name: cpu_seconds(pid) - spent.get(name, 0) for name, pid in pids.items()}
            writes = cluster.writes() - earlier
            check(cluster, sizes)
    return Run(times, cpu, writes)


def report(title: str, run: Run) -> None:
    first, last = run.bind_times[0], run.bind_times[-1]
    print(f"{title}: {run.rate:.0f} pods/s from the first bind to the last")
    print(f"  From its start: the first bind after {first:.1f} s, the last after {last:.1f} s")
    print("  CPU-seconds:", ", ".join(f"{name} {used:.1f}" for name, used in run.cpu.items()))
    print("  Writes:", ", ".join(f"{n:,} {what}" for what, n in run.writes.most_common()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument(
        "--alone", choices=gangs.FORMS, help="run only Gangyard, on gangs of this form"
    )
    parser.add_argument(
        "--default-limits", action="store_true", help="keep the clients' default rate limits"
    )
    options = parser.parse_args()
    scale, limited = (options.nodes, options.pods), options.default_limits
    print(f"{options.pods:,} pods in gangs of {gangs.SIZES}, onto {options.nodes:,} nodes")
    if options.alone:
        form = gangs.FORMS[options.alone]
        report(f"Gangyard, {options.alone}", measure(partial(gangyard, limited), form, *scale))
        return
    ungrouped = partial(gangs.pod_group, scheduler=DEFAULT_SCHEDULER)
    report("kube-scheduler", peer := measure(partial(kube_scheduler, limited), ungrouped, *scale))
    report("Gangyard", ours := measure(partial(gangyard, limited), gangs.pod_group, *scale))
    ratio, overall = ours.rate / peer.rate, peer.bind_times[-1] / ours.bind_times[-1]
    print(f"Gangyard is {ratio:.2f} times as fast, and {overall:.2f} times from the start")
    if ratio < TARGET_RATIO:
        sys.exit(f"Missed: the target is {TARGET_RATIO} times, from the first bind to the last.")


if __name__ == "__main__":
    main()
