"""A core whose reservations are where another scheduler's pods are. It moves and binds nothing."""

from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from gangyard.model.placement import Reservation, ReservationId
from gangyard_placement.core.binder import Binder
from gangyard_placement.core.consequences import Consequences
from gangyard_placement.core.holds import Hold
from gangyard_placement.core.placement import PlacementCore
from gangyard_placement.core.pods import Claim, Pod
from gangyard_placement.core.slots import Slots


class _IdleBinder(Binder):
    def bind(self, nodes: set[str], claims: list[Slots]) -> None:
        pass


class _NoLosses(Consequences):
    def _inspect(self, nodes: set[str]) -> None:
        """A slot is lost when the mirror says so."""

    def find_astray(self, holds: Iterable[Hold]) -> set[str]:
        return set()


class MirrorCore(PlacementCore):
    """A pod that is enrolled is paid for by its reservation, so a search can free its room."""

    _binder_type = _IdleBinder
    _consequences_type = _NoLosses

    def __init__(self) -> None:
        super().__init__(binds_pods=True)
        self._claims: dict[str, Claim] = {}
        self._held_back: list[Callable[[], None]] | None = None

    def hold_pods(self, held: bool) -> None:
        """While they are held, changes of pods wait, and searches see the nodes as they were."""
        changes, self._held_back = self._held_back or [], [] if held else None
        for change in changes:
            self._when_due(change)

    def _when_due(self, change: Callable[[], None]) -> None:
        if self._held_back is None:
            change()
        else:
            self._held_back.append(change)

    def reflect(self, ended: ReservationId | None, reservation: Reservation | None) -> None:
        """Puts `reservation` in place of `ended`, whether or not it fits."""
        hold = self._holds.get(ended) if ended else None
        before = self._ledger.snapshot(hold.nodes() if hold else set())
        if hold:
            self._reservations.end(hold)
        if reservation:
            self._reservations.restore(reservation, None, ())
        self._consequences.settle()
        self._consequences.gained(self._ledger.relieved_since(before))

    def enrol(self, uid: str, claim: Claim | None) -> None:
        """Says whose pod this is. That may come before the pod does."""
        if claim:
            self._claims[uid] = claim
        else:
            self._claims.pop(uid, None)
        if occupant := self._roster.occupants.get(uid):
            self._put(occupant.pod)

    def update_pod(self, pod: Pod) -> None:
        self._when_due(partial(self._put, pod))

    def remove_pod(self, uid: str, succeeded: bool = False) -> None:
        self._when_due(partial(super().remove_pod, uid, succeeded))

    def _put(self, pod: Pod) -> None:
        """Whatever the pod itself claims, it is not ours to bind."""
        claim = self._claims.get(pod.uid)
        placed = claim is not None
        if pod.node and pod.uid not in self._roster.occupants:
            self._news.loosened()  # Room that goes is news too: a gang may no longer fit.
        super().update_pod(replace(pod, claim=claim, ours=False, placed=placed, anchored=False))

    def kubelet_refused(self, uid: str, message: str) -> None:
        self.remove_pod(uid)
