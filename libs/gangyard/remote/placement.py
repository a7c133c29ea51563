"""The placement service of another process."""

import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import grpc
from google.protobuf.message import Message
from msgspec.structs import asdict

from gangyard.errors import UnavailableError
from gangyard.model.capacity import GroupCapacity, NodeGroup
from gangyard.model.offers import PodOffer
from gangyard.model.placement import (
    CapacityChange,
    Commit,
    Confirm,
    Fence,
    FencedCall,
    Fits,
    Grow,
    PlacementAnswer,
    Release,
    Reserve,
    Resize,
    Retire,
    SetFormations,
    Shed,
    Shrink,
    Sync,
    WhatIf,
)
from gangyard.model.reasons import NoRoom
from gangyard.placement.v1 import placement_pb2 as pb
from gangyard.placement.v1.placement_pb2_grpc import PlacementServiceStub
from gangyard.runtime.credentials import ANONYMOUS, Credentials
from gangyard.runtime.rpc import open_channel, translated_errors
from gangyard.runtime.skew import introducing, require_known
from gangyard.wire import placement as wire
from gangyard.wire.capacity import decode_capacity, encode_group
from gangyard.wire.tiling import encode_formations

Reply = TypeVar("Reply", bound=Message)

_CALL_SECONDS = 5.0
# A deadline that a large call can never meet would have it repeated for ever.
_SECONDS_PER_GANG = 0.002
# Nor can the length of a search be told beforehand. So a missed deadline doubles the next ones.
_MOST_PATIENCE, _PATIENCE_LASTS_SECONDS = 128, 3600


