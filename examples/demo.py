"""Starts Gangyard on the example cluster, submits jobs over gRPC, and shows what it decides."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gangyard.client import Client, WorkloadState, pod_set, submission

CLUSTER = Path(__file__).parent / "cluster"

# The team, the job, and its gang.
JOBS = [
    ("research", "pretrain", pod_set(4, gpus=8, required_tier="example.com/block")),
    ("product", "finetune", pod_set(2, gpus=8, required_tier="example.com/rack")),
    ("product", "evaluate", pod_set(1, gpus=4)),
    ("research", "sweep", pod_set(2, gpus=6)),
    ("product", "distil", pod_set(3, gpus=8)),
]


@contextmanager
def gangyard_up() -> Iterator[str]:
    """Yields the address of a server that keeps its state in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "gangyard_cli", "up", "--log-level", "warning"]
        command += ["-f", str(CLUSTER), "--data-dir", folder, "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                if not (announcement := server.stdout.readline()):
                    sys.exit("gangyard up did not start")
                yield announcement.split()[-1]
            finally:
                server.terminate()
    if server.returncode:
        sys.exit(f"gangyard up ended with code {server.returncode}")


def show(client: Client, team: str, name: str) -> None:
    workload = client.explain(name, namespace=team).workload
    gang = workload.spec.pod_sets[0]
    title = f"  {team}/{name}: {gang.count} x {gang.requests['nvidia.com/gpu']} GPUs"
    if workload.state == WorkloadState.WORKLOAD_STATE_ADMITTED:
        print(f"{title:<34}runs on {' '.join(workload.admission.pod_sets[0].nodes)}")
    else:
        print(f"{title:<34}waits")
        for reason in workload.reasons:
            print(f"      {reason.message}")


def main() -> None:
    with gangyard_up() as address, Client(address) as client:
        print(f"Gangyard runs at {address}, with {len(client.topology().nodes)} nodes of 8 GPUs.")
        print("Team research has a quota of 40 GPUs and team product of 24. Each may borrow 16.")

        print("\nFive jobs arrive. Each gets its quota and its nodes together, or neither:")
        for team, name, gang in JOBS:
            client.submit(submission(name, gang, namespace=team, queue="gpus"))
        for team, name, _ in JOBS:
            show(client, team, name)

        print("\nproduct/finetune ends, and its nodes go to a job that waited:")
        client.finish("finetune", namespace="product")
        client.wait_until_admitted("sweep", namespace="research", timeout=30)
        for team, name, _ in JOBS[3:]:
            show(client, team, name)
    print("\nThe server has stopped. To start your own: gangyard up -f examples/cluster")


if __name__ == "__main__":
    main()
