"""The gRPC face of the service. The server turns raised errors into status codes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from gangyard.manifests import ManifestFile, parse
from gangyard.topology.v1 import topology_pb2 as pb
from gangyard.topology.v1.topology_pb2_grpc import TopologyServiceServicer
from gangyard_topology.shell.applied import AppliedObjects
from gangyard_topology.shell.publisher import Publisher


class TopologyServicer(TopologyServiceServicer):
    """`applied` raises where objects can't be applied."""

    def __init__(self, publisher: Publisher, applied: Callable[[], AppliedObjects]) -> None:
        self._publisher = publisher
        self._applied = applied

    async def GetSnapshot(
        self, request: pb.GetSnapshotRequest, context: Any
    ) -> AsyncIterator[pb.GetSnapshotResponse]:
        for part in self._publisher.snapshot_parts():
            yield pb.GetSnapshotResponse(update=part)

    async def Watch(
        self, request: pb.WatchRequest, context: Any
    ) -> AsyncIterator[pb.WatchResponse]:
        after = request.after if request.HasField("after") else None
        async for part in self._publisher.watch_parts(after):
            yield pb.WatchResponse(update=part)

    async def Apply(self, request: pb.ApplyRequest, context: Any) -> pb.ApplyResponse:
        applied = self._applied()
        files = [ManifestFile(file.name, file.content) for file in request.files]
        objects, warnings = await applied.apply(await asyncio.to_thread(parse, files))
        return pb.ApplyResponse(objects=objects, warnings=warnings)

    async def DeleteObject(
        self, request: pb.DeleteObjectRequest, context: Any
    ) -> pb.DeleteObjectResponse:
        await self._applied().delete(request.object.kind, request.object.name)
        return pb.DeleteObjectResponse()

    async def ListObjects(
        self, request: pb.ListObjectsRequest, context: Any
    ) -> pb.ListObjectsResponse:
        texts, token = await self._applied().page(
            request.kind, request.page_size, request.page_token
        )
        return pb.ListObjectsResponse(objects=texts, next_page_token=token)
