"""The inside of every node, for the search. Work is done once for each distinct state."""

from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np

from gangyard.model.devices import MAX_ZONES, Seat
from gangyard_placement.core.inside import cards, kubelet
from gangyard_placement.core.inside.bulk import Sheet
from gangyard_placement.core.inside.interior import Directory, State
from gangyard_placement.core.inside.needs import Need
from gangyard_placement.core.nodes import Ints, Mask, NodeTable
from gangyard_placement.core.shapes import MOST_PODS

_CACHED_NEEDS = 128
# Up to this many new states are counted one by one.
_FEW_STATES = 64
_NO_SEAT = Seat()


def objection(state: State, need: Need) -> str:
    """Why the pod can't use such a node however idle it is, as it follows "3 nodes"."""
    if need.policy and need.policy != state.policy:
        return f"without the NUMA policy {need.policy}"
    if state.opaque and need.steps:
        return f"with more than {MAX_ZONES} NUMA zones"
    if need.asks and not (state.cards and cards.suitable(state.cards.rack, need, frozenset())):
        return "without a suitable shared GPU"
    return ""


def _count(state: State, need: Need) -> tuple[int, int]:
    if objection(state, need):
        return 0, 0
    most = cards.count_fitting(state.cards, need) if state.cards and need.asks else MOST_PODS
    if not (most and state.zones):
        return most, most
    admitted, aligned = kubelet.count_admitted(state.zones, need)
    return min(most, admitted), min(most, aligned)


class _Counts:
    """By a state's code, the pods that fit and those that align; -1 until asked for."""

    def __init__(self, _: Need) -> None:
        self.fitting = self.aligned = np.zeros(0, np.int32)
        self.swept = 0


class Catalogue:
    """Numbers the states that have been seen. A node with nothing inside has code 0."""

    def __init__(self) -> None:
        self.states = [State()]
        self._codes = {State(): 0}
        self._sheets: list[Sheet] = []
        self._counts: Callable[[Need], _Counts] = lru_cache(_CACHED_NEEDS)(_Counts)
        self._measures: dict[Hashable, Ints] = {}

    def code(self, state: State) -> int:
        code = self._codes.setdefault(state, len(self.states))
        if code == len(self.states):
            self.states.append(state)
        return code

    def count(self, need: Need, codes: Ints) -> tuple[Ints, Ints]:
        counts = self._counts(need)
        if len(counts.fitting) < len(self.states):
            unknown = np.full(2 * len(self.states) - len(counts.fitting), -1, np.int32)
            counts.fitting = np.concatenate([counts.fitting, unknown])
            counts.aligned = np.concatenate([counts.aligned, unknown])
        new = codes[counts.fitting[codes] < 0]
        if len(new) > _FEW_STATES and len(need.steps) == 1 and not need.asks:
            self._count_in_bulk(need, counts)
            new = new[counts.fitting[new] < 0]
        for code in np.unique(new).tolist() if len(new) else ():
            counts.fitting[code], counts.aligned[code] = _count(self.states[code], need)
        return counts.fitting[codes].astype(np.int64), counts.aligned[codes].astype(np.int64)

    def measure(self, key: Hashable, of: Callable[[State], int], codes: Ints) -> Ints:
        """`key` stands for the function, which is never negative and is called once a state."""
        known = self._measures.pop(key, np.zeros(0, np.int64))
        if len(known) < len(self.states):
            known = np.concatenate([known, np.full(2 * len(self.states) - len(known), -1)])
        for code in np.unique(codes[known[codes] < 0]).tolist():
            known[code] = of(self.states[code])
        self._measures[key] = known
        if len(self._measures) > _CACHED_NEEDS:
            del self._measures[next(iter(self._measures))]
        return known[codes]

    def _count_in_bulk(self, need: Need, counts: _Counts) -> None:
        if len(self.states) - (listed := sum(map(len, self._sheets))) > _FEW_STATES:
            self._sheets.append(Sheet(self.states[listed:]))
        start = 0
        for sheet in self._sheets:
            if start + len(sheet) > counts.swept:
                fitting, aligned, settled = sheet.count(need)
                codes = start + np.flatnonzero(settled)
                counts.fitting[codes], counts.aligned[codes] = fitting[settled], aligned[settled]
            start += len(sheet)
        counts.swept = start


