"""How the branches divide the cluster. One queue's demand can change all shares, hence arrays.

The formulas are Volcano's, per resource and in integers. A remainder is nobody's share: whoever
is first uses it, and nobody is evicted over it. Each matrix has a row for each resource, and a
column for each branch.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gangyard.model.resources import MAX_AMOUNT, Resources
from gangyard_admission.core.branches import Branch

Matrix = NDArray[Any]

# From this much of a resource, sums could overflow, and the matrices hold Python's integers.
VAST = 2**61
_LARGEST_FACTOR = 2**31


class Table(dict[Branch, dict[str, Any]]):
    """A matrix, of which only the columns that are read become dicts."""

    def __init__(self, division: "Division", dtype: type) -> None:
        self._rows, self._columns = division.rows, division.columns
        self.matrix: Matrix = np.zeros((len(self._rows), len(self._columns)), dtype)

    def __missing__(self, branch: Branch) -> dict[str, Any]:
        column = self.matrix[:, self._columns[branch]].tolist()
        amounts = self[branch] = dict(zip(self._rows, column, strict=True))
        return amounts

    def set_rows(self, rows: list[int], values: Matrix) -> None:
        self.matrix[rows] = values
        self.clear()


class Division:
    """Of one layout and one set of resources. Branches read their columns of the tables."""

    def __init__(self, root: Branch, resources: Iterable[str], by_weight: bool, vast: bool) -> None:
        levels = [[root]]
        while below := [child for branch in levels[-1] for child in branch.below]:
            levels.append(below)
        self.rows = {resource: row for row, resource in enumerate(resources)}
        self.columns = {branch: n for n, branch in enumerate(b for each in levels for b in each)}
        self._generations = [_Generation(parents, self.columns) for parents in levels[:-1]]
        guarantee = self._matrix(lambda branch, r: branch.guarantee.get(r, 0))
        promised = self._matrix(lambda branch, r: branch.promised.get(r, 0))
        parts = self._matrix(lambda branch, _: branch.parts)
        vast |= bool(((guarantee + promised + parts).sum(axis=1) >= VAST).any())
        dtype = object if vast else np.int64
        self.endless: float = math.inf if vast else MAX_AMOUNT
        self._guarantee, self._promised = guarantee.astype(dtype), promised.astype(dtype)
        self._parts = parts.astype(dtype)
        unlisted = self._matrix(lambda branch, r: by_weight and not branch.lists(r))
        self._unlisted_parts = (parts * unlisted).astype(dtype)
        self._most = self._matrix(self._capability).astype(dtype)
        self._asked = np.zeros_like(self._parts)
        self.wanted, self.share, self.allotment = (Table(self, dtype) for _ in range(3))
        self._scale: Table | None = None
        self.rounds = 0
        for branch in self.columns:
            branch.division = self

    def ask(self, branch: Branch, resource: str, amount: int) -> None:
        """The demand of a branch without children."""
        if resource in self.rows and branch in self.columns:
            self._asked[self.rows[resource], self.columns[branch]] = amount

    def follow_capability(self, branch: Branch) -> None:
        self._most[:, self.columns[branch]] = [self._capability(branch, r) for r in self.rows]

    def divide(self, supplies: Resources) -> bool:
        """Guarantees come first, then `deserved`, then weights; each up to the demand.

        Says whether a share has changed.
        """
        rows = [self.rows[resource] for resource in supplies]
        wanted = self._wanted(rows)
        share, allotment = np.empty_like(wanted), np.empty_like(wanted)
        share[:, 0] = allotment[:, 0] = list(supplies.values())
        for generation in self._generations:
            span, amounts = generation.span, allotment[:, generation.parents]
            wants, guarantee = wanted[:, span], self._guarantee[rows, span]
            promised, parts = self._promised[rows, span], self._parts[rows, span]
            unlisted = self._unlisted_parts[rows, span]
            given = generation.fill(amounts, np.zeros_like(wants), guarantee, guarantee)
            given = generation.fill(amounts, given, np.minimum(promised, wants), promised)
            share[:, span] = given = generation.fill(amounts, given, wants, unlisted)
            if not unlisted.all():
                given = generation.fill(amounts, given, wants, parts)
            allotment[:, span] = given
        changed = not np.array_equal(share, self.share.matrix[rows])
        self.wanted.set_rows(rows, wanted)
        self.share.set_rows(rows, share)
        self.allotment.set_rows(rows, allotment)
        self._scale = None
        self.rounds += 1
        return changed

    @property
    def scale(self) -> Table:
        """The use at which a branch is full.

        Endless where it gets all that it asks for, as its use then tells nothing of who is behind.
        """
        if self._scale is None:
            share, self._scale = self.share.matrix, Table(self, float)
            scale = np.maximum(np.where(share, share, self.allotment.matrix), 0.5)
            self._scale.matrix[:] = np.where(share < self.wanted.matrix, scale, np.inf)
        return self._scale

    def _wanted(self, rows: list[int]) -> Matrix:
        least, most = self._guarantee[rows], self._most[rows]
        wanted: Matrix = np.maximum(np.minimum(self._asked[rows], most), least)
        for generation in reversed(self._generations):
            parents, below = generation.parents, generation.sums(wanted[:, generation.span])
            wanted[:, parents] = np.maximum(np.minimum(below, most[:, parents]), least[:, parents])
        return wanted

    def _matrix(self, value: Callable[[Branch, str], float]) -> Matrix:
        values = [value(branch, resource) for resource in self.rows for branch in self.columns]
        return np.array(values, object).reshape(len(self.rows), len(self.columns))

    def _capability(self, branch: Branch, resource: str) -> float:
        """One that a remedy tries out may be too large for the matrices."""
        return min(branch.capability.get(resource, self.endless), self.endless)


class _Generation:
    """The branches of one depth. They are a `span` of columns, with siblings side by side."""

    def __init__(self, above: list[Branch], columns: Mapping[Branch, int]) -> None:
        parents = [branch for branch in above if branch.below]
        self.parents = np.array([columns[branch] for branch in parents])
        self.span = slice(columns[parents[0].below[0]], columns[parents[-1].below[-1]] + 1)
        self._sizes = np.array([len(branch.below) for branch in parents])
        self._starts = self._sizes.cumsum() - self._sizes

    def sums(self, of_children: Matrix) -> Matrix:
        return np.add.reduceat(of_children, self._starts, axis=1)

    def fill(self, amounts: Matrix, floors: Matrix, ceilings: Matrix, weights: Matrix) -> Matrix:
        """Raises a level until a parent's amount is spent. A child gets its weight times that,
        within its bounds.

        The level is found by trial: those that a trial leaves below their floors keep these, which
        lowers it. Once none is, those that reach their ceilings get these, which raises it.
        """
        if not weights.any():
            return floors
        ceilings = np.where(weights, np.maximum(floors, ceilings), floors)
        bound = full = (ceilings == floors) | self._spread(self.sums(ceilings) <= amounts)
        while not full.all():
            given = np.where(full, ceilings, floors)
            left = amounts - self.sums(given * bound)
            reached = np.where(bound, given, self._in_proportion(left, weights * ~bound))
            if (below := reached < floors).any():
                bound = bound | below
            elif (filled := ~bound & (reached >= ceilings)).any():
                bound = full = full | filled
            else:
                return reached
        return ceilings

    def _in_proportion(self, amounts: Matrix, weights: Matrix) -> Matrix:
        """Rounded down. The amount is split first, as its product with a weight may overflow."""
        total = np.maximum(self.sums(weights), 1)
        whole, rest = self._spread(amounts // total), self._spread(amounts % total)
        if total.max() >= _LARGEST_FACTOR:
            rest = rest.astype(object)
        parts: Matrix = weights * whole + weights * rest // self._spread(total)
        return parts.astype(amounts.dtype, copy=False)

    def _spread(self, of_parents: Matrix) -> Matrix:
        return of_parents.repeat(self._sizes, axis=1)