class RemotePlacement:
    """A PlacementPort over gRPC. Create it inside the event loop that will use it."""

    def __init__(self, address: str, credentials: Credentials = ANONYMOUS) -> None:
        self._address, self._credentials = address, credentials
        self._channel = open_channel(address, credentials)
        self._stub = PlacementServiceStub(introducing(self._channel))
        self._patience, self._patient_until = 1, 0.0

    async def close(self) -> None:
        await self._channel.close()

    async def sync(self, admission_epoch: int, call: Sync) -> tuple[int, CapacityChange]:
        request = pb.SyncRequest(
            admission_epoch=admission_epoch,
            reservations=map(wire.encode_reservation, call.reservations),
            number=call.number,
            has_pods=call.has_pods,
            packing_weights=call.packing_weights,
            formations=encode_formations(call.formations),
        )
        with self._deciding():
            reply = await self._stub.Sync(request, timeout=self._deadline(len(call.reservations)))
        return reply.placement_epoch, wire.decode_change(self._known(reply).change)

    async def change(self, fence: Fence, call: FencedCall) -> PlacementAnswer:
        stub, stamp = self._stub, wire.encode_fence(fence)
        with self._deciding():
            match call:
                case Reserve(gangs, replacing):
                    request = pb.ReserveRequest(
                        fence=stamp,
                        gangs=map(wire.encode_gang, gangs),
                        replacing=wire.encode_ids(replacing),
                    )
                    reply = await stub.Reserve(request, timeout=self._deadline(len(gangs)))
                    return list(map(wire.decode_verdict, self._known(reply).verdicts))
                case Commit(ids):
                    commit = pb.CommitRequest(fence=stamp, ids=wire.encode_ids(ids))
                    await stub.Commit(commit, timeout=self._deadline(len(ids)))
                    return None
                case Confirm():
                    await stub.Confirm(wire.encode_confirm(fence, call), timeout=self._deadline(1))
                    return None
                case Grow():
                    grown = await stub.Grow(
                        wire.encode_grow(fence, call), timeout=self._deadline(1)
                    )
                    known = self._known(grown).HasField("assignment")
                    return wire.decode_placed(grown.assignment) if known else None
                case Shed(slots):
                    shed = pb.ShedRequest(fence=stamp, slots=wire.encode_ids(slots))
                    await stub.Shed(shed, timeout=self._deadline(len(slots)))
                    return None
                case Retire(ids, stopping):
                    retire = pb.RetireRequest(
                        fence=stamp, ids=wire.encode_ids(ids), stopping=wire.encode_ids(stopping)
                    )
                    await stub.Retire(retire, timeout=self._deadline(len(ids)))
                    return None
                case Release(ids):
                    release = pb.ReleaseRequest(fence=stamp, ids=wire.encode_ids(ids))
                    released = await stub.Release(release, timeout=self._deadline(len(ids)))
                    return wire.decode_change(self._known(released).change)
                case Resize(gang):
                    resize = pb.ResizeRequest(fence=stamp, gang=wire.encode_gang(gang))
                    resized = await stub.Resize(resize, timeout=self._deadline(1))
                    return wire.decode_change(self._known(resized).change)
                case SetFormations(formations):
                    listed = pb.SetFormationsRequest(
                        fence=stamp, formations=encode_formations(formations)
                    )
                    told = await stub.SetFormations(listed, timeout=self._deadline(len(formations)))
                    return wire.decode_change(self._known(told).change)
                case Shrink():
                    shrunk = await stub.Shrink(
                        wire.encode_shrink(fence, call), timeout=self._deadline(1)
                    )
                    return wire.decode_change(self._known(shrunk).change)

    async def offer_pods(self, offers: Sequence[PodOffer]) -> list[str]:
        request = pb.OfferPodsRequest(offers=[pb.PodOffer(**asdict(each)) for each in offers])
        with translated_errors(self._address, self._credentials):
            return list((await self._stub.OfferPods(request, timeout=_deadline(len(offers)))).taken)

    async def what_if(self, call: WhatIf) -> Fits | NoRoom:
        request = wire.encode_what_if(call)
        with self._deciding():
            reply = await self._stub.WhatIf(request, timeout=self._deadline(len(call.candidates)))
        return wire.decode_forecast(self._known(reply))

    async def measure(self, groups: Sequence[NodeGroup]) -> list[GroupCapacity]:
        request = pb.MeasureCapacityRequest(groups=map(encode_group, groups))
        with translated_errors(self._address, self._credentials):
            reply = await self._stub.MeasureCapacity(request, timeout=_deadline(len(groups)))
        return list(map(decode_capacity, reply.groups))

    async def unreserved_use(self, resource: str) -> dict[str, int]:
        request = pb.GetUnreservedUseRequest(resource=resource)
        with translated_errors(self._address, self._credentials):
            return dict((await self._stub.GetUnreservedUse(request, timeout=_deadline(1))).amounts)

    async def list_reservations(self) -> dict[str, int]:
        request = pb.ListReservationsRequest()
        with translated_errors(self._address, self._credentials):
            reply = await self._stub.ListReservations(request, timeout=_deadline(1))
        return dict(reply.fingerprints)

    async def export_state(self) -> AsyncIterator[bytes]:
        call = self._stub.ExportState(pb.ExportStateRequest())
        try:
            with translated_errors(self._address, self._credentials):
                async for reply in call:
                    yield reply.lines
        finally:
            call.cancel()

    async def watch_capacity(self) -> AsyncIterator[CapacityChange]:
        """Raises UnavailableError, instead of waiting, while placement is down or starting."""
        call = self._stub.WatchCapacity(pb.WatchCapacityRequest())
        try:
            with translated_errors(self._address, self._credentials):
                async for reply in call:
                    yield wire.decode_change(self._known(reply).change)
        finally:
            call.cancel()
        raise UnavailableError(f"the placement service at {self._address} ended the watch")

    @contextmanager
    def _deciding(self) -> Iterator[None]:
        """Around a call that may search for nodes."""
        if time.monotonic() > self._patient_until:
            self._patience = 1
        with translated_errors(self._address, self._credentials):
            try:
                yield
            except grpc.aio.AioRpcError as error:
                if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    self._patience = min(2 * self._patience, _MOST_PATIENCE)
                    self._patient_until = time.monotonic() + _PATIENCE_LASTS_SECONDS
                raise

    def _deadline(self, gangs: int) -> float:
        return self._patience * _deadline(gangs)

    def _known(self, reply: Reply) -> Reply:
        """For what decisions rest on. Figures that are only shown may lack a part."""
        require_known(reply, self._address)
        return reply


def _deadline(gangs: int) -> float:
    return _CALL_SECONDS + gangs * _SECONDS_PER_GANG
