"""Pushes workloads through a real `gangyard up`, and fails if its memory or its folder grows."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from support.server import running_server

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.client import Client, pod_set, submission
from gangyard.model.resources import GPU
from gangyard_admission.shell.published import HISTORY

BATCH, NODES = 500, 50
# Each makes three changes or more, and memory grows until the watches' history is full of them.
WARM_UP = HISTORY // 2
MAX_GROWTH_BYTES = 4 * 2**20
KUEUE = "kueue.x-k8s.io/v1beta2"


def manifests() -> list[dict]:
    def body(version: str, kind: str, name: str, **rest: object) -> dict:
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **rest}

    quotas = [{"name": GPU, "nominalQuota": 8 * NODES}, {"name": "cpu", "nominalQuota": 10**6}]
    group = {"coveredResources": [GPU, "cpu"], "flavors": [{"name": "any", "resources": quotas}]}
    queue = {"namespaceSelector": {}, "resourceGroups": [group]}
    room = {"allocatable": {GPU: 8, "cpu": 10_000}}
    return [
        *(body("v1", "Node", f"n{index}", status=room) for index in range(NODES)),
        body(KUEUE, "ResourceFlavor", "any"),
        body(KUEUE, "ClusterQueue", "main", spec=queue),
        body(KUEUE, "LocalQueue", "default", spec={"clusterQueue": "main"}),
    ]


def push(client: Client, first: int) -> None:
    """A fifth has to wait. Names and labels never repeat, nor does the shape of every 25th."""
    numbers = range(first, first + BATCH)
    client.submit_batch(
        submission(
            f"run-{n}",
            pod_set(gpus=1, cpu=1 if n % 25 else f"{1001 + n // 25}m"),
            queue="default",
            labels={"run": str(n)},
        )
        for n in numbers
    )
    client.explain(f"run-{numbers[-1]}")
    with closing(client.watch(name=f"run-{first}")) as changes:
        next(changes)
    client.cancel(f"run-{numbers[-1]}")
    client.finish_batch(pb.FinishWorkloadRequest(name=f"run-{n}") for n in numbers[:-1])


def resident_bytes(pid: int) -> int:
    return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)]))


def soak(folder: Path, count: int, retention: str) -> list[tuple[int, int]]:
    """Memory and disk after each batch that follows the warm-up."""
    policies = {"objectRetentionPolicies": {"workloads": {"afterFinished": retention}}}
    configuration = {"apiVersion": f"config.{KUEUE}", "kind": "Configuration"} | policies
    (folder / "config.json").write_text(json.dumps(configuration))
    (folder / "cluster.yaml").write_text("\n---\n".join(map(json.dumps, manifests())))
    samples = []
    with (
        running_server(folder, "-f", "cluster.yaml", "--config", "config.json") as server,
        Client(server.address) as client,
    ):
        for first in range(0, WARM_UP + count, BATCH):
            push(client, first)
            disk = sum(file.stat().st_size for file in (folder / "data").iterdir())
            if first >= WARM_UP:
                samples.append((resident_bytes(server.pid), disk))
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=int, default=300_000, help="after the warm-up")
    parser.add_argument("--retention", default="0s", help="with 1h, it must fail")
    options = parser.parse_args()
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        samples = soak(Path(folder), max(options.workloads, 4 * BATCH), options.retention)
    print(f"{WARM_UP:,} + {options.workloads:,} workloads in {time.monotonic() - began:.0f} s")
    quarter, growing = len(samples) // 4, []
    for title, sizes in zip(("memory", "data folder"), zip(*samples, strict=True), strict=True):
        early, late = max(sizes[:quarter]), max(sizes[-quarter:])
        print(
            f"{title}: {early / 2**20:.1f} MiB in the first quarter, {late / 2**20:.1f} in the last"
        )
        growing += [title] if late - early > MAX_GROWTH_BYTES else []
    if growing:
        sys.exit(f"Still growing: {' and '.join(growing)}.")


if __name__ == "__main__":
    main()
