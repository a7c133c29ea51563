"""Measures `gangyard serve topology` with 12,500 nodes and 50 watchers.

    benchmarks/topology.py [--kubernetes] [--nodes N] [--changes N]

It fails unless a snapshot takes under 1 s, a change reaches all watchers in under 100 ms at the
99th percentile, and the service stays under 300 MiB. docs/performance.md gives the method.
"""

import argparse
import asyncio
import json
import math
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import groupby
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import grpc

from gangyard.common.v1.common_pb2 import ManifestFile
from gangyard.kube.client import api_path
from gangyard.kube.crds.optional import HYPERNODE_CRD
from gangyard.manifests import KINDS, Json
from gangyard.runtime.rpc import CHANNEL_OPTIONS, open_channel
from gangyard.topology.v1 import topology_pb2 as pb
from gangyard.topology.v1.topology_pb2_grpc import TopologyServiceStub

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.cluster import Cluster
from tests.support.processes import ANY_PORT, Server
from tests.support.waiting import wait_until

WATCHERS = 50
CHANGES_A_SECOND = 20
TARGET_SNAPSHOT_SECONDS, TARGET_LATENCY_MS, TARGET_MIB = 1, 100, 300
LEVELS = {"example.com/zone": 4096, "example.com/block": 256, "example.com/rack": 16}  # In nodes.
CHANGE_LABEL = "example.com/change"
PATIENCE_SECONDS = 300

SHARED_LABELS = {
    "beta.kubernetes.io/arch": "amd64",
    "beta.kubernetes.io/os": "linux",
    "kubernetes.io/arch": "amd64",
    "kubernetes.io/os": "linux",
    "node.kubernetes.io/instance-type": "gpu-8x-h100",
    "topology.kubernetes.io/region": "region-1",
    "topology.kubernetes.io/zone": "region-1a",
    "feature.node.kubernetes.io/cpu-model.vendor_id": "Intel",
    "feature.node.kubernetes.io/kernel-version.full": "6.8.0-52-generic",
    "feature.node.kubernetes.io/pci-10de.present": "true",
    "feature.node.kubernetes.io/pci-15b3.present": "true",
    "feature.node.kubernetes.io/rdma.available": "true",
    "feature.node.kubernetes.io/system-os_release.ID": "ubuntu",
    "nvidia.com/cuda.driver-version.full": "570.124.06",
    "nvidia.com/cuda.runtime-version.full": "12.8",
    "nvidia.com/gpu.compute.major": "9",
    "nvidia.com/gpu.count": "8",
    "nvidia.com/gpu.deploy.device-plugin": "true",
    "nvidia.com/gpu.family": "hopper",
    "nvidia.com/gpu.memory": "81559",
    "nvidia.com/gpu.present": "true",
    "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3",
    "nvidia.com/gpu.sharing-strategy": "none",
    "nvidia.com/mig.capable": "true",
    "nvidia.com/mig.strategy": "single",
}


def manifest(kind: str, name: str, labels: dict[str, str] | None = None, **fields: Any) -> Json:
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": metadata, **fields}


def node_name(index: int) -> str:
    return f"gpu-h100-{index:05}"


def node(index: int) -> Json:
    labels = SHARED_LABELS | {key: f"{key[12]}{index // size}" for key, size in LEVELS.items()}
    labels["kubernetes.io/hostname"] = node_name(index)
    labels["nvidia.com/gfd.timestamp"] = str(1_750_000_000 + index)
    resources = {
        "cpu": "190",
        "memory": f"{2_113_000_000 + index % 97 * 4}Ki",
        "ephemeral-storage": "3400Gi",
        "hugepages-1Gi": "0",
        "hugepages-2Mi": "0",
        "pods": "110",
        "nvidia.com/gpu": "8",
        "rdma/ib": "8",
    }
    conditions = [
        {"type": kind, "status": str(kind == "Ready"), "lastHeartbeatTime": "2026-01-01T00:00:00Z"}
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]
    status = {"capacity": resources, "allocatable": resources, "conditions": conditions}
    return manifest("Node", node_name(index), labels, status=status)


def zones(index: int) -> Json:
    resources = [
        {"name": name, "capacity": amount, "allocatable": amount, "available": amount}
        for name, amount in {"cpu": "95", "memory": "1000Gi", "nvidia.com/gpu": "4"}.items()
    ]
    return manifest(
        "NodeResourceTopology",
        node_name(index),
        attributes=[{"name": "topologyManagerPolicy", "value": "single-numa-node"}],
        zones=[{"name": f"node-{n}", "type": "Node", "resources": resources} for n in range(2)],
    )


