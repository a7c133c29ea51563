"""Among victims that the policy ranks alike, the set whose eviction loses the least work.

Each set comes from the ordinary search, which is only given another way to break its ties. So each
is allowed, sufficient and minimal, and one is found exactly when newest-first finds one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from gangyard.model.resources import counts_accelerators
from gangyard_admission.core import books
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry, Spare
from gangyard_admission.core.victims import Need, Sweep, Victims, fewest_victims, started_at

# What a restart is taken to cost, and how much more for each time that it was preempted before.
RESTART_MS = 300_000
RESTART_GROWTH = 4
_MOST_COUNTED_PREEMPTIONS = 12

# These bound the search, which is exact for quota as long as the first is not reached.
_MAX_PARTIAL_SETS = 256
_MAX_GROUPS = 4
_MAX_REPRIEVES = 3

RoomPlan = tuple[Victims, list[Entry]]
_Amounts = tuple[int, ...]
_Chain = tuple[Entry, "_Chain"] | None  # A set's last member, and the set before it was added.


def accelerators_in(amounts: Iterable[tuple[str, int]]) -> int:
    return sum(amount for resource, amount in amounts if counts_accelerators(resource))


def accelerators(holder: Entry) -> int:
    """A gang's are without its spare pods."""
    return accelerators_in((resource, n) for (_, resource), n in holder.usage.items())


def unsaved_ms(holder: Entry, now: int) -> int:
    """Since its last checkpoint, or its start. A spare pod's work stays with its gang."""
    status = holder.record.status
    if isinstance(holder, Spare) or not status.grant or status.grant.admitted_at is None:
        return 0
    return max(0, now - max(status.grant.admitted_at, holder.checkpointed_at))


def lost_seconds(holder: Entry, now: int) -> int:
    """The accelerator-seconds that its eviction would lose."""
    held = sum(map(accelerators, (holder, *holder.spares.values())))
    return (held * unsaved_ms(holder, now) + 500) // 1000


class Thrift:
    """`sweep_for` gives the order of eviction that has found victims, for a variant of `need`."""

    def __init__(self, need: Need, sweep: Sweep, sweep_for: Callable[[Need], Sweep]) -> None:
        self._need = need
        self._sweep = sweep
        self._sweep_for = sweep_for
        with books.Trial() as trial:
            self._costs = {each: _cost(each, need.now) for each in sweep.eligible(trial)}

    def for_quota(self, found: Victims) -> Victims:
        def better(order: Sequence[Entry]) -> Victims:
            other = fewest_victims(*self._variant(order))
            return other if other and self._total(other) < self._total(found) else found

        if not self._total(found):
            return found
        usual = self._by_unit_cost()
        found = better(usual)
        for group in self._groups(found)[:_MAX_GROUPS]:
            kept = [victim for victim in found if victim not in group]
            if cover := self._cheapest_cover(group, kept, self._total(found) - self._total(kept)):
                found = better([*kept, *cover, *usual])
        return found

    def for_room(
        self, found: RoomPlan, search: Callable[[Need, Sweep], Dialogue[RoomPlan | None]]
    ) -> Dialogue[RoomPlan]:
        tried: list[list[Entry]] = []

        def better(order: list[Entry]) -> Dialogue[RoomPlan]:
            if order in tried or not self._total(found[0]):
                return found
            tried.append(order)
            other = yield from search(*self._variant(order))
            return other if other and self._total(other[0]) < self._total(found[0]) else found

        by_cost = sorted(self._costs, key=self._costs.__getitem__)
        for order in (self._by_unit_cost(), by_cost, *self._by_node(by_cost)):
            found = yield from better(order)
        # The cheapest victims may share their nodes with dear ones.
        reprieved: list[Entry] = []
        for _ in range(_MAX_REPRIEVES):
            if left := [victim for victim in found[0] if victim not in reprieved]:
                reprieved.append(max(left, key=lambda victim: self._total([victim])))
                rest = [each for each in by_cost if each not in reprieved]
                found = yield from better(rest + reprieved)
        return found

    def _variant(self, order: Sequence[Entry]) -> tuple[Need, Sweep]:
        ties = {each: place for place, each in enumerate(dict.fromkeys(order))}
        need = replace(self._need, ties=ties)
        return need, self._sweep_for(need)

    def _total(self, victims: Iterable[Entry]) -> int:
        return sum(self._costs.get(each) or _cost(each, self._need.now) for each in victims)

    def _by_unit_cost(self) -> list[Entry]:
        return sorted(self._costs, key=lambda e: self._costs[e] / max(1, accelerators(e)))

    def _by_node(self, by_cost: list[Entry]) -> Iterator[list[Entry]]:
        """From the node that is cheapest to empty: alone, and with its gangs' other nodes."""
        nodes = {each: _nodes_of(each) for each in by_cost}
        for shared in (False, True):
            price: dict[str, float] = defaultdict(float)
            for each, names in nodes.items():
                for name in names:
                    price[name] += self._costs[each] / (len(names) if shared else 1)
            first = {
                each: min(((price[name], name) for name in names), default=(0.0, ""))
                for each, names in nodes.items()
            }
            yield sorted(by_cost, key=first.__getitem__)

    def _groups(self, found: Victims) -> list[dict[Entry, None]]:
        """Those that could stand in for the last victims: from one queue, and from all alike."""
        groups: list[dict[Entry, None]] = []
        ranks = {each: self._need.rank(each) for each in self._costs}
        last = {(ranks[v], v.queue): None for v in reversed(found) if self._costs.get(v)}
        for rank, queue in last:
            alike = [each for each in ranks if ranks[each] == rank]
            for members in (alike, [each for each in alike if each.queue is queue]):
                if len(members) > 1 and (group := dict.fromkeys(members)) not in groups:
                    groups.append(group)
        return groups

    def _cheapest_cover(self, group: Iterable[Entry], kept: list[Entry], bound: int) -> list[Entry]:
        """Those that free what `kept` leave short, for less than `bound`; empty if none do."""
        need, queue = self._need, self._need.queue
        with books.Trial(kept):
            free = {pool: queue.available(pool) for pool in need.usage}
            if not self._sweep.may_borrow:
                free = {p: min(n, queue.total[p] - queue.used[p]) for p, n in free.items()}
        short = {pool: n - free[pool] for pool, n in need.usage.items() if n > free[pool]}
        items = [(each, tuple(each.usage.get(pool, 0) for pool in short)) for each in group]
        return _cover(tuple(short.values()), items, self._costs, bound)


