"""Placement in shadow mode: it counts the cluster's pods, and answers questions."""

from collections.abc import Callable
from functools import partial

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
        self._tell(partial(self.core.reflect, ended, reservation))

    def enrol(self, pod: str, reservation: ReservationId, namespace: str, pod_set: str) -> None:
        self._tell(partial(self.core.enrol, pod, Claim(reservation, namespace, pod_set)))

    def hold_pods(self, held: bool) -> None:
        self._tell(partial(self.core.hold_pods, held))

    def disown(self, pod: str) -> None:
        self._tell(partial(self.core.enrol, pod, None))

    def _tell(self, event: Callable[[], None]) -> None:
        self._gate.guarded(event)()
        self._stirred.set()