def hypernodes(count: int) -> Iterator[Json]:
    """Leaves of 32 nodes under spines of 16 leaves under one core, each naming its members."""
    names, kind = [node_name(index) for index in range(count)], "Node"
    for tier, (word, size) in enumerate((("leaf", 32), ("spine", 16), ("core", count)), 1):
        groups = [names[start : start + size] for start in range(0, len(names), size)]
        names = [f"{word}-{number}" for number in range(len(groups))]
        for name, group in zip(names, groups, strict=True):
            members = [{"type": kind, "selector": {"exactMatch": {"name": m}}} for m in group]
            spec = {"tier": tier, "tierName": word, "members": members}
            yield manifest("HyperNode", name, spec=spec)
        kind = "HyperNode"


def objects(count: int) -> Iterator[Json]:
    yield from map(node, range(count))
    yield from map(zones, range(count))
    yield from hypernodes(count)
    levels = [{"nodeLabel": key} for key in (*LEVELS, "kubernetes.io/hostname")]
    yield manifest("Topology", "network", spec={"levels": levels})


# A way to run gives the service's flags, and a function that replaces a node's labels and spec.
Way = tuple[list[object], Callable[[TopologyServiceStub, Json], object]]


@contextmanager
def embedded(folder: Path, count: int) -> Iterator[Way]:
    def change(stub: TopologyServiceStub, body: Json) -> None:
        file = ManifestFile(name="node.json", content=json.dumps(body).encode())
        stub.Apply(pb.ApplyRequest(files=[file]))

    (folder / "manifests").mkdir()
    for kind, items in groupby(objects(count), lambda body: body["kind"]):
        listed = {"apiVersion": "v1", "kind": "List", "items": list(items)}
        (folder / "manifests" / f"{kind}.json").write_text(json.dumps(listed))
    yield ["--data-dir", folder / "data", "-f", folder / "manifests"], change


@contextmanager
def kubernetes(folder: Path, count: int) -> Iterator[Way]:
    def path(kind: str) -> str:
        return api_path(KINDS[kind].api_version, KINDS[kind].plural)

    def change(_: TopologyServiceStub, body: Json) -> None:
        patch = {"metadata": body["metadata"], "spec": body["spec"]}
        cluster.patch(f"{path('Node')}/{body['metadata']['name']}", patch)

    with Cluster(folder) as cluster, ThreadPoolExecutor(8) as pool:
        crds = api_path("apiextensions.k8s.io/v1", "customresourcedefinitions")
        cluster.create(crds, HYPERNODE_CRD.definition())
        for kind in ("Topology", "NodeResourceTopology"):
            cluster.create(crds, schemaless_definition(kind))
        for kind in ("HyperNode", "Topology", "NodeResourceTopology"):
            wait_until(lambda kind=kind: cluster.find(path(kind)))
        for _ in pool.map(lambda body: cluster.create(path(body["kind"]), body), objects(count)):
            pass
        yield ["--kubeconfig", cluster.kubeconfig], change


