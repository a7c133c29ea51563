"""Placement's gRPC methods."""

from collections.abc import AsyncIterator
from typing import Any, cast

from gangyard.model.offers import PodOffer
from gangyard.model.placement import (
    CapacityChange,
    Commit,
    Placed,
    Release,
    Reserve,
    Resize,
    Retire,
    SetFormations,
    Shed,
    Sync,
    WhatIf,
)
from gangyard.model.reasons import NoRoom
from gangyard.placement.v1 import placement_pb2 as pb
from gangyard.placement.v1.placement_pb2_grpc import PlacementServiceServicer
from gangyard.ports import PlacementPort
from gangyard.runtime.skew import refuse_unknown
from gangyard.wire import placement as wire
from gangyard.wire.capacity import decode_group, encode_capacity
from gangyard.wire.newer_gangs import not_understood, unplaceable
from gangyard.wire.tiling import decode_formations
from gangyard.wire.unknown import unknown_field


class Servicer(PlacementServiceServicer):
    """A request is decoded whole first, so a bad one changes nothing, not even the sequence."""

    def __init__(self, placement: PlacementPort) -> None:
        self._placement = placement

    async def Sync(self, request: pb.SyncRequest, context: Any) -> pb.SyncResponse:
        reservations = tuple(
            wire.decode_reservation(message, f"reservations[{index}]")
            for index, message in enumerate(request.reservations)
        )
        has_pods = request.has_pods if request.HasField("has_pods") else None
        weights = wire.decode_counts(request.packing_weights, "packing_weights")
        formations = decode_formations(request.formations)
        call = Sync(reservations, has_pods, weights, formations, request.number)
        epoch, change = await self._placement.sync(request.admission_epoch, call)
        return pb.SyncResponse(placement_epoch=epoch, change=wire.encode_change(change))

    async def Reserve(self, request: pb.ReserveRequest, context: Any) -> pb.ReserveResponse:
        unknown = [unknown_field(message) for message in request.gangs]
        gangs = tuple(
            unplaceable(message) if unknown[index] else wire.decode_gang(message, f"gangs[{index}]")
            for index, message in enumerate(request.gangs)
        )
        request.ClearField("gangs")
        refuse_unknown(request)
        call = Reserve(gangs, wire.decode_ids(request.replacing))
        answer = await self._placement.change(wire.decode_fence(request.fence), call)
        verdicts = cast(list[Placed | NoRoom], answer)
        if verdicts and (field := unknown[len(verdicts) - 1]):
            verdicts[-1] = not_understood(cast(NoRoom, verdicts[-1]), field)
        return pb.ReserveResponse(verdicts=map(wire.encode_verdict, verdicts))

    async def Commit(self, request: pb.CommitRequest, context: Any) -> pb.CommitResponse:
        call = Commit(wire.decode_ids(request.ids))
        await self._placement.change(wire.decode_fence(request.fence), call)
        return pb.CommitResponse()

    async def Confirm(self, request: pb.ConfirmRequest, context: Any) -> pb.ConfirmResponse:
        call = wire.decode_confirm(request)
        await self._placement.change(wire.decode_fence(request.fence), call)
        return pb.ConfirmResponse()

    async def Grow(self, request: pb.GrowRequest, context: Any) -> pb.GrowResponse:
        call = wire.decode_grow(request)
        answer = await self._placement.change(wire.decode_fence(request.fence), call)
        placed = cast(Placed | None, answer)
        return pb.GrowResponse(assignment=wire.encode_placed(placed) if placed else None)

    async def Shed(self, request: pb.ShedRequest, context: Any) -> pb.ShedResponse:
        call = Shed(wire.decode_ids(request.slots))
        await self._placement.change(wire.decode_fence(request.fence), call)
        return pb.ShedResponse()

    async def Retire(self, request: pb.RetireRequest, context: Any) -> pb.RetireResponse:
        call = Retire(wire.decode_ids(request.ids), wire.decode_ids(request.stopping))
        await self._placement.change(wire.decode_fence(request.fence), call)
        return pb.RetireResponse()

    async def Release(self, request: pb.ReleaseRequest, context: Any) -> pb.ReleaseResponse:
        call = Release(wire.decode_ids(request.ids))
        answer = await self._placement.change(wire.decode_fence(request.fence), call)
        return pb.ReleaseResponse(change=wire.encode_change(cast(CapacityChange, answer)))

    async def Shrink(self, request: pb.ShrinkRequest, context: Any) -> pb.ShrinkResponse:
        call = wire.decode_shrink(request)
        answer = await self._placement.change(wire.decode_fence(request.fence), call)
        return pb.ShrinkResponse(change=wire.encode_change(cast(CapacityChange, answer)))

    async def Resize(self, request: pb.ResizeRequest, context: Any) -> pb.ResizeResponse:
        call = Resize(wire.decode_gang(request.gang, "gang"))
        answer = await self._placement.change(wire.decode_fence(request.fence), call)
        return pb.ResizeResponse(change=wire.encode_change(cast(CapacityChange, answer)))

    async def SetFormations(
        self, request: pb.SetFormationsRequest, context: Any
    ) -> pb.SetFormationsResponse:
        call = SetFormations(decode_formations(request.formations))
        answer = await self._placement.change(wire.decode_fence(request.fence), call)
        return pb.SetFormationsResponse(change=wire.encode_change(cast(CapacityChange, answer)))

    async def OfferPods(self, request: pb.OfferPodsRequest, context: Any) -> pb.OfferPodsResponse:
        offers = [
            PodOffer(*(getattr(message, field) for field in PodOffer.__struct_fields__))
            for message in request.offers
        ]
        return pb.OfferPodsResponse(taken=await self._placement.offer_pods(offers))

    async def WhatIf(self, request: pb.WhatIfRequest, context: Any) -> pb.WhatIfResponse:
        if field := unknown_field(request):
            refusal = await self._placement.what_if(WhatIf(unplaceable(request.gang)))
            return wire.encode_forecast(not_understood(cast(NoRoom, refusal), field))
        return wire.encode_forecast(await self._placement.what_if(wire.decode_what_if(request)))

    async def GetUnreservedUse(
        self, request: pb.GetUnreservedUseRequest, context: Any
    ) -> pb.GetUnreservedUseResponse:
        amounts = await self._placement.unreserved_use(request.resource)
        return pb.GetUnreservedUseResponse(amounts=amounts)

    async def ListReservations(
        self, request: pb.ListReservationsRequest, context: Any
    ) -> pb.ListReservationsResponse:
        return pb.ListReservationsResponse(fingerprints=await self._placement.list_reservations())

    async def ExportState(
        self, request: pb.ExportStateRequest, context: Any
    ) -> AsyncIterator[pb.ExportStateResponse]:
        async for lines in self._placement.export_state():
            yield pb.ExportStateResponse(lines=lines)

    async def WatchCapacity(
        self, request: pb.WatchCapacityRequest, context: Any
    ) -> AsyncIterator[pb.WatchCapacityResponse]:
        async for change in self._placement.watch_capacity():
            yield pb.WatchCapacityResponse(change=wire.encode_change(change))

    async def MeasureCapacity(
        self, request: pb.MeasureCapacityRequest, context: Any
    ) -> pb.MeasureCapacityResponse:
        found = await self._placement.measure(list(map(decode_group, request.groups)))
        return pb.MeasureCapacityResponse(groups=map(encode_capacity, found))
