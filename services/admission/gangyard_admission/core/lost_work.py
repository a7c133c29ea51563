"""Among victims that the policy ranks alike, the set whose eviction loses the least work.

Each set comes from the ordinary search, which is only given another way to break its ties. So each
is allowed, sufficient and minimal, and one is found exactly when newest-first finds one.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, count, filterfalse, repeat

from gangyard.model.resources import counts_accelerators
from gangyard_admission.core.covers import Item, cheapest_cover
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry, Spare
from gangyard_admission.core.quota_victims import fewest_victims
from gangyard_admission.core.victims import Need, Sweep, Victims, started_at

# What a restart is taken to cost, and how much more for each time that it was preempted before.
RESTART_MS = 300_000
RESTART_GROWTH = 4
_MOST_COUNTED_PREEMPTIONS = 12

# These bound the search.
_MAX_GROUPS = 4
_MAX_REPRIEVES = 3

_LAST = 2**30 - 1  # A place after all others.

RoomPlan = tuple[Victims, list[Entry]]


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
        self._costs = need.findings.costs
        self._accelerators = cache(accelerators)  # Asked only of one of those that are alike.
        with need.trial() as trial:
            self._eligible = sweep.eligible(trial)
        self._price(self._eligible)

    def for_quota(self, found: Victims) -> Victims:
        def better(order: Iterable[Entry]) -> Victims:
            other = fewest_victims(*self._variant(order))
            return other if other and self._total(other) < self._total(found) else found

        if not self._total(found):
            return found
        usual = self._by_unit_cost()
        found = better(usual)
        for group in self._groups(found):
            kept = list(filterfalse(set(group).__contains__, found))
            if cover := self._cheapest_cover(group, kept, self._total(found) - self._total(kept)):
                found = better(dict.fromkeys(chain(kept, cover, usual)))
        return found

    def for_room(
        self, found: RoomPlan, search: Callable[[Need, Sweep], Dialogue[RoomPlan | None]]
    ) -> Dialogue[RoomPlan]:
        tried: list[list[Entry]] = []
        least = self._total(found[0])

        def better(order: list[Entry]) -> Dialogue[RoomPlan]:
            nonlocal least
            if order in tried or not least:
                return found
            tried.append(order)
            other = yield from search(*self._variant(order))
            if other is None or (total := self._total(other[0])) >= least:
                return found
            least = total
            return other

        by_cost = sorted(self._eligible, key=self._costs.__getitem__)
        for order in (self._by_unit_cost(), by_cost, *self._by_node(by_cost)):
            found = yield from better(order)
        # The cheapest victims may share their nodes with dear ones.
        reprieved: dict[Entry, None] = {}
        for _ in range(_MAX_REPRIEVES):
            if left := list(filterfalse(reprieved.__contains__, found[0])):
                reprieved[max(left, key=self._costs.__getitem__)] = None
                found = yield from better(
                    [*filterfalse(reprieved.__contains__, by_cost), *reprieved]
                )
        return found

    def _variant(self, order: Iterable[Entry]) -> tuple[Need, Sweep]:
        """Holders that are not in `order` come after it."""
        ties: dict[Entry, int] = defaultdict(repeat(_LAST).__next__, zip(order, count()))
        need = replace(self._need, ties=ties)
        return need, self._sweep_for(need)

    def _price(self, holders: Iterable[Entry]) -> None:
        """Work without accelerators counts as a thousandth of one."""
        now, costs, findings = self._need.now, self._costs, self._need.findings
        for holder in filterfalse(costs.__contains__, holders):
            own = held = self._accelerators(findings.alike(holder))
            if holder.spares:
                held += sum(map(accelerators, holder.spares.values()))
            cost = 0
            if not isinstance(holder, Spare) and started_at(holder, now) is not None:
                preemptions = min(holder.record.status.preemptions, _MOST_COUNTED_PREEMPTIONS)
                restart = RESTART_MS * RESTART_GROWTH**preemptions
                cost = (unsaved_ms(holder, now) + restart) * (1000 * held or 1)
            costs[holder], findings.unit_costs[holder] = cost, cost / (own or 1)

    def _total(self, victims: Collection[Entry]) -> int:
        self._price(victims)
        return sum(map(self._costs.__getitem__, victims))

    def _by_unit_cost(self) -> list[Entry]:
        return sorted(self._eligible, key=self._need.findings.unit_costs.__getitem__)

    def _by_node(self, by_cost: list[Entry]) -> Iterator[list[Entry]]:
        """From the node that is cheapest to empty: alone, and with its gangs' other nodes."""
        holders_on: dict[str, list[Entry]] = defaultdict(list)
        whole: dict[str, float] = defaultdict(float)
        divided: dict[str, float] = defaultdict(float)
        for holder in by_cost:
            cost, nodes = self._costs[holder], _nodes_of(holder)
            for node in nodes:
                holders_on[node].append(holder)
                whole[node] += cost
                divided[node] += cost / len(nodes)
        # Those without nodes come first.
        whole[""] = divided[""] = 0.0
        names = sorted(holders_on)
        for prices in (whole, divided):
            nodes = sorted(names, key=prices.__getitem__)
            yield list(dict.fromkeys(chain.from_iterable(map(holders_on.__getitem__, nodes))))

    def _groups(self, found: Victims) -> list[list[Entry]]:
        """Those that could stand in for the last victims: from one queue, and from all alike."""
        groups: list[list[Entry]] = []
        ranks, eligible = self._need.findings.ranks, set(self._eligible)
        last = {
            (ranks[v], v.queue): None for v in reversed(found) if v in eligible and self._costs[v]
        }
        peers = cache(lambda rank: [each for each in self._eligible if ranks[each] == rank])
        for rank, queue in last:
            for group in (peers(rank), [each for each in peers(rank) if each.queue is queue]):
                if len(group) > 1 and not any(set(group) == set(other) for other in groups):
                    groups.append(group)
            if len(groups) >= _MAX_GROUPS:
                break
        return groups[:_MAX_GROUPS]

    def _cheapest_cover(self, group: list[Entry], kept: list[Entry], bound: int) -> list[Entry]:
        """Those that free what `kept` leave short, for less than `bound`; empty if none do."""
        need, queue, alike = self._need, self._need.queue, self._need.findings.alike
        with need.trial(kept):
            free = {pool: queue.available(pool) for pool in need.usage}
            if not self._sweep.may_borrow:
                free = {p: min(n, queue.total[p] - queue.used[p]) for p, n in free.items()}
        short = {pool: n - free[pool] for pool, n in need.usage.items() if n > free[pool]}
        frees = {e: tuple(e.usage.get(p, 0) for p in short) for e in set(map(alike, group))}
        items = (Item(each, frees[alike(each)], self._costs[each]) for each in group)
        return cheapest_cover(tuple(short.values()), items, bound)


def _nodes_of(holder: Entry) -> Collection[str]:
    """Just "" if it has none."""
    grant = holder.record.status.grant
    if grant is None or isinstance(holder, Spare):
        return ("",)
    return {node for part in grant.pod_sets for node in part.nodes if node} or ("",)
