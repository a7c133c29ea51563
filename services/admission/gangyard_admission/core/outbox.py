"""What placement has yet to be told."""

from gangyard.model.placement import (
    Assignment,
    Commit,
    Confirm,
    FencedCall,
    Release,
    ReservationId,
    Shed,
    Shrink,
)


class Outbox:
    def __init__(self) -> None:
        self._empty()

    def __bool__(self) -> bool:
        return bool(self.releases or self.shrinks or self.commits or self.confirms or self.sheds)

    def take(self) -> list[FencedCall]:
        """A call that fails is not repeated: the sync that follows stands in for it."""
        calls: list[FencedCall] = []
        if self.releases:
            calls.append(Release(tuple(self.releases)))
        calls += [Shrink(reservation, counts) for reservation, counts in self.shrinks.items()]
        if self.commits:
            calls.append(Commit(tuple(self.commits)))
        calls += [Confirm(reservation, nodes) for reservation, nodes in self.confirms.items()]
        if self.sheds:
            calls.append(Shed(tuple(self.sheds)))
        self._empty()
        return calls

    def _empty(self) -> None:
        self.releases: list[ReservationId] = []
        self.shrinks: dict[ReservationId, dict[str, int]] = {}
        self.commits: list[ReservationId] = []
        self.confirms: dict[ReservationId, Assignment] = {}
        self.sheds: list[ReservationId] = []
