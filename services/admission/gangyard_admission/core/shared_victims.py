"""SharedQueues' order of eviction: from whoever is furthest beyond its share, then by priority."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, filterfalse, repeat
from operator import attrgetter, sub
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gangyard.model.resources import PODS, Resources
from gangyard.model.workloads import PreemptionGround
from gangyard_admission.core import books
from gangyard_admission.core.branches import Branch, devices_of, is_device
from gangyard_admission.core.dominance import dominant_share, largest_share
from gangyard_admission.core.entry import Entry, Spare, Tenure, gang_of
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.shared_tree import SharedLeaf
from gangyard_admission.core.victims import Need, Sweep, Victims, loss_of, only_among

_RECLAIM, _IN_QUEUE = PreemptionGround.RECLAIM, PreemptionGround.IN_QUEUE
_has_spares, _queue_of = attrgetter("spares"), attrgetter("queue")


class _Sides(NamedTuple):
    """The branches of a victim and of its preemptor, up to just below their common ancestor."""

    theirs: tuple[Branch, ...] = ()
    ours: tuple[Branch, ...] = ()


@dataclass(slots=True)
class _SharedSweep:
    need: Need
    leaf: SharedLeaf
    candidates: dict[Entry, _Sides]
    # What the preemptor's right rests on: all that it requests, or only the devices.
    ground: Usage
    may_borrow: bool = True

    def run(self, trial: books.Trial, among: Collection[Entry] | None = None) -> Iterator[Victims]:
        elastic = list(filter(_has_spares, trial.lifted))
        offered = only_among(self.candidates, among)
        for entry in filterfalse(trial.lifted.__contains__, offered):
            if self._may_go(entry, trial, elastic):
                trial.lift(entry)
                elastic += [entry] if entry.spares else []
                yield {entry: _RECLAIM if self.candidates[entry].ours else _IN_QUEUE}

    def eligible(self, trial: books.Trial) -> list[Entry]:
        elastic, alike = list(filter(_has_spares, trial.lifted)), self.need.findings.alike
        may_go: dict[object, bool] = {}
        eligible = []
        for entry in filterfalse(trial.lifted.__contains__, self.candidates):
            # Without spare pods, only the queue and the size decide.
            kind = (entry,) if entry.spares or isinstance(entry, Spare) else alike(entry)
            if (verdict := may_go.get(kind)) is None:
                verdict = may_go[kind] = self._may_go(entry, trial, elastic)
            if verdict:
                eligible.append(entry)
        return eligible

    def permits_borrowing(self, victims: Collection[Entry]) -> bool:
        return self.may_borrow or not any(
            sides.ours for sides in map(self.candidates.get, victims) if sides
        )

    def _may_go(self, entry: Entry, trial: books.Trial, elastic: list[Entry]) -> bool:
        """`elastic` are the victims so far that take spare pods with them."""
        theirs, ours = self.candidates[entry]
        if not ours:
            return True
        if not (self.may_borrow or self.leaf.tree.is_within(ours, self.need.usage)):
            return False
        if not elastic:
            return self._leaves_enough(entry, theirs, trial)
        with books.Trial(s for gang in elastic for s in _spares_left(gang, trial)) as more:
            return entry in more.lifted or self._leaves_enough(entry, theirs, trial)

    def _leaves_enough(self, victim: Entry, theirs: tuple[Branch, ...], trial: books.Trial) -> bool:
        """Whether its branches are beyond their shares, and keep their guarantees without it."""
        is_guarded = False
        for branch in theirs:
            if not self._is_beyond_share(branch, victim):
                return False
            is_guarded |= bool(branch.guarantee)
        if not is_guarded:
            return True
        guarded = [(b, r) for b in theirs for r in self._guarded(b, victim)]
        with books.Trial((victim, *_spares_left(victim, trial))):
            return all(b.use(r) >= b.guarantee.get(r, 0) for b, r in guarded)

    def _guarded(self, branch: Branch, victim: Entry) -> set[str]:
        """The resources whose guarantee shields it: the contested ones, and devices before others.

        What it frees of another guarantee stays withheld, so the preemptor gains none of that.
        """
        held = {r for holder in (victim, *victim.spares.values()) for _, r in holder.usage}
        contested = {
            r for _, r in self.ground if r in held and branch.use(r) > branch.share.get(r, 0)
        }
        if devices := set(filter(is_device, held)):
            return (devices & contested) or (devices | contested)
        return contested or held

    def _is_beyond_share(self, branch: Branch, victim: Entry) -> bool:
        """The test that a preemptor must pass, reversed: so the victim can't take it back."""
        resources = branch.judged_on(victim.usage, self.leaf.tree.by_weight)
        asked = [resource for _, resource in self.ground]
        return not resources or any(
            branch.use(r) > branch.share[r] for r in resources if r in asked
        )


