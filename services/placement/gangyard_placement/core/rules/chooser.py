"""Picks nodes pod by pod, for a pod set whose pods constrain or prefer each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gangyard_placement.core.nodes import Ints, Mask
from gangyard_placement.core.rules.domains import Domains, group_alike
from gangyard_placement.core.rules.scores import Scores

UNLIMITED = 2**31 - 1
# One rule is met by taking the best node each time. Two can conflict, as in a matching problem,
# so other orders are tried, where the problem is small.
MAX_BACKTRACKED = 32
MAX_STEPS = 400


class Quota(NamedTuple):
    """Each domain takes at most `most[domain]` pods."""

    domains: Domains
    most: Ints


class Skew(NamedTuple):
    """No domain may get more than `max_skew` pods ahead of the lowest of those in `floor`.

    With no floor, the lowest is 0.
    """

    domains: Domains
    pods: Ints
    max_skew: int
    floor: Mask | None

    def open_domains(self, joining: int) -> Mask:
        lowest = 0 if self.floor is None else self.pods[self.floor].min()
        return self.pods <= lowest + self.max_skew - joining


class Runs(NamedTuple):
    """Each run of `size` pods takes a domain that no other run is in."""

    domains: Domains
    size: int


@dataclass
class Chooser:
    """The pods must all have the same code in each of `together`.

    With `deals`, nodes get one pod each in turn instead of being filled.
    """

    scores: Scores
    deals: bool = False
    limits: list[Quota | Skew] = field(default_factory=list)
    together: list[Ints] = field(default_factory=list)
    runs: Runs | None = None

    @property
    def hard(self) -> bool:
        return bool(self.limits or self.together or self.runs)

    @property
    def exact(self) -> bool:
        """It can't get one rule wrong, but may miss a way to meet two."""
        return not (self.limits or self.together) if self.runs else len(self.limits) < 2

    def by_rank(self, rows: Ints) -> Ints:
        """Pods that it allows, with each run's together and a short run last."""
        if not self.runs:
            return rows
        _, first, run, sizes = np.unique(self.runs.domains.codes[rows], True, True, True)
        return rows[np.lexsort((first[run], -sizes[run]))]

    def choose(self, ranked_rows: Ints, fit: Ints, count: int, hard_only: bool = False) -> Ints:
        """A row for each of up to `count` pods, in an order in which they could be scheduled."""
        rows = ranked_rows[fit[ranked_rows] > 0]
        if not (count and len(rows)):
            return rows[:0]
        if self.runs:
            return self._in_runs(self.runs, rows, fit, count, hard_only)
        if not self.together:
            return self._among(rows, fit, count, hard_only)
        order, starts = group_alike([codes[rows] for codes in self.together], len(rows))
        ends = np.append(starts[1:], len(rows))
        room = np.minimum(np.add.reduceat(fit[rows[order]], starts), count)
        best = rows[:0]
        for run in np.lexsort((order[starts], -room)):
            if room[run] <= len(best):
                break
            chosen = self._among(rows[order[starts[run] : ends[run]]], fit, count, hard_only)
            best = max(best, chosen, key=len)
        return best

    def allows(self, rows: Ints) -> bool:
        """Whether these pods could be scheduled in some order."""
        chosen = self.choose(np.unique(rows), np.bincount(rows), len(rows), hard_only=True)
        return len(chosen) == len(rows)

    def _in_runs(self, runs: Runs, rows: Ints, fit: Ints, count: int, hard_only: bool) -> Ints:
        """Domains are taken in the order of their best nodes. Only whole runs count."""
        others, chosen = replace(self, runs=None), rows[:0]
        order, starts = group_alike([runs.domains.codes[rows]], len(rows))
        ends = np.append(starts[1:], len(rows))
        room = np.add.reduceat(fit[rows[order]], starts)
        unused = order[starts].argsort()
        while size := min(runs.size, count - len(chosen)):
            for domain in unused[room[unused] >= size]:
                members = rows[order[starts[domain] : ends[domain]]]
                more = np.append(chosen, others.choose(members, fit, size, hard_only))
                if len(more) == len(chosen) + size and (not others.hard or others.allows(more)):
                    chosen, unused = more, unused[unused != domain]
                    break
            else:
                break
        return chosen

    def _among(self, rows: Ints, fit: Ints, count: int, hard_only: bool) -> Ints:
        scores = Scores() if hard_only or not self.scores.leans else self.scores
        if len(rows) > count:
            rows = _shortlist(rows, count, self.limits, scores)

        def start(limits: Sequence[Quota | Skew] = self.limits) -> _Cells:
            return _Cells(rows, fit, limits, scores, self.deals)

        cells = start()
        picks = cells.greedy(count)
        if len(picks) < count and len(self.limits) > 1:
            most = min(len(start([limit]).greedy(count)) for limit in self.limits)
            if len(picks) < most:
                picks = max(picks, start().greedy(most, evenly=True), key=len)
            if len(picks) < most <= MAX_BACKTRACKED:
                picks = max(picks, start().backtrack(most), key=len)
        return cells.rows_of(picks)


