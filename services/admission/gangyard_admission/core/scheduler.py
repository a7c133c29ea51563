"""Runs cycles, and has placement confirm their grants in batches.

Only plain grants are assumed. Every other step first waits for the answers, and a miss rewinds
to the turn that caused it. So the size of a batch never changes a decision.
"""

from gangyard.model.placement import Reserve
from gangyard.model.reasons import NoRoom
from gangyard_admission.core import books, grants, protection
from gangyard_admission.core.batch import Batch
from gangyard_admission.core.booked_room import FREE, Applicant, Terms
from gangyard_admission.core.claims import Claims
from gangyard_admission.core.cycle import Cycle, Turn
from gangyard_admission.core.dialogue import PAUSE, Dialogue, LongDialogue
from gangyard_admission.core.growth import grow, may_grow
from gangyard_admission.core.lifecycle import Lifecycle
from gangyard_admission.core.link import Link
from gangyard_admission.core.nomination import Contender
from gangyard_admission.core.queues import Family, Line
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.shared_growth import SharedGrowth
from gangyard_admission.core.shared_order import SharedHeads
from gangyard_admission.core.turns import Turns

MAX_BATCH = 256
# A pass ends with the cycle in which it has judged this many heads, so that events get through.
_HEADS_PER_PASS = 1000
# A head is held against each booking; this many cost as much as the rest of its turn.
_BOOKINGS_PER_HEAD = 4
# A head that has its quota and no room costs about as much as so many others.
_HEADS_PER_ROOM_SEARCH = 10


