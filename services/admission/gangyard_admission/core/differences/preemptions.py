"""Whether the peer's preemptions were needed, on the state from just before them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gangyard.model.placement import Gang
from gangyard.model.reasons import NoRoom
from gangyard_admission.core import books
from gangyard_admission.core.differences.findings import Inquiry
from gangyard_admission.core.differences.supposition import peaceful, supposing
from gangyard_admission.core.differences.unplaced import least_gang
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.lost_work import lost_seconds
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.registry import Registry

# For the preemptions of one moment. Those beyond are not judged.
MAX_QUESTIONS = 200


class _Bid(NamedTuple):
    """What a preemptor gets, on the flavors that its victims give up."""

    queue: Queue
    usage: Usage
    gang: Gang


class Preemptions:
    """`victims` are by preemptor. Whatever is in doubt counts for the peer."""

    def __init__(self, registry: Registry, victims: dict[Entry, list[Entry]], now: int) -> None:
        # Of preemptors, with what they lack; and of victims.
        self.futile: dict[Entry, NoRoom] = {}
        self.excessive: list[Entry] = []
        self._registry, self._victims, self._now = registry, victims, now
        self._questions = 0
        # Volcano lets a gang into its queue first, and then evicts for its pods.
        self._admitted = [preemptor for preemptor in victims if preemptor.queue]

    def judge(self) -> Inquiry[None]:
        everyone = [victim for victims in self._victims.values() for victim in victims]
        bids: dict[Entry, _Bid] = {}
        for preemptor, victims in self._victims.items():
            if self._questions >= MAX_QUESTIONS:
                return
            with supposing([*everyone, *self._admitted, *self._registry.leaving]) as supposition:
                if (bid := self._bid(preemptor, victims)) is None:
                    continue
                answer = yield from supposition.ask(bid.gang)
            self._questions += 1
            if not isinstance(answer, NoRoom):
                bids[preemptor] = bid
            elif answer.matching_nodes and not answer.problem:
                self.futile[preemptor] = answer
        yield from self._spare(bids)

    def _bid(self, preemptor: Entry, victims: Sequence[Entry]) -> _Bid | None:
        """None if it still lacks quota: then there are more victims to come."""
        if preemptor.queue:
            return _Bid(preemptor.queue, preemptor.usage, least_gang(self._registry, preemptor))
        if preemptor.line is None:
            return None
        contender = peaceful(self._registry, preemptor.line, preemptor)
        freed = {flavor for victim in victims for flavor, _ in victim.usage}
        bans = {
            (index, flavor.name)
            for index, slot in enumerate(contender.demand.slots)
            if any(flavor.name in freed for flavor, _ in slot.options)
            for flavor, _ in slot.options
            if flavor.name not in freed
        }
        choice = contender.choose_at(contender.demand.counts, (), bans)
        if choice.victims is None:
            return None
        return _Bid(contender.queue, choice.usage, contender.gang(contender.grant(choice)))

    def _spare(self, bids: dict[Entry, _Bid]) -> Inquiry[None]:
        """All preemptors must fit together, or two could count on the same free quota or room."""
        gone = dict.fromkeys(victim for preemptor in bids for victim in self._victims[preemptor])
        admitted = [preemptor for preemptor in self._admitted if preemptor in bids]
        with supposing([*gone, *admitted]):
            # Staying within its nominal quota may be the price of reclaiming.
            modest = {bid.queue for bid in bids.values() if not bid.queue.would_borrow(bid.usage)}
        for victim in sorted(gone, key=lambda each: -lost_seconds(each, self._now)):
            if self._questions >= MAX_QUESTIONS:
                return
            others = [other for other in (*gone, *admitted) if other is not victim]
            if (yield from self._all_fit(bids.values(), others, modest)):
                del gone[victim]
                self.excessive.append(victim)

    def _all_fit(
        self, bids: Iterable[_Bid], gone: list[Entry], modest: set[Queue]
    ) -> Inquiry[bool]:
        """What earlier victims still hold is for their own preemptors."""
        yield None
        with supposing(gone) as supposition:
            for queue, usage, _ in bids:
                if not books.can_start(queue, usage) or (
                    queue in modest and queue.would_borrow(usage)
                ):
                    return False
                supposition.charge(queue, usage)
            for bid in bids:
                self._questions += 1
                if isinstance(answer := (yield from supposition.ask(bid.gang)), NoRoom):
                    return False
                supposition.occupy(bid.gang, answer.assignment)
        return True
