"""The topology service of another process."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec
import structlog

from gangyard.common.v1.common_pb2 import AppliedObject, ManifestFile, ObjectReference
from gangyard.errors import UnavailableError
from gangyard.model.topology import TopologyUpdate
from gangyard.runtime.credentials import ANONYMOUS, Credentials
from gangyard.runtime.paging import MAX_PAGE_SIZE
from gangyard.runtime.rpc import open_channel, seconds_to_apply, translated_errors
from gangyard.runtime.skew import introducing, require_known
from gangyard.topology.v1 import topology_pb2 as pb
from gangyard.topology.v1.topology_pb2_grpc import TopologyServiceStub
from gangyard.wire.topology import close_newer_nodes, decode_updates

log = structlog.get_logger()

_CALL_SECONDS = 60


class RemoteTopology:
    """A TopologyPort over gRPC. Create it inside the event loop that will use it."""

    def __init__(self, address: str, credentials: Credentials = ANONYMOUS) -> None:
        self._address, self._credentials = address, credentials
        self._channel = open_channel(address, credentials)
        self._stub = TopologyServiceStub(introducing(self._channel))

    async def close(self) -> None:
        await self._channel.close()

    async def watch(self) -> AsyncIterator[TopologyUpdate]:
        call = self._stub.Watch(pb.WatchRequest())
        try:
            with translated_errors(self._address, self._credentials):
                async for update in decode_updates(self._known(reply) async for reply in call):
                    yield update
        finally:
            call.cancel()
        raise UnavailableError(f"the topology service at {self._address} ended the watch")

    def _known(self, reply: pb.WatchResponse) -> pb.Update:
        if closed := close_newer_nodes(reply.update):
            node, field = min(closed.items())
            log.warning(
                "nodes count as closed until this service is upgraded: it can't read all of them",
                count=len(closed),
                first=node,
                unknown=field,
            )
        require_known(reply, self._address)
        return reply.update

    async def apply(self, objects: Sequence[dict[str, Any]]) -> list[AppliedObject]:
        content = msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": objects})
        request = pb.ApplyRequest(files=[ManifestFile(name="objects.json", content=content)])
        with translated_errors(self._address, self._credentials):
            timeout = _CALL_SECONDS + seconds_to_apply(len(content))
            return list((await self._stub.Apply(request, timeout=timeout)).objects)

    async def delete(self, kind: str, name: str) -> None:
        request = pb.DeleteObjectRequest(object=ObjectReference(kind=kind, name=name))
        with translated_errors(self._address, self._credentials):
            await self._stub.DeleteObject(request, timeout=_CALL_SECONDS)

    async def set_closure(self, request: pb.SetClosureRequest) -> pb.SetClosureResponse:
        with translated_errors(self._address, self._credentials):
            response: pb.SetClosureResponse = await self._stub.SetClosure(
                request, timeout=_CALL_SECONDS
            )
        return response

    async def objects(self, kind: str) -> list[dict[str, Any]]:
        request = pb.ListObjectsRequest(kind=kind, page_size=MAX_PAGE_SIZE)
        found: list[dict[str, Any]] = []
        while True:
            with translated_errors(self._address, self._credentials):
                page = await self._stub.ListObjects(request, timeout=_CALL_SECONDS)
            found.extend(map(msgspec.json.decode, page.objects))
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token