class Scheduler:
    def __init__(self, registry: Registry, life: Lifecycle, link: Link, max_batch: int) -> None:
        self.timeline = link.timeline
        self._registry = registry
        self._life = life
        self._link = link
        self._claims = Claims(registry, life, link)
        self._turns = Turns(registry, life, self._claims)
        self._growth = SharedGrowth(registry, life.slots)
        self._batch = Batch(registry, max_batch)
        self._fair = bool(registry.settings.share_rules)
        self._cycle = self._no_cycle = Cycle([], self._fair)
        self._growth_is_first = False
        self._budget = 0
        readiness = registry.settings.readiness
        # Under these settings a grant has effects that can't be taken back.
        self._one_by_one = bool(
            registry.settings.usage_decay or (readiness and readiness.block_admission)
        )

    @property
    def has_work(self) -> bool:
        registry = self._registry
        if self._link.has_work or registry.claims_affected or may_grow(registry):
            return True
        if self.timeline.has_work():
            return True
        return not registry.blocked_by_pods and (
            bool(registry.agenda.active) or registry.wake_times.has_due(())
        )

    def run(self) -> LongDialogue[None]:
        try:
            self._budget = _HEADS_PER_PASS
            while True:
                judged = (yield from self._open_cycle()) if self._budget > 0 else None
                if judged is not None:
                    bookings = len(self._registry.bookings.promises)
                    self._budget -= judged * (1 + bookings // _BOOKINGS_PER_HEAD)
                    yield from self._finish_cycle()
                elif self._batch:
                    yield from self._confirm()
                    yield from self._finish_cycle()  # A miss leads back into its cycle.
                elif self._link.has_work:
                    yield from self._link.catch_up()
                elif self._registry.claims_affected:
                    yield from self._claims.advance()
                elif self.timeline.has_work():
                    yield from self.timeline.review()
                elif self._budget > 0 and self._growth_is_first:
                    yield from self._growth.up_to_shares()
                elif self._budget > 0 and may_grow(self._registry):
                    yield from grow(self._registry, self._life.slots, self._growth.in_full())
                else:
                    return
        finally:
            self.timeline.end_pass()
            self._turns.refusals.end_pass()
            if self._batch:
                self._batch.close(0)
            self._cycle.end_withholding()
            self._cycle = self._no_cycle

    def _open_cycle(self) -> LongDialogue[int | None]:
        """The number of heads judged; None if there are none, or something else must come first."""
        registry, self._growth_is_first = self._registry, False
        if self._link.has_work or registry.claims_affected or registry.blocked_by_pods:
            return None
        offers, shared_offer = registry.parking.offers, registry.parking.shared_offer
        if offers or shared_offer:
            if self._batch:
                return None
            yield from shared_offer.advance()
        lines, idle = registry.agenda.heads()
        times = registry.wake_times
        while not times.expects_nothing and times.has_due(busy := _busy(registry, lines)):
            if self._batch:
                return None
            # Growth waits for a due wake. Set first, as the pass may be given up in a pause.
            registry.may_grow = True
            yield from registry.parking.wake_due(busy)
            if offers or shared_offer:
                yield from shared_offer.advance()
            lines, idle = registry.agenda.heads()
        if shared_offer and any(line.head in registry.bookings.promises for line in lines):
            shared_offer.serve_all()  # So that those whom the booking binds can sit this cycle out.
            lines, idle = registry.agenda.heads()
        if self.timeline.has_work(lines):
            return None
        if len(lines) > 1 and registry.bookings.promises:
            lines = self._without_those_bound(lines)
        shared = None
        if heads := [line for line in lines if line.queue.shared]:
            shared = SharedHeads(registry, heads)
            if (first := shared.first()) is None:
                self._growth_is_first = True
                return None
            lines = [*(line for line in lines if not line.queue.shared), first]
        times.cycle_opened()
        self._batch.retire(idle)
        if not lines:
            return None
        turns = []
        for line in lines:
            turns.append(self._nominate(line))
            yield PAUSE
        self._cycle = Cycle(turns, self._fair, shared)
        return len(lines)

    def _without_those_bound(self, lines: list[Line]) -> list[Line]:
        """A booked gang has its turn in a cycle before those that it binds."""
        registry = self._registry
        promises, rests = registry.bookings.promises, registry.agenda.rests
        due = [promises[e.head] for e in lines if e.head in promises and e.queue not in rests]

        def waits(line: Line) -> bool:
            if line.head in promises or line.queue in rests:
                return False
            applicant = Applicant(registry, line.head, line.queue)
            usage = self._nominate(line).choice.usage
            return any(applicant.is_bound_by(promise, usage) for promise in due)

        return [line for line in lines if not waits(line)] if due else lines

    def _terms_if_plain(self, turn: Turn) -> Terms | None:
        """None if it takes more than placement's word to grant this."""
        contender, choice = turn.contender, turn.choice
        if choice.victims != {} or self._turns.refusals.foresees(contender, choice):
            return None
        if not books.can_start(contender.queue, choice.usage):
            return None
        if self._turns.may_be_refused(self._cycle, turn):
            return None
        if not self._registry.bookings.promises:
            return FREE
        applicant = Applicant(self._registry, contender.entry, contender.queue)
        if self._batch and not applicant.is_harmless():
            return None
        with self._cycle.without_withheld():
            terms = applicant.terms(choice.usage)
        return None if terms.objector else terms

    def _assume(self, turn: Turn, terms: Terms) -> bool:
        """Says whether more may be assumed before placement has answered."""
        registry, contender = self._registry, turn.contender
        entry, queue = contender.entry, contender.queue
        is_last = self._one_by_one or queue in registry.agenda.rests
        if registry.bookings.promises:
            is_last |= not Applicant(registry, entry, queue).is_harmless()
        self._batch.assume(self._cycle, turn, terms)
        if queue.shared:
            # It may change who is next in its queue, or grow to its share first.
            is_last |= registry.usage.is_contested(entry)
            is_last |= any(pod_set.spare for pod_set in contender.demand.pod_sets)
        return not (is_last or self._batch.full)

    def _take(self, turn: Turn, miss: NoRoom | None = None) -> Dialogue[None]:
        cycle, contender = self._cycle, turn.contender
        if turn.choice.victims is not None:
            self._budget -= _HEADS_PER_ROOM_SEARCH
        yield from self._turns.take(cycle, turn, miss)
        if contender.protected:
            with cycle.without_withheld():
                yield from protection.hold(self._registry, contender)
        shared = cycle.shared if contender.queue.shared else None
        if shared and (line := shared.after(contender.line)):
            cycle.add(self._nominate(line))

    def _nominate(self, line: Line) -> Turn:
        contender = Contender(self._registry, line, line.head)
        cursor = line.scan.cursor if line.scan and line.scan.entry is line.head else ()
        return Turn(contender, cursor, contender.choose(cursor))

    def _finish_cycle(self) -> LongDialogue[None]:
        while not self._registry.blocked_by_pods:
            turn = self._cycle.next_turn()
            if turn is None:
                if not (self._batch and self._cycle.withholds):
                    break
                yield from self._confirm()
            elif (terms := self._terms_if_plain(turn)) is not None:
                if not self._assume(turn, terms):
                    yield from self._confirm()
            elif self._batch:
                self._cycle.put_back(turn)
                yield from self._confirm()
            else:
                yield from self._take(turn)
                yield PAUSE
        self._cycle.end_withholding()

    def _confirm(self) -> Dialogue[None]:
        registry, assumptions = self._registry, self._batch.assumptions
        answers = yield Reserve(tuple(assumption.gang for assumption in assumptions))
        miss = answers.pop() if isinstance(answers[-1], NoRoom) else None
        for assumption, assignment in zip(self._batch.close(len(answers)), answers, strict=True):
            contender = assumption.turn.contender
            registry.watchdog.started(contender.line)
            grant = grants.placed(assumption.grant, assignment)
            self._life.reserve(contender.entry, grant, assumption.gang.id.attempt)
            if not contender.line.members:
                registry.forget(contender.line)
            if contender.queue in registry.agenda.rests:
                registry.agenda.activate(contender.queue)
        if miss:
            self._cycle = assumptions[len(answers)].cycle
            turn = self._cycle.next_turn()
            assert turn is assumptions[len(answers)].turn
            yield from self._take(turn, miss)


def _busy(registry: Registry, lines: list[Line]) -> set[Family]:
    """SharedQueues never are: what is freed must go to the one that has least, parked or not.

    Nor is a family with a booking, whose gang comes first.
    """
    busy = {line.queue.family for line in lines if not line.queue.shared}
    for promise in registry.bookings.promises.values():
        busy.discard(promise.queue.family)
    return busy
