"""Who stands between a waiting workload and its start."""

from collections.abc import Collection, Iterable, Iterator
from heapq import nsmallest

from msgspec.structs import replace

from gangyard.model.diagnoses import Change, Holder, Obstruction, Remedy
from gangyard.model.limits import ends_by
from gangyard.model.placement import WhatIf
from gangyard.model.reasons import Impasse, NoRoom, Obstacle, QuotaShort, Reason, ShareShort
from gangyard.model.reports import Explanation
from gangyard.model.resources import PODS, Resources
from gangyard.model.workloads import PreemptionGround
from gangyard_admission.core import books, lasting
from gangyard_admission.core.combinations import reachable
from gangyard_admission.core.diagnosis.rivals import any_may_grow, first_ahead, rival_lines
from gangyard_admission.core.diagnosis.shields import Shields
from gangyard_admission.core.diagnosis.verdicts import OUT_OF_TURN, binding
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.endings import UNKNOWN
from gangyard_admission.core.entry import Entry, Tenure, gang_of
from gangyard_admission.core.lost_work import accelerators
from gangyard_admission.core.nomination import Choice, Contender
from gangyard_admission.core.queues import Line
from gangyard_admission.core.quota_tree import Capped
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room_victims import RoomVictims, reservations
from gangyard_admission.core.shared_demand import capped
from gangyard_admission.core.victims import Victims

_AHEAD_SHOWN, _HOLDERS_SHOWN, _MAX_FLAVORS = 5, 10, 3


def survey(registry: Registry, entry: Entry, explanation: Explanation) -> Dialogue[Obstruction]:
    if (line := entry.line) is None or explanation.never_starts:
        return Obstruction()
    ahead = first_ahead(registry, entry, line.queue, _AHEAD_SHOWN)
    hopeless = []
    for each in ahead:
        if each.line and (yield from lasting.is_hopeless(registry, each.line)):
            hopeless.append(each)
    uids = frozenset(each.record.uid for each in hopeless)
    found = Obstruction(tuple(each.record for each in ahead), hopeless=uids)
    if hopeless and any(isinstance(each, Impasse) for each in explanation.reasons):
        found = replace(found, ending=_clearing(registry, entry, explanation, hopeless))
    reasons = tuple(each for each in explanation.reasons if each.kind not in OUT_OF_TURN)
    shortage = binding(replace(explanation, reasons=reasons))
    if not shortage or shortage.kind not in (Obstacle.QUOTA, Obstacle.ROOM, Obstacle.BOOKED):
        return found
    contender = Contender(registry, line, entry)
    if not (choices := _choices(registry, contender, shortage)):
        return found
    ways: list[tuple[list[Entry], Choice]] = []
    # What is booked for another does not become its own when a holder ends.
    booked = shortage.kind is Obstacle.BOOKED
    for choice in () if booked else choices:
        if (gone := (yield from _must_end(registry, contender, choice))) is not None:
            ways.append((gone, choice))
    must_end, choice = min(ways, key=lambda way: _burden(way[0]), default=([], choices[0]))
    if not (ways or booked):
        found = replace(found, foreign=(yield from _foreign(registry, contender, choice)))
    if must_end and reasons == explanation.reasons:
        found = replace(found, ending=_ending(registry, entry, must_end))
    others = dict.fromkeys(_sharers(registry, contender, shortage, choice)).keys() - must_end
    resource = shortage.resource if isinstance(shortage, QuotaShort) else ""
    largest = nsmallest(
        _HOLDERS_SHOWN, others, key=lambda each: (-_holdings(each).get(resource, 0), each.order)
    )
    shown = [*must_end, *largest][:_HOLDERS_SHOWN]
    shields, asked = Shields(registry, contender, choice.usage), {r for _, r in choice.usage}
    holders = tuple(
        Holder(
            each.record,
            {r: amount for r, amount in _holdings(each).items() if r in asked and r != PODS},
            shields.of(each),
            None if (end := _end_of(each)) == UNKNOWN else end,
            shields.borrows(each),
            each in must_end,
        )
        for each in shown
    )
    return replace(found, holders=holders, more_holders=len(must_end) + len(others) - len(shown))


def _choices(registry: Registry, contender: Contender, shortage: Reason) -> list[Choice]:
    """Those on the flavor that comes closest go first."""
    closest = {shortage.flavor} if isinstance(shortage, QuotaShort) else set()
    closest.update(shortage.flavors if isinstance(shortage, NoRoom) else ())
    choices = sorted(
        reachable(contender), key=lambda c: not closest <= {f.name for f in c.flavors}
    )[:_MAX_FLAVORS]
    for choice in choices:
        pods = zip(contender.demand.pod_sets, choice.counts, strict=True)
        choice.usage = capped(choice.usage, contender.entry.record, pods, registry.directory.shared)
    return choices


