"""What quota says about the head of a line: its flavors, its size and its victims."""

from bisect import bisect_left
from collections.abc import Container
from dataclasses import dataclass, field
from enum import IntEnum

from gangyard.model.placement import Gang
from gangyard.model.queues import Flavor, VictimRule
from gangyard.model.reasons import Reason
from gangyard.model.workloads import Grant
from gangyard_admission.core import books
from gangyard_admission.core.demand import Slot, flavor_clash
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.fair_victims import fair_sweeps
from gangyard_admission.core.grants import gang_with, layout_of
from gangyard_admission.core.lost_work import Thrift
from gangyard_admission.core.prospects import is_out_of_reach
from gangyard_admission.core.queues import Cursor, Line
from gangyard_admission.core.quota_tree import Pool, Usage
from gangyard_admission.core.quota_victims import fewest_victims
from gangyard_admission.core.reclaim import classical_sweeps
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.shared_demand import cap_shortages, capped
from gangyard_admission.core.shared_tree import SharedLeaf
from gangyard_admission.core.shared_victims import shared_sweeps
from gangyard_admission.core.victims import (
    NO_PREEMPTION,
    Findings,
    Need,
    Sweep,
    Victims,
    rights_of,
)

Bans = Container[tuple[int, str]]  # Slots, by index, with flavors that they must not take.


class Fit(IntEnum):
    """How an amount fits a pool, from worst to best."""

    NOT_AT_ALL = 0
    LACKS_VICTIMS = 1
    PREEMPTS = 2
    RECLAIMS = 3
    FITS = 4


_FITS, _PREEMPTS = Fit.FITS, Fit.PREEMPTS


@dataclass(slots=True)
class Choice:
    """A flavor for each slot of a demand; incomplete if some slot has none.

    `victims` is None if it can't have its quota. `height` is how far up the tree it borrows, and
    `cursor` where a retry resumes.
    """

    counts: tuple[int, ...]
    flavors: list[Flavor] = field(default_factory=list)
    usage: Usage = field(default_factory=dict)
    contested: list[Pool] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)
    victims: Victims | None = None
    complete: bool = False
    height: int = 0
    cursor: Cursor = ()


@dataclass(slots=True)
class _Option:
    """One flavor for one slot. It ranks as its worst resource does.

    `usage` includes what earlier slots take of the same pools.
    """

    flavor: Flavor
    rank: tuple[int, int, int]
    settles: bool
    height: int
    contested: list[Pool]
    usage: Usage