def _cost(holder: Entry, now: int) -> int:
    """Work without accelerators counts as a thousandth of one."""
    if isinstance(holder, Spare) or started_at(holder, now) is None:
        return 0
    preemptions = min(holder.record.status.preemptions, _MOST_COUNTED_PREEMPTIONS)
    restart: int = RESTART_MS * RESTART_GROWTH**preemptions
    held = sum(map(accelerators, (holder, *holder.spares.values())))
    return (unsaved_ms(holder, now) + restart) * max(1, 1000 * held)


def _nodes_of(holder: Entry) -> list[str]:
    grant = holder.record.status.grant
    if grant is None or isinstance(holder, Spare):
        return []
    return list(dict.fromkeys(node for part in grant.pod_sets for node in part.nodes if node))


def _cover(
    short: _Amounts,
    items: list[tuple[Entry, _Amounts]],
    costs: dict[Entry, int],
    bound: int,
) -> list[Entry]:
    """A knapsack: for each remainder of `short`, the cheapest set so far that leaves it."""
    sets: dict[_Amounts, tuple[int, _Chain]] = {short: (0, None)}
    best: _Chain = None
    alike: Counter[_Amounts] = Counter()
    met = (0,) * len(short)

    # Workloads come in few sizes, so the same remainders turn up again and again.
    @cache
    def less(rest: _Amounts, frees: _Amounts) -> _Amounts:
        return tuple(max(0, left - n) for left, n in zip(rest, frees, strict=True))

    @cache
    def covered(rest: _Amounts) -> float:
        return sum(1 - left / whole for left, whole in zip(rest, short, strict=True))

    def unit_cost(item: tuple[_Amounts, tuple[int, _Chain]]) -> float:
        return item[1][0] / part if (part := covered(item[0])) else 0.0

    for entry, frees in sorted(items, key=lambda item: costs[item[0]]):
        # Cheaper ones of its size would do all that it could.
        if all(not n or alike[frees] * n >= whole for n, whole in zip(frees, short, strict=True)):
            continue
        alike[frees] += 1
        its_cost = costs[entry]
        for rest, (cost, members) in list(sets.items()):
            if (cost := cost + its_cost) >= bound:
                continue
            if (rest := less(rest, frees)) == met:
                bound, best = cost, (entry, members)
            elif (known := sets.get(rest)) is None or cost < known[0]:
                sets[rest] = cost, (entry, members)
        if len(sets) > _MAX_PARTIAL_SETS:
            sets = dict(sorted(sets.items(), key=unit_cost)[:_MAX_PARTIAL_SETS])
    chosen = []
    while best:
        entry, best = best
        chosen.append(entry)
    return chosen[::-1]
