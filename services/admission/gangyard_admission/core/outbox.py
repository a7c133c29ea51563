"""What placement has yet to be told."""

from gangyard.model.placement import Commit, Release, ReservationId, Shrink


class Outbox:
    def __init__(self) -> None:
        self.releases: list[ReservationId] = []
        self.shrinks: dict[ReservationId, dict[str, int]] = {}
        self.commits: list[ReservationId] = []

    def __bool__(self) -> bool:
        return bool(self.releases or self.shrinks or self.commits)

    def take(self) -> list[Release | Shrink | Commit]:
        """A call that fails is not repeated: the sync that follows stands in for it."""
        calls: list[Release | Shrink | Commit] = []
        if self.releases:
            calls.append(Release(tuple(self.releases)))
        calls += [Shrink(reservation, counts) for reservation, counts in self.shrinks.items()]
        if self.commits:
            calls.append(Commit(tuple(self.commits)))
        self.releases, self.shrinks, self.commits = [], {}, []
        return calls