def _shortlist(rows: Ints, count: int, limits: Sequence[Quota | Skew], scores: Scores) -> Ints:
    """Of nodes that start out alike, even if each is its own domain, only `count` can be used."""
    columns = scores.columns()
    for limit in limits:
        codes = limit.domains.codes
        by_node = limit.domains.are_nodes
        columns.append(limit.pods[codes] if by_node and isinstance(limit, Skew) else codes)
    for lean in scores.leans:
        columns.append(lean.domains.present if lean.domains.are_nodes else lean.domains.codes)
    order, starts = group_alike([each[rows] for each in columns], len(rows))
    place_in_run = np.arange(len(rows)) - starts.repeat(np.diff(starts, append=len(rows)))
    return rows[np.sort(order[place_in_run < count])]


class _Counter:
    """One limit, cut down to the domains that the cells are in."""

    def __init__(self, limit: Quota | Skew, firsts: Ints) -> None:
        known, self.domain_of = np.unique(limit.domains.codes[firsts], return_inverse=True)
        self._floor: Mask | None = None
        if isinstance(limit, Quota):
            self.pods, self._allowance = -limit.most[known], 0
            return
        self.pods, self._allowance = limit.pods[known], limit.max_skew
        if limit.floor is not None:
            elsewhere = limit.floor.copy()
            elsewhere[known] = False
            self._floor = limit.floor[known]
            self._lowest_elsewhere = int(limit.pods[elsewhere].min(initial=UNLIMITED))

    def headroom(self) -> Ints:
        """By cell, how many more pods its domain takes as things stand."""
        lowest = 0
        if self._floor is not None:
            lowest = int(self.pods[self._floor].min(initial=self._lowest_elsewhere))
        return (lowest + self._allowance - self.pods)[self.domain_of]

    @property
    def sets_cells_apart(self) -> bool:
        """Whether each cell has a domain of its own, which counts towards the floor if any does."""
        all_count = self._floor is None or bool(self._floor.all())
        return all_count and len(self.pods) == len(self.domain_of)


