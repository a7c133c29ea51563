"""The public API, through a channel with gRPC's default limits."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
import pytest

from gangyard.common.v1.common_pb2 import ManifestFile, ObjectReference
from gangyard.model.topology import TopologyUpdate
from gangyard.remote.topology import RemoteTopology
from gangyard.runtime.server import serving
from gangyard.topology.v1 import topology_pb2 as pb
from gangyard.topology.v1.topology_pb2_grpc import TopologyServiceStub
from gangyard.wire.topology import MAX_PART_BYTES, decode_updates, encode_update
from gangyard_topology.shell import publisher
from gangyard_topology.shell.service import TopologyService
from tests.topology.support import ANY_PORT, node, snapshot, topology

Status = grpc.StatusCode


@asynccontextmanager
async def served(data_dir):
    service = TopologyService.embedded(data_dir)
    async with (
        serving(ANY_PORT, [service]) as address,
        grpc.aio.insecure_channel(address) as channel,
    ):
        yield service, TopologyServiceStub(channel), address


async def read(call):
    return (await call.read()).update


async def read_parts(call):
    parts = [await read(call)]
    while parts[-1].more:
        parts.append(await read(call))
    return parts


async def revision(stub):
    return [reply async for reply in stub.GetSnapshot(pb.GetSnapshotRequest())][-1].update.revision


def heavy_nodes(count, gpus="8"):
    labels = {f"example.com/feature-{i}": "v" * 63 for i in range(250)}
    return [node(f"n{i}", gpus, rack=f"r{i // 10}", **labels) for i in range(count)]


async def test_an_empty_service_still_sends_a_snapshot(tmp_path):
    async with served(tmp_path) as (_, stub, _):
        (reply,) = [reply async for reply in stub.GetSnapshot(pb.GetSnapshotRequest())]
        assert reply.update == pb.Update(revision=reply.update.revision, snapshot=True)
        assert await read(stub.Watch(pb.WatchRequest())) == reply.update


async def test_a_watch_resumes_with_what_it_missed_and_goes_on(tmp_path):
    async with served(tmp_path) as (service, stub, _):
        await service.apply([node("n1")])
        start = await revision(stub)
        await service.apply([node("n2")])
        await service.delete("Node", "n1")
        watch = stub.Watch(pb.WatchRequest(after=start))
        updates = [await read(watch), await read(watch)]
        await service.apply([node("n3")])
        updates.append(await read(watch))
    assert [
        (u.revision.number - start.number, u.snapshot, [n.name for n in u.nodes], u.removed_nodes)
        for u in updates
    ] == [(1, False, ["n2"], []), (2, False, [], ["n1"]), (3, False, ["n3"], [])]


async def test_a_revision_outside_the_history_is_out_of_range(tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "HISTORY_BYTES", 5000)
    async with served(tmp_path) as (service, stub, _):
        too_old = await revision(stub)
        for gpus in range(8):
            await service.apply([node("n1", str(gpus))])
        recent, future = (pb.Revision(epoch=too_old.epoch, number=n) for n in (6, 9))
        assert (await read(stub.Watch(pb.WatchRequest(after=recent)))).revision.number == 7
        for after in (too_old, future):
            assert await stub.Watch(pb.WatchRequest(after=after)).code() == Status.OUT_OF_RANGE


async def test_a_revision_from_before_a_restart_is_out_of_range(tmp_path):
    async with served(tmp_path) as (service, stub, _):
        await service.apply([node("n1")])
        before = await revision(stub)
    async with served(tmp_path) as (_, stub, _):
        assert (await revision(stub)).number == before.number
        assert await stub.Watch(pb.WatchRequest(after=before)).code() == Status.OUT_OF_RANGE


async def test_a_stalled_watcher_is_cut_off_and_holds_up_nobody(tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "HISTORY_BYTES", 2**20)
    async with served(tmp_path) as (service, stub, address):
        # Without the probe, flow control stops the stream at this size and not at megabytes.
        options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
        async with grpc.aio.insecure_channel(address, options) as narrow:
            stalled = TopologyServiceStub(narrow).Watch(pb.WatchRequest())
            keen = stub.Watch(pb.WatchRequest())
            await read(stalled), await read(keen)
            for number in range(1, 21):
                await service.apply(heavy_nodes(20, str(number)))
                assert (await read(keen)).revision.number == number
            with pytest.raises(grpc.aio.AioRpcError) as failure:
                [await read(stalled) for _ in range(20)]
    assert failure.value.code() == Status.OUT_OF_RANGE


async def test_large_updates_come_in_parts(tmp_path):
    async with served(tmp_path) as (service, stub, address):
        watch = stub.Watch(pb.WatchRequest())
        await read(watch)
        await service.apply([*heavy_nodes(220), topology("network", "rack")])
        whole = await read_parts(stub.GetSnapshot(pb.GetSnapshotRequest()))
        for parts, is_snapshot in ((await read_parts(watch), False), (whole, True)):
            sizes = [part.ByteSize() for part in parts]
            assert sum(sizes) > 4 * 2**20
            assert max(sizes) <= MAX_PART_BYTES + 32
            assert {(part.revision.number, part.snapshot) for part in parts} == {(1, is_snapshot)}
            assert sum(len(part.nodes) for part in parts) == 220
        remote = RemoteTopology(address)
        assert await snapshot(remote) == await snapshot(service)
        await remote.close()


async def test_removals_are_split_too_and_half_an_update_is_never_seen():
    names = tuple(f"{i:0250}" for i in range(5000))
    update = TopologyUpdate(
        1, 2, removed_nodes=names, removed_supernodes=tuple(("tree", name) for name in names)
    )
    parts = list(encode_update(update))
    assert len(parts) == 3

    async def cut_off_stream():
        for part in parts + parts[:-1]:
            yield part

    assert [each async for each in decode_updates(cut_off_stream())] == [update]


async def test_pages_follow_names_and_fit_a_default_client(tmp_path):
    async with served(tmp_path) as (service, stub, _):
        await service.apply([*heavy_nodes(220), topology("network", "rack")])
        request, names = pb.ListObjectsRequest(kind="Node", page_size=2), []
        while True:
            page = await stub.ListObjects(request)
            names.append([json.loads(text)["metadata"]["name"] for text in page.objects])
            if not page.next_page_token:
                break
            request.page_size, request.page_token = 0, page.next_page_token
    assert names[0] == ["n0", "n1"]
    assert [name for page in names for name in page] == sorted(f"n{i}" for i in range(220))


async def test_apply_returns_warnings(tmp_path):
    bare = ManifestFile(name="n.yaml", content=b"{apiVersion: v1, kind: Node, metadata: {name: a}}")
    async with served(tmp_path) as (_, stub, _):
        reply = await stub.Apply(pb.ApplyRequest(files=[bare]))
    (warning,) = reply.warnings
    assert warning.startswith("n.yaml:1: Node a: status.allocatable: is missing")


def apply_with(content):
    good = ManifestFile(name="good.json", content=json.dumps(node("n1")).encode())
    return pb.ApplyRequest(files=[good, ManifestFile(name="bad.yaml", content=content)])


@pytest.mark.parametrize(
    ("method", "message", "detail"),
    [
        ("Apply", apply_with(b"kind: Node\n\tname: [n2"), "bad.yaml:2"),
        ("Apply", apply_with(b"\xff\x00\xfe"), "bad.yaml"),
        ("Apply", apply_with(b"kind: [Node]"), "bad.yaml:1"),
        ("Apply", apply_with(b"{kind: ClusterQueue, metadata: {name: a}}"), "ClusterQueue a"),
        ("ListObjects", pb.ListObjectsRequest(kind="Node", page_size=-1), "page_size"),
        ("ListObjects", pb.ListObjectsRequest(kind="Node", page_token="?"), "page_token"),
        ("DeleteObject", pb.DeleteObjectRequest(object=ObjectReference(name="n1")), "kind"),
    ],
)
async def test_a_bad_request_is_an_invalid_argument(tmp_path, method, message, detail):
    async with served(tmp_path) as (service, stub, _):
        call = getattr(stub, method)(message)
        assert await call.code() == Status.INVALID_ARGUMENT
        assert detail in await call.details()
        assert (await snapshot(service)).revision == 0
        assert await service.objects("Node") == []


async def test_the_manuals_follower_runs(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "topology.md").read_text()
    program = manual.partition("```python")[2].partition("```")[0]
    async with served(tmp_path) as (service, _, address):
        await service.apply([node("n1")])
        follower = await asyncio.create_subprocess_exec(
            sys.executable, "-c", program, address, stdout=asyncio.subprocess.PIPE
        )
        try:
            assert await follower.stdout.readline() == b"n1 ready\n"
            await service.delete("Node", "n1")
            await service.apply([node("n2")])
            assert await follower.stdout.readline() == b"n2 ready\n"
        finally:
            follower.kill()
            await follower.communicate()