class Contender:
    """Reads the books as they are at each call, and changes nothing."""

    def __init__(self, registry: Registry, line: Line, entry: Entry) -> None:
        self.line = line
        self.queue = line.queue
        self.entry = entry
        self.demand = registry.demand_of(line)
        self.rights = rights_of(entry.record, line.queue)
        self.now = registry.now
        # Those that its searches passed over for their minimum run time, with its end.
        self.protected: dict[Entry, int] = {}
        self.hurried = False
        self._registry = registry
        self._searches: dict[object, Victims | None] = {}
        self._findings: dict[int, Findings] = {}  # For the family's present revision alone.

    def choose(self, cursor: Cursor = ()) -> Choice:
        """At full size if that can be had, and else at the largest size that can."""
        demand = self.demand
        full = self.choose_at(demand.counts, cursor)
        if full.victims is not None or not (smaller := demand.smaller_counts):
            return full
        sizes = [demand.partial_count(demand.counts), *reversed(smaller)]
        tried: dict[int, Choice] = {}

        def feasible(size: int) -> bool:
            tried[size] = self.choose_at(demand.resized(size), cursor)
            return tried[size].victims is not None

        index = bisect_left(sizes, True, key=feasible)
        if index < len(sizes):
            return tried[sizes[index]]
        full.reasons = tried[sizes[-1]].reasons
        return full

    def choose_at(self, counts: tuple[int, ...], cursor: Cursor = (), bans: Bans = ()) -> Choice:
        choice, slots = Choice(counts), self.demand.slots
        self._searches.clear()
        self._findings.clear()
        if self.demand.uncovered:
            choice.reasons.append(self.demand.uncovered)
            return choice
        resume = [0] * len(slots)
        for index, slot in enumerate(slots):
            option, resume[index] = self._scan(index, choice, cursor[index] if cursor else 0, bans)
            if option is None:
                resume = [
                    0 if s.overlaps(slot) else at for s, at in zip(slots, resume, strict=True)
                ]
                break
            choice.flavors.append(option.flavor)
            choice.height = max(choice.height, option.height)
            for pool in option.contested:
                if pool not in choice.contested:
                    choice.contested.append(pool)
            choice.usage |= option.usage
        else:
            choice.complete = True
        if self.entry.record.spec.shared_queue:
            self._cap(choice)
        if choice.complete:
            contested = tuple(choice.contested)
            choice.victims = self._victims(choice.usage, contested) if contested else {}
        choice.cursor = tuple(resume) if any(resume) else ()
        return choice

    def need(self, usage: Usage, contested: tuple[Pool, ...], for_room: bool = False) -> Need:
        rights = self.rights or NO_PREEMPTION
        score = self._score if self._registry.usage.orders(self.queue) else None
        need = Need(self.entry, self.queue, rights, usage, contested, score, for_room)
        need.now, need.protected, need.hurried = self.now, self.protected, self.hurried
        # They are handed over, as a search for room may add other families' holders to them.
        need.findings = self._findings.pop(self.queue.family.revision, need.findings)
        return need

    def thrift(self, need: Need, index: int, sweep: Sweep) -> Thrift | None:
        """If its queue spares work. `sweep` has this index among the need's."""
        if not self.queue.spec.timing.spares_work:
            return None
        return Thrift(need, sweep, lambda variant: self.sweeps(variant)[index])

    def sweeps(self, need: Need) -> list[Sweep]:
        if self._evicts_nobody():
            return []
        if isinstance(self.queue, SharedLeaf):
            return shared_sweeps(need, self.queue)
        rules = self._registry.settings.share_rules
        return fair_sweeps(need, rules) if rules else classical_sweeps(need)

    def grant(self, choice: Choice) -> Grant:
        """Without nodes."""
        parts = self.demand.parts(choice.counts, choice.flavors)
        return Grant(self.queue.name, parts, self._registry.now)

    def gang(self, grant: Grant) -> Gang:
        record, demand, directory = self.entry.record, self.demand, self._registry.directory
        # The shape leaves out the pods' labels, and has only the pods that are still needed.
        basis = grant.pod_sets, record.spec.pod_sets, record.status.checks
        if demand.last_layout is None or demand.last_layout[0] != basis:
            demand.last_layout = basis, layout_of(record, grant, self.queue, directory)
        return gang_with(record, self.entry.next_reservation, demand.last_layout[1], directory)

    def _cap(self, choice: Choice) -> None:
        """Victims that count against the same capability can make space under it."""
        pods = zip(self.demand.pod_sets, choice.counts, strict=True)
        choice.usage = capped(
            choice.usage, self.entry.record, pods, self._registry.directory.shared
        )
        if shortages := cap_shortages(self.queue, choice.usage):
            choice.reasons += shortages
            choice.contested = list(choice.usage)
            # Without such victims it must not keep others off the ClusterQueue's quota.
            choice.complete = choice.complete and bool(
                self._victims(choice.usage, tuple(choice.usage))
            )

    def _score(self, holder: Entry) -> float:
        return self._registry.usage.score(holder.local_key)

    def _scan(
        self, index: int, choice: Choice, start: int, bans: Bans
    ) -> tuple[_Option | None, int]:
        """The flavor for one slot, and where a retry would resume."""
        slots = self.demand.slots
        slot = slots[index]
        beside = index and [f for at, f in enumerate(choice.flavors) if slots[at].overlaps(slot)]
        reasons: list[Reason] = []
        best, resume = None, 0
        for position in range(start, len(slot.options)):
            flavor, mismatch = slot.options[position]
            if (index, flavor.name) in bans:
                continue
            if beside and not mismatch:
                mismatch = flavor_clash(self.demand.pod_sets[min(slot.per_pod)], [*beside, flavor])
            if mismatch:
                reasons.append(mismatch)
            elif option := self._weigh(slot, flavor, choice, reasons):
                if option.settles or best is None or option.rank > best.rank:
                    best = option
                if option.settles:
                    resume = (position + 1) % len(slot.options)
                    break
        if best is None or best.contested:
            choice.reasons += reasons
        return best, resume

    def _weigh(
        self, slot: Slot, flavor: Flavor, choice: Choice, reasons: list[Reason]
    ) -> _Option | None:
        queue, policy = self.queue, self.queue.spec.fungibility
        verdicts: list[tuple[Fit, int]] = []
        contested: list[Pool] = []
        usage: Usage = {}
        for resource, own in slot.amounts(choice.counts).items():
            pool = flavor.name, resource
            amount = own + choice.usage.get(pool, 0)
            if own:
                usage[pool] = amount
            available = books.available(queue, pool)
            if amount <= available:
                verdicts.append((_FITS, queue.borrow_height(pool, amount)))
                continue
            reasons.append(shortage := queue.shortage(pool, amount, available))
            if amount > shortage.maximum:
                # The other shortages would only suggest that waiting helps.
                del reasons[len(reasons) - len(contested) - 1 : -1]
                return None
            verdicts.append(self._with_evictions(pool, amount))
            contested.append(pool)
        if not contested:
            _, height = worst = max(verdicts)
            goes_on = height > 0 and policy.next_before_borrowing
            return _Option(flavor, self._rank(worst), not goes_on, height, contested, usage)
        fit, height = worst = min(verdicts, key=self._rank)
        if fit is Fit.NOT_AT_ALL:
            return None
        goes_on = (
            fit is Fit.LACKS_VICTIMS
            or (fit is not Fit.FITS and policy.next_before_preempting)
            or (height > 0 and policy.next_before_borrowing)
        )
        highest = max(height for _, height in verdicts)
        return _Option(flavor, self._rank(worst), not goes_on, highest, contested, usage)

    def _rank(self, verdict: tuple[Fit, int]) -> tuple[int, int, int]:
        fit, height = verdict
        if self.queue.spec.fungibility.prefer_preemption:
            return min(fit, _PREEMPTS), -height, fit
        return min(fit, _PREEMPTS), fit, -height

    def _with_evictions(self, pool: Pool, amount: int) -> tuple[Fit, int]:
        queue, policy = self.queue, self.queue.spec.preemption
        if queue.shared:
            return Fit.PREEMPTS, 0  # With one flavor, there is nothing to rank.
        holder = queue.lowest_holder({pool: amount})
        fair = self._registry.settings.share_rules and policy.reclaim is not VictimRule.NEVER
        has_a_right = amount <= queue.total[pool] or (holder and holder.parent)
        if not (has_a_right or policy.while_borrowing or fair or queue.spares):
            return Fit.NOT_AT_ALL, 0
        victims = self._victims({pool: amount}, (pool,))
        if not victims:
            return Fit.LACKS_VICTIMS, queue.borrow_height(pool, amount)
        own = any(victim.queue is queue for victim in victims)
        with books.Trial(victims):
            return Fit.PREEMPTS if own else Fit.RECLAIMS, queue.borrow_height(pool, amount)

    def _evicts_nobody(self) -> bool:
        return self.rights is None or (self.rights == NO_PREEMPTION and not self.queue.spares)

    def _victims(self, usage: Usage, contested: tuple[Pool, ...]) -> Victims | None:
        if self._evicts_nobody():
            return None
        key = type(usage), tuple(usage.items()), contested
        if key not in self._searches:
            self._searches[key] = None
            if is_out_of_reach(self.queue, usage, self.entry.priority, self._registry.settings):
                return None
            need = self.need(usage, contested)
            self._findings = {self.queue.family.revision: need.findings}
            for index, sweep in enumerate(self.sweeps(need)):
                if victims := fewest_victims(need, sweep):
                    thrift = self.thrift(need, index, sweep)
                    self._searches[key] = thrift.for_quota(victims) if thrift else victims
                    break
        return self._searches[key]