class View:
    def __init__(
        self, table: NodeTable, interiors: Directory, catalogue: Catalogue, codes: Ints
    ) -> None:
        self._table, self._interiors = table, interiors
        self._catalogue, self._codes = catalogue, codes

    def cap(self, need: Need) -> Ints:
        """How many such pods each node takes."""
        cap, _ = self._catalogue.count(need, self._codes)
        if need.cards.ids or need.cards.not_ids:
            self._narrow_to_ids(need, cap)
        return cap

    def aligned(self, need: Need) -> Ints | None:
        """How many pods align, if that is fewer on some node."""
        cap, aligned = self._catalogue.count(need, self._codes)
        return None if np.array_equal(aligned, cap) else np.minimum(aligned, self.cap(need))

    def excluded(self, need: Need) -> list[tuple[Mask, str]]:
        """For each cause, the nodes that it leaves."""
        causes: dict[str, list[int]] = {}
        for code in np.flatnonzero(np.bincount(self._codes)).tolist():
            if cause := objection(self._catalogue.states[code], need):
                causes.setdefault(cause, []).append(code)
        return [(~np.isin(self._codes, codes), cause) for cause, codes in sorted(causes.items())]

    @property
    def has_inside(self) -> Mask:
        return self._codes > 0

    def state(self, row: int) -> State:
        state: State = self._catalogue.states[self._codes[row]]
        return state

    def most(self, key: Hashable, of: Callable[[State], int], nodes: Mask) -> int:
        """The highest of a measure on these nodes. See `Catalogue.measure`."""
        return int(self._catalogue.measure(key, of, self._codes[nodes]).max(initial=0))

    def seat(self, need: Need, rows: Ints) -> tuple[tuple[Seat, ...], "View"]:
        """A seat for the pod on each of `rows`, or none at all, and what is left after them."""
        if not self._codes[rows].any():
            return (), self
        ranks_on: dict[int, list[int]] = {}
        for rank, row in enumerate(rows.tolist()):
            ranks_on.setdefault(row, []).append(rank)
        seats, codes = [_NO_SEAT] * len(rows), self._codes.copy()
        filled = lru_cache(None)(lambda *key: self._fill(need, *key))
        for row, ranks in ranks_on.items():
            if not (code := int(codes[row])):
                continue
            interior = self._interiors[self._table.names[row]]
            by_id = need.cards.ids or need.cards.not_ids
            barred = cards.barred_by_id(interior.cards, need.cards) if by_id else frozenset()
            found, codes[row] = filled(code, len(ranks), barred)
            for rank, (seat, picks) in zip(ranks, found, strict=True):
                seats[rank] = (
                    Seat(seat.zones, seat.split, interior.shares(picks)) if picks else seat
                )
        after = View(self._table, self._interiors, self._catalogue, codes)
        return tuple(seats) if any(seat.zones or seat.shares for seat in seats) else (), after

    def _fill(
        self, need: Need, code: int, pods: int, barred: frozenset[int]
    ) -> tuple[list[tuple[Seat, tuple[cards.Pick, ...]]], int]:
        state = self._catalogue.states[code]
        zones, seats = state.zones, []
        for _ in range(pods):
            admitted = kubelet.admit(zones, need) if zones else None
            seats.append(zones.machine.seat_of(admitted.load) if zones and admitted else _NO_SEAT)
            zones = zones.less(admitted.load) if zones and admitted else zones
        picks: tuple[tuple[cards.Pick, ...], ...] = ((),) * pods
        if state.cards and need.asks:
            picks = cards.fit(state.cards, need, pods, barred)
            state = state._replace(cards=state.cards.plus(p for pod in picks for p in pod))
        return list(zip(seats, picks, strict=True)), self._catalogue.code(
            state._replace(zones=zones)
        )

    def _narrow_to_ids(self, need: Need, cap: Ints) -> None:
        named = {*need.cards.ids, *need.cards.not_ids}
        rows = [self._table.row_of[n] for n in self._interiors.nodes_with(named)]
        before = cap[rows]
        if need.cards.ids:
            cap[:] = 0
        for row, most in zip(rows, before.tolist(), strict=True):
            state = self._catalogue.states[self._codes[row]]
            if state.cards and need.asks:
                barred = cards.barred_by_id(
                    self._interiors[self._table.names[row]].cards, need.cards
                )
                cap[row] = min(most, cards.count_fitting(state.cards, need, barred))