def shared_sweeps(need: Need, leaf: SharedLeaf, to_grow: bool = False) -> list[Sweep]:
    """A gang that only grows takes only spare pods."""
    tree = leaf.tree
    tree.refresh()
    own: dict[Entry, _Sides] = {}
    if tree.sharing.preempt:
        holders = _yielding(need, leaf) if to_grow else need.candidates_in(leaf)
        own = dict.fromkeys(_in_order(need, leaf, holders), _Sides())
    sweeps: list[Sweep] = []

    def add_sweep(foreign: dict[Entry, _Sides], ground: Usage) -> None:
        candidates = foreign
        if own:
            both = foreign | own
            candidates = {entry: both[entry] for entry in sorted(both, key=loss_of)}
        sweeps.append(_SharedSweep(need, leaf, candidates, ground))

    rivals = _Rivals(need, leaf, to_grow)
    if foreign := rivals.on(need.usage):
        add_sweep(foreign, need.usage)
    elif own:
        sweeps.append(_SharedSweep(need, leaf, own, need.usage))
    if to_grow or tree.is_within(leaf.branches, need.usage):
        return sweeps
    # It may be within its share only once its own victims have gone.
    if own:
        with books.Trial(own):
            foreign = rivals.on(need.usage)
        if foreign:
            sweeps.append(_SharedSweep(need, leaf, own | foreign, need.usage, may_borrow=False))
    # Its queue's use of CPU or memory costs it no right to devices.
    if (devices := devices_of(need.usage)) and (foreign := rivals.on(devices)):
        add_sweep(foreign, devices)
    return sweeps


def is_protected(victim: Entry, leaf: SharedLeaf) -> bool:
    """Whether its own or its queues' settings keep it from that leaf's workloads."""
    queue = victim.queue
    if not (victim.record.spec.preemptable and isinstance(queue, SharedLeaf)):
        return True
    return queue is not leaf and not _is_reclaimable(sides_of(queue, leaf))


class _Rivals:
    """The candidates in other queues. Evictions in the preemptor's own change nobody's order."""

    def __init__(self, need: Need, leaf: SharedLeaf, to_grow: bool) -> None:
        self._need, self._leaf, self._to_grow = need, leaf, to_grow
        self._holders: dict[SharedLeaf, Iterable[Entry]] = {}

    def on(self, ground: Usage) -> dict[Entry, _Sides]:
        """Those that a right to `ground` reaches, in order."""
        leaf, tree = self._leaf, self._leaf.tree
        if not (tree.sharing.reclaim and tree.is_within([leaf.branch], ground)):
            return {}
        pools = {pool for pool in ground if pool[1] != PODS}
        reached = {}
        for other in sorted(tree.standings.borrowers(), key=attrgetter("name")):
            if other is leaf:
                continue
            sides = sides_of(other, leaf)
            if _is_reclaimable(sides) and tree.is_within(sides.ours, ground):
                reached[other] = [h for h in self._in(other) if not pools.isdisjoint(h.usage)]
        # The searches for quota and for room mostly ask for the same order.
        need = self._need
        branches = (b for other in reached for b in sides_of(other, leaf).theirs)
        fullness = [[(pool, b.used[pool], scale) for pool, scale in b.scales()] for b in branches]
        basis = reached, fullness, set(need.usage), need.ties
        known, order = need.findings.rivals
        if basis != known:
            order = self._in_order(reached)
            need.findings.rivals = basis, order
        return dict(order)

    def _in(self, other: SharedLeaf) -> Iterable[Entry]:
        if other not in self._holders:
            holders = other.spares if self._to_grow else self._need.candidates_in(other)
            self._holders[other] = holders
        return self._holders[other]

    def _in_order(self, reached: dict[SharedLeaf, list[Entry]]) -> dict[Entry, _Sides]:
        """The nearest relatives are the first, and each is ranked as it would stand by then."""
        need, ranks = self._need, self._need.findings.ranks
        sides = {other: sides_of(other, self._leaf) for other in reached}
        depth = max((len(each.theirs) for each in sides.values()), default=0)
        entries: list[Entry] = []
        keys = [np.zeros((depth + 4, 0))]
        for other, holders in reached.items():
            if not (ordered := _in_order(need, other, holders)):
                continue
            losses, _, _, _, graces = zip(*map(ranks.__getitem__, ordered), strict=True)
            # Where a branch has fewer levels, it sorts first.
            key = np.full((depth + 4, len(ordered)), -np.inf)
            key[0], key[1] = losses, len(sides[other].ours)
            for level, branch in enumerate(reversed(sides[other].theirs)):
                key[2 + level] = -_fullness_in_turn(branch, ordered)
            key[-2], key[-1] = graces, np.arange(len(ordered))
            entries += ordered
            keys.append(key)
        ordered = list(map(entries.__getitem__, np.lexsort(np.hstack(keys)[::-1]).tolist()))
        return dict(zip(ordered, map(sides.__getitem__, map(_queue_of, ordered)), strict=True))


