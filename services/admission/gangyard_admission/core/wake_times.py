"""When a family's parked lines are looked over.

Strict queues come first, as in Kueue, where their heads never leave the cycle. The others follow
once the family has nothing else to try and, if victims freed the quota, all victims have gone.
A newcomer or the deadline cuts that wait short.
"""

from collections.abc import Container, Iterator

from gangyard_admission.core.agenda import SETTLING_MS
from gangyard_admission.core.queues import Family, Queue


class WakeTimes:
    """Kept by queue, because families are rebuilt when the policy changes."""

    def __init__(self) -> None:
        self.events = 0
        self._fresh: dict[Queue, None] = {}
        self._eager: dict[Queue, None] = {}
        self._patient: dict[Queue, None] = {}
        self._deadlines: dict[Queue, int] = {}
        self._overdue: dict[Queue, None] = {}
        self._newcomers: set[Queue] = set()

    def arrived(self, queue: Queue) -> None:
        """A new workload must not overtake parked ones that are about to be woken."""
        self._newcomers.add(queue)

    def freed(self, queue: Queue, now: int, by_eviction: bool) -> None:
        self._fresh[queue] = None
        (self._patient if by_eviction else self._eager)[queue] = None
        self.stir(queue, now)

    def gained_room(self, queue: Queue, now: int) -> None:
        self.freed(queue, now, by_eviction=queue in self._patient)

    def stir(self, queue: Queue, now: int) -> None:
        """Something changed that frees nothing, but may give a parked line victims or flavors."""
        self.events += 1
        self._deadlines.setdefault(queue, now + SETTLING_MS)

    def next_deadline(self) -> int | None:
        return next(iter(self._deadlines.values()), None)

    def advance(self, now: int) -> None:
        while self._deadlines and self._deadlines[queue := next(iter(self._deadlines))] <= now:
            del self._deadlines[queue]
            self._overdue[queue] = None

    @property
    def expects_nothing(self) -> bool:
        return not (self._deadlines or self._overdue or self._fresh)

    def is_eager(self, queue: Queue) -> bool:
        """Whether its family wakes without waiting for victims, on its account."""
        return queue in self._eager

    def is_about_to_wake(self, family: Family) -> bool:
        return any(queue.family is family for queue in (*self._eager, *self._patient))

    def has_due(self, busy: Container[Family]) -> bool:
        """`busy` are the families that have heads for the next cycle."""
        if self._fresh or self._overdue:
            return True
        return bool(self._eager or self._patient) and any(self._due(busy))

    def take_due_for_strict(self) -> list[Family]:
        fresh, self._fresh = self._fresh, {}
        return list({queue.family: None for queue in fresh})

    def take_due(self, busy: Container[Family]) -> list[Family]:
        families = dict.fromkeys(self._due(busy))
        for table in (self._eager, self._patient, self._deadlines, self._overdue):
            for queue in [queue for queue in table if queue.family in families]:
                del table[queue]
        return list(families)

    def cycle_opened(self) -> None:
        self._newcomers.clear()

    def _due(self, busy: Container[Family]) -> Iterator[Family]:
        joined = {queue.family for queue in self._newcomers}
        for queue in self._overdue:
            yield queue.family
        for queue in self._eager:
            if queue.family not in busy or queue.family in joined:
                yield queue.family
        for queue in self._patient:
            family = queue.family
            if family in joined or not (family in busy or family.leaving or family.claims):
                yield family
