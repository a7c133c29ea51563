"""A `gangyard up` on a real API server, and how long its Leases and webhook are kept waiting."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from gangyard.kube.lease import LEASES, Timing
from support.gauges import timed_again_and_again
from support.plain_cluster import PlainCluster
from tests.admission.kubernetes.support import Team
from tests.support.dashboards import RACK
from tests.support.processes import up
from tests.support.waiting import wait_until

NODES, NODES_PER_RACK, GPUS_PER_NODE = 1000, 8, 110


@contextmanager
def leading() -> Iterator[Team]:
    """Yields a team with quota for all nodes, each of which holds 110 pods of one GPU."""
    with tempfile.TemporaryDirectory() as folder, PlainCluster(Path(folder)) as cluster:
        team, resources = Team(cluster, "bench"), {"nvidia.com/gpu": str(GPUS_PER_NODE)}

        def add_node(index: int) -> None:
            labels = {"team": team.name, RACK: f"rack-{index // NODES_PER_RACK}"}
            cluster.add_node(f"n{index:04}", resources, labels)

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(add_node, range(NODES)))
        with up(
            "--kubeconfig", cluster.kubeconfig, "--install", "--log-level", "warning"
        ) as server:
            assert server.address
            yield team.set_up(gpus=NODES * GPUS_PER_NODE, nodes=0)


@contextmanager
def late_renewals(team: Team) -> Iterator[list[float]]:
    """Yields a list. At the end it gets the seconds by which each renewal of a Lease was late.

    It spans the block with whole periods, from a renewal before it to one after it.
    """
    seen: dict[str, dict[str, float]] = {"admission": {}, "placement": {}}
    lateness: list[float] = []

    def look() -> None:
        for service, times in seen.items():
            renewed = team.cluster.get(f"{LEASES}/gangyard-{service}")["spec"]["renewTime"]
            times.setdefault(renewed, time.monotonic())

    def await_renewal() -> None:
        before = [max(1, len(times)) for times in seen.values()]
        wait_until(lambda: all(len(t) > n for t, n in zip(seen.values(), before, strict=True)))

    with timed_again_and_again(look, pause=0.02):
        await_renewal()
        yield lateness
        await_renewal()
    for times in seen.values():
        _, *renewals = times.values()
        lateness += (max(0, b - a - Timing().renew) for a, b in pairwise(renewals))


def ask_webhook(team: Team) -> None:
    """The API server asks it about a Job that is created as a dry run."""
    assert team.cluster.create(f"{team.jobs}?dryRun=All", team.job("probe"))["spec"]["suspend"]
