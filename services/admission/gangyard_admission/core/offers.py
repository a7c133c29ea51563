"""Offers what was freed to a queue's parked lines, in order and only until it is gone.

Before each cycle, the first line whose need is met becomes the queue's *lead*, and is ready for a
turn. It stays on file, so that it misses no event. If others take what it needs before its turn,
its reasons are true again, and it is parked with them. So no line has a turn just to hear the same.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gangyard.model.reasons import QuotaShort, Reason
from gangyard.model.resources import Resources
from gangyard.model.settings import Settings
from gangyard_admission.core.agenda import Agenda
from gangyard_admission.core.dialogue import PAUSE, LongDialogue
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.needs import NO_NEEDS, Needs, Pods, Reach
from gangyard_admission.core.prospects import Prospects
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.quota_tree import Pool
from gangyard_admission.core.shared_tree import SharedTree
from gangyard_admission.core.vacancies import Vacancies


class Gain(NamedTuple):
    """Room that has come: the most that was `free` on such a node, or room `anywhere`."""

    free: Resources | None = None
    anywhere: bool = False

    def merged(self, other: "Gain") -> "Gain":
        free = other.free if self.free is None else self.free
        if self.free and other.free:
            free = other.free | {r: max(n, other.free.get(r, 0)) for r, n in self.free.items()}
        return Gain(free, self.anywhere or other.anywhere)

    def may_hold_one(self, pods: Pods, queue: Queue, priority: int, prospects: Prospects) -> bool:
        if self.anywhere or self.free is None:
            return self.anywhere
        lacking = pods.least - self.free.get(pods.resource, 0)
        return lacking <= 0 or lacking <= prospects.room(queue, pods.resource, priority)


NO_GAIN = Gain()


class _Lead(NamedTuple):
    """A line as it was parked."""

    head: Entry
    reasons: tuple[Reason, ...]

    def holds_for(self, line: Line) -> bool:
        """Its head may have started. Only a lack of quota is sure to be the same for the next."""
        return line.head is self.head or all(type(each) is QuotaShort for each in self.reasons)


@dataclass(slots=True)
class _Offer:
    """`tried` were parked while it was open, so it is not for them."""

    gain: Gain
    is_new: bool = True
    leads: dict[Line, _Lead] = field(default_factory=dict)
    tried: dict[Line, Needs] = field(default_factory=dict)


class Offers:
    def __init__(
        self, settings: Settings, agenda: Agenda, tree: SharedTree, vacancies: Vacancies
    ) -> None:
        self.vacancies = vacancies
        # The queues whose leads were parked again.
        self.changed: set[str] = set()
        self._settings = settings
        self._agenda = agenda
        self._tree = tree
        self._open: dict[Queue, _Offer] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    def __contains__(self, queue: Queue) -> bool:
        return queue in self._open

    def __iter__(self) -> Iterator[Queue]:
        return iter(self._open)

    def file(self, line: Line, needs: Needs) -> None:
        if offer := self._open.get(line.queue):
            offer.tried[line] = needs
        else:
            line.queue.set_needs(line, needs)

    def forget(self, line: Line) -> None:
        line.queue.set_needs(line, NO_NEEDS)
        if offer := self._open.get(line.queue):
            offer.leads.pop(line, None)
            offer.tried.pop(line, None)

    def drop_queue(self, queue: Queue) -> None:
        self._open.pop(queue, None)

    def make(self, queue: Queue, gain: Gain, prospects: Prospects) -> None:
        """One that is still open starts over."""
        if offer := self._open.get(queue):
            offer.gain, offer.is_new = offer.gain.merged(gain), True
            _file_tried(queue, offer)
        else:
            self._open[queue] = _Offer(gain)
        self._lead_with(queue, self._firsts(queue, prospects))

    def make_late(self, queue: Queue, gain: Gain) -> None:
        """Others may start before the next `advance`, so its leads don't count as new then."""
        self.make(queue, gain, Prospects(self._settings))
        if offer := self._open.get(queue):
            offer.is_new = False

    def go_on(self, queue: Queue) -> None:
        """Within a cycle, once a lead has been parked. It goes by what placement said last."""
        if queue in self._open:
            self._lead_with(queue, self._firsts(queue, Prospects(self._settings)))

    def advance(self) -> LongDialogue[None]:
        """Call before each cycle, while no grant is assumed."""
        prospects = Prospects(self._settings)
        self.vacancies.may_have_shrunk()
        for queue, offer in list(self._open.items()):
            is_new, offer.is_new = offer.is_new, False
            if queue in self._agenda.rests:
                self._give_up_order(queue, prospects)
            elif queue in self._agenda.active and not (is_new and _leads_by_quota(offer)):
                firsts = self._firsts(queue, prospects)
                while question := self._question_about(firsts, prospects):
                    yield from self.vacancies.ask(*question)
                    firsts = self._firsts(queue, prospects)
                self._lead_with(queue, firsts)
                yield PAUSE

    def _firsts(self, queue: Queue, prospects: Prospects) -> list[Line]:
        offer = self._open[queue]
        for line in [line for line, lead in offer.leads.items() if not lead.holds_for(line)]:
            self.forget(line)
        return queue.needs.first_met(self._reach(queue, prospects), queue.top_priority)

    def _lead_with(self, queue: Queue, firsts: list[Line]) -> None:
        offer = self._open[queue]
        for line in [line for line in offer.leads if line not in firsts]:
            queue.set_reasons(line, offer.leads.pop(line).reasons)
            line.scan = None
            queue.family.progress += 1
            self.changed.add(queue.name)
            self._agenda.activate(queue)
        for line in firsts:
            if line not in offer.leads:
                offer.leads[line] = _Lead(line.head, line.reasons)
                queue.set_reasons(line, ())
                self._agenda.activate(queue)
        if not firsts:
            _file_tried(queue, self._open.pop(queue))

    def _give_up_order(self, queue: Queue, prospects: Prospects) -> None:
        """A head that rests holds up the lines behind it for long, and that is now their reason."""
        met = list(queue.needs.met(self._reach(queue, prospects), queue.top_priority))
        for line in (*met, *self._open[queue].leads):
            self.forget(line)
            queue.set_reasons(line, ())
        _file_tried(queue, self._open.pop(queue))

    def _reach(self, queue: Queue, prospects: Prospects) -> Reach:
        gain = self._open[queue].gain

        def reach(key: Pool | Pods, priority: int) -> float:
            if not isinstance(key, Pods):
                return prospects.quota(queue, key, priority)
            gained = gain.may_hold_one(key, queue, priority, prospects)
            most = self._by_right(queue, key, priority, prospects, gained)
            if not gained:
                return most
            by_victims = prospects.pods_in_place_of_own(queue, key, priority)
            return max(most, self.vacancies.most(key.kind) + by_victims)

        return reach

    def _by_right(
        self, queue: Queue, pods: Pods, priority: int, prospects: Prospects, gained: bool
    ) -> float:
        """So many are worth a turn, however little room there is."""
        if prospects.may_reclaim(queue, priority):
            return prospects.pods_that_may_reclaim(queue, pods, priority)
        # In its turn it finds out that SharedQueues must leave room to it.
        if gained and not queue.shared and any(self._tree.root.used.values()):
            return prospects.pods_within_nominal(queue, pods, priority)
        return -1

    def _question_about(self, lines: list[Line], prospects: Prospects) -> tuple[bytes, int] | None:
        """A kind and a count of pods, if a line's need is met only as far as is known."""
        for line in lines:
            queue, priority = line.queue, line.head.priority
            reach = self._reach(queue, prospects)
            key, amount = next(n for n in line.needs.items() if n[1] <= reach(n[0], priority))
            if isinstance(key, Pods):
                count = amount - prospects.pods_in_place_of_own(queue, key, priority)
                is_certain = amount <= self._by_right(queue, key, priority, prospects, True)
                if count > self.vacancies.least(key.kind) and not is_certain:
                    return key.kind, count
        return None


def _leads_by_quota(offer: _Offer) -> bool:
    """Then placement has nothing to add."""
    keys = [key for line in offer.leads for key in line.needs]
    return bool(keys) and not any(isinstance(key, Pods) for key in keys)


def _file_tried(queue: Queue, offer: _Offer) -> None:
    for line, needs in offer.tried.items():
        queue.set_needs(line, needs)
    offer.tried.clear()
