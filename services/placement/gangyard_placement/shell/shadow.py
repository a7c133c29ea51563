"""Placement in shadow mode: it counts the cluster's pods, and answers questions."""

from gangyard.kube.client import Kube
from gangyard.model.placement import Reservation, ReservationId
from gangyard.ports import TopologyPort
from gangyard_placement.core.mirror import MirrorCore
from gangyard_placement.core.pods import Claim
from gangyard_placement.shell.service import PlacementService


class ShadowPlacement(PlacementService):
    """A `MirrorPort`."""

    core: MirrorCore

    def __init__(self, topology: TopologyPort, kube: Kube) -> None:
        super().__init__(topology, kube, MirrorCore())

    def reflect(self, ended: ReservationId | None, reservation: Reservation | None) -> None:
        self.core.reflect(ended, reservation)
        self._stirred.set()

    def enrol(self, pod: str, reservation: ReservationId, namespace: str, pod_set: str) -> None:
        self.core.enrol(pod, Claim(reservation, namespace, pod_set))
        self._stirred.set()

    def hold_pods(self, held: bool) -> None:
        self.core.hold_pods(held)
        self._stirred.set()

    def disown(self, pod: str) -> None:
        self.core.enrol(pod, None)
        self._stirred.set()