class _Cells:
    """Nodes that no rule or score tells apart make one cell, and are used in their given order."""

    def __init__(
        self, rows: Ints, fit: Ints, limits: Sequence[Quota | Skew], scores: Scores, deals: bool
    ) -> None:
        columns = scores.columns() + [limit.domains.codes for limit in limits]
        columns += [lean.domains.codes for lean in scores.leans]
        self._order, self._starts = group_alike([each[rows] for each in columns], len(rows))
        self._ends = np.append(self._starts[1:], len(rows))
        self._rows, self._fit, self._deals = rows, fit[rows], deals
        firsts = rows[self._order[self._starts]]
        self._left = np.add.reduceat(self._fit[self._order], self._starts)
        self._counters = [_Counter(limit, firsts) for limit in limits]
        self._scores = scores.at(firsts)
        self._leans = [(lean, lean.domains.codes[firsts]) for lean in scores.leans]
        # Whether a pod makes its own cell worse, and no other.
        self._are_apart = bool(limits or scores.leans) and (
            all(counter.sets_cells_apart for counter in self._counters)
            and all(lean.repels and lean.domains.parts(firsts) for lean in scores.leans)
            and (self._scores.crowding is None or self._scores.crowding.min() >= 0)
        )

    def greedy(self, count: int, evenly: bool = False) -> list[int]:
        """The cell of each pod. `evenly` prefers those that the limits leave the most room in."""
        picks: list[int] = []
        turns: dict[int, Iterator[int]] = {}
        next_turn = self._order[self._starts]
        while len(picks) < count and (allowed := self._allowed()).any():
            cells = allowed.nonzero()[0]
            if evenly:
                headroom = sum(np.minimum(c.headroom()[cells], count) for c in self._counters)
                cells = cells[headroom == np.max(headroom)]
            elif (penalty := self._scores.penalty(allowed)) is not None:
                cells = (allowed & (penalty == penalty[allowed].min())).nonzero()[0]
            if not evenly and self._each_gets_one(cells, allowed):
                taken = cells[next_turn[cells].argsort()[: count - len(picks)]]
            else:
                taken = cells[next_turn[cells].argmin(0, keepdims=True)]
            for cell in taken.tolist():
                if cell not in turns:
                    turns[cell] = self._turns(cell)
                    next(turns[cell])
                next_turn[cell] = next(turns[cell], 0)
                picks.append(cell)
            self._take(taken)
            self._lean_on(taken)
        return picks

    def _each_gets_one(self, best: Ints, allowed: Mask) -> bool:
        """Whether each of the best cells is sure to get a pod before any cell gets another."""
        return (
            self._are_apart
            and len(best) > 1
            and all(counter.headroom()[best].max() == 1 for counter in self._counters)
            and self._scores.is_best_by_each(best[0], allowed)
        )

    def backtrack(self, count: int) -> list[int]:
        """The longest sequence that it finds."""
        best: list[int] = []
        picks: list[int] = []
        seen: set[tuple[int, ...]] = set()

        def extend() -> None:
            nonlocal best
            best = max(best, list(picks), key=len)
            for cell in self._allowed().nonzero()[0].tolist():
                if len(best) == count or len(seen) >= MAX_STEPS:
                    return
                if (state := tuple(sorted([*picks, cell]))) not in seen:
                    seen.add(state)
                    picks.append(cell)
                    self._take(cell)
                    extend()
                    self._take(picks.pop(), -1)

        extend()
        return best

    def rows_of(self, picks: list[int]) -> Ints:
        turns = {cell: self._turns(cell) for cell in set(picks)}
        return self._rows[[next(turns[cell]) % len(self._rows) for cell in picks]]

    def _turns(self, cell: int) -> Iterator[int]:
        """For each pod that the cell has room for, its node's position plus its round's offset."""
        positions = self._order[self._starts[cell] : self._ends[cell]]
        if self._deals:
            for done in range(int(self._fit[positions].max())):
                yield from (
                    positions[self._fit[positions] > done] + done * len(self._rows)
                ).tolist()
        else:
            for position in positions:
                for _ in range(self._fit[position]):
                    yield int(position)

    def _allowed(self) -> Mask:
        allowed: Mask = self._left > 0
        for counter in self._counters:
            allowed &= counter.headroom() > 0
        return allowed

    def _take(self, cells: Ints | int, pods: int = 1) -> None:
        """One cell, or several that are apart."""
        self._left[cells] -= pods
        for counter in self._counters:
            counter.pods[counter.domain_of[cells]] += pods

    def _lean_on(self, cells: Ints) -> None:
        cell = cells[0]
        attraction, crowding = self._scores.attraction, self._scores.crowding
        for lean, codes in self._leans:
            if codes[cell] == lean.domains.nowhere:
                continue
            near = cells if self._are_apart else (codes == codes[cell]).nonzero()[0]
            if lean.attraction and attraction is not None:
                attraction[near] += lean.attraction
            if lean.crowding and crowding is not None and crowding[cell] >= 0:
                crowding[near[crowding[near] >= 0]] += lean.crowding
