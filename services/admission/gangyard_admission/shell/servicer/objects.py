"""The calls about queues and the other applied objects."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.errors import InvalidInputError
from gangyard.manifests import ManifestFile
from gangyard.manifests.objects import SUBMITTED_KINDS, ref_of
from gangyard.runtime.paging import key_before, take_page
from gangyard.wire import queues as wire
from gangyard_admission.shell import requests
from gangyard_admission.shell.exporting import export_state
from gangyard_admission.shell.servicer.calls import Calls


class ObjectCalls(Calls):
    async def Apply(self, request: pb.ApplyRequest, context: Any) -> pb.ApplyResponse:
        files = [ManifestFile(file.name, file.content) for file in request.files]
        objects, warnings = await self._backend.apply(files)
        return pb.ApplyResponse(objects=objects, warnings=warnings)

    async def DeleteObject(
        self, request: pb.DeleteObjectRequest, context: Any
    ) -> pb.DeleteObjectResponse:
        ref = requests.read_reference(request.object)
        if {ref.namespace, ref.name} & {".", ".."}:  # In a URL, these would name something else.
            raise InvalidInputError("object: '.' and '..' are not names")
        await self._backend.delete(ref)
        return pb.DeleteObjectResponse()

    async def ListObjects(
        self, request: pb.ListObjectsRequest, context: Any
    ) -> pb.ListObjectsResponse:
        kind = requests.read_kind(request.kind, "kind")
        if kind.id in SUBMITTED_KINDS:
            raise InvalidInputError(f"kind: {kind.plural} are listed by ListWorkloads")
        namespace, after = request.namespace, key_before(request.page_token)
        bodies = {
            key: body
            for body in await self._backend.objects(kind.id)
            if (ref := ref_of(body)).namespace == namespace or not (namespace and kind.namespaced)
            if (key := f"{ref.namespace}/{ref.name}") > after
        }
        items = ((key, msgspec.json.encode(bodies[key])) for key in sorted(bodies))
        page, token = take_page(items, request.page_size, request.page_token, len)
        return pb.ListObjectsResponse(objects=map(bytes.decode, page), next_page_token=token)

    async def ExportState(
        self, request: pb.ExportStateRequest, context: Any
    ) -> AsyncIterator[pb.ExportStateResponse]:
        async for lines in export_state(self._engine, self._backend):
            yield pb.ExportStateResponse(lines=lines)

    async def ListClusterQueues(
        self, request: pb.ListClusterQueuesRequest, context: Any
    ) -> pb.ListClusterQueuesResponse:
        after = key_before(request.page_token)
        async with self._engine.turn() as core:
            items = (
                (name, wire.encode_cluster_queue(report))
                for name in core.cluster_queue_names()
                if name > after and (report := core.cluster_queue_report(name))
            )
            page, token = take_page(items, request.page_size, request.page_token, _byte_size)
        return pb.ListClusterQueuesResponse(cluster_queues=page, next_page_token=token)

    async def ListLocalQueues(
        self, request: pb.ListLocalQueuesRequest, context: Any
    ) -> pb.ListLocalQueuesResponse:
        after = key_before(request.page_token)
        async with self._engine.turn() as core:
            keys = {"/".join(key): key for key in core.local_queue_keys()}
            items = (
                (text, wire.encode_local_queue(report))
                for text, key in sorted(keys.items())
                if text > after and request.namespace in ("", key[0])
                if (report := core.local_queue_report(key))
            )
            page, token = take_page(items, request.page_size, request.page_token, _byte_size)
        return pb.ListLocalQueuesResponse(local_queues=page, next_page_token=token)

    async def ListVolcanoQueues(
        self, request: pb.ListVolcanoQueuesRequest, context: Any
    ) -> pb.ListVolcanoQueuesResponse:
        after = key_before(request.page_token)
        prefix = request.namespace and f"{request.namespace}/"
        async with self._engine.turn() as core:
            keys = {key if "/" in key else f"/{key}": key for key in core.shared_queue_keys()}
            items = (
                (text, wire.encode_shared_queue(report))
                for text, key in sorted(keys.items())
                if text > after and text.startswith(prefix)
                if (report := core.shared_queue_report(key))
            )
            page, token = take_page(items, request.page_size, request.page_token, _byte_size)
        return pb.ListVolcanoQueuesResponse(volcano_queues=page, next_page_token=token)


def _byte_size(message: pb.ClusterQueue | pb.LocalQueue | pb.VolcanoQueue) -> int:
    return message.ByteSize()
