"""What one service needs of another. `gangyard up` passes the services themselves, and
`gangyard serve` passes gRPC proxies. Any call may raise UnavailableError."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, Protocol

from gangyard.common.v1.common_pb2 import AppliedObject
from gangyard.model.capacity import GroupCapacity, NodeGroup
from gangyard.model.offers import PodOffer
from gangyard.model.placement import (
    CapacityChange,
    Fence,
    FencedCall,
    Fits,
    PlacementAnswer,
    Reservation,
    ReservationId,
    Sync,
    WhatIf,
)
from gangyard.model.reasons import NoRoom
from gangyard.model.topology import TopologyUpdate
from gangyard.topology.v1.topology_pb2 import SetClosureRequest, SetClosureResponse


class TopologyPort(Protocol):
    def watch(self) -> AsyncIterator[TopologyUpdate]:
        """A snapshot, then deltas. After an error the caller starts again."""

    async def apply(self, objects: Sequence[dict[str, Any]]) -> list[AppliedObject]:
        """Stores Nodes and Topologies durably: all or none."""

    async def delete(self, kind: str, name: str) -> None: ...

    async def objects(self, kind: str) -> list[dict[str, Any]]:
        """The applied objects of a kind, by name."""

    async def set_closure(self, request: SetClosureRequest) -> SetClosureResponse:
        """Closes a supernode for maintenance, or opens it."""


class PlacementPort(Protocol):
    async def sync(self, admission_epoch: int, call: Sync) -> tuple[int, CapacityChange]:
        """Returns placement's epoch too."""

    async def change(self, fence: Fence, call: FencedCall) -> PlacementAnswer:
        """Raises ResyncError, having done nothing, if the fence is out of step."""

    async def offer_pods(self, offers: Sequence[PodOffer]) -> list[str]:
        """The UIDs of the pods that are now being bound under their offers."""

    async def what_if(self, call: WhatIf) -> Fits | NoRoom: ...

    def watch_capacity(self) -> AsyncIterator[CapacityChange]:
        """Waits until placement is ready. The first change has `reshaped` set."""

    async def unreserved_use(self, resource: str) -> dict[str, int]:
        """By node, what pods take that no reservation pays for."""

    async def list_reservations(self) -> dict[str, int]:
        """The `fingerprint` of each, by its name."""

    async def measure(self, groups: Sequence[NodeGroup]) -> list[GroupCapacity]: ...

    def export_state(self) -> AsyncIterator[bytes]:
        """Placement's lines of an export, as of one moment."""


class MirrorPort(PlacementPort, Protocol):
    """Placement in shadow mode, which is always in admission's process."""

    def reflect(self, ended: ReservationId | None, reservation: Reservation | None) -> None:
        """Puts `reservation` in place of `ended`, whether or not it fits."""

    def enrol(self, pod: str, reservation: ReservationId, namespace: str, pod_set: str) -> None:
        """The pod with this UID takes a slot of that reservation."""

    def hold_pods(self, held: bool) -> None:
        """While they are held, it takes in no change of a pod."""

    def disown(self, pod: str) -> None: ...
