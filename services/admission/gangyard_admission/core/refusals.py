"""What placement has refused in this pass, so that many heads without room cost few questions."""

import msgspec

from gangyard.model.placement import Gang
from gangyard.model.reasons import NoRoom
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.nomination import Choice, Contender
from gangyard_admission.core.prospects import Prospects, pods_in_place_of
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.vacancies import pods_lacking
from gangyard_admission.core.victims import NO_PREEMPTION, Victims

_encode = msgspec.msgpack.Encoder(order="deterministic").encode


class Refusals:
    """For turns only: a dry run may ask about a cluster that is not as it is."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._vacancies = registry.parking.offers.vacancies
        self._misses: dict[bytes, NoRoom] = {}

    def foresees(self, contender: Contender, choice: Choice) -> bool:
        """Whether this choice is known to have no room."""
        return bool(self._misses and self.of(contender.gang(contender.grant(choice))))

    def end_pass(self) -> None:
        self._misses.clear()

    def note(self, gang: Gang, miss: NoRoom) -> None:
        """Of a gang that would evict nobody."""
        self._vacancies.heard_of(miss.revision)
        if depends_only_on_room(gang) and not miss.by_rules:
            self._misses[_encode(gang.pod_sets)] = miss

    def of(self, gang: Gang) -> NoRoom | None:
        """The answer to the same pods, unless room has come since."""
        if not (self._misses and depends_only_on_room(gang)):
            return None
        miss = self._misses.get(_encode(gang.pod_sets))
        return miss if miss and miss.revision >= self._vacancies.revision else None

    def stands(
        self, contender: Contender, gang: Gang, miss: NoRoom, victims: Victims | None
    ) -> Dialogue[bool]:
        """Whether it is plain without a search that there is no room even once those who are
        leaving have gone, and these `victims` too. None stands for all that it may evict.
        """
        queue, priority, count = contender.queue, contender.entry.priority, miss.needed
        # The question pays only if many lines share it, and if there would be a search.
        would_search = self._registry.leaving or queue.spec.preemption != NO_PREEMPTION
        if not (would_search and queue in self._registry.parking.offers):
            return False
        pods = pods_lacking(miss, gang.pod_sets, gang)
        if not pods.kind:
            return False
        if victims is not None:
            count -= pods_in_place_of(victims, pods)
        else:
            prospects = Prospects(self._registry.settings)
            within_rights = count <= prospects.pods_that_may_reclaim(queue, pods, priority)
            # Shares give a SharedQueue victims that are not counted here.
            if queue.shared or (within_rights and prospects.may_reclaim(queue, priority)):
                return False
            count -= prospects.pods_in_place_of_own(queue, pods, priority)
        self._vacancies.heard_of(miss.revision)
        return (yield from self._vacancies.lack(pods.kind, count))


def depends_only_on_room(gang: Gang) -> bool:
    """Several sets may be luckier with less room, and rules may with more pods."""
    is_bound = gang.keep_clear or gang.affinity
    return len(gang.pod_sets) == 1 and not (is_bound or gang.pod_sets[0].rules)
