"""Grants that the scheduler has assumed, ahead of placement's answer."""

from dataclasses import dataclass, field

from gangyard.model.placement import Gang
from gangyard.model.workloads import Grant
from gangyard_admission.core import books
from gangyard_admission.core.booked_room import Terms
from gangyard_admission.core.cycle import Cycle, Turn
from gangyard_admission.core.entry import HOLDS
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.registry import Registry

# Placement answers a batch in one stretch, which must stay short.
_MOST_PODS = 2048


@dataclass(slots=True)
class Assumption:
    """`retired` are the queues that left the agenda between this grant and the next."""

    cycle: Cycle
    turn: Turn
    grant: Grant
    gang: Gang
    retired: list[Queue] = field(default_factory=list)


class Batch:
    """An assumed grant shows in the books and the lines, and nowhere else."""

    def __init__(self, registry: Registry, max_size: int) -> None:
        self.assumptions: list[Assumption] = []
        self._registry = registry
        self._max_size = max_size
        self._limit = 1
        self._pods = 0

    def __bool__(self) -> bool:
        return bool(self.assumptions)

    @property
    def full(self) -> bool:
        return len(self.assumptions) >= self._limit or self._pods >= _MOST_PODS

    def assume(self, cycle: Cycle, turn: Turn, terms: Terms) -> None:
        registry, contender = self._registry, turn.contender
        entry, queue = contender.entry, contender.queue
        grant = contender.grant(turn.choice)
        gang = terms.bind(contender.gang(grant))
        queue.leave(entry, contender.line)
        books.enter(entry, queue, turn.choice.usage, HOLDS)
        entry.reserved_at = registry.now
        queue.family.progress += 1
        self._pods += sum(turn.choice.counts)
        self.assumptions.append(Assumption(cycle, turn, grant, gang))

    def retire(self, queues: list[Queue]) -> None:
        for queue in queues:
            del self._registry.agenda.active[queue]
        if self.assumptions:
            self.assumptions[-1].retired += queues

    def close(self, hits: int) -> list[Assumption]:
        """Returns the first `hits`, still on the books, and takes the others back."""
        assumptions, self.assumptions, self._pods = self.assumptions, [], 0
        for assumption in reversed(assumptions[hits:]):
            contender = assumption.turn.contender
            books.strike(contender.entry)
            contender.queue.join(contender.entry, contender.line)
            contender.queue.family.progress -= 1
            self._registry.agenda.active |= dict.fromkeys(assumption.retired)
            assumption.cycle.put_back(assumption.turn)
        # Work assumed beyond a miss is wasted, so batches grow only while they succeed.
        if hits < len(assumptions):
            self._limit = max(1, hits)
        elif hits >= self._limit:
            self._limit = min(self._max_size, 2 * hits)
        return assumptions[:hits]
