"""How long an uninstall takes when every object needs a write.

python benchmarks/uninstall.py [OBJECTS]
"""

import asyncio
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from gangyard.kube.client import api_path, connect
from gangyard.kube.labels import ADMISSION_GATE, HELD_FINALIZER, ROUTE_BIND, ROUTE_LABEL
from gangyard.kube.lease import LEASES, RELEASED
from gangyard.manifests.metadata import QUEUE_LABEL
from tests.support.cluster import Cluster
from tests.support.cluster_objects import POD_SPEC, job, pod
from tests.support.processes import Server

_AT_ONCE = 500


async def fill(cluster: Cluster, objects: int) -> None:
    """Half are waiting Jobs, and half are gated pods of groups."""
    template = {"metadata": {"labels": {ROUTE_LABEL: ROUTE_BIND}}, "spec": POD_SPEC}
    queued = {QUEUE_LABEL: "main"}
    async with connect(cluster.kubeconfig, 0) as kube:

        async def add(index: int) -> None:
            waiting = job(f"job-{index}", queued, suspend=True, template=template)
            await kube.call("POST", api_path("batch/v1", "jobs", "default"), waiting)
            gated = pod(f"pod-{index}", queued, schedulingGates=[{"name": ADMISSION_GATE}])
            gated["metadata"]["finalizers"] = [HELD_FINALIZER]
            await kube.call("POST", api_path("v1", "pods", "default"), gated)

        for first in range(0, objects // 2, _AT_ONCE):
            await asyncio.gather(*map(add, range(first, min(first + _AT_ONCE, objects // 2))))
    cluster.create(LEASES, {"metadata": {"name": "gangyard-admission"}, "spec": RELEASED})


def main() -> None:
    objects = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        asyncio.run(fill(cluster, objects))
        started = time.monotonic()
        with Server("uninstall", "--kubeconfig", cluster.kubeconfig, "--yes") as command:
            assert command.process.wait() == 0
        seconds, used = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        print(
            f"{objects:,} objects in {seconds:.1f} s. The command took "
            f"{used.ru_utime + used.ru_stime:.1f} CPU-seconds and {used.ru_maxrss // 1024} MiB."
        )


if __name__ == "__main__":
    main()
