"""What placement has yet to be told."""

from itertools import starmap

from gangyard.model.placement import (
    Assignment,
    Commit,
    Confirm,
    FencedCall,
    Gang,
    Release,
    ReservationId,
    Resize,
    Retire,
    SetFormations,
    Shed,
    Shrink,
)


class Outbox:
    def __init__(self) -> None:
        self._empty()

    def __bool__(self) -> bool:
        return bool(
            self.releases
            or self.commits
            or self.retirements
            or self.shrinks
            or self.confirms
            or self.sheds
            or self.resizes
            or self.formations
        )

    def take(self) -> list[FencedCall]:
        """A call that fails is not repeated: the sync that follows stands in for it."""
        calls: list[FencedCall] = []
        released = set(self.releases) if self.sheds else ()
        if self.formations:
            calls.append(self.formations)
        if self.retirements:
            calls.append(Retire(tuple(self.retirements), tuple(self.stops)))
        if self.releases:
            calls.append(Release(tuple(self.releases)))
        if self.resizes:
            calls += map(Resize, self.resizes.values())
        if self.shrinks:
            calls += starmap(Shrink, self.shrinks.items())
        if self.commits:
            calls.append(Commit(tuple(self.commits)))
        if self.confirms:
            calls += starmap(Confirm, self.confirms.items())
        # A slot that was shed and has gone already must not be marked again.
        if self.sheds and (sheds := tuple(slot for slot in self.sheds if slot not in released)):
            calls.append(Shed(sheds))
        self._empty()
        return calls

    def _empty(self) -> None:
        self.formations: SetFormations | None = None
        self.retirements: list[ReservationId] = []
        self.stops: list[ReservationId] = []  # Each is among the retirements.
        self.releases: list[ReservationId] = []
        self.resizes: dict[ReservationId, Gang] = {}
        self.shrinks: dict[ReservationId, dict[str, int]] = {}
        self.commits: list[ReservationId] = []
        self.confirms: dict[ReservationId, Assignment] = {}
        self.sheds: list[ReservationId] = []
