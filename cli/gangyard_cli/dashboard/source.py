"""The dashboard's gRPC calls. Tabs with one token that ask the same share a call."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict

from gangyard.admission.v1 import overview_pb2 as pb
from gangyard.admission.v1.admission_pb2 import ExplainWorkloadRequest, ListClusterQueuesRequest
from gangyard.admission.v1.admission_pb2_grpc import AdmissionServiceStub
from gangyard.admission.v1.differences_pb2 import GetDifferencesRequest, GetDifferencesResponse
from gangyard.admission.v1.differences_pb2_grpc import DifferenceServiceStub
from gangyard.admission.v1.overview_pb2_grpc import OverviewServiceStub
from gangyard.errors import InvalidInputError, PreconditionError, UnauthenticatedError
from gangyard.runtime.credentials import stays_on_this_machine
from gangyard.runtime.rpc import translated_errors
from gangyard.runtime.shared_answers import SharedAnswers
from gangyard.topology.v1.topology_pb2 import FindCommonSupernodeRequest, GetSnapshotRequest
from gangyard.topology.v1.topology_pb2_grpc import TopologyServiceStub
from gangyard_cli.dashboard.bodies import (
    Body,
    json_body,
    occupancy_json,
    overview_json,
    topology_json,
)
from gangyard_cli.dashboard.viewers import Upstream, Viewer

_CALL_SECONDS = 30
_FRESH_SECONDS = 0.5
_REST_FACTOR = 3
_PROBE_SECONDS = 5
_NOT_SHADOW = (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNIMPLEMENTED)
# One more than the page shows, so that it can tell when there are more.
_FINDINGS = 51


class Source:
    """Each method takes a URL's query. No viewer gets an answer that another's token earned."""

    def __init__(self, channel: grpc.aio.Channel, upstream: Upstream) -> None:
        self._upstream = upstream
        self._admission = AdmissionServiceStub(channel)
        self._overviews = OverviewServiceStub(channel)
        self._differences = DifferenceServiceStub(channel)
        self._topology = TopologyServiceStub(channel)
        self._answers = SharedAnswers[Body](_FRESH_SECONDS, _REST_FACTOR)
        self._probes = SharedAnswers[None](_PROBE_SECONDS)
        self._maps = SharedAnswers[Body](_FRESH_SECONDS, _REST_FACTOR)

    async def overview(self, viewer: Viewer, query: Mapping[str, str]) -> Body:
        request = pb.GetOverviewRequest(**_of(query, "namespace", "resource", "queue", "search"))
        return await self._shared(viewer, self._overviews.GetOverview, request, overview_json)

    async def occupancy(self, viewer: Viewer, query: Mapping[str, str]) -> Body:
        request = pb.GetOccupancyRequest(**_of(query, "namespace", "resource"))
        return await self._shared(viewer, self._overviews.GetOccupancy, request, occupancy_json)

    async def workload(self, viewer: Viewer, query: Mapping[str, str]) -> Body:
        request = ExplainWorkloadRequest(**_of(query, "namespace", "name"))
        return await self._shared(viewer, self._admission.ExplainWorkload, request, _whole_json)

    async def differences(self, viewer: Viewer, query: Mapping[str, str]) -> Body:
        request = GetDifferencesRequest(**_of(query, "namespace"))
        return await self._shared(viewer, self._report_if_shadow, request, _report_json)

    async def topology(self, viewer: Viewer, query: Mapping[str, str]) -> Body:
        """It is large and the same for all, so those who prove their right share one copy."""
        await self._check_upstream(viewer)
        # This takes the same right as the snapshot, and has next to no answer.
        with suppress(InvalidInputError), translated_errors(self._upstream.address):
            await self._topology.FindCommonSupernode(
                FindCommonSupernodeRequest(), timeout=_CALL_SECONDS, metadata=viewer.metadata
            )
        return await self._maps.get("topology", partial(self._read_topology, viewer))

    async def _report_if_shadow(self, request: GetDifferencesRequest, **options: Any) -> Any:
        try:
            return await self._differences.GetDifferences(request, **options)
        except grpc.RpcError as error:
            if error.code() not in _NOT_SHADOW:
                raise
        return GetDifferencesResponse()

    async def _check_upstream(self, viewer: Viewer) -> None:
        upstream = self._upstream
        is_private = upstream.trust.ca or stays_on_this_machine(upstream.address)
        if viewer.metadata and not is_private:
            raise PreconditionError(f"a token is sent to {upstream.address} only over TLS")
        if upstream.must_authenticate:
            await self._probes.get("anonymous", self._probe)

    async def _probe(self, _: None) -> None:
        with suppress(UnauthenticatedError), translated_errors(self._upstream.address):
            request = ListClusterQueuesRequest(page_size=1)
            await self._admission.ListClusterQueues(request, timeout=_CALL_SECONDS)
            raise PreconditionError(
                "Gangyard has no authentication, so beyond loopback the dashboard shows nothing. "
                "Give Gangyard --auth or --token-file, or the dashboard --insecure-no-auth"
            )

    async def _shared(
        self, viewer: Viewer, method: Any, request: Any, to_json: Callable[..., Any]
    ) -> Body:
        await self._check_upstream(viewer)
        asked = request.DESCRIPTOR.name, request.SerializeToString(deterministic=True)
        call = partial(method, request, timeout=_CALL_SECONDS, metadata=viewer.metadata)
        return await self._answers.get((viewer.key, asked), partial(self._call, call, to_json))

    async def _call(
        self, call: Callable[[], Any], to_json: Callable[[Any], Awaitable[Any]], last: Body | None
    ) -> Body:
        with translated_errors(self._upstream.address):
            response = await call()
        origin = response.SerializeToString(deterministic=True)
        if last and last.origin == origin:
            return last
        return await json_body(await to_json(response), origin)

    async def _read_topology(self, viewer: Viewer, last: Body | None) -> Body:
        request = GetSnapshotRequest()
        call = self._topology.GetSnapshot(request, timeout=_CALL_SECONDS, metadata=viewer.metadata)
        parts = []
        try:
            with translated_errors(self._upstream.address):
                async for reply in call:
                    revision = reply.update.revision.epoch, reply.update.revision.number
                    if last and last.origin == revision:
                        return last
                    parts.append(reply.update)
        finally:
            call.cancel()
        return await json_body(await topology_json(parts), revision)


def _of(query: Mapping[str, str], *names: str) -> dict[str, Any]:
    return {name: query.get(name, "") for name in names}


async def _report_json(report: GetDifferencesResponse) -> dict[str, Any]:
    del report.current[_FINDINGS:], report.past[_FINDINGS:]
    return MessageToDict(report)


async def _whole_json(response: Any) -> dict[str, Any]:
    return MessageToDict(response)
