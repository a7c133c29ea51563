"""A division of the nodes, by the values of a label or by the domains of a tier."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gangyard_placement.core.nodes import Column, Ints, Mask, NodeTraits

_OF_COLUMN: WeakKeyDictionary[Column[str | None], "Domains"] = WeakKeyDictionary()


class Domains:
    """`codes` numbers each row's domain. The rows with the code `nowhere` are in none."""

    def __init__(self, codes: Ints, nowhere: int | None = None) -> None:
        self.codes = codes
        self.size = max(int(codes.max(initial=0)), nowhere or 0) + 2
        self.nowhere = self.size - 1 if nowhere is None else nowhere

    @staticmethod
    def of_label(traits: NodeTraits, key: str) -> "Domains":
        column = traits.label(key)
        if column not in _OF_COLUMN:
            _OF_COLUMN[column] = Domains(column.codes, column.code_of.get(None))
        return _OF_COLUMN[column]

    @cached_property
    def present(self) -> Mask:
        present: Mask = self.codes != self.nowhere
        return present

    @cached_property
    def are_nodes(self) -> bool:
        """Whether no domain has two nodes."""
        return int(np.bincount(self.codes[self.present]).max(initial=0)) <= 1

    def parts(self, rows: Ints) -> bool:
        """Whether each of these rows is in a domain, and no two in the same."""
        return int(np.count_nonzero(self.having(rows))) == len(rows)

    def totals(self, by_row: Ints) -> Ints:
        totals = np.zeros(self.size, np.int64)
        np.add.at(totals, self.codes, by_row)
        totals[self.nowhere] = 0
        return totals

    def near(self, by_row: Ints) -> Ints:
        """For each row, the total of its domain."""
        return by_row * self.present if self.are_nodes else self.totals(by_row)[self.codes]

    def having(self, rows: Mask | Ints) -> Mask:
        """By domain, whether it has any of the rows."""
        having = np.zeros(self.size, np.bool_)
        having[self.codes[rows]] = True
        having[self.nowhere] = False
        return having


def group_alike(columns: Sequence[NDArray[Any]], size: int) -> tuple[Ints, Ints]:
    """Positions, ordered so that those alike in all columns are adjacent, and each run's start.

    Within a run they ascend.
    """
    order = np.lexsort(columns) if columns else np.arange(size)
    begins = np.zeros(size, np.bool_)
    begins[:1] = True
    for column in columns:
        values = column[order]
        begins[1:] |= values[1:] != values[:-1]
    return order, begins.nonzero()[0]