class _Anyone:
    """An order of "eviction" without rules: those that end soonest, and then the largest."""

    may_borrow = True

    def __init__(self, registry: Registry) -> None:
        gangs = [each for each in registry.holders if each.tenure is not Tenure.LEAVES]
        gangs.sort(key=lambda each: (_end_of(each), -accelerators(each), each.reserved_at))
        self._holders = [
            each
            for gang in gangs
            for each in (gang, *gang.spares.values())
            if each.tenure is not Tenure.LEAVES
        ]

    def run(self, trial: books.Trial, among: Collection[Entry] | None = None) -> Iterator[Victims]:
        for holder in self.eligible(trial):
            if among is None or holder in among:
                trial.lift(holder)
                yield {holder: PreemptionGround.RECLAIM}

    def eligible(self, trial: books.Trial) -> list[Entry]:
        return [holder for holder in self._holders if holder not in trial.lifted]

    def permits_borrowing(self, victims: Collection[Entry]) -> bool:
        return True


def _must_end(
    registry: Registry, contender: Contender, choice: Choice
) -> Dialogue[list[Entry] | None]:
    """Holders that free its quota and room between them, of which none could stay."""
    gang, queue = contender.gang(contender.grant(choice)), contender.queue
    need = contender.need(choice.usage, tuple(choice.usage), for_room=True)
    search = RoomVictims(
        gang, need, _Anyone(registry), list(registry.leaving), trial=books.FullTrial
    )
    if (found := (yield from search.run())) is None:
        return None
    holders = [*found[0], *found[1]]
    with books.FullTrial(found[0]):
        if not books.fits_now(queue, choice.usage):
            holders += (e for e in queue.family.leaving if e.usage.keys() & choice.usage.keys())
    gangs = dict.fromkeys(map(gang_of, holders))
    return sorted(gangs, key=lambda each: (_end_of(each), each.order))


def _burden(holders: list[Entry]) -> tuple[int, int]:
    return max(map(_end_of, holders), default=0), len(holders)


def _foreign(registry: Registry, contender: Contender, choice: Choice) -> Dialogue[NoRoom | None]:
    everyone = (each for gang in registry.holders for each in (gang, *gang.spares.values()))
    miss = yield WhatIf(contender.gang(contender.grant(choice)), reservations(everyone))
    return miss if isinstance(miss, NoRoom) and miss.needed <= miss.fitting_if_idle else None


def _clearing(
    registry: Registry, entry: Entry, explanation: Explanation, hopeless: list[Entry]
) -> Remedy:
    at_once = len(explanation.reasons) == 1 and explanation.position == len(hopeless) + 1
    assert entry.line
    others = (each for each in entry.line.queue.family.queues if each is not entry.line.queue)
    contested = at_once and any(rival_lines(registry, entry, others))
    names = tuple(each.name for each in hopeless)
    return Remedy(Change.CANCEL_AHEAD, workloads=names, at_once=at_once, contested=contested)


def _ending(registry: Registry, entry: Entry, holders: list[Entry]) -> Remedy:
    rivals = rival_lines(registry, entry, registry.directory.queues.values())
    families = {books.queue_of(each).family for each in holders}

    def may_gain(line: Line) -> bool:
        # Those behind the head of a StrictFIFO queue are not tried, and go no sooner than it does.
        first = registry.agenda.first_line(line.queue) if line.queue.strict else None
        line = first if first and first.head is not entry else line
        passing = [each for each in line.reasons if not lasting.lasts(each)]
        if registry.never_starts.get(line) or (line.reasons and not passing):
            return False
        lacks_quota = passing and all(type(each) is QuotaShort for each in passing)
        return line.queue.family in families or not lacks_quota

    # A preemptor that has not started may move into the room.
    contested = any(map(may_gain, rivals)) or any_may_grow(registry) or bool(registry.claims)
    names = tuple(each.name for each in holders)
    return Remedy(Change.HOLDERS_END, workloads=names, contested=contested)


def _sharers(
    registry: Registry, contender: Contender, shortage: Reason, choice: Choice
) -> Iterator[Entry]:
    """All that count against the quota which is short, or booked."""
    holders: Iterable[Entry] = ()
    if isinstance(shortage, ShareShort):
        branches = registry.directory.shared.branches
        limiter = branches.get(shortage.limiter, registry.directory.shared.root)

        def counts(holder: Entry) -> bool:
            if not shortage.limiter:  # The nodes, which ClusterQueues' workloads use too.
                return True
            if isinstance(holder.usage, Capped):
                return limiter in holder.usage.branch.line
            branch = branches.get(holder.record.spec.shared_queue)
            return branch is not None and limiter in branch.line

        holders = (
            each
            for each in registry.holders
            if counts(each) and _holdings(each).get(shortage.resource)
        )
    elif shortage.kind is Obstacle.BOOKED:
        family = (each for queue in contender.queue.family.queues for each in queue.holders)
        holders = (each for each in family if each.usage.keys() & choice.usage.keys())
    elif isinstance(shortage, QuotaShort):
        own, pool = contender.queue, (shortage.flavor, shortage.resource)
        queues = (each for each in own.family.queues if each is own or each.borrows([pool]))
        holders = (each for queue in queues for each in queue.holders if each.usage.get(pool))
    return map(gang_of, holders)


def _holdings(gang: Entry) -> Resources:
    held: Resources = {}
    for holder in (gang, *gang.spares.values()):
        for (_, resource), amount in holder.usage.items():
            held[resource] = held.get(resource, 0) + amount
    return held


def _end_of(gang: Entry) -> int:
    eviction = gang.record.status.eviction
    return eviction.deadline if eviction and gang.told_to_stop else ends_by(gang.record) or UNKNOWN