def schemaless_definition(kind: str) -> Json:
    (group, version), plural = KINDS[kind].api_version.split("/"), KINDS[kind].plural
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    approval = {"api-approved.kubernetes.io": "unapproved, for a benchmark"}
    return {
        "metadata": {"name": f"{plural}.{group}", "annotations": approval},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def connect(address: str) -> TopologyServiceStub:
    """On a connection of its own."""
    return TopologyServiceStub(grpc.insecure_channel(address, CHANNEL_OPTIONS))


def snapshot(stub: TopologyServiceStub) -> list[pb.Update]:
    return [reply.update for reply in stub.GetSnapshot(pb.GetSnapshotRequest())]


def watch_all(pipe: Connection, address: str, count: int, changes: int) -> None:
    """Sends the seconds until all watchers have a snapshot, then when the last saw each change."""

    async def load(call: Any) -> None:
        nodes, more = 0, True
        while more:
            part = (await call.read()).update
            nodes, more = nodes + len(part.nodes), part.more
        assert nodes == count, nodes

    async def follow(call: Any) -> list[float]:
        seen: dict[int, float] = {}
        numbers = []
        while len(seen) < changes:
            part = (await call.read()).update
            numbers += [int(each.labels[CHANGE_LABEL]) for each in part.nodes]
            if not part.more:
                seen |= dict.fromkeys(numbers, time.monotonic())
                numbers.clear()
        return [seen[number] for number in range(changes)]

    async def run() -> None:
        began = time.monotonic()
        channels = [open_channel(address) for _ in range(WATCHERS)]
        calls = [TopologyServiceStub(each).Watch(pb.WatchRequest()) for each in channels]
        await asyncio.gather(*map(load, calls))
        pipe.send(time.monotonic() - began)
        times = await asyncio.gather(*map(follow, calls))
        pipe.send([max(each) for each in zip(*times, strict=True)])

    asyncio.run(run())


def take_snapshots(pipe: Connection, address: str) -> None:
    """One after another, until it is asked how long each took."""
    stub, seconds = connect(address), []
    pipe.send("started")
    while not (seconds and pipe.poll()):
        began = time.monotonic()
        snapshot(stub)
        seconds.append(time.monotonic() - began)
    pipe.send(seconds)


@contextmanager
def process(target: Callable[..., None], *arguments: object) -> Iterator[Connection]:
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(target=target, args=(theirs, *arguments))
    child.start()
    theirs.close()
    try:
        yield ours
    finally:
        child.kill()
        child.join()


def receive(pipe: Connection) -> Any:
    if not pipe.poll(PATIENCE_SECONDS):
        sys.exit(f"missed: the watchers were not up to date after {PATIENCE_SECONDS} s")
    return pipe.recv()


def peak_mib(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024


def cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(stack: ExitStack, way: Way, count: int, changes: int) -> dict[str, bool]:
    """Prints the figures, and returns whether each target was met."""
    flags, change = way

    def report(text: str) -> None:
        nonlocal spent
        before, spent = spent, cpu_seconds(server)
        print(
            f"{text} (service: {spent - before:.2f} s of CPU, peak {peak_mib(server):.0f} MiB)",
            flush=True,
        )

    began, spent = time.monotonic(), 0.0
    server = stack.enter_context(Server("serve", "topology", "--listen", ANY_PORT, *flags))
    address = server.address
    report(f"ready in {time.monotonic() - began:.1f} s")

    stub, began = connect(address), time.monotonic()
    parts = snapshot(stub)
    first = time.monotonic() - began
    assert sum(len(each.numa.zones) == 2 for part in parts for each in part.nodes) == count
    supernodes = [each for part in parts for each in part.supernodes]
    assert sum(each.total.nodes for each in supernodes) == 2 * 3 * count, "2 trees of 3 tiers"
    mib = sum(part.ByteSize() for part in parts) / 2**20
    report(
        f"snapshot of {count:,} nodes, {len(supernodes):,} supernodes, {mib:.1f} MiB: {first:.2f} s"
    )

    stalled = connect(address).Watch(pb.WatchRequest())
    next(stalled)
    watchers = stack.enter_context(process(watch_all, address, count, changes))
    report(f"{WATCHERS} snapshots at once: {receive(watchers):.2f} s")

    taker = stack.enter_context(process(take_snapshots, address))
    receive(taker)
    sent, began = [], time.monotonic()
    for number in range(changes):
        body = node(number * count // changes) | {"spec": {"unschedulable": True}}
        body["metadata"]["labels"][CHANGE_LABEL] = str(number)
        # A change counts from when it was due, so that a stall can't hide by delaying the next.
        sent.append(began + number / CHANGES_A_SECOND)
        time.sleep(max(0, sent[-1] - time.monotonic()))
        change(stub, body)
    delays = sorted(
        1000 * (end - start) for start, end in zip(sent, receive(watchers), strict=True)
    )
    taker.send("stop")
    meanwhile = receive(taker)
    median, p99 = (delays[math.ceil(share * changes) - 1] for share in (0.5, 0.99))
    report(f"change to all watchers: median {median:.0f} ms, p99 {p99:.0f}, most {delays[-1]:.0f}")
    print(f"the slowest of {len(meanwhile)} snapshots meanwhile: {max(meanwhile):.2f} s")
    stalled.cancel()
    slowest = max(first, *meanwhile)
    return {
        f"a snapshot in under {TARGET_SNAPSHOT_SECONDS} s": slowest < TARGET_SNAPSHOT_SECONDS,
        f"a change in under {TARGET_LATENCY_MS} ms at p99": p99 < TARGET_LATENCY_MS,
        f"under {TARGET_MIB} MiB": peak_mib(server) < TARGET_MIB,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kubernetes", action="store_true", help="keep them in a kube-apiserver")
    parser.add_argument("--nodes", type=int, default=12_500)
    parser.add_argument("--changes", type=int, default=1000)
    options = parser.parse_args()
    if not 0 < options.changes <= options.nodes:
        parser.error("--changes must be from 1 to --nodes")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        prepare = kubernetes if options.kubernetes else embedded
        way = stack.enter_context(prepare(folder, options.nodes))
        targets = measure(stack, way, options.nodes, options.changes)
    if missed := [target for target, is_met in targets.items() if not is_met]:
        sys.exit(f"missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
