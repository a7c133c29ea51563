"""Applies `kubectl get nodes -o yaml` of a large cluster, and times health checks meanwhile."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from support.gauges import MOST_STALL_SECONDS, health_checks
from support.server import GANGYARD, running_server


def node() -> dict:
    """With the 50 images that a kubelet reports at most."""
    labels = {f"example.com/label-{n}": f"value-{n}" for n in range(30)}
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), "2026-01-01T00:00:00Z")
    fine = {"status": "False", "reason": "Fine", "message": "the node has no such problem"}
    conditions = [times | fine | {"type": f"Problem{n}"} for n in range(12)]
    names = (f"registry.example.com/team/image-{n}" for n in range(50))
    images = [{"names": [f"{n}@sha256:{'0a' * 32}", f"{n}:v1"], "sizeBytes": 10**9} for n in names]
    room = {"cpu": "224", "memory": "1872Gi", "pods": "110", "nvidia.com/gpu": "8"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "NAME", "labels": labels | {"kubernetes.io/hostname": "NAME"}},
        "status": {
            "allocatable": room,
            "capacity": dict(room),
            "conditions": [*conditions, times | {"type": "Ready", "status": "True"}],
            "images": images,
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=12_500)
    count, item = parser.parse_args().nodes, yaml.safe_dump([node()])
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "nodes.yaml")
        items = "".join(item.replace("NAME", f"node-{n}") for n in range(count))
        size = file.write_text(f"apiVersion: v1\nitems:\n{items}kind: List\n")
        with running_server(Path(folder)) as server, health_checks(server.address) as checks:
            began = time.monotonic()
            apply = [*GANGYARD, "apply", "--server", server.address, "-f", file]
            subprocess.run(apply, stdout=subprocess.DEVNULL, check=True)
            seconds = time.monotonic() - began
    print(
        f"{count:,} nodes, {size / 2**20:.0f} MiB: {seconds:.0f} s; "
        f"the slowest health check took {max(checks):.2f} s"
    )
    if max(checks) > MOST_STALL_SECONDS:
        sys.exit("A health check stalled.")


if __name__ == "__main__":
    main()