def _fullness_in_turn(branch: Branch, victims: list[Entry]) -> NDArray[np.float64]:
    """The branch's fullness as each victim's turn comes."""
    usages = [victim.usage for victim in victims[:-1]]
    by_pool = []
    for pool, scale in branch.scales():
        uses = accumulate(
            map(dict.get, usages, repeat(pool), repeat(0)), sub, initial=branch.used[pool]
        )
        by_pool.append(np.fromiter(uses, np.float64, len(victims)) / scale)
    return np.max(by_pool, axis=0) if by_pool else np.zeros(len(victims))


def _in_order(need: Need, leaf: SharedLeaf, holders: Iterable[Entry]) -> list[Entry]:
    ordered = need.in_order(filter(attrgetter("record.spec.preemptable"), holders))
    # Work with devices that are of no use to the preemptor would only reclaim them in turn.
    pools = leaf.used if leaf is not need.queue else ()
    useless = {pool for pool in pools if is_device(pool[1]) and pool not in need.usage}
    if useless:
        useless &= set().union(*(entry.usage for entry in ordered))
    if not (useless or leaf is need.queue or Spare in map(type, ordered)):
        return ordered

    def rank(entry: Entry) -> tuple[object, ...]:
        by_share = leaf.tree.sharing.drf and isinstance(entry, Spare)
        share = float(dominant_share(entry, leaf.tree.total)) if by_share else 0
        return loss_of(entry), not useless.isdisjoint(entry.usage), entry.priority, -share

    return sorted(ordered, key=rank)


def _yielding(need: Need, leaf: SharedLeaf) -> Iterator[Entry]:
    """The spare pods that a growing gang may take in its own queue: those of lower priority, and
    of its own priority those whose gang stays at least as large as it becomes."""
    grower, tree = need.entry, leaf.tree
    gangs = dict.fromkeys(map(gang_of, leaf.spares))
    held = Counter(need.usage)
    for holder in (grower, *grower.spares.values()):
        held.update(holder.usage)
    grown = _dominant(held, tree.total)
    for gang in gangs:
        spares = (spare for spare in gang.spares.values() if spare in leaf.spares)
        # Between namespaces, history decides who grows, and it never evicts.
        peers = gang.record.namespace == grower.record.namespace or not tree.sharing.history
        if gang.priority < grower.priority:
            yield from spares
        elif gang.priority == grower.priority and tree.sharing.drf and peers:
            margin = dominant_share(gang, tree.total) - grown
            for spare in sorted(spares, key=lambda spare: -spare.rank) if margin > 0 else ():
                margin -= _dominant(spare.usage, tree.total)
                if margin < 0:
                    break
                yield spare


def _dominant(usage: Usage, total: Resources) -> Fraction:
    return largest_share(((resource, n) for (_, resource), n in usage.items()), total)


def sides_of(theirs: SharedLeaf, ours: SharedLeaf) -> _Sides:
    one, other = theirs.branch.line, ours.branch.line
    return _Sides(tuple(b for b in one if b not in other), tuple(b for b in other if b not in one))


def _is_reclaimable(sides: _Sides) -> bool:
    """A tenant's `reclaimable: false` holds only against its own other queues."""
    inside = all(branch.tenant and branch.spec for branch in sides.theirs)
    return all(
        b.spec is None or b.spec.reclaimable or (b.tenant and not inside) for b in sides.theirs
    )


def _spares_left(gang: Entry, trial: books.Trial) -> list[Entry]:
    return [s for s in gang.spares.values() if s.tenure is Tenure.HOLDS and s not in trial.lifted]
